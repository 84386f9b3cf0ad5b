"""Karabatsos's single-index model: y = g(x'omega) + group effect + noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bnpreg.models.constants import evaluate, floats, resolve, shared
from bnpreg.models.data.table import read_table
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.families.noise import NOISE_ATOMS
from bnpreg.models.limits import check_coefficients, check_count
from bnpreg.models.parameters import Parameter, parameter
from bnpreg.models.scaling import NEVER, bulk
from bnpreg.models.spec import GRAPHS, Parts, Regression, specify
from bnpreg.models.terms.effects import EFFECT_ATOMS
from bnpreg.models.terms.pilot import index_metric, pilot_direction, whitener
from bnpreg.models.terms.spline import (
    Projection,
    free_knot_spline,
    index,
    spline_bend,
    spread_knots,
)


def _graph(parts: Parts) -> None:
    options, p = parts.options, parts.design.shape[1]
    pilot = resolve("pilot", lambda: _pilot(parts))
    axis, reach = pilot[:-1], pilot[-1]

    prior = parts.priors("", "direction").get("direction")
    if isinstance(prior, np.ndarray):
        if prior.shape != (p,) or not prior.any():
            raise ValueError(f"A fixed direction needs the shape ({p},) and a nonzero weight.")
        prior = prior / np.linalg.norm(prior)
    mu = shared(np.full(p, p**-0.5))
    direction = parameter(
        "direction", prior, lambda: VonMisesFisher.dist(mu, 1.0), ("covariate",), positive=False
    )
    # (direction, g) and (-direction, g mirrored) fit alike; omega is the one on the pilot's side.
    # PyTensor would take two seconds longer to compile a dot product.
    sign = pt.where((direction * shared(axis)).sum() < 0, -1.0, 1.0)
    pm.Deterministic("omega", sign * direction, dims="covariate")

    u = index(parts.x, direction, far_values="keep")
    if options["placement"] == "fixed":
        bend = float(resolve("link_bend", lambda: spline_bend(u)))
        weights = np.linalg.solve(evaluate(u.owner.inputs[3]), axis)
        weights = prior if isinstance(prior, np.ndarray) else weights
        resolve("link_knots", lambda: _knots(u, weights, options["knots"], reach, bend))
    link = free_knot_spline(
        "link",
        u,
        knots=options["knots"],
        degree=options["degree"],
        placement=options["placement"],
        centre=float(parts.centre),
        scale=float(parts.scale),
        **parts.priors("link", "inclusion", "slab", "polynomial"),
    )
    parts.observe(link, varies_with=u)


def _knots(u: Any, weights: np.ndarray, count: int, reach: float, bend: float) -> np.ndarray:
    """Over the `reach` of the pilot index or, beside a long tail, among its mirrored rows."""
    if bend == NEVER:
        return spread_knots(count, -reach, reach, bend)
    x, _, centre, metric = u.owner.inputs
    rows = np.abs(evaluate(Projection()(x, floats(weights), centre, metric)))
    knots = spread_knots(count, -rows.max(), rows.max(), bend, np.concatenate([rows, -rows]))
    return (knots - knots[::-1]) / 2


def _pilot(parts: Parts) -> np.ndarray:
    """The axis that signs omega, followed by the pilot index's largest size.

    The index takes its unit from the bulk of the pilot's, which puts the knots among the rows.
    """
    metric = index_metric(parts.design)
    A = whitener(metric)
    weights = A @ pilot_direction(parts.design, A, parts.rough, np.random.default_rng(0))
    centre, _, tails = bulk(parts.design)
    u = (parts.design - resolve("direction_centre", lambda: centre)) @ weights
    _, sd, long = bulk(u)
    unit = sd if long and tails.any() else 1.0
    resolve("direction_metric", lambda: metric * unit**2)
    return np.append(metric @ weights, max(np.abs(u).max() / unit, 1.0))


GRAPHS["single_index"] = _graph


def single_index(
    data: Any,
    y: Any,
    x: Any,
    *,
    group: Any = None,
    knots: int = 50,
    degree: int = 2,
    placement: str = "fixed",
    outcome: str = "continuous",
    censored: tuple[float | None, float | None] | None = None,
    exposure: Any = None,
    cutpoints: str = "learn",
    noise: str | None = None,
    heteroscedastic: bool = False,
    effects: str = "dp",
    noise_atoms: int = NOISE_ATOMS,
    effect_atoms: int = EFFECT_ATOMS,
    priors: Mapping[str, Parameter] | None = None,
    missing: str = "error",
    far_values: str = "error",
) -> Regression:
    """The single-index model of column `y` on columns `x`, as a PyMC model.

    `posterior["omega"]` is the unit vector of weights on the standardised covariates. The link is
    a spline of `degree` 1 to 3 over `knots` candidates, whose `placement` is "fixed" or the
    paper's moving "percentiles". `group` names one or more columns with random `effects`, "dp" or
    "normal". `noise` is "dp" (the default), "dp_skew" or "normal". `outcome` is "continuous",
    "binary", "ordinal", "count", "poisson" or "negative_binomial". `priors` maps a variable's name
    to a number or a `.dist()`. `missing="drop"` drops incomplete rows, and `far_values="keep"`
    fits a value that would be refused as a code, such as 9999.
    """
    schema, table = read_table(
        data, y, x, group=group, outcome=outcome, censored=censored, exposure=exposure,
        missing=missing, far_values=far_values,
    )  # fmt: skip
    if len(schema.responses) > 1:
        raise ValueError("single_index takes one response. Fit each alone, or use surface.")
    check_coefficients(check_count("knots", knots, 1), "The link", "Lower knots.")
    spec = specify(
        "single_index",
        schema,
        priors,
        knots=knots,
        degree=degree,
        placement=placement,
        cutpoints=cutpoints,
        noise=noise,
        heteroscedastic=heteroscedastic,
        effects=effects,
        noise_atoms=noise_atoms,
        effect_atoms=effect_atoms,
    )
    return spec.build(table)
