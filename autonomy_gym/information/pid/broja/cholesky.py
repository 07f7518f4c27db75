"""Cholesky factors, in place, of matrices stored by their envelope.

A factor fills in nothing outside the envelope, and holds the reciprocals of its diagonal. The
routines work on a diagonal block, from row `start` up to `stop`. Indices in inner loops are
unsigned, which spares Numba's test for negative ones and lets the loops use vector instructions.
"""

from math import sqrt
from typing import NamedTuple

import llvmlite.binding
import numpy as np
from numba import types
from numba.extending import get_cython_function_address

from autonomy_gym._utils.jit import inlined, inner
from autonomy_gym._utils.types import Floats, Ints

# Called by name, since Numba cannot cache code that holds an address.
llvmlite.binding.add_symbol(
    "autonomy_gym_dpotrf", get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
)
_dpotrf = types.ExternalFunction("autonomy_gym_dpotrf", types.void(*[types.voidptr] * 5))
_UPPER = ord("U")

Index = int | np.int64


class Matrix(NamedTuple):
    """Row i holds the columns from `first[i]` to i, and (i, j) lies at `values[offset[i] + j]`."""

    values: Floats
    offset: Ints
    first: Ints


@inner
def factor(matrix: Matrix, start: Index, stop: int) -> bool:
    """Return whether the block was positive definite."""
    values, offset, first = matrix
    for i in range(start, stop):
        for j in range(first[i], i + 1):
            begin = max(np.int64(first[i]), np.int64(first[j]))
            known = _dot(values, offset[i] + begin, values, offset[j] + begin, j - begin)
            rest = values[offset[i] + j] - known
            if j == i and not rest > 0:
                return False
            values[offset[i] + j] = rest * values[offset[j] + j] if j < i else 1 / sqrt(rest)
    return True


@inner
def factor_square(matrix: Matrix, size: int, arguments: Ints) -> bool:
    """`factor` by LAPACK, for a first block stored in full. `arguments` is room for three int32."""
    # Fortran's upper triangle is C's lower one.
    arguments[0], arguments[1] = _UPPER, size
    size_address, status_address = arguments[1:].ctypes, arguments[2:].ctypes
    _dpotrf(arguments.ctypes, size_address, matrix.values.ctypes, size_address, status_address)
    for i in range(size):
        matrix.values[i * (size + 1)] = 1 / matrix.values[i * (size + 1)]
    succeeded: bool = arguments[2] == 0
    return succeeded


@inner
def solve(matrix: Matrix, start: Index, stop: int, x: Floats) -> None:
    """Replace `x[start:stop]` by its product with the inverse of the factored block."""
    values, offset, first = matrix
    for i in range(start, stop):
        begin = np.int64(first[i])
        x[i] = (x[i] - _dot(values, offset[i] + begin, x, begin, i - begin)) * values[offset[i] + i]
    for i in range(stop - 1, start - 1, -1):
        begin = np.int64(first[i])
        x[i] *= values[offset[i] + i]
        add_multiple(x, begin, -x[i], values, offset[i] + begin, i - begin)


@inlined
def _dot(left: Floats, left_at: Index, right: Floats, right_at: Index, length: Index) -> float:
    total = 0.0
    for k in range(length):
        total += left[np.uint64(left_at + k)] * right[np.uint64(right_at + k)]
    return total


@inlined
def add_multiple(
    total: Floats, total_at: Index, weight: float, term: Floats, term_at: Index, length: Index
) -> None:
    for k in range(length):
        total[np.uint64(total_at + k)] += weight * term[np.uint64(term_at + k)]
