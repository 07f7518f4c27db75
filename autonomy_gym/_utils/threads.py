"""Keeping small linear algebra on one thread, where a pool only costs time and fights torch's."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 (Numba's BLAS, which must be loaded before the pools are listed)
from threadpoolctl import ThreadpoolController


@cache
def _blas_pools() -> Any:
    # Listing the loaded libraries takes milliseconds, and limiting them microseconds.
    return ThreadpoolController().select(user_api="blas")


def one_thread() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread, and put its setting back afterward."""
    limit: AbstractContextManager[Any] = _blas_pools().limit(limits=1)
    return limit
