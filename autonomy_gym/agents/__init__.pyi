from .memory_policy import MemoryPolicy as MemoryPolicy
from .recurrent_dqn import RecurrentDQN as RecurrentDQN
