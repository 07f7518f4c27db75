"""A batch of observations, of any space, as one array with a row for each lane."""

from typing import Any

import numpy as np

from autonomy_gym._utils.types import Array


def pack(observations: Any) -> Array:
    """A batch of observations as one array with a row each. A dict's keys become fields."""
    if isinstance(observations, np.ndarray):
        return observations
    is_dict = isinstance(observations, dict)
    parts = list(observations.items() if is_dict else enumerate(observations))
    # A field's title keeps the key, or the position in a tuple, for `unpack`.
    fields = [
        ((("key", k) if is_dict else ("position", k), f"f{i}"), rows.dtype, rows.shape[1:])
        for i, (k, rows) in enumerate(parts)
    ]
    packed = np.empty(len(parts[0][1]), dtype=fields)
    for i, (_, rows) in enumerate(parts):
        packed[f"f{i}"] = rows
    return packed


def unpack(packed: Array) -> Any:
    """The batch, in the form that an agent reads, for rows made by `pack`."""
    fields: Any = packed.dtype.fields
    if fields is None:
        return packed
    parts = {fields[name][2]: packed[name].copy() for name in packed.dtype.names or ()}
    if next(iter(parts))[0] == "position":
        return tuple(parts.values())
    return {key: rows for (_, key), rows in parts.items()}


def split(observations: Any, lanes: list[int]) -> list[Any]:
    """These lanes' observations, each in the form in which its environment gave it."""
    if isinstance(observations, dict):
        return [{key: rows[lane] for key, rows in observations.items()} for lane in lanes]
    if isinstance(observations, tuple):
        return [tuple(rows[lane] for rows in observations) for lane in lanes]
    return list(observations[lanes])
