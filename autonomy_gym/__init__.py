"""Does an agent run on its own memory, or is it driven by its environment?

Importing this package registers its environments with Gymnasium. Everything else is loaded on
first use, so the import costs no torch, Numba or cvxpy.
"""

from typing import TYPE_CHECKING

from autonomy_gym._utils.lazy import lazy_exports
from autonomy_gym.envs import register_environments

if TYPE_CHECKING:
    from autonomy_gym.analysis.autonomy import measure as measure
    from autonomy_gym.analysis.autonomy import record_trajectories as record_trajectories
    from autonomy_gym.analysis.reliance.summary import memory_reliance as memory_reliance
    from autonomy_gym.estimation import Bins as Bins
    from autonomy_gym.estimation import Clusters as Clusters
    from autonomy_gym.estimation import Estimator as Estimator
    from autonomy_gym.estimation import Trajectories as Trajectories
    from autonomy_gym.estimation import estimate as estimate
    from autonomy_gym.estimation import resolution_curve as resolution_curve
    from autonomy_gym.information.measures import Measures as Measures
    from autonomy_gym.information.pid.decomposition import decompose as decompose

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "analysis.autonomy": ["measure", "record_trajectories"],
        "analysis.reliance.summary": ["memory_reliance"],
        "estimation": [
            "Bins",
            "Clusters",
            "Estimator",
            "Trajectories",
            "estimate",
            "resolution_curve",
        ],
        "information.pid.decomposition": ["decompose"],
        "information.measures": ["Measures"],
    },
)

register_environments()
