"""The rule for what can be copied, as a pickler that refuses everything else.

A Python object is copied attribute by attribute. Its own way of pickling is passed over, as that
may drop state or hand out a second handle on the same thing. Only the objects of trusted libraries
pickle themselves, and views of an array or a tensor stay views.
"""

import copy
import io
import mmap
import pickle
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache, partial, reduce
from types import FunctionType
from typing import Any, NoReturn

import cloudpickle
import gymnasium as gym
import numpy as np
import torch
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.monitor import Monitor

from autonomy_gym._utils.types import Array
from autonomy_gym.envs.model import Sampler, TabularModel
from autonomy_gym.rollouts.environments.shared_state import (
    OUTWARD,
    TRUSTED,
    SharedVariables,
    is_cache,
    is_code,
    is_mutable_data,
    is_python_class,
    package_of,
)
from autonomy_gym.rollouts.isolation import GENERATOR_TYPES, generator_maker

# A larger array is shared once a copy has used up its allowance.
SMALL_ARRAY_BYTES = 64_000
# About what Python needs for an object, beyond its pickle.
OBJECT_BYTES = 40

# They watch an environment without changing it, and some write files or open windows.
BYSTANDERS = (
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
)
_IMMUTABLE = (EnvSpec, Sampler, TabularModel, np.dtype, Enum)
_DISPLAYS = {"pygame": ("Clock", "Font", "Surface"), "gymnasium": ("MujocoRenderer",)}
# Their objects hand out arrays that lie in their own memory.
_OWNERS_OF_VIEWS = ("Box2D", "ale_py", "mujoco", "pygame")
_TENSOR_AND_ARRAY = "it holds a tensor and an array that share their memory"
_ATOMS = frozenset((bool, bytes, dict, float, int, list, str, tuple, type(None)))


class CopyError(ValueError):
    """Something cannot be copied faithfully."""

    @property
    def cause(self) -> str:
        return " ".join(str(self.args[0]).split())


