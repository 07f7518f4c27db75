"""`gym.make` for ids and arguments that a person typed."""

import inspect
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from autonomy_gym.envs import ENVIRONMENTS


def full_id(env_id: str) -> str:
    """Our own environments may be named without their namespace."""
    is_ours = env_id in ENVIRONMENTS and env_id not in gym.registry
    return f"autonomy_gym/{env_id}" if is_ours else env_id


def make_env(env_id: str, **settings: Any) -> gym.Env[Any, Any]:
    """Make an environment. An unknown id or argument is a `ValueError` that lists the known."""
    env_id = full_id(env_id)
    try:
        return gym.make(env_id, **settings)
    except (gym.error.UnregisteredEnv, ModuleNotFoundError) as error:
        raise ValueError(
            f"Unknown environment {env_id!r}: {error} Ours are {', '.join(ENVIRONMENTS)}; "
            "name another package's as module:id."
        ) from error
    except TypeError as error:
        creator: Any = gym.spec(env_id.rpartition(":")[2]).entry_point
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
        known = ", ".join([*inspect.signature(creator).parameters, "max_episode_steps"])
        cause = str(error).partition(" was raised from")[0]
        raise ValueError(f"Cannot make {env_id}: {cause}. Its arguments are {known}.") from error
