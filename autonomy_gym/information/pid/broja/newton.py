"""The Newton system of the interior-point method, which has one unknown for each line.

With A the incidence matrix of lines and variables and ω = Q / s a cell's stiffness, the matrix is

    H = A diag(q) Aᵀ + Σ_cells ω g gᵀ,    g = A e restricted to the cell's variables.

Two columns meet in H only if they have the same y. So each y's small block is factored alone and
eliminated, which leaves the Schur complement on the rows. The variables of a y lie in distinct
rows, and variable v in cell c couples its row to the block by q_v 1_column + ω_c e_v g_c. Once
the products of the vectors 1_column and g_c under the block's inverse are tabulated, each entry of
the complement takes two multiplications. Where the cells are far fewer than the rows, `by_cells`
solves the same system.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from autonomy_gym._utils.jit import inlined, inner, kernel, subroutine
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.information.pid.broja import cholesky
from autonomy_gym.information.pid.broja.cholesky import Matrix
from autonomy_gym.information.pid.broja.problem import Problem

# Below this many rows, calling LAPACK costs more than it saves.
LAPACK_MIN_ROWS = 24
# What an operation in a plain loop costs, counted in LAPACK's operations.
LOOP_COST = 10
# The fraction by which the diagonal is raised, to outweigh rounding where H is nearly singular.
DAMPING = 2e-15


class Blocks(NamedTuple):
    """The lines and the variables grouped by target, which `by_cells` needs."""

    place: Ints
    """By line."""
    starts: Ints
    """Each target's first place, and then the end."""
    variables: Ints
    """Sorted by target and then by cell."""
    variable_starts: Ints


class Envelope(NamedTuple):
    """The shape of the factors, and the cost of computing them once."""

    offset: Ints
    first: Ints
    n_entries: int
    n_scratch: int
    is_square: bool
    operations: float
    blocks: Blocks | None = None


class System(NamedTuple):
    """The terms of H at one point, its factors, and room to work in."""

    share: Floats
    """e, by variable."""
    flow: Floats
    """q, by variable."""
    pull: Floats
    """ω e, by variable."""
    filled: Floats
    """Σ e, by cell."""
    factors: Matrix
    is_square: bool
    lapack_arguments: Ints
    by_line: Floats
    by_cell: Floats
    scratch: Floats


def find_envelope(problem: Problem) -> Envelope:
    n_lines = len(problem.mass)
    offset, first = np.empty(n_lines, np.uint32), np.arange(n_lines, dtype=np.uint32)
    return Envelope(offset, first, *_fill_envelope(problem, offset, first))


@subroutine
def _fill_envelope(problem: Problem, offset: Ints, first: Ints) -> tuple[int, int, bool, float]:
    row, cell_starts, column_starts = problem.row, problem.cell_starts, problem.column_starts
    n_scratch, operations = 0, 0.0
    for y in range(len(cell_starts) - 1):
        begin, end = problem.variable_starts[y], problem.variable_starts[y + 1]
        for v in range(begin, end):
            first[row[v]] = min(first[row[v]], row[begin])
        for j in range(column_starts[y], column_starts[y + 1]):
            first[j] = column_starts[y]
        n_columns = column_starts[y + 1] - column_starts[y]
        width = n_columns + cell_starts[y + 1] - cell_starts[y]
        n_scratch = max(n_scratch, width * (n_columns + width) + (n_columns + 1) * (end - begin))
        n_variables = 1.0 * (end - begin)
        operations += LOOP_COST * (2 * n_variables * n_variables + 0.5 * n_columns * width * width)

    n_rows, envelope_cost = column_starts[0], 0.0
    for i in range(n_rows):
        envelope_cost += LOOP_COST * 0.5 * (i - first[i]) * (i - first[i])
    square_cost = n_rows / 3 * n_rows * n_rows
    is_square = n_rows >= LAPACK_MIN_ROWS and square_cost < envelope_cost

    n_entries = 0
    for i in range(len(first)):
        is_full = is_square and i < n_rows
        if is_full:
            first[i] = 0
        offset[i] = n_entries - first[i]
        n_entries += n_rows if is_full else i + 1 - first[i]
    return n_entries, n_scratch, is_square, operations + min(square_cost, envelope_cost)


def allocate(problem: Problem, envelope: Envelope) -> System:
    n_variables, n_cells = len(problem.row), len(problem.fixed_mass)
    return System(
        share=np.empty(n_variables),
        flow=np.empty(n_variables),
        pull=np.empty(n_variables),
        filled=np.empty(n_cells),
        factors=Matrix(np.empty(envelope.n_entries), envelope.offset, envelope.first),
        is_square=envelope.is_square,
        lapack_arguments=np.empty(3, np.int32),
        by_line=np.empty(len(problem.mass)),
        by_cell=np.empty(n_cells),
        scratch=np.empty(envelope.n_scratch),
    )


@partial(kernel, inline="always")
def factor(problem: Problem, system: System) -> bool:
    """Factor H, with the least damping that works. Return whether any did."""
    factors, n_rows, damping = system.factors, problem.column_starts[0], DAMPING
    is_factored = False
    while not is_factored and damping < 1e-3:
        _assemble(problem, system, damping)
        damping *= 30
        if cholesky.factor(factors, n_rows, len(problem.mass)):
            _eliminate(problem, system)
            if system.is_square:
                is_factored = cholesky.factor_square(factors, n_rows, system.lapack_arguments)
            else:
                is_factored = cholesky.factor(factors, np.int64(0), n_rows)
    return is_factored


