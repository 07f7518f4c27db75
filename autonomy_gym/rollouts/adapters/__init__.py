"""One adapter for each kind of agent, behind one interface: start, act, read the memory, set it."""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from autonomy_gym.exact import Controller
from autonomy_gym.rollouts.adapters.base import Adapter, Agent
from autonomy_gym.rollouts.adapters.controller import ControllerAdapter
from autonomy_gym.rollouts.adapters.sb3 import QLearnerAdapter, Sb3Adapter, StockActorAdapter
from autonomy_gym.rollouts.adapters.stacked import StackedAdapter
from autonomy_gym.rollouts.frames import FrameStack
from autonomy_gym.rollouts.observations import pack

__all__ = ["Adapter", "Agent", "adapt"]


def adapt(model: Agent, venv: VecEnv, shown: Any, stack: FrameStack | None = None) -> Adapter:
    """The one place that asks what kind of agent this is. `venv` has just shown `shown`."""
    kind: type[Adapter] = Adapter
    if isinstance(model, Controller):
        kind = ControllerAdapter
    elif isinstance(model, BaseAlgorithm) and hasattr(model, "exploration_rate"):
        kind = QLearnerAdapter
    elif isinstance(model, BaseAlgorithm | BasePolicy):
        kind = StockActorAdapter if StockActorAdapter.serves(model) else Sb3Adapter
    core = kind(model, venv.action_space, pack(shown)[:1].copy())
    if stack is None:
        return core
    return StackedAdapter(core, stack, pack(stack.latest_frames(venv, shown))[:1].copy())
