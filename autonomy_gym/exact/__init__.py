"""Exact measures of tabular worlds, with no sampling."""
