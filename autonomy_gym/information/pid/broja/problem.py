"""The feasible set of BROJA's optimization, reduced and laid out for the solver.

For each target t, q(t, ·, ·) is a matrix with given sums: a *row* for each x with p(t, x) > 0 and
a *column* for each y with p(t, y) > 0. Rows and columns together are the *lines*. Each crossing of
a row and a column is a *variable*, and the variables at one (x, y) share a *cell*.

Two exact reductions come first. The symbols of a source that occur with one and the same target
alone are merged, since the optimum depends on a symbol only through p(t | symbol). A target that
then has a single row or a single column has no freedom, and only adds fixed mass to cells.
"""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.information.joint import number_pairs


class Problem(NamedTuple):
    """Rows come first among the lines, sorted by x; then the columns, sorted by y.

    Variables are sorted by y and then by row, so those of a cell, and the cells of a y, are
    consecutive.
    """

    # By line. The anchor of a target is its heaviest row.
    mass: Floats
    target: Ints
    is_anchor: Floats
    # By variable.
    row: Ints
    column: Ints
    cell: Ints
    # By cell. The capacity is the most that its variables can hold.
    fixed_mass: Floats
    capacity: Floats
    # By y, and then the end. The first column's index is the number of rows.
    cell_starts: Ints
    variable_starts: Ints
    column_starts: Ints


class Margin(NamedTuple):
    """The marginal table of the target and one source, with a line for each of its entries."""

    symbol_of_triple: Ints
    target: Ints
    symbol: Ints
    mass: Floats
    lines_per_target: Ints


def margin(target: Ints, n_targets: int, source: Ints, p: Floats) -> Margin:
    """Sum out the other source. Symbols and lines are numbered in order of appearance."""
    return Margin(*_margin(target, n_targets, source, p))


def merge_alike(side: Margin) -> Ints:
    """Label the triples anew, so that symbols with the same p(t | symbol) become one.

    The last five bits of a probability are rounded off, which moves less than 1e-14 of the mass.
    """
    posterior = side.mass / np.bincount(side.symbol, side.mass)[side.symbol]
    rounded = (posterior.view(np.int64) + 16) >> 5
    order = np.lexsort((side.target, side.symbol))
    entries = np.column_stack((side.target, rounded))[order]
    ends = np.bincount(side.symbol).cumsum().tolist()
    labels: dict[bytes, int] = {}
    by_symbol = [
        labels.setdefault(entries[start:end].tobytes(), len(labels))
        for start, end in pairwise([0, *ends])
    ]
    return np.array(by_symbol, np.int64)[side.symbol_of_triple]


def lay_out(rows: Margin, columns: Margin, is_free: Bools, fixed_masses: Floats) -> Problem:
    """The problem for the targets that are free. `fixed_masses` is 0 on the triples of those."""
    mass, target, symbol, is_anchor, n_rows = _sort_lines(*rows[1:4], *columns[1:4], is_free)
    row, column, *by_y = _cross(target, symbol, n_rows, rows.lines_per_target)
    triples = rows.symbol_of_triple, columns.symbol_of_triple, fixed_masses
    cells = _find_cells(mass, symbol, row, column, *triples)
    return Problem(mass, target, is_anchor, row, column, *cells, *by_y)


@kernel
def _margin(
    target: Ints, n_targets: int, source: Ints, p: Floats
) -> tuple[Ints, Ints, Ints, Floats, Ints]:
    symbols, n_symbols = number_pairs(source, source)
    # A symbol that has one target gets a negative label that names this target.
    merged = np.zeros(n_symbols, np.int64)
    for i in range(len(p)):
        s, pure = symbols[i], -1 - target[i]
        merged[s] = pure if merged[s] == 0 or merged[s] == pure else s + 1
    renumbered = number_pairs(merged, merged)[0]
    for i in range(len(p)):
        symbols[i] = renumbered[symbols[i]]

    lines, n_lines = number_pairs(target, symbols)
    line_target, line_symbol = np.zeros(n_lines, np.int64), np.zeros(n_lines, np.int64)
    mass, lines_per_target = np.zeros(n_lines, np.float64), np.zeros(n_targets, np.int64)
    for i in range(len(p)):
        line_target[lines[i]], line_symbol[lines[i]] = target[i], symbols[i]
        mass[lines[i]] += p[i]
    for line in range(n_lines):
        lines_per_target[line_target[line]] += 1
    return symbols, line_target, line_symbol, mass, lines_per_target


