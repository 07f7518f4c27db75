"""Making a machine smaller at a price: a few of its actions, or all that earn no reward."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from autonomy_gym._utils.jit import inner, kernel
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.analysis.machine.table import UNSEEN, Table

# Exceptions are at most this share of all steps, and this share of an edge's visits.
EXCEPTIONS_OVERALL, EXCEPTIONS_ON_EDGE = 0.015, 0.1
# A search by the return ends after so many machines that earned less.
MAX_FAILURES = 60

TARGETS, ACTIONS, VISITS, VOTES = range(4)

Check = Callable[[Table], bool]


def without_exceptions(table: Table) -> Table:
    """Merge the states that act alike, but for rare departures from the rule."""
    edges, leaders = _edges_of(table), np.arange(table.n_states)
    order = np.argsort(-table.visits.sum(axis=1), kind="stable")
    allowance = EXCEPTIONS_OVERALL * table.visits.sum()
    for place, state in enumerate(order[1:], start=1):
        earlier = order[:place][leaders[order[:place]] == order[:place]]
        if leaders[state] != state or not len(earlier):
            continue
        prices = _prices(edges, leaders, np.full_like(earlier, state), earlier, EXCEPTIONS_ON_EDGE)
        if prices.min() <= allowance:
            _merge(edges, leaders, state, earlier[prices.argmin()])
            allowance -= prices.min()
    return _table_of(edges, leaders)


def without_needless_choices(table: Table, earns_enough: Check) -> Table:
    """Give as many inputs as the return allows one action, whatever the state."""
    usual = table.usual_actions()
    varying = np.flatnonzero(((table.actions != usual) & (table.visits > 0)).any(axis=0))
    groups, n_failures = [varying], 0
    while groups and len(inputs := groups.pop(0)) and n_failures < MAX_FAILURES:
        actions = table.actions.copy()
        actions[:, inputs] = usual[inputs]
        if earns_enough(candidate := replace(table, actions=actions)):
            table = candidate
        else:
            n_failures += 1
            groups += np.array_split(inputs, 2) if len(inputs) > 1 else []
    return table


def without_needless_states(table: Table, earns_enough: Check) -> Table:
    """Merge pairs of states while the return holds."""
    failures_left = MAX_FAILURES
    while True:
        for candidate in islice(_merged_pairs(table), failures_left):
            if earns_enough(candidate):
                table = candidate
                break
            failures_left -= 1
        else:
            return table


def _merged_pairs(table: Table) -> Iterator[Table]:
    """The distinct machines that merging two states gives, those that change least first."""
    edges, alone = _edges_of(table), np.arange(table.n_states)
    firsts, seconds = (states.copy() for states in np.triu_indices(table.n_states, 1))
    known = set()
    for pair in np.argsort(_prices(edges, alone, firsts, seconds, 1.0), kind="stable"):
        merged, leaders = edges.copy(), alone.copy()
        _merge(merged, leaders, firsts[pair], seconds[pair])
        if leaders.tobytes() not in known:
            known.add(leaders.tobytes())
            yield _table_of(merged, leaders)


def _edges_of(table: Table) -> Ints:
    return np.stack([table.targets, table.actions, table.visits, table.votes], axis=-1)


def _table_of(edges: Ints, leaders: Ints) -> Table:
    targets, *rest = np.moveaxis(edges, -1, 0)
    return Table(np.append(leaders, UNSEEN)[targets], *rest).renumbered()


@kernel
def _prices(edges: Ints, leaders: Ints, firsts: Ints, seconds: Ints, on_edge: float) -> Floats:
    """For each pair, how many steps merging it changes; infinity if over `on_edge` of an edge's."""
    prices, (pending, joined) = np.empty(len(firsts)), _scratch(edges)
    trial, trial_leaders = edges.copy(), leaders.copy()
    for pair in range(len(firsts)):
        pending[0, 0], pending[0, 1] = firsts[pair], seconds[pair]
        prices[pair], n_joined = _join(trial, trial_leaders, pending, joined, on_edge)
        for kept, dropped in joined[:n_joined]:
            trial_leaders[dropped] = dropped
            for symbol in range(edges.shape[1]):
                for field in range(edges.shape[2]):
                    trial[kept, symbol, field] = edges[kept, symbol, field]
    return prices


@kernel
def _merge(edges: Ints, leaders: Ints, first: int, second: int) -> None:
    """In place. `leaders[state]` is the first state of those that it is merged with."""
    pending, joined = _scratch(edges)
    pending[0, 0], pending[0, 1] = first, second
    _join(edges, leaders, pending, joined, 1.0)
    for state in range(len(leaders)):
        leaders[state] = _leader(leaders, state)


@kernel
def _scratch(edges: Ints) -> tuple[Ints, Ints]:
    n_states, n_inputs, _ = edges.shape
    return np.empty((n_states * n_inputs, 2), np.int64), np.empty((n_states, 2), np.int64)


@inner
def _join(
    edges: Ints, leaders: Ints, pending: Ints, joined: Ints, on_edge: float
) -> tuple[float, int]:
    """Merge the first `pending` pair and all that must follow, and list them in `joined`."""
    price, n_joined, head, tail = 0.0, 0, 0, 1
    while head < tail:
        first, second = _leader(leaders, pending[head, 0]), _leader(leaders, pending[head, 1])
        head += 1
        if first == second:
            continue
        kept, dropped = min(first, second), max(first, second)
        joined[n_joined, 0], joined[n_joined, 1], leaders[dropped] = kept, dropped, kept
        n_joined += 1
        for symbol in range(edges.shape[1]):
            ours, theirs = edges[kept, symbol], edges[dropped, symbol]
            if ours[TARGETS] == UNSEEN:
                ours[TARGETS] = theirs[TARGETS]
            elif theirs[TARGETS] != UNSEEN:
                pending[tail, 0], pending[tail, 1] = ours[TARGETS], theirs[TARGETS]
                tail += 1
            ours[VISITS] += theirs[VISITS]
            if ours[ACTIONS] == theirs[ACTIONS]:
                ours[VOTES] += theirs[VOTES]
                continue
            changed = min(ours[VOTES], theirs[VOTES])
            if changed > on_edge * ours[VISITS]:
                return np.inf, n_joined
            price += changed
            if theirs[VOTES] > ours[VOTES]:
                ours[ACTIONS], ours[VOTES] = theirs[ACTIONS], theirs[VOTES]
    return price, n_joined


@inner
def _leader(leaders: Ints, state: int) -> int:
    while leaders[state] != state:
        state = leaders[state]
    return state
