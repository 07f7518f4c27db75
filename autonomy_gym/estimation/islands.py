"""Islands: groups of points with empty space between them, such as the states of a machine."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.geometry import (
    covariance,
    means,
    refine,
    squared_distances,
    variance,
)
from autonomy_gym.estimation.labels import count, relabel

# In standard deviations within a cell. Neighboring cells of a continuum are about 3.5 apart.
SEPARATION = 4.5
ROUNDS = 3
# Points this near, as a share of the spread of all points, are one state.
SAME_STATE = 0.08


def find_islands(points: Floats, cells: Ints) -> Ints:
    """Join the small cells that touch.

    Distances are measured against the spread within cells, so noise in some directions hides no
    gap in others. Points nearer than `SAME_STATE` times the spread of all points always touch.
    """
    floor = variance(points) * (SAME_STATE / SEPARATION) ** 2
    for _ in range(ROUNDS):
        scaled, n_noisy = _whiten_within(points, cells, floor)
        cells = refine(scaled, cells, steps=1)
        cells = _merge_chance_splits(scaled, cells, n_noisy)

    touches = squared_distances(means(scaled, cells).astype(float)) < SEPARATION**2
    owner = connected_components(touches, directed=False)[1].astype(int)
    return halve_flat(points, refine(scaled, owner[cells], steps=1))


def halve_flat(points: Floats, islands: Ints) -> Ints:
    """Halve each island that is flatter than noise, as two states are that still overlap."""
    within = points - means(points, islands)[islands]
    along, sizes = within @ np.linalg.eigh(covariance(within))[1][:, -1], np.bincount(islands)
    second, fourth = (np.bincount(islands, np.square(along) ** k) / sizes for k in (1, 2))
    sigmas = (fourth / second.clip(min=1e-12) ** 2 - 3) * np.sqrt(sizes / 24)
    is_flat = (sigmas < -SEPARATION) & (second > 1e-6)
    return relabel(2 * islands + (is_flat[islands] & (along > 0)))


def _merge_chance_splits(scaled: Floats, cells: Ints, n_noisy: float) -> Ints:
    """Merge cells that are no further apart than the two parts of one cloud of noise would be."""
    centers, sizes = means(scaled, cells).astype(float), np.bincount(cells).astype(float)
    owner: Ints = np.arange(len(sizes))
    while len(sizes) > 1:
        joint = np.add.outer(sizes, sizes)
        # Marchenko and Pastur's bound on the scatter of noise along its widest direction.
        chance = (np.sqrt(0.7 * joint) + np.sqrt(n_noisy) + 2) ** 2
        # However little scatter it adds, a small cell far out is a rare state.
        weights = np.outer(sizes, sizes) / joint
        chance = np.minimum(chance, weights * SEPARATION**2 + (np.sqrt(n_noisy) + 3) ** 2)
        ratios = squared_distances(centers) * weights / chance
        np.fill_diagonal(ratios, np.inf)
        index, partner = np.arange(len(sizes)), ratios.argmin(axis=1)
        merges = (partner[partner] == index) & (ratios.min(axis=1) < 1)
        if not merges.any():
            break
        merged = relabel(np.where(merges, np.minimum(index, partner), index))
        membership = (merged == np.arange(count(merged))[:, None]) * sizes
        sizes = membership.sum(axis=1)
        centers, owner = membership @ centers / sizes[:, None], merged[owner]
    return owner[cells]


def _whiten_within(points: Floats, cells: Ints, floor: float) -> tuple[Floats, float]:
    """The points in units of their spread within cells, and how many directions have any."""
    within = covariance(points - means(points, cells)[cells])
    variances, axes = np.linalg.eigh(within * len(cells) / max(len(cells) - count(cells), 1))
    variances = variances.clip(min=0)
    scaled = points @ (axes / np.sqrt(variances + floor)).astype(np.float32)
    return scaled, float((variances / (variances + floor)).sum())
