"""The one way in which this package compiles its inner loops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, **options: Any) -> Function:
    """Compile `function` with Numba on its first call, and cache the result on disk."""
    return cast(Function, numba.njit(cache=True, error_model="numpy", **options)(function))
