"""From trajectories to symbols to measures with intervals."""

from autonomy_gym.estimation.discretizers import Bins, Clusters, Discretizer
from autonomy_gym.estimation.estimator import (
    EstimationWarning,
    Estimator,
    estimate,
    resolution_curve,
)
from autonomy_gym.estimation.gaussian import estimate_gaussian
from autonomy_gym.estimation.trajectories import Trajectories

__all__ = [
    "Bins",
    "Clusters",
    "Discretizer",
    "EstimationWarning",
    "Estimator",
    "Trajectories",
    "estimate",
    "estimate_gaussian",
    "resolution_curve",
]
