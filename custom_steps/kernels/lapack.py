"""LAPACK from inside kernels, on strided views. Numba's own need contiguous copies."""

import ctypes
from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import config, types
from numba.extending import get_cython_function_address

from bnpreg.custom_steps.kernels.jit import Array, kernel

LOWER = ord("L")  # Fortran sees our arrays transposed.


def _routine(name: str) -> Any:
    """Kernels call it by a symbol. An address would keep them out of the disk cache."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    if config.DISABLE_JIT:
        return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)
    add_symbol(f"bnpreg_{name}", address)
    return types.ExternalFunction(f"bnpreg_{name}", types.void(*[types.voidptr] * 5))


_dpotrf, _dpotri = _routine("dpotrf"), _routine("dpotri")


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
