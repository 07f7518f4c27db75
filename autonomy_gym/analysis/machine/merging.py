"""Learning a Mealy machine from episodes, by red-blue state merging that tolerates errors.

The episodes form a prefix tree. Its root is the first red state, and the children of red states are
blue. The most visited blue node is folded into the red state for which there is most evidence, and
becomes red itself if all are refuted.

A fold lays pairs of edges on each other, whose actions agree or conflict. It is refuted by
significantly more conflicts than the agent's own randomness and a small share of errors explain:
over all pairs, among those of one input, or among those at one depth. The last two keep a rare
decision, such as the turn after a long corridor, from passing for an error.
"""

import heapq
from typing import NamedTuple

import numpy as np

from autonomy_gym._utils.jit import inner, kernel
from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.analysis.machine.table import UNSEEN, Table, Traces

# In the evidence for a fold, a conflict cancels this many agreements.
CONFLICT_WEIGHT = 10.0
# An input's own rate of random actions is believed once it rests on about this many repeats.
PRIOR_REPEATS = 5
# A search is given up after laying this many edges for each step.
WORK_PER_STEP = 200

# A row of the tree is a node together with the edge that leads to it. Row 0 is the root, so 0 also
# stands for no edge. RED is 1 + the node's number as a state, or 0.
INPUT, ACTION, MARGIN, VISITS, SOURCE, TARGET, SIBLING, FIRST_EDGE, RED, N_FIELDS = range(10)
PAIRS, CONFLICTS, EXPECTED = range(3)


class Tolerance(NamedTuple):
    """The shares of conflicts that pass for errors, and the evidence needed that there are more."""

    overall: float
    in_group: float
    """Among the pairs of one input, or of one depth."""
    significance: float
    """Chernoff's bound on the chance of so many conflicts must be below exp(-significance)."""
    patience: float = 0.0
    """Up to so many conflicts, a fold is finished before it is judged."""


class PrefixTree:
    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        tree = np.zeros((len(traces) + 1, N_FIELDS), dtype=np.int32)
        self._red_edges = np.zeros((2, traces.n_inputs), dtype=np.int32)
        repeats, changes = np.zeros((2, traces.n_inputs))
        steps = (traces.inputs, traces.actions, traces.starts)
        self._tree = tree[: _grow(tree, self._red_edges, *steps, repeats, changes)]
        self.randomness = float(changes.sum() / max(repeats.sum(), 1))
        """How often a history that is repeated gets another action."""
        self._by_input = (changes + PRIOR_REPEATS * self.randomness) / (repeats + PRIOR_REPEATS)

    def merged(self, tolerance: Tolerance, max_states: int) -> Table | None:
        """The machine, or None if it needs more states, or more work than so many should."""
        targets = np.full((max_states, self._traces.n_inputs), UNSEEN)
        red_edges = np.zeros((max_states + 1, self._traces.n_inputs), dtype=np.int32)
        red_edges[:2] = self._red_edges
        max_work = WORK_PER_STEP * max(len(self._traces), max_states**2)
        settings = (self._by_input, tolerance, max_work)
        n_states = _merge(self._tree.copy(), red_edges, targets, *settings)
        return Table.counted(targets[:n_states], self._traces) if n_states else None


@kernel
def _grow(
    tree: Ints,
    red_edges: Ints,
    inputs: Ints,
    actions: Ints,
    starts: Bools,
    repeats: Floats,
    changes: Floats,
) -> int:
    """Fill the tree, and count how often a history is repeated, and with another action."""
    latest_action = np.empty(len(tree), dtype=np.int64)
    tree[0, RED] = size = 1
    edge = 0
    for step in range(len(inputs)):
        node, symbol, action = 0 if starts[step] else edge, inputs[step], actions[step]
        edge = _find(tree, red_edges, node, symbol)
        if edge:
            repeats[symbol] += 1
            changes[symbol] += action != latest_action[edge]
        else:
            edge, size = size, size + 1
            tree[edge, INPUT], tree[edge, TARGET] = symbol, edge
            _attach(tree, red_edges, node, edge)
        _vote(tree, edge, action, 1, 1)
        latest_action[edge] = action
    return size


