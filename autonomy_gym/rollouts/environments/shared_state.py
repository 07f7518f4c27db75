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

from autonomy_gym._utils.bytecode import with_nested

# These reach other processes or machines, of which no copy can be made.
OUTWARD = frozenset(
    "asyncio ctypes dbm http multiprocessing shelve socket sqlite3 subprocess urllib xmlrpc".split()  # noqa: SIM905
)
# These keep no state for an environment, and their objects pickle whole or not at all.
TRUSTED = (sys.stdlib_module_names - OUTWARD) | frozenset(
    """Box2D PIL _pytest ale_py attr autonomy_gym cloudpickle cv2 dateutil einops gymnasium jax
    jaxlib matplotlib mujoco networkx numba numpy omegaconf pandas polars pyarrow pydantic pygame
    pytest pytz rich sb3_contrib scipy shapely skimage sklearn stable_baselines3 sympy torch tqdm
    typing_extensions yaml""".split()  # noqa: SIM905
)
# What evaluation calls on an environment. Its other methods count once the code names them.
PLAYING = ("action_masks", "get_state", "get_variables", "reset", "step")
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
        homes = {id(v.owner): v.owner for v in outer if isinstance(v.owner, type | dict)}
        homes.pop(id(sys.modules), None)
        before = [(home, set(_names_of(home))) for home in homes.values()]
        try:
            for variable, value in self.values.items():
                variable.set(value)
            yield
        finally:
            for home, names in before:
                if len(_names_of(home)) != len(names):
                    known = names | {v.name for v in outer if v.owner is home}
                    added = (Variable(home, name) for name in _names_of(home).keys() - known)
                    outer |= {v: UNSET for v in added if not isinstance(v.get(), ModuleType)}
            self.values = {variable: variable.get() for variable in outer}
            for variable, value in outer.items():
                variable.set(value)


class SharedVariables:
    """The variables that some code can reach, outside trusted libraries."""

    def __init__(self, called: Iterable[str] = PLAYING) -> None:
        self.obstacles: list[str] = []
        """What is reached, and may hold state that cannot be seen."""
        self.stateful_functions: list[str] = []
        """Those whose state cannot be sent to another process: their own, or its environment."""
        self._variables: dict[tuple[int, str], Variable] = {}
        self._followed: dict[int, Any] = {}
        self._homes: list[Any] = []
        """The modules and the environments' classes, of which only named members count."""
        self._names = set(called)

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
        # Any name in the code may be a member of any of these.
        while n_matched != (n_matched := (len(self._homes), len(self._names))):
            for home in list(self._homes):
                for name in sorted(self._names & vars(home).keys()):
                    self._follow_member(home, name)
        return len(self._variables) > size

    def _follow_member(self, home: Any, name: str) -> None:
        if isinstance(home, ModuleType):
            if not _is_dunder(name):
                self.add_variable(vars(home), name)
        elif package_of(home) not in TRUSTED:
            self.add_variable(home, name)
        elif isinstance(method := vars(home)[name], FunctionType):
            # A library's method may call the user's.
            self._names |= _names_in(method.__code__)[0]

    def add_variable(self, owner: Any, name: str) -> None:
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
        if isinstance(item, type) and issubclass(item, gym.Env):
            self._homes.append(item)
            for base in item.__bases__:
                self._follow(base)
        if package in TRUSTED:
            return
        if package in OUTWARD or _is_native(item):
            self.obstacles.append(package)
        elif is_cache(item) and any(map(is_mutable_data, _cached_by(item))):
            self.obstacles.append(f"the cached results of {item.__name__}")
        elif isinstance(item, ModuleType):
            self._homes.append(item)
            # A home is watched for new names once it has a variable.
            self.add_variable(vars(item), "__doc__")
        elif isinstance(item, type):
            self._follow_class(item)
        elif isinstance(item, FunctionType):
            self._follow_function(item)
        elif isinstance(item, CodeType):
            self._follow_names(item, "")
        elif package_of(type(item)) not in TRUSTED:
            self._follow(type(item))
            self._follow_attributes(item)

    def _follow_class(self, kind: type) -> None:
        for base in (type(kind), *kind.__bases__):
            self._follow(base)
        self.add_variable(kind, "__doc__")
        for name, member in list(vars(kind).items()):
            if is_code(member):
                is_implicit = _is_dunder(name) and name != "__init__"
                is_reached = is_implicit or not issubclass(kind, gym.Env)
            else:
                is_reached = not (_is_dunder(name) or name == "_abc_impl" or issubclass(kind, Enum))
            if is_reached:
                self.add_variable(kind, name)

    def _follow_function(self, function: FunctionType) -> None:
        for name in self._follow_names(function.__code__, function.__globals__.get("__package__")):
            self.add_variable(function.__globals__, name)
        cells = [Variable(cell, "cell_contents") for cell in function.__closure__ or ()]
        for cell in cells:
            self.add_variable(cell.owner, cell.name)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for name in ("__defaults__", "__kwdefaults__") if defaults else ():
            self.add_variable(function, name)
        held = [*(cell.get() for cell in cells), *self._follow_attributes(function)]
        is_stateful = any(map(is_mutable_data, defaults)) or not all(map(is_code, held))
        if is_stateful and "<" not in function.__qualname__:
            self.stateful_functions.append(function.__qualname__)

    def _follow_attributes(self, item: Any) -> list[Any]:
        held = {n: v for n, v in getattr(item, "__dict__", {}).items() if not _is_dunder(n)}
        for name in held:
            self.add_variable(item, name)
        return list(held.values())

    def _follow_names(self, code: CodeType, package: str | None) -> list[str]:
        """Note the names in some code, follow its imports, and return its globals."""
        names, global_names, imports = _names_in(code)
        self._names |= names
        if names & {"environ", "getenv"}:
            self.stateful_functions.append(code.co_qualname)
        for name in imports:
            for module in (name, f"{package or ''}.{name}".strip(".")):
                if module in sys.modules:
                    self._follow(sys.modules[module])
                elif module.partition(".")[0] not in TRUSTED:
                    # If a copy is the first to import it, training must still get it new.
                    self.add_variable(sys.modules, module)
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
    is_fixed = isinstance(value, _CONSTANT) or type(value) is object or is_code(value)
    return not is_fixed or (is_cache(value) and package_of(value) not in TRUSTED)


def is_cache(value: Any) -> bool:
    return type(value) is type(_names_in)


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


def _cached_by(cache: Any) -> list[Any]:
    """The results that a `functools.cache` hands to all its callers."""
    held = [part for part in gc.get_referents(cache) if part is not vars(cache)]
    return [v for part in held for v in (part.values() if type(part) is dict else [part])]


def _names_of(home: Any) -> Any:
    return home if isinstance(home, dict) else vars(home)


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
    # A constructor names it only to call its base's.
    names -= {"__init__"} if code.co_name == "__init__" else set()
    global_names = [step.argval for step in steps if step.opname.endswith("_GLOBAL")]
    return names, global_names, [step.argval for step in steps if step.opname == "IMPORT_NAME"]
