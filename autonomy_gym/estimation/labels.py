"""Labels: whole numbers from 0 up, with none skipped, that stand for distinct values."""

import numpy as np

from autonomy_gym._utils.types import Array, Ints
from autonomy_gym.information.joint import number_pairs


def relabel(values: Ints) -> Ints:
    """Close the gaps among small whole numbers, and keep their order."""
    return (np.cumsum(np.bincount(values) > 0) - 1)[values]


def combine(first: Ints, second: Ints, *others: Ints) -> Ints:
    """Label the distinct tuples of several columns of labels."""
    labels = number_pairs(first.astype(np.int64, copy=False), second.astype(np.int64, copy=False))[
        0
    ]
    return combine(labels, *others) if others else labels


def label_rows(rows: Array) -> Ints:
    """Label the distinct rows of a matrix."""
    if rows.shape[1] <= 1:
        return np.unique(rows.sum(axis=1), return_inverse=True)[1]
    # Rows are compared as bytes, in which -0.0 differs from 0.0 until 0 is added.
    rows = np.ascontiguousarray(rows + rows.dtype.type(0))
    return np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1]


def count(labels: Ints) -> int:
    return int(labels.max()) + 1


def singleton_share(labels: Ints) -> float:
    """The share of samples whose label occurs once: Good's estimate of the mass not yet seen."""
    return int(np.count_nonzero(np.bincount(labels) == 1)) / len(labels)


def count_elsewhere(labels: Ints, group: Ints) -> Ints:
    """For each sample, how often its label occurs in the other groups."""
    in_group = combine(labels, group)
    return np.bincount(labels)[labels] - np.bincount(in_group)[in_group]


def recurring_share(labels: Ints, group: Ints) -> float:
    """The share of samples whose label occurs in another group too."""
    return float(np.mean(count_elsewhere(labels, group) > 0))