@kernel
def _merge(
    tree: Ints,
    red_edges: Ints,
    targets: Ints,
    randomness: Floats,
    tolerance: Tolerance,
    work_left: int,
) -> int:
    """Fill the first rows of `targets` and return their number, or 0 on giving up."""
    queue = np.empty((len(tree), 3), dtype=np.int32)
    log = np.empty((2 * len(tree), 1 + N_FIELDS), dtype=np.int32)
    tallies = np.zeros((len(randomness) + 2, 3))
    reds, n_reds = np.zeros(len(targets), dtype=np.int64), 1
    # A heap of the blue edges by their visits. An edge is added again whenever these grow.
    blues = [(-np.int64(tree[edge, VISITS]), np.int64(edge)) for edge in red_edges[1] if edge]
    heapq.heapify(blues)
    while blues:
        blue = int(heapq.heappop(blues)[1])
        if not _is_blue(tree, blue):
            continue
        best, most = -1, -np.inf
        for red in reds[:n_reds]:
            evidence, n_logged = _fold(
                tree, red_edges, red, blue, randomness, tolerance, queue, log, tallies
            )
            _undo(tree, log, n_logged)
            _clear(tallies, log, n_logged)
            work_left -= n_logged
            if evidence > most:
                best, most = red, evidence
        if work_left < 0 or (best < 0 and n_reds == len(reds)):
            return 0
        if best >= 0:
            _, n_logged = _fold(
                tree, red_edges, best, blue, randomness, tolerance, queue, log, tallies
            )
            _clear(tallies, log, n_logged)
            changed = log[:n_logged, N_FIELDS].copy()
        else:
            reds[n_reds], n_reds = blue, n_reds + 1
            _promote(tree, red_edges, blue, n_reds)
            changed = red_edges[n_reds]
        for edge in changed:
            if _is_blue(tree, edge):
                heapq.heappush(blues, (-np.int64(tree[edge, VISITS]), np.int64(edge)))
    for state in range(n_reds):
        edge = tree[reds[state], FIRST_EDGE]
        while edge:
            targets[state, tree[edge, INPUT]] = tree[tree[edge, TARGET], RED] - 1
            edge = tree[edge, SIBLING]
    return n_reds


@inner
def _is_blue(tree: Ints, edge: int) -> bool:
    return bool(tree[tree[edge, SOURCE], RED] > 0 and tree[tree[edge, TARGET], RED] == 0)


@inner
def _promote(tree: Ints, red_edges: Ints, node: int, number: int) -> None:
    tree[node, RED], edge = number, tree[node, FIRST_EDGE]
    while edge:
        red_edges[number, tree[edge, INPUT]] = edge
        edge = tree[edge, SIBLING]


