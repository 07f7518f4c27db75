"""Recorded episodes: checked once, and stored in one file."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from autonomy_gym._utils.files import atomic_write, read_arrays
from autonomy_gym._utils.types import Array, Bools, Floats, Ints
from autonomy_gym.estimation.states import tabulate_states, to_numpy

VERSION_KEY = "autonomy_gym_trajectories_version"
# Version 1 lacks `source`.
FORMAT_VERSION = 2

ALIGNMENT = (
    "An episode of T steps has T+1 memories, from before the first observation to after the last, "
    "and T environment states, one for each observation. If you have no initial memory, drop each "
    "episode's first state; if you recorded the state after the last action, drop that."
)
MISSING = "Give what is missing a value that no state has, as with fillna(-1), or drop those steps."
# A matrix with more than this many rows for each column may be one run: of floats, of integers.
MAX_ROWS_PER_COLUMN = {True: 10, False: 100}


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Episodes of any lengths, laid end to end. Build them with `from_episodes` or `load`.

    Attributes:
        memory: T+1 rows for each episode. Rows of integers are labels.
        env_states: T rows for each episode.
        env_is_nominal: The columns of `env_states` that hold codes, whose order means nothing.
        lengths: Each episode's T.
        agent_state: What the memory is.
        env_state: What the states are.
        reactive: Whether S' is a function of E by construction.
        source: Where the steps come from: "rollouts" of a frozen agent, its "training", or "given".

    Example:
        >>> import autonomy_gym as ag
        >>> ag.Trajectories.from_episodes([[0, 1, 0], [1, 1]], [["a", "b"], ["a"]]).save("two.npz")
        >>> ag.Trajectories.load("two.npz").lengths.tolist()
        [2, 1]
    """

    memory: Array
    env_states: Floats
    env_is_nominal: Bools
    lengths: Ints
    agent_state: str = "given"
    env_state: str = "given"
    reactive: bool = False
    source: str = "given"

    def __post_init__(self) -> None:
        n_steps = self.lengths.sum()
        if not (
            self.lengths.ndim == 1
            and self.lengths.dtype.kind == "i"
            and self.lengths.min(initial=1) > 0
            and self.memory.ndim == 2
            and self.memory.dtype.kind in "biuf"
            and len(self.memory) == n_steps + len(self.lengths) > 0
            and self.env_is_nominal.dtype == bool
            and self.env_states.shape == (n_steps, *self.env_is_nominal.shape)
        ):
            raise ValueError(f"memory, env_states and lengths don't fit together. {ALIGNMENT}")
        _check_finite("memory", self.memory, self.lengths + 1, "Has the network diverged?")
        _check_finite("env_states", self.env_states, self.lengths, MISSING)

    @classmethod
    def from_episodes(
        cls,
        memory: Any,
        env_states: Any,
        *,
        agent_state: str = "given",
        env_state: str = "given",
        reactive: bool = False,
        source: str = "given",
    ) -> Self:
        """Check and gather episodes. Those without a step are skipped.

        Args:
            memory: For each episode, T+1 memories: `(T+1, units)` or `(T+1,)`. Integers are
                labels. One run may also be passed as it is, not in a list.
            env_states: For each episode, T states of any kind. It may be None if `reactive`.
            agent_state: What the memory is, for the result to name.
            env_state: What the states are, likewise.
            reactive: Whether each memory is by construction a function of the state just read.
            source: Where the steps come from, for the result to name.
        """
        memories = _sequence("memory", memory)
        if env_states is not None:
            states = _sequence("env_states", env_states)
            if _is_one_run(memories, states):
                memories, states = [memories], [states]
        elif reactive:
            is_matrix = isinstance(memories, np.ndarray) and memories.ndim == 2
            if (is_matrix and memories.dtype.kind == "f") or not all(map(_has_length, memories)):
                memories = [memories]
            states = [np.zeros((max(len(rows) - 1, 0), 0)) for rows in memories]
        else:
            raise ValueError("env_states is None. Pass the environment's state at each step.")

        episodes = _pair_episodes(memories, states)
        rows, is_nominal = tabulate_states([states for _, states in episodes])
        return cls(
            memory=np.concatenate([memory for memory, _ in episodes]),
            env_states=rows,
            env_is_nominal=is_nominal,
            lengths=np.array([len(states) for _, states in episodes]),
            agent_state=agent_state,
            env_state=env_state,
            reactive=reactive,
            source=source,
        )

    def save(self, path: str | Path) -> None:
        """Write an .npz file that holds no pickles. A crash leaves no partial file."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays[VERSION_KEY] = FORMAT_VERSION
        with atomic_write(path) as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file that `save` wrote."""
        arrays = read_arrays(path, "Save the rollouts again.")
        if VERSION_KEY not in arrays:
            raise ValueError(
                f"{path} holds no rollouts saved by autonomy-gym. To measure arrays of your own, "
                "pass them to ag.estimate, or save them with Trajectories.from_episodes(...).save."
            )
        version = arrays.pop(VERSION_KEY).tolist()
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"{path} has format version {version}, and this autonomy-gym reads up to "
                f"{FORMAT_VERSION}. Upgrade autonomy-gym to read a newer file."
            )
        try:
            values: dict[str, Any] = {k: a if a.ndim else a.item() for k, a in arrays.items()}
            return cls(**values)
        except (TypeError, AttributeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: {error}") from error


def _sequence(name: str, value: Any) -> Any:
    value = to_numpy(value)
    if isinstance(value, Mapping | str) or not _has_length(value):
        raise ValueError(f"{name} must be a list or an array, got {type(value).__name__}.")
    return value


def _has_length(value: Any) -> bool:
    return isinstance(value, Sized) and getattr(value, "ndim", 1) > 0


def _is_one_run(memories: Any, states: Any) -> bool:
    """Whether the first axis counts steps, not episodes. Only a matrix can be read both ways."""
    if len(memories) == 0 or len(states) == 0:
        return False
    first = to_numpy(memories[0])
    if not _has_length(first):
        return True
    if len(first) == 0 or _has_length(first[0]):
        return False
    if len(memories) == len(states) + 1:
        return True

    n_rows, n_columns = len(memories), len(first)
    n_states = len(states[0]) if _has_length(states[0]) else 1
    is_tall = n_rows > MAX_ROWS_PER_COLUMN[np.asarray(first).dtype.kind == "f"] * n_columns
    is_tall = is_tall and all(len(row) == n_columns for row in memories)
    if is_tall or n_rows != len(states) or n_columns != n_states + 1:
        raise ValueError(
            f"memory may be one run whose lengths are off by one, with {n_rows} memories and "
            f"{len(states)} environment states. Or it may be {n_rows} episodes of one unit, the "
            f"first with {n_columns} memories and {n_states} environment states; if so, pass "
            f"memory[..., None]. {ALIGNMENT}"
        )
    return False


def _pair_episodes(memories: Any, states: Any) -> list[tuple[Array, Any]]:
    if len(memories) != len(states):
        raise ValueError(
            f"memory has {len(memories)} episodes and env_states has {len(states)}. "
            "Both need one entry for each episode, along their first axis."
        )
    episodes: list[tuple[Array, Any]] = []
    for index in range(len(memories)):
        memory = _sequence(f"Episode {index} of memory", memories[index])
        steps = _sequence(f"Episode {index} of env_states", states[index])
        if len(steps) == 0 and len(memory) <= 1:
            continue
        if len(memory) != len(steps) + 1:
            raise ValueError(
                f"Episode {index} has {len(memory)} memories and {len(steps)} environment states: "
                f"memory must be longer than env_states by one. {ALIGNMENT}"
            )
        rows = _memory_rows(memory, index)
        if episodes and rows.shape[1] != episodes[0][0].shape[1]:
            raise ValueError(
                f"memory has {rows.shape[1]} units in episode {index} and "
                f"{episodes[0][0].shape[1]} before. Every memory needs the same units."
            )
        episodes.append((rows, steps))
    if not episodes:
        raise ValueError("There are too few samples: no episode has a step. Record more steps.")
    return episodes


def _memory_rows(memory: Any, episode: int) -> Array:
    problem = f"Episode {episode} of memory must hold numbers, the same amount at each step."
    try:
        rows = np.asarray(memory if isinstance(memory, np.ndarray) else [*map(to_numpy, memory)])
    except ValueError as error:
        raise ValueError(problem) from error
    if rows.dtype.kind not in "biuf" or rows.size == 0:
        raise ValueError(problem)
    return rows.reshape(len(rows), -1)


def _check_finite(name: str, rows: Array, rows_by_episode: Ints, hint: str) -> None:
    is_finite = np.isfinite(rows)
    if is_finite.all():
        return
    row = np.argmin(is_finite.all(axis=1))
    episode = np.searchsorted(np.cumsum(rows_by_episode), row, side="right")
    step = row - rows_by_episode[:episode].sum()
    raise ValueError(f"{name} is NaN or infinite at step {step} of episode {episode}. {hint}")
