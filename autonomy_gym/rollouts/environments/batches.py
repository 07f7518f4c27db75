"""Environments that play one episode each, side by side, beneath SB3's vector wrappers."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from autonomy_gym._utils.types import Array
from autonomy_gym.rollouts.environments.copies import layers

Outcome = tuple[float, bool, bool, dict[str, Any]]
"""A step's raw reward, whether it terminated, whether it was truncated, and its info."""


class LocalBatch(DummyVecEnv):
    """Steps only the lanes in `running`, and never resets on its own."""

    def __init__(self, envs: list[gym.Env[Any, Any]]) -> None:
        super().__init__([lambda env=env: env for env in envs])  # type: ignore[misc]
        self.running = list(range(len(envs)))
        self.outcomes: list[Outcome] = []
        self._stacks = [
            [layer for layer in layers(env) if isinstance(layer, FrameStackObservation)]
            for env in envs
        ]
        self.stacks_frames = any(self._stacks)
        self._methods: dict[str, list[Any]] = {}

    def methods(self, name: str, lanes: list[int]) -> list[Any]:
        """The lanes' bound methods, looked up through their wrappers only once."""
        if name not in self._methods:
            self._methods[name] = self.get_attr(name)
        return [self._methods[name][lane] for lane in lanes]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        # Evaluation renders nothing, whichever modes its environments were made with.
        if attr_name == "render_mode":
            return [None] * len(self.envs)
        return super().get_attr(attr_name, indices)

    def step_wait(self) -> Any:
        self.outcomes = []
        actions = self.actions
        for lane in self.running:
            observation, reward, terminated, truncated, info = self.envs[lane].step(actions[lane])
            self.outcomes.append((float(reward), terminated, truncated, info))
            self.buf_rews[lane], self.buf_infos[lane] = reward, info
            self._save_obs(lane, observation)
        return self._obs_from_buf(), self.buf_rews.copy(), self.buf_dones.copy(), self.buf_infos

    def _obs_from_buf(self) -> Any:
        observations = {key: rows.copy() for key, rows in self.buf_obs.items()}
        return observations.pop(None, observations)  # type: ignore[call-overload]

    def unstacked_observations(self, lanes: list[int]) -> list[Any]:
        if self.stacks_frames:
            return [self._stacks[lane][-1].obs_queue[-1] for lane in lanes]
        return _rows(self._obs_from_buf(), lanes)


class BorrowedBatch(VecEnvWrapper):
    """The same interface for a user's vector environment, which steps and resets all its lanes."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self.running = list(range(venv.num_envs))
        self.outcomes: list[Outcome] = []
        self.stacks_frames = any(venv.env_is_wrapped(FrameStackObservation))
        self._observations: Any = None

    def reset(self) -> Any:
        self._observations = self.venv.reset()
        return self._observations

    def step_wait(self) -> Any:
        self._observations, rewards, dones, infos = self.venv.step_wait()
        self.outcomes = []
        for lane in self.running:
            truncated = bool(dones[lane] and infos[lane].get("TimeLimit.truncated", False))
            terminated = bool(dones[lane]) and not truncated
            self.outcomes.append((float(rewards[lane]), terminated, truncated, infos[lane]))
        return self._observations, rewards, dones, infos

    def unstacked_observations(self, lanes: list[int]) -> list[Any]:
        if self.stacks_frames:
            return [frames[-1] for frames in self.venv.get_attr("obs_queue", lanes)]
        return _rows(self._observations, lanes)


Batch = LocalBatch | BorrowedBatch


def _rows(observations: Any, lanes: list[int]) -> list[Any]:
    if isinstance(observations, dict):
        return [{key: rows[lane] for key, rows in observations.items()} for lane in lanes]
    if isinstance(observations, tuple):
        return [tuple(rows[lane] for rows in observations) for lane in lanes]
    return list(observations[lanes])


def pack(observations: Any) -> Array:
    """A batch of observations as one array with a row each. A dict's keys become fields."""
    if isinstance(observations, np.ndarray):
        return observations
    is_dict = isinstance(observations, dict)
    parts = list(observations.items() if is_dict else enumerate(observations))
    # A field's title keeps the key, or the position in a tuple, for `unpack`.
    fields = [
        ((("key", k) if is_dict else ("position", k), f"f{i}"), rows.dtype, rows.shape[1:])
        for i, (k, rows) in enumerate(parts)
    ]
    packed = np.empty(len(parts[0][1]), dtype=fields)
    for i, (_, rows) in enumerate(parts):
        packed[f"f{i}"] = rows
    return packed


def unpack(packed: Array) -> Any:
    """The batch, in the form that an agent reads, for rows made by `pack`."""
    fields: Any = packed.dtype.fields
    if fields is None:
        return packed
    parts = {fields[name][2]: packed[name].copy() for name in packed.dtype.names or ()}
    if next(iter(parts))[0] == "position":
        return tuple(parts.values())
    return {key: rows for (_, key), rows in parts.items()}
