"""What a sweep's job is, and the settings by which a folder recognizes it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from types import FunctionType
from typing import Any

import pandas as pd

from autonomy_gym.experiments.sweep.folder import as_stored
from autonomy_gym.experiments.sweep.reach import Reach, carried_values, code_digest

Job = Callable[..., pd.DataFrame]

PLAIN = (bool, int, float, str, list, tuple, dict, type(None))


def describe(job: Any, callers: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Its name and the values that it carries. A lambda has no name, so its code stands in."""
    if isinstance(job, partial):
        name, values = describe(job.func, callers), {"arguments": job.args, **job.keywords}
    elif inspect.ismethod(job):
        name, values = describe(job.__func__, callers), {"self": job.__self__}
    elif inspect.isfunction(job):
        code = f" {code_digest(job.__code__)}" if job.__name__ == "<lambda>" else ""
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


def _carried_by(function: FunctionType) -> dict[str, Any]:
    """With the plain globals that it reads itself. `Reach` finds those that lie further off."""
    read = inspect.getclosurevars(function).globals
    return {k: v for k, v in read.items() if isinstance(v, PLAIN)} | carried_values(function)


def _as_setting(value: Any, callers: tuple[Any, ...]) -> Any:
    """The value itself where a file can hold it, and otherwise something that changes with it."""
    if inspect.ismodule(value) or inspect.isclass(value):
        return value.__name__
    if inspect.isfunction(value) or isinstance(value, partial):
        return "itself" if any(value is caller for caller in callers) else describe(value, callers)
    if isinstance(value, PLAIN):
        with suppress(ValueError, TypeError):
            return as_stored(value)
    return Reach().digest(value)
