"""Li and Villani's mean: linear, thin-plate surface and additive components with free knots."""

from collections.abc import Collection, Sequence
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
    is_resolved,
    resolve,
    shared,
    training,
    units,
)
from bnpreg.models.data.far_values import refuse_far_values
from bnpreg.models.limits import check_coefficients, check_count, check_memory
from bnpreg.models.parameters import Parameter, check_covariance, coordinate, fixed, ours, parameter
from bnpreg.models.scaling import KnotAxes, knot_axes, levelled
from bnpreg.models.terms.coefficients import COMPONENTS, Coefficients, prior_precision, shrinkages
from bnpreg.models.terms.knot_centres import additive_centres, default_counts, kmeans
from bnpreg.models.terms.spline import inclusion_indicators


def design(z: Any, bent: Any, surface: Any, additive: Any, lengths: Any) -> TensorVariable:
    """The columns 1, z, r^2 log r for each surface knot, and the same for each additive knot.

    `bent` holds the covariates along which the knots lie.
    """
    squares = []
    if surface.type.shape[0] != 0:
        rows, knots = bent / lengths, surface / lengths
        squares.append((rows**2).sum(1)[:, None] + (knots**2).sum(1) - 2 * rows @ knots.T)
    if additive.type.shape[1] != 0:
        squares.append(((bent[:, :, None] - additive) ** 2).reshape((z.shape[0], additive.size)))
    plates = [r2 * pt.log(r2) / 2 for r2 in (pt.maximum(r2, 1e-100) for r2 in squares)]
    return pt.concatenate([pt.ones((z.shape[0], 1)), z, *plates], axis=1)


class ThinPlate(SymbolicOp):
    __props__ = ("ndim",)
    inline = True
    ndim: int

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        *geometry, included, coefficients = inputs
        active = pt.concatenate([pt.ones(inputs[0].shape[1] + 1), included])
        mean = design(*geometry) @ (active[:, None] * coefficients)
        return [mean if self.ndim == 2 else mean[:, 0]]


class GramPrecision(SymbolicOp):
    """P, where it moves with the knots."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        *geometry, component, uses_gram = inputs
        columns = design(*geometry)
        return [prior_precision(columns.T @ columns, component, uses_gram)]


def _lengths(
    name: str, scales: Any, prior: Parameter, sd: np.ndarray, dim: str, rebuilt: bool
) -> TensorVariable:
    """Each covariate's length inside the distance, in its sds.

    Each set of covariates that could take short lengths is a mode, with knots arranged to suit it.
    So the more covariates there are, the nearer the prior holds them to the paper's lengths of 1.
    """
    if isinstance(scales, str) and scales == "learn":
        # A saved fit that has no record of the spread had 1.
        spread = float(resolve(f"{name}_length_spread", lambda: 1 if rebuilt else 1 / len(sd)))
        return parameter(f"{name}_lengths", prior, lambda: pm.LogNormal.dist(0, spread), (dim,))
    if isinstance(scales, str) and scales == "sd":
        return shared(np.ones_like(sd))
    return shared(in_sds(scales, sd))


def in_sds(scales: Any, sd: np.ndarray) -> np.ndarray:
    """Lengths that are given in the covariates' units."""
    lengths = np.asarray(scales)
    numbers = lengths.dtype.kind in "iuf" and lengths.shape == sd.shape
    if not numbers or not np.all(np.isfinite(lengths) & (lengths > 0)):
        raise ValueError(
            f"scales={scales!r} must be 'learn', 'sd' or {len(sd)} positive lengths, "
            "one for each numeric covariate."
        )
    return lengths / sd


