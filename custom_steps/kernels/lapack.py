"""BLAS and LAPACK from inside kernels, on strided views. Numba's own need contiguous copies."""

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from bnpreg.custom_steps.kernels.jit import Array, kernel

LOWER, PLAIN = b"LN"  # Fortran sees our arrays transposed.


def _routine(library: str, name: str, arguments: int) -> types.ExternalFunction:
    """Kernels call it by a symbol. An address would keep them out of the disk cache."""
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    add_symbol(f"bnpreg_{name}", address)
    return types.ExternalFunction(f"bnpreg_{name}", types.void(*[types.voidptr] * arguments))


_dgemm = _routine("blas", "dgemm", 13)
_dpotrf, _dpotri = _routine("lapack", "dpotrf", 5), _routine("lapack", "dpotri", 5)


@kernel
def upper_factor(A: Array, invert: bool) -> bool:
    """Factor A[:, :len(A)] = R'R in its upper triangle or, if `invert`, turn that R into inv(A).

    Return whether the matrix is positive definite.
    """
    half, sizes = np.empty(1, np.uint8), np.empty(3, np.int32)
    half[0], sizes[0], sizes[1] = LOWER, A.shape[0], A.shape[1]
    size, stride, failure = sizes[0:], sizes[1:], sizes[2:]
    if invert:
        _dpotri(half.ctypes, size.ctypes, A.ctypes, stride.ctypes, failure.ctypes)
    else:
        _dpotrf(half.ctypes, size.ctypes, A.ctypes, stride.ctypes, failure.ctypes)
    return failure[0] == 0


@kernel
def multiply(A: Array, B: Array, start: int, out: Array) -> None:
    """out = A @ B[:, start:], as far as both reach."""
    flag, sizes, factors = np.empty(1, np.uint8), np.empty(5, np.int32), np.empty(2)
    flag[0], factors[0], factors[1] = PLAIN, 1.0, 0.0
    sizes[0], sizes[1], sizes[2] = min(out.shape[1], B.shape[1] - start), len(A), len(B)
    sizes[3], sizes[4] = B.shape[1], out.shape[1]
    plain, inner = flag.ctypes, sizes[2:].ctypes
    _dgemm(
        plain, plain, sizes.ctypes, sizes[1:].ctypes, inner,
        factors.ctypes, B[0][start:].ctypes, sizes[3:].ctypes, A.ctypes, inner,
        factors[1:].ctypes, out.ctypes, sizes[4:].ctypes,
    )  # fmt: skip
