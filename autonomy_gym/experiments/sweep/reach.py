"""Following a job through the user's own code, to the globals and the texts that it can read."""

import dis
import importlib.util
import inspect
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from joblib.hashing import NumpyHasher

from autonomy_gym._utils.bytecode import with_nested

_LONGEST_SHOWN = 80


class Reach:
    """Gathers what the values given to `digest` lead to. Installed libraries are not followed."""

    def __init__(self) -> None:
        self.globals: dict[str, str] = {}
        self.texts: set[str] = set()
        self.code: set[str] = set()
        self._followed: dict[int, Any] = {}
        self._namesakes: Counter[str] = Counter()

    def digest(self, value: Any) -> str:
        """It changes with the value, and is the same in every process."""
        return str(_Hasher(self).hash(value))

    def follow(self, owner: FunctionType | type) -> None:
        module = getattr(owner, "__module__", None) or "__main__"
        if id(owner) in self._followed or _is_library(module):
            return
        self._followed[id(owner)] = owner
        if isinstance(owner, type):
            self._follow_class(owner)
        else:
            self._follow_function(owner, module)

    def _follow_function(self, function: FunctionType, module: str) -> None:
        self.code.add(code_digest(function.__code__))
        codes = list(with_nested(function.__code__))
        names = {name for code in codes for name in code.co_names}
        self.texts |= {text for code in codes for text in _texts_among(code.co_consts)}
        # Closures of one factory share a name, so they are numbered.
        scope = f"{module}.{function.__qualname__}"
        self._namesakes[scope] += 1
        scope += f"#{self._namesakes[scope]}" * (self._namesakes[scope] > 1)
        for name, value in carried_values(function).items():
            self._note(scope, name, value, names)
        for step, then in pairwise(step for code in codes for step in dis.get_instructions(code)):
            name = step.argval
            if step.opname == "IMPORT_NAME" and not _is_library(name):
                # If this fails here, it may still work where the job runs.
                with suppress(Exception):
                    self._note(module, name, importlib.import_module(name), names)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                value = function.__globals__[name]
                # A job that reads `args.rate` doesn't depend on `args.seeds`.
                if then.opname == "LOAD_ATTR" and then.argval in _fields(value):
                    name, value = f"{name}.{then.argval}", _fields(value)[then.argval]
                self._note(module, name, value, names)

    def _follow_class(self, owner: type) -> None:
        for name, member in vars(owner).items():
            # A static or class method, a property, or a cached one.
            inner = (getattr(member, part, None) for part in ("__func__", "fget", "func"))
            if isinstance(function := next(filter(None, inner), member), FunctionType):
                self.follow(function)
            elif not (name.startswith("__") or inspect.isdatadescriptor(member)):
                self._note(f"{owner.__module__}.{owner.__qualname__}", name, member, set())
        for base in owner.__bases__:
            self.follow(base)

    def _note(self, scope: str, name: str, value: Any, mentioned: set[str]) -> None:
        """Of a module, only the names that the code has `mentioned` count."""
        key = f"{scope}.{name}".removeprefix("__main__.")
        if isinstance(value, ModuleType):
            for member in () if _is_library(value.__name__) else mentioned & vars(value).keys():
                self._note(value.__name__, member, vars(value)[member], mentioned - {member})
        elif key not in self.globals:
            digest = self.digest(value)
            is_short = isinstance(value, int | float | str) and len(repr(value)) <= _LONGEST_SHOWN
            self.globals[key] = repr(value) if is_short else f"a {type(value).__name__} {digest}"


class _Hasher(NumpyHasher):  # type: ignore[misc]
    """joblib's hash, which reports what it meets, and also takes tensors, lambdas and modules."""

    def __init__(self, reach: Reach) -> None:
        super().__init__()
        self._reach = reach

    def save(self, value: Any) -> None:
        torch = sys.modules.get("torch")
        if callable(value) and not isinstance(value, FunctionType | type):
            # Cached or compiled, a function holds state that says nothing about it.
            value = getattr(value, "__wrapped__", value)
        if isinstance(value, str | PurePath):
            self._reach.texts.add(str(value))
        elif isinstance(value, FunctionType | type):
            self._reach.follow(value)
            if "<" in value.__qualname__ or hasattr(value, "__wrapped__"):
                value = value.__qualname__
        elif isinstance(value, ModuleType):
            value = value.__name__
        elif isinstance(value, frozenset):
            # joblib puts only sets in a fixed order.
            value = set(value)
        elif torch and isinstance(value, torch.Tensor):
            value = value.detach().cpu().double().numpy()
        try:
            super().save(value)
        except Exception:
            # A lock or an open file has no value to compare.
            super().save(type(value).__name__)


def carried_values(function: FunctionType) -> dict[str, Any]:
    """Its default arguments, and what it closes over."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    return defaults | dict(inspect.getclosurevars(function).nonlocals)


def code_digest(code: CodeType) -> str:
    constants = [code_digest(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return Reach().digest((code.co_code, code.co_names, constants))


def _fields(value: Any) -> dict[str, Any]:
    return (
        {} if callable(value) or isinstance(value, ModuleType) else getattr(value, "__dict__", {})
    )


def _texts_among(constants: Iterable[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, tuple | frozenset):
            yield from _texts_among(constant)
        elif isinstance(constant, str):
            yield constant


@cache
def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    if package == "autonomy_gym" or package in sys.stdlib_module_names:
        return True
    spec = None
    with suppress(ValueError):
        spec = None if package == "__main__" else importlib.util.find_spec(package)
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any({"site-packages", "dist-packages"} & set(PurePath(place).parts) for place in places)
