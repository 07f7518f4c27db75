"""What a sweep's job is, and the settings by which a folder recognizes it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from types import CodeType
from typing import Any

import joblib
import pandas as pd

from autonomy_gym.experiments.sweep.folder import as_stored

Job = Callable[..., pd.DataFrame]

PLAIN = (bool, int, float, str, list, tuple, dict, type(None))


def describe(job: Any, callers: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Its name and the values that it carries. A lambda has no name, so its code stands in."""
    if isinstance(job, partial):
        name, values = describe(job.func, callers), {"arguments": job.args, **job.keywords}
    elif inspect.ismethod(job):
        name, values = describe(job.__func__, callers), {"self": job.__self__}
    elif inspect.isfunction(job):
        code = f" {_digest(job.__code__)}" if job.__name__ == "<lambda>" else ""
        name, values = {"job": job.__name__ + code}, _carried_by(job)
    elif is_dataclass(job):
        name = {"job": type(job).__name__}
        values = {field.name: getattr(job, field.name) for field in fields(job)}
    else:
        raise ValueError(f"job must be a function, a partial or a dataclass, got {job!r}.")
    # "job" is taken by the name.
    return name | {
        "its job" if key == "job" else key: _as_setting(value, (*callers, job))
        for key, value in values.items()
    }


def _carried_by(function: Any) -> dict[str, Any]:
    """Its default arguments, what it closes over, and the plain global values that it reads."""
    found = inspect.getclosurevars(function)
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return (
        {name: value for name, value in found.globals.items() if isinstance(value, PLAIN)}
        | {p.name: p.default for p in parameters if p.default is not p.empty}
        | dict(found.nonlocals)
    )


def _as_setting(value: Any, callers: tuple[Any, ...]) -> Any:
    """The value itself where a file can hold it, and otherwise something that changes with it."""
    if inspect.ismodule(value) or inspect.isclass(value):
        return value.__name__
    if inspect.isfunction(value) or isinstance(value, partial):
        return "itself" if any(value is caller for caller in callers) else describe(value, callers)
    if isinstance(value, PLAIN):
        with suppress(ValueError, TypeError):
            return as_stored(value)
    return joblib.hash(value)


def _digest(code: CodeType) -> str:
    constants = [_digest(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return str(joblib.hash((code.co_code, code.co_names, constants)))
