"""A linear, an additive and a Matérn part, each of which learns which covariates matter."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable
from scipy.special import gammaincinv

from bnpreg.models.blocks import block
from bnpreg.models.constants import (
    as_data,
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
from bnpreg.models.parameters import Parameter, coordinate, ours, parameter
from bnpreg.models.terms.coefficients import Coefficients
from bnpreg.models.terms.knot_centres import ROWS, kmeans
from bnpreg.models.terms.ranks import rank_steps, smooth_ranks

NUGGET = 1e-6  # on the diagonal of the knots' kernel matrix, which long lengths make singular
MOST_WAVES, WAVES = 12, 120  # cosines of one covariate, and about as many of all
MOST_KNOTS = 200, 100  # by default: up to the first of these counts of rows, and from the second
MANY_ROWS = 10_000, 40_000
SPREAD = 1.5  # the prior sd of the log of a covariate's own factor on an sd
LENGTH_SHAPE = 4.0


class Sizes(NamedTuple):
    """The hyperparameters. Each plural has a factor for each covariate on its singular."""

    length: Any
    lengths: Any
    amplitude: Any
    slope_sd: Any
    slope_sds: Any
    wave_sd: Any
    wave_sds: Any
    decay: Any


def matern(rows: Any, knots: Any, xp: Any = pt) -> Any:
    """The Matérn 3/2 kernel between scaled points; `xp` is pytensor or numpy."""
    squares = (rows**2).sum(1)[:, None] + (knots**2).sum(1) - 2 * rows @ knots.T
    distance = xp.sqrt(xp.maximum(squares, 1e-24))
    return (1 + distance) * xp.exp(-distance)


def cosines(ranks: Any, columns: Any, orders: Any, xp: Any = pt) -> Any:
    return np.sqrt(2) * xp.cos(np.pi * ranks[:, columns] * orders)


def column_sds(level: Any, owners: Any, orders: Any, sizes: Sizes, xp: Any = pt) -> Any:
    """The prior sds of the constant, the slopes and the cosines."""
    waves = sizes.wave_sd * sizes.wave_sds[owners] * orders**-sizes.decay
    return xp.concatenate([level, sizes.slope_sd * sizes.slope_sds, waves])


class KernelSurface(SymbolicOp):
    """The coefficients times 1, the columns of z, some cosines, and the kernel at each knot."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        z, waves, ranks, knots, length, lengths, coefficients = inputs
        b, first, last = coefficients[:, 0], 1 + z.shape[1], 1 + z.shape[1] + waves.shape[1]
        total = b[0] + z @ b[1:first] + waves @ b[first:last]
        if knots.type.shape[0] == 0:
            return [total]
        return [total + matern(ranks / (length * lengths), knots / (length * lengths)) @ b[last:]]


class KernelPrecision(SymbolicOp):
    """P: diagonal, but for the knots' own kernel matrix."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        knots, level, owners, orders, *rest = inputs
        sizes = Sizes(*rest)
        diagonal = pt.diag(column_sds(level, owners, orders, sizes) ** -2)
        if knots.type.shape[0] == 0:
            return [diagonal]
        scaled = knots / (sizes.length * sizes.lengths)
        kernel = matern(scaled, scaled) + NUGGET * pt.eye(knots.shape[0])
        corner = pt.zeros((diagonal.shape[0], knots.shape[0]))
        halves = [diagonal, corner], [corner.T, kernel / sizes.amplitude**2]
        return [pt.concatenate([pt.concatenate(half, 1) for half in halves])]


def default_knots(x: np.ndarray, signal: float = 2.25) -> int:
    """The data can resolve more detail with more rows, and a higher ratio of `signal` to noise."""
    wanted, most = 2 * np.sqrt(len(x) * max(signal, 1)), np.interp(len(x), MANY_ROWS, MOST_KNOTS)
    return round(min(wanted, most, len(np.unique(x[:ROWS], axis=0))))


def wave_counts(x: np.ndarray, most: int | None = None) -> np.ndarray:
    """How many cosines each column gets. A straight line is enough for two values."""
    room = np.array([len(np.unique(column)) for column in x.T]) - 1
    room[room == 1] = 0
    if most is None:
        fits = [np.minimum(room, k).sum() <= WAVES for k in range(1, MOST_WAVES + 1)]
        most = max(sum(fits), 2)
    return np.minimum(room, most)


def wave_layout(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The column and the order of each cosine."""
    columns = np.repeat(np.arange(len(counts)), counts)
    return columns, np.arange(1.0, len(columns) + 1) - (np.cumsum(counts) - counts)[columns]


def _around(median: float, log_sd: float) -> TensorVariable:
    return pm.LogNormal.dist(shared(np.log(median)), log_sd)


def _length(median: float) -> TensorVariable:
    """Its left tail is thin. Under a short length each knot fits its own few rows, which gives the
    posterior modes that chains cannot leave."""
    return pm.InverseGamma.dist(LENGTH_SHAPE, shared(median * gammaincinv(LENGTH_SHAPE, 0.5)))


