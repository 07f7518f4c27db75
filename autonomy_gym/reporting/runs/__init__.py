"""Stored training runs: their groups of seeds, their figures and the report."""
