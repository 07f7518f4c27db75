"""Training presets, single runs and sweeps."""
