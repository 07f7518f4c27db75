"""Stationary masses of large, well-mixed chains, whose elimination would fill all memory.

Power steps even out the mass within blocks of strongly linked states. Elimination of the small
chain between the blocks then sets their weights, however weakly they are coupled. If that chain is
large too, it is treated in the same way. No step subtracts.

A small change from step to step proves nothing, since a chain may hide a bottleneck. So two runs
start far apart, and their result counts only if they meet in every state.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.exact.markov.elimination import shares, stationary_masses
from autonomy_gym.exact.markov.ordering import MAX_OPERATIONS, FillInError

# Up to this size, elimination is quick even where it fills the whole matrix.
LARGE_CLASS = 1_500
# What a power step costs for each link, counted in the operations of elimination.
_LINK_COST = 30
# Runs that meet within _AGREEMENT go on until only rounding keeps them apart.
_AGREEMENT, _ROUNDING = 1e-10, 1e-14
_STEPS_PER_ROUND, _TRIAL_ROUNDS = 25, 2
_LEAST_PATIENCE, _MOST_PATIENCE = 40, 1_000
_LAZINESS = 0.25  # Damps the cycles of a periodic chain.
_WEAK = 0.01  # Relative to the strongest link out of a state.
_SMALLEST_MASS = 1e-250


def settled_masses(
    rates: sparse.csr_array, max_operations: float = MAX_OPERATIONS
) -> Floats | None:
    """The masses of an irreducible chain with no diagonal, or None if they settle too slowly."""
    if rates.data.min() < _SMALLEST_MASS:
        return None
    # Visits are counted on the chain of jumps, in which no state is sticky.
    leaving = rates.sum(axis=1)
    jumps = sparse.csr_array(sparse.diags_array(1 / leaving) @ rates)
    n_blocks, block = _strong_blocks(jumps)
    if n_blocks > len(block) / 2:
        return None
    links = jumps.tocoo()
    crosses = block[links.row] != block[links.col]
    bridges = sparse.coo_array(
        (links.data[crosses], (links.row[crosses], links.col[crosses])), links.shape
    )
    step = sparse.csr_array((1 - _LAZINESS) * jumps.T + _LAZINESS * sparse.eye_array(len(block)))

    runs = list(np.random.default_rng(0).lognormal(size=(2, len(block))))
    affordable = max_operations / (len(runs) * _STEPS_PER_ROUND * _LINK_COST * step.nnz)
    gaps, max_rounds = [np.inf], min(2 * _patience(jumps), max(affordable, _LEAST_PATIENCE))
    # Most chains settle within a few rounds, each of which solves the chain between the blocks.
    per_solution = max_operations / _LEAST_PATIENCE
    while len(gaps) <= max_rounds:
        try:
            runs = [_one_round(visits, step, block, bridges, per_solution) for visits in runs]
        except (FloatingPointError, FillInError):
            return None
        gaps.append(np.ptp(np.log(runs[0] / runs[1])))
        if gaps[-1] > _AGREEMENT and _is_hopeless(gaps, max_rounds / 2):
            return None
        if gaps[-1] < _ROUNDING or gaps[-2] <= gaps[-1] < _AGREEMENT:
            break
    is_balanced = np.allclose(step @ runs[0], runs[0], rtol=_AGREEMENT, atol=0)
    return runs[0] / leaving if gaps[-1] < _AGREEMENT and is_balanced else None


def _one_round(
    visits: Floats,
    step: sparse.csr_array,
    block: Ints,
    bridges: sparse.coo_array,
    max_operations: float,
) -> Floats:
    for _ in range(_STEPS_PER_ROUND):
        visits = step @ visits
    totals = np.bincount(block, visits)
    within = _in_range(visits / totals[block])
    flows = _in_range(within[bridges.row] * bridges.data)
    between = sparse.csr_array((flows, (block[bridges.row], block[bridges.col])), 2 * totals.shape)
    weights = settled_masses(between, max_operations) if len(totals) > LARGE_CLASS else None
    if weights is None:
        weights = shares(*stationary_masses(between, max_operations), np.zeros(len(totals), int))
    return _in_range(within * (weights / weights.sum())[block])


def _in_range(masses: Floats) -> Floats:
    if not (masses > _SMALLEST_MASS).all():
        raise FloatingPointError("These masses need the wide numbers of elimination.")
    return masses


def _strong_blocks(jumps: sparse.csr_array) -> tuple[int, Ints]:
    strongest = np.maximum.reduceat(jumps.data, jumps.indptr[:-1])
    strong = jumps.copy()
    strong.data[jumps.data < _WEAK * np.repeat(strongest, np.diff(jumps.indptr))] = 0
    strong.eliminate_zeros()
    n_blocks, block = csgraph.connected_components(strong, connection="strong")
    return n_blocks, block


def _patience(jumps: sparse.csr_array) -> int:
    """The rounds that iteration is worth. Elimination is costly where all states are close."""
    n_states = jumps.shape[0]
    order, came_from = csgraph.breadth_first_order(jumps, 0)
    farthest = order[-1]
    for _ in range(4 * int(n_states).bit_length()):
        farthest = came_from[farthest]
        if farthest == 0:
            return int(np.clip(n_states // 50, _LEAST_PATIENCE, _MOST_PATIENCE))
    return _LEAST_PATIENCE


def _is_hopeless(gaps: list[float], patience: float) -> bool:
    """Whether the gap, shrinking as it did lately, would outlast so many more rounds."""
    if len(gaps) <= _TRIAL_ROUNDS + 1:
        return False
    rate = np.log(gaps[-1] / max(gaps[-1 - _TRIAL_ROUNDS], _AGREEMENT)) / _TRIAL_ROUNDS
    return bool(rate * patience > np.log(_AGREEMENT / gaps[-1]))
