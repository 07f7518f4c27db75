"""Bounds on the optimum that hold whatever produced the candidate solution.

With m the fixed mass of a cell and Q = m + Σ q its whole mass, the problem is to maximize

    F(q) = Σ_cells (Q log Q − m log m − Σ q log q),

which is H(T | X, Y) in nats, less a constant.

*Lower bound.* F at any feasible q. A candidate is made feasible as in Altschuler, Weed and
Rigollet (2017): scale down the rows and then the columns that are too heavy, and spread what is
missing in proportion to the product of the row's and the column's deficit.

*Upper bound.* Take a positive scale u for each line and a share φ for each cell such that
φ + Σ u_row u_column ≤ 1 in every cell. By Gibbs' inequality, every feasible q has

    F(q) ≤ −Σ_lines mass log u − Σ_cells m log φ.

Where a candidate exceeds 1 in a cell, each of the cell's terms is divided by the excess, which is
charged to the lighter of the term's two lines.
"""

from math import inf, log

import numpy as np

from autonomy_gym._utils.jit import subroutine
from autonomy_gym._utils.types import Floats
from autonomy_gym.information.pid.broja.problem import Problem
from autonomy_gym.information.shannon import x_log_x


def bounds(problem: Problem, masses: Floats, scale: Floats) -> tuple[float, float]:
    """Bound the maximum of F, given any masses by variable and any scales by line."""
    n_lines, n_cells = len(problem.mass), len(problem.fixed_mass)
    q = np.fmax(masses, 0.0)
    by_target = np.zeros(problem.target[problem.target.argmax()] + 1)
    lower = _lower_bound(problem, q, np.empty(n_lines), by_target, problem.fixed_mass.copy())
    upper = _upper_bound(problem, scale, np.zeros(n_cells), np.zeros(n_lines))
    return lower if -inf < lower < inf else -inf, upper if -inf < upper < inf else inf


@subroutine
def _lower_bound(
    problem: Problem, q: Floats, by_line: Floats, by_target: Floats, totals: Floats
) -> float:
    """Make `q` feasible in place, and return F there. `totals` starts as the fixed masses."""
    mass, row, column = problem.mass, problem.row, problem.column
    for stage in range(3):
        for i in range(len(mass)):
            by_line[i] = 0.0
        for v in range(len(q)):
            by_line[row[v]] += q[v]
            by_line[column[v]] += q[v]
        if stage < 2:
            line = column if stage else row
            for v in range(len(q)):
                q[v] *= mass[line[v]] / max(mass[line[v]], by_line[line[v]])

    missing = by_line
    for i in range(len(mass)):
        missing[i] = max(mass[i] - by_line[i], 1e-100)
        # The rows of a target lack as much as its columns.
        by_target[problem.target[i]] += missing[i] / 2
    value = 0.0
    for v in range(len(q)):
        q[v] += missing[row[v]] * missing[column[v]] / by_target[problem.target[row[v]]]
        totals[problem.cell[v]] += q[v]
        value -= x_log_x(q[v])
    for c in range(len(totals)):
        value += x_log_x(totals[c]) - x_log_x(problem.fixed_mass[c])
    return value


@subroutine
def _upper_bound(problem: Problem, scale: Floats, filled: Floats, excess: Floats) -> float:
    mass, row, column, cell = problem.mass, problem.row, problem.column, problem.cell
    for v in range(len(row)):
        filled[cell[v]] += scale[row[v]] * scale[column[v]]
    value = 0.0
    for c in range(len(filled)):
        fixed = problem.fixed_mass[c]
        if fixed > 0:
            # At the optimum the fixed mass has at least its share of a full cell.
            share = max(1 - filled[c], fixed / (fixed + problem.capacity[c]))
            filled[c] += share
            value -= fixed * log(share / filled[c])
    for v in range(len(row)):
        lighter = row[v] if mass[row[v]] < mass[column[v]] else column[v]
        excess[lighter] = max(excess[lighter], filled[cell[v]] - 1)
    for i in range(len(mass)):
        value -= mass[i] * log(scale[i] / (1 + excess[i]))
    return value
