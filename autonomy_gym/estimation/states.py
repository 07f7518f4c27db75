"""Environment states of any kind, as the rows of one matrix.

Two states get equal rows exactly when they are equal. A number keeps its value. Anything else that
a state holds (a string, None, the length of a list) gets a code, in a column marked as nominal.
"""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from autonomy_gym._utils.types import Array, Bools, Floats

# Larger whole numbers, such as hashes, would collide as floats.
LARGEST_EXACT_INTEGER = 2**53

Block = tuple[Floats, bool]


def to_numpy(value: Any) -> Any:
    """A torch tensor or a pandas table as an array, and anything else as it is."""
    if hasattr(value, "iloc"):
        return value.to_numpy()
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu()
    # NumPy has no bfloat16.
    return (
        tensor.float() if tensor.element_size() == 2 and tensor.is_floating_point() else tensor
    ).numpy()


def tabulate_states(episodes: Sequence[Any]) -> tuple[Floats, Bools]:
    """Return a row for each state of each episode, and which of the columns are nominal."""
    if all(isinstance(states, np.ndarray) for states in episodes) and (
        len({(states.shape[1:], states.dtype) for states in episodes}) == 1
    ):
        blocks = list(_blocks(np.concatenate(episodes)))
    else:
        blocks = list(_blocks([state for states in episodes for state in states]))
    rows = np.hstack([columns for columns, _ in blocks])
    is_nominal = np.concatenate([np.full(columns.shape[1], nominal) for columns, nominal in blocks])
    return rows, is_nominal


def _blocks(values: Array | list[Any]) -> Iterator[Block]:
    """The columns of some values, which need not be alike."""
    numbers = _as_numbers(values)
    if numbers is not None:
        yield numbers, False
        return

    kinds: list[Hashable] = []
    parts: dict[Hashable, dict[int, Any]] = defaultdict(dict)
    amounts = np.zeros((len(values), 1))
    for row, value in enumerate(values):
        kind, amounts[row], children = _take_apart(value)
        kinds.append(kind)
        for key, child in children.items():
            parts[key][row] = child

    codes: dict[Hashable, int] = {}
    yield np.array([[codes.setdefault(kind, len(codes))] for kind in kinds], dtype=float), True
    if amounts.any():
        yield amounts, False
    for children in parts.values():
        for columns, nominal in _blocks(list(children.values())):
            padded = np.zeros((len(values), columns.shape[1]))
            padded[list(children)] = columns
            yield padded, nominal


def _as_numbers(values: Array | list[Any]) -> Floats | None:
    """The values as rows of floats, if they are equally shaped numbers that floats can hold."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError):
        return None
    if array.dtype.kind not in "biuf":
        return None
    numbers = array.reshape(len(array), array[0].size).astype(float)
    return None if (np.abs(numbers) >= LARGEST_EXACT_INTEGER).any() else numbers


def _take_apart(value: Any) -> tuple[Hashable, float, Mapping[Any, Any]]:
    """A value's kind, its amount if it is a number, and its parts by key."""
    value = to_numpy(value)
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        value = value.item()
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    if isinstance(value, Mapping):
        return (Mapping, frozenset(value)), 0.0, value
    if isinstance(value, tuple | list | deque | np.ndarray):
        return (Sequence, len(value)), 0.0, dict(enumerate(value))
    if isinstance(value, set):
        return frozenset(value), 0.0, {}
    if isinstance(value, Integral) and abs(int(value)) >= LARGEST_EXACT_INTEGER:
        return int(value), 0.0, {}
    if isinstance(value, Real):
        return Real, float(value), {}
    hash_method: Any = type(value).__hash__
    if hash_method in (None, object.__hash__) and value is not None:
        raise ValueError(
            f"env_states holds a {type(value).__name__}, which can't be compared by its value. "
            "Describe each state by numbers, strings, arrays, or tuples and dicts of those."
        )
    return value, 0.0, {}
