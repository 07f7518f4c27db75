"""Points in space: their main directions, and cells that cover them."""

import numpy as np

from autonomy_gym._utils.jit import kernel, subroutine
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.labels import relabel

CHUNK = 512


def standardize(rows: Floats) -> Floats:
    """Center each column and give it a variance of 1. Drop those that are constant."""
    high, low = rows.max(axis=0).astype(float), rows.min(axis=0).astype(float)
    precision = np.result_type(rows, np.float32)
    # What varies only in its last few digits is a constant with rounding errors.
    varies = high - low > 8 * float(np.finfo(precision).eps) * np.maximum(high, -low)
    middle, span = (bound[varies].astype(precision) for bound in (high / 2 + low / 2, high - low))
    points: Floats = np.empty((len(rows), len(span)), dtype=np.float32)
    for start in range(0, len(rows), CHUNK):
        chunk = rows[start : start + CHUNK].compress(varies, axis=1)
        points[start : start + CHUNK] = (chunk - middle) / span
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


def principal_axes(
    points: Floats, limit: int, least_variance: float, rng: np.random.Generator
) -> Floats:
    """The `limit` widest directions of centered points at most, as columns, the widest first."""
    if points.shape[1] <= 3 * limit:
        basis = np.eye(points.shape[1], dtype=np.float32)
    else:
        # Two rounds of subspace iteration cost far less than all the eigenvectors would.
        basis = rng.standard_normal((points.shape[1], limit + 16), dtype=np.float32)
        for _ in range(2):
            basis = np.linalg.qr(points.T @ (points @ basis))[0]
        points = points @ basis
    variances, axes = np.linalg.eigh(covariance(points))
    return basis @ axes[:, variances > least_variance][:, ::-1][:, :limit].astype(np.float32)


def nearest(points: Floats, centers: Floats) -> Ints:
    """The index of each point's nearest center."""
    points = np.column_stack([points, np.ones(len(points), np.float32)])
    planes = np.vstack([centers.T, -0.5 * np.einsum("ij,ij->i", centers, centers)])
    chunks = (points[start : start + CHUNK] for start in range(0, len(points), CHUNK))
    return np.concatenate([(chunk @ planes).argmax(axis=1) for chunk in chunks])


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
        labels = relabel(nearest(points, means(points, labels)))
    return labels


def k_means(
    points: Floats, limit: int, radius: float, rng: np.random.Generator, *, steps: int
) -> Ints:
    """Cover the points with up to `limit` cells: fewer, if cells of this radius cover them all.

    Seeding by k-means++ finds rare, distant points.
    """
    labels, draws = np.zeros(len(points), np.int64), rng.random(limit)
    distances = np.full((2, len(points)), 1e30, np.float32)
    _seed(np.ascontiguousarray(points.T, np.float32), draws, float(radius), labels, *distances)
    return refine(points, relabel(labels), steps)


@subroutine
def _seed(
    columns: Floats, draws: Floats, radius: float, labels: Ints, least: Floats, distances: Floats
) -> None:
    """Label each point by its nearest seed. A point within `radius` of one is never drawn."""
    n = len(labels)
    seed = int(draws[0] * n)
    for label in range(len(draws)):
        for i in range(n):
            distances[i] = 0
        for j in range(len(columns)):
            center = columns[j, seed]
            for i in range(n):
                distances[i] += (columns[j, i] - center) * (columns[j, i] - center)
        total = 0.0
        for i in range(n):
            labels[i] = label if distances[i] < least[i] else labels[i]
            least[i] = min(least[i], distances[i])
            total += least[i] if least[i] > radius**2 else 0
        if total == 0 or label + 1 == len(draws):
            return
        left = draws[label + 1] * total
        for seed in range(n):
            left -= least[seed] if least[seed] > radius**2 else 0
            if left < 0:
                break


def squared_distances(points: Floats) -> Floats:
    products = points @ points.T
    norms = np.diag(products)
    distances: Floats = np.maximum(np.add.outer(norms, norms) - 2 * products, 0)
    return distances
