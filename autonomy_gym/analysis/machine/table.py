"""Episodes as numbered inputs and actions, and the table of a Mealy machine over them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Bools, Ints

UNSEEN = -1


@dataclass(frozen=True, eq=False)
class Traces:
    """The steps of some episodes, end to end. Only those to test on may have `UNSEEN` inputs."""

    inputs: Ints
    actions: Ints
    starts: Bools
    n_inputs: int

    def __len__(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True, eq=False)
class Table:
    """Arrays by state and input. Episodes start in state 0.

    An edge that was never visited has the target `UNSEEN`.
    """

    targets: Ints
    actions: Ints
    visits: Ints
    votes: Ints
    """The visits on which the agent took the edge's action."""

    @classmethod
    def counted(cls, targets: Ints, traces: Traces) -> Self:
        """Give each edge the action that `traces` take on it most often. They must fit."""
        edges = _states(targets, traces.inputs, traces.starts) * traces.n_inputs + traces.inputs
        actions, votes = _most_common(edges, traces.actions, np.ones_like(edges), targets.size)
        visits = np.bincount(edges, minlength=targets.size)
        return cls(targets, *(a.reshape(targets.shape) for a in (actions, visits, votes)))

    @property
    def n_states(self) -> int:
        return len(self.targets)

    @property
    def n_errors(self) -> int:
        return int(self.visits.sum() - self.votes.sum())

    @property
    def n_edges(self) -> int:
        return int(np.count_nonzero(self.visits))

    def renumbered(self) -> Self:
        """Only the states that can be reached, in the order of a breadth-first search."""
        order, numbers = [0], np.full(self.n_states + 1, UNSEEN)
        numbers[0] = 0
        for state in order:
            for target in dict.fromkeys(self.targets[state].tolist()):
                if target != UNSEEN and numbers[target] == UNSEEN:
                    numbers[target] = len(order)
                    order.append(target)
        rest = (array[order] for array in (self.actions, self.visits, self.votes))
        return type(self)(numbers[self.targets[order]], *rest)

    def usual_actions(self) -> Ints:
        """For each input, the action that it gets most often."""
        return self._usual_actions(axis=1)

    def completed(self) -> tuple[Ints, Ints]:
        """Targets and actions for all edges, with a last column for an `UNSEEN` input.

        Where nothing was seen, the state stays. The action is the input's usual one or, if the
        input is new too, the state's.
        """
        is_seen, own = self.targets != UNSEEN, np.arange(self.n_states)[:, None]
        actions = np.where(is_seen, self.actions, self.usual_actions())
        return (
            np.hstack([np.where(is_seen, self.targets, own), own]),
            np.hstack([actions, self._usual_actions(axis=0)[:, None]]),
        )

    def respond(self, traces: Traces) -> Ints:
        """The machine's action at each step, when it reads the inputs of `traces`."""
        targets, actions = self.completed()
        return actions[_states(targets, traces.inputs, traces.starts), traces.inputs]

    def _usual_actions(self, axis: int) -> Ints:
        seen = np.nonzero(self.visits)
        size = self.visits.shape[axis]
        return _most_common(seen[axis].copy(), self.actions[seen], self.visits[seen], size)[0]


@kernel
def _most_common(groups: Ints, values: Ints, weights: Ints, n_groups: int) -> tuple[Ints, Ints]:
    """For each group, the value of the most weight and that weight, or zeros."""
    best, most = np.zeros(n_groups, dtype=np.int64), np.zeros(n_groups, dtype=np.int64)
    latest, previous = np.full(n_groups, -1), np.empty(len(groups), dtype=np.int64)
    for item, group in enumerate(groups):
        previous[item], latest[group] = latest[group], item
    # One group at a time, since a table of all groups and values can be vast.
    totals = np.zeros(values.max() + 1, dtype=np.int64)
    for group in range(n_groups):
        for sign in (1, -1):
            item = latest[group]
            while item >= 0:
                totals[values[item]] += sign * weights[item]
                if totals[values[item]] > most[group]:
                    best[group], most[group] = values[item], totals[values[item]]
                item = previous[item]
    return best, most


@kernel
def _states(targets: Ints, inputs: Ints, starts: Bools) -> Ints:
    """The state that reads each input."""
    states, state = np.empty(len(inputs), dtype=np.int64), 0
    for step in range(len(inputs)):
        states[step] = 0 if starts[step] else state
        state = targets[states[step], inputs[step]]
    return states
