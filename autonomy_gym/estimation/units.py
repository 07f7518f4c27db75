"""Memories as points, such that neither a unit's scale nor a few wild values hide anything."""

import numpy as np

from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.estimation.geometry import MAX_FITTED, covariance, standardize, varying_ranges

# A unit's bulk leaves out this share of its values at each end. An outlier is this many bulks away.
TAIL, FAR = 0.005, 20
# As multiples of the usual size: a memory that dwarfs the others, and what it is shrunk to.
WILD, SHRUNK = 100, 10
N_SIZES = 16
# As a share of a unit's size.
ROUNDING = 1e-5
# A unit is faint if its spread is below this share of the units' median range.
FAINT = 0.005
# A faint unit works if the others leave this share of it unexplained, and it is not mere spikes.
UNEXPLAINED, MAX_KURTOSIS = 0.5, 30


def as_points(memory: Floats) -> Floats:
    """Standardized units. A saturated unit's last flicker, which echoes the others, stays faint."""
    memory = _without_outliers(_without_wild_rows(memory))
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


def size_classes(memory: Floats) -> Ints | None:
    """Classes of memories by size, if many are so small that distances can't tell them apart."""
    sizes = _sizes(memory)
    if sizes.max() <= WILD * np.quantile(sizes, 0.25):
        return None
    classes: Ints = np.quantile(sizes, np.arange(1, N_SIZES) / N_SIZES).searchsorted(sizes)
    return classes


def differ_by_rounding(distinct: Floats) -> bool:
    """Whether two of these memories are one, as a network computes it in batches of two sizes."""
    sizes = np.abs(distinct).max(axis=0)
    tolerances = ROUNDING * (sizes + np.median(sizes) / 10) + np.finfo(np.float32).tiny
    scaled = distinct / tolerances.astype(float)
    # Such twins are neighbors along any direction.
    order = np.argsort(scaled @ np.random.default_rng(0).normal(size=len(sizes)))
    return bool((np.abs(np.diff(scaled[order], axis=0)).max(axis=1) < 1).any())


def _sizes(memory: Floats) -> Floats:
    sizes: Floats = np.maximum(memory.max(axis=1), -memory.min(axis=1)).astype(float)
    return sizes


def _without_wild_rows(memory: Floats) -> Floats:
    """Shrink the memories that dwarf nine in ten, such as random initial ones."""
    sizes = _sizes(memory)
    usual = np.quantile(sizes, 0.9)
    is_wild = sizes > WILD * usual
    if usual == 0 or not is_wild.any():
        return memory
    factors = np.where(is_wild, SHRUNK * usual / sizes.max(), 1)
    shrunk: Floats = (memory * factors[:, None]).astype(memory.dtype)
    return shrunk


def _without_outliers(memory: Floats) -> Floats:
    """Pull in the units that have values far beyond both their own bulk and a typical unit's."""
    sample = memory[np.random.default_rng(0).permutation(len(memory))[:MAX_FITTED]]
    n_tail = int(TAIL * len(sample))
    low, high = np.sort(np.ascontiguousarray(sample.T))[:, [n_tail, -1 - n_tail]].T.astype(float)
    least, most = memory.min(axis=0), memory.max(axis=0)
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
