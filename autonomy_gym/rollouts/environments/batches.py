"""Environments that play one episode each, side by side, beneath SB3's vector wrappers."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.env_util import is_wrapped as has_wrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.util import dict_to_obs, obs_space_info

from autonomy_gym._utils.workers import call_in_workers
from autonomy_gym.rollouts.environments.layers import Env, is_wrapped, layers, local_envs
from autonomy_gym.rollouts.observations import split

Outcome = tuple[float, bool, bool, dict[str, Any]]
"""A step's raw reward, whether it terminated, whether it was truncated, and its info."""

# While this flag of `EpisodicLifeEnv` is off, `reset` goes on with the game and ignores its seed.
GAME_OVER = "was_real_done"


class Batch(VecEnv):
    """What can be read of some environments, and a base for vector wrappers to be rebuilt on."""

    envs: list[Env]
    """Empty where they live elsewhere."""
    stacks_frames: bool
    is_monitored: bool
    """Whether a game ends, and has its return, where a `Monitor` says so."""
    observations: Any
    """The latest."""

    def __init__(self, n_lanes: int, like: Any) -> None:
        super().__init__(n_lanes, like.observation_space, like.action_space)
        self.running = list(range(n_lanes))
        self.outcomes: list[Outcome] = []
        """Of the running lanes' latest step."""
        self._methods: dict[str, list[Any]] = {}

    def apply(self, function: Callable[[Env], Any], lanes: list[int]) -> list[Any]:
        return [function(self.envs[lane]) for lane in lanes]

    def call(self, name: str, lanes: list[int]) -> list[Any]:
        """`env_method` with no arguments, which looks through the wrappers only once."""
        if name not in self._methods:
            self._methods[name] = self.get_attr(name)
        return [self._methods[name][lane]() for lane in lanes]

    def unstacked_observations(self, lanes: list[int]) -> list[Any]:
        if self.stacks_frames:
            return self.apply(_latest_frame, lanes)
        return split(self.observations, lanes)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name == "render_mode":
            # Evaluation renders nothing, whichever modes its environments were made with.
            return [None] * self.num_envs
        return self.apply(lambda env: env.get_wrapper_attr(attr_name), self._lanes(indices))

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self.apply(lambda env: env.set_wrapper_attr(attr_name, value), self._lanes(indices))

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return self.apply(lambda env: has_wrapper(env, wrapper_class), self._lanes(indices))

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def close(self) -> None:
        """The environments belong to their source."""

    def _lanes(self, indices: Any) -> list[int]:
        return [*map(int, range(self.num_envs) if indices is None else np.ravel(indices))]


class LocalBatch(Batch):
    """Resets and steps only the lanes in `running`, and never resets on its own."""

    def __init__(self, envs: list[Env]) -> None:
        self.envs = envs
        super().__init__(len(envs), envs[0])
        self.stacks_frames = has_wrapper(envs[0], FrameStackObservation)
        self.is_monitored = has_wrapper(envs[0], Monitor)
        keys, shapes, dtypes = obs_space_info(self.observation_space)
        self._buffers = {key: np.zeros((len(envs), *shapes[key]), dtypes[key]) for key in keys}
        self._first_seed: int | None = None

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Have the next reset begin new games, from consecutive seeds."""
        self._first_seed = seed
        return [seed]

    def reset(self) -> Any:
        seed, self._first_seed = self._first_seed, None
        for lane in self.running:
            env = self.envs[lane]
            observation, self.reset_infos[lane] = (
                env.reset() if seed is None else new_game(env, seed + lane)
            )
            self._keep(lane, observation)
        return self._gather()

    def step_wait(self) -> Any:
        self.outcomes, actions = [], self._actions
        rewards = np.zeros(self.num_envs, dtype=np.float32)
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        for lane in self.running:
            observation, reward, terminated, truncated, info = self.envs[lane].step(actions[lane])
            self.outcomes.append((float(reward), terminated, truncated, info))
            rewards[lane], infos[lane] = reward, info
            self._keep(lane, observation)
        return self._gather(), rewards, np.zeros(self.num_envs, dtype=bool), infos

    def _keep(self, lane: int, observation: Any) -> None:
        for key, rows in self._buffers.items():
            rows[lane] = observation if key is None else observation[key]

    def _gather(self) -> Any:
        parts = {key: rows.copy() for key, rows in self._buffers.items()}
        self.observations = dict_to_obs(self.observation_space, parts)
        return self.observations


class VectorBatch(Batch):
    """A user's vector environment, which steps all its lanes and resets them on its own."""

    def __init__(self, venv: VecEnv) -> None:
        self._venv, self.envs = venv, local_envs(venv)
        super().__init__(venv.num_envs, venv)
        self.stacks_frames = is_wrapped(venv, FrameStackObservation)
        self.is_monitored = is_wrapped(venv, Monitor)
        self._is_due_to_reset = True

    @property
    def is_reachable(self) -> bool:
        return bool(self.envs) or isinstance(self._venv, SubprocVecEnv)

    @cached_property
    def has_lives(self) -> bool:
        return self.has_attr(GAME_OVER)

    def apply(self, function: Callable[[Env], Any], lanes: list[int]) -> list[Any]:
        if not self.is_reachable:
            raise ValueError(
                f"A function cannot reach the environments inside a {type(self._venv).__name__}. "
                "Pass the environment as an id or as a function that makes one."
            )
        if isinstance(self._venv, SubprocVecEnv):
            return call_in_workers(self._venv, function, lanes)
        return super().apply(function, lanes)

    def call(self, name: str, lanes: list[int]) -> list[Any]:
        return super().call(name, lanes) if self.envs else self.env_method(name, indices=lanes)

    def has_attr(self, attr_name: str) -> bool:
        # Adapters of other libraries leave such methods out.
        with suppress(AttributeError, NotImplementedError, TypeError):
            return self._venv.has_attr(attr_name)
        return False

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name == "render_mode":
            return super().get_attr(attr_name)
        return self._venv.get_attr(attr_name, indices)

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        return self._venv.env_method(method_name, *args, indices=indices, **kwargs)

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Have the next reset begin new games, from consecutive seeds."""
        self._is_due_to_reset = True
        if self.has_lives:
            self.env_method("set_wrapper_attr", GAME_OVER, True)
        inner = vars(self._venv).get("venv")
        if isinstance(inner, gym.vector.VectorEnv):
            inner.reset(seed=seed)
        else:
            self._venv.seed(seed)
        return [seed]

    def reset(self) -> Any:
        # After a lost life, it has reset already.
        if self._is_due_to_reset:
            self.observations, self._is_due_to_reset = self._venv.reset(), False
        return self.observations

    def step_wait(self) -> Any:
        return self.note_step(self._venv.step(self._actions))

    def note_step(self, result: Any) -> Any:
        """Take in what the vector environment returned."""
        self.observations, rewards, dones, infos = result
        self.outcomes = []
        for lane in self.running:
            truncated = bool(dones[lane] and infos[lane].get("TimeLimit.truncated", False))
            terminated = bool(dones[lane]) and not truncated
            self.outcomes.append((float(rewards[lane]), terminated, truncated, infos[lane]))
        return result


def new_game(env: Env, seed: int) -> tuple[Any, dict[str, Any]]:
    for attributes in map(vars, layers(env)):
        if GAME_OVER in attributes:
            attributes[GAME_OVER] = True
    return env.reset(seed=seed)


def _latest_frame(env: Env) -> Any:
    stacks = [layer for layer in layers(env) if isinstance(layer, FrameStackObservation)]
    return stacks[-1].obs_queue[-1]
