"""Labels: whole numbers from 0 up, with none skipped, that stand for distinct values."""

from collections.abc import Hashable
from math import ceil, prod

import numpy as np

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.information.joint import number_pairs

MAX_INDICATORS = 32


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
    """Number the distinct entries along the first axis, in order of appearance."""
    if rows.dtype.names:
        return combine(np.zeros(len(rows), int), *(label_rows(rows[k]) for k in rows.dtype.names))
    rows = rows.reshape(len(rows), prod(rows.shape[1:]))
    if rows.dtype.hasobject:
        numbers: dict[Hashable, int] = {}
        keys = map(tuple, rows.tolist())
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)
    # Rows are compared as bytes, in which -0.0 differs from 0.0 until 0 is added.
    raw = np.ascontiguousarray(rows + 0 if rows.dtype.kind in "fc" else rows).view(np.uint8)
    words = np.zeros((len(raw), ceil(raw.shape[1] / 8)), np.int64)
    words.view(np.uint8)[:, : raw.shape[1]] = raw
    return number_pairs(*_hash_rows(words))[0]


@kernel
def _hash_rows(words: Ints) -> tuple[Ints, Ints]:
    """128 bits for each row, so that no two rows of any recording collide by chance."""
    first, second = np.zeros(len(words), np.int64), np.zeros(len(words), np.int64)
    for i in range(len(words)):
        a = b = 0
        for word in words[i]:
            a, b = (a + word + 1) * 0x2545F4914F6CDD1D, (b ^ word) * 0x5851F42D4C957F2D + a
            a, b = a ^ (a >> 29 & 0x7FFFFFFFF), b ^ (b >> 32 & 0xFFFFFFFF)
        first[i], second[i] = a, b
    return first, second


def first_of_each(labels: Ints) -> Ints:
    """The index at which each label first occurs."""
    firsts = np.full(count(labels), len(labels))
    np.minimum.at(firsts, labels, np.arange(len(labels)))
    return firsts


def distinct(rows: Array) -> tuple[Ints, Ints]:
    """Where each distinct row first occurs, and which of them each row is."""
    labels = label_rows(rows)
    return first_of_each(labels), labels


def indicators(labels: Ints) -> Floats:
    """A column for each of the commonest labels."""
    commonest = np.argsort(-np.bincount(labels), kind="stable")[:MAX_INDICATORS]
    columns: Floats = (labels[:, None] == commonest).astype(np.float32)
    return columns


def count(labels: Ints) -> int:
    return int(labels.max()) + 1


def singleton_share(labels: Ints) -> float:
    """The share of samples whose label occurs once: Good's estimate of the mass not yet seen."""
    return int(np.count_nonzero(np.bincount(labels) == 1)) / len(labels)


@kernel
def count_elsewhere(labels: Ints, group: Ints) -> Ints:
    """For each sample, how often its label occurs in the other groups."""
    in_group = number_pairs(labels, group)[0]
    return np.bincount(labels)[labels] - np.bincount(in_group)[in_group]


def recurring_share(labels: Ints, group: Ints) -> float:
    """The share of samples whose label occurs in another group too."""
    return float(np.mean(count_elsewhere(labels.astype(np.int64), group) > 0))
