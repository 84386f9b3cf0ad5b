"""Karabatsos's single-index model: y = g(x'omega) + group effect + noise."""

from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bnpreg.models.constants import evaluate, floats, resolve, shared
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.parameters import parameter
from bnpreg.models.scaling import NEVER, bulk
from bnpreg.models.spec import GRAPHS, Parts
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
    fit = cache(lambda: _pilot(parts))
    pilot = resolve("pilot", lambda: fit()[0])
    metric = resolve("direction_metric", lambda: fit()[1])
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

    centre = resolve("direction_centre", lambda: bulk(parts.design)[0])
    u = Projection()(parts.x, direction, shared(centre), shared(metric))
    if isinstance(prior, np.ndarray):
        u = index(parts.x, direction, far_values="keep")
    knots = options["knots"]
    if options["placement"] == "fixed":
        weights = prior if isinstance(prior, np.ndarray) else np.linalg.solve(metric, axis)
        knots = resolve("link_knots", lambda: _knots(u, weights, options["knots"], reach))
    link = free_knot_spline(
        "link",
        u,
        knots=knots,
        degree=options["degree"],
        placement=options["placement"],
        centre=float(parts.centre),
        scale=float(parts.scale),
        **parts.priors("link", "inclusion", "slab", "polynomial"),
    )
    parts.observe(link, varies_with=u)


def _knots(u: Any, weights: np.ndarray, count: int, reach: float) -> np.ndarray:
    """Over the `reach` of the pilot index or, beside a long tail, among its mirrored rows."""
    if (bend := spline_bend(u)) == NEVER:
        return spread_knots(count, -reach, reach, bend)
    x, _, centre, metric = u.owner.inputs
    rows = np.abs(evaluate(Projection()(x, floats(weights), centre, metric)))
    knots = spread_knots(count, -rows.max(), rows.max(), bend, np.concatenate([rows, -rows]))
    return (knots - knots[::-1]) / 2


def _pilot(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
    """The axis that signs omega followed by the pilot index's largest size, and the metric.

    The index takes its unit from the bulk of the pilot's, which puts the knots among the rows.
    """
    metric = index_metric(parts.design)
    A = whitener(metric)
    weights = A @ pilot_direction(parts.design, A, parts.rough, np.random.default_rng(0))
    centre, _, tails = bulk(parts.design)
    u = (parts.design - centre) @ weights
    _, sd, long = bulk(u)
    unit = sd if long and tails.any() else 1.0
    return np.append(metric @ weights, max(np.abs(u).max() / unit, 1.0)), metric * unit**2


GRAPHS["single_index"] = _graph