def _knots(name: str, bent: np.ndarray, counts: Sequence[int], free: bool, cov: Any) -> list[Any]:
    """The surface and additive knots, in standardised coordinates around fixed centres."""
    p, axis = bent.shape[1], f"{name}_axis"
    knots = [floats(np.empty((0, p))), floats(np.empty((p, 0)))]
    cov = fixed(f"{name}_knot_covariance", cov)
    cov = np.eye(p) * cov if cov.shape in ((), (p,)) else cov
    if any(counts):
        check_covariance(f"{name}_knot_covariance", cov, p)
    if counts[0]:
        knots[0] = shared(resolve(f"{name}_surface_centres", lambda: kmeans(bent, counts[0])))
        dims = coordinate(f"{name}_surface_knot", counts[0]), axis
        if free:
            knots[0] = ours(pm.MvNormal(f"{name}_surface_knots", knots[0], shared(cov), dims=dims))
    if counts[1]:
        centres = resolve(f"{name}_additive_centres", lambda: additive_centres(bent, counts[1]))
        knots[1], dims = shared(centres), (axis, coordinate(f"{name}_additive_knot", counts[1]))
        if free:
            sd = shared(np.sqrt(np.diag(cov))[:, None] * np.ones(counts[1]))
            knots[1] = ours(pm.Normal(f"{name}_additive_knots", knots[1], sd, dims=dims))
    return knots


def knot_counts(
    name: str, shape: tuple[int, int, int], features: int, surface: Any, additive: Any
) -> tuple[int, int]:
    """The two counts, for a `shape` of rows, bending covariates and responses, within limits."""
    rebuilt = is_resolved(f"{name}_counts")  # A saved fit must open where it could not be sampled.
    default = resolve(f"{name}_counts", lambda: default_counts(*shape)).astype(int)
    surface = check_count("surface_knots", default[0] if surface is None else surface, 0)
    additive = check_count("additive_knots", default[1] if additive is None else additive, 0)
    if (surface or additive) and not shape[1]:
        raise ValueError(f"{name} has no numeric covariate to bend; set both knot counts to 0.")
    columns = 1 + features + surface + additive * shape[1]
    mend = "Lower surface_knots or additive_knots, or use fewer covariates or responses."
    check_coefficients(columns * shape[2], name, mend)
    if not rebuilt:
        check_memory(3 * columns * shape[0], f"Sampling {name}", mend)
    return surface, additive


def _precision(
    name: str,
    z: np.ndarray,
    bends: Any,
    axes: KnotAxes,
    geometry: Any,
    component: Any,
    uses_gram: Any,
) -> Any:
    if uses_gram[1:].any():
        z = resolve(f"{name}_training_x", lambda: z)
        rows = shared(z), shared(axes.place(z[:, bends], np))
        return GramPrecision()(*rows, *geometry, pt.constant(component), pt.constant(uses_gram))
    linear = np.column_stack([np.ones(len(z)), z])
    gram = resolve(f"{name}_gram", lambda: linear.T @ linear)
    gram = np.pad(gram, (0, len(component) - len(gram)))
    return shared(prior_precision(gram, component, uses_gram, np))


def _prior_units(variance: Any, centre: Any, scale: float | None) -> tuple[Any, TensorVariable]:
    """The intercepts' prior mean, and the prior's Sigma as a matrix."""
    if variance is not None and floats(variance).ndim == 2:
        covariance = floats(variance)
        size = pm.pytensorf.resolve_shapes([covariance.shape[0]])[0]
        return units(centre, None if centre is None else 1.0, (int(evaluate(size)),))[0], covariance
    unit = units(centre, scale)
    return unit[0][None], floats(unit[1] ** 2 / 4 if variance is None else variance)[None, None]


def _prior_mean(given: Any, level: TensorVariable, shape: tuple[int, int]) -> TensorVariable:
    if given is None:
        return shared(np.eye(shape[0])[0])[:, None] * level
    given = fixed("prior_mean", given)
    if given.shape not in ((), shape[:1], shape):
        raise ValueError(f"prior_mean has shape {given.shape}; the coefficients have {shape}.")
    return shared(np.zeros(shape) + (given[:, None] if given.ndim == 1 else given))


