"""A decision tree that splits environment states for as long as that helps to predict S'.

A split may tell about S' alone, or about S' given S: the measures need both. It is kept only if it
helps on held-out episodes. Otherwise a slowly changing E would name the episode, and so explain
away a memory that has nothing to do with it.
"""

from collections import deque

import numpy as np
from scipy.special import digamma

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.dependence import held_out_gain
from autonomy_gym.estimation.labels import combine, count

MAX_LEAVES = 64
MIN_LEAF = 4
# In standard errors of the held-out gain.
SIGNIFICANT = 2.0


def grow(leaves: Ints, features: Floats, after: Ints, before: Ints, group: Ints) -> Ints:
    """Split the given leaves by thresholds on the features, and return each sample's leaf."""
    leaves, n_leaves = leaves.copy(), count(leaves)
    n_given = n_leaves
    pending = deque(np.flatnonzero(leaves == leaf) for leaf in range(n_leaves))
    while pending and n_leaves < MAX_LEAVES:
        rows = pending.popleft()
        outcome, given = after[rows], before[rows]
        if len(rows) < 2 * MIN_LEAF or outcome.min() == outcome.max():
            continue
        labels = np.array([outcome, given, combine(outcome, given)])
        heights = _heights_above_split(features[rows], labels)
        side = (heights > 0).astype(int)
        # The threshold was chosen on all samples, so a first split must also pay for that choice.
        price = 1.0 if n_leaves > n_given else 1.5 * np.log2(features[rows].size + 1)
        if side.any() and _sure_gain(side, outcome, given, group[rows], count(group)) > price:
            leaves[rows[side == 1]] = n_leaves
            n_leaves += 1
            pending += [rows[side == 0], rows[side == 1]]
    return leaves


def _heights_above_split(features: Floats, labels: Ints) -> Floats:
    """The best feature less its best threshold, or zeros if no split gains anything."""
    values = np.ascontiguousarray(features.T, dtype=np.float32)
    # Unlike n ln n, this makes a useless split's expected gain 0.
    sizes = np.arange(len(features) + 1)
    steps = np.diff(sizes * digamma(sizes.clip(min=1)))
    orders, labels = values.argsort(axis=1), np.ascontiguousarray(labels)
    feature, threshold = _best_split(values, orders, labels, labels.max() + 1, steps)
    heights: Floats = (values[feature] - np.float64(threshold)) * (feature >= 0)
    return heights


def _sure_gain(side: Ints, outcome: Ints, given: Ints, group: Ints, n_groups: int) -> float:
    """A lower confidence bound on the bits that a split saves on held-out samples."""
    gains = np.zeros(len(side))
    for context in (0 * side, given):
        gains += held_out_gain(outcome, [context, combine(context, side)], group)[0]
        # Counting the same samples twice sharpens a prediction, with or without a split.
        gains -= held_out_gain(outcome, [context, context], group)[0]
    totals = np.bincount(group, gains, n_groups)
    return float(totals.sum() - SIGNIFICANT * totals.std(ddof=1) * np.sqrt(n_groups))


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
            low, high = values[feature, i], values[feature, orders[feature, rank + 1]]
            if gain > best_gain and low < high and rank + 1 >= MIN_LEAF:
                best_feature, best_threshold, best_gain = feature, 0.5 * low + 0.5 * high, gain
    return best_feature, best_threshold
