"""Stable-Baselines3 callbacks: when to measure and how to log."""

from typing import TYPE_CHECKING

from autonomy_gym._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from autonomy_gym.callbacks.autonomy import AutonomyCallback as AutonomyCallback
    from autonomy_gym.callbacks.empowerment import EmpowermentCallback as EmpowermentCallback
    from autonomy_gym.callbacks.stopping import StopTrainingOnThreshold as StopTrainingOnThreshold

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "autonomy": ["AutonomyCallback"],
        "empowerment": ["EmpowermentCallback"],
        "stopping": ["StopTrainingOnThreshold"],
    },
)
