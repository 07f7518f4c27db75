"""Finite-state controllers in tabular worlds, and their exact measures."""
