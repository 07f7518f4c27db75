"""Perturbations, and intrinsic rewards."""

from typing import TYPE_CHECKING

from autonomy_gym._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from autonomy_gym.wrappers.intrinsic_reward import IntrinsicReward as IntrinsicReward
    from autonomy_gym.wrappers.pattern import ObservationSwap as ObservationSwap
    from autonomy_gym.wrappers.pattern import PatternChange as PatternChange
    from autonomy_gym.wrappers.perturbations import ObservationDropout as ObservationDropout
    from autonomy_gym.wrappers.perturbations import ObservationNoise as ObservationNoise
    from autonomy_gym.wrappers.perturbations import UnreliableActions as UnreliableActions

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "intrinsic_reward": ["IntrinsicReward"],
        "pattern": ["ObservationSwap", "PatternChange"],
        "perturbations": ["ObservationDropout", "ObservationNoise", "UnreliableActions"],
    },
)
