"""From a table to certified bounds on the largest H(T | X, Y)."""

from collections.abc import Iterator
from math import inf

import numpy as np

from autonomy_gym._utils.jit import subroutine
from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.information.joint import JointTable, number_pairs
from autonomy_gym.information.pid.broja import by_cells, certificate, interior_point
from autonomy_gym.information.pid.broja.newton import LOOP_COST, Envelope, find_envelope
from autonomy_gym.information.pid.broja.problem import Margin, Problem, lay_out, margin, merge_alike
from autonomy_gym.information.shannon import NATS_PER_BIT, conditional_entropy

MAX_GAP = 1e-8
# Triples that together hold less than this are left out, which moves the optimum by less than
# 5e-12 bit. So does `merge_alike`, for each source. Each bound is widened by `ALLOWANCE`, for those
# and for rounding.
NEGLIGIBLE_MASS = 1e-14
ALLOWANCE = 2e-11

MAX_VARIABLES = 5_000_000
MAX_ENTRIES = 100_000_000
# About a minute on one core.
MAX_OPERATIONS = 1.2e12
MAX_FALLBACK_VARIABLES = 50_000
# The cost of a Newton step above which it pays to look for a better order of the symbols.
WORTH_REORDERING = 1e9
# The number of variables, beyond one for each triple, from which it pays to try `merge_alike`.
WORTH_MERGING = 20_000


def entropy_bounds(table: JointTable) -> tuple[float, float]:
    """A lower and an upper bound in bits, at most `MAX_GAP` apart."""
    target, x, y, masses = table
    p = masses / masses.sum()
    if p[p.argmin()] < NEGLIGIBLE_MASS / len(p):
        is_kept = p >= NEGLIGIBLE_MASS / len(p)
        target, x, y, p = target[is_kept], x[is_kept], y[is_kept], p[is_kept]
    target, n_targets = number_pairs(target, target)
    is_free, fixed_masses = np.empty(n_targets, np.bool_), np.empty(len(p))
    for is_merged in (False, True):
        rows, columns = margin(target, n_targets, x, p), margin(target, n_targets, y, p)
        n_variables, surplus_rows = _find_freedom(
            rows.lines_per_target, columns.lines_per_target, target, p, is_free, fixed_masses
        )
        if is_merged or n_variables < WORTH_MERGING + len(p):
            break
        x, y = merge_alike(rows), merge_alike(columns)
    if surplus_rows > 0:
        rows, columns = columns, rows
    cells = number_pairs(rows.symbol_of_triple, columns.symbol_of_triple)[0]
    fixed = conditional_entropy(target, cells, fixed_masses)

    lower = upper = 0.0
    if n_variables:
        _check_size("has {} free variables", n_variables, MAX_VARIABLES)
        if n_variables > WORTH_MERGING:
            least = interior_point.LEAST_STEPS * _least_operations(rows, columns, is_free)
            _check_size("needs at least {} operations", least, MAX_OPERATIONS)
        lower, upper = _maximize(*_plan(rows, columns, is_free, fixed_masses))
    return fixed + lower - ALLOWANCE, fixed + upper + ALLOWANCE


@subroutine
def _find_freedom(
    n_rows: Ints, n_columns: Ints, target: Ints, p: Floats, is_free: Bools, fixed_masses: Floats
) -> tuple[int, int]:
    """Fill in the last two. Count the free targets' variables, and their rows less columns."""
    n_variables = surplus_rows = 0
    for t in range(len(is_free)):
        is_free[t] = n_rows[t] > 1 and n_columns[t] > 1
        if is_free[t]:
            n_variables += n_rows[t] * n_columns[t]
            surplus_rows += n_rows[t] - n_columns[t]
    for i in range(len(p)):
        fixed_masses[i] = 0.0 if is_free[target[i]] else p[i]
    return n_variables, surplus_rows


def _least_operations(rows: Margin, columns: Margin, is_free: Bools) -> float:
    """A bound on the cost of a Newton step, which is known before the variables are laid out.

    Each layout visits every pair of variables that have the same y, or x, or target.
    """
    n_rows, n_columns = (side.lines_per_target * is_free for side in (rows, columns))
    groups = (
        np.bincount(columns.symbol, n_rows[columns.target]),
        np.bincount(rows.symbol, n_columns[rows.target]),
        1.0 * n_rows * n_columns,
    )
    return 2 * LOOP_COST * min(float(sizes @ sizes) for sizes in groups)


