"""A joint table of one target and two sources, stored as its support."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from autonomy_gym._utils.jit import kernel
from autonomy_gym._utils.types import Floats, Ints, SparseArray

FORMS = "a 3-D array, a 3-D scipy.sparse.coo_array or a dict keyed by (target, source_1, source_2)"
# Heavier masses are scaled down, so that their sum cannot overflow.
MAX_MASS = 2.0**500


class JointTable(NamedTuple):
    """Distinct triples of integer labels, each with a positive mass: a count or a probability."""

    target: Ints
    source_1: Ints
    source_2: Ints
    masses: Floats

    @classmethod
    def from_columns(
        cls,
        target: ArrayLike,
        source_1: ArrayLike,
        source_2: ArrayLike,
        weights: ArrayLike | None = None,
    ) -> Self:
        """Tabulate samples, with a weight of 1 each by default. Repeated triples are summed."""
        t, x, y = np.asarray(target), np.asarray(source_1), np.asarray(source_2)
        masses = np.ones(t.shape) if weights is None else _as_masses(weights)
        if t.ndim != 1 or not t.shape == x.shape == y.shape == masses.shape:
            raise ValueError(
                "target, source_1, source_2 and weights must be 1-D and of one length, "
                f"got shapes {t.shape}, {x.shape}, {y.shape} and {masses.shape}."
            )
        if len(t) and not {t.dtype.kind, x.dtype.kind, y.dtype.kind} <= {"b", "i", "u"}:
            raise ValueError("target, source_1 and source_2 must hold integer labels.")

        # The kernel works in these copies.
        t, x, y = t.astype(np.int64), x.astype(np.int64), y.astype(np.int64)
        count = _sum_repeats(t, x, y, masses)
        if count < 0:
            raise ValueError(
                "joint has a negative, infinite or NaN mass. Pass probabilities or counts."
            )
        if count == 0:
            raise ValueError("joint is empty or all zero. Pass at least one positive mass.")
        if count < len(masses):
            t, x, y = t[:count].copy(), x[:count].copy(), y[:count].copy()
            masses = masses[:count].copy()
        return cls(t, x, y, masses)


JointLike: TypeAlias = ArrayLike | SparseArray | Mapping[Any, float] | JointTable


def as_table(joint: JointLike) -> JointTable:
    """Read `joint[target, source_1, source_2]` in any of its public forms."""
    if isinstance(joint, JointTable):
        return joint
    if hasattr(joint, "tocoo"):
        entries = joint.tocoo()
        _check_three_axes(entries.shape)
        t, x, y = entries.coords
        return JointTable.from_columns(t, x, y, entries.data)
    if isinstance(joint, Mapping):
        return _from_mapping(joint)
    try:
        dense = np.asarray(joint)
    except ValueError:
        raise ValueError(f"joint must be {FORMS}, but its rows differ in length.") from None
    if dense.ndim == 0:
        raise ValueError(f"joint must be {FORMS}, got {type(joint).__name__}.")
    _check_three_axes(dense.shape)
    t, x, y = np.nonzero(dense != 0)
    return JointTable.from_columns(t, x, y, dense[t, x, y])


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
    return JointTable.from_columns(columns[0], columns[1], columns[2], list(joint.values()))


def _as_masses(values: Any) -> Floats:
    masses = np.asarray(values)
    if masses.ndim != 1:
        raise ValueError("joint must hold probabilities or counts, one number for each triple.")
    if masses.dtype.kind not in "biufO":
        raise ValueError(f"joint must hold probabilities or counts, got dtype {masses.dtype}.")
    try:
        return np.array(masses, dtype=float)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"joint must hold probabilities or counts: {error}.") from None


@kernel
def _sum_repeats(target: Ints, x: Ints, y: Ints, masses: Floats) -> int:
    """Move the distinct triples of positive mass to the front. Count them, or return -1."""
    scale = 1.0
    for i in range(len(masses)):
        if not 0 <= masses[i] < np.inf:
            return -1
        if masses[i] > MAX_MASS:
            scale = 1 / MAX_MASS
    triples, n_triples = number_pairs(number_pairs(target, x)[0], y)
    sums = np.zeros(n_triples, np.float64)
    for i in range(len(masses)):
        sums[triples[i]] += scale * masses[i]
    count = 0
    for i in range(len(masses)):
        if sums[triples[i]] > 0:
            target[count], x[count], y[count] = target[i], x[i], y[i]
            masses[count], sums[triples[i]] = sums[triples[i]], 0.0
            count += 1
    return count


@kernel
def number_pairs(first: Ints, second: Ints) -> tuple[Ints, int]:
    """Number the distinct pairs of two int64 arrays in order of appearance, and count them."""
    n_slots = 4
    while n_slots < 3 * len(first):
        n_slots *= 2
    # Labels that are small enough get a slot each, in order, which is kind to the cache.
    first_bits = second_bits = 0
    for i in range(len(first)):
        first_bits, second_bits = first_bits | first[i], second_bits | second[i]
    is_small = (first_bits | second_bits) >= 0 and (first_bits + 1.0) * (
        second_bits + 1.0
    ) <= n_slots
    # A hash table. Each slot is 0, or 1 plus the index at which some pair first appeared.
    slots, numbers = np.zeros(n_slots, np.int64), np.zeros(len(first), np.int64)
    count = 0
    for i in range(len(first)):
        if is_small:
            slot = first[i] * (second_bits + 1) + second[i]
        else:
            mixed = first[i] * 0x2545F4914F6CDD1D + second[i]
            mixed = (mixed ^ (mixed >> 32)) * 0x5851F42D4C957F2D
            slot = (mixed ^ (mixed >> 32)) & (n_slots - 1)
        seen = slots[slot] - 1
        while seen >= 0 and (first[seen] != first[i] or second[seen] != second[i]):
            slot = (slot + 1) & (n_slots - 1)
            seen = slots[slot] - 1
        if seen < 0:
            slots[slot], numbers[i] = i + 1, count
            count += 1
        else:
            numbers[i] = numbers[seen]
    return numbers, count
