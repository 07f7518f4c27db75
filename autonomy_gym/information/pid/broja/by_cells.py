"""The Newton system solved on the cells, for tables with many targets and few cells.

Write the matrix of `newton` as H = D + G Ω Gᵀ, where G has the vectors g for its columns. Lines of
different targets never meet in D = A diag(q) Aᵀ, so each target's small block is factored alone. By
Woodbury's identity,

    H⁻¹ = D⁻¹ − D⁻¹ G K⁻¹ Gᵀ D⁻¹,    K = Ω⁻¹ + Gᵀ D⁻¹ G,

and K has one row for each cell, however many targets there are. The factors hold K, and after it
the blocks of D. A line's *place* is its row among them.
"""

import numpy as np

from autonomy_gym._utils.jit import inner
from autonomy_gym._utils.types import Floats
from autonomy_gym.information.pid.broja import cholesky
from autonomy_gym.information.pid.broja.newton import DAMPING, LOOP_COST, Blocks, Envelope, System
from autonomy_gym.information.pid.broja.problem import Problem

# Counted in operations of a plain loop: starting on a row of a block, and one scattered entry of K.
ROW_COST = 60
ENTRY_COST = 8


def find_envelope(problem: Problem) -> Envelope:
    n_lines, n_cells = len(problem.mass), len(problem.fixed_mass)
    target = np.unique(problem.target, return_inverse=True)[1]
    is_row = np.arange(n_lines) < problem.column_starts[0]
    n_rows, n_columns = np.bincount(target[is_row]), np.bincount(target[~is_row])
    size, n_variables = n_rows + n_columns, n_rows * n_columns

    # Lines of one side never meet, so the side that comes first needs only its diagonal.
    is_on_short_side = is_row == (n_rows < n_columns)[target]
    line = np.lexsort((is_on_short_side, target))
    blocks = Blocks(
        place=(n_cells + np.argsort(line)).astype(np.uint32),
        starts=n_cells + np.r_[0, size.cumsum()],
        variables=np.argsort(target[problem.row], kind="stable").astype(np.uint32),
        variable_starts=np.r_[0, n_variables.cumsum()],
    )
    places = np.arange(n_cells, n_cells + n_lines)
    first = np.where(is_on_short_side[line], blocks.starts[target[line]], places)
    first = np.r_[np.zeros(n_cells, np.int64), first]
    lengths = np.r_[np.full(n_cells, n_cells), places + 1 - first[n_cells:]]
    offset = lengths.cumsum() - lengths - first

    per_variable = (ROW_COST + np.minimum(n_rows, n_columns)) * size + ENTRY_COST * n_variables / 2
    return Envelope(
        offset.astype(np.uint32),
        first.astype(np.uint32),
        n_entries=int(lengths.sum()),
        n_scratch=n_cells + n_lines,
        is_square=True,
        operations=n_cells**3 / 3 + LOOP_COST * float(per_variable @ n_variables),
        blocks=blocks,
    )


@inner
def factor(problem: Problem, system: System, blocks: Blocks) -> bool:
    """Factor D and K, with the least damping that works. Return whether any did."""
    factors, n_cells, damping = system.factors, len(system.filled), DAMPING
    while damping < 1e-3:
        _assemble(problem, system, blocks, damping)
        if cholesky.factor(factors, n_cells, len(factors.first)):
            _eliminate(problem, system, blocks, damping)
            if cholesky.factor_square(factors, n_cells, system.lapack_arguments):
                return True
        damping *= 30
    return False


@inner
def _assemble(problem: Problem, system: System, blocks: Blocks, damping: float) -> None:
    """Write D, made regular at the anchors, and Ω⁻¹."""
    row, column, cell, place = problem.row, problem.column, problem.cell, blocks.place
    values, offset, _ = system.factors
    for k in range(len(values)):
        values[k] = 0.0
    for v in range(len(row)):
        i, j, c, q = place[row[v]], place[column[v]], cell[v], system.flow[v]
        values[offset[i] + i] += q * (1 + damping + problem.is_anchor[row[v]])
        values[offset[j] + j] += q * (1 + damping)
        values[offset[max(i, j)] + min(i, j)] = q
        values[offset[c] + c] = system.share[v] / system.pull[v]


@inner
def _eliminate(problem: Problem, system: System, blocks: Blocks, damping: float) -> None:
    """Add Gᵀ D⁻¹ G to K. A solve for each variable stays accurate where an inverse would not."""
    row, column, cell, place = problem.row, problem.column, problem.cell, blocks.place
    (values, offset, _), share, x = system.factors, system.share, system.scratch
    for t in range(len(blocks.starts) - 1):
        start, stop, begin = blocks.starts[t], blocks.starts[t + 1], blocks.variable_starts[t]
        for k in range(begin, blocks.variable_starts[t + 1]):
            v = blocks.variables[k]
            for i in range(start, stop):
                x[i] = 0.0
            x[place[row[v]]] = x[place[column[v]]] = share[v]
            cholesky.solve(system.factors, start, stop, x)
            entries = offset[cell[v]]
            for earlier in range(np.uint64(begin), np.uint64(k + 1)):
                w = blocks.variables[earlier]
                values[entries + cell[w]] += share[w] * (x[place[row[w]]] + x[place[column[w]]])
    for c in range(len(system.filled)):
        values[offset[c] + c] *= 1 + damping


@inner
def solve(problem: Problem, system: System, blocks: Blocks, x: Floats) -> None:
    """Replace `x` by H⁻¹ x.

    Woodbury's identity takes a difference, whose rounding the stiff cells magnify. A second pass,
    on the residual, takes that out.
    """
    row, column, cell = problem.row, problem.column, problem.cell
    residual, pulled = system.by_line, system.by_cell
    for i in range(len(x)):
        residual[i], x[i] = x[i], 0.0
    _add_solution(problem, system, blocks, residual, x)
    for c in range(len(pulled)):
        pulled[c] = 0.0
    for v in range(len(row)):
        pulled[cell[v]] += system.pull[v] * (x[row[v]] + x[column[v]])
    for v in range(len(row)):
        moved = system.flow[v] * (x[row[v]] + x[column[v]]) + system.share[v] * pulled[cell[v]]
        residual[row[v]] -= moved
        residual[column[v]] -= moved
    _add_solution(problem, system, blocks, residual, x)


@inner
def _add_solution(problem: Problem, system: System, blocks: Blocks, b: Floats, x: Floats) -> None:
    """Add H⁻¹ b to `x`, in three passes: over the blocks, the cells and the blocks again."""
    row, column, cell, place = problem.row, problem.column, problem.cell, blocks.place
    share, work, n_cells = system.share, system.scratch, len(system.filled)
    for c in range(n_cells):
        work[c] = 0.0
    for i in range(len(b)):
        work[place[i]] = b[i]
    cholesky.solve(system.factors, n_cells, len(work), work)

    for v in range(len(row)):
        work[cell[v]] += share[v] * (work[place[row[v]]] + work[place[column[v]]])
    cholesky.solve(system.factors, np.int64(0), n_cells, work)

    for i in range(len(b)):
        work[place[i]] = b[i]
    for v in range(len(row)):
        work[place[row[v]]] -= share[v] * work[cell[v]]
        work[place[column[v]]] -= share[v] * work[cell[v]]
    cholesky.solve(system.factors, n_cells, len(work), work)
    for i in range(len(b)):
        x[i] += work[place[i]]
