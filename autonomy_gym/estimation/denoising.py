"""The part of a memory that takes part in its dynamics.

A direction of memory matters if (S, E) predicts it in S', or if (S', E) tells what it was in S. Any
other direction is noise, which adds nothing to a measure and would only use up clusters. Directions
are found by canonical correlation, and count where that exceeds the largest that independent data
would show (the edge of Wachter's distribution).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.geometry import MAX_FITTED, covariance, scatter_between
from autonomy_gym.estimation.labels import combine, count

# The weight of a unit that shows no structure of its own.
DAMPING = 0.15


def structure(earlier: Floats, later: Floats) -> Floats:
    """How far each centered column is from white Gaussian noise, on the scale of a correlation."""
    squares = later * later
    variances = squares.mean(axis=0).clip(min=1e-12)
    persistence = np.einsum("ij,ij->j", earlier, later) / len(later) / variances
    kurtosis = np.einsum("ij,ij->j", squares, squares) / len(later) / variances**2 - 3
    evidence: Floats = np.maximum(np.abs(persistence), np.abs(kurtosis) / 4)
    return evidence


def unit_weights(
    points: Floats, before: Ints, env_features: Floats, rng: np.random.Generator
) -> Floats:
    """Weights that keep standardized units that look like noise from drowning the others."""
    rows = rng.permutation(len(before))[:MAX_FITTED]
    later = points[before[rows] + 1]
    response = np.abs(env_features[rows].T @ later).max(axis=0, initial=0) / len(rows)
    sigmas = np.maximum(structure(points[before[rows]], later), response) * np.sqrt(len(rows))
    return np.where(sigmas > 4.5, 1, DAMPING).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Dynamics:
    """What a direction of memory may depend on: the memory a step away, and E."""

    points: Floats
    """Principal components of every memory."""
    before: Ints
    env_features: Floats
    env_cells: Ints
    """A few coarse classes of E. The memory may act in a different way in each."""

    def dependent_part(self, values: Floats, cells: Ints) -> Floats:
        """Keep, of `values` for every memory, the directions that are not noise.

        `cells` labels every memory, which lets the dependence be nonlinear.
        """
        variances, axes = np.linalg.eigh(covariance(values))
        is_wide = variances > 1e-6 * variances.sum()
        axes, spreads = axes[:, is_wide], np.sqrt(variances[is_wide])
        white = values @ (axes / spreads).astype(np.float32)

        strength = np.zeros((len(spreads), len(spreads)))
        after = self.before + 1
        for target, source in ((after, self.before), (self.before, after)):
            strength += self._strength(white[target], self.points[source], cells[source])
        strengths, directions = np.linalg.eigh(strength)
        # Each regression errs a little, toward directions that no other one finds.
        kept = directions[:, strengths > max(0.02, 0.04 * strengths.max(initial=0))]
        part: Floats = white @ (kept @ kept.T * spreads @ axes.T).astype(np.float32)
        return part

    def _strength(self, target: Floats, source: Floats, cells: Ints) -> Floats:
        """The significant squared canonical correlations, as a matrix over the target's axes."""
        n, width = target.shape
        target = target - target.mean(axis=0)
        variances, axes = np.linalg.eigh(covariance(target))
        whitener = axes / np.sqrt(variances.clip(min=0.05))
        strength = np.zeros((width, width))
        for explained, n_features in self._regressions(target, source, cells):
            p, q = (min((np.sqrt(size) + 1.5) ** 2 / n, 1) for size in (n_features, width))
            if p + q >= 1:
                continue
            edge = (np.sqrt(p * (1 - q)) + np.sqrt(q * (1 - p))) ** 2
            correlations, directions = np.linalg.eigh(whitener.T @ explained @ whitener / n)
            is_real = correlations > edge
            found = axes @ directions[:, is_real]
            strength += found * (correlations[is_real] - p) / (1 - p) @ found.T
        return strength

    def _regressions(
        self, target: Floats, source: Floats, cells: Ints
    ) -> Iterator[tuple[Floats, int]]:
        """For several models, the scatter that they explain and how many features they use."""
        features = np.hstack([source, self.env_features[:, : len(target) // 8]])
        yield _explained(target, features), features.shape[1]

        n_classes = count(self.env_cells)
        if n_classes > 1:
            features = source[:, : len(target) // (4 * n_classes)]
            features = np.column_stack([np.ones(len(target), np.float32), features])
            classes = (self.env_cells == label for label in range(n_classes))
            scatters = [_explained(target[rows], features[rows]) for rows in classes]
            yield np.sum(scatters, axis=0), n_classes * features.shape[1]

        contexts = combine(cells, self.env_cells)
        yield scatter_between(target, contexts), count(contexts)


def _explained(target: Floats, features: Floats) -> Floats:
    gram, cross = (features.T @ features).astype(float), (features.T @ target).astype(float)
    gram[np.diag_indices_from(gram)] *= 1 + 1e-4
    gram[np.diag_indices_from(gram)] += 1e-9
    scatter: Floats = cross.T @ np.linalg.solve(gram, cross)
    return scatter
