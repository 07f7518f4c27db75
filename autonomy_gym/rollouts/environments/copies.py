"""Independent copies of a live environment, as it is now.

A copy goes through cloudpickle and not through the environment's spec. So it includes wrappers
and classes that no spec describes and attributes that were set after construction, and it
shares no closure with the original.
"""

import inspect
import io
import pickle
import sys
from functools import partial
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv

from autonomy_gym._utils.types import Array
from autonomy_gym.envs.model import Sampler, TabularModel
from autonomy_gym.rollouts.environments.shared_state import (
    constants,
    find_constant,
    is_class_of_script,
)
from autonomy_gym.rollouts.isolation import GENERATOR_TYPES, fresh_generator

Env = gym.Env[Any, Any]

# They watch an environment without changing it, and some write files or open windows.
BYSTANDERS = (
    wrappers.HumanRendering,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
)
_IMMUTABLE = (type, ModuleType, EnvSpec, Sampler, TabularModel, np.dtype)
_DISPLAY_CLASSES = ("Clock", "Font", "Surface")


class CopyError(ValueError):
    """Something cannot be copied faithfully."""


class Snapshot:
    """A frozen object, from which any number of copies can be made."""

    def __init__(self, original: Any) -> None:
        self._shared: list[Any] = []
        self._bytes = _dump(original, self._shared)

    @property
    def n_bytes(self) -> int:
        return len(self._bytes)

    def copy(self) -> Any:
        """A copy, whose own random generators are seeded from NumPy's global one."""
        unpickler = _Unpickler(io.BytesIO(self._bytes))
        unpickler.shared = self._shared
        return unpickler.load()

    @property
    def code(self) -> list[Any]:
        """The classes and modules that the copies share with the original."""
        return [item for item in self._shared if isinstance(item, type | ModuleType)]


def layers(env: Env) -> list[Env]:
    """The wrappers, outermost first, and then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def fetch_from_worker(venv: SubprocVecEnv, index: int) -> Env:
    """A copy of the environment in one worker process."""
    venv.set_attr(_dump_in_worker.__name__, _dump_in_worker, index)
    [result] = venv.env_method(_dump_in_worker.__name__, indices=index)
    if isinstance(result, CopyError):
        raise result
    env: Env = pickle.loads(result)
    return env


def _dump_in_worker() -> bytes | CopyError:
    # SB3 calls this without its environment, which only the calling frame holds. Asking for the
    # environment with `get_attr` would kill the worker whenever it cannot be pickled.
    caller = inspect.stack(context=0)[1].frame
    env = next(value for value in caller.f_locals.values() if isinstance(value, gym.Env))
    delattr(env, _dump_in_worker.__name__)
    try:
        return _dump(env, shared=None)
    except CopyError as error:
        return error


def _dump(original: Any, shared: list[Any] | None) -> bytes:
    while type(original) is Monitor:
        original = original.env
    # An EzPickle environment pickles only its constructor's arguments. That loses later changes,
    # so it is the last resort, for simulators such as Box2D whose state cannot be copied.
    for through_constructor in (False, True):
        file = io.BytesIO()
        try:
            _Pickler(file, shared, through_constructor).dump(original)
        except Exception as error:
            cause = f"{type(original).__name__} cannot be copied ({error})"
        else:
            return file.getvalue()
    raise CopyError(cause)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, shared: list[Any] | None, through_constructor: bool):
        super().__init__(file)
        self._shared = shared
        self._through_constructor = through_constructor

    def dump(self, original: Any) -> None:
        self._constants = constants(list(map(type, layers(original))))
        super().dump(original)

    def persistent_id(self, item: Any) -> int | None:
        if self._shared is None:
            return None
        if type(item) is FunctionType and (home := sys.modules.get(item.__module__)):
            self._shared.append(home)
        if not isinstance(item, _IMMUTABLE):
            return None
        self._shared.append(item)
        return len(self._shared) - 1

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if id(item) in self._constants:
            return find_constant, self._constants[id(item)]
        if is_class_of_script(item):
            # Sent from a worker by value, it would overwrite the methods of the user's own class.
            return find_constant, ("__main__", item.__qualname__)
        if kind is np.ndarray and _is_view(item):
            # Pickle would give the view data of its own, and writes would no longer reach its base.
            offset = item.ctypes.data - item.base.ctypes.data
            return _view, (item.base, offset, item.shape, item.strides, item.dtype)
        if kind in BYSTANDERS:
            return _itself, (item.env,)
        if kind is Monitor:
            # A wrapper above it may read its episode statistics. Its file is left behind.
            return partial(Monitor, info_keywords=item.info_keywords), (item.env,)
        if kind in GENERATOR_TYPES:
            # Copies that kept the original's state would all play the same episode.
            return fresh_generator, (kind,)
        if kind.__name__ in _DISPLAY_CLASSES and kind.__module__.startswith("pygame"):
            return _itself, (None,)
        if not isinstance(item, EzPickle):
            return super().reducer_override(item)
        if not self._through_constructor:
            return object.__new__, (kind,), vars(item), None, None, _set_attributes
        plain = {name: value for name, value in vars(item).items() if _is_plain(value)}
        arguments = (kind, item._ezpickle_args, item._ezpickle_kwargs)
        return _construct, arguments, plain, None, None, _set_attributes


class _Unpickler(pickle.Unpickler):
    shared: list[Any]

    def persistent_load(self, index: int) -> Any:
        return self.shared[index]


def _itself(item: Any) -> Any:
    return item


def _is_view(array: Array) -> bool:
    base = array.base
    return (
        type(base) is np.ndarray and base.flags.forc and not base.dtype.hasobject and array.size > 0
    )


def _view(base: Array, offset: int, shape: Any, strides: Any, dtype: Any) -> Array:
    return np.ndarray(shape, dtype, base.ravel(order="K").view(np.uint8), offset, strides)


def _is_plain(value: Any) -> bool:
    return isinstance(value, Number | str | np.ndarray | EnvSpec)


def _construct(kind: type, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return kind(*arguments, **options)


def _set_attributes(item: Any, attributes: dict[str, Any]) -> None:
    vars(item).update(attributes)
