"""Partial information decomposition: BROJA and SxPID."""
