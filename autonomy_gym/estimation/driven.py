"""Symbols for a memory and an environment that are both continuous.

Cells of E by distance would invent autonomy, because S tells where in its cell E lies. So the
memory is cut along two kinds of direction. *Driven* directions are those that E predicts best, and
a symbol of E is the cell that it predicts. *Own* directions are those that still differ between
episodes that meet in nearly the same E. They get cells of their own, however small their variance.
That difference, the *nugget* of geostatistics, is 0 for any smooth function of E, even for one that
no model fits. Where the own directions hold more islands than they would get cells, those are used.

What invented autonomy remains is measured on surrogates that have none: E's prediction plus the
residual of a random other step.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.denoising import structure
from autonomy_gym.estimation.environment import Environment
from autonomy_gym.estimation.geometry import (
    blurred,
    covariance,
    means,
    merge,
    nearest,
    small_cells,
    variance,
)
from autonomy_gym.estimation.islands import find_islands
from autonomy_gym.estimation.labels import combine, count

MAX_DRIVEN, MAX_OWN = 4, 3
# Added to the variance of every direction, so that faint ones don't count. A unit's variance is 1.
FAINT_DRIVEN, FAINT_OWN = 0.01, 0.5
# The share of a direction's variance that E leaves unexplained: the most for a driven one, and
# the range over which an own one gains its weight.
MOST_FOR_DRIVEN = 0.5
OWN_RAMP = (0.1, 0.33)
STRUCTURE_RAMP = (0.3, 0.45)
OWN_BLUR = 0.2
# The shares of the variance that may lie within cells.
DRIVEN_TOLERANCE, OWN_TOLERANCE = 0.002, 0.12
N_SURROGATES = 2
# More islands than this would not fit the cells of the own directions.
FEW_ISLANDS = 4
N_ISLAND_CELLS = 64
TINY = 1e-12


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Every memory along the own and then the driven directions, and E's prediction of each S'."""

    points: Floats
    n_own: int
    prediction: Floats
    residual: Floats
    islands: Ints | None
    """Each memory's island along the own directions, if there are many."""

    @classmethod
    def of(cls, points: Floats, env: Environment) -> Self | None:
        """None if E drives no direction."""
        target = points[env.samples.after]
        prediction = env.predict(target)
        residual = target - prediction
        driven = _driven_directions(target, residual)[:, : env.features.shape[1]]
        if driven.size == 0:
            return None
        left, right = env.closest_pairs
        nuggets = [covariance(rows[left] - rows[right]) / 2 for rows in (target, residual)]
        own = _differing_directions(target, nuggets)
        islands = _many_islands(points @ own.astype(np.float32), env)
        if islands is None:
            own = _without_noise(own, residual, nuggets, env.samples.before)

        directions = np.hstack([own, driven]).astype(np.float32)
        target, prediction = target @ directions, prediction @ directions
        # One model serves all directions, so it overfits those that E says little about.
        slopes = (target * prediction).sum(axis=0) / (prediction**2).sum(axis=0).clip(min=TINY)
        residual = target - prediction * slopes.clip(0, 1)
        # A residual far beyond the nugget is the model's misfit, which E does determine.
        unexplained = _least_along(nuggets, directions) / np.mean(residual**2, axis=0).clip(
            min=TINY
        )
        unexplained[: own.shape[1]] = 1
        residual *= np.sqrt((2 * unexplained).clip(0, 1))
        return cls(points @ directions, own.shape[1], target - residual, residual, islands)

    def cut(self, limit: int, rng: np.random.Generator) -> tuple[Ints, Ints, list[Ints]]:
        """Up to `limit` cells: of each memory, as each E predicts, and of the surrogates."""
        own, driven = slice(self.n_own), slice(self.n_own, None)
        n_own_cells = round(np.sqrt(limit / 2)) if self.n_own else 1
        islands = self.islands
        if islands is not None and count(islands) > limit:
            islands = None
        n_driven_cells = limit // (n_own_cells if islands is None else count(islands))
        factors = [(driven, self._centers(driven, n_driven_cells, DRIVEN_TOLERANCE, rng))]
        if islands is not None:
            factors.append((own, means(self.points[:, own], islands)))
        elif self.n_own:
            factors.append((own, self._centers(own, n_own_cells, OWN_TOLERANCE, rng)))

        def encode(rows: Floats, blur: float = OWN_BLUR * (islands is None)) -> Ints:
            labels = [
                nearest(blurred(rows[:, columns], blur * (columns is own), rng), centers)
                for columns, centers in factors
            ]
            return combine(labels[0], labels[-1])

        surrogates = [self.prediction + rng.permutation(self.residual) for _ in range(N_SURROGATES)]
        return encode(self.points), encode(self.prediction, 0), [*map(encode, surrogates)]

    def _centers(
        self, columns: slice, limit: int, tolerance: float, rng: np.random.Generator
    ) -> Floats:
        points = np.ascontiguousarray(self.points[:, columns])
        return means(points, merge(points, small_cells(points, limit + 8, rng), limit, tolerance))


