"""A recurrent agent's state, whatever its structure, as a matrix with a row for each lane.

Each number of the state keeps one column. A state that grows, as a transformer's cache does, gets
further columns as they are needed, and one that tells its form. Rows made earlier hold 0 in those.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from autonomy_gym._utils.types import Array, Ints
from autonomy_gym.estimation.states import to_numpy

Path = tuple[Hashable, ...]

_SCALARS, _CONTAINERS = (int, float, str, type(None)), (dict, list, tuple)
_REMEDY = (
    "Pass agent_state= a module's name, or a function of the state that gives such an array. "
    "Behavior and interventions need the whole state to be such; see behavior=False."
)


@dataclass(frozen=True, eq=False)
class _Form:
    """States with the same structure, the same shapes, and the same plain numbers in them."""

    number: int
    template: Any
    columns: dict[Path, Ints]


class StateLayout:
    """Learned from the states of two batches: the axis on which they differ counts the lanes."""

    def __init__(self, of_two: Any, of_three: Any, name: str = "The agent's state") -> None:
        self._problem = (
            f"{name} must be arrays of numbers with an axis for the environments, but for two of "
            f"them it is {of_two!r:.80}. {_REMEDY}"
        )
        self._axes: dict[Path, int] = {}
        twos, threes = _arrays(of_two), _arrays(of_three)
        for path, two in twos.items():
            sizes = list(zip(two.shape, threes.get(path, two).shape, strict=False))
            if (2, 3) not in sizes or two.dtype.kind not in "biuf":
                raise ValueError(self._problem)
            self._axes[path] = self._axes[_in_any_place(path)] = sizes.index((2, 3))
        if not twos:
            raise ValueError(self._problem)
        self._columns: dict[Path, Ints] = {}
        self._forms: dict[Hashable, _Form] = {}
        self._width = 0
        self.flatten(of_two, 2)
        self._form_column = self._width
        self._width += 1

    @property
    def varies(self) -> bool:
        """Whether states of more than one form have been seen."""
        return len(self._forms) > 1

    def flatten(self, state: Any, n_lanes: int) -> Array:
        parts = self._lanes_first(state)
        key = tuple((path, getattr(part, "shape", (0, part))[1:]) for path, part in parts.items())
        form = self._forms.get(key) or self._add_form(key, state, parts)
        flat = [parts[path].reshape(n_lanes, -1) for path in form.columns]
        if not self.varies:
            return np.concatenate(flat, axis=1)
        dtype = np.result_type(np.int16, *flat)
        rows = np.zeros((n_lanes, self._width), dtype)
        rows[:, self._form_column] = form.number
        for columns, values in zip(form.columns.values(), flat, strict=True):
            rows[:, columns.ravel()] = values
        return rows

    def forms_of(self, rows: Array) -> Ints:
        return _widened(rows, self._width)[:, self._form_column].astype(int)

    def unflatten(self, rows: Array) -> Any:
        """The state for rows of one form."""
        form = list(self._forms.values())[self.forms_of(rows[:1])[0]]

        def refill(path: Path, like: Any) -> Any:
            part = np.moveaxis(rows.take(form.columns[path], axis=1), 0, self._axis(path))
            if isinstance(like, torch.Tensor):
                return torch.tensor(part, dtype=like.dtype, device=like.device).contiguous()
            return np.asarray(part, dtype=like.dtype, order="C")

        return _map_arrays(refill, form.template)

    def last_layer_hidden(self, state: Any, n_lanes: int) -> Array:
        """The first array of the state, which is h, and of that the last layer."""
        hidden: Array = next(filter(_is_array, self._lanes_first(state).values()))
        return hidden.reshape(n_lanes, -1)[:, -hidden.shape[-1] :]

    def _axis(self, path: Path) -> int:
        axis = self._axes.get(path)
        if axis is None and (axis := self._axes.get(_in_any_place(path))) is None:
            raise ValueError(self._problem)
        return axis

    def _lanes_first(self, state: Any) -> dict[Path, Any]:
        parts = dict(_leaves(state))
        for path, leaf in parts.items():
            if _is_array(leaf):
                part, axis = np.asarray(to_numpy(leaf)), self._axis(path)
                parts[path] = part.transpose(axis, *range(axis), *range(axis + 1, part.ndim))
        return parts

    def _add_form(self, key: Hashable, state: Any, parts: dict[Path, Any]) -> _Form:
        arrays = {path: part for path, part in parts.items() if _is_array(part)}
        columns = {path: self._columns_for(path, part.shape[1:]) for path, part in arrays.items()}
        template = _map_arrays(lambda _, leaf: _empty_like(leaf), state)
        self._forms[key] = _Form(len(self._forms), template, columns)
        return self._forms[key]

    def _columns_for(self, path: Path, shape: tuple[int, ...]) -> Ints:
        key = (*path, len(shape))
        known = self._columns.get(key, np.full(shape, -1))
        columns = np.full(np.maximum(known.shape, shape).astype(int), -1)
        columns[tuple(map(slice, known.shape))] = known
        is_new = columns < 0
        columns[is_new] = self._width + np.arange(is_new.sum())
        self._width += int(is_new.sum())
        self._columns[key] = columns
        return np.asarray(columns[tuple(map(slice, shape))])


def stack_rows(blocks: Sequence[Array]) -> Array:
    """Concatenate rows of memory, of which the earlier may lack the later columns."""
    if len({block.shape[1:] for block in blocks}) > 1:
        width = max(block.shape[1] for block in blocks)
        blocks = [_widened(block, width) for block in blocks]
    return np.concatenate(blocks)


def same_states(first: Any, second: Any) -> bool:
    return all(map(np.array_equal, _arrays(first).values(), _arrays(second).values()))


def _widened(rows: Array, width: int) -> Array:
    return rows if rows.shape[1] == width else np.pad(rows, [(0, 0), (0, width - rows.shape[1])])


def _is_array(leaf: Any) -> bool:
    """Anything else is the same in all lanes, as a position that is kept in an `int`."""
    return not isinstance(leaf, _SCALARS)


def _leaves(state: Any, path: Path = ()) -> list[tuple[Path, Any]]:
    if not isinstance(state, _CONTAINERS):
        return [(path, state)]
    items = state.items() if isinstance(state, dict) else enumerate(state)
    return [leaf for key, part in items for leaf in _leaves(part, (*path, key))]


def _arrays(state: Any) -> dict[Path, Array]:
    return {path: np.asarray(to_numpy(leaf)) for path, leaf in _leaves(state) if _is_array(leaf)}


def _map_arrays(change: Callable[[Path, Any], Any], state: Any, path: Path = ()) -> Any:
    if isinstance(state, dict):
        return {key: _map_arrays(change, part, (*path, key)) for key, part in state.items()}
    if isinstance(state, list | tuple):
        items = [_map_arrays(change, part, (*path, key)) for key, part in enumerate(state)]
        return getattr(state, "_make", type(state))(items)
    return change(path, state) if _is_array(state) else state


def _empty_like(leaf: Any) -> Any:
    return (
        leaf.new_empty(0) if isinstance(leaf, torch.Tensor) else np.empty(0, np.asarray(leaf).dtype)
    )


def _in_any_place(path: Path) -> Path:
    """A list that grows holds arrays like its first."""
    return tuple(... if isinstance(key, int) else key for key in path)
