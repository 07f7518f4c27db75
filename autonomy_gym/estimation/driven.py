"""Symbols for a memory and an environment that are both continuous.

Cells of E by distance would invent autonomy, because S tells where in its cell E lies. So the
memory is cut along two kinds of direction. *Driven* directions are those that E predicts best, and
a symbol of E is the cell that it predicts. *Own* directions are those that still differ between
episodes that meet in nearly the same E. They get cells of their own, however small their variance.

What invented autonomy remains is measured on surrogates that have none: E's prediction plus the
residual of a random other step.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh

from autonomy_gym._types import Floats, Ints
from autonomy_gym.estimation.environment import Environment
from autonomy_gym.estimation.geometry import (
    covariance,
    means,
    merge,
    nearest,
    small_cells,
    variance,
)
from autonomy_gym.estimation.labels import relabel

MAX_DRIVEN, MAX_OWN = 4, 8
# Added to the variance of every direction, so that faint ones don't count. A unit's variance is 1.
FAINT_DRIVEN, FAINT_OWN = 0.01, 0.2
# The shares of a direction's variance that E may leave unexplained.
MOST_FOR_DRIVEN, LEAST_FOR_OWN = 0.5, 0.3
# The shares of the variance that may lie within cells.
DRIVEN_TOLERANCE, OWN_TOLERANCE = 0.002, 0.12
N_SURROGATES = 2


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Every memory along the own and then the driven directions, and E's prediction of each S'."""

    points: Floats
    n_own: int
    prediction: Floats
    residual: Floats

    @classmethod
    def of(cls, points: Floats, env: Environment) -> Self | None:
        """None if E drives no direction."""
        target = points[env.samples.after]
        prediction = env.predict(target)
        driven = _driven_directions(target, target - prediction)[:, : env.features.shape[1]]
        if driven.size == 0:
            return None
        own = _own_directions(target, target - prediction, env)
        directions = np.hstack([own, driven]).astype(np.float32)
        target, prediction = target @ directions, prediction @ directions
        # One model serves all directions, so it overfits those that E says little about.
        slopes = (target * prediction).sum(axis=0) / (prediction**2).sum(axis=0).clip(min=1e-12)
        prediction *= slopes.clip(0, 1)
        return cls(points @ directions, own.shape[1], prediction, target - prediction)

    def cut(self, limit: int, rng: np.random.Generator) -> tuple[Ints, Ints, list[Ints]]:
        """Up to `limit` cells: of each memory, as each E predicts, and of the surrogates."""
        own, driven = slice(self.n_own), slice(self.n_own, None)
        factors = []
        if self.n_own and limit >= 4:
            factors.append((own, self._cells(own, max(limit // 4, 2), OWN_TOLERANCE, rng)))
            # Where the driven cells are many, each is visited by few episodes, and names them.
            limit //= max(len(factors[0][1]), 4 if limit > 8 else 2)
        factors.append((driven, self._cells(driven, limit, DRIVEN_TOLERANCE, rng)))

        def encode(rows: Floats) -> Ints:
            labels = np.zeros(len(rows), dtype=int)
            for columns, centers in factors:
                labels = labels * len(centers) + nearest(rows[:, columns], centers)
            return relabel(labels)

        surrogates = [self.prediction + rng.permutation(self.residual) for _ in range(N_SURROGATES)]
        return encode(self.points), encode(self.prediction), [*map(encode, surrogates)]

    def _cells(
        self, columns: slice, limit: int, tolerance: float, rng: np.random.Generator
    ) -> Floats:
        points = np.ascontiguousarray(self.points[:, columns])
        return means(points, merge(points, small_cells(points, limit + 8, rng), limit, tolerance))


def _driven_directions(target: Floats, residual: Floats) -> Floats:
    faint = FAINT_DRIVEN * np.eye(target.shape[1])
    shares, axes = eigh(covariance(residual) + faint, covariance(target) + faint)
    directions: Floats = (axes * (1 - shares))[:, shares < MOST_FOR_DRIVEN][:, :MAX_DRIVEN]
    return directions


def _own_directions(target: Floats, residual: Floats, env: Environment) -> Floats:
    faint = FAINT_OWN * np.eye(target.shape[1])
    shares, axes = eigh(covariance(residual), covariance(target) + faint)
    axes = axes[:, shares > LEAST_FOR_OWN][:, -MAX_OWN:]
    # The model's misfit is a function of E too, so it vanishes between nearly equal states.
    left, right = env.closest_pairs(max(len(target) // 30, 30))
    differences = [(rows[left] - rows[right]) @ axes for rows in (target, residual)]
    shares, turns = np.linalg.eigh(covariance(min(differences, key=variance)) / 2)
    directions: Floats = (axes @ turns * shares)[:, shares > LEAST_FOR_OWN]
    return directions