def _plan(
    rows: Margin, columns: Margin, is_free: Bools, fixed_masses: Floats
) -> tuple[Problem, Envelope]:
    """Choose how to lay out and solve the Newton system, so that its steps are cheap."""

    def plan_for(rows: Margin, columns: Margin) -> tuple[Problem, Envelope]:
        problem = lay_out(rows, columns, is_free, fixed_masses)
        return problem, find_envelope(problem)

    problem, envelope = plan_for(rows, columns)
    # Solving on the cells is compiled apart, so tables that are quick anyway do without.
    if envelope.operations > 1e6 + 4e3 * len(problem.row):
        on_cells = by_cells.find_envelope(problem)
        if on_cells.operations < envelope.operations:
            envelope = on_cells
    if envelope.operations > min(WORTH_REORDERING, 3e4 * len(problem.row)):
        rows, columns = _bring_neighbors_together(rows, columns, is_free)
        for sides in ((rows, columns), (columns, rows)):
            other = plan_for(*sides)
            if other[1].operations < envelope.operations:
                problem, envelope = other
    entries = envelope.n_entries + envelope.n_scratch
    _check_size("needs a Newton system of {} entries", entries, MAX_ENTRIES)
    operations = envelope.operations * interior_point.expected_steps(problem)
    _check_size("needs about {} operations", operations, MAX_OPERATIONS)
    return problem, envelope


def _bring_neighbors_together(
    rows: Margin, columns: Margin, is_free: Bools
) -> tuple[Margin, Margin]:
    """Renumber the symbols by reverse Cuthill-McKee on the graph that joins them to targets."""
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    first_x, first_y = len(is_free), len(is_free) + rows.symbol.max() + 1
    n_nodes = first_y + columns.symbol.max() + 1
    target = np.concatenate((rows.target, columns.target))
    symbol = np.concatenate((first_x + rows.symbol, first_y + columns.symbol))
    edges = target[is_free[target]], symbol[is_free[target]]
    graph = sparse.csr_array((np.ones(len(edges[0])), edges), (n_nodes, n_nodes))
    position = np.argsort(reverse_cuthill_mckee(graph))

    def renumbered(side: Margin, positions: Ints) -> Margin:
        rank = np.argsort(np.argsort(positions))
        return side._replace(symbol=rank[side.symbol], symbol_of_triple=rank[side.symbol_of_triple])

    return renumbered(rows, position[first_x:first_y]), renumbered(columns, position[first_y:])


def _check_size(need: str, size: float, limit: float) -> None:
    if size > limit:
        raise ValueError(
            f"BROJA's optimization for this table {need.format(f'{size:,.0f}')}, and the limit is "
            f"{limit:,.0f}. Use fewer symbols, or the method 'sx', which has no limit."
        )


def _maximize(problem: Problem, envelope: Envelope) -> tuple[float, float]:
    lower, upper = -inf, inf
    for masses, scale in _candidates(problem, envelope):
        below, above = certificate.bounds(problem, masses, scale)
        lower, upper = max(lower, below / NATS_PER_BIT), min(upper, above / NATS_PER_BIT)
        if -ALLOWANCE <= upper - lower <= MAX_GAP - 3 * ALLOWANCE:
            return lower, upper
    raise RuntimeError(
        f"No solver could certify BROJA's optimum for this table to {MAX_GAP:g} bit: the gap is "
        f"{upper - lower:.2g} bit. Use fewer symbols, or the method 'sx', which needs no solver."
    )


def _candidates(problem: Problem, envelope: Envelope) -> Iterator[tuple[Floats, Floats]]:
    for pace in (interior_point.BOLD, interior_point.CAUTIOUS):
        yield from interior_point.candidates(problem, envelope, pace)
    if len(problem.row) <= MAX_FALLBACK_VARIABLES:
        from autonomy_gym.information.pid.broja import conic

        yield from conic.candidates(problem)
