"""How kernels are compiled, and how they call a density that they are handed."""

import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload

type Array = np.ndarray

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


# Kernels import nothing from outside this folder, so its files are all that their cache depends on.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


class _Unoptimised(JITCodeLibrary):
    """Code for callers to link in. Optimising and emitting it alone would double the wait.

    It would also go wrong: a loop vectorised alone promises that its arrays do not overlap, and
    LLVM 22 stretches that promise over a caller's loop.
    """

    skipped = False

    def _optimize_final_module(self) -> None:
        self._finalized = self.skipped = True
        self._get_module_for_linking()  # which it keeps
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _Callee(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = _Unoptimised(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library = library
        result = super().compile_extra(function)
        if not library.skipped:
            raise RuntimeError(_CHANGED)
        return result


_CHANGED = (
    f"Numba {numba.__version__} does not call a hook that bnpreg overrides, and without it may "
    "miscompile the samplers. Install the version of Numba that bnpreg requires."
)
if not (hasattr(JITCodeLibrary, "_optimize_final_module") and hasattr(Compiler, "compile_extra")):
    raise ImportError(_CHANGED)


# A call would bind to whichever optimised copy the process loaded first, and copies round
# differently, so a seed's draws would depend on what ran before.
_INLINED = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": _Callee}


# Outside their domains these give NaN or infinity when compiled, where Python's would raise.
_COMPILED_MATH = SimpleNamespace(
    **vars(math) | {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sqrt")}
)


class Kernel:
    """A function that Python calls compiled and cached, and that other kernels inline."""

    def __init__(self, function: Callable[..., Any], allocates: bool = True) -> None:
        # Numba's cache watches only a function's own file, yet holds its callees from the others.
        function.__qualname__ += f"_{_SOURCES:x}"
        jit = partial(numba.njit, function, _nrt=allocates, **_OPTIONS)
        self.py_func, self.compiled, self._callee = function, jit(nogil=True), jit(**_INLINED)
        if numba.config.DISABLE_JIT:
            function.__globals__["math"] = _COMPILED_MATH
            return
        self._numba_type_ = numba.typeof(self._callee)
        with suppress(RuntimeError):  # Numba has found no folder that it can write to.
            self.compiled.enable_caching()

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)


def kernel(function: Callable[..., Any]) -> Any:
    return Kernel(function)


def leaf(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so can skip Numba's atomic reference counts."""
    return Kernel(function, allocates=False)


def bind(function: Any, *arguments: Any, then: tuple = ()) -> Callable[..., Any]:
    """Fix a kernel's leading arguments, and the types of the rest from the examples in `then`.

    Finding the types of a `NamedTuple` at each call costs as much as a small sweep's arithmetic.
    """
    if numba.config.DISABLE_JIT:
        return partial(function, *arguments)
    return partial(
        function.compiled.compile(tuple(map(numba.typeof, arguments + then))), *arguments
    )


def _method(name: str, allocates: bool) -> Callable[[Any, Any], Any]:
    """A function that calls this method: of any object in Python, and of a `NamedTuple` in Numba.

    So one sampler serves both a compiled conditional and, through its `py_func`, a model's logp.
    """

    def call(self: Any, x: Any) -> Any:
        return getattr(self, name)(x)

    @overload(call, jit_options=_OPTIONS | _INLINED | {"_nrt": allocates}, strict=False)
    def compiled(self: Any, x: Any) -> Any:
        return getattr(self.instance_class, name)

    return call


leaf_density = _method("__call__", allocates=False)
log_density = _method("__call__", allocates=True)
drift = _method("drift", allocates=True)
