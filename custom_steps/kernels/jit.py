"""How kernels are compiled, and how they call a density that they are handed."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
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


_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    # Numba's cache watches only a function's own file, yet holds its callees from the others.
    function.__qualname__ += f"_{_SOURCES:x}"
    # Callees are inlined. A call would bind to whichever optimised copy the process loaded first,
    # and copies round differently, so a seed's draws would depend on what ran before.
    return numba.njit(cache=True, forceinline=True, nogil=True, **options, **_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Any:
    return _compile(function, _nrt=True)


def leaf(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so can skip Numba's atomic reference counts."""
    return _compile(function, _nrt=False)


def loop(function: Callable[..., Any]) -> Any:
    """One loop over arrays, pasted into its callers before anything is optimised.

    Vectorised alone, it would carry a promise that its arrays do not overlap. LLVM 22 stretches
    that promise over a caller's loop when the length is a constant, and sums come out wrong.
    """
    return _compile(function, inline="always")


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


@overload(log_density, jit_options=_OPTIONS | {"forceinline": True}, strict=False)
def _compiled_log_density(self: Any, x: Any) -> Any:
    return self.instance_class.__call__
