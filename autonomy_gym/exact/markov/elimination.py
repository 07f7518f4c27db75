"""Stationary masses by sparse, subtraction-free elimination (multifrontal GTH).

States are removed front by front until one is left in each class. That one gets mass 1, and the
others follow in reverse, from the balance  mass[k] s_k = Σ mass[i] P[i, k]  over the states i
that outlasted k. Every mass has a small relative error, however small it is.
"""

import numpy as np
from scipy import sparse

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.exact.markov.fronts import (
    LEVEL_BITS,
    ZERO_LEVEL,
    add_to,
    eliminate_front,
    rescaled,
    wide_sum,
    widened,
)
from autonomy_gym.exact.markov.ordering import MAX_OPERATIONS, plan_elimination


def stationary_masses(
    rates: sparse.csr_array, max_operations: float = MAX_OPERATIONS
) -> tuple[Floats, Ints]:
    """Masses `fraction × 2^exponent`, up to a factor for each class.

    All classes of `rates` must be closed. Its diagonal is not read.
    """
    # One entry holds both directions: the rate out as its real part, the rate in as its imaginary.
    links = sparse.csr_array(rates + 1j * rates.T)
    plan = plan_elimination(links, max_operations)
    rank = np.argsort(plan.order)
    n_kept = int(np.diff(plan.offsets) @ np.diff(plan.starts))
    inflows = np.empty(n_kept), np.empty(n_kept, np.int32)
    _remove_states(links.indptr.astype(np.int64), rank[links.indices], links.data, *plan, *inflows)
    values, levels = _restore_states(plan.starts, plan.offsets, plan.members, *inflows)
    fraction, exponent = np.frexp(values[rank])
    return fraction, exponent - LEVEL_BITS * levels[rank]


def shares(fraction: Floats, exponent: Ints, groups: Ints) -> Floats:
    """Each of the positive numbers `fraction × 2^exponent` as a share of its group's sum."""
    largest = np.full(groups.max() + 1, exponent.min())
    np.maximum.at(largest, groups, exponent)
    with np.errstate(under="ignore"):
        scaled = np.ldexp(fraction, np.maximum(exponent - largest[groups], -2000).astype(np.int32))
        return np.asarray(scaled / np.bincount(groups, scaled)[groups])


@kernel
def _remove_states(
    indptr: Ints,
    neighbor: Ints,
    rate: Array,
    order: Ints,
    starts: Ints,
    offsets: Ints,
    members: Ints,
    parent: Ints,
    inflow_values: Floats,
    inflow_levels: Ints,
) -> None:
    """Fill in the columns of each front's pivots."""
    slot = np.empty_like(order)
    # The fronts to which a child has handed rates, on top of one that is never used.
    opened = [_open_front(parent[-1], offsets[0])]
    n_inflows = 0
    for f in range(len(parent)):
        front = members[offsets[f] : offsets[f + 1]]
        size, width = len(front), starts[f + 1] - starts[f]
        _, values, levels = opened.pop() if opened[-1][0] == f else _open_front(f, size)
        for i in range(size):
            slot[front[i]] = i
        for i in range(width):
            for entry in range(indptr[order[front[i]]], indptr[order[front[i]] + 1]):
                if neighbor[entry] > front[i]:
                    j = slot[neighbor[entry]]
                    add_to(values, levels, i, j, *widened(rate[entry].real))
                    add_to(values, levels, j, i, *widened(rate[entry].imag))

        eliminate_front(values, levels, width)
        for i in range(size):
            for j in range(width):
                inflow_values[n_inflows], inflow_levels[n_inflows] = values[i, j], levels[i, j]
                n_inflows += 1

        if parent[f] >= 0:
            heirs = members[offsets[parent[f]] : offsets[parent[f] + 1]]
            if opened[-1][0] != parent[f]:
                opened.append(_open_front(parent[f], len(heirs)))
            _, heir_values, heir_levels = opened[-1]
            for i in range(width, size):
                slot[i] = _position(heirs, front[i])
            for i in range(width, size):
                for j in range(width, size):
                    add_to(heir_values, heir_levels, slot[i], slot[j], values[i, j], levels[i, j])


@kernel
def _open_front(number: int, size: int) -> tuple[int, Floats, Ints]:
    values, levels = np.empty((size, size)), np.empty((size, size), np.int32)
    for i in range(size):
        for j in range(size):
            values[i, j], levels[i, j] = 0.0, ZERO_LEVEL
    return number, values, levels


@kernel
def _position(ascending: Ints, item: int) -> int:
    """`np.searchsorted`, which takes Numba far longer to compile."""
    low, high = 0, len(ascending) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < item else (low, middle)
    return low


@kernel
def _restore_states(
    starts: Ints, offsets: Ints, members: Ints, inflow_values: Floats, inflow_levels: Ints
) -> tuple[Floats, Ints]:
    """The wide masses, by rank."""
    values, levels = np.empty(starts[-1]), np.empty(starts[-1], np.int64)
    n_inflows = len(inflow_values)
    for f in range(len(starts) - 2, -1, -1):
        width, size = starts[f + 1] - starts[f], offsets[f + 1] - offsets[f]
        n_inflows -= size * width
        for k in range(width - 1, -1, -1):
            total, level = 0.0, ZERO_LEVEL
            for i in range(k + 1, size):
                entry, source = n_inflows + i * width + k, members[offsets[f] + i]
                if inflow_values[entry] != 0:
                    flow, flow_level = rescaled(
                        values[source] * inflow_values[entry], levels[source] + inflow_levels[entry]
                    )
                    total, level = wide_sum(total, level, flow, flow_level)
            pivot, state = n_inflows + k * width + k, starts[f] + k
            if k == size - 1:
                values[state], levels[state] = 1.0, 0
            else:
                values[state], levels[state] = rescaled(
                    total / inflow_values[pivot], level - inflow_levels[pivot]
                )
    return values, levels
