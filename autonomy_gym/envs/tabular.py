"""The Gymnasium environment that samples a tabular model."""

import operator
from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from autonomy_gym._utils.checks import check_choice
from autonomy_gym._utils.types import Array
from autonomy_gym.envs.model import Sampler, TabularModel


class TabularEnv(gym.Env[Any, Any], ABC):
    """A subclass states its `TabularModel` and how to draw it; everything else is here."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, model: TabularModel, render_mode: str | None = None) -> None:
        modes = [None, *self.metadata["render_modes"]]
        self.render_mode = check_choice("render_mode", render_mode, modes)
        self.sampler = Sampler(model)
        self.state_space = spaces.Discrete(model.n_states)
        self.observation_space = spaces.Discrete(model.n_observations)
        self.action_space = spaces.Discrete(model.n_actions)
        self._n_actions = model.n_actions
        self._state: int | None = None

    @property
    def model(self) -> TabularModel:
        return self.sampler.model

    def get_state(self) -> int:
        """The whole Markov state, an element of `state_space`."""
        if self._state is None:
            raise gym.error.ResetNeeded("The environment has no state yet. Call reset() first.")
        return self._state

    def get_variables(self) -> dict[str, int]:
        """The parts of the state by name, as `memory_content` reports them."""
        return {"state": self.get_state()}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        state = self._state = self.sampler.start.draw(rng)
        return self.sampler.observations[state].draw(rng), {"state": state}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        choice = _as_index(action)
        if not 0 <= choice < self._n_actions:
            raise ValueError(f"action must be one of 0..{self._n_actions - 1}, got {action!r}.")
        sampler, rng, previous = self.sampler, self.np_random, self.get_state()
        state, reward, terminated = sampler.outcomes[previous * self._n_actions + choice].draw(rng)
        self._state = state
        info = self._describe_step(previous, reward, terminated)
        info["state"] = state
        return sampler.observations[state].draw(rng), reward, terminated, False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        draw = self._draw_text if self.render_mode == "ansi" else self._draw_image
        return draw(self.get_state())

    def _describe_step(self, state: int, reward: float, terminated: bool) -> dict[str, Any]:
        """The info of a step that was taken from `state`."""
        return {}

    @abstractmethod
    def _draw_text(self, state: int) -> str: ...

    @abstractmethod
    def _draw_image(self, state: int) -> Array: ...


def _as_index(action: Any) -> int:
    """The action as an integer, or -1 where it is none."""
    try:
        return operator.index(action)
    except TypeError:
        # `predict` returns an array of one action for a batch of one observation.
        values = np.ravel(action)
        return int(values[0]) if values.size == 1 and values.dtype.kind in "biu" else -1
