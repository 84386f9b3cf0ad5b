"""How kernels are compiled, and how they call a density that they are handed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.extending import overload

type Array = np.ndarray

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Any:
    return numba.njit(cache=True, nogil=True, _nrt=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A leaf that is small enough to copy into every loop that calls it."""
    return numba.njit(cache=True, forceinline=True, _nrt=False, **_OPTIONS)(function)


def leaf(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so can skip Numba's atomic reference counts."""
    return numba.njit(cache=True, nogil=True, _nrt=False, **_OPTIONS)(function)


def bind(function: Any, *arguments: Any, then: tuple = ()) -> Callable[..., Any]:
    """Fix a kernel's leading arguments, and the types of the rest from the examples in `then`.

    Finding the types of a `NamedTuple` at each call costs as much as a small sweep's arithmetic.
    """
    return partial(function.compile(tuple(map(numba.typeof, arguments + then))), *arguments)


def log_density(self: Any, x: Any) -> Any:
    """`self(x)`, for any callable in Python and for a `NamedTuple` with `__call__` in Numba.

    So one sampler serves both a compiled conditional and, through its `py_func`, a model's logp.
    """
    return self(x)


@overload(log_density, jit_options=_OPTIONS, strict=False)
def _compiled_log_density(self: Any, x: Any) -> Any:
    return self.instance_class.__call__
