"""The forms in which an environment may be given, and the wrappers that it consists of."""

from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

Env: TypeAlias = gym.Env[Any, Any]
EnvLike: TypeAlias = str | EnvSpec | Env | VecEnv | SyncVectorEnv | Callable[[], Env | VecEnv]
Perturbation: TypeAlias = Callable[[Env], Env]


def layers(env: Env) -> list[Env]:
    """The wrappers, outermost first, and then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def vector_layers(venv: VecEnv) -> list[VecEnv]:
    """The same for a vector environment. An adapter of another library's counts as the last."""
    is_wrapper = isinstance(venv, VecEnvWrapper) and isinstance(venv.venv, VecEnv)
    return [venv, *vector_layers(venv.venv)] if is_wrapper else [venv]  # type: ignore[attr-defined]


def local_envs(env: Any) -> list[Env]:
    """The environments that `env` steps in this process, as far as it shows them."""
    base = vector_layers(env)[-1]
    if isinstance(base, DummyVecEnv | SyncVectorEnv):
        return list(base.envs)
    return [base] if isinstance(base, gym.Env) else []


def is_wrapped(venv: VecEnv, wrapper: type[gym.Wrapper[Any, Any, Any, Any]]) -> bool:
    try:
        return any(venv.env_is_wrapped(wrapper))
    except (AttributeError, NotImplementedError, TypeError):
        # Adapters of other libraries leave such methods out.
        return False
