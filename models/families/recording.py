"""A likelihood block's arguments for its layers, checked and put in the model's data."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from bnpreg.models.blocks import block
from bnpreg.models.constants import as_data, evaluate, floats, resolve, shared
from bnpreg.models.families.layers import Layers, Record
from bnpreg.models.families.outcomes import FAR


def _refuse(name: str, wrong: Any, cause: str) -> None:
    if count := np.count_nonzero(wrong):
        raise ValueError(f"{name} has {count:,} rows {cause}. Correct or drop them.")


def by_row(name: str, given: Any, rows: int) -> TensorVariable:
    data = as_data(name, given, (1,))
    if (length := len(evaluate(data))) != rows:
        raise ValueError(f"{name} has {length:,} values for {rows:,} rows. Give one each.")
    return data


def _end(name: str, given: Any, open_end: float, rows: int) -> TensorVariable:
    """A number or one for each row, where None, NaN and infinity leave the end open."""
    if not isinstance(given, Variable):
        given = np.asarray(np.nan if given is None else given, float)
        given = np.nan_to_num(given, nan=open_end, posinf=FAR, neginf=-FAR)
    return by_row(name, given, rows) if given.ndim else floats(given)


def is_by_row(censored: Any) -> bool:
    return isinstance(censored, tuple | list) and any(
        end.ndim if isinstance(end, Variable) else np.ndim(end) for end in censored
    )


def record_of(
    name: str,
    data: TensorVariable,
    censored: Any = None,
    interval: Any = None,
    event: Any = None,
    entry: Any = None,
    horizon: float | None = None,
) -> Record | None:
    """From a block's arguments of these names. `censored` has a limit for each row, or is None."""
    if all(given is None for given in (censored, interval, event, entry, horizon)):
        return None
    y, found = evaluate(data), Record()._asdict()
    if y.ndim > 1 or y.dtype.kind != "f" or (interval is not None and event is not None):
        raise ValueError(
            f"{name}: limits by row need one continuous response, and event no interval."
        )
    for keys, pair in ((("floor", "ceiling"), censored), (("lower", "upper"), interval)):
        if pair is not None:
            for key, given, end in zip(keys, pair, (-FAR, FAR), strict=True):
                found[key] = _end(f"{name}_row_{key}", given, end, len(y))
            low, high = (evaluate(found[key]) for key in keys)
            _refuse(name, low > high, "whose lower limit is above the upper")
            _refuse(name, (y < low) | (y > high), "whose value lies outside its limits")
    if event is not None:
        seen = evaluate(event := by_row(f"{name}_event", event, len(y)))
        _refuse(name, ~np.isin(seen, (0, 1)), "whose event is neither 0 nor 1")
        if not seen.any():
            raise ValueError(f"{name} has no events, so its times say nothing. Check event.")
        found |= {"lower": data, "upper": pt.where(event, data, FAR)}
        if horizon is None:  # Past the last event, the data do not identify a mean.
            horizon = float(resolve(f"{name}_horizon", lambda: y[seen == 1].max()))
    if entry is not None:
        found["entry"] = by_row(f"{name}_entry", entry, len(y))
        _refuse(name, evaluate(found["entry"]) >= y, "that end no later than their entry")
    if horizon is not None:
        if not (isinstance(horizon, int | float | np.number) and horizon > 0):
            raise ValueError(f"horizon={horizon!r} must be a positive time.")
        found["horizon"] = shared(min(horizon, FAR))
    return Record._make(map(floats, found.values()))


def register(
    name: str,
    core: Variable,
    data: TensorVariable,
    record: Record | None = None,
    zeros: Any = None,
    weights: Any = None,
    dims: Any = None,
) -> TensorVariable:
    """Observe a likelihood through its layers."""
    if weights is not None:
        weights = by_row(f"{name}_weights", weights, len(evaluate(data)))
        _refuse(name, evaluate(weights) < 0, "with a negative weight")
    if zeros is not None and (record or core.ndim != 1):
        raise ValueError(f"{name}: zeros takes one response, which is not censored.")
    rv = Layers(core, record, None if zeros is None else floats(zeros), weights).wrapped()
    return pm.modelcontext(None).register_rv(rv, name, observed=data, dims=dims)


@block
def likelihood(
    name: str,
    distribution: TensorVariable,
    *,
    observed: Any,
    zeros: Any = None,
    weights: Any = None,
    dims: Any = None,
) -> TensorVariable:
    """Observe one of PyMC's distributions, given as a `.dist()`, with extra zeros or weights.

    `zeros` is the log odds of an extra zero in each row, and `weights` raise each row's likelihood
    to a power.

        likelihood("visits", pm.Poisson.dist(pt.exp(mean)), observed=visits, zeros=odds)
    """
    whole = not distribution.dtype.startswith("float")
    data = as_data(f"{name}_observed", observed, (1,), int if whole else float)
    if whole and not isinstance(observed, Variable):
        _refuse(name, np.asarray(observed) % 1, "that are not whole numbers")
    if not distribution.ndim:
        distribution = change_dist_size(distribution, data.shape)
    return register(name, distribution, data, None, zeros, weights, dims)
