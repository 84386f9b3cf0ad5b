"""The standardised index and its spike-and-slab spline."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from bnpreg.models.blocks import block
from bnpreg.models.constants import (
    as_data,
    evaluate,
    floats,
    is_random,
    resolve,
    shared,
    training,
    units,
)
from bnpreg.models.data.far_values import refuse_far_values
from bnpreg.models.limits import check_coefficients, check_count
from bnpreg.models.parameters import Parameter, coordinate, ours, parameter, support
from bnpreg.models.scaling import BEND, NEVER, bulk, compress, decompress
from bnpreg.models.terms.pilot import index_metric

INCLUSION = 0.25
MARGIN = 0.5  # sds of the argument beyond the outer knots, from where the spline is a straight line
EMPTY = 1e-300  # added to a squared length, so that weights that are all zero give an index of zero


class Projection(SymbolicOp):
    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        x, omega, centre, metric = inputs
        return [(x @ omega - centre @ omega) / pt.sqrt(omega @ metric @ omega + EMPTY)]


class Percentiles(SymbolicOp):
    """The values of the training index at the given ranks."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        u, ranks = inputs
        below = pt.floor(ranks).astype("int64")
        ordered = u[pt.argsort(u)]
        return [ordered[below] + (ranks - below) * (ordered[below + 1] - ordered[below])]


class Spline(SymbolicOp):
    """Powers of u up to the degree q, plus (u - t)^(q-1) |u - t| for each included knot t.

    Past `MARGIN` beyond the outer knots, each continues along its tangent. Past `bend`, all but
    the linear term take u and t on a log scale, so a long tail leaves the columns of like size.
    """

    __props__ = ("degree", "bend")
    inline = True
    degree: int
    bend: float

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        u, knots, included, coefficients, polynomial = inputs
        w, knots = (compress(v, self.bend) if self.bend < NEVER else v for v in (u, knots))
        inside = pt.clip(w, knots[0] - MARGIN, knots[-1] + MARGIN) if self.degree > 1 else w
        gap, beyond = inside[:, None] - knots, w - inside
        basis, trend = abs(gap), polynomial[0] + polynomial[1] * u
        for power in range(2, self.degree + 1):
            trend += polynomial[power] * inside ** (power - 1) * (inside + power * beyond)
            basis *= gap if power < self.degree else gap + power * beyond[:, None]
        return [trend + basis @ (included * coefficients)]


def _bulk_metric(x: np.ndarray) -> np.ndarray:
    """With no outcome to say which columns matter, the unit suits the one with the longest tail."""
    return index_metric(x - x.mean(0)) * np.min(bulk(x)[1] / x.std(0)) ** 2


@block
def index(x: Any, omega: TensorVariable, *, far_values: str = "error") -> TensorVariable:
    """The index x'omega, centred and divided by its sd over the training rows.

    `x` is a rows-by-covariates array, or `pm.Data` if you want to predict with `pm.set_data`.
    Where a column has a long tail, the centre and the sd are those of the bulk of the rows.
    """
    name = omega.name or "index"
    x = as_data(f"{name}_x", x, ndim=(2,))
    values = training(x)
    check_coefficients(values.shape[1], name, "Use fewer covariates.")
    if constant := np.flatnonzero(np.ptp(values, axis=0) == 0).tolist():
        raise ValueError(f"Columns {constant} of x are constant; remove them from the index.")
    refuse_far_values("x", values, "keep" if is_random(x) else far_values)
    centre = resolve(f"{name}_centre", lambda: bulk(values)[0])
    metric = resolve(f"{name}_metric", lambda: _bulk_metric(values))
    return Projection()(x, omega, shared(centre), shared(metric))


def spread_knots(
    count: int, low: float, high: float, bend: float, rows: np.ndarray | None = None
) -> np.ndarray:
    """Candidates evenly spaced in asinh(u): dense among the data, yet reaching the tails.

    Beside a long tail, `rows` often crowd into a small part of the bulk, and then place half.
    """
    ends = np.arcsinh(compress(np.array([low, high]), bend, np))
    shares, even = np.arange(1, count + 1) / (count + 1), np.linspace(ends[0], ends[1], 2_001)
    below = np.linspace(0, 1, len(even))
    if rows is not None and bend < NEVER:
        # Ties count once, or they would gather several knots in one place.
        distinct = np.unique(np.arcsinh(compress(rows, bend, np)))
        below = (below + np.interp(even, distinct, np.linspace(0, 1, len(distinct)))) / 2
    return decompress(np.sinh(np.interp(shares, below, even)), bend, np)


def _is_index(u: TensorVariable) -> bool:
    return bool(u.owner) and isinstance(u.owner.op, Projection)


def spline_bend(name: str, u: TensorVariable) -> float:
    """Where a spline of u turns to a log scale: nowhere, unless a covariate has a long tail."""
    x = u.owner.inputs[0] if _is_index(u) else u

    def measure() -> float:
        return BEND if not is_random(x) and bulk(training(x))[2].any() else NEVER

    return float(resolve(f"{name}_bend", measure))