@inner
def _assemble(problem: Problem, system: System, damping: float) -> None:
    """Write the blocks of H among the rows and among the columns."""
    row, column, cell, share = problem.row, problem.column, problem.cell, system.share
    values, offset, _ = system.factors
    for k in range(len(values)):
        values[k] = 0.0
    cell_start = 0
    for v in range(len(row)):
        i, j, pull = row[v], column[v], system.pull[v]
        diagonal = system.flow[v] + pull * share[v]
        # Raising all rows of a target and lowering its columns changes nothing, so H is singular.
        # Any addition to one row's diagonal picks the solution that leaves this row alone.
        values[offset[i] + i] += diagonal * (1 + damping + problem.is_anchor[i])
        values[offset[j] + j] += diagonal * (1 + damping)
        if cell[v] != cell[cell_start]:
            cell_start = v
        for w in range(cell_start, v):
            k, coupling = column[w], pull * share[w]
            values[offset[i] + row[w]] += coupling
            values[offset[j] + k if k < j else offset[k] + j] += coupling


@inner
def _eliminate(problem: Problem, system: System) -> None:
    """Subtract from the rows' block what passes through the columns of each y."""
    row, column, cell = problem.row, problem.column, problem.cell
    (values, offset, _), scratch = system.factors, system.scratch
    for y in range(len(problem.cell_starts) - 1):
        first_column, first_cell = problem.column_starts[y], problem.cell_starts[y]
        n_columns = problem.column_starts[y + 1] - first_column
        width = n_columns + problem.cell_starts[y + 1] - first_cell
        begin, end = problem.variable_starts[y], problem.variable_starts[y + 1]

        for k in range(width * (n_columns + width)):
            scratch[k] = 0.0
        for v in range(begin, end):
            at = (column[v] - first_column) * width + n_columns + cell[v] - first_cell
            scratch[at] = system.share[v]
        _tabulate_products(values, offset, first_column, n_columns, width, scratch)

        # After the table come the products of each variable's coupling with each 1_column, and
        # with the g_c of one cell at a time.
        n, of_columns = end - begin, width * (n_columns + width)
        of_cell = of_columns + n_columns * n
        for j in range(n_columns):
            _couple(problem, system, y, (n_columns + j) * width, end, of_columns + j * n)
        stop = begin
        for c in range(width - n_columns):
            start = stop
            while stop < end and cell[stop] == first_cell + c:
                stop += 1
            _couple(problem, system, y, (2 * n_columns + c) * width, stop, of_cell)
            for v in range(np.uint64(start), np.uint64(stop)):
                q, pull, entries = system.flow[v], system.pull[v], offset[row[v]]
                of_column = of_columns + (column[v] - first_column) * n
                for w in range(np.int64(v) + 1 - begin):
                    with_column = q * scratch[np.uint64(of_column + w)]
                    with_cell = pull * scratch[np.uint64(of_cell + w)]
                    values[entries + row[np.uint64(begin + w)]] -= with_column + with_cell


@inner
def _tabulate_products(
    values: Floats, offset: Ints, first_column: int, n_columns: int, width: int, table: Floats
) -> None:
    """Tabulate the products of one y's vectors 1_column and g_c under its block's inverse.

    `table` has rows of `width`. The first `n_columns` rows hold the vectors g_c side by side, after
    room for the vectors 1_column. The products go in the rows below. Whitening the vectors by the
    factor, and not multiplying them by an inverse, keeps the stiff cells accurate.
    """
    for j in range(n_columns):
        here, entries = j * width, offset[first_column + j] + first_column
        table[here + j] = 1.0
        for k in range(j):
            cholesky.add_multiple(table, here, -values[entries + k], table, k * width, width)
        inverse = values[entries + j]
        for k in range(width):
            table[np.uint64(here + k)] *= inverse
        for k in range(width):
            weight = table[np.uint64(here + k)]
            if weight != 0:
                cholesky.add_multiple(table, (n_columns + k) * width, weight, table, here, width)


@inlined
def _couple(problem: Problem, system: System, y: int, products: int, stop: int, at: int) -> None:
    """Write at `at` a vector's product with the coupling of each of y's variables before `stop`.

    The vector's row of the table starts at `products`. Both places are in the scratch.
    """
    scratch, begin = system.scratch, problem.variable_starts[y]
    by_column = products - problem.column_starts[y]
    by_cell = by_column + problem.column_starts[y + 1] - problem.cell_starts[y]
    for v in range(np.uint64(begin), np.uint64(stop)):
        with_column = system.flow[v] * scratch[np.uint64(by_column + problem.column[v])]
        with_cell = system.pull[v] * scratch[np.uint64(by_cell + problem.cell[v])]
        scratch[np.uint64(at - begin) + v] = with_column + with_cell


@inner
def solve(problem: Problem, system: System, x: Floats) -> None:
    """Replace `x` by H⁻¹ x, in three passes: over the columns, the rows and the columns again."""
    row, column, cell, pulled = problem.row, problem.column, problem.cell, system.by_cell
    n_rows, n_lines = problem.column_starts[0], len(x)
    for i in range(n_lines):
        system.by_line[i] = x[i]
    for stage in range(3):
        known = x if stage else system.by_line
        start, stop = (0, n_rows) if stage == 1 else (n_rows, n_lines)
        cholesky.solve(system.factors, start, stop, known)
        if stage == 2:
            break
        solved, pending = (row, column) if stage else (column, row)
        for c in range(len(pulled)):
            pulled[c] = 0.0
        for v in range(len(row)):
            pulled[cell[v]] += system.pull[v] * known[solved[v]]
        for v in range(len(row)):
            x[pending[v]] -= system.flow[v] * known[solved[v]] + system.share[v] * pulled[cell[v]]
