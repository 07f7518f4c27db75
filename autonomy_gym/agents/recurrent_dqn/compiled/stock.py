"""Whether torch objects are *stock*: as their libraries built them, with nothing added.

The full check takes far longer than a step of a small network. So its answer is kept with a
`Snapshot` of the objects, and holds for as long as that does.
"""

from collections.abc import Iterable, Sequence
from operator import getitem
from typing import Any

import torch as th
from torch.utils.hooks import RemovableHandle

from autonomy_gym._utils.private import has_hooks

LIBRARIES = ("autonomy_gym", "stable_baselines3", "torch")
# What acting and updating in torch would call, and the kernels don't.
METHODS = ("forward", "encode", "extract_features", "step", "zero_grad")


def are_stock(objects: Iterable[Any]) -> bool:
    """Whether no module or optimizer here has a hook, a user's class or a replaced method."""
    return all(
        _is_from_library(type(owner).__module__)
        and not has_hooks(owner)
        and vars(owner).keys().isdisjoint(dir(type(owner)))
        and all(
            # Unlike `__module__`, a function's globals are not copied by `functools.wraps`.
            _is_from_library(getattr(getattr(*method), "__globals__", {}).get("__name__", ""))
            for method in _methods(owner)
        )
        for owner in objects
    )


def is_in_special_mode(parameter: th.Tensor) -> bool:
    """Whether the caller is inside autocast, or another mode that changes what torch computes."""
    return th.is_autocast_enabled("cpu") or th.overrides.has_torch_function([parameter])


class Snapshot:
    """Tells in microseconds whether objects, dicts, hooks or the place of tensors have changed.

    Of an object it holds the class, the methods, the attributes and the entries of every attribute
    that is a dict. Those are where torch keeps layers, parameters and an optimizer's state.
    """

    def __init__(
        self, objects: Sequence[Any], tensors: Sequence[th.Tensor], dicts: Sequence[Any] = ()
    ) -> None:
        self._objects, self._tensors, self._dicts = objects, tensors, dicts
        methods = {method for owner in objects for method in _methods(owner)}
        self._methods = tuple(zip(*methods, strict=True))
        self._attributes = [vars(owner) for owner in objects]
        self._copies = [dict(attributes) for attributes in self._attributes]
        tables = [
            (attributes, name)
            for attributes in self._attributes
            for name, value in attributes.items()
            if isinstance(value, dict)
        ]
        # Most are empty, and those are quicker to check.
        self._empty = [getitem(*table) for table in tables if not getitem(*table)]
        self._tables = tuple(zip(*(table for table in tables if getitem(*table)), strict=True))
        self._had_hooks = has_hooks(*objects, *tensors)
        # Kept, so that no other object can take over one of their ids.
        self._entries = self._list_entries()
        self._marks = self._mark()

    def holds(self) -> bool:
        try:
            if any(self._empty) or self._attributes != self._copies or self._mark() != self._marks:
                return False
        except (RuntimeError, ValueError):  # An array or a tensor was replaced.
            return False
        return not self._had_hooks or has_hooks(*self._objects, *self._tensors)

    def _list_entries(self) -> list[Any]:
        entries: list[Any] = []
        tables: list[Any] = [*map(getitem, *self._tables), *self._dicts]
        for table in tables:
            entries += table.values()
        return entries

    def _mark(self) -> list[Any]:
        return [
            # It counts every hook that was ever registered, also on tensors and globally.
            RemovableHandle.next_id,
            *map(id, self._list_entries()),
            *map(type, self._objects),
            *map(getattr, *self._methods),
            *map(th.Tensor.data_ptr, self._tensors),
            *map(th.Tensor.is_contiguous, self._tensors),
        ]


def _methods(owner: Any) -> list[tuple[type, str]]:
    return [(type(owner), name) for name in METHODS if hasattr(type(owner), name)]


def _is_from_library(module: str) -> bool:
    return module.partition(".")[0] in LIBRARIES
