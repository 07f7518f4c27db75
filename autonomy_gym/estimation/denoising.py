"""The directions of a memory that are not white noise.

They are found by canonical correlation with what is known a step away, and count where that exceeds
the largest that independent data would show (the edge of Wachter's distribution).
"""

from collections.abc import Iterable, Iterator

import numpy as np

from autonomy_gym._utils.types import Array, Bools, Floats, Ints
from autonomy_gym.estimation.geometry import covariance, scatter_between
from autonomy_gym.estimation.labels import count
from autonomy_gym.estimation.samples import Samples

SIGMAS = 4
# Rows of the values in question, and for each row the numbers or the label to predict it from.
Regression = tuple[Ints, Array]


def on_neighbors(points: Floats, cells: Ints, samples: Samples) -> Iterator[Regression]:
    """Each memory on the one before and the one after: linearly, and by their cells."""
    for target, source in ((samples.after, samples.before), (samples.before, samples.after)):
        yield target, points[source]
        yield target, cells[source]


def kurtosis(points: Floats) -> Floats:
    """Of each centered column, less that of a Gaussian."""
    squares = points * points
    excess: Floats = (squares * squares).mean(axis=0) / squares.mean(axis=0) ** 2 - 3
    return excess


def has_structure(units: Floats) -> Bools:
    """Which centered units persist from step to step, or are not Gaussian."""
    persistence = np.einsum("ij,ij->j", units[:-1], units[1:]) / np.einsum("ij,ij->j", units, units)
    sigmas = np.abs([persistence, kurtosis(units) / np.sqrt(24)]).max(axis=0) * np.sqrt(len(units))
    is_structured: Bools = sigmas > SIGMAS
    return is_structured


def noise_axes(values: Floats, regressions: Iterable[Regression], least: float = 0.02) -> Floats:
    """Orthonormal columns that span the part of centered `values` that no regression predicts.

    A direction is predicted if its squared correlations add up to `least`.
    """
    variances, axes = np.linalg.eigh(covariance(values))
    is_wide = variances > 1e-6 * variances.sum() + 1e-10
    axes, spreads = axes[:, is_wide], np.sqrt(variances[is_wide])
    white = values @ (axes / spreads).astype(np.float32)

    strength = sum(_strength(white[rows], source) for rows, source in regressions)
    strengths, directions = np.linalg.eigh(strength)
    # Each regression errs a little, toward directions that no other one finds.
    is_noise = strengths <= max(least, 0.04 * strengths.max(initial=0))
    noise: Floats = np.linalg.qr(axes * spreads @ directions[:, is_noise])[0].astype(np.float32)
    return noise


def _strength(target: Floats, source: Array) -> Floats:
    """The significant squared canonical correlations, as a matrix over the target's axes."""
    n, width = target.shape
    target = target - target.mean(axis=0)
    if source.ndim == 1:
        explained, n_features = scatter_between(target, source), count(source)
    else:
        gram, cross = covariance(source) * n, (source.T @ target).astype(float)
        gram[np.diag_indices_from(gram)] *= 1 + 1e-4
        gram[np.diag_indices_from(gram)] += 1e-9
        explained, n_features = cross.T @ np.linalg.solve(gram, cross), source.shape[1]

    p, q = (min((np.sqrt(size) + 1.5) ** 2 / n, 1) for size in (n_features, width))
    edge = (np.sqrt(p * (1 - q)) + np.sqrt(q * (1 - p))) ** 2 if p + q < 1 else np.inf
    variances, axes = np.linalg.eigh(covariance(target))
    whitener = axes / np.sqrt(variances.clip(min=0.05))
    correlations, directions = np.linalg.eigh(whitener.T @ explained @ whitener / n)
    is_real = correlations > edge
    found = axes @ directions[:, is_real]
    strength: Floats = found * ((correlations[is_real] - p) / (1 - p)) @ found.T
    return strength
