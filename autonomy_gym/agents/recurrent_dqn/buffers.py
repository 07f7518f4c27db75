"""Replay buffers that keep the agent's memory and hand out stretches of single episodes."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import psutil
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Bools, Floats, Ints

# Small batches are gathered together, up to this many steps, to share NumPy's cost for each call.
STEPS_GATHERED_AT_ONCE = 1024


class Sequences(NamedTuple):
    """A batch, time first: `burn_in` steps that only refresh the memory, then `length` to learn.

    Near an episode's start there are fewer steps to burn in on, and a sequence waits through the
    missing ones. Steps past the end of a short episode have no weight.

    Attributes:
        observations: (burn_in + length + 1, batch, ...), or a dict of such arrays.
        waiting: (burn_in, batch).
        memory: (batch, 2, layers, hidden), h and c as stored before the first step not waited.
        next_memory: The same, as stored after that step.
        actions: (length, batch), as are the rest.
        rewards: The reward of each step.
        discounts: Gamma, or 0 where the step terminated.
        weights: 1, or 0 past the end of the episode.
    """

    observations: Any
    waiting: Bools
    memory: Floats
    next_memory: Floats
    actions: Ints
    rewards: Floats
    discounts: Floats
    weights: Floats


class SequenceReplayBuffer(ReplayBuffer):
    """SB3's replay buffer, with the memory before and after each transition."""

    def __init__(self, *args: Any, memory_shape: tuple[int, int, int], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.memories = np.zeros((self.buffer_size, self.n_envs, *memory_shape), np.float32)
        self.next_memories = np.zeros(self.memories.shape, np.float32)
        self.episode_ends = np.zeros((self.buffer_size, self.n_envs), bool)
        # Zeros take no room until they are written, so a shortage would show only in mid-training.
        if (needed := 2 * self.memories.nbytes) > (free := psutil.virtual_memory().available):
            warnings.warn(
                f"The replay buffer's memories will take {needed / 1e9:.1f} GB, and only "
                f"{free / 1e9:.1f} GB are free. Lower buffer_size, or the cell's size or window.",
                stacklevel=2,
            )

    def add_memory(self, memory: Floats, next_memory: Floats, dones: Bools) -> None:
        """Complete the transitions that `add` will store next. Memories are (n_envs, 2, ...)."""
        self.memories[self.pos] = memory
        self.next_memories[self.pos] = next_memory
        self.episode_ends[self.pos] = dones

    def cut_episodes(self) -> None:
        """Keep what comes next apart from the stored episodes, which stay unterminated."""
        self.episode_ends[self.pos - 1] = True

    def sample_sequences(
        self,
        n_batches: int,
        batch_size: int,
        *,
        length: int,
        burn_in: int,
        gamma: float,
        rng: np.random.Generator,
        env: VecNormalize | None = None,
    ) -> Iterator[Sequences]:
        if self.size() == 0:
            raise ValueError("The replay buffer is empty. Collect steps with learn() first.")
        oldest = self.pos if self.full else 0
        at_once = max(1, STEPS_GATHERED_AT_ONCE // (batch_size * (burn_in + length)))
        for done in range(0, n_batches, at_once):
            draws = rng.random((min(at_once, n_batches - done), batch_size, 2))
            windows = _place_windows(self.episode_ends, oldest, self.size(), draws, length, burn_in)
            yield from self._gather(*windows, gamma, env)

    def _gather(
        self, rows: Ints, waiting: Bools, weights: Floats, gamma: float, env: VecNormalize | None
    ) -> Iterator[Sequences]:
        burn_in = waiting.shape[1]
        first, leading, learned = rows[:, 0], rows[:, : burn_in + 1], rows[:, burn_in:]

        def observe(before: Any, after: Any) -> Any:
            return np.concatenate([_take(before, leading), _take(after, learned)], axis=1)

        before: Any = self.observations
        observations: Any
        if isinstance(before, dict):
            whole = {key: observe(before[key], self.next_observations[key]) for key in before}
            whole = self._normalize_obs(whole, env)  # type: ignore[assignment]
            observations = [{key: whole[key][i] for key in whole} for i in range(len(rows))]
        else:
            observations = self._normalize_obs(observe(before, self.next_observations), env)
        terminated = self.dones.take(learned) > self.timeouts.take(learned)
        return map(
            Sequences,
            observations,
            waiting,
            _take(self.memories, first),
            _take(self.next_memories, first),
            self.actions.take(learned).astype(np.int64, copy=False),
            self._normalize_reward(self.rewards.take(learned), env),
            np.float32(gamma) * ~terminated,
            weights,
        )


class DictSequenceReplayBuffer(SequenceReplayBuffer, DictReplayBuffer):
    """The same for dictionary observations."""


def _take(stored: Any, rows: Ints) -> Any:
    return stored.reshape(-1, *stored.shape[2:]).take(rows, axis=0)


@kernel
def _place_windows(
    episode_ends: Bools, oldest: int, size: int, draws: Floats, length: int, burn_in: int
) -> tuple[Ints, Bools, Floats]:
    """Lay a window over a uniformly drawn transition, and slide it to fit into its episode.

    Returns the rows, counted over (position, environment), the steps to wait through, and the
    weights. Steps that the episode lacks repeat its nearest row.
    """
    (capacity, n_envs), (n_batches, batch, _) = episode_ends.shape, draws.shape
    rows = np.empty((n_batches, burn_in + length, batch), np.int64)
    waiting = np.empty((n_batches, burn_in, batch), np.bool_)
    weights = np.empty((n_batches, length, batch), np.float32)
    for k in range(n_batches):
        for b in range(batch):
            # Times count from the oldest transition, so none crosses the position being written.
            time, env = divmod(int(draws[k, b, 0] * size * n_envs), n_envs)
            low = high = time
            earliest, latest = max(0, time - length - burn_in + 1), min(size, time + length) - 1
            while low > earliest and not episode_ends[(oldest + low - 1) % capacity, env]:
                low -= 1
            while high < latest and not episode_ends[(oldest + high) % capacity, env]:
                high += 1
            start = max(low, min(time - int(draws[k, b, 1] * length), high - length + 1))
            for t in range(-burn_in, length):
                nearest = min(max(start + t, low), high)
                rows[k, burn_in + t, b] = (oldest + nearest) % capacity * n_envs + env
                if t < 0:
                    waiting[k, burn_in + t, b] = start + t < low
                else:
                    weights[k, t, b] = start + t <= high
    return rows, waiting, weights
