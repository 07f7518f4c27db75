"""What an environment keeps in its classes and modules, and so shares with all its copies."""

import sys
from types import FunctionType, ModuleType
from typing import Any

from autonomy_gym.rollouts.isolation import generators_among

_LIBRARIES = ("abc", "builtins", "gymnasium", "numpy", "random", "torch", "typing")


def ambient_generators(code: list[Any]) -> list[Any]:
    """Generators kept in these classes or in their modules, which training draws on too."""
    return generators_among(value for home in _homes(code) for value in list(vars(home).values()))


def _homes(code: list[Any]) -> set[Any]:
    """The user's own classes and modules among or behind these, in which globals live."""
    homes = {base for item in code for base in getattr(item, "__mro__", [item])}
    homes |= {sys.modules.get(getattr(item, "__module__", "")) for item in homes}
    return {home for home in homes if isinstance(home, type | ModuleType) and not _is_library(home)}


def constants(code: list[Any]) -> dict[int, tuple[Any, str]]:
    """By id, where to find the globals that an environment may compare with `is`."""
    return {
        id(value): (owner, name)
        for home in _homes(code)
        for owner, table in _namespaces(home)
        for name, value in list(table.items())
        if type(value) is object or (name.isupper() and _is_record(type(value)))
    }


def _namespaces(home: Any) -> list[tuple[Any, Any]]:
    if isinstance(home, ModuleType):
        return [(home.__name__, vars(home))]
    # In a worker process, the methods of a script's class have globals of their own.
    methods = [member for member in vars(home).values() if isinstance(member, FunctionType)]
    theirs = [m.__globals__ for m in methods if m.__globals__.get("__name__") == home.__module__]
    return [(home, vars(home)), *((home.__module__, table) for table in theirs)]


def is_class_of_script(item: Any) -> bool:
    is_class = isinstance(item, type) and item.__module__ in ("__main__", "__mp_main__")
    return is_class and item.__qualname__.isidentifier()


def _is_record(kind: type) -> bool:
    """Whether its instances merely hold data, unlike a simulator that copies must not share."""
    members = [item for base in kind.__mro__[:-1] for item in vars(base).items()]
    return not _is_library(kind) and not any(
        callable(member) and not name.startswith("__") for name, member in members
    )


def _is_library(home: Any) -> bool:
    name = home.__name__ if isinstance(home, ModuleType) else home.__module__
    return name.partition(".")[0] in _LIBRARIES


def find_constant(home: Any, name: str) -> Any:
    return getattr(sys.modules[home] if isinstance(home, str) else home, name)