def _driven_directions(target: Floats, residual: Floats) -> Floats:
    faint = FAINT_DRIVEN * np.eye(target.shape[1])
    shares, axes = eigh(covariance(residual) + faint, covariance(target.astype(float)) + faint)
    directions: Floats = (axes * (1 - shares))[:, shares < MOST_FOR_DRIVEN][:, :MAX_DRIVEN]
    return directions


def _differing_directions(target: Floats, nuggets: Sequence[Floats]) -> Floats:
    spread = covariance(target.astype(float)) + FAINT_OWN * np.eye(target.shape[1])
    smaller = min(nuggets, key=lambda nugget: np.trace(np.linalg.solve(spread, nugget)))
    shares, axes = eigh(smaller, spread)
    directions: Floats = axes[:, shares > OWN_RAMP[0]]
    return directions


def _many_islands(points: Floats, env: Environment) -> Ints | None:
    if points.size == 0:
        return None
    # A generator of its own, so that a search in vain changes no result.
    cells = small_cells(points, min(N_ISLAND_CELLS, len(points) // 4), env.rng.spawn(1)[0])
    islands = next(find_islands(points, cells))
    # A few stray points are islands too.
    n_effective = 1 / np.sum((np.bincount(islands) / len(islands)) ** 2)
    is_tight = variance(points - means(points, islands)[islands]) < OWN_TOLERANCE * variance(points)
    return islands if is_tight and n_effective > FEW_ISLANDS else None


def _without_noise(
    axes: Floats, residual: Floats, nuggets: Sequence[Floats], before: Ints
) -> Floats:
    weights = np.ones(axes.shape[1])

    # White noise differs between episodes too. Its directions would only take cells from others.
    in_sequence = np.flatnonzero(np.diff(before) == 1)
    if len(in_sequence):
        along = (residual - residual.mean(axis=0)) @ axes
        earlier, later = along[in_sequence], along[in_sequence + 1]
        lagged = earlier.T @ later
        turns = np.linalg.eigh(lagged + lagged.T)[1]
        axes = axes @ turns
        weights = np.interp(structure(earlier @ turns, later @ turns), STRUCTURE_RAMP, [0, 1])

    # A direction fades in through the blur, so that a training curve doesn't jump when it appears.
    weights *= np.interp(_least_along(nuggets, axes), OWN_RAMP, [0, 1])
    strongest = np.argsort(-weights, kind="stable")[: min(MAX_OWN, np.count_nonzero(weights))]
    directions: Floats = (axes * weights)[:, strongest]
    return directions


def _least_along(covariances: Sequence[Floats], axes: Floats) -> Floats:
    variances: Floats = np.min(
        [(axes * (matrix @ axes)).sum(axis=0) for matrix in covariances], axis=0
    )
    return variances
