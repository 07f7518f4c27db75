"""From trajectories to symbols to measures with intervals."""
