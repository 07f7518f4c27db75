"""A joint table of one target and two sources, stored as its support."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from autonomy_gym._jit import subroutine
from autonomy_gym._types import Floats, Ints

FORMS = "a 3-D array, a 3-D scipy.sparse.coo_array or a dict keyed by (target, source_1, source_2)"
# Heavier masses are scaled down, so that their sum cannot overflow.
MAX_MASS = 1e290


class JointTable(NamedTuple):
    """Distinct triples of integer labels, each with a positive mass: a count or a probability."""

    target: Ints
    source_1: Ints
    source_2: Ints
    masses: Floats

    @classmethod
    def from_columns(cls, target: Any, source_1: Any, source_2: Any, weights: Any = None) -> Self:
        """Tabulate samples, with a weight of 1 each by default. Repeated triples are summed."""
        columns = [np.asarray(column) for column in (target, source_1, source_2)]
        masses = np.ones(columns[0].shape) if weights is None else _as_masses(weights)
        if masses.ndim != 1 or any(column.shape != masses.shape for column in columns):
            shapes = ", ".join(str(array.shape) for array in (*columns, masses))
            raise ValueError(
                f"target, source_1, source_2 and weights must be 1-D and of one length, "
                f"got shapes {shapes}."
            )
        if len(masses) and any(column.dtype.kind not in "biu" for column in columns):
            raise ValueError("target, source_1 and source_2 must hold integer labels.")
        return cls(*_sum_repeats(np.array(columns, dtype=np.int64), masses))


def as_table(joint: Any) -> JointTable:
    """Read `joint[target, source_1, source_2]` in any of its public forms."""
    if isinstance(joint, JointTable):
        return joint
    if hasattr(joint, "tocoo"):
        _check_three_axes(joint.shape)
        entries = joint.tocoo()
        return JointTable.from_columns(*entries.coords, weights=entries.data)  # type: ignore[misc]
    if isinstance(joint, Mapping):
        return _from_mapping(joint)
    if np.ndim(joint) == 0:
        raise ValueError(f"joint must be {FORMS}, got {type(joint).__name__}.")
    dense = np.asarray(joint)
    _check_three_axes(dense.shape)
    support = np.nonzero(dense != 0)
    return JointTable.from_columns(*support, weights=dense[support])


def _check_three_axes(shape: tuple[int, ...]) -> None:
    if len(shape) != 3:
        raise ValueError(f"joint must have the axes (target, source_1, source_2), got {shape}.")


def _from_mapping(joint: Mapping[Any, Any]) -> JointTable:
    for key in joint:
        if not isinstance(key, tuple) or len(key) != 3:
            raise ValueError(
                f"Each key of joint must be a tuple (target, source_1, source_2), got {key!r}."
            )
    columns = []
    for axis in range(3):
        codes: dict[Hashable, int] = {}
        columns.append([codes.setdefault(key[axis], len(codes)) for key in joint])
    return JointTable.from_columns(*columns, weights=list(joint.values()))


def _as_masses(values: Any) -> Floats:
    masses = np.asarray(values)
    if masses.dtype.kind not in "biufO":
        raise ValueError(f"joint must hold probabilities or counts, got dtype {masses.dtype}.")
    try:
        return np.array(masses, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"joint must hold probabilities or counts: {error}.") from None


def _sum_repeats(labels: Ints, weights: Floats) -> tuple[Ints, Ints, Ints, Floats]:
    least, most = (weights.min(), weights.max()) if len(weights) else (0.0, 0.0)
    if not 0 <= least <= most < np.inf:
        raise ValueError(
            "joint has a negative, infinite or NaN mass. Pass probabilities or counts."
        )
    if most == 0:
        raise ValueError("joint is empty or all zero. Pass at least one positive mass.")
    if least == 0:
        labels, weights = labels.compress(weights > 0, axis=1), weights[weights > 0]
    if most > MAX_MASS:
        weights = weights / most
    triples, count = number_pairs(number_pairs(labels[0], labels[1])[0], labels[2])
    if count < len(weights):
        sample = np.empty(count, np.int64)
        sample[triples] = np.arange(len(triples))
        labels, weights = labels.take(sample, axis=1), np.bincount(triples, weights)
    return labels[0], labels[1], labels[2], weights


def number_pairs(first: Ints, second: Ints) -> tuple[Ints, int]:
    """Number the distinct pairs of two int64 arrays from 0 in order of appearance, and count them."""
    numbers = np.empty(len(first), np.int64)
    slots = np.zeros(2 << len(first).bit_length(), np.int64)
    return numbers, _number_by_hashing(first, second, slots, numbers)


@subroutine
def _number_by_hashing(first: Ints, second: Ints, slots: Ints, numbers: Ints) -> int:
    """Each slot is empty, or holds 1 plus the index at which some pair first appeared."""
    count, mask = 0, len(slots) - 1
    for i in range(len(first)):
        mixed = first[i] * 0x2545F4914F6CDD1D + second[i]
        mixed = (mixed ^ (mixed >> 32)) * 0x5851F42D4C957F2D
        slot = (mixed ^ (mixed >> 32)) & mask
        seen = slots[slot] - 1
        while seen >= 0 and (first[seen] != first[i] or second[seen] != second[i]):
            slot = (slot + 1) & mask
            seen = slots[slot] - 1
        if seen < 0:
            slots[slot], numbers[i] = i + 1, count
            count += 1
        else:
            numbers[i] = numbers[seen]
    return count
