"""A model and environments to try it on, such that trying it changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from autonomy_gym._utils.checks import check_integer
from autonomy_gym.rollouts.adapters.frozen import FrozenAgent, device_of, network_of
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.environments.batches import pack
from autonomy_gym.rollouts.environments.evaluation_envs import EvaluationEnvs
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.isolation import (
    generators_among,
    preserved_generators,
    preserved_globals,
    preserved_network,
    seed_globals,
)
from autonomy_gym.rollouts.playing import Rollout

MIN_AGREEING_EPISODES = 20


class Evaluation:
    """Use the agent and the environments only inside `frozen()`.

    `env` is an id, a factory, an environment or a vector environment; None means the model's own.
    """

    def __init__(
        self, model: Any, env: Any = None, *, seed: int = 0, deterministic: bool = True
    ) -> None:
        if not callable(getattr(model, "predict", None)):
            raise ValueError(
                f"model must have SB3's predict(observation, state, episode_start, deterministic), "
                f"but is a {type(model).__name__}. For recorded arrays, use ag.estimate."
            )
        self.model, self.deterministic = model, deterministic
        self.seed = check_integer("seed", seed, minimum=0, maximum=2**32 - 1)
        self._usual_length: int | None = None
        with self._isolated():
            self.envs = EvaluationEnvs(env, model.get_env() if hasattr(model, "get_env") else None)
            with self.envs.in_use(refresh=False):
                self.envs.check_fits(model)
                venv = self.envs.lanes(0, 1).venv
                venv.seed(self.seed)
                self.agent = FrozenAgent(model, venv.action_space, pack(venv.reset())[:1])

    @contextmanager
    def frozen(self, *, refresh: bool = True) -> Iterator[None]:
        """Seed every generator, and afterwards restore all that training depends on.

        With `refresh`, copied environments first catch up with their originals.
        """
        with self._isolated(), self.envs.in_use(refresh=refresh):
            yield

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        self._device = device_of(self.model)
        with (
            preserved_globals(self._device),
            preserved_generators(generators_among(getattr(self.model, "__dict__", {}).values())),
            preserved_network(network_of(self.model)),
        ):
            self.reseed()
            yield

    def reseed(self, stream: int = 0) -> None:
        """Restart the global generators, so that two runs meet the same random numbers."""
        # Hashed, so that the agent's draws never repeat those of an environment with this seed.
        entropy = np.random.SeedSequence(self.seed, spawn_key=(stream,))
        seed_globals(int(entropy.generate_state(1)[0]), self._device)

    def roll_out(self, budget: Budget, **options: Any) -> list[Episode]:
        """Play episodes. `options` are `Rollout`'s recording, perturbation and intervention."""
        self.reseed()
        guess = self._usual_length
        settings = (self.agent, self.envs, budget, self.seed, self.deterministic)
        episodes = Rollout(*settings, usual_length=guess, **options).play()
        self._usual_length = _common_length(episodes)
        if guess and guess != self._usual_length:
            # Sized by a wrong guess, the first wave may have spent the budget on cut episodes.
            self._usual_length = None
            return self.roll_out(budget, **options)
        return episodes

    def close(self) -> None:
        with preserved_globals(self._device):
            self.envs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _common_length(episodes: list[Episode]) -> int | None:
    """The length of all episodes, if there are many and only the last differs or was cut."""
    first = episodes[0].length
    agree = all(episode.is_whole and episode.length == first for episode in episodes[:-1])
    return first if agree and len(episodes) > MIN_AGREEING_EPISODES else None
