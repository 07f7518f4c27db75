"""Memories as points, such that neither a unit's scale nor a few wild values hide anything."""

import numpy as np

from autonomy_gym._types import Bools, Floats, Ints
from autonomy_gym.estimation.geometry import covariance, standardize, varying_ranges

# A unit's bulk leaves out this share of its values at each end. An outlier is this many bulks away.
TAIL, FAR = 0.005, 20
# An episode's first memory is wild if it is this many times the size of any later one.
WILD_START = 100
# A unit is faint if its spread is below this share of the units' median range.
FAINT = 0.005
# A faint unit works if the others leave this share of it unexplained, and it is not mere spikes.
UNEXPLAINED, MAX_KURTOSIS = 0.5, 30


def as_points(memory: Floats, after: Ints) -> Floats:
    """Standardized units. A saturated unit's last flicker, which echoes the others, stays faint."""
    memory = _without_outliers(_without_wild_starts(memory, after))
    points = standardize(memory)
    if points.size == 0:
        return points
    spans = varying_ranges(memory)[1]
    spreads = spans / np.ptp(points, axis=0)
    weights = np.minimum(spreads / (FAINT * np.median(spans)), 1)
    faint = np.flatnonzero(weights < 1)
    if len(faint):
        weights[faint[_work_alone(points[:, faint], points[:, weights == 1])]] = 1
        points *= weights.astype(np.float32)
    return points


def _without_wild_starts(memory: Floats, after: Ints) -> Floats:
    """Shrink initial memories that dwarf all later ones. They are too many to be outliers."""
    sizes = np.abs(memory).max(axis=1).astype(float)
    usual = sizes[after].max()
    is_wild = sizes > WILD_START * usual
    if usual == 0 or not is_wild.any():
        return memory
    return (memory * np.where(is_wild, 2 * usual / sizes.max(), 1)[:, None]).astype(memory.dtype)


def _without_outliers(memory: Floats) -> Floats:
    """Pull in the units that have values far beyond both their own bulk and a typical unit's."""
    n_tail = int(TAIL * len(memory))
    ordered = np.array(memory.T, order="C")
    ordered.sort(axis=1)
    least, low, high, most = ordered[:, [0, n_tail, -1 - n_tail, -1]].T.astype(float)
    reach = np.maximum(high - low, np.median(high - low))
    is_wild = (reach > 0) & (np.maximum(most - high, low - least) > FAR * reach)
    if not is_wild.any():
        return memory
    reach[~is_wild] = np.inf
    return memory.clip(low - reach, high + reach).astype(memory.dtype)


def _work_alone(faint: Floats, loud: Floats) -> Bools:
    gram = covariance(loud) + 1e-4 * np.eye(loud.shape[1])
    cross = loud.T @ faint / len(loud)
    explained = (cross * np.linalg.solve(gram, cross)).sum(axis=0)
    kurtosis = np.square(faint * faint).mean(axis=0)
    works: Bools = (explained < 1 - UNEXPLAINED) & (kurtosis < MAX_KURTOSIS)
    return works
