"""The two perturbations of the repeating pattern in Ingel et al. (2022), section 3.2.5."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from autonomy_gym.envs.model import TabularModel
from autonomy_gym.envs.repeating_pattern import HIDDEN, RepeatingPatternEnv
from autonomy_gym.wrappers.seeded import RandomPerturbation


class ObservationSwap(RandomPerturbation):
    """Now and then, show another symbol of the repeating pattern. Hidden steps stay hidden.

    A pattern of one symbol is swapped with the rest of the alphabet.

    Args:
        env: `RepeatingPattern-v0`, with its observations unchanged.
        prob: The probability that a visible symbol is swapped.
        seed: Seeds the wrapper's own generator, together with the seed of `reset`.

    Raises:
        ValueError: If `env` is anything else, or `prob` is no probability.

    Example:
        >>> import gymnasium as gym
        >>> from autonomy_gym import wrappers
        >>> env = gym.make("autonomy_gym/RepeatingPattern-v0", hide_prob=0)
        >>> env.reset()[0], wrappers.ObservationSwap(env, prob=1).reset()[0]
        (2, 1)
    """

    def __init__(self, env: gym.Env[Any, Any], prob: float = 0.2, seed: int | None = None) -> None:
        super().__init__(env, prob, seed)
        task = _pattern_task(self)
        if env.observation_space != task.observation_space:
            raise ValueError(
                "ObservationSwap needs the symbols themselves. Apply it before "
                "wrappers that change the observations."
            )
        everything = range(1, len(task.alphabet) + 1)
        used = {task.alphabet.index(symbol) + 1 for symbol in task.pattern}
        self._swaps = {HIDDEN: [HIDDEN]} | {
            shown: sorted(used - {shown} or set(everything) - {shown} or {shown})
            for shown in everything
        }

    def _perturb_observation(self, observation: Any) -> Any:
        if not self._draws_fault():
            return observation
        swaps = self._swaps[observation]
        return swaps[int(self.rng.random() * len(swaps))]

    def transform_model(self, model: TabularModel) -> TabularModel:
        channel = (1 - self.prob) * np.eye(model.n_observations)
        for shown, swaps in self._swaps.items():
            channel[shown, swaps] += self.prob / len(swaps)
        return replace(model, observations=model.observations @ sparse.csr_array(channel))


class PatternChange(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Show and reward another repeating pattern.

    The wrapped environment keeps its own pattern whenever it is used without this wrapper.

    Args:
        env: `RepeatingPattern-v0`.
        pattern: The new pattern, of the same length and alphabet as the environment's.

    Raises:
        ValueError: If `env` is another environment, or `pattern` doesn't fit it.

    Example:
        >>> import gymnasium as gym
        >>> from autonomy_gym import wrappers
        >>> env = gym.make("autonomy_gym/RepeatingPattern-v0", hide_prob=0)
        >>> env.reset()[0], wrappers.PatternChange(env, pattern=(1, 2, 2)).reset()[0]
        (2, 1)
    """

    def __init__(self, env: gym.Env[Any, Any], pattern: Iterable[Hashable] = (2, 2, 2)) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, pattern=pattern)
        gym.Wrapper.__init__(self, env)
        self._task = task = _pattern_task(self)
        self._changed = RepeatingPatternEnv(pattern, task.hide_prob, task.alphabet)
        if len(self._changed.pattern) != len(task.pattern):
            raise ValueError(
                f"pattern must have {len(task.pattern)} symbols, like the environment's "
                f"{task.pattern}, got {self._changed.pattern}."
            )

    @contextmanager
    def _playing_changed_pattern(self) -> Iterator[None]:
        # The change is made at the bottom, so that the wrappers in between see it too.
        task, original = self._task, (self._task.pattern, self._task.sampler)
        task.pattern, task.sampler = self._changed.pattern, self._changed.sampler
        try:
            yield
        finally:
            task.pattern, task.sampler = original

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        with self._playing_changed_pattern():
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        with self._playing_changed_pattern():
            return self.env.step(action)

    def render(self) -> Any:
        with self._playing_changed_pattern():
            return self.env.render()

    def transform_model(self, model: TabularModel) -> TabularModel:
        if model is not self._task.model:
            raise ValueError("For a tabular model, apply PatternChange before other perturbations.")
        return self._changed.model


def _pattern_task(wrapper: gym.Wrapper[Any, Any, Any, Any]) -> RepeatingPatternEnv:
    task = wrapper.unwrapped
    if not isinstance(task, RepeatingPatternEnv):
        raise ValueError(
            f"{wrapper.class_name()} is for RepeatingPattern-v0, but env is {task}. "
            "ObservationNoise, ObservationDropout and UnreliableActions suit any environment."
        )
    return task
