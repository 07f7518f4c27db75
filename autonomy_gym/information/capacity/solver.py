"""Channel capacity and the largest output entropy, each with a certificate.

For a channel with rows W(a) and a distribution w over its inputs, with output q = Σ w(a) W(a),

    F(w) = H(q) − β Σ w(a) H(W(a))

is the information I(a; output) for β = 1, and the output's entropy for β = 0. Any distribution r
over the outputs bounds it from above:

    max F ≤ max_a score(a),   score(a) = −W(a) · ln r − β H(W(a)).

An optimum needs no more inputs than there are outputs. So we maximize over a small working set,
score every input against that set's output, let in those that score above F, and repeat until the
best score meets F. Their difference is the reported gap.
"""

from dataclasses import dataclass

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.information.capacity.cascade import Cascade
from autonomy_gym.information.capacity.newton import maximize_on_rows

LN_2 = float(np.log(2))
TOLERANCE = 3e-9  # nats
MAX_ROUNDS = 1000
# How far from its optimum a working set is taken to start, at most.
MAX_DISTRUST = 0.1


@dataclass(frozen=True)
class Optimum:
    """`weights` on `inputs` reach `bits`, and nothing reaches more than `bits + gap`."""

    bits: float
    gap: float
    inputs: Ints
    weights: Floats


def capacity(channel: Cascade) -> Optimum:
    """max I(input; output)"""
    return _maximize(channel, 1.0)


def max_output_entropy(channel: Cascade) -> Optimum:
    """max H(output)"""
    return _maximize(channel, 0.0)


def max_noise_entropy(channel: Cascade) -> Optimum:
    """max H(output | input), which is linear in w, so that one input reaches it."""
    noisiest = np.argmax(channel.entropies, keepdims=True)
    return Optimum(max(channel.entropies[noisiest].item() / LN_2, 0.0), 0.0, noisiest, np.ones(1))


def _maximize(channel: Cascade, beta: float) -> Optimum:
    # Start with the least noisy way to each output.
    inputs, scores = channel.leaders(np.zeros(channel.n_outputs), 1.0)
    inputs = inputs[scores > -np.inf]
    rows, weights = channel.rows(inputs), np.ones(len(inputs))
    distrust, smallest_gap = MAX_DISTRUST, np.inf
    for number in range(MAX_ROUNDS):
        costs = beta * channel.entropies[inputs]
        logs, shortfalls, value = maximize_on_rows(rows, costs, weights, distrust, TOLERANCE / 3)
        # Where most rows share a mode, grouping by it would let in one input a round.
        leaders, scores = channel.leaders(-logs, beta, by_mode=number < 4 or number % 2 == 1)
        gap = float(scores.max()) - value
        if gap <= TOLERANCE:
            bits = max(value, 0.0) / LN_2
            return Optimum(bits, max(gap, 0.0) / LN_2, inputs, weights / weights.sum())
        # Idle inputs leave only after real progress, so that none can leave and return forever.
        if gap < smallest_gap / 2:
            smallest_gap = gap
            stays = (shortfalls < gap) | (weights > 1e-6 * weights.sum())
            inputs, rows, weights = inputs[stays], rows[stays], weights[stays]
        new = leaders[scores > value - shortfalls.min() + TOLERANCE / 10]
        inputs = np.concatenate([inputs, new])
        rows = np.concatenate([rows, channel.rows(new)])
        weights = np.concatenate([weights, np.zeros(len(new))])
        distrust = min(gap, MAX_DISTRUST)
    raise ArithmeticError(
        f"The capacity solver stopped {gap / LN_2:.3g} bits from its bound. Please report this."
    )
