"""A decision tree that splits environment states for as long as that helps to predict S'.

A split may tell about S' alone, or about S' given S: the measures need both. It is kept only if it
helps on held-out episodes. Otherwise a slowly changing E would name the episode, and so explain
away a memory that has nothing to do with it.
"""

from collections import deque

import numpy as np
from scipy.linalg import eigh
from scipy.special import digamma

from autonomy_gym._jit import kernel
from autonomy_gym._types import Bools, Floats, Ints
from autonomy_gym.estimation.dependence import held_out_gain
from autonomy_gym.estimation.geometry import covariance, scatter_between
from autonomy_gym.estimation.labels import combine, count

MAX_LEAVES = 64
MIN_LEAF = 4
# In standard errors of the held-out gain.
SIGNIFICANT = 2.0


def grow(leaves: Ints, features: Floats, after: Ints, before: Ints, group: Ints) -> Ints:
    """Split the given leaves by thresholds on the features, and return each sample's leaf."""
    leaves, n_leaves = leaves.copy(), count(leaves)
    # Unlike n ln n, this makes a useless split's expected gain 0.
    sizes = np.arange(len(leaves) + 1)
    steps = np.diff(sizes * digamma(sizes.clip(min=1)))

    pending = deque(np.flatnonzero(leaves == leaf) for leaf in range(n_leaves))
    while pending and n_leaves < MAX_LEAVES:
        rows = pending.popleft()
        outcome, given = after[rows], before[rows]
        if len(rows) < 2 * MIN_LEAF or outcome.min() == outcome.max():
            continue
        labels = np.array([outcome, given, combine(outcome, given)])
        oblique = _discriminants(features[rows], labels, group[rows] % 2 == 1)
        values = np.ascontiguousarray(np.hstack([features[rows], oblique]).T, dtype=np.float32)
        feature, threshold = _best_split(
            values, values.argsort(axis=1), labels, labels.max() + 1, steps
        )
        side = (values[feature] > threshold).astype(int)
        if feature >= 0 and _helps(side, outcome, given, group[rows], count(group)):
            leaves[rows[side == 1]] = n_leaves
            n_leaves += 1
            pending += [rows[side == 0], rows[side == 1]]
    return leaves


def _discriminants(features: Floats, labels: Ints, is_odd: Bools) -> Floats:
    """Each sample along the direction that best separates outcomes, for splits across the axes.

    The direction comes from the other half of the episodes, so that it can't be fitted to noise.
    """
    width = features.shape[1]
    if width < 2 or min(is_odd.sum(), (~is_odd).sum()) < MIN_LEAF * width:
        return features[:, :0]
    points = features - features.mean(axis=0)
    spread = covariance(points) + 1e-4 * np.eye(width)

    def between(rows: Bools) -> Floats:
        half = points[rows] - points[rows].mean(axis=0)
        outcome, given, pair = (scatter_between(half, row) for row in labels[:, rows])
        scatter: Floats = outcome + pair - given
        return scatter

    for_even, for_odd = (eigh(between(rows), spread)[1][:, -1] for rows in (is_odd, ~is_odd))
    for_odd *= np.sign(for_odd @ spread @ for_even)
    return np.where(is_odd, points @ for_odd, points @ for_even)[:, None]


def _helps(side: Ints, outcome: Ints, given: Ints, group: Ints, n_groups: int) -> bool:
    gains = np.zeros(len(side))
    for context in (0 * side, given):
        gains += held_out_gain(outcome, [context, combine(context, side)], group)[0]
        # Counting the same samples twice sharpens a prediction, with or without a split.
        gains -= held_out_gain(outcome, [context, context], group)[0]
    totals = np.bincount(group, gains, n_groups)
    return bool(totals.sum() > 1 + SIGNIFICANT * totals.std(ddof=1) * np.sqrt(n_groups))


@kernel
def _best_split(
    values: Floats, orders: Ints, labels: Ints, n_labels: int, steps: Floats
) -> tuple[int, float]:
    """The feature and threshold that most lower H(S') + H(S' | S), or feature −1.

    The rows of `labels` are S', S and the pair. `steps[n]` is what a count adds to its term of an
    entropy as it grows from n to n + 1.
    """
    n_features, n = values.shape
    totals = np.zeros((3, n_labels), np.int64)
    for i in range(n):
        for row in range(3):
            totals[row, labels[row, i]] += 1

    best_feature, best_threshold, best_gain = -1, 0.0, 0.0
    for feature in range(n_features):
        moved = np.zeros((3, n_labels), np.int64)
        gain = 0.0
        for rank in range(n - MIN_LEAF):
            i = orders[feature, rank]
            gain -= steps[rank] - steps[n - rank - 1]
            for row in range(3):
                label = labels[row, i]
                change = (
                    steps[moved[row, label]] - steps[totals[row, label] - moved[row, label] - 1]
                )
                gain += -change if row == 1 else change
                moved[row, label] += 1
            is_between = values[feature, i] < values[feature, orders[feature, rank + 1]]
            if gain > best_gain and is_between and rank + 1 >= MIN_LEAF:
                best_feature, best_threshold, best_gain = feature, float(values[feature, i]), gain
    return best_feature, best_threshold
