"""Faulty sensors and actuators, for any environment.

`transform_model` states each fault for the exact module, where the spaces are discrete.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import sparse

from autonomy_gym._utils.checks import check_number
from autonomy_gym.envs.model import TabularModel, certain_observations
from autonomy_gym.wrappers.seeded import RandomPerturbation

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)
MAX_NOISY_CHANNEL_ENTRIES = 50_000_000


class ObservationNoise(RandomPerturbation):
    """Add noise to every entry of the observation, within the bounds of its space.

    Args:
        env: Any environment with numeric observations, also inside a `Dict` or `Tuple`.
        prob: The probability that an integer entry is replaced by another of its values.
        std: The standard deviation of the Gaussian noise on each real entry.
        seed: Seeds the wrapper's own generator, together with the seed of `reset`.

    Raises:
        ValueError: If the observations are not numeric, or `prob` or `std` is out of range.

    Example:
        >>> import gymnasium as gym
        >>> from autonomy_gym import wrappers
        >>> env = wrappers.ObservationNoise(gym.make("CartPole-v1"), std=0.05)
        >>> observation, info = env.reset(seed=0)
        >>> bool((observation == env.unwrapped.state).any())
        False
    """

    def __init__(
        self, env: gym.Env[Any, Any], prob: float = 0.1, std: float = 0.1, seed: int | None = None
    ) -> None:
        super().__init__(env, prob, seed, std=std)
        self.std = check_number("std", std, minimum=0)
        _check_space(self)

    def _perturb_observation(self, observation: Any) -> Any:
        return _map_arrays(self._add_noise, self.observation_space, observation)

    def _add_noise(self, space: Any, value: Any) -> Any:
        low, high = _bounds(space)
        if np.issubdtype(space.dtype, np.floating):
            return np.clip(value + self.rng.normal(0, self.std, space.shape), low, high)
        # An unbounded integer has no "other values" to be uniform over.
        n_others = np.minimum(np.subtract(high, low, dtype=float), 2**31).astype(np.int64)
        low = np.clip(np.asarray(value, dtype=np.int64) - n_others, low, None)
        other = low + self.rng.integers(np.maximum(n_others, 1), size=space.shape)
        is_hit = (self.rng.random(space.shape) < self.prob) & (n_others > 0)
        return np.where(is_hit, other + (other >= value), value)

    def transform_model(self, model: TabularModel) -> TabularModel:
        n = model.n_observations
        if model.n_states * n > MAX_NOISY_CHANNEL_ENTRIES:
            raise ValueError(
                f"Noise over {n:,} observations in {model.n_states:,} states is past the limit of "
                f"{MAX_NOISY_CHANNEL_ENTRIES:,} pairs for a tabular model. Use a smaller world."
            )
        clean = model.observations.toarray()
        noisy = (1 - self.prob) * clean + self.prob * (1 - clean) / (n - 1) if n > 1 else clean
        return replace(model, observations=sparse.csr_array(noisy))


class ObservationDropout(RandomPerturbation):
    """Now and then, show a blank: zeros, or the values of the space nearest to them.

    Args:
        env: Any environment with numeric observations, also inside a `Dict` or `Tuple`.
        prob: The probability that an observation is blank.
        seed: Seeds the wrapper's own generator, together with the seed of `reset`.

    Raises:
        ValueError: If the observations are not numeric, or `prob` is no probability.

    Example:
        >>> import gymnasium as gym
        >>> from autonomy_gym import wrappers
        >>> wrappers.ObservationDropout(gym.make("CartPole-v1"), prob=1).reset()[0]
        array([0., 0., 0., 0.], dtype=float32)
    """

    def __init__(self, env: gym.Env[Any, Any], prob: float = 0.1, seed: int | None = None) -> None:
        super().__init__(env, prob, seed)
        _check_space(self)

    def _perturb_observation(self, observation: Any) -> Any:
        if not self._draws_fault():
            return observation
        return _map_arrays(_blank, self.observation_space, observation)

    def transform_model(self, model: TabularModel) -> TabularModel:
        blank = certain_observations(np.zeros(model.n_states, dtype=int), model.n_observations)
        return replace(model, observations=(1 - self.prob) * model.observations + self.prob * blank)


class UnreliableActions(RandomPerturbation):
    """Now and then, carry out a uniformly random action, which may be the chosen one.

    Args:
        env: Any environment.
        prob: The probability that an action is replaced.
        seed: Seeds the wrapper's own generator, together with the seed of `reset`.

    Raises:
        ValueError: If `prob` is no probability.

    Example:
        >>> import gymnasium as gym
        >>> from autonomy_gym import exact, wrappers
        >>> env = wrappers.UnreliableActions(gym.make("autonomy_gym/Parity-v0"), prob=0.5)
        >>> exact.tabular_model(env).expected_rewards()[0]  # 1 and -1 without the wrapper
        array([ 0.5, -0.5])
    """

    def __init__(self, env: gym.Env[Any, Any], prob: float = 0.1, seed: int | None = None) -> None:
        self._random_actions = copy.deepcopy(env.action_space)
        super().__init__(env, prob, seed)

    def _reseed(self, seed: int | None) -> None:
        super()._reseed(seed)
        self._random_actions.seed(int(self.rng.integers(2**31)))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return super().step(self._random_actions.sample() if self._draws_fault() else action)

    def transform_model(self, model: TabularModel) -> TabularModel:
        state, carried_out = np.divmod(model.outcome_rows, model.n_actions)
        chosen = np.arange(model.n_actions)[:, None]
        odds = self.prob / model.n_actions + (1 - self.prob) * (chosen == carried_out)
        return TabularModel.from_outcomes(
            state=state,
            action=chosen,
            next_state=model.next_state,
            probability=odds * model.probability,
            reward=model.reward,
            terminated=model.terminated,
            initial=model.initial,
            observations=model.observations,
        )


def _check_space(wrapper: RandomPerturbation) -> None:
    pending = [wrapper.observation_space]
    while pending:
        space = pending.pop()
        if isinstance(space, spaces.Dict | spaces.Tuple):
            pending.extend(space.values() if isinstance(space, spaces.Dict) else space)
        elif not isinstance(space, ARRAY_SPACES):
            raise ValueError(
                f"{wrapper.class_name()} needs numeric observations, but env shows {space}. "
                "Remove that part first, with Gymnasium's FilterObservation for instance."
            )


def _map_arrays(change: Callable[[Any, Any], Any], space: Any, value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _map_arrays(change, space[key], value[key]) for key in value}
    if isinstance(space, spaces.Tuple):
        return tuple(_map_arrays(change, *part) for part in zip(space, value, strict=True))
    changed = np.asarray(change(space, value)).astype(space.dtype)
    return int(changed) if isinstance(space, spaces.Discrete) else changed


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, space.start + sizes - 1


def _blank(space: Any, value: Any) -> Any:
    return np.clip(np.zeros(space.shape), *_bounds(space))
