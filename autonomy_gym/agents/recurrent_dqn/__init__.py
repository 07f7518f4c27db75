"""A recurrent DQN for Stable-Baselines3."""

from autonomy_gym.agents.recurrent_dqn.algorithm import RecurrentDQN
from autonomy_gym.agents.recurrent_dqn.buffers import DictSequenceReplayBuffer, SequenceReplayBuffer
from autonomy_gym.agents.recurrent_dqn.policies import (
    CnnLstmPolicy,
    MlpLstmPolicy,
    MultiInputLstmPolicy,
)
from autonomy_gym.agents.recurrent_dqn.presets import PRESETS

__all__ = [
    "PRESETS",
    "CnnLstmPolicy",
    "DictSequenceReplayBuffer",
    "MlpLstmPolicy",
    "MultiInputLstmPolicy",
    "RecurrentDQN",
    "SequenceReplayBuffer",
]
