"""A recurrent agent's state, whatever its structure, as a matrix with a row for each lane."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import torch

from autonomy_gym._types import Array


def to_array(value: Any) -> Array:
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)


class StateLayout:
    """Learned from the states of two batches: the axis on which they differ counts the lanes."""

    def __init__(self, of_two: Any, of_three: Any) -> None:
        self._template = of_two
        self._axes, self._shapes = [], []
        for two, three in zip(_leaves(of_two), _leaves(of_three), strict=False):
            sizes = list(zip(np.shape(two), np.shape(three), strict=False))
            if (2, 3) not in sizes:
                raise ValueError(
                    "The state that `predict` returns must be arrays with an axis for the "
                    "environments. Pass agent_state= a function of the state, or a module's name."
                )
            axis = sizes.index((2, 3))
            self._axes.append(axis)
            self._shapes.append(tuple(size for i, (size, _) in enumerate(sizes) if i != axis))
        self._ends = np.cumsum([prod(shape) for shape in self._shapes])

    def flatten(self, state: Any) -> Array:
        parts = []
        for leaf, axis, shape in zip(_leaves(state), self._axes, self._shapes, strict=True):
            part = np.moveaxis(to_array(leaf), axis, 0)
            if part.shape[1:] != shape:
                raise ValueError(
                    "The agent's state changes its size between steps. Pass agent_state= a "
                    "function that picks a part of fixed size or a module's name, and to the "
                    "callback behavior=False."
                )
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
