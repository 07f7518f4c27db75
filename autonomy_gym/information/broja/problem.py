"""The feasible set of BROJA's optimization, reduced and laid out for the solver.

For each target t, q(t, ·, ·) is a matrix with given sums: a *row* for each x with p(t, x) > 0 and
a *column* for each y with p(t, y) > 0. Rows and columns together are the *lines*. Each crossing of
a row and a column is a *variable*, and the variables at one (x, y) share a *cell*.

Two exact reductions come first. The symbols of a source that occur with one and the same target
alone are merged, since the optimum depends on a symbol only through p(t | symbol). A target that
then has a single row or a single column has no freedom, and only adds fixed mass to cells.
"""

from typing import NamedTuple

import numpy as np

from autonomy_gym._jit import subroutine
from autonomy_gym._types import Bools, Floats, Ints
from autonomy_gym.information.joint import number_pairs


class Margin(NamedTuple):
    """The marginal table of the target and one source, with a line for each of its entries."""

    symbol_of_triple: Ints
    n_symbols: int
    target: Ints
    symbol: Ints
    mass: Floats
    lines_per_target: Ints


class Problem(NamedTuple):
    """Rows come first among the lines, sorted by x; then the columns, sorted by y.

    Variables are sorted by y and then by row, so those of a cell, and the cells of a y, are
    consecutive.
    """

    # By line. The anchor of a target is its heaviest row.
    mass: Floats
    target: Ints
    is_anchor: Bools
    # By variable.
    row: Ints
    column: Ints
    cell: Ints
    # By cell. The capacity is the most that its variables can hold.
    fixed_mass: Floats
    capacity: Floats
    # By y, and then the end. The first column's index is the number of rows.
    variable_starts: Ints
    cell_starts: Ints
    column_starts: Ints


def margin(target: Ints, source: Ints, masses: Floats) -> Margin:
    """Sum out the other source. Symbols and lines are numbered in order of appearance."""
    symbols, n_symbols = number_pairs(source, source)
    _merge_pure_symbols(target, symbols, np.zeros(n_symbols, np.int64))
    symbols, n_symbols = number_pairs(symbols, symbols)
    lines, n_lines = number_pairs(target, symbols)
    line_target, line_symbol = np.empty(n_lines, np.int64), np.empty(n_lines, np.int64)
    line_target[lines], line_symbol[lines] = target, symbols
    mass, per_target = np.bincount(lines, masses), np.bincount(line_target)
    return Margin(symbols, n_symbols, line_target, line_symbol, mass, per_target)


def lay_out(rows: Margin, columns: Margin, is_free: Bools, fixed_masses: Floats) -> Problem:
    """The problem for the targets that are free. `fixed_masses` is 0 on the triples of those."""
    n_y = columns.n_symbols
    row_order, _ = _group(rows.symbol, rows.n_symbols, is_free[rows.target])
    column_order, column_starts = _group(columns.symbol, n_y, is_free[columns.target])
    n_rows = len(row_order)
    mass = np.concatenate((rows.mass[row_order], columns.mass[column_order]))
    target = np.concatenate((rows.target[row_order], columns.target[column_order]))

    column_sizes = rows.lines_per_target[target[n_rows:]]
    variable_starts = np.concatenate(((0,), column_sizes.cumsum()))[column_starts]
    n_variables = variable_starts[-1]
    problem = Problem(
        mass,
        target,
        np.zeros(len(mass), np.bool_),
        *np.empty((3, n_variables), np.uint32),
        *np.zeros((2, n_variables)),
        variable_starts,
        np.zeros(n_y + 1, np.int64),
        column_starts + n_rows,
    )
    columns_by_target = _group(target[n_rows:], len(is_free), column_sizes > 0)
    _cross(problem, columns.symbol[column_order], *columns_by_target, variable_starts.copy())
    _mark_anchors(mass[:n_rows], target, problem.is_anchor, np.zeros(len(is_free), np.int64))
    n_cells = _find_cells(
        problem,
        rows.symbol[row_order],
        rows.symbol_of_triple,
        fixed_masses,
        *_group(columns.symbol_of_triple, n_y, fixed_masses > 0),
        np.zeros(rows.n_symbols),
    )
    return problem._replace(
        fixed_mass=problem.fixed_mass[:n_cells], capacity=problem.capacity[:n_cells]
    )


@subroutine
def _merge_pure_symbols(target: Ints, symbols: Ints, merged: Ints) -> None:
    """Give each symbol that has one target a negative label that names this target."""
    for i in range(len(symbols)):
        symbol, label = symbols[i], -1 - target[i]
        merged[symbol] = label if merged[symbol] == 0 or merged[symbol] == label else symbol + 1
    for i in range(len(symbols)):
        symbols[i] = merged[symbols[i]]


def _group(keys: Ints, n_keys: int, is_kept: Bools) -> tuple[Ints, Ints]:
    """Sort the kept items by key. Return their order, and where each key starts and all end."""
    order, starts = np.empty(len(keys), np.int64), np.zeros(n_keys + 2, np.int64)
    _counting_sort(keys, is_kept, order, starts)
    return order[: starts[-1]], starts[:-1]


@subroutine
def _counting_sort(keys: Ints, is_kept: Bools, order: Ints, starts: Ints) -> None:
    for i in range(len(keys)):
        starts[keys[i] + 2] += is_kept[i]
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    for i in range(len(keys)):
        if is_kept[i]:
            order[starts[keys[i] + 1]] = i
            starts[keys[i] + 1] += 1


@subroutine
def _cross(
    problem: Problem, column_y: Ints, by_target: Ints, target_starts: Ints, next_of_y: Ints
) -> None:
    """Fill in each variable's row and column."""
    n_rows = problem.column_starts[0]
    for i in range(n_rows):
        target = problem.target[i]
        for k in range(target_starts[target], target_starts[target + 1]):
            j = by_target[k]
            v = next_of_y[column_y[j]]
            next_of_y[column_y[j]] += 1
            problem.row[v], problem.column[v] = i, n_rows + j


@subroutine
def _mark_anchors(row_mass: Floats, target: Ints, is_anchor: Bools, heaviest: Ints) -> None:
    for i in range(len(row_mass)):
        so_far = heaviest[target[i]] - 1
        if so_far < 0 or row_mass[i] > row_mass[so_far]:
            heaviest[target[i]] = i + 1
    for i in range(len(row_mass)):
        is_anchor[i] = heaviest[target[i]] == i + 1


@subroutine
def _find_cells(
    problem: Problem,
    row_x: Ints,
    triple_x: Ints,
    fixed_masses: Floats,
    fixed_by_y: Ints,
    y_starts: Ints,
    fixed_at_x: Floats,
) -> int:
    """Fill in all that concerns the cells, and count them."""
    mass, row, c = problem.mass, problem.row, -1
    for y in range(len(y_starts) - 1):
        for k in range(y_starts[y], y_starts[y + 1]):
            fixed_at_x[triple_x[fixed_by_y[k]]] += fixed_masses[fixed_by_y[k]]
        x = -1
        for v in range(problem.variable_starts[y], problem.variable_starts[y + 1]):
            c += row_x[row[v]] != x
            x = row_x[row[v]]
            problem.cell[v], problem.fixed_mass[c] = c, fixed_at_x[x]
            problem.capacity[c] += min(mass[row[v]], mass[problem.column[v]])
        for k in range(y_starts[y], y_starts[y + 1]):
            fixed_at_x[triple_x[fixed_by_y[k]]] = 0.0
        problem.cell_starts[y + 1] = c + 1
    return c + 1
