"""Maximizing H(wW) − w · c over the distributions w on a few rows W, by an interior-point method.

Dropping the constraint Σ w = 1 leaves the concave problem, in weights λ ≥ 0 with q = λW,

    maximize  Σ_j (q_j − q_j ln q_j) − λ · c,

whose solution is e^value times the optimal w. Its conditions are s = W ln q + c ≥ 0 and λ s = 0.
Mehrotra's predictor-corrector method follows λ s = μ down to 0. Each step solves a system in

    W diag(1 / q) Wᵀ + diag(s / λ) = D⁻¹ (I + B Bᵀ) D⁻¹,   D = diag(λ / s)^½,  B = D W diag(q)^−½,

through whichever of I + B Bᵀ and I + Bᵀ B is smaller. At any λ, the value of w = λ / Σ λ is within
w · s − min s of the optimum.
"""

from functools import partial

import numpy as np

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Floats

# Stands in for the probability of an output that no row reaches.
SMALLEST_MASS = 1e-280
# Added to s in the Newton system, whose condition number then stays below its reciprocal.
REGULARIZATION = 1e-11
# Mehrotra's steps usually finish within this many, but can cycle. Short, centered ones follow.
BOLD_STEPS = 15
MAX_STEPS = 150

_vectorized = partial(kernel, fastmath={"contract", "reassoc"})


@_vectorized
def maximize_on_rows(
    rows: Floats, costs: Floats, weights: Floats, distrust: float, tolerance: float
) -> tuple[Floats, Floats, float]:
    """Improve `weights` in place, until they are within `tolerance` nats of the optimum.

    `distrust` is roughly how far from it they start. Returns ln of the output distribution, each
    row's shortfall from the value, and the value.
    """
    n_rows = len(rows)
    total = weights.sum()
    for row in range(n_rows):
        weights[row] += distrust * total / n_rows
    slacks = np.empty(n_rows)
    for step in range(MAX_STEPS + 1):
        outputs = weights @ rows
        logs = np.empty(len(outputs))
        for output in range(len(outputs)):
            outputs[output] = max(outputs[output], SMALLEST_MASS)
            logs[output] = np.log(outputs[output])
        gradient = rows @ logs
        total, mean, least = 0.0, 0.0, np.inf
        for row in range(n_rows):
            gradient[row] += costs[row]
            total += weights[row]
            mean += weights[row] * gradient[row]
            least = min(least, gradient[row])
        mean /= total
        if mean - least <= tolerance or step == MAX_STEPS:
            break
        if step == 0:
            for row in range(n_rows):
                slacks[row] = max(gradient[row], 0.0) + distrust
        floor = 0.1 * tolerance * total / n_rows
        _newton_step(rows, outputs, gradient, weights, slacks, floor, step < BOLD_STEPS)
    return logs - np.log(total), gradient - mean, np.log(total) - mean


@_vectorized
def _newton_step(
    rows: Floats,
    outputs: Floats,
    gradient: Floats,
    weights: Floats,
    slacks: Floats,
    floor: float,
    is_bold: bool,
) -> None:
    """Move `weights` and `slacks` toward λ s = μ, for a smaller μ of at least `floor`."""
    n_rows, n_outputs = rows.shape
    scale, scaled = np.empty(n_rows), np.empty((n_rows, n_outputs))
    spread = 1 / np.sqrt(outputs)
    for row in range(n_rows):
        scale[row] = np.sqrt(weights[row] / (slacks[row] + REGULARIZATION))
        for output in range(n_outputs):
            scaled[row, output] = scale[row] * rows[row, output] * spread[output]
    gram = scaled @ scaled.T if n_rows <= n_outputs else scaled.T @ scaled
    for index in range(len(gram)):
        gram[index, index] += 1
    factor = np.linalg.cholesky(gram)

    targets, pull = np.zeros(n_rows), np.empty(n_rows)
    d_weights, d_slacks = np.empty(n_rows), np.empty(n_rows)
    for is_corrector in (False, True):
        for row in range(n_rows):
            pull[row] = scale[row] * (targets[row] / weights[row] - gradient[row])
        solution = _solve(factor, scaled, pull)
        steepest = 0.0
        for row in range(n_rows):
            d_weights[row] = scale[row] * solution[row]
            d_slacks[row] = (targets[row] - slacks[row] * d_weights[row]) / weights[row]
            d_slacks[row] -= slacks[row]
            steepest = max(steepest, -d_weights[row] / weights[row], -d_slacks[row] / slacks[row])
        length = min(1.0, (0.99 if is_bold else 0.8) / steepest)
        if is_corrector:
            break
        now, predicted = 0.0, 0.0
        for row in range(n_rows):
            now += weights[row] * slacks[row]
            predicted += (weights[row] + length * d_weights[row]) * (
                slacks[row] + length * d_slacks[row]
            )
        center = max(((predicted / now) ** 3 if is_bold else 0.3) * now / n_rows, floor)
        for row in range(n_rows):
            targets[row] = center - is_bold * length * d_weights[row] * d_slacks[row]
    for row in range(n_rows):
        weights[row] += length * d_weights[row]
        slacks[row] += length * d_slacks[row]


@_vectorized
def _solve(factor: Floats, scaled: Floats, right: Floats) -> Floats:
    """(I + B Bᵀ)⁻¹ right, by Woodbury's identity where `factor` is that of I + Bᵀ B."""
    size = len(factor)
    is_direct = size == len(right)
    x = right.copy() if is_direct else right @ scaled
    for i in range(size):
        x[i] /= factor[i, i]
        below, rest, pivot = factor.T[i, i + 1 :], x[i + 1 :], x[i]
        for j in range(len(rest)):
            rest[j] -= below[j] * pivot
    for i in range(size - 1, -1, -1):
        below, rest, known = factor.T[i, i + 1 :], x[i + 1 :], 0.0
        for j in range(len(rest)):
            known += below[j] * rest[j]
        x[i] = (x[i] - known) / factor[i, i]
    return x if is_direct else right - scaled @ x
