"""What every block does around its own graph."""

import zlib
from collections.abc import Callable, Iterator
from functools import wraps
from inspect import signature
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph.basic import Variable

from bnpreg.models.constants import evaluate, is_random

DATA = (
    "u",
    "x",
    "group",
    "slopes",
    "mean",
    "observed",
    "distribution",
    "trials",
    "zeros",
    "weights",
)  # arguments that the trace records as they are
STAMP = "_options"


def double_precision() -> Any:
    """The samplers work in float64, and a graph in float32 would be another model than theirs."""
    return pytensor.config.change_flags(floatX="float64")


def refuse_masked(name: str, value: Any) -> None:
    if isinstance(value, np.ma.MaskedArray) and (count := np.ma.count_masked(value)):
        raise ValueError(f"{name} has {count:,} masked values; drop or fill those rows.")


def _parts(value: Any) -> Iterator[Any]:
    """An argument as text and arrays of numbers."""
    if not isinstance(value, Variable):
        numbers = np.asarray(value, object).size and np.asarray(value).dtype.kind in "biuf"
        yield np.asarray(value, float) if numbers else str(np.asarray(value, object).tolist())
    elif value.owner and isinstance(op := value.owner.op, pm.Distribution):
        yield type(op).__name__
        yield from (evaluate(p) for p in op.dist_params(value.owner) if not is_random(p))


def stamp(name: str, options: dict[str, Any]) -> None:
    """Record a digest of the options as data, so that a trace shows which model it came from.

    The numbers go into a weighted sum, which a change in their last bits leaves close.
    """
    parts = [part for key, value in sorted(options.items()) for part in (key, *_parts(value))]
    text = "\n".join(part for part in parts if isinstance(part, str))
    numbers = np.concatenate([[], *(np.ravel(p) for p in parts if not isinstance(p, str))])
    total = np.arcsinh(np.nan_to_num(numbers)) @ np.sqrt(2 + np.arange(len(numbers)))
    pm.Data(name + STAMP, np.array([zlib.crc32(text.encode(errors="replace")) / 2**32, total]))


def block[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Refuse masked arguments, build in double precision, and stamp the block's options."""

    @wraps(function)
    def build(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments | bound.kwargs
        name = given.pop("name", function.__name__)
        for key, value in given.items():
            refuse_masked(f"{key} of {name}", value)
        with double_precision():
            result = function(*args, **kwargs)
            unstamped = (*DATA, "omega", "observation", "layers", "far_values")
            if options := {key: value for key, value in given.items() if key not in unstamped}:
                stamp(name, options)
        return result

    return build
