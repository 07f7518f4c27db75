"""The distribution of an agent's next actions, by letting it play every branch of a tabular model.

From a recorded step, with its state, observation and memory, a branch splits on each action
that the agent may take, each state that may follow and each observation that it may show there.
Branches that agree in everything merge. Past a budget, they are thinned at random and reweighted,
which keeps every sequence's expected weight.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from autonomy_gym._utils.exploration import epsilon_greedy_probabilities
from autonomy_gym._utils.types import Array, Bools, Floats, Ints
from autonomy_gym.estimation.labels import combine, first_of_each, label_rows
from autonomy_gym.exact.open_loop.sequences import Plans
from autonomy_gym.exact.open_loop.world import World
from autonomy_gym.rollouts.adapters import Adapter
from autonomy_gym.rollouts.replay import RecordedSteps, advance

MAX_BRANCHES = 400_000
# Each branch in which a recurrent agent reads an observation may need a memory of its own.
MAX_RECURRENT_READINGS = 100_000


@dataclass(frozen=True, eq=False)
class ObservationChannel:
    """What the agent may read in each state: `by_state[state, view]` is a probability.

    A view is a row of `observations` and, for an agent that takes masks, of `masks`. Where the
    past shows in an observation, as in a frame stack, `by_step` holds the view that followed a
    `(state, view, action, next state)`. In a state with no known view, the agent keeps its last.
    """

    observations: Array
    by_state: sparse.csr_array
    masks: Bools | None = None
    by_step: dict[tuple[int, ...], int] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        recorded: RecordedSteps,
        states: Ints,
        actions: Ints,
        masks: Bools | None,
        n_states: int,
    ) -> tuple[Self, Ints]:
        """The channel that the recorded steps show, and the view of each."""
        views = label_rows(recorded.observations)
        if masks is not None:
            views = combine(views, label_rows(masks))
        examples = first_of_each(views)
        counts = sparse.csr_array((np.ones(len(views)), (states, views)), (n_states, len(examples)))
        now = np.flatnonzero(recorded.steps_after)
        steps = np.column_stack([states[now], views[now], actions[now], states[now + 1]])
        seen = set(zip(map(tuple, steps.tolist()), views[now + 1].tolist(), strict=True))
        by_step = dict(seen)
        is_noisy = len(by_step) < len(seen)
        if is_noisy or counts.nnz == len(np.unique(states)):
            by_step = {}
        else:
            # Nothing suggests chance, so a step that was not recorded gets one view as well.
            known = np.unique(states)
            commonest = known, counts[known].argmax(axis=1)
            counts = sparse.csr_array((np.ones(len(known)), commonest), counts.shape)
        by_state = sparse.diags_array(1 / np.maximum(counts.sum(axis=1), 1)) @ counts
        shown_masks = None if masks is None else masks[examples]
        return cls(recorded.observations[examples], by_state, shown_masks, by_step), views

    def after(self, steps: Ints) -> sparse.csr_array:
        """The probability of each view after each `(state, view, action, next state)`."""
        certain = np.where(np.diff(self.by_state.indptr)[steps[:, 3]] == 0, steps[:, 1], -1)
        if self.by_step:
            recorded = np.array([self.by_step.get(tuple(step), -1) for step in steps.tolist()])
            certain = np.where(recorded < 0, certain, recorded)
        n_states, n_views = self.by_state.shape
        options = sparse.vstack([self.by_state, sparse.eye_array(n_views)], format="csr")
        return options[np.where(certain < 0, steps[:, 3], n_states + certain)]


@dataclass(frozen=True)
class Lookahead:
    agent: Adapter
    world: World
    channel: ObservationChannel
    deterministic: bool
    rng: np.random.Generator

    def plans(
        self, states: Ints, views: Ints, memories: Array, restarts: Bools, horizon: int
    ) -> Plans:
        """The agent's next `horizon` actions from each of several steps."""
        is_recurrent = self.agent.is_recurrent
        transitions, n_actions = self.world.matrix, self.world.n_actions
        # A branch points to its sequence so far, a row of `owner` and `actions`, and its memory.
        owner: Ints = np.arange(len(states))
        actions: Ints = np.empty((len(states), 0), dtype=np.int64)
        weights: Array = np.ones(len(states))
        sequence = memory = owner
        for step in range(horizon):
            readings, examples = _distinct(memory * is_recurrent, views)
            read = memory[examples]
            odds, memories = self._respond(memories[read], restarts[read], views[examples])
            restarts = np.zeros(len(memories), dtype=bool)

            parent, action, weights = self._split(sparse.csr_array(odds)[readings], weights)
            states, views, memory = states[parent], views[parent], readings[parent]
            before = sequence[parent]
            sequence, examples = _distinct(before, action)
            owner = owner[before[examples]]
            actions = np.column_stack([actions[before[examples]], action[examples]])
            if step == horizon - 1:
                break

            parent, following, weights = self._split(
                transitions[states * n_actions + action], weights
            )
            steps = np.column_stack([states[parent], views[parent], action[parent], following])
            child, views, weights = self._split(self.channel.after(steps), weights, is_recurrent)
            branches = sequence[parent[child]], following[child], views, memory[parent[child]]
            merged, examples = _distinct(*branches[: 4 if is_recurrent else 3])
            sequence, states, views, memory = (column[examples] for column in branches)
            weights = np.bincount(merged, weights)
        return Plans(owner, actions, np.bincount(sequence, weights).astype(float))

    def _respond(self, memories: Array, restarts: Bools, views: Ints) -> tuple[Floats, Array]:
        responses, memories = advance(
            self.agent, memories, restarts, self.channel.observations, views
        )
        odds = responses[:, 0].astype(float)
        n_actions = odds.shape[1]
        if self.channel.masks is not None:
            odds = (odds + np.finfo(np.float32).tiny) * self.channel.masks[views]
        if self.deterministic:
            return np.eye(n_actions)[odds.argmax(axis=1)], memories
        odds /= odds.sum(axis=1, keepdims=True)
        return epsilon_greedy_probabilities(odds, self.agent.exploration_rate), memories

    def _split(
        self, rows: sparse.csr_array, weights: Floats, remembers: bool = False
    ) -> tuple[Ints, Ints, Floats]:
        """Each branch's children, by its row of probabilities: their parent, column and weight."""
        budget = MAX_RECURRENT_READINGS if remembers else MAX_BRANCHES
        parents = np.arange(len(weights))
        if rows.nnz > budget:
            chances = np.minimum(budget * weights / weights.sum() / np.diff(rows.indptr), 1)
            parents = np.flatnonzero(self.rng.random(len(weights)) < chances)
            rows, weights = rows[parents], weights[parents] / chances[parents]
        counts = np.diff(rows.indptr)
        children = np.repeat(weights, counts) * rows.data
        return np.repeat(parents, counts), rows.indices.astype(np.int64), children


def _distinct(*columns: Ints) -> tuple[Ints, Ints]:
    """Number the distinct tuples of some columns, and give a place at which each stands."""
    labels = combine(*columns)
    return labels, first_of_each(labels)
