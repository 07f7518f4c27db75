"""Helpers that know nothing of autonomy: checks, files, compiling and progress."""
