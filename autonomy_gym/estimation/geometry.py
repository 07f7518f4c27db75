"""Points in space: their main directions, and cells that cover them."""

import numpy as np

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Bools, Floats, Ints
from autonomy_gym.estimation.labels import relabel

# Cells are fitted to at most this many points, and then label all of them.
MAX_FITTED = 6000
CHUNK = 4096
MAX_LONE = 4


def varying_ranges(rows: Floats) -> tuple[Bools, Floats, Floats]:
    """Which columns are not constant, and the width and the middle of their ranges."""
    high, low = rows.max(axis=0).astype(float), rows.min(axis=0).astype(float)
    # What varies only in its last few digits is a constant with rounding errors.
    rounding = 8 * float(np.finfo(np.result_type(rows, np.float32)).eps)
    varies = high - low > rounding * np.maximum(high, -low)
    return varies, (high - low)[varies], (high + low)[varies] / 2


def standardize(rows: Floats) -> Floats:
    """Center each column and give it a variance of 1. Drop those that are constant."""
    varies, span, middle = varying_ranges(rows)
    points: Floats = np.empty((len(rows), len(span)), dtype=np.float32)
    for start in range(0, len(rows), CHUNK):
        points[start : start + CHUNK] = (rows[start : start + CHUNK, varies] - middle) / span
    points -= points.mean(axis=0, dtype=float).astype(np.float32)
    points /= np.sqrt(np.einsum("ij,ij->j", points, points) / len(points))
    return points


def covariance(points: Floats) -> Floats:
    """Of points that are centered already."""
    matrix: Floats = (points.T @ points).astype(float) / len(points)
    return matrix


def variance(points: Floats) -> float:
    """Of points that are centered already, summed over the columns."""
    return float(np.einsum("ij,ij->i", points, points).mean(dtype=float))


def principal_components(points: Floats, limit: int, rng: np.random.Generator) -> Floats:
    """Centered points along their `limit` widest directions at most, the widest first."""
    if points.shape[1] > 3 * limit:
        # Two rounds of subspace iteration cost far less than all the eigenvectors would.
        basis = rng.standard_normal((points.shape[1], limit + 16), dtype=np.float32)
        for _ in range(2):
            basis = np.linalg.qr(points.T @ (points @ basis))[0]
        points = points @ basis
    variances, axes = np.linalg.eigh(covariance(points))
    is_wide = variances > 1e-6 * variances.sum()
    return points @ axes[:, is_wide][:, ::-1][:, :limit].astype(np.float32)


def with_lone_columns(components: Floats, points: Floats) -> Floats:
    """Add to principal components what they miss of a few columns that resemble no others."""
    covariances = components.T @ points / len(points)
    loadings = covariances / np.mean(components**2, axis=0)[:, None]
    missed = np.einsum("ij,ij->j", points, points) / len(points) - (loadings * covariances).sum(
        axis=0
    )
    lone = np.argsort(-missed)[:MAX_LONE]
    lone = lone[missed[lone] > 0.5]
    return np.hstack([components, points[:, lone] - components @ loadings[:, lone]])


def nearest(points: Floats, centers: Floats) -> Ints:
    """The index of each point's nearest center."""
    halves = 0.5 * np.einsum("ij,ij->i", centers, centers)
    labels = np.empty(len(points), dtype=int)
    for start in range(0, len(points), CHUNK):
        scores = points[start : start + CHUNK] @ centers.T
        scores -= halves
        labels[start : start + CHUNK] = scores.argmax(axis=1)
    return labels


def blurred(points: Floats, spread: float, rng: np.random.Generator) -> Floats:
    """The points with Gaussian noise, which hides differences much smaller than `spread`."""
    if spread == 0:
        return points
    return points + np.float32(spread) * rng.standard_normal(points.shape, dtype=np.float32)


def means(points: Floats, labels: Ints) -> Floats:
    """The mean of the points with each label."""
    sizes = np.bincount(labels)
    sums = np.zeros((len(sizes), points.shape[1]))
    _add_rows(
        np.ascontiguousarray(points, np.float32), np.ascontiguousarray(labels, np.int64), sums
    )
    centers: Floats = (sums / sizes.clip(min=1)[:, None]).astype(np.float32)
    return centers


@kernel
def _add_rows(points: Floats, labels: Ints, sums: Floats) -> None:
    for i in range(len(labels)):
        for j in range(points.shape[1]):
            sums[labels[i], j] += points[i, j]


def scatter_between(points: Floats, labels: Ints) -> Floats:
    """The scatter matrix of centered points, had each been moved to the mean for its label."""
    centers = means(points, labels)
    scatter: Floats = (centers.T * np.bincount(labels)) @ centers
    return scatter


def refine(points: Floats, labels: Ints, steps: int) -> Ints:
    """Take steps of Lloyd's algorithm."""
    for _ in range(steps):
        labels, previous = relabel(nearest(points, means(points, labels))), labels
        if np.array_equal(labels, previous):
            break
    return labels


def small_cells(points: Floats, limit: int, rng: np.random.Generator) -> Ints:
    """Cover the points with up to `limit` cells. Seeding by k-means++ finds rare, distant ones."""
    fitted = points if len(points) <= MAX_FITTED else rng.choice(points, MAX_FITTED, replace=False)
    norms = np.einsum("ij,ij->i", fitted, fitted)
    distances = np.full(len(fitted), np.inf, dtype=np.float32)
    negligible = 1e-5 * norms.max()
    seeds = [int(rng.integers(len(fitted)))]
    for draw in rng.random(limit - 1):
        distances = np.minimum(
            distances, norms + (norms[seeds[-1]] - fitted @ (2 * fitted[seeds[-1]]))
        )
        if distances.max() <= negligible:
            break
        cumulative = np.cumsum(distances, dtype=float)
        seeds.append(min(int(cumulative.searchsorted(draw * cumulative[-1])), len(fitted) - 1))
    return refine(points, relabel(nearest(points, fitted[seeds])), steps=1)


def merge(points: Floats, labels: Ints, limit: int, tolerance: float) -> Ints:
    """Merge small cells by Ward's criterion, then refine them by k-means.

    Merging goes on to `limit` cells, and further as long as the share of the variance that
    lies within cells stays below `tolerance`.
    """
    centers, sizes = means(points, labels).astype(float), np.bincount(labels) / len(labels)
    total = variance(points)
    spare = sizes @ (centers**2).sum(axis=1) - (1 - tolerance) * total if tolerance else -1.0
    costs = squared_distances(centers) / np.add.outer(1 / sizes, 1 / sizes)
    np.fill_diagonal(costs, np.inf)
    owner = np.arange(len(sizes))
    for n_cells in range(len(sizes), 1, -1):
        kept, gone = divmod(int(costs.argmin()), len(sizes))
        cost = costs[kept, gone]
        if n_cells <= limit and cost > spare:
            break
        spare -= cost
        # The update of Lance and Williams.
        row = (sizes + sizes[kept]) * costs[kept] + (sizes + sizes[gone]) * costs[gone]
        costs[kept] = costs[:, kept] = (row - sizes * cost) / (sizes + sizes[kept] + sizes[gone])
        costs[gone] = costs[:, gone] = np.inf
        sizes[kept] += sizes[gone]
        owner[owner == gone] = kept
    return refine(points, relabel(owner[labels]), steps=6)


def squared_distances(points: Floats) -> Floats:
    products = points @ points.T
    norms = np.diag(products)
    distances: Floats = np.maximum(np.add.outer(norms, norms) - 2 * products, 0)
    return distances
