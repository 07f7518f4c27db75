from . import agents as agents
from . import callbacks as callbacks
from . import envs as envs
from . import estimation as estimation
from . import exact as exact
from . import experiments as experiments
from . import information as information
from . import wrappers as wrappers
from .analysis.autonomy import measure as measure
from .analysis.autonomy import record_trajectories as record_trajectories
from .analysis.compare.comparing import compare as compare
from .analysis.content.summary import memory_content as memory_content
from .analysis.explain.summary import explain as explain
from .analysis.machine.extraction import extract_machine as extract_machine
from .analysis.reliance.summary import memory_reliance as memory_reliance
from .estimation import Bins as Bins
from .estimation import Clusters as Clusters
from .estimation import Estimator as Estimator
from .estimation import Trajectories as Trajectories
from .estimation import estimate as estimate
from .estimation import estimate_gaussian as estimate_gaussian
from .estimation import resolution_curve as resolution_curve
from .estimation.pointwise import pointwise as pointwise
from .experiments.stored_runs import load_runs as load_runs
from .information.measures import Measures as Measures
from .information.pid.decomposition import decompose as decompose

__version__: str
