"""The triples (S', S, E) that a set of trajectories yields, and their symbols."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from autonomy_gym._utils.types import Array, Bools, Floats, Ints
from autonomy_gym.estimation.labels import label_rows, relabel
from autonomy_gym.estimation.trajectories import Trajectories

MIN_SAMPLES = 10
MAX_GROUPS = 10
# With fewer episodes than this, a group is a block of consecutive steps.
MIN_EPISODES = 6


@dataclass(frozen=True, eq=False)
class Samples:
    """Triples in the order in which they happened. S is `memory[before]`; S' is the next row."""

    memory: Array
    before: Ints
    env: Floats
    """E, with its history."""
    env_is_nominal: Bools
    episode: Ints
    stratum: Ints
    """What every measure is conditioned on: the time step, or nothing."""
    reactive: bool

    @classmethod
    def of(
        cls, trajectories: Trajectories, history: int, burn_in: int, condition_on_time: bool
    ) -> Self:
        lengths = trajectories.lengths
        episode = np.repeat(np.arange(len(lengths)), lengths)
        step = np.arange(len(episode)) - (np.cumsum(lengths) - lengths)[episode]
        skipped = max(history, burn_in)
        kept = np.flatnonzero(step >= skipped)
        if len(kept) < MIN_SAMPLES:
            cause = f" after history and burn_in drop each episode's first {skipped} steps"
            raise ValueError(
                f"There are too few samples: {len(kept)}{cause if skipped else ''}. An estimate "
                f"needs at least {MIN_SAMPLES}, and a good one thousands. Record more steps."
            )

        # Dropped steps must not shape the symbols either.
        before = kept + episode[kept]
        is_used = np.zeros(len(trajectories.memory), dtype=bool)
        is_used[before] = is_used[before + 1] = True
        return cls(
            memory=trajectories.memory[is_used] if skipped else trajectories.memory,
            before=(np.cumsum(is_used) - 1)[before],
            env=np.hstack([trajectories.env_states[kept - lag] for lag in range(history + 1)]),
            env_is_nominal=np.tile(trajectories.env_is_nominal, history + 1),
            episode=relabel(episode[kept]),
            stratum=step[kept] - skipped if condition_on_time else np.zeros_like(kept),
            reactive=trajectories.reactive,
        )

    def __len__(self) -> int:
        return len(self.before)

    @cached_property
    def after(self) -> Ints:
        return self.before + 1

    @cached_property
    def step(self) -> Ints:
        """Each sample's place among those of its episode."""
        return np.arange(len(self)) - self.episode.searchsorted(self.episode)

    @cached_property
    def env_labels(self) -> Ints:
        """A label for each distinct E."""
        return label_rows(self.env)

    @cached_property
    def group(self) -> Ints:
        """Nearly independent groups of nearly equal size, to resample and to hold out."""
        sizes = np.bincount(self.episode)
        if len(sizes) < MIN_EPISODES or sizes.max() > len(self) / 3:
            return np.arange(len(self)) * MAX_GROUPS // len(self)
        if len(sizes) <= MAX_GROUPS:
            return self.episode
        middles = np.cumsum(sizes) - (sizes + 1) // 2
        return relabel(middles * MAX_GROUPS // len(self))[self.episode]


@dataclass(frozen=True, eq=False)
class Symbols:
    """What a discretizer makes of samples."""

    memory: Ints
    """A label for each row of `Samples.memory`."""
    env: Ints
    """A label for each sample."""
    description: str = ""
    """How the symbols were made, for the result to name."""
    blur: float = 0.0
    """The size of the noise that the memory was seen through."""
    redrawn: Sequence[Ints] = ()
    """The memory's labels under other draws of that noise."""
    coarse: Ints | None = None
    """A coarser label for each label of the memory, where the decomposition needs no more."""
    invented: float = 0.0
    """The bits of I(S'; S | E) that are due to the coarseness of E's labels."""
    may_invent: bool = False
    """Whether E is so rich that it might explain what its labels leave to S."""
    advice: str = ""
    """What to change, if the symbols are known to leave out something that matters."""

    @property
    def draws(self) -> tuple[Ints, ...]:
        return self.memory, *self.redrawn

    def coarsen(self, labels: Ints) -> Ints:
        return labels if self.coarse is None else self.coarse[labels]
