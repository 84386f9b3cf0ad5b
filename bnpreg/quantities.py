"""The graphs of what a model says of each row of an observed variable."""

from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean as mean_value
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from bnpreg.models.families.links import mean_of
from bnpreg.models.families.outcomes import ContinuousRV, Latent, OrdinalRV
from bnpreg.models.graph import Graph, made_by, parameters
from bnpreg.models.terms.effects import Effects


def quantity(
    model: pm.Model, rv: Variable, name: str, classes: Any = (), observed: Any = None
) -> Variable:
    """The graph of a quantity that has a value for each row of an observed variable.

    "latent" is the latent response's mean, or the predictor behind a link. `classes` are what an
    ordinal outcome's count for, and `observed` stands in for the observed values.
    """
    observed = model.rvs_to_values[rv] if observed is None else observed
    if not (ours := made_by(rv, ContinuousRV)):
        if name == "latent":
            return mean_of(Graph(model), rv)
        if rows := tuple(observed.shape)[: rv.ndim - rv.owner.op.ndim_supp]:
            with suppress(NotImplementedError):
                rv = change_dist_size(rv, rows)  # PyMC gave it the size of the training rows.
    if name == "log_density":
        density = log_density(model, rv, observed)
        return density.sum(tuple(range(1, density.ndim))) if density.ndim > 1 else density
    if not ours:
        return rv if name == "predicted" else _mean(rv)
    z = Latent(*parameters(rv))
    if name == "predicted":
        return pt.as_tensor(classes)[rv] if len(classes) else rv
    if name == "latent":
        return z.mean if rv.ndim == 2 else ContinuousRV.expected(z)
    if name == "probability":
        above = OrdinalRV.exceedance(z)
        return pt.concatenate([1 - above[:, :1], above[:, :-1] - above[:, 1:], above[:, -1:]], 1)
    if len(classes):
        return classes[0] + OrdinalRV.exceedance(z) @ np.diff(classes).astype(float)
    return rv.owner.op.expected(z)


def log_density(model: pm.Model, rv: Variable, value: Variable) -> Variable:
    """As a function of the model's own variables and group effects.

    Where PyMC must derive a density, as for `pm.Censored`, it copies the graph. The copies of
    those would be drawn afresh, so they are hidden from it.
    """
    used = set(ancestors(rv.owner.inputs, model.basic_RVs))
    hidden = {v: v.type() for v in used if v in model.basic_RVs or made_by(v, Effects)}
    point = value.type()
    density = pm.logp(graph_replace(rv, hidden, strict=False), point, warn_rvs=False)
    shown = {stand_in: v for v, stand_in in hidden.items()} | {point: value}
    return graph_replace(density, shown, strict=False)


def _mean(rv: Variable) -> Variable:
    try:
        return mean_value(rv)
    except (NotImplementedError, UndefinedMomentException):
        raise ValueError(
            f"PyMC knows no mean for the distribution of {rv.name}. lpds and loo need none. "
            "For draws, use pm.set_data with pm.sample_posterior_predictive."
        ) from None


def given_others(model: pm.Model, rv: Variable | None, graph: Variable) -> Variable:
    """The graph with the model's other observed variables at their observed values."""
    others = {other: model.rvs_to_values[other] for other in model.observed_RVs if other is not rv}
    return graph_replace(graph, others, strict=False)