@dataclass(frozen=True)
class Allowance:
    """The bytes that one copy may take: in arrays that could be shared, and in all."""

    arrays: int = 400_000
    total: int = 32_000_000


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one object, and notes the code that it comes with.

    Args:
        followed: The code whose variables are copied separately.
        references: Collects what copies share with the original. None where they are made in
            another process.
        allowance: Arrays beyond it are shared, and read-only in the copies.
        globals_by_id: The objects that were pickled with those variables, and their numbers.
        left_out: The ids of objects in whose place the copies hold None, or an empty list.
    """

    def __init__(
        self,
        followed: SharedVariables,
        references: list[Any] | None,
        allowance: Allowance,
        globals_by_id: Mapping[int, int] | None = None,
        left_out: frozenset[int] = frozenset(),
    ) -> None:
        self._file = _BoundedFile(allowance.total)
        super().__init__(self._file)
        self._followed, self._references, self._spare = followed, references, allowance.arrays
        self._globals_by_id, self._left_out = globals_by_id or {}, left_out
        self._is_own_array: dict[int, bool] = {}
        self._storages: dict[int, torch.Tensor | None] = {}
        """By address. None for one that an array lies in."""
        self.code: list[Any] = []
        self.holds_foreign_view = self.holds_native_object = False

    @property
    def n_bytes(self) -> int:
        return self._file.n_bytes

    def dumps(self, item: Any) -> bytes:
        """All that has been pickled so far, with `item` at the end."""
        try:
            self.dump(item)
        except Exception as error:
            raise CopyError(str(error)) from error
        return self._file.getvalue()

    def persistent_id(self, item: Any) -> Any:
        self._file.n_bytes += OBJECT_BYTES
        if id(item) in self._left_out:
            return "left out", type(item) is list
        if id(item) in self._globals_by_id:
            return "global", self._globals_by_id[id(item)]
        if type(item) in _ATOMS:
            return None
        if type(item) is Reference:
            item = item.target
        elif not self._is_shared(item):
            return None
        if self._references is None:
            return None
        self._references.append(item)
        return "reference", len(self._references) - 1

    def _is_shared(self, item: Any) -> bool:
        if not is_code(item):
            is_console = item is sys.stdout or item is sys.stderr
            return isinstance(item, _IMMUTABLE) or type(item) is object or is_console
        # A closure may hold its environment, and so belongs to each copy, as its globals do.
        is_own = (
            type(item) is FunctionType and item not in self._followed and not _is_importable(item)
        )
        self.code.append(item.__code__ if is_own else item)
        return not (is_own or is_mutable_data(item))

    def reducer_override(self, item: Any) -> Any:
        kind: Any = type(item)
        if is_cache(item) and self._references is not None:
            return _empty_cache, (Reference(item),)
        if is_code(item):
            if isinstance(item, type) and _is_in_script(item):
                # Sent from a worker by value, it would overwrite the user's own class.
                return _find_in_script, (item.__qualname__,)
            return super().reducer_override(item)
        self.code.append(kind)
        if package_of(kind) in OUTWARD:
            raise CopyError(f"it holds a {kind.__name__}, which leads outside this process")
        if isinstance(item, np.ndarray):
            return self._reduce_array(item)
        if kind in GENERATOR_TYPES:
            return _reduce_generator(item)
        if kind in BYSTANDERS:
            return _itself, (item.env,)
        if kind is Monitor:
            # Its file and its past episodes are left behind.
            return partial(Monitor, info_keywords=item.info_keywords), (item.env,)
        if kind.__name__ in _DISPLAYS.get(package_of(kind), ()):
            if kind.__name__ == "Surface" and self._references is not None:
                self._file.n_bytes += item.get_pitch() * item.get_height()
                return copy.copy, (Reference(item),)
            return _Absent, (kind.__name__,)
        if kind is torch.Tensor and item.layout is torch.strided:
            return self._reduce_tensor(item)
        if isinstance(item, io.IOBase) and not isinstance(item, io.StringIO | io.BytesIO):
            raise CopyError("it holds an open file")
        if _is_copied_by_attributes(kind) and not isinstance(item, Enum):
            if hasattr(kind, "__del__"):
                raise CopyError(f"a copy of its {kind.__name__} would run __del__")
            return object.__new__, (kind,), _attributes(item), None, None, _set_attributes
        self.holds_native_object |= package_of(kind) in _OWNERS_OF_VIEWS
        return super().reducer_override(item)

    def _reduce_array(self, array: Array) -> Any:
        root, owner = array, array.base
        while owner is not None:
            root = owner if isinstance(owner, np.ndarray) else root
            last = owner
            owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        memory = None if root.base is None else last
        if isinstance(memory, torch.Tensor):
            if self._storages.setdefault(memory.untyped_storage().data_ptr(), None) is not None:
                raise CopyError(_TENSOR_AND_ARRAY)
        elif not isinstance(memory, bytes | bytearray | mmap.mmap | None):
            self.holds_foreign_view = True
        if id(root) not in self._is_own_array:
            is_own = root.nbytes <= max(self._spare, SMALL_ARRAY_BYTES) or self._references is None
            self._is_own_array[id(root)] = is_own = is_own or not _is_flat(root)
            self._spare -= is_own * root.nbytes
        if not self._is_own_array[id(root)]:
            return _read_only, (Reference(array),)
        if array.dtype.hasobject or not array.size:
            return NotImplemented
        self._file.check_room_for(root.nbytes)
        if root is array or type(array) is not np.ndarray or not root.flags.forc:
            return NotImplemented
        # Pickle would give the view data of its own, and writes would no longer reach its base.
        offset = array.ctypes.data - root.ctypes.data
        return _view, (root, offset, array.shape, array.strides, array.dtype)

    def _reduce_tensor(self, tensor: torch.Tensor) -> Any:
        storage = tensor.untyped_storage()
        if not storage.nbytes():
            return NotImplemented
        if storage.data_ptr() not in self._storages:
            self._file.check_room_for(storage.nbytes())
            self._storages[storage.data_ptr()] = tensor.new_empty(0, dtype=torch.uint8).set_(
                storage
            )
        if (whole := self._storages[storage.data_ptr()]) is None:
            raise CopyError(_TENSOR_AND_ARRAY)
        if whole is tensor:
            return NotImplemented
        place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return _tensor_in, (whole, tensor.dtype, *place, tensor.requires_grad)


class Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, references: list[Any], shared_globals: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._tables = {"reference": references, "global": shared_globals}

    def load(self) -> Any:
        try:
            return super().load()
        except Exception as error:
            raise CopyError(f"rebuilding it gave {error!r}") from error

    def persistent_load(self, key: tuple[str, int]) -> Any:
        table, index = key
        if table == "left out":
            return [] if index else None
        return self._tables[table][index]


class _BoundedFile(io.BytesIO):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit, self.n_bytes = limit, 0

    def check_room_for(self, n_bytes: int) -> None:
        if self.n_bytes + n_bytes > self._limit:
            raise CopyError(f"each copy would take over {self._limit / 1e6:.0f} MB")

    def write(self, data: Any) -> int:
        self.n_bytes += memoryview(data).nbytes
        self.check_room_for(0)
        return super().write(data)


@dataclass(frozen=True)
class Reference:
    """Stands for an object that the copy gets as it is."""

    target: Any


class _Absent:
    """Stands for a window or a renderer, without which a copy is faithful until it draws."""

    def __init__(self, name: str) -> None:
        vars(self)["name"] = name

    def __getattr__(self, *_: Any) -> NoReturn:
        raise CopyError(f"it draws with a {vars(self)['name']}, which cannot be copied")


def _reduce_generator(generator: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    for name, default in _default_generators().items():
        if generator is default:
            return _default_generator, (name,)
    # Copies that kept the original's state would all play the same episode.
    return generator_maker(generator), ()


def _default_generators() -> dict[str, Any]:
    """Evaluation seeds and restores these."""
    python, numpy = (module.random.__self__ for module in (random, np.random))
    return {"python": python, "numpy": numpy, "torch": torch.default_generator}


def _default_generator(name: str) -> Any:
    return _default_generators()[name]


@lru_cache(maxsize=1024)
def _is_copied_by_attributes(kind: type) -> bool:
    """Whether an instance is nothing but its attributes, and its pickling cannot be trusted."""
    if package_of(kind) in TRUSTED and not issubclass(kind, gym.Env):
        return False
    return all(map(is_python_class, kind.__mro__[:-1]))


def _attributes(item: Any) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    state: Any = object.__getstate__(item)
    return state if isinstance(state, tuple) else (state, {})


def _set_attributes(item: Any, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
    attributes, slots = state
    if getattr(type(item), "__slots__", None):
        # In a worker, a script's class has lost its slots.
        slots = (attributes or {}) | slots
    elif attributes:
        object.__getattribute__(item, "__dict__").update(attributes)
    for name, value in slots.items():
        object.__setattr__(item, name, value)


def _is_importable(function: FunctionType) -> bool:
    home = None if function.__module__ == "__main__" else sys.modules.get(function.__module__)
    path = function.__qualname__.split(".")
    found = reduce(lambda owner, name: getattr(owner, name, None), path, home)
    return getattr(found, "__func__", found) is function


def _is_in_script(kind: type) -> bool:
    return kind.__module__ in ("__main__", "__mp_main__") and "<" not in kind.__qualname__


def _find_in_script(name: str) -> Any:
    return reduce(getattr, name.split("."), sys.modules["__main__"])


def _itself(item: Any) -> Any:
    return item


def _empty_cache(cache: Any) -> Any:
    return lru_cache(**cache.cache_parameters())(cache.__wrapped__)


def _tensor_in(
    whole: torch.Tensor, dtype: Any, offset: int, shape: Any, strides: Any, requires_grad: bool
) -> torch.Tensor:
    tensor = whole.new_empty(0, dtype=dtype).set_(whole.untyped_storage(), offset, shape, strides)
    return tensor.requires_grad_(requires_grad)


def _is_flat(array: Array) -> bool:
    """Whether it holds nothing that could be changed in place, as a table's text column."""
    return not array.dtype.hasobject or set(map(type, array.flat)) <= _ATOMS - {dict, list, tuple}


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _view(base: Array, offset: int, shape: Any, strides: Any, dtype: Any) -> Array:
    return np.ndarray(shape, dtype, base.ravel(order="K").view(np.uint8), offset, strides)
