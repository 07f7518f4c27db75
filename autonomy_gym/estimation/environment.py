"""Environment states as points, and what they predict."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.geometry import (
    MAX_FITTED,
    nearest,
    principal_components,
    small_cells,
    standardize,
    variance,
)
from autonomy_gym.estimation.labels import count, count_elsewhere, label_rows, recurring_share
from autonomy_gym.estimation.samples import Samples

# Up to this many distinct states are always used as they are.
FEW_STATES = 32
MAX_FEATURES, N_TELLING = 32, 8
# A squared distance, as a share of that between two random states.
NEAR = 0.12
N_CLASSES = 6
# Fine-grained floats are discrete states if this share of them comes back this often.
MOST, OFTEN = 0.9, 4
# If no more than this share of the distinct states come back, those are places of rest.
RESTING = 0.1
# That of a normal distribution is 3.
MAX_KURTOSIS = 6

MAX_PREDICTED_LABELS = 8
N_WAVES = 192
WAVE_DIMENSIONS = 6
N_FOLDS = 5
PENALTIES = (1e-6, 1e-4, 1e-2, 1.0)


@dataclass(frozen=True, eq=False)
class Environment:
    """Several descriptions of each sample's E. Each is computed when it is first needed."""

    samples: Samples
    rng: np.random.Generator

    @property
    def labels(self) -> Ints:
        return self.samples.env_labels

    @cached_property
    def recurs(self) -> bool:
        """Whether most states come back in other episodes. One that doesn't names its episode."""
        returns = count_elsewhere(self.labels, self.samples.group)
        if np.mean(returns > 0) <= 0.5:
            return False
        # A continuous state repeats too, where it comes to rest or a path is replayed.
        is_resting = len(np.unique(self.labels[returns > 0])) < RESTING * count(self.labels)
        is_replayed = np.mean(returns >= OFTEN) <= MOST
        return not any(
            (is_resting or (is_replayed and (column % 1).any()))
            and len(np.unique(column)) > FEW_STATES
            for column in self.samples.env.T
        )

    @cached_property
    def is_small(self) -> bool:
        return count(self.labels) <= FEW_STATES and self.recurs

    @cached_property
    def is_opaque(self) -> bool:
        """Whether E holds names, such as hashes, which neither recur nor have neighbors."""
        if self.recurs:
            return False
        whole = (column for column in self.samples.env.T if (column == column.round()).all())
        group = self.samples.group
        return any(recurring_share(label_rows(column[:, None]), group) <= 0.5 for column in whole)

    @cached_property
    def features(self) -> Floats:
        """Standardized numbers, with an indicator for each common value of a nominal column."""
        if self.is_small:
            return standardize(_indicators(self.labels))
        env, is_nominal = self.samples.env, self.samples.env_is_nominal
        nominal = [_indicators(label_rows(column[:, None])) for column in env.T[is_nominal]]
        numbers = [_without_long_tails(column)[:, None] for column in env.T[~is_nominal]]
        points = standardize(np.hstack([env[:, :0], *numbers, *nominal]))
        if points.shape[1] <= MAX_FEATURES:
            return points
        # Principal components alone would lose a flag among the many cells of a board.
        components = principal_components(points, MAX_FEATURES - N_TELLING, self.rng)
        return np.hstack([standardize(components), points[:, self._most_telling(points)]])

    def _most_telling(self, points: Floats) -> Ints:
        """The columns that correlate most with S'."""
        rows = self.rng.permutation(len(points))[:MAX_FITTED]
        after = self.samples.memory[self.samples.after[rows]]
        after = standardize(after if after.dtype.kind == "f" else _indicators(label_rows(after)))
        strengths = ((points[rows].T @ after) ** 2).sum(axis=1)
        return np.argsort(-strengths, kind="stable")[:N_TELLING]

    @cached_property
    def is_sparse(self) -> bool:
        """Whether no two episodes come near the same state, where they could be compared."""
        if self.recurs or self.features.size == 0:
            return False
        left, right = self.closest_pairs
        return variance(self.features[left] - self.features[right]) > NEAR * 2 * variance(
            self.features
        )

    @cached_property
    def classes(self) -> Ints:
        """A few coarse classes."""
        if self.is_small:
            return self.labels
        if self.features.size == 0:
            return 0 * self.labels
        return small_cells(self.features, N_CLASSES, self.rng)

    def predict(self, target: Floats) -> Floats:
        """Predict centered values from E, each by a smooth model fitted to other episodes."""
        features = np.hstack(
            [np.ones((len(target), 1), np.float32), self.features, self._waves(target)]
        )
        fold = self.samples.group % N_FOLDS
        rows = [np.flatnonzero(fold == index) for index in range(count(fold))]
        grams, crosses = [], []
        for indices in rows:
            part = features[indices].astype(float)
            grams.append(part.T @ part / len(target))
            crosses.append(part.T @ target[indices] / len(target))
        gram, cross = np.sum(grams, axis=0), np.sum(crosses, axis=0)

        # The intercept and the linear terms are penalized far less than the waves.
        scale = np.diag(np.where(np.arange(len(gram)) > self.features.shape[1], 1.0, 0.01))
        best, least_error = np.zeros_like(target), variance(target)
        for penalty in PENALTIES:
            prediction = np.empty_like(target)
            for indices, own_gram, own_cross in zip(rows, grams, crosses, strict=True):
                weights = np.linalg.solve(gram - own_gram + penalty * scale, cross - own_cross)
                prediction[indices] = features[indices] @ weights.astype(np.float32)
            error = variance(target - prediction)
            if error < least_error:
                best, least_error = prediction, error
        return best

    def predict_labels(self, labels: Ints) -> Floats:
        """For each of the commonest labels, its predicted lead over the best of the others."""
        indicators = _indicators(labels)[:, :MAX_PREDICTED_LABELS]
        shares = indicators.mean(axis=0)
        if len(shares) < 2 or self.features.shape[1] < 2:
            return indicators[:, :0]
        scores = self.predict(indicators - shares) + shares
        second, first = np.sort(scores, axis=1).T[-2:, :, None]
        leads: Floats = scores - np.where(scores == first, second, first)
        return leads

    def _waves(self, target: Floats) -> Floats:
        """Random Fourier features, of the directions of E that are most related to `target`."""
        points = self.features
        if points.shape[1] > WAVE_DIMENSIONS:
            axes, relations, _ = np.linalg.svd(points.T @ target, full_matrices=False)
            is_related = relations[:WAVE_DIMENSIONS] > 0.15 * relations[0]
            points = standardize(points @ axes[:, :WAVE_DIMENSIONS][:, is_related])
        n_waves = min(N_WAVES, len(points) // 4)
        frequencies = self.rng.standard_normal((points.shape[1], n_waves))
        frequencies *= np.geomspace(0.6, 2, n_waves) / np.sqrt(max(points.shape[1], 1))
        phases = self.rng.uniform(0, 2 * np.pi, n_waves)
        waves = np.cos(points @ frequencies.astype(np.float32) + phases.astype(np.float32))
        return waves * np.float32(1 / np.sqrt(n_waves))

    @cached_property
    def closest_pairs(self) -> tuple[Ints, Ints]:
        """Samples from different episodes whose states are nearest to each other."""
        is_odd = self.samples.group % 2 == 1
        left, right = (
            self.rng.permutation(np.flatnonzero(side))[:2000] for side in (is_odd, ~is_odd)
        )
        right = right[nearest(self.features[left], self.features[right])]
        distances = ((self.features[left] - self.features[right]) ** 2).sum(axis=1)
        closest = np.argsort(distances)[: max(len(self.samples) // 20, 30)]
        return left[closest], right[closest]


def _without_long_tails(column: Floats) -> Floats:
    """The column, or the normal scores of its ranks if a few of its values dwarf the others."""
    values = np.unique(column)
    squares = (values - values.mean()) ** 2
    if np.mean(squares**2) <= MAX_KURTOSIS * squares.mean() ** 2:
        return column
    scores: Floats = ndtri((values.searchsorted(column) + 0.5) / len(values))
    return scores


def _indicators(labels: Ints) -> Floats:
    commonest = np.argsort(-np.bincount(labels), kind="stable")[:FEW_STATES]
    indicators: Floats = (labels[:, None] == commonest).astype(np.float32)
    return indicators
