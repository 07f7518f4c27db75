"""Does an agent run on its own memory, or is it driven by its environment?

Importing this package registers its environments with Gymnasium. Everything else is loaded on
first use, so the import costs no torch, Numba or cvxpy.
"""

import lazy_loader

from autonomy_gym.envs import register_environments

__version__ = "0.2.0"

# The exports are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_environments()
