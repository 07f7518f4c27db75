"""A number for a state of any kind, which is the same in every process and in every run."""

import dataclasses
import hashlib
from collections import deque
from collections.abc import Mapping, Set
from enum import Enum
from functools import lru_cache
from math import isnan
from numbers import Integral, Real
from typing import Any

import numpy as np

# A larger array is read as bytes, which is faster than number by number.
LARGEST_SPELLED_ARRAY = 32
LARGEST_EXACT_INTEGER, INT64_LIMIT = 2**53, 2**63
NUMPY_TYPES, SEQUENCE_TYPES = (np.ndarray, np.generic), (tuple, list, deque)
HOLDS_NAN = "it holds NaN, which equals nothing. Give what is missing a value, such as None."


def state_number(state: Any) -> int:
    """A whole number stands for itself. Anything else gets a 64-bit digest of its value."""
    if type(state) is int and -INT64_LIMIT <= state < INT64_LIMIT:
        return state
    is_small_array = isinstance(state, NUMPY_TYPES) and state.size <= LARGEST_SPELLED_ARRAY
    if is_small_array and state.dtype.kind in "biuf":
        return _array_number(state.tobytes(), state.dtype, state.shape)
    return _number(state)


@lru_cache(maxsize=4096)
def _array_number(data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> int:
    return _number(np.frombuffer(data, dtype).reshape(shape))


def _number(state: Any) -> int:
    value = _plain(state)
    if type(value) is int and -INT64_LIMIT <= value < INT64_LIMIT:
        return value
    digest = hashlib.blake2b(repr(value).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _plain(state: Any) -> Any:
    """The state in built-in types, such that equal states have the same `repr`."""
    if type(state) in (int, str, bytes) or state is None:
        return state
    if isinstance(state, SEQUENCE_TYPES):
        return [part if type(part) is int else _plain(part) for part in state]
    if isinstance(state, NUMPY_TYPES):
        return _plain(state.tolist()) if state.size <= LARGEST_SPELLED_ARRAY else _digest(state)
    if isinstance(state, Integral):
        return int(state)
    if isinstance(state, Real):
        if isnan(number := float(state)):
            raise ValueError(HOLDS_NAN)
        return int(number) if number.is_integer() else number
    if isinstance(state, Enum):
        return "enum", type(state).__name__, state.name
    if isinstance(state, Mapping):
        return "dict", sorted(repr(_plain(item)) for item in state.items())
    if isinstance(state, Set):
        return "set", sorted(repr(_plain(part)) for part in state)
    if dataclasses.is_dataclass(state):
        return _plain({part.name: getattr(state, part.name) for part in dataclasses.fields(state)})
    if hasattr(state, "tolist"):  # Tensors, and the arrays of other libraries
        return _plain(state.tolist())
    raise ValueError(
        f"it holds a {type(state).__name__}, which can't be compared by its value. Describe the "
        "state by numbers, strings, arrays, or tuples and dicts of those."
    )


def _digest(array: Any) -> Any:
    if array.dtype.kind not in "biuf":
        return _plain(array.tolist())
    # Bytes tell apart what is equal: the same value in two types, and -0.0 from 0.0.
    numbers = np.add(array, 0.0, dtype=float, order="C")
    if np.isnan(largest := np.abs(numbers).max()):
        raise ValueError(HOLDS_NAN)
    if largest >= LARGEST_EXACT_INTEGER:
        return _plain(array.tolist())
    return array.shape, hashlib.sha256(numbers.data).digest()
