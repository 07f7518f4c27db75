"""The kernels' arithmetic: tanh and matrix products, in forms that Numba vectorizes.

tanh is the odd part over the even part of the numerator of the (13, 13) Padé approximant of
exp(2x), which is exact to single precision on [-9, 9].

The matrices here have a few dozen rows. BLAS takes longer to repack them than these loops take to
multiply them, and it would start threads beside torch's.
"""

from math import comb, perm

import numpy as np

from autonomy_gym._utils.jit import subroutine
from autonomy_gym._utils.types import Floats

ZERO, HALF, ONE, _SATURATED = map(np.float32, (0, 0.5, 1, 9))
_PADE = np.array([2**k * comb(13, k) / perm(26, k) for k in range(14)], dtype=np.float32)


@subroutine
def tanh(x: np.float32) -> np.float32:
    x = _SATURATED if x > _SATURATED else x
    x = -_SATURATED if x < -_SATURATED else x
    square, odd, even = x * x, _PADE[13], _PADE[12]
    for k in range(5, -1, -1):
        odd = odd * square + _PADE[2 * k + 1]
        even = even * square + _PADE[2 * k]
    result: np.float32 = x * odd / even
    return result


@subroutine
def write_inner_products(out: Floats, x: Floats, w: Floats) -> None:
    """out = x @ w.T, in blocks of four by two. A block at the edge repeats its last row."""
    last_i, last_j = len(x) - 1, len(w) - 1
    for i in range(0, len(x), 4):
        i1 = i + (i < last_i)
        i2 = i1 + (i1 < last_i)
        i3 = i2 + (i2 < last_i)
        for j in range(0, len(w), 2):
            j1 = j + (j < last_j)
            s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = ZERO
            for k in range(x.shape[1]):
                u, v, x0, x1, x2, x3 = w[j, k], w[j1, k], x[i, k], x[i1, k], x[i2, k], x[i3, k]
                s0, s1, s2, s3 = s0 + x0 * u, s1 + x1 * u, s2 + x2 * u, s3 + x3 * u
                t0, t1, t2, t3 = t0 + x0 * v, t1 + x1 * v, t2 + x2 * v, t3 + x3 * v
            out[i, j], out[i1, j], out[i2, j], out[i3, j] = s0, s1, s2, s3
            out[i, j1], out[i1, j1], out[i2, j1], out[i3, j1] = t0, t1, t2, t3


@subroutine
def add_product(out: Floats, a: Floats, b: Floats) -> None:
    """out += a @ b, four rows of b at a time."""
    whole = len(b) - len(b) % 4
    for k in range(0, whole, 4):
        for i in range(len(out)):
            a0, a1, a2, a3 = a[i, k], a[i, k + 1], a[i, k + 2], a[i, k + 3]
            for j in range(b.shape[1]):
                out[i, j] += a0 * b[k, j] + a1 * b[k + 1, j] + a2 * b[k + 2, j] + a3 * b[k + 3, j]
    for k in range(whole, len(b)):
        for i in range(len(out)):
            a0 = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] += a0 * b[k, j]
