"""One adapter for each kind of agent, behind one interface: start, act, read the memory, set it."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from autonomy_gym._utils.types import Array
from autonomy_gym.exact import Controller
from autonomy_gym.rollouts.adapters.base import Adapter, Agent
from autonomy_gym.rollouts.adapters.controller import ControllerAdapter
from autonomy_gym.rollouts.adapters.sb3 import QLearnerAdapter, Sb3Adapter, StockLstmAdapter

__all__ = ["Adapter", "Agent", "adapt"]


def adapt(model: Agent, action_space: spaces.Space[Any], example: Array) -> Adapter:
    """The one place that asks what kind of agent this is."""
    kind: type[Adapter] = Adapter
    if isinstance(model, Controller):
        kind = ControllerAdapter
    elif isinstance(model, BaseAlgorithm) and hasattr(model, "exploration_rate"):
        kind = QLearnerAdapter
    elif isinstance(model, BaseAlgorithm | BasePolicy):
        kind = StockLstmAdapter if StockLstmAdapter.serves(model) else Sb3Adapter
    return kind(model, action_space, example)