@block
def thin_plate(
    name: str,
    x: Any,
    *,
    variance: Any = None,
    surface_knots: int | None = None,
    additive_knots: int | None = None,
    free_knots: bool = True,
    scales: Any = "learn",
    smooth: Sequence[int] | None = None,
    gram_prior: Collection[str] = (),
    inclusion: Parameter = None,
    lengths: Parameter = None,
    linear_shrinkage: Parameter = None,
    surface_shrinkage: Parameter = None,
    additive_shrinkage: Parameter = None,
    knot_covariance: Any = 1.0,
    prior_mean: Any = None,
    centre: Any = None,
    scale: float | None = None,
    labels: Sequence[str] | None = None,
    dims: str | None = None,
    far_values: str = "error",
) -> TensorVariable:
    """A linear, a thin-plate surface and an additive function of the columns of `x`, summed.

    `variance` is the Sigma of the coefficients' prior: pass the likelihood's own variance, or its
    covariance for several responses, whose dimension is `dims`. Without it, the prior takes its
    units from `centre` and `scale`. `additive_knots` counts per covariate, and only the columns
    `smooth` bend. `scales` is "learn", "sd" or a length for each of those. The components named
    in `gram_prior` have P = X'X, and the others P = I. With `inclusion` below 1, knots are
    switched on and off. `knot_covariance` is each knot's prior covariance, and `prior_mean` the
    coefficients' prior mean, both on standardised covariates. `labels` name the columns.
    """
    if unknown := set(gram_prior) - set(COMPONENTS):
        raise ValueError(f"gram_prior has {sorted(unknown)}; choose from {COMPONENTS}.")
    x = as_data(f"{name}_x", x, ndim=(2,))
    values, rebuilt = training(x), is_resolved(f"{name}_scaling")
    mean, sd = resolve(f"{name}_scaling", lambda: (values.mean(0), values.std(0)))
    if constant := np.flatnonzero(sd <= 1e-14 * np.abs(mean)).tolist():
        raise ValueError(f"Columns {constant} of x are constant; remove them from {name}.")
    refuse_far_values("x", values, "keep" if is_random(x) else far_values)
    standard, p = (values - mean) / sd, len(mean)
    bends = np.arange(p) if smooth is None else np.asarray(smooth, dtype="int64")
    labels = list(labels or map(str, range(p)))
    level, covariance = _prior_units(variance, centre, scale)
    responses = len(evaluate(level))
    extent = len(values), len(bends), responses
    counts = knot_counts(name, extent, p, surface_knots, additive_knots)

    sizes = p + 1, counts[0], counts[1] * len(bends)
    shape = sum(sizes), responses

    axis = coordinate(f"{name}_axis", [labels[j] for j in bends])
    axes = knot_axes(name, standard[:, bends])
    placed = axes.place(standard[:, bends], np)
    knots = _knots(name, placed, counts, free_knots, knot_covariance)
    if isinstance(scales, str) and scales == "learn" and not counts[0]:
        scales = "sd"
    geometry = *knots, _lengths(name, scales, lengths, sd[bends] * axes.unit, axis, rebuilt)
    knot_names = [f"surface {k}" for k in range(counts[0])]
    knot_names += [f"additive {labels[j]} {k}" for j in bends for k in range(counts[1])]
    knot = coordinate(f"{name}_knot", knot_names)
    included = inclusion_indicators(name, inclusion if knot_names else 1, 1.0, knot)

    component = np.repeat(np.arange(3), sizes)
    uses_gram = np.isin(COMPONENTS, list(gram_prior)) & np.greater(sizes, 0)
    response = dims or coordinate(f"{name}_response", shape[1])
    basis = coordinate(
        f"{name}_basis", ["intercept", *(f"linear {c}" for c in labels), *knot_names]
    )
    given = linear_shrinkage, surface_shrinkage, additive_shrinkage
    coefficients = Coefficients(
        f"{name}_coefficients",
        _prior_mean(prior_mean, level, shape),
        covariance,
        _precision(name, standard, bends, axes, geometry, component, uses_gram),
        pt.constant(component),
        *shrinkages(name, given, sizes, uses_gram, len(values), response),
        dims=(basis, response),
    )
    ndim = 2 if variance is not None and floats(variance).ndim == 2 else 1
    z = (x - shared(mean)) / shared(sd)
    bent = axes.place(z[:, bends])
    bent = bent if is_random(x) else levelled(name, bent, placed)
    return ThinPlate(ndim=ndim)(z, bent, *geometry, included, ours(coefficients))
