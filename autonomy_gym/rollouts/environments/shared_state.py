"""What an environment keeps outside itself: in classes, modules, closures and default arguments.

A copy runs the same code as its original, and so would read and write the same variables. They are
found by following the names in the code, and a `Scope` gives them other values for as long as the
copies play.
"""

import dis
import gc
import operator
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from inspect import isdatadescriptor, ismethoddescriptor
from numbers import Number
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from autonomy_gym._utils.bytecode import with_nested

# These reach other processes or machines, of which no copy can be made.
OUTWARD = frozenset(
    "asyncio ctypes dbm http multiprocessing shelve socket sqlite3 subprocess urllib xmlrpc".split()  # noqa: SIM905
)
# These keep no state for an environment, and their objects pickle whole or not at all.
TRUSTED = (sys.stdlib_module_names - OUTWARD) | frozenset(
    """Box2D PIL _pytest ale_py attr autonomy_gym cv2 dateutil einops gymnasium jax jaxlib
    matplotlib mujoco networkx numba numpy omegaconf pandas polars pyarrow pydantic pygame pytest
    pytz rich sb3_contrib scipy shapely skimage sklearn stable_baselines3 sympy torch tqdm
    typing_extensions yaml""".split()  # noqa: SIM905
)
_IMMUTABLE_TYPE = 1 << 8
UNSET: Any = object()
_CODE = (type, ModuleType, FunctionType, classmethod, staticmethod, cached_property)
_CONSTANT = (Number, str, bytes, type(None), Enum)


@dataclass(frozen=True, eq=False)
class Variable:
    """A name in a module's globals, or an attribute of a class, function or closure cell."""

    owner: Any
    name: str

    def get(self) -> Any:
        if isinstance(self.owner, dict):
            return self.owner.get(self.name, UNSET)
        if isinstance(self.owner, type):
            return vars(self.owner).get(self.name, UNSET)
        try:
            return getattr(self.owner, self.name, UNSET)
        except ValueError:  # An empty cell.
            return UNSET

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        is_global = isinstance(self.owner, dict)
        if value is UNSET:
            (operator.delitem if is_global else delattr)(self.owner, self.name)
        else:
            (operator.setitem if is_global else setattr)(self.owner, self.name, value)


@dataclass(eq=False)
class Scope:
    """Other values for some variables, which they hold only inside `entered()`."""

    values: dict[Variable, Any] = field(default_factory=dict)

    @contextmanager
    def entered(self) -> Iterator[None]:
        outer = {variable: variable.get() for variable in self.values}
        classes = {v.owner: set(vars(v.owner)) for v in outer if isinstance(v.owner, type)}
        try:
            for variable, value in self.values.items():
                variable.set(value)
            yield
        finally:
            for owner, names in classes.items():
                if len(vars(owner)) != len(names):
                    known = {v.name for v in outer if v.owner is owner}
                    added = vars(owner).keys() - names - known
                    outer |= {Variable(owner, name): UNSET for name in added}
            self.values = {variable: variable.get() for variable in outer}
            for variable, value in outer.items():
                variable.set(value)


