from .autonomy import AutonomyCallback as AutonomyCallback
from .empowerment import EmpowermentCallback as EmpowermentCallback
from .stopping import StopTrainingOnThreshold as StopTrainingOnThreshold
