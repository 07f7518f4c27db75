"""Many runs over a grid of settings and seeds, in a folder that can be resumed."""

from autonomy_gym.experiments.sweep.folder import load_sweep
from autonomy_gym.experiments.sweep.running import Failure, SweepReport, run_sweep

__all__ = ["Failure", "SweepReport", "load_sweep", "run_sweep"]
