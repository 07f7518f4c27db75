"""Stationary masses of large, well-mixed chains, whose elimination would fill all memory.

Power steps even out the mass within blocks of strongly linked states. Elimination of the small
chain between the blocks then sets their weights, however weakly they are coupled. Neither step
subtracts. A small change from step to step proves nothing, since a chain may hide a bottleneck.
So two runs start far apart, and their result counts only if they meet in every state.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from autonomy_gym._types import Floats, Ints
from autonomy_gym.exact.elimination import shares, stationary_masses
from autonomy_gym.exact.ordering import TooEntangledError

_AGREEMENT = 1e-13
_STEPS_PER_ROUND, _MAX_ROUNDS, _TRIAL_ROUNDS = 25, 200, 3
_LAZINESS = 0.25  # Damps the cycles of a periodic chain.
_WEAK = 0.01  # Relative to the strongest link out of a state.
_SMALLEST_MASS = 1e-250


def settled_masses(rates: sparse.csr_array) -> Floats | None:
    """The masses of an irreducible chain with no diagonal, or None if they settle too slowly."""
    leaving = rates.sum(axis=1)
    if rates.data.min() < _SMALLEST_MASS:
        return None
    jumps = sparse.csr_array(sparse.diags_array(1 / leaving) @ rates)
    n_blocks, block = _strong_blocks(jumps)
    if n_blocks > len(block) / 2:
        return None
    crossings = jumps.tocoo()
    crosses = block[crossings.row] != block[crossings.col]
    source, target, odds = (a[crosses] for a in (*crossings.coords, crossings.data))
    step = sparse.csr_array((1 - _LAZINESS) * jumps.T + _LAZINESS * sparse.eye_array(len(block)))

    runs = list(np.random.default_rng(0).lognormal(size=(2, len(block))))
    gaps = []
    for _ in range(_MAX_ROUNDS):
        for i, visits in enumerate(runs):
            for _ in range(_STEPS_PER_ROUND):
                visits = step @ visits
            within = visits / np.bincount(block, visits)[block]
            flows = within[source] * odds
            if not min(within.min(), flows.min(initial=1)) > _SMALLEST_MASS:
                return None
            between = sparse.csr_array((flows, (block[source], block[target])), (n_blocks,) * 2)
            try:
                weights = shares(*stationary_masses(between), np.zeros(n_blocks, int))
            except TooEntangledError:
                return None
            runs[i] = within * weights[block]
            if not runs[i].min() > _SMALLEST_MASS:
                return None
        gaps.append(np.abs(np.log(runs[0] / runs[1])).max())
        if gaps[-1] < _AGREEMENT:
            is_balanced = np.allclose(step @ runs[0], runs[0], rtol=10 * _AGREEMENT, atol=0)
            if is_balanced:
                return np.asarray(runs[0] / leaving)
        elif _is_hopeless(gaps):
            break
    return None


def _strong_blocks(jumps: sparse.csr_array) -> tuple[int, Ints]:
    strongest = np.maximum.reduceat(jumps.data, jumps.indptr[:-1])
    strong = jumps.copy()
    strong.data[jumps.data < _WEAK * np.repeat(strongest, np.diff(jumps.indptr))] = 0
    strong.eliminate_zeros()
    n_blocks, block = csgraph.connected_components(strong, connection="strong")
    return n_blocks, block


def _is_hopeless(gaps: list[float]) -> bool:
    """Whether the gap, shrinking as it did lately, would outlast the rounds that are left."""
    if len(gaps) <= _TRIAL_ROUNDS:
        return False
    rate = np.log(gaps[-1] / max(gaps[-1 - _TRIAL_ROUNDS], _AGREEMENT)) / _TRIAL_ROUNDS
    return bool(rate * (_MAX_ROUNDS - len(gaps)) > np.log(_AGREEMENT / gaps[-1]))
