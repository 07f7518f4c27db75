"""A model that can be tried without changing anything that its training depends on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import ClassVar, Self

import numpy as np
import torch

from autonomy_gym._utils.checks import check_integer
from autonomy_gym.rollouts.adapters import Adapter, Agent
from autonomy_gym.rollouts.adapters.base import network_of
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.environments.batches import Batch
from autonomy_gym.rollouts.episodes import Episode, performance
from autonomy_gym.rollouts.isolation import (
    generators_among,
    preserved_generators,
    preserved_globals,
    preserved_network,
    seed_globals,
)
from autonomy_gym.rollouts.recording import Recording


class FrozenModel(ABC):
    """A model and a source of its episodes. Use both only inside `frozen()`."""

    source: ClassVar[str]
    agent: Adapter

    def __init__(self, model: Agent, seed: int) -> None:
        if not callable(getattr(model, "predict", None)):
            raise ValueError(
                f"model must have SB3's predict(observation, state, episode_start, deterministic), "
                f"but is a {type(model).__name__}. For recorded arrays, use ag.estimate."
            )
        self.model = model
        self.seed = check_integer("seed", seed, minimum=0, maximum=2**32 - 1)

    @abstractmethod
    def frozen(self) -> AbstractContextManager[None]:
        """Seed every generator, and afterwards restore all that training depends on."""

    @abstractmethod
    def episodes(self, budget: Budget, recording: Recording) -> list[Episode]:
        """Episodes of the model as it is now."""

    @abstractmethod
    def batch(self) -> Batch:
        """Environments like those of the episodes, to look at."""

    @property
    @abstractmethod
    def shows_only_the_present(self) -> bool:
        """Whether what the agent reads is a function of the latest unstacked observation."""

    @abstractmethod
    def close(self) -> None:
        """Release the source of the episodes."""

    def performance(self, episodes: list[Episode]) -> dict[str, float]:
        """How well the latest `episodes` went."""
        return performance(episodes)

    @property
    def has_memory(self) -> bool | None:
        """None if its only memory may lie in a wrapper that cannot be taken apart."""
        return self.agent.is_recurrent or (False if self.shows_only_the_present else None)

    def check_memory_is_whole(self, analysis: str) -> None:
        if self.has_memory is None:
            raise ValueError(
                f"{analysis} sets the agent's memory, which may lie in a wrapper here. A frame "
                "stack counts as memory if it is the only one, and only reshaping, VecNormalize "
                "or VecTransposeImage comes after it. Move other wrappers beneath the stack."
            )

    def reseed(self, stream: int = 0) -> None:
        """Restart the generators, so that two runs meet the same random numbers."""
        # Hashed, so that the agent's draws never repeat those of an environment with this seed.
        entropy = np.random.SeedSequence(self.seed, spawn_key=(stream,))
        seed_globals(int(entropy.generate_state(1)[0]), self._device)
        self._rewind_own_generators()

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        network = network_of(self.model)
        parameter = next(network.parameters(), None) if network is not None else None
        self._device = torch.device("cpu") if parameter is None else parameter.device
        own = generators_among(getattr(self.model, "__dict__", {}).values())
        with (
            preserved_globals(self._device),
            preserved_generators(own) as self._rewind_own_generators,
            preserved_network(network),
        ):
            self.reseed()
            yield

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
