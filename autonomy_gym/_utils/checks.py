"""Argument checks whose errors name the argument and say what to pass."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

Choice = TypeVar("Choice")

# Wide enough for probabilities that were computed in single precision.
ROW_SUM_TOLERANCE = 1e-6


def check_probability(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a probability between 0 and 1, got {value!r}.")
    return float(value)


def check_number(name: str, value: Any, *, minimum: float = -np.inf) -> float:
    if not (isinstance(value, Real) and np.isfinite(float(value)) and float(value) >= minimum):
        bound = f" of at least {minimum:g}" if np.isfinite(minimum) else ""
        raise ValueError(f"{name} must be a finite number{bound}, got {value!r}.")
    return float(value)


def check_integer(name: str, value: Any, *, minimum: int = 1, maximum: int | None = None) -> int:
    """Accept whole numbers, also written as floats such as `1e4`."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")
    if maximum is not None and value > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, got {int(value):,}.")
    return int(value)


def check_choice(name: str, value: Choice, choices: Collection[Choice]) -> Choice:
    if value not in list(choices):
        listed = ", ".join(repr(choice) for choice in choices)
        raise ValueError(f"{name} must be one of {listed}, got {value!r}.")
    return value


def check_distributions(name: str, rows: Any) -> None:
    """Require the last axis of a dense array, or each row of a CSR array, to be a distribution."""
    if isinstance(rows, np.ndarray):
        has_bad_entry = np.asarray(~(rows >= 0).all(axis=-1))
        sums = rows.sum(axis=-1, dtype=float)
    else:
        has_bad_entry = np.zeros(rows.shape[0], dtype=bool)
        bad_entries = np.flatnonzero(~(rows.data >= 0))
        has_bad_entry[np.searchsorted(rows.indptr, bad_entries, side="right") - 1] = True
        sums = rows @ np.ones(rows.shape[1])

    is_wrong = has_bad_entry | ~(np.abs(sums - 1) <= ROW_SUM_TOLERANCE)
    if not is_wrong.any():
        return
    index = np.unravel_index(np.argmax(is_wrong), np.shape(is_wrong))
    row = f"row {', '.join(map(str, index))} of {name}" if index else name
    if has_bad_entry[index]:
        raise ValueError(f"{row} has a negative or NaN entry. Pass probabilities.")
    raise ValueError(f"{row} sums to {sums[index]:.9g}, not 1. Pass probabilities.")
