"""What is kept of the steps that several lanes take side by side."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autonomy_gym._utils.types import Array
from autonomy_gym.rollouts.adapters.state_layout import stack_rows
from autonomy_gym.rollouts.agent_state import MemoryReader
from autonomy_gym.rollouts.env_state import StateReader
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.observations import pack

MAX_MEMORY_BYTES = 4_000_000_000


@dataclass(frozen=True)
class Recording:
    """What to keep of each step, besides its action and outcome."""

    memories: Mapping[str, MemoryReader] = field(default_factory=dict)
    env_state: StateReader | None = None
    observation_bytes: int = 0
    """Observations are kept, from the first episodes on, until they fill this."""


class Recorder:
    """Records waves of episodes, of at least `n_steps` in all, inside `listening()`."""

    def __init__(self, recording: Recording, n_steps: int) -> None:
        self._readers, self._n_steps = recording.memories, n_steps
        self._observation_bytes_left = recording.observation_bytes
        self._recorded: list[Episode] = []
        self._n_recorded = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            for reader in self._readers.values():
                stack.enter_context(reader.listening())
            yield
        for name in self._readers:
            blocks = [episode.memories[name] for episode in self._recorded]
            if len({block.shape[1] for block in blocks}) > 1:
                ends = np.cumsum([len(block) for block in blocks])
                for episode, rows in zip(
                    self._recorded, np.split(stack_rows(blocks), ends), strict=False
                ):
                    episode.memories[name] = rows

    def begin_wave(self, n_lanes: int, lanes: list[int], state: Any, longest: int) -> None:
        """`lanes` of the `n_lanes` begin in `state`, and are expected to last up to `longest`."""
        self._n_lanes, self._lanes, self._longest = n_lanes, lanes, longest
        self._observed: set[int] | None = None
        self._memories = {name: _Tape() for name in self._readers}
        self._actions, self._observations = _Tape(), _Tape()
        for name, reader in self._readers.items():
            if state is not None and reader.reads_state:
                self._memories[name].append(lanes, reader.read(state, n_lanes))

    def add_observations(self, lanes: list[int], observations: Any) -> None:
        if self._observation_bytes_left <= 0:
            return
        packed = pack(observations)
        row_bytes = packed[:1].nbytes
        if self._observed is None:
            fitting = self._observation_bytes_left // (row_bytes * self._longest)
            self._observed = set(self._lanes[: max(2, fitting)])
        observed = [lane for lane in lanes if lane in self._observed]
        self._observations.append(observed, packed)
        self._observation_bytes_left -= row_bytes * len(observed)

    def add_step(self, lanes: list[int], actions: Array, state: Any) -> None:
        self._actions.append(lanes, actions)
        self._n_recorded += len(lanes)
        self._n_steps = max(self._n_steps, self._n_recorded)
        for name, reader in self._readers.items():
            rows = reader.read(state, self._n_lanes)
            if rows[0].nbytes * self._n_steps > MAX_MEMORY_BYTES:
                raise ValueError(
                    f"{self._n_steps:,} steps of {rows.shape[1]:,} units are past the limit of "
                    f"{MAX_MEMORY_BYTES / 1e9:.0f} GB. Lower n_steps, or pick another agent_state."
                )
            self._memories[name].append(lanes, rows)

    def end_wave(self, episodes: Mapping[int, Episode]) -> None:
        """Hand each lane's rows to its episode."""
        actions = self._actions.by_lane(self._n_lanes)
        observations = self._observations.by_lane(self._n_lanes)
        memories = {name: tape.by_lane(self._n_lanes) for name, tape in self._memories.items()}
        for lane, episode in episodes.items():
            episode.actions, episode.observations = actions[lane], observations[lane]
            episode.memories = {name: rows[lane] for name, rows in memories.items()}
        self._recorded += episodes.values()


class _Tape:
    """Rows that arrive step by step for some lanes, and are read lane by lane."""

    def __init__(self) -> None:
        self._lanes: list[int] = []
        self._rows: list[Array] = []

    def append(self, lanes: list[int], rows: Array) -> None:
        self._lanes += lanes
        self._rows.append(rows[lanes])

    def by_lane(self, n_lanes: int) -> list[Any]:
        if not self._rows:
            return [()] * n_lanes
        ordered = stack_rows(self._rows)[np.argsort(self._lanes, kind="stable")]
        return np.split(ordered, np.cumsum(np.bincount(self._lanes, minlength=n_lanes))[:-1])
