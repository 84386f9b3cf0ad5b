"""The term `Index`, which is the mean of Karabatsos's single-index model: g(x'omega)."""

from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bnpreg.models.constants import floats, resolve, shared, training
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.formula.term import ModelTerm, Site
from bnpreg.models.limits import check_coefficients, check_count
from bnpreg.models.parameters import coordinate, parameter
from bnpreg.models.scaling import NEVER, bulk
from bnpreg.models.terms.pilot import index_metric, pilot_direction, whitener
from bnpreg.models.terms.selection import selected
from bnpreg.models.terms.spline import (
    Projection,
    free_knot_spline,
    index,
    spline_bend,
    spread_knots,
)


class Index(ModelTerm):
    """`Index(*columns, select=False, by=None)`: a free-knot spline of a weighted sum of columns.

    `select` switches each column in or out. `by` gives each level of a category its own, or
    multiplies it by a number. The other options are `knots`, `degree` and `placement`, and the
    priors `direction`, `direction_inclusion`, `inclusion`, `slab` and `polynomial`.
    """

    prefix = "link"
    defaults = {"knots": 50, "degree": 2, "placement": "fixed", "select": False}
    priors = ("direction", "direction_inclusion", "inclusion", "slab", "polynomial")

    @property
    def spans_slopes(self) -> bool:
        return len(self.columns) == 1

    def block(self, site: Site) -> TensorVariable:
        parts, settings, name = site.parts, site.settings, site.short("direction")
        count = check_count("knots", settings["knots"], 1)
        check_coefficients(count, "The link", "Lower knots.")
        x, labels = parts.standardised(self.columns), parts.labels(self.columns)
        whole, p = tuple(labels) == parts.schema.features, len(labels)
        dim = "covariate" if whole else coordinate(f"{site.name}_covariate", labels)
        fit = cache(lambda: _pilot(site.design, site.rough))
        pilot = resolve(site.short("pilot"), lambda: fit()[0])
        centre = resolve(f"{name}_centre", lambda: fit()[1])
        metric = resolve(f"{name}_metric", lambda: fit()[2])
        axis, reach = pilot[:-1], pilot[-1]

        prior = site.priors("direction", short=True).get("direction")
        if fixed := isinstance(prior, np.ndarray):
            if prior.shape != (p,) or not prior.any():
                raise ValueError(f"A fixed direction needs the shape ({p},) and a nonzero weight.")
            prior = prior / np.linalg.norm(prior)
        mu = shared(np.full(p, p**-0.5))
        direction = parameter(
            name, prior, lambda: VonMisesFisher.dist(mu, 1.0), (dim,), positive=False
        )
        if not isinstance(select := settings.pop("select"), bool):
            raise ValueError(f"select={select!r} of {self!r} must be True or False.")
        if select:
            if fixed or settings["placement"] != "fixed":
                cause = "a fixed direction" if fixed else f"placement={settings['placement']!r}"
                raise ValueError(f"{self!r} cannot have select=True with {cause}. Drop either.")
            widths = {column: len(parts.labels([column])) for column in self.columns}
            [chance] = site.priors("direction_inclusion", short=True).values() or [None]
            direction = selected(name, direction, widths, chance)
        elif "direction_inclusion" in self.options:
            raise ValueError(f"{self!r} has a direction_inclusion, which needs select=True.")
        # (direction, g) and (-direction, g mirrored) fit alike; omega is on the pilot's side.
        # PyTensor would take two seconds longer to compile a dot product.
        sign = pt.where((direction * shared(axis)).sum() < 0, -1.0, 1.0)
        pm.Deterministic(site.short("omega"), sign * direction, dims=dim)

        if fixed:
            direction.name = site.short("index")
            u = site.index = index(x, direction, far_values="keep")
        else:
            u = site.index = Projection()(x, direction, shared(centre), shared(metric))
        if settings["placement"] == "fixed":
            weights: Any = prior if fixed else np.linalg.solve(metric, axis)
            bend = spline_bend(site.name, u)
            knots = resolve(f"{site.name}_knots", lambda: _knots(u, weights, count, reach, bend))
            settings["knots"] = knots
        priors = site.priors(*self.priors[2:])
        return free_knot_spline(
            site.name, u, centre=site.centre, scale=site.scale, **settings, **priors
        )


def _knots(u: Any, weights: np.ndarray, count: int, reach: float, bend: float) -> np.ndarray:
    """Over the `reach` of the pilot index or, beside a long tail, among its mirrored rows."""
    if bend == NEVER:
        return spread_knots(count, -reach, reach, bend)
    x, _, centre, metric = u.owner.inputs
    rows = np.abs(training(Projection()(x, floats(weights), centre, metric)))
    knots = spread_knots(count, -rows.max(), rows.max(), bend, np.concatenate([rows, -rows]))
    return (knots - knots[::-1]) / 2


def _pilot(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The axis that signs omega followed by the pilot index's largest size; the centre; the metric.

    The index takes its unit from the bulk of the pilot's, which puts the knots among the rows.
    """
    metric = index_metric(x - x.mean(0))
    A = whitener(metric)
    weights = A @ pilot_direction(x, A, y, np.random.default_rng(0))
    centre, _, tails = bulk(x)
    u = (x - centre) @ weights
    _, sd, long = bulk(u)
    unit = sd if long and tails.any() else 1.0
    return np.append(metric @ weights, max(np.abs(u).max() / unit, 1.0)), centre, metric * unit**2
