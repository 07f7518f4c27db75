"""Memories as points, such that neither a unit's scale nor a few wild values hide anything."""

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.geometry import standardize
from autonomy_gym.estimation.labels import combine, count, first_of_each, label_rows
from autonomy_gym.estimation.samples import Samples

# As multiples of the size that nine memories in ten keep: a wild one, and what it is shrunk to.
WILD, SHRUNK = 100, 3
# Exact states are told apart only if they have this many samples each, on average.
SAMPLES_PER_STATE = 6
# As a share of a unit's size.
ROUNDING = 1e-5


def as_points(memory: Floats) -> Floats:
    """Standardized units, without copies, and scaled together to a spread of 1."""
    points = standardize(_without_wild_rows(memory))
    # Two random sums tell a unit's copies from other units, also at another scale or sign.
    sums = np.random.default_rng(0).standard_normal((2, len(points)), np.float32) @ points
    sums = np.abs(sums / np.sqrt(len(points)))
    order = np.argsort(sums[0])
    is_copy = np.abs(np.diff(sums[:, order], prepend=-1)).max(axis=0, initial=0) < 1e-4
    if is_copy.any():
        points = points[:, np.sort(order[~is_copy])]
    points /= np.float32(np.sqrt(points.shape[1]))
    return points


def exact_states(samples: Samples) -> Ints | None:
    """Labels, for integers and for floats that take a few values again and again.

    The values must come back at different steps. A network that reads the same inputs repeats its
    memories too, but each at its own step.
    """
    memory, most = samples.memory, len(samples) / SAMPLES_PER_STATE
    if memory.dtype.kind != "f":
        return label_rows(memory)
    if samples.reactive or len(np.unique(memory[:, 0])) > most:
        return None
    states = label_rows(memory)
    after = states[samples.after]
    n_steps = np.bincount(after[first_of_each(combine(after, samples.step))])
    is_exact = count(states) <= most and np.mean(n_steps[n_steps > 0] > 1) > 0.95
    return states if is_exact and not _differ_by_rounding(memory[first_of_each(states)]) else None


def _differ_by_rounding(distinct: Floats) -> bool:
    """Whether two of these memories are one, as a network computes it in batches of two sizes."""
    sizes = np.abs(distinct).max(axis=0)
    tolerances = ROUNDING * (sizes + np.median(sizes) / 10) + np.finfo(np.float32).tiny
    scaled = distinct / tolerances.astype(float)
    # Such twins are neighbors along any direction.
    order = np.argsort(scaled @ np.random.default_rng(0).normal(size=len(sizes)))
    return bool((np.abs(np.diff(scaled[order], axis=0)).max(axis=1) < 1).any())


def _without_wild_rows(memory: Floats) -> Floats:
    """Shrink the memories that dwarf the others, and would leave them all within the blur."""
    sizes = np.abs(memory).max(axis=1).astype(float)
    usual = np.quantile(sizes, 0.9)
    if not 0 < WILD * usual < sizes.max():
        return memory
    factors = np.where(sizes > WILD * usual, SHRUNK * usual / sizes.clip(min=usual), 1)
    shrunk: Floats = (memory * factors[:, None]).astype(memory.dtype)
    return shrunk
