"""Constants that blocks take from the training data, recorded so that a model can be rebuilt."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.compile import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType

_RECORD: ContextVar[dict[str, np.ndarray] | None] = ContextVar("constants", default=None)
_ROWS: ContextVar[Any] = ContextVar("rows", default=slice(None))
INTERPRETED = Mode(linker="py", optimizer=None)


@contextmanager
def recording(known: Mapping[str, np.ndarray] | None = None) -> Iterator[dict[str, np.ndarray]]:
    """Collect the constants of the blocks built inside, reusing those already `known`."""
    record = dict(known or {})
    token = _RECORD.set(record)
    try:
        yield record
    finally:
        _RECORD.reset(token)


def resolve(name: str, compute: Callable[[], ArrayLike]) -> np.ndarray:
    """Return the recorded constant of this name, or compute and record it."""
    record = _RECORD.get()
    record = {} if record is None else record
    key = pm.modelcontext(None).name_for(name)
    if key not in record:
        record[key] = np.asarray(compute(), dtype=float)
    return record[key]


def recorded(name: str) -> np.ndarray:
    """A constant that a block has resolved, inside `recording`."""
    return (_RECORD.get() or {})[pm.modelcontext(None).name_for(name)]


def is_resolved(name: str) -> bool:
    return pm.modelcontext(None).name_for(name) in (_RECORD.get() or {})


def shared(value: ArrayLike) -> TensorVariable:
    """Hold a constant outside the compiled code, so that PyTensor's cache serves new data."""
    return pytensor.shared(np.asarray(value, dtype=float))


def _parents(variable: Variable) -> list[Variable]:
    return variable.owner.inputs if variable.owner and not _is_imputed(variable) else []


def _is_imputed(variable: Variable) -> bool:
    return bool(variable.owner and getattr(variable.owner.op, "acts_as_data", False))


def is_random(variable: Variable) -> bool:
    """Whether the value depends on a random variable of any kind: each has a generator.

    Data with imputed cells count as data, and `evaluate` gives those their provisional values.
    """
    return any(isinstance(v.type, RandomType) for v in walk([variable], _parents))


def has_imputed(variable: Variable) -> bool:
    return any(map(_is_imputed, ancestors([variable])))


def evaluate(variable: Variable) -> np.ndarray:
    """The current value of a graph of data and constants, without compiling it."""
    if isinstance(variable, SharedVariable):
        return np.asarray(variable.get_value(borrow=True))
    return np.asarray(pytensor.function([], variable, mode=INTERPRETED)())


@contextmanager
def from_rows(rows: Any) -> Iterator[None]:
    """Let the blocks built inside take their scaling and knots from these rows alone."""
    token = _ROWS.set(rows)
    try:
        yield
    finally:
        _ROWS.reset(token)


def training(variable: Variable) -> np.ndarray:
    """The value of data in the rows from which a block takes its constants."""
    return evaluate(variable)[_ROWS.get()]


def as_data(name: str, value: Any, ndim: tuple[int, ...], dtype: type = float) -> TensorVariable:
    """Check an array and put it in `pm.Data`; a variable of the model passes through."""
    given = isinstance(value, Variable)
    if not given:
        value = np.asarray(value, dtype=float)
    if value.ndim not in ndim:
        wanted = " or ".join(map(str, ndim))
        raise ValueError(f"{name} has {value.ndim} dimensions; pass an array with {wanted}.")
    if given and is_random(value):
        return value
    if bad := np.count_nonzero(~np.isfinite(evaluate(value) if given else value)):
        raise ValueError(f"{name} has {bad} missing or infinite values; drop or fill those rows.")
    return value if given else pm.Data(name, value.astype(dtype))


def units(centre: Any, scale: float | None, shape: tuple[int, ...] = ()) -> TensorVariable:
    """A term's prior centre, prior scale and intercept sd, in the units of the outcome.

    With no `scale` they are 0, 1 and 10 until one of our likelihoods calls `adopt_units`.
    """
    if scale is not None and not 0 < scale < np.inf:
        raise ValueError(f"scale={scale} must be a positive number, such as the outcome's sd.")
    given = 0.0 if centre is None else centre, scale or 1.0, 5 * (scale or 2.0)
    values = shared([np.broadcast_to(value, shape) for value in given])
    values.tag.open_units = (centre,) if scale is None else None
    return values


def adopt_units(mean: Variable, centre: Any, scale: Any) -> None:
    """Give the outcome's units to the terms in `mean` that were built without any.

    The first that has an intercept takes the outcome's level, and the others centre on zero.
    """
    left = centre
    for variable in ancestors([mean]):
        if given := getattr(variable.tag, "open_units", None):
            own, left = (left, 0 * left) if given[0] is None else (given[0], left)
            # A term of the user's may carry the level instead, so zero must stay plausible too.
            values = np.broadcast_arrays(own, scale, 5 * scale + abs(centre))
            if np.shape(values) == variable.get_value().shape:
                variable.set_value(np.array(values))
                variable.tag.open_units = None


def floats(value: Any) -> TensorVariable:
    """A float64 tensor; PyTensor would store a Python 0.5 as float32."""
    return pt.as_tensor(value if isinstance(value, Variable) else np.asarray(value, float))
