"""A recurrent agent's state, whatever its structure, as a matrix with a row for each lane."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import torch

from autonomy_gym._utils.types import Array

_REMEDY = (
    "Pass agent_state= a module's name, or a function of the state, that gives an array of fixed "
    "size. Behavior and interventions need the whole state to be such; see behavior=False."
)


def to_array(value: Any) -> Array:
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


class StateLayout:
    """Learned from the states of two batches: the axis on which they differ counts the lanes."""

    def __init__(self, of_two: Any, of_three: Any, name: str = "The agent's state") -> None:
        self._template, self._name = of_two, name
        self._axes, self._shapes = [], []
        for two, three in zip(_leaves(of_two) or [None], _leaves(of_three) or [None], strict=False):
            sizes = list(zip(np.shape(two), np.shape(three), strict=False))
            if (2, 3) not in sizes or to_array(two).dtype.kind not in "biuf":
                raise ValueError(
                    f"{name} must be arrays of numbers with an axis for the environments, but for "
                    f"two of them it is {of_two!r:.80}. {_REMEDY}"
                )
            axis = sizes.index((2, 3))
            self._axes.append(axis)
            self._shapes.append(tuple(size for i, (size, _) in enumerate(sizes) if i != axis))
        self._ends = np.cumsum([prod(shape) for shape in self._shapes])

    def flatten(self, state: Any) -> Array:
        parts = []
        leaves = _leaves(state)
        for leaf, axis, shape in zip(leaves, self._axes, self._shapes, strict=False):
            part = to_array(leaf)
            part = np.moveaxis(part, axis, 0) if axis else part
            if part.shape[1:] != shape or len(leaves) != len(self._axes):
                raise ValueError(f"{self._name} changes its size between steps. {_REMEDY}")
            parts.append(part.reshape(len(part), -1))
        return np.concatenate(parts, axis=1)

    def unflatten(self, rows: Array) -> Any:
        columns = np.split(rows, self._ends[:-1], axis=1)
        parts = (
            np.moveaxis(part.reshape(len(rows), *shape), 0, axis)
            for part, axis, shape in zip(columns, self._axes, self._shapes, strict=True)
        )
        return _refill(self._template, parts)

    def last_layer_hidden(self, state: Any) -> Array:
        """The first array of the state, which is h, and of that the last layer."""
        hidden = self.flatten(state)[:, : self._ends[0]]
        shape = self._shapes[0]
        return hidden[:, -shape[-1] :] if len(shape) > 1 else hidden


def same_states(first: Any, second: Any) -> bool:
    pairs = zip(_leaves(first), _leaves(second), strict=True)
    return all(np.array_equal(to_array(one), to_array(other)) for one, other in pairs)


def _leaves(state: Any) -> list[Any]:
    if isinstance(state, dict | list | tuple):
        parts = state.values() if isinstance(state, dict) else state
        return [leaf for part in parts for leaf in _leaves(part)]
    return [] if state is None else [state]


def _refill(template: Any, parts: Iterator[Array]) -> Any:
    if template is None:
        return None
    if isinstance(template, dict):
        return {key: _refill(value, parts) for key, value in template.items()}
    if isinstance(template, list | tuple):
        items = [_refill(value, parts) for value in template]
        return getattr(template, "_make", type(template))(items)
    if isinstance(template, torch.Tensor):
        return torch.tensor(next(parts), dtype=template.dtype, device=template.device).contiguous()
    return np.array(next(parts), dtype=template.dtype, order="C")
