"""A primal-dual interior-point method on the dual of BROJA's problem.

Each line has a scale u, and each cell a total Q and a slack s. A variable's *share* is
e = u_row u_column, and its mass is q = Q e. With m a cell's fixed mass and w its weight, the method
follows the solutions of

    the lines of q sum to their masses,    s + Σ e = 1,    Q s = m + μ w

as μ falls to 0, by Mehrotra's predictor and a corrector of all three equations. Only the cells need
a barrier, since the entropy keeps each q positive. The steps are taken in log u, and the early ones
are followed by a sweep of Sinkhorn's scaling that repairs what the linearization missed. The
weights grow with the most mass that a cell can hold and sum to 1, so μ is the duality gap on the
path.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from math import exp, sqrt
from typing import NamedTuple

import numpy as np

from autonomy_gym._utils.jit import inner, subroutine
from autonomy_gym._utils.threads import one_thread
from autonomy_gym._utils.types import Floats
from autonomy_gym.information.pid.broja import by_cells, newton
from autonomy_gym.information.pid.broja.newton import Blocks, Envelope, System
from autonomy_gym.information.pid.broja.problem import Problem

# In nats. A smaller μ would only make the Newton system harder to solve.
FINAL_GAP = 1.5e-9
WORTH_CERTIFYING = 6e-9
# Closer in, Sinkhorn's scaling would move the shares by more than the slacks.
SCALE_WHILE_GAP_EXCEEDS = 1e-4
# The start: so many sweeps, under a barrier that falls from a share of the free mass by a factor.
STARTING_SWEEPS, STARTING_BARRIER, BARRIER_FACTOR = 10, 0.1, 0.75
# Without an even part of the weights, cells of next to no mass would keep the steps short.
EVEN_WEIGHT = 0.25
# Python can react to Ctrl-C only between calls of a kernel.
OPERATIONS_PER_CALL = 1e10
LEAST_STEPS, MAX_STEPS = 15, 80
# LAPACK factors smaller matrices on one thread without being told.
THREADED_ROWS = 64


class Pace(NamedTuple):
    """How far one step may go."""

    log_growth: float
    """The most by which the logarithm of a share may rise."""
    to_boundary: float
    """The largest fraction of a total or a slack that may be used up."""
    overshoot: float
    """The factor on a step that is cut short. The few cells that cut it stop at their bounds."""


BOLD, CAUTIOUS = Pace(3.0, 0.995, 1.1), Pace(0.7, 0.8, 1.0)


class Point(NamedTuple):
    scale: Floats
    total: Floats
    slack: Floats


def expected_steps(problem: Problem) -> float:
    """A fit to the slowest tables seen: those with two targets and very many cells."""
    return max(LEAST_STEPS, sqrt(len(problem.fixed_mass)) / 10)


def candidates(problem: Problem, envelope: Envelope, pace: Pace) -> Iterator[tuple[Floats, Floats]]:
    """Yield ever better masses by variable and scales by line, once they are near the optimum."""
    n_lines, n_cells = len(problem.mass), len(problem.fixed_mass)
    point = Point(np.empty(n_lines), np.empty(n_cells), np.empty(n_cells))
    step = Point(np.zeros(n_lines), np.zeros(n_cells), np.zeros(n_cells))
    system, weight = newton.allocate(problem, envelope), np.empty(n_cells)

    steps_per_call = int(min(1 + OPERATIONS_PER_CALL / envelope.operations, MAX_STEPS))
    blocks = envelope.blocks
    n_dense_rows = problem.column_starts[0] if blocks is None else n_cells
    may_start_threads = envelope.is_square and n_dense_rows >= THREADED_ROWS
    n_steps = 0
    while n_steps < MAX_STEPS:
        with one_thread() if may_start_threads else nullcontext():
            n_taken, gap = _advance(
                problem, weight, point, step, system, blocks, *pace, steps_per_call, n_steps == 0
            )
        if gap < WORTH_CERTIFYING:
            yield system.flow, point.scale
        if n_taken == 0:
            return
        n_steps += n_taken


@inner
def _start(problem: Problem, weight: Floats, point: Point, free_mass: float) -> None:
    """Set the weights, and a point at which μ is the whole free mass."""
    for i in range(len(point.scale)):
        point.scale[i] = 1.0
    capacity = _sum(problem.capacity)
    for c in range(len(weight)):
        weight[c] = (1 - EVEN_WEIGHT) * problem.capacity[c] / capacity + EVEN_WEIGHT / len(weight)
        point.total[c], point.slack[c] = problem.fixed_mass[c] + free_mass * weight[c], 1.0


@inner
def _sum(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@inner
def _settle(problem: Problem, point: Point, system: System, rescale: bool) -> None:
    """Linearize at the point, after a sweep of Sinkhorn's scaling if asked."""
    row, column, cell, (scale, total, slack) = problem.row, problem.column, problem.cell, point
    sums = system.by_line
    for side in range(2 * rescale):
        line, other = (column, row) if side else (row, column)
        for i in range(len(sums)):
            sums[i] = 0.0
        for v in range(len(line)):
            sums[line[v]] += total[cell[v]] * scale[other[v]]
        for i in range(len(sums)):
            if sums[i] > 0:
                scale[i] = problem.mass[i] / sums[i]
    for c in range(len(total)):
        system.filled[c] = 0.0
    for v in range(len(row)):
        c, share = cell[v], scale[row[v]] * scale[column[v]]
        system.share[v], system.flow[v] = share, total[c] * share
        system.pull[v] = total[c] / slack[c] * share
        system.filled[c] += share


