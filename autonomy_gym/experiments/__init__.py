"""Training presets, sweeps, the papers' studies and their figures."""
