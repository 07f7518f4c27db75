"""Does an agent run on its own memory, or is it driven by its environment?

Importing this package registers its environments with Gymnasium. Everything else is loaded on
first use, so the import costs no torch, Numba or cvxpy.
"""

from typing import TYPE_CHECKING

from autonomy_gym._lazy import lazy_exports
from autonomy_gym.envs import register_environments

if TYPE_CHECKING:
    from autonomy_gym.agents.measuring import measure as measure
    from autonomy_gym.agents.measuring import record_trajectories as record_trajectories
    from autonomy_gym.agents.reliance import memory_reliance as memory_reliance
    from autonomy_gym.estimation import Bins as Bins
    from autonomy_gym.estimation import Clusters as Clusters
    from autonomy_gym.estimation import Estimator as Estimator
    from autonomy_gym.estimation import Trajectories as Trajectories
    from autonomy_gym.estimation import estimate as estimate
    from autonomy_gym.estimation import resolution_curve as resolution_curve
    from autonomy_gym.information.decomposition import decompose as decompose
    from autonomy_gym.information.measures import Measures as Measures

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "agents.measuring": ["measure", "record_trajectories"],
        "agents.reliance": ["memory_reliance"],
        "estimation": [
            "Bins",
            "Clusters",
            "Estimator",
            "Trajectories",
            "estimate",
            "resolution_curve",
        ],
        "information.decomposition": ["decompose"],
        "information.measures": ["Measures"],
    },
)

register_environments()