@subroutine
def _advance(
    problem: Problem,
    weight: Floats,
    point: Point,
    step: Point,
    system: System,
    blocks: Blocks | None,
    log_growth: float,
    to_boundary: float,
    overshoot: float,
    max_steps: int,
    is_fresh: bool,
) -> tuple[int, float]:
    """Step until the gap is small. Return the number of steps, 0 on a breakdown, and the gap."""
    fixed, (scale, total, slack) = problem.fixed_mass, point
    free_mass = _sum(problem.mass) / 2
    final_gap = min(FINAL_GAP, 1e-3 * free_mass)
    if is_fresh:
        # Alternate between scaling the lines and resetting the totals, with a falling barrier.
        _start(problem, weight, point, free_mass)
        barrier = STARTING_BARRIER * free_mass
        for sweep in range(STARTING_SWEEPS + 1):
            for c in range(len(total) if sweep else 0):
                held = fixed[c] + barrier * weight[c]
                total[c] = total[c] * system.filled[c] + held
                slack[c] = held / total[c]
            _settle(problem, point, system, is_fresh)
            barrier *= BARRIER_FACTOR

    gap, n_steps = _gap(fixed, point, step, 0.0), 0
    while n_steps < max_steps:
        # Numba drops the second branch where `blocks` is None, so most users never compile it.
        if blocks is None:
            is_factored = newton.factor(problem, system)
        else:
            is_factored = by_cells.factor(problem, system, blocks)
        if not is_factored:
            break
        barrier = length = 0.0
        for is_corrector in range(2):
            shrinkage, growth = _find_step(
                problem, weight, point, step, system, blocks, barrier, second_order=length
            )
            reach = to_boundary if is_corrector else 1.0
            length = 1 / max(1.0, max(shrinkage / reach, growth / log_growth))
            if not is_corrector:
                progress = min(1.0, _gap(fixed, point, step, length) / gap)
                barrier = max(gap * progress * progress * progress, final_gap)

        length = min(1.0, overshoot * length)
        for i in range(len(scale)):
            scale[i] *= exp(length * step.scale[i])
        for c in range(len(total)):
            total[c] = max(total[c] + length * step.total[c], (1 - to_boundary) * total[c])
            # A slack far below its central value would block every later step.
            floor = 0.1 * (fixed[c] + barrier * weight[c]) / total[c]
            slack[c] = max(slack[c] + length * step.slack[c], floor)
        _settle(problem, point, system, gap > SCALE_WHILE_GAP_EXCEEDS)
        n_steps += 1
        gap = _gap(fixed, point, step, 0.0)
        if gap < WORTH_CERTIFYING:
            break
    return n_steps, gap


@inner
def _gap(fixed_mass: Floats, point: Point, step: Point, length: float) -> float:
    """The barrier μ that the point amounts to after a step of the given length."""
    gap = 0.0
    for c in range(len(fixed_mass)):
        total = point.total[c] + length * step.total[c]
        gap += abs(total * (point.slack[c] + length * step.slack[c]) - fixed_mass[c])
    return gap


@inner
def _find_step(
    problem: Problem,
    weight: Floats,
    point: Point,
    step: Point,
    system: System,
    blocks: Blocks | None,
    barrier: float,
    second_order: float,
) -> tuple[float, float]:
    """Overwrite `step` by Newton's step toward `barrier`, corrected by the step that it held.

    Return the largest relative fall of a total or a slack, and the largest rise of a log share.
    """
    row, column, cell, share = problem.row, problem.column, problem.cell, system.share
    (_, total, slack), (d_log_scale, d_total, d_slack) = point, step
    missing, swelling = system.by_line, system.by_cell
    for i in range(len(missing)):
        missing[i] = problem.mass[i]
    for c in range(len(total)):
        swelling[c] = 0.0
    # The second-order terms of e and of q = Q e along the step that was held.
    for v in range(len(row) if second_order else 0):
        c, rise = cell[v], min(max(d_log_scale[row[v]] + d_log_scale[column[v]], -1.0), 1.0)
        d_share = second_order * share[v] * rise
        swelling[c] += d_share * rise / 2
        placed = d_share * (total[c] * rise / 2 + d_total[c])
        missing[row[v]] -= placed
        missing[column[v]] -= placed

    for c in range(len(total)):
        aim = problem.fixed_mass[c] + barrier * weight[c] - second_order * d_total[c] * d_slack[c]
        vacant = 1 - system.filled[c] - swelling[c]
        d_total[c], d_slack[c] = (aim - total[c] * vacant) / slack[c], vacant - slack[c]
    for i in range(len(d_log_scale)):
        d_log_scale[i] = missing[i]
    for v in range(len(row)):
        placed = system.flow[v] + share[v] * d_total[cell[v]]
        d_log_scale[row[v]] -= placed
        d_log_scale[column[v]] -= placed

    if blocks is None:
        newton.solve(problem, system, d_log_scale)
    else:
        by_cells.solve(problem, system, blocks, d_log_scale)

    shrinkage = growth = 0.0
    for v in range(len(row)):
        rise = d_log_scale[row[v]] + d_log_scale[column[v]]
        d_total[cell[v]] += system.pull[v] * rise
        d_slack[cell[v]] -= share[v] * rise
        growth = max(growth, rise)
    for c in range(len(total)):
        shrinkage = max(shrinkage, -min(d_total[c] / total[c], d_slack[c] / slack[c]))
    return shrinkage, growth
