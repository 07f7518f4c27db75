"""A finite, partially observed world: the single statement of an environment's dynamics."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from autonomy_gym._utils.checks import check_choice, check_distributions
from autonomy_gym._utils.types import Bools, Floats, Ints, MatrixLike

Item = TypeVar("Item")


class Categorical(Generic[Item]):
    """One row of a model in plain Python objects, which sample several times faster than NumPy."""

    def __init__(self, items: list[Item], probabilities: Sequence[float]) -> None:
        self._items = items
        self._thresholds = list(accumulate(probabilities[:-1]))

    def draw(self, rng: np.random.Generator) -> Item:
        if not self._thresholds:
            return self._items[0]
        return self._items[bisect_right(self._thresholds, rng.random())]


class _LazyRows(dict[int, Categorical[Item]]):
    """Rows are converted when first visited, so that a large model costs only what is used."""

    def __init__(self, build: Callable[[int], Categorical[Item]]) -> None:
        self._build = build

    def __missing__(self, row: int) -> Categorical[Item]:
        distribution = self[row] = self._build(row)
        return distribution


@dataclass(frozen=True, eq=False)
class TabularModel:
    """The dynamics of a finite, partially observed environment. A model is never changed in place.

    States, actions and observations are integers from 0. Build one with `from_outcomes`.

    Attributes:
        n_actions: The number of actions.
        offsets: The outcomes of action `a` in state `s` are the entries
            `offsets[row]:offsets[row + 1]` of the next four, with `row = s * n_actions + a`.
        next_state: The state that each outcome leads to.
        probability: Its probability, given the state and the action.
        reward: Its reward.
        terminated: Whether it ends the episode.
        initial: The probability of starting in each state.
        observations: `[s, o]`, the probability that state `s` shows observation `o`.
    """

    n_actions: int
    offsets: Ints = field(repr=False)
    next_state: Ints = field(repr=False)
    probability: Floats = field(repr=False)
    reward: Floats = field(repr=False)
    terminated: Bools = field(repr=False)
    initial: Floats = field(repr=False)
    observations: sparse.csr_array = field(repr=False)

    @classmethod
    def from_outcomes(
        cls,
        *,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike = 1.0,
        reward: ArrayLike = 0.0,
        terminated: ArrayLike = False,
        initial: ArrayLike,
        observations: MatrixLike | None = None,
    ) -> Self:
        """Build a model from arrays that broadcast to one entry per outcome.

        Args:
            state: The state that each outcome starts from.
            action: The action that is taken there.
            next_state: The state that it leads to.
            probability: Its probability, given the state and the action.
            reward: Its reward.
            terminated: Whether it ends the episode.
            initial: The probability of starting in each state.
            observations: A states-by-observations matrix of probabilities, or a vector with the
                one observation of each state. By default each state shows itself.

        Returns:
            The model.

        Raises:
            ValueError: If a state is out of range, or some probabilities don't sum to 1.
        """
        columns = np.broadcast_arrays(state, action, next_state, probability, reward, terminated)
        possible = columns[3] != 0
        state, action, next_state, probability, reward, terminated = (c[possible] for c in columns)
        initial = np.asarray(initial, dtype=float)
        n_states, n_actions = len(initial), int(action.max()) + 1
        for name, states in (("state", state), ("next_state", next_state)):
            if states.min() < 0 or states.max() >= n_states:
                raise ValueError(f"{name} must lie in 0..{n_states - 1}, the states of `initial`.")

        row = state * n_actions + action
        order = np.argsort(row, kind="stable")
        model = cls(
            n_actions=n_actions,
            offsets=np.searchsorted(row[order], np.arange(n_states * n_actions + 1)),
            next_state=next_state[order].astype(np.int64),
            probability=probability[order].astype(float),
            reward=reward[order].astype(float),
            terminated=terminated[order].astype(bool),
            initial=initial,
            observations=_observation_channel(observations, n_states),
        )
        rows_name = f"the transitions (row = state × {n_actions} + action)"
        check_distributions(rows_name, model._by_next_state(model.probability))
        check_distributions("initial", model.initial)
        check_distributions("observations", model.observations)
        return model

    @property
    def n_states(self) -> int:
        return len(self.initial)

    @property
    def n_observations(self) -> int:
        return int(self.observations.shape[1])

    @property
    def outcome_rows(self) -> Ints:
        """The row, `state * n_actions + action`, of each outcome."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def expected_rewards(self) -> Floats:
        """The mean reward, by state and action."""
        weighted = np.bincount(self.outcome_rows, self.probability * self.reward)
        return weighted.reshape(self.n_states, self.n_actions).astype(float)

    def transitions(self, termination: Literal["absorb", "drop"] = "absorb") -> sparse.csr_array:
        """P(next state | state, action), with one row for each `state * n_actions + action`.

        With "absorb", a state that is entered with `terminated` is never left. With "drop",
        outcomes that terminate are left out, and a row sums to the probability of going on.
        """
        if check_choice("termination", termination, ("absorb", "drop")) == "drop":
            matrix = self._by_next_state(self.probability * ~self.terminated)
        else:
            origin = self.outcome_rows // self.n_actions
            absorbed = np.isin(origin, self.next_state[self.terminated])
            matrix = self._by_next_state(
                self.probability, np.where(absorbed, origin, self.next_state)
            )
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def _by_next_state(self, values: Floats, next_state: Ints | None = None) -> sparse.csr_array:
        columns = self.next_state if next_state is None else next_state
        shape = (self.n_states * self.n_actions, self.n_states)
        return sparse.csr_array((values, columns, self.offsets), shape=shape, copy=True)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class Sampler:
    """Draws starts, outcomes and observations from a model."""

    def __init__(self, model: TabularModel) -> None:
        self.model = model
        starts = np.flatnonzero(model.initial)
        self.start = Categorical[int](starts.tolist(), model.initial[starts].tolist())
        self.outcomes = _LazyRows(self._outcome_row)
        self.observations = _LazyRows(self._observation_row)
        # Memory views slice faster than arrays, and give plain Python numbers.
        outcomes = (
            model.offsets,
            model.probability,
            model.next_state,
            model.reward,
            model.terminated,
        )
        channel = model.observations.indptr, model.observations.data, model.observations.indices
        self._outcomes: list[Any] = [column.data for column in outcomes]
        self._channel: list[Any] = [column.data for column in channel]

    def _outcome_row(self, row: int) -> Categorical[tuple[int, float, bool]]:
        offsets, probability, next_state, reward, terminated = self._outcomes
        span = range(offsets[row], offsets[row + 1])
        outcomes = [(next_state[i], reward[i], terminated[i]) for i in span]
        return Categorical(outcomes, probability[span.start : span.stop])

    def _observation_row(self, state: int) -> Categorical[int]:
        offsets, probability, observation = self._channel
        span = slice(offsets[state], offsets[state + 1])
        return Categorical(observation[span].tolist(), probability[span])

    def __reduce__(self) -> tuple[type["Sampler"], tuple[TabularModel]]:
        return Sampler, (self.model,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def certain_observations(shown: ArrayLike, n_observations: int) -> sparse.csr_array:
    """The channel in which state `s` always shows `shown[s]`."""
    shown = np.asarray(shown)
    entries = (np.ones(len(shown)), shown, np.arange(len(shown) + 1))
    return sparse.csr_array(entries, shape=(len(shown), n_observations))


def _observation_channel(observations: Any, n_states: int) -> sparse.csr_array:
    if observations is None:
        observations = np.arange(n_states)
    if np.ndim(observations) == 1:
        observations = certain_observations(observations, np.max(observations) + 1)
    channel = sparse.csr_array(observations, dtype=float, copy=True)
    if channel.shape[0] != n_states:
        raise ValueError(
            f"observations needs {n_states} rows, one a state, got {channel.shape[0]}."
        )
    channel.eliminate_zeros()
    return channel