@kernel
def _sort_lines(
    row_target: Ints,
    row_x: Ints,
    row_mass: Floats,
    column_target: Ints,
    column_y: Ints,
    column_mass: Floats,
    is_free: Bools,
) -> tuple[Floats, Ints, Ints, Floats, int]:
    """The mass, target and symbol of each line of a free target, the anchors, and the row count."""
    room = len(row_x) + len(column_y)
    mass, is_anchor = np.zeros(room, np.float64), np.zeros(room, np.float64)
    target, symbol = np.zeros(room, np.int64), np.zeros(room, np.int64)
    n = n_rows = 0
    for is_column in range(2):
        n_rows = n
        symbols, targets = (column_y, column_target) if is_column else (row_x, row_target)
        order = _group(symbols, len(symbols))[0]
        for k in range(len(order)):
            i = order[k]
            if is_free[targets[i]]:
                target[n], symbol[n] = targets[i], symbols[i]
                mass[n] = column_mass[i] if is_column else row_mass[i]
                n += 1

    heaviest = np.zeros(len(is_free), np.int64)
    for i in range(n_rows):
        rival = heaviest[target[i]]
        if target[rival] != target[i] or mass[rival] < mass[i]:
            heaviest[target[i]] = i
    for i in range(n_rows):
        is_anchor[i] = heaviest[target[i]] == i
    return mass[:n], target[:n], symbol[:n], is_anchor[:n], n_rows


@kernel
def _cross(
    target: Ints, symbol: Ints, n_rows: int, rows_per_target: Ints
) -> tuple[Ints, Ints, Ints, Ints]:
    """Each variable's row and column, and each y's first variable and first column."""
    n_y = symbol[-1] + 1
    starts, column_starts = np.zeros(n_y + 2, np.int64), np.zeros(n_y + 1, np.int64)
    column_starts[0] = n_rows
    for j in range(n_rows, len(target)):
        starts[symbol[j] + 2] += rows_per_target[target[j]]
        column_starts[symbol[j] + 1] += 1
    for y in range(n_y):
        starts[y + 2] += starts[y + 1]
        column_starts[y + 1] += column_starts[y]

    row, column = np.zeros(starts[-1], np.uint32), np.zeros(starts[-1], np.uint32)
    by_target, target_starts = _group(target[n_rows:], len(rows_per_target))
    for i in range(n_rows):
        for k in range(target_starts[target[i]], target_starts[target[i] + 1]):
            j = n_rows + by_target[k]
            v = starts[symbol[j] + 1]
            starts[symbol[j] + 1] = v + 1
            row[v], column[v] = i, j
    return row, column, starts[:-1], column_starts


@kernel
def _find_cells(
    mass: Floats,
    symbol: Ints,
    row: Ints,
    column: Ints,
    triple_x: Ints,
    triple_y: Ints,
    fixed_masses: Floats,
) -> tuple[Ints, Floats, Floats, Ints]:
    """Each variable's cell, each cell's fixed mass and capacity, and each y's first cell."""
    n = len(row)
    x, y = np.zeros(n + len(triple_x), np.int64), np.zeros(n + len(triple_x), np.int64)
    for v in range(len(x)):
        x[v] = symbol[row[v]] if v < n else triple_x[v - n]
        y[v] = symbol[column[v]] if v < n else triple_y[v - n]
    place, n_places = number_pairs(x, y)

    cell, cell_starts = np.zeros(n, np.uint32), np.zeros(symbol[-1] + 2, np.int64)
    fixed_mass, capacity = np.zeros(n_places, np.float64), np.zeros(n_places, np.float64)
    for v in range(n):
        cell[v], cell_starts[y[v] + 1] = place[v], place[v] + 1
        capacity[place[v]] += min(mass[row[v]], mass[column[v]])
    for k in range(1, len(cell_starts)):
        cell_starts[k] = max(cell_starts[k], cell_starts[k - 1])
    for i in range(len(fixed_masses)):
        fixed_mass[place[n + i]] += fixed_masses[i]
    return cell, fixed_mass[: cell_starts[-1]], capacity[: cell_starts[-1]], cell_starts


@partial(kernel, no_cpython_wrapper=True)
def _group(keys: Ints, n_keys: int) -> tuple[Ints, Ints]:
    """A counting sort. Return the order of the items, and where each key starts and all end."""
    order, starts = np.zeros(len(keys), np.int64), np.zeros(n_keys + 2, np.int64)
    for i in range(len(keys)):
        starts[keys[i] + 2] += 1
    for key in range(n_keys):
        starts[key + 2] += starts[key + 1]
    for i in range(len(keys)):
        order[starts[keys[i] + 1]] = i
        starts[keys[i] + 1] += 1
    return order, starts
