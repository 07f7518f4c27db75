from .autonomy_reward import AutonomyReward as AutonomyReward
from .intrinsic_reward import IntrinsicReward as IntrinsicReward
from .pattern import ObservationSwap as ObservationSwap
from .pattern import PatternChange as PatternChange
from .perturbations import ObservationDropout as ObservationDropout
from .perturbations import ObservationNoise as ObservationNoise
from .perturbations import UnreliableActions as UnreliableActions