@inner
def _fold(
    tree: Ints,
    red_edges: Ints,
    red: int,
    blue: int,
    randomness: Floats,
    tolerance: Tolerance,
    queue: Ints,
    log: Ints,
    tallies: Floats,
) -> tuple[float, int]:
    """Fold breadth first. Returns the evidence, -inf if refuted, and the length of the log."""
    at_depth, overall = len(tallies) - 2, len(tallies) - 1
    n_logged = _save(tree, log, 0, blue)
    tree[blue, TARGET] = red
    queue[0, 0], queue[0, 1], queue[0, 2] = red, blue, 0
    head, tail, depth = 0, 1, 0
    while head < tail:
        node, following = queue[head, 0], tree[queue[head, 1], FIRST_EDGE]
        if queue[head, 2] > depth:
            tallies[at_depth], depth = 0, depth + 1
        head += 1
        while following:
            edge, following = following, tree[following, SIBLING]
            symbol = tree[edge, INPUT]
            kept = _find(tree, red_edges, node, symbol)
            if not kept:
                n_logged = _save(tree, log, _save(tree, log, n_logged, node), edge)
                _attach(tree, red_edges, node, edge)
                continue
            n_logged = _save(tree, log, n_logged, kept)
            weight = min(_sure_votes(tree, kept), _sure_votes(tree, edge))
            conflicts = weight * (tree[kept, ACTION] != tree[edge, ACTION])
            for group in (np.int64(symbol), at_depth, overall):
                tallies[group, PAIRS] += weight
                tallies[group, CONFLICTS] += conflicts
                tallies[group, EXPECTED] += weight * randomness[symbol]
                errors = tolerance.overall if group == overall else tolerance.in_group
                is_due = conflicts and tallies[group, CONFLICTS] > tolerance.patience
                if is_due and _refutes(tallies[group], errors, tolerance.significance):
                    return -np.inf, n_logged
            _vote(tree, kept, tree[edge, ACTION], tree[edge, MARGIN], tree[edge, VISITS])
            queue[tail, 0], queue[tail, 1], queue[tail, 2] = tree[kept, TARGET], edge, depth + 1
            tail += 1
    if tallies[overall, PAIRS] and _refutes(
        tallies[overall], tolerance.overall, tolerance.significance
    ):
        return -np.inf, n_logged
    unexplained = tallies[overall, CONFLICTS] - tallies[overall, EXPECTED]
    return tallies[overall, PAIRS] - CONFLICT_WEIGHT * unexplained, n_logged


@inner
def _sure_votes(tree: Ints, edge: int) -> float:
    """All visits if they are unanimous, and about one if a coin decided them."""
    return float(tree[edge, MARGIN]) ** 2 / float(tree[edge, VISITS])


@inner
def _refutes(tally: Floats, errors: float, significance: float) -> bool:
    share, allowed = tally[CONFLICTS] / tally[PAIRS], tally[EXPECTED] / tally[PAIRS] + errors
    if share <= allowed:
        return False
    divergence = share * np.log(share / allowed)
    if share < 1:
        divergence += (1 - share) * np.log((1 - share) / (1 - allowed))
    return bool(tally[PAIRS] * divergence > significance)


@inner
def _find(tree: Ints, red_edges: Ints, node: int, symbol: int) -> int:
    if tree[node, RED]:
        edge = red_edges[tree[node, RED], symbol]
        # An entry outlives a fold that was undone.
        return int(edge) if tree[edge, SOURCE] == node else 0
    edge = tree[node, FIRST_EDGE]
    while edge and tree[edge, INPUT] != symbol:
        edge = tree[edge, SIBLING]
    return int(edge)


@inner
def _attach(tree: Ints, red_edges: Ints, node: int, edge: int) -> None:
    tree[edge, SOURCE], tree[edge, SIBLING] = node, tree[node, FIRST_EDGE]
    tree[node, FIRST_EDGE] = red_edges[tree[node, RED], tree[edge, INPUT]] = edge


@inner
def _vote(tree: Ints, edge: int, action: int, margin: int, visits: int) -> None:
    """Boyer and Moore's majority vote, which needs no count for each action."""
    tree[edge, MARGIN] += margin if action == tree[edge, ACTION] else -margin
    if tree[edge, MARGIN] < 0:
        tree[edge, ACTION], tree[edge, MARGIN] = action, -tree[edge, MARGIN]
    tree[edge, VISITS] += visits


@inner
def _save(tree: Ints, log: Ints, n_logged: int, row: int) -> int:
    log[n_logged, N_FIELDS] = row
    for field in range(N_FIELDS):
        log[n_logged, field] = tree[row, field]
    return n_logged + 1


@inner
def _undo(tree: Ints, log: Ints, n_logged: int) -> None:
    for entry in range(n_logged - 1, -1, -1):
        for field in range(N_FIELDS):
            tree[log[entry, N_FIELDS], field] = log[entry, field]


@inner
def _clear(tallies: Floats, log: Ints, n_logged: int) -> None:
    """Only those that the fold used, since there can be thousands of inputs."""
    tallies[-2:] = 0
    for entry in range(n_logged):
        tallies[log[entry, INPUT]] = 0
