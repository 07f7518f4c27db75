"""Many runs over a grid of settings and seeds, in a folder that can be resumed."""

from autonomy_gym.experiments.sweep.folder import load_sweep
from autonomy_gym.experiments.sweep.running import run_sweep

__all__ = ["load_sweep", "run_sweep"]
