"""The cells that turn a blurred memory into symbols. They are cut from the memory alone.

Cells that are fine enough all give the same measures. White noise in the memory would use them up,
so islands that hold nothing else get one cell each, and its directions are cut more coarsely.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.denoising import has_structure, noise_axes, on_neighbors
from autonomy_gym.estimation.geometry import k_means, means, nearest, principal_axes, variance
from autonomy_gym.estimation.islands import find_islands, halve_flat
from autonomy_gym.estimation.labels import combine, count, indicators, relabel
from autonomy_gym.estimation.samples import Samples
from autonomy_gym.estimation.units import as_points

MAX_DIMENSIONS = 64
# As shares of the blur: the spread of a direction that is left out, and a radius that is enough.
FAINT, RADIUS = 0.15, 0.3
# Cells are cut no finer than for this blur.
LEAST_BLUR = 0.01
# The scale at which noise is cut, and the share of the variance from which there is much of it.
DAMPING, NOISY = 0.2, 0.2
N_SMALL_CELLS, N_COARSE_CELLS, MAX_CELLS = 100, 32, 512
SAMPLES_PER_CELL, SAMPLES_PER_STEP = 12, 2.5
MAX_FITTED = 10_000


@dataclass(frozen=True, eq=False)
class Cells:
    """Every memory as a point, at a spread of 1, and the centers of the cells."""

    kind: str
    points: Floats
    centers: Floats
    blur: float
    metric: Floats
    """Distances are measured after this matrix is applied."""
    coarse: Ints | None
    """The coarser cell that each belongs to, if there are many."""
    residuals: Floats
    """Where in its cell each memory lies."""
    noise_share: float
    """The share of the variance that is white noise."""

    @classmethod
    def of(cls, samples: Samples, limit: int | None, blur: float, rng: np.random.Generator) -> Self:
        scale = max(blur, LEAST_BLUR)
        points = _main_directions(as_points(samples.memory), FAINT * scale, rng)
        if points.size == 0:
            return cls._of_islands("cells", points, np.zeros(len(points), dtype=int), blur)

        n_small = min(N_SMALL_CELLS, len(points) // 4)
        small = k_means(points, n_small, RADIUS * scale, rng, steps=1)
        noise = noise_axes(points, on_neighbors(points, small, samples))
        metric = np.eye(len(noise), dtype=np.float32) - (1 - DAMPING) * noise @ noise.T
        noise_share, damped = variance(points @ noise) / variance(points), points @ metric
        radius = RADIUS * scale * np.sqrt(variance(damped))
        if noise_share > NOISY:
            small = k_means(damped, n_small, radius, rng, steps=1)

        islands = find_islands(points, small)
        # Nearly as many islands as small cells suggest that some were missed.
        are_few = 1 < count(islands) <= min(limit or np.inf, 0.8 * n_small)
        if are_few and _is_noise(points, islands, small, samples, FAINT * scale):
            return cls._of_islands("islands", points, islands, blur)

        limit = limit or _affordable_cells(small, samples)
        fitted = rng.permutation(damped)[:MAX_FITTED]
        centers = means(fitted, k_means(fitted, limit, radius, rng, steps=3))
        coarse = None
        if len(centers) > N_COARSE_CELLS:
            wide = means(fitted, k_means(fitted, N_COARSE_CELLS, radius, rng, steps=8))
            coarse = relabel(nearest(centers, wide))
        labels = nearest(damped, centers)
        residuals = points - means(points, labels)[labels]
        return cls("cells", points, centers, blur, metric, coarse, residuals, noise_share)

    @classmethod
    def of_labels(cls, labels: Ints) -> Self:
        """Labels as points that E can predict. The rare ones share a cell."""
        points = indicators(labels)
        common = np.where(points.any(axis=1), points.argmax(axis=1), points.shape[1])
        return cls._of_islands("labels", points - points.mean(axis=0), common, 0.0)

    @classmethod
    def _of_islands(cls, kind: str, points: Floats, labels: Ints, blur: float) -> Self:
        """A cell for each label, with its memories moved to its center."""
        centers, identity = means(points, labels), np.eye(points.shape[1], dtype=np.float32)
        moved = centers[labels]
        return cls(kind, moved, centers, blur, identity, None, points - moved, 1)

    def locate(self, points: Floats) -> Ints:
        """The cell of each point."""
        return nearest(points @ self.metric, self.centers)

    def read(self, points: Floats, rng: np.random.Generator) -> Ints:
        """The cell of each point, seen through a new draw of the blur."""
        noise = rng.standard_normal(points.shape, dtype=np.float32)
        return self.locate(points + np.float32(self.blur) * noise)


def _main_directions(units: Floats, least_spread: float, rng: np.random.Generator) -> Floats:
    limit = min(MAX_DIMENSIONS, len(units) // 4)
    axes = principal_axes(units, limit, least_spread**2, rng)
    if axes.shape[1] == limit:
        # There is no room for all directions, so make sure of the units that are not noise.
        favored = principal_axes(units * has_structure(units), limit // 2, least_spread**2, rng)
        axes = np.linalg.qr(np.hstack([axes[:, : limit - limit // 2], favored]))[0]
    return units @ axes


def _affordable_cells(cells: Ints, samples: Samples) -> int:
    """As many as leave enough samples for each cell, and for each step between two."""
    counts = np.bincount(combine(cells[samples.before], cells[samples.after]))
    repeats = counts @ (counts - 1) / len(samples)
    most = min(
        count(cells) * repeats / SAMPLES_PER_STEP, len(samples) / SAMPLES_PER_CELL, MAX_CELLS
    )
    return int(max(most, N_COARSE_CELLS))


def _is_noise(points: Floats, islands: Ints, cells: Ints, samples: Samples, faint: float) -> bool:
    """Whether what varies within the islands is white, and hides no two states."""
    within = points - means(points, islands)[islands]
    if variance(within) < faint**2:
        return True
    noise = noise_axes(within, on_neighbors(points, cells, samples), least=0.1)
    return variance(within - within @ noise @ noise.T) < faint**2 and count(
        halve_flat(points, islands)
    ) == count(islands)