def _fixed_knots(u: TensorVariable, count: int, bend: float) -> np.ndarray:
    if _is_index(u):
        x, _, centre, metric = u.owner.inputs
        reach = np.abs((training(x) - evaluate(centre)) / np.diag(evaluate(metric)) ** 0.5).max()
        return spread_knots(count, -reach, reach, bend)
    values = np.array([-3, 3]) if is_random(u) else training(u)
    return spread_knots(count, values.min(), values.max(), bend, None if is_random(u) else values)


def _moving_knots(name: str, u: TensorVariable, count: int) -> TensorVariable:
    if not _is_index(u):
        raise ValueError(f"{name}: placement='percentiles' needs an index from bnpreg.index.")
    x, *rest = u.owner.inputs
    rows = resolve(f"{name}_training_x", lambda: training(x))
    ranks = (len(rows) - 1) * np.arange(1, count + 1) / (count + 1)
    return Percentiles()(Projection()(shared(rows), *rest), shared(ranks))


@block
def free_knot_spline(
    name: str,
    u: Any,
    *,
    knots: Any = 50,
    degree: int = 2,
    placement: str = "fixed",
    inclusion: Parameter = None,
    slab: Parameter = None,
    polynomial: Parameter = None,
    centre: float | None = None,
    scale: float | None = None,
    far_values: str = "error",
) -> TensorVariable:
    """A spline of `u`, an index or a covariate, whose knots are switched on and off.

    `knots` is the number of candidates, or their positions on the standardised scale.
    `placement="percentiles"` moves them with the index. Each is included with probability
    `inclusion` and has a Normal(0, `slab`) coefficient. `polynomial` is the prior of the
    intercept and the powers of u. `centre` and `scale` are the outcome's mean and spread, which
    set the default priors.
    """
    if not isinstance(degree, int | np.integer) or degree not in (1, 2, 3):
        raise ValueError(f"degree={degree!r} is not available; choose 1, 2 or 3.")
    if placement not in ("fixed", "percentiles"):
        raise ValueError(f"placement={placement!r} is unknown; choose 'fixed' or 'percentiles'.")
    count = check_count("knots", np.size(knots) if np.ndim(knots) else knots, 1)
    check_coefficients(count, name, "Lower knots.")
    u = as_data(f"{name}_x", u, ndim=(1,))
    bend = spline_bend(name, u)
    if not is_random(u):
        values = training(u)
        refuse_far_values(f"The covariate of {name}", values, far_values)
        mean, sd = resolve(f"{name}_scaling", lambda: bulk(values)[:2])
        if sd == 0:
            raise ValueError(f"The covariate of {name} is constant; remove the term.")
        u = (u - shared(mean)) / shared(sd)
    if placement == "percentiles":
        positions = _moving_knots(name, u, count)
    elif np.ndim(knots):
        positions = shared(np.sort(np.asarray_chkfinite(knots)))
    else:
        positions = shared(resolve(f"{name}_knots", lambda: _fixed_knots(u, count, bend)))

    knot, power = coordinate(f"{name}_knot", count), coordinate(f"{name}_power", degree + 1)
    unit, is_intercept = units(centre, scale), floats(np.arange(degree + 1) == 0)
    trend = parameter(
        f"{name}_polynomial",
        polynomial,
        lambda: pm.Normal.dist(
            unit[0] * is_intercept, pt.where(is_intercept, unit[2], 2 * unit[1])
        ),
        (power,),
        positive=False,
    )
    sd = parameter(f"{name}_slab", slab, lambda: pm.LogNormal.dist(pt.log(0.2 * unit[1]), 1.5))
    included = inclusion_indicators(name, inclusion, INCLUSION, knot)
    coefficients = ours(pm.Normal(f"{name}_coefficients", 0, sd, dims=knot))
    return Spline(degree=degree, bend=bend)(u, positions, included, coefficients, trend)


def inclusion_indicators(name: str, inclusion: Parameter, default: Any, dim: str) -> TensorVariable:
    """Which knots are in the model. With `inclusion=1` all are, and nothing is sampled."""
    inclusion = default if inclusion is None else inclusion
    if not isinstance(inclusion, Variable):
        if np.any(np.asarray(inclusion) > 1):
            raise ValueError(f"{name}_inclusion={inclusion} is a probability; keep it in (0, 1].")
        if np.all(np.asarray(inclusion) == 1):
            return pt.constant(np.ones(len(pm.modelcontext(None).coords[dim]), dtype="int64"))
    dims = (dim,) if np.ndim(inclusion) else ()
    chance = parameter(f"{name}_inclusion", inclusion, lambda: floats(default), dims)
    if chance in pm.modelcontext(None).free_RVs and support(chance)[1] > 1:
        raise ValueError(f"{name}_inclusion is a probability; give it a prior such as a Beta.")
    return ours(pm.Bernoulli(f"{name}_included", chance, dims=dim))
