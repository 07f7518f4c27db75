"""The base of wrappers that need randomness but must not draw on the environment's."""

from typing import Any

import gymnasium as gym
import numpy as np

from autonomy_gym._utils.checks import check_integer, check_probability


class RandomPerturbation(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Perturbs with probability `prob`. Its generator follows `seed` and the seed of `reset`."""

    def __init__(self, env: gym.Env[Any, Any], prob: float, seed: int | None, **extra: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, prob=prob, seed=seed, **extra)
        gym.Wrapper.__init__(self, env)
        self.prob = check_probability("prob", prob)
        self._seed = None if seed is None else check_integer("seed", seed, minimum=0)
        # Stacked perturbations get the same seed from `reset`, and must still be independent.
        self._perturbation_depth: int = 1 + (
            env.get_wrapper_attr("_perturbation_depth")
            if env.has_wrapper_attr("_perturbation_depth")
            else 0
        )
        self._reseed(self._seed)

    def _reseed(self, seed: int | None) -> None:
        stream = (self._perturbation_depth, self._seed or 0)
        self.rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=stream))

    def _draws_fault(self) -> bool:
        return self.rng.random() < self.prob

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._reseed(seed)
        observation, info = self.env.reset(seed=seed, options=options)
        return self._perturb_observation(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._perturb_observation(observation), reward, terminated, truncated, info

    def _perturb_observation(self, observation: Any) -> Any:
        return observation
