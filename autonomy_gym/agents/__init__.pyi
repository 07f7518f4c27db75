from .recurrent_dqn import RecurrentDQN as RecurrentDQN
