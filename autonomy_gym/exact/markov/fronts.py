"""Subtraction-free elimination in a dense block of a chain, in numbers that cannot underflow.

Removing state k from a chain, and watching only the others, leaves the rates

    P[i, j] + P[i, k] P[k, j] / s_k,    with s_k the sum of P[k, j] over the others.

Grassmann, Taksar and Heyman's sum s_k stands in for 1 − P[k, k], so no digit is lost by
cancellation. What remains is underflow: the odds to cross a chain against its drift is easily
1e-1000, and may still decide the answer. So a *wide* number is a pair (value, level) that stands
for value × TINY^level, with the value at least TINY. A product of two values never underflows,
and blocks in which all levels are 0 go through BLAS.
"""

import numpy as np

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Floats, Ints

LEVEL_BITS = 500
TINY, HUGE = 2.0**-LEVEL_BITS, 2.0**LEVEL_BITS
ZERO_LEVEL = 2**29  # Zero lies deeper than any other number.
_PANEL, _STRIP, _SMALLEST_FOR_BLAS = 48, 192, 24


@kernel
def rescaled(value: float, level: int) -> tuple[float, int]:
    """The wide number for a product or a quotient of two values."""
    small, large = value < TINY, value > 2.0
    return value * (HUGE if small else TINY if large else 1.0), level + small - large


@kernel
def widened(value: float) -> tuple[float, int]:
    if value == 0:
        return 0.0, ZERO_LEVEL
    value, level = rescaled(value, 0)
    return rescaled(value, level)


@kernel
def wide_sum(a: float, a_level: int, b: float, b_level: int) -> tuple[float, int]:
    level = min(a_level, b_level)
    a_scale = 1.0 if a_level == level else TINY if a_level == level + 1 else 0.0
    b_scale = 1.0 if b_level == level else TINY if b_level == level + 1 else 0.0
    return a * a_scale + b * b_scale, level


@kernel
def add_to(values: Floats, levels: Ints, i: int, j: int, value: float, level: int) -> None:
    values[i, j], levels[i, j] = wide_sum(values[i, j], levels[i, j], value, level)


@kernel
def eliminate_front(values: Floats, levels: Ints, n_pivots: int) -> None:
    """Remove the first states of a square block, in place.

    Afterwards column k holds s_k on the diagonal and the rates into k below it. The trailing
    block holds the rates among the other states.
    """
    size = len(values)
    if size >= _SMALLEST_FOR_BLAS:
        plain = np.empty((size, size))
        has_deep_entry = False
        for i in range(size):
            for j in range(size):
                plain[i, j] = values[i, j]
                has_deep_entry |= (levels[i, j] != 0) & (values[i, j] != 0)
        if not has_deep_entry and _eliminate_plain(plain, n_pivots):
            for i in range(size):
                for j in range(size):
                    values[i, j], levels[i, j] = widened(plain[i, j])
            return
    _eliminate_wide(values, levels, n_pivots)


@kernel
def _eliminate_wide(values: Floats, levels: Ints, n_pivots: int) -> None:
    size = len(values)
    # Each row takes a whole panel of pivots while it is in the cache.
    for first in range(0, n_pivots, _PANEL):
        stop = min(first + _PANEL, n_pivots)
        for i in range(first, size):
            for k in range(first, min(i, stop)):
                rate, rate_level = values[i, k], levels[i, k]
                if rate == 0:
                    continue
                # Unsigned indices need no test for wrapping around, so the loop vectorizes.
                for j in range(np.uint64(k + 1), np.uint64(size)):
                    via, via_level = rescaled(rate * values[k, j], rate_level + levels[k, j])
                    values[i, j], levels[i, j] = wide_sum(
                        values[i, j], levels[i, j], via, via_level
                    )
            if i < stop:
                _normalize_pivot_row(values, levels, i)


@kernel
def _normalize_pivot_row(values: Floats, levels: Ints, k: int) -> None:
    total, level = 0.0, ZERO_LEVEL
    for j in range(k + 1, len(values)):
        total, level = wide_sum(total, level, values[k, j], levels[k, j])
    values[k, k], levels[k, k] = total, level
    for j in range(k + 1, len(values)):
        if values[k, j] != 0:
            values[k, j], levels[k, j] = rescaled(values[k, j] / total, levels[k, j] - level)


@kernel
def _eliminate_plain(rates: Floats, n_pivots: int) -> bool:
    """The same in ordinary floats. Gives up, with False, before any product could underflow."""
    size = len(rates)
    for first in range(0, n_pivots, _PANEL):
        stop = min(first + _PANEL, n_pivots)
        width = stop - first
        outward, inward = np.empty((width, size - stop)), np.empty((size - stop, width))
        for i in range(first, size):
            reach = size if i < stop else stop
            for k in range(first, min(i, stop)):
                rate = rates[i, k]
                if 0 < rate < TINY:
                    return False
                if i >= stop:
                    inward[i - stop, k - first] = rate
                for column in range(np.uint64(k + 1), np.uint64(reach)):
                    rates[i, column] += rate * rates[k, column]
            if i >= stop:
                continue
            total = 0.0
            for j in range(i + 1, size):
                if 0 < rates[i, j] < TINY:
                    return False
                total += rates[i, j]
            rates[i, i] = total
            for j in range(i + 1, size):
                rates[i, j] /= total
                if j >= stop:
                    outward[i - first, j - stop] = rates[i, j]
        for top in range(stop, size, _STRIP):
            via = np.dot(inward[top - stop : top - stop + _STRIP], outward)
            for i in range(len(via)):
                row = rates[top + i, stop:]
                for j in range(size - stop):
                    row[j] += via[i, j]
    return True
