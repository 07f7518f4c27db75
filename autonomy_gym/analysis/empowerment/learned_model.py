"""A tabular model counted from sampled transitions, for environments that state none."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from autonomy_gym._utils.exploration import epsilon_greedy
from autonomy_gym._utils.types import Array, Bools, Ints
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.rollouts.adapters import Adapter
from autonomy_gym.rollouts.episodes import Episode

MAX_STATES = 200_000
# The chance of a random action, lane by lane. The lower ones follow the policy far from the start.
EXPLORATION_RATES = (1.0, 0.5, 0.2)


class Explorer:
    """Acts as an agent does, but often at random."""

    def __init__(self, agent: Adapter, rng: np.random.Generator) -> None:
        self._agent, self._rng = agent, rng

    def __getattr__(self, name: str) -> Any:
        return getattr(self._agent, name)

    def start(self, n_lanes: int) -> tuple[Any, Bools]:
        self._rates = self._rng.choice(EXPLORATION_RATES, n_lanes)
        return self._agent.start(n_lanes)

    def act(
        self, observations: Any, state: Any, starts: Bools, deterministic: bool, masks: Array | None
    ) -> tuple[Array, Any]:
        actions, state = self._agent.act(observations, state, starts, deterministic, masks)
        first, n_actions = int(self.action_space.start), int(self.action_space.n)
        explored = epsilon_greedy(actions - first, self._rates, n_actions, self._rng.random, masks)
        return first + explored, state


@dataclass(frozen=True)
class _Ending:
    """A state that an episode terminated in, as opposed to the same one in mid-episode."""

    state: Hashable


class TransitionCounts:
    def __init__(self, n_actions: int, first_action: int) -> None:
        self._n_actions, self._first_action = n_actions, first_action
        self._numbers: dict[Hashable, int] = {}
        self._counts: Counter[tuple[int, int]] = Counter()

    def number(self, states: list[Any]) -> Ints:
        numbers = [self._numbers.setdefault(_key(state), len(self._numbers)) for state in states]
        if len(self._numbers) > MAX_STATES:
            raise ValueError(
                f"More than {MAX_STATES:,} states were seen, too many to learn a model of. "
                "Pass env_state= a function that returns a coarser state."
            )
        return np.array(numbers, dtype=np.int64)

    def add(self, episodes: list[Episode]) -> None:
        self._counts.update(self._transitions(episodes))

    def table(self, also: list[Episode]) -> sparse.csr_array:
        """Counts, as `[state * n_actions + action, next state]`, with those of `also` added."""
        counts = self._counts + self._transitions(also)
        rows, columns = np.array(list(counts), dtype=np.int64).reshape(-1, 2).T
        shape = len(self._numbers) * self._n_actions, len(self._numbers)
        return sparse.csr_array((list(counts.values()), (rows, columns)), shape, dtype=float)

    @property
    def is_ending(self) -> Bools:
        return np.array([isinstance(key, _Ending) for key in self._numbers])

    def _transitions(self, episodes: list[Episode]) -> Counter[tuple[int, int]]:
        counts: Counter[tuple[int, int]] = Counter()
        for episode in episodes:
            last = episode.final_env_state
            if episode.terminated:
                last = _Ending(_key(last))
            states = self.number(episode.env_states + ([] if last is None else [last]))
            actions = np.ravel(episode.actions)[: len(states) - 1] - self._first_action
            rows = states[:-1] * self._n_actions + actions
            counts.update(zip(rows.tolist(), states[1:].tolist(), strict=True))
        return counts


def fit_model(counts: sparse.csr_array) -> TabularModel:
    """The observed frequencies, with nothing assumed that would add an option.

    An untried action does what the state's most tried one does. A state with none stays.
    """
    n_states = counts.shape[1]
    tries = counts.sum(axis=1).reshape(n_states, -1)
    n_actions = tries.shape[1]
    state, action = np.indices(tries.shape)
    copied = state * n_actions + np.where(tries > 0, action, tries.argmax(axis=1, keepdims=True))
    source = np.where(tries.any(axis=1, keepdims=True), copied, tries.size + state)
    rows = sparse.vstack([counts, sparse.eye_array(n_states)], format="csr")[source.ravel()]
    entries = rows.tocoo()
    return TabularModel.from_outcomes(
        state=entries.row // n_actions,
        action=entries.row % n_actions,
        next_state=entries.col,
        probability=entries.data / rows.sum(axis=1)[entries.row],
        initial=np.full(n_states, 1 / n_states),
    )


def coverage(
    counts: sparse.csr_array, is_ending: Bools, visited: Ints, horizon: int
) -> dict[str, float]:
    """How well the pairs of a state and an action that the measures rest on were sampled."""
    tries = counts.sum(axis=1).reshape(len(is_ending), -1)
    matters = np.isin(np.arange(len(is_ending)), visited)
    for _ in range(horizon - 1):
        matters |= np.repeat(matters, tries.shape[1]) @ counts > 0
    tries = tries[matters & ~is_ending]
    return {
        "coverage": float(np.mean(tries > 0)),
        "samples_per_pair": float(np.median(tries)),
        "states": float(len(is_ending)),
    }


def check_discrete(states: list[Any]) -> None:
    """Refuse states that hold fractions and hardly ever repeat."""
    keys = {_key(state) for state in states}
    if len(keys) > max(len(states) / 2, 20) and any(map(_has_fraction, keys)):
        raise ValueError(
            f"The state looks continuous: {len(keys):,} of {len(states):,} samples differ. To "
            "learn a tabular model, pass env_state= a function that returns a discrete state."
        )


def _key(state: Any) -> Hashable:
    if isinstance(state, np.ndarray):
        return tuple(state.ravel().tolist())
    if isinstance(state, dict):
        return tuple((name, _key(state[name])) for name in sorted(state, key=repr))
    if isinstance(state, list | tuple):
        return tuple(map(_key, state))
    key: Hashable = frozenset(state) if isinstance(state, set) else state
    return key


def _has_fraction(key: Any) -> bool:
    if isinstance(key, tuple):
        return any(map(_has_fraction, key))
    return isinstance(key, float | np.floating) and not float(key).is_integer()
