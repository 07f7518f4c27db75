"""From episodes to the machine that explains them best, and the smallest that comes near it.

Greedy merging cannot take a wrong merge back, and which tolerance avoids one depends on the agent.
So several are tried, beside a machine that holds the latest inputs. That one learns from every
step, where the prefix tree has evidence only for an episode's first few until its loops close.
"""

from dataclasses import dataclass

import numpy as np

from autonomy_gym._utils.types import Ints
from autonomy_gym.analysis.machine.merging import PrefixTree, Tolerance
from autonomy_gym.analysis.machine.shrinking import (
    EXCEPTIONS_ON_EDGE,
    EXCEPTIONS_OVERALL,
    without_exceptions,
)
from autonomy_gym.analysis.machine.table import UNSEEN, Table, Traces
from autonomy_gym.estimation.labels import combine, count

# A further machine is given up at this many times the states of the best so far.
HEADROOM = 4
MAX_WINDOW = 12
MIN_VISITS = 20
# Tables are kept to this many edges for each step, since most of a larger one's go unseen.
MAX_EDGES_PER_STEP = 5


@dataclass(frozen=True)
class Fit:
    closest: Table
    smallest: Table
    """It differs from `closest` in rare exceptions at most."""
    randomness: float
    """How often a history that is repeated gets another action."""


def learn(traces: Traces, max_states: int) -> Fit:
    max_states = int(np.clip(MAX_EDGES_PER_STEP * len(traces) // traces.n_inputs, 1, max_states))
    tree = PrefixTree(traces)
    tolerances = (
        Tolerance(0.03, 0.06, significance=6.0),
        # For an agent that errs in the same way whenever a common history recurs.
        Tolerance(0.04, 1.0, significance=2.0, patience=1.5 * EXCEPTIONS_OVERALL * len(traces)),
        # For one that never errs, where few episodes share a history.
        Tolerance(0.02, 0.03, significance=2.0),
    )
    found: list[Table] = []

    def room() -> int:
        return HEADROOM * (min(found, key=_cost).n_states if found else max_states)

    for tolerance in tolerances:
        if table := tree.merged(tolerance, min(room(), max_states)):
            if not found and _is_settled(table):
                table = table.renumbered()
                return Fit(table, table, tree.randomness)
            found.append(table)
    windows = _windows(traces, room())
    found.append(min(windows, key=_cost))
    found += [without_exceptions(table) for table in found]
    found = [table for table in found + windows if table.n_states <= max_states]
    closest = min(found, key=_cost)
    near = [table for table in found if _is_near(table, closest, tree.randomness)]
    smallest = min([closest, *near], key=lambda table: (table.n_states, _cost(table)))
    numbered = {table: table.renumbered() for table in {closest, smallest}}
    return Fit(numbered[closest], numbered[smallest], tree.randomness)


def _cost(table: Table) -> int:
    """The length of the episodes' description, in which an edge and an error take about as long."""
    return table.n_edges + table.n_errors


def _is_settled(table: Table) -> bool:
    """Whether it never errs, and has no edge so rare that it could be an exception or a guess."""
    rare = max(EXCEPTIONS_OVERALL * table.visits.sum(), MIN_VISITS)
    return not table.n_errors and bool(table.visits[table.visits > 0].min() > rare)


def _is_near(table: Table, closest: Table, randomness: float) -> bool:
    """Whether it adds few errors, and none that are the rule on their edge."""
    allowed = (EXCEPTIONS_ON_EDGE + randomness) * table.visits
    is_blurred = table.visits - table.votes > allowed + 3 * np.sqrt(allowed)
    added = table.n_errors - closest.n_errors
    return bool(added <= EXCEPTIONS_OVERALL * table.visits.sum() and not is_blurred.any())


def _windows(traces: Traces, max_states: int) -> list[Table]:
    """The machines whose state is the latest k inputs, for k from 0."""
    tables: list[Table] = []
    before: Ints = np.zeros(len(traces), dtype=np.int64)
    after = before
    while len(tables) <= MAX_WINDOW and count(after) <= max_states:
        targets = np.full((count(after), traces.n_inputs), UNSEEN)
        targets[before, traces.inputs] = after
        tables.append(Table.counted(targets, traces))
        # State 0 is the empty window with which episodes start.
        after = 1 + combine(before, traces.inputs)
        before = np.where(traces.starts, 0, np.roll(after, 1))
    return tables
