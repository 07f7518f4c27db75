"""Finite Markov chains: their long run, and merging their states."""
