"""Labels: whole numbers from 0 up, with none skipped, that stand for distinct values."""

import numpy as np

from autonomy_gym._types import Array, Ints


def relabel(values: Ints) -> Ints:
    """Number the distinct whole numbers in ascending order."""
    if values.min() < 0 or values.max() > 16 * len(values):
        return np.unique(values, return_inverse=True)[1]
    return (np.cumsum(np.bincount(values) > 0) - 1)[values]


def combine(first: Ints, *others: Ints) -> Ints:
    """Label the distinct tuples of several columns of labels."""
    labels = relabel(first)
    for other in others:
        labels = relabel(labels * count(other) + other)
    return labels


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