def _sizes(name: str, given: Sizes, labels: list[str], bent: np.ndarray, knots: int) -> Sizes:
    p, axis = len(labels), (coordinate(f"{name}_axis", labels),)
    bends = (coordinate(f"{name}_bending_axis", [labels[j] for j in bent]),) if len(bent) else ()
    # Whether each is needed, its dims, and its prior. At the median length, two typical rows lie
    # about one unit apart.
    priors = Sizes(
        length=(knots, (), partial(_length, p**0.5 / 2)),
        lengths=(knots, axis, partial(_length, 1.0)),
        amplitude=(knots, (), partial(_around, 0.5, 1.0)),
        slope_sd=(True, (), partial(_around, 0.3 / p**0.5, 1.0)),
        slope_sds=(True, axis, partial(_around, 1.0, SPREAD)),
        wave_sd=(bends, (), partial(_around, 0.2 / p**0.5, 1.0)),
        wave_sds=(bends, bends, partial(_around, 1.0, SPREAD)),
        decay=(bends, (), partial(_around, 1.5, 0.4)),
    )
    return Sizes._make(
        parameter(f"{name}_{key}", own, prior, dims)
        if needed
        else floats(np.ones(1) if key.endswith("s") else 1.0)
        for key, own, (needed, dims, prior) in zip(Sizes._fields, given, priors, strict=True)
    )


@block
def gaussian_process(
    name: str,
    x: Any,
    *,
    knots: int | None = None,
    waves: int | None = None,
    length: Parameter = None,
    lengths: Parameter = None,
    amplitude: Parameter = None,
    slope_sd: Parameter = None,
    slope_sds: Parameter = None,
    wave_sd: Parameter = None,
    wave_sds: Parameter = None,
    decay: Parameter = None,
    centre: float | None = None,
    scale: float | None = None,
    labels: Sequence[str] | None = None,
    far_values: str = "error",
) -> TensorVariable:
    """A linear, an additive and a Matérn 3/2 function of the columns of `x`, summed.

    The last two take each column's smoothed rank. The kernel has `knots` fixed knots, the sd
    `amplitude`, and for each column the length `length * lengths`. A standardised column's slope
    has the sd `slope_sd * slope_sds`, and the k-th of its `waves` cosines has the sd
    `wave_sd * wave_sds / k**decay`. Both counts follow the data by default, and either may be 0.
    Sds are in units of `scale`, and `centre` is the outcome's mean. `labels` name the columns.
    """
    x = as_data(f"{name}_x", x, ndim=(1, 2))
    x = x[:, None] if x.ndim == 1 else x
    if is_random(x):
        raise ValueError(f"x of {name} must be data, and this depends on a variable.")
    values, rebuilt = training(x), is_resolved(f"{name}_scaling")
    mean, sd = resolve(f"{name}_scaling", lambda: (values.mean(0), values.std(0)))
    if constant := np.flatnonzero(sd <= 1e-14 * np.abs(mean)).tolist():
        raise ValueError(f"Columns {constant} of x are constant; remove them from {name}.")
    refuse_far_values("x", values, far_values)
    standard, p = (values - mean) / sd, len(mean)
    if labels is not None and len(labels) != p:
        raise ValueError(f"{name} has {len(labels)} labels for {p} columns. Give one each.")
    labels = list(map(str, range(p) if labels is None else labels))

    most = None if waves is None else check_count("waves", waves, 0)
    counts = resolve(f"{name}_waves", lambda: wave_counts(values, most)).astype(int)
    if knots is None:
        knots = int(resolve(f"{name}_knot_count", lambda: default_knots(values)))
    size = 1 + p + counts.sum() + check_count("knots", knots, 0)
    mend = "Lower knots or waves, or use fewer covariates or levels."
    check_coefficients(size, name, mend)
    if not rebuilt:  # A saved fit must open where it could not be sampled.
        check_memory(2 * size * len(values), f"Sampling {name}", mend)

    steps = resolve(f"{name}_steps", lambda: rank_steps(standard))
    z = (x - shared(mean)) / shared(sd)
    ranks, (columns, orders) = smooth_ranks(z, map(shared, steps)), wave_layout(counts)
    positions = floats(np.empty((0, p)))
    if knots:
        some = standard[np.random.default_rng(0).permutation(len(standard))[:ROWS]]
        centres = resolve(f"{name}_knots", lambda: kmeans(smooth_ranks(some, steps, np), knots))
        positions = shared(centres)

    bent, unit = np.flatnonzero(counts), units(centre, scale)
    given = Sizes(length, lengths, amplitude, slope_sd, slope_sds, wave_sd, wave_sds, decay)
    sizes = _sizes(name, given, labels, bent, knots)
    owners = _indices(np.searchsorted(bent, columns))
    P = KernelPrecision()(positions, (unit[2] / unit[1])[None], owners, shared(orders), *sizes)
    basis = ["intercept", *(f"linear {label}" for label in labels)]
    basis += [f"wave {labels[j]} {k:g}" for j, k in zip(columns, orders, strict=True)]
    basis += [f"knot {k}" for k in range(knots)]
    coefficients = Coefficients(
        f"{name}_coefficients",
        shared(np.eye(size, 1)) * unit[0],
        unit[1][None, None] ** 2,
        P,
        _indices(np.zeros(size)),
        *[floats([1.0])] * 3,
        dims=(coordinate(f"{name}_basis", basis), coordinate(f"{name}_response", 1)),
    )
    bends = cosines(ranks, _indices(columns), shared(orders))
    return KernelSurface()(z, bends, ranks, positions, *sizes[:2], ours(coefficients))


def _indices(values: np.ndarray) -> TensorVariable:
    return shared(values).astype("int64")