class SharedVariables:
    """The variables that some code can reach, outside trusted libraries."""

    def __init__(self) -> None:
        self.obstacles: list[str] = []
        """What is reached, and may hold state that cannot be seen."""
        self._variables: dict[tuple[int, str], Variable] = {}
        self._followed: dict[int, Any] = {}
        self._modules: list[ModuleType] = []
        self._names: set[str] = set()

    @property
    def variables(self) -> list[Variable]:
        return list(self._variables.values())

    def __contains__(self, code: Any) -> bool:
        return id(code) in self._followed

    def add(self, code: Iterable[Any]) -> bool:
        """Follow more code, and say whether that led to anything new."""
        size = len(self._variables)
        for item in code:
            self._follow(item)
        n_matched = None
        # Any name in the code may be an attribute of any module that it uses.
        while n_matched != (n_matched := (len(self._modules), len(self._names))):
            for module in list(self._modules):
                for name in sorted(self._names & vars(module).keys()):
                    if not _is_dunder(name):
                        self._add_variable(vars(module), name)
        return len(self._variables) > size

    def _add_variable(self, owner: Any, name: str) -> None:
        if (id(owner), name) not in self._variables:
            variable = self._variables[id(owner), name] = Variable(owner, name)
            if is_code(value := variable.get()):
                self._follow(value)

    def _follow(self, item: Any) -> None:
        if item in self:
            return
        self._followed[id(item)] = item
        for inner in _wrapped_by(item):
            self._follow(inner)
        package = package_of(item)
        if _caches_mutable_results(item) and package not in TRUSTED:
            self.obstacles.append(f"the cached results of {item.__name__}")
        elif package in TRUSTED:
            return
        elif package in OUTWARD or _is_native(item):
            self.obstacles.append(package)
        elif isinstance(item, ModuleType):
            self._modules.append(item)
        elif isinstance(item, type):
            self._follow_class(item)
        elif isinstance(item, FunctionType):
            self._follow_function(item)
        elif isinstance(item, CodeType):
            self._follow_names(item, "")
        else:
            self._follow(type(item))

    def _follow_class(self, kind: type) -> None:
        for base in kind.__bases__:
            self._follow(base)
        # The class is watched for new attributes even if it has none yet.
        self._add_variable(kind, "__doc__")
        members = dict(vars(kind))
        if issubclass(kind, gym.Env):
            # A copy is neither constructed nor closed, unless it does that itself.
            others = [m for n, m in members.items() if n != "__init__" and hasattr(m, "__code__")]
            called = {name for method in others for name in method.__code__.co_names}
            members = {n: m for n, m in members.items() if n not in {"__init__", "close"} - called}
        for name, member in members.items():
            is_machinery = _is_dunder(name) or name == "_abc_impl" or issubclass(kind, Enum)
            if is_code(member) or not is_machinery:
                self._add_variable(kind, name)

    def _follow_function(self, function: FunctionType) -> None:
        for name in self._follow_names(function.__code__, function.__globals__.get("__package__")):
            self._add_variable(function.__globals__, name)
        for cell in function.__closure__ or ():
            self._add_variable(cell, "cell_contents")
        for name in ("__defaults__", "__kwdefaults__", *vars(function)):
            if getattr(function, name):
                self._add_variable(function, name)

    def _follow_names(self, code: CodeType, package: str | None) -> list[str]:
        """Note the names in some code, follow its imports, and return its globals."""
        names, global_names, imports = _names_in(code)
        self._names |= names
        for name in imports:
            for module in (name, f"{package}.{name}".rstrip(".")):
                if module in sys.modules:
                    self._follow(sys.modules[module])
        return global_names


def is_code(value: Any) -> bool:
    if isinstance(value, BuiltinFunctionType):
        # A method that is bound to an object has no module.
        return value.__module__ is not None
    return (
        isinstance(value, _CODE)
        or isdatadescriptor(value)
        or ismethoddescriptor(value)
        or (callable(value) and "__wrapped__" in getattr(value, "__dict__", ()))
    )


def is_mutable_data(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return any(is_mutable_data(part) or is_code(part) for part in value)
    return not (isinstance(value, _CONSTANT) or type(value) is object or is_code(value))


def is_python_class(kind: type) -> bool:
    """Whether the class itself, apart from its bases, comes from a `class` statement."""
    is_built_in = isinstance(vars(kind).get("__new__"), BuiltinFunctionType)
    return not (is_built_in or kind.__flags__ & _IMMUTABLE_TYPE)


def package_of(code: Any) -> str:
    if isinstance(code, CodeType):
        return ""
    if isinstance(code, ModuleType):
        name = code.__name__
    elif isinstance(code, FunctionType):
        name = code.__globals__.get("__name__", "")
    else:
        name = getattr(code, "__module__", None) or "builtins"
    return name.partition(".")[0]


def _wrapped_by(item: Any) -> list[Any]:
    """The functions inside a decorator or a property."""
    if isinstance(item, property):
        return [function for function in (item.fget, item.fset) if function]
    if isinstance(item, cached_property):
        return [item.func]
    has_inner = not isinstance(item, type | ModuleType) and hasattr(item, "__wrapped__")
    return [item.__wrapped__] if has_inner else []


def _caches_mutable_results(item: Any) -> bool:
    """Whether this is a `functools.cache` that hands the same object to all its callers."""
    if isinstance(item, type | ModuleType) or not hasattr(item, "cache_info"):
        return False
    held = [part for part in gc.get_referents(item) if part is not vars(item)]
    held = [v for part in held for v in (part.values() if type(part) is dict else [part])]
    # Cached arrays are tables, which no caller may change.
    return any(is_mutable_data(v) and not isinstance(v, np.ndarray) for v in held)


def _is_native(item: Any) -> bool:
    if isinstance(item, ModuleType):
        return str(vars(item).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))
    if isinstance(item, type):
        return not is_python_class(item)
    return not (
        isinstance(item, FunctionType | CodeType)
        or _wrapped_by(item)
        or is_python_class(type(item))
    )


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


@lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> tuple[set[str], list[str], list[str]]:
    """All names and strings, the globals and the imported modules, with those of nested code."""
    codes = list(with_nested(code))
    steps = [step for part in codes for step in dis.get_instructions(part)]
    names = {n for part in codes for n in (*part.co_names, *part.co_consts) if isinstance(n, str)}
    global_names = [step.argval for step in steps if step.opname.endswith("_GLOBAL")]
    return names, global_names, [step.argval for step in steps if step.opname == "IMPORT_NAME"]
