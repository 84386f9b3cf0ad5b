"""The graphs of what a model says of each row of an observed variable."""

from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean as mean_value
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import UndefinedMomentException
from pymc.logprob.abstract import _logcdf
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from bnpreg.models.families.layers import Layers, layers_of, unweighted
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
    rv, (core, record, zeros, _) = unweighted(rv), layers_of(rv)
    ours = made_by(core, ContinuousRV)
    if name == "latent":
        if not ours:
            return mean_of(Graph(model), rv)
        z = Latent(*parameters(core))
        return z.mean if rv.ndim == 2 else ContinuousRV.expected(z)
    if (
        core is rv
        and not ours
        and (rows := tuple(observed.shape)[: rv.ndim - rv.owner.op.ndim_supp])
    ):
        with suppress(NotImplementedError):
            rv = core = change_dist_size(rv, rows)  # PyMC gave it the size of the training rows.
    if name == "log_density":
        density = log_density(model, rv, observed)
        return density.sum(tuple(range(1, density.ndim))) if density.ndim > 1 else density
    if name == "predicted":
        if made_by(core, pm.BetaBinomial):  # which Numba cannot draw in one step
            trials, *shapes = parameters(core)
            drawn = pm.Binomial.dist(
                trials, pm.Beta.dist(*pt.broadcast_arrays(*shapes, trials)[:2])
            )
            return Layers(drawn, None, zeros).wrapped()
        if record:  # without the inputs that new rows may lack
            return pt.clip(core, record.floor, record.ceiling)
        return pt.as_tensor(classes)[rv] if len(classes) else rv
    if not ours:
        return _beside_zeros(_mean(core), zeros)
    z = Latent(*parameters(core))
    if name == "probability":
        above = OrdinalRV.exceedance(z)
        return pt.concatenate([1 - above[:, :1], above[:, :-1] - above[:, 1:], above[:, -1:]], 1)
    if len(classes):
        return classes[0] + OrdinalRV.exceedance(z) @ np.diff(classes).astype(float)
    if record:
        ends = record.floor, pt.minimum(record.ceiling, record.horizon)
        return core.owner.op.clipped_mean(z, *ends)
    return _beside_zeros(core.owner.op.expected(z), zeros)


def _beside_zeros(value: Variable, odds: Any, at_zero: Any = 0.0) -> Variable:
    return value if odds is None else value * pt.sigmoid(-odds) + at_zero * pt.sigmoid(odds)


def above(rv: Variable, levels: Any) -> Variable:
    """The probability that each row's outcome exceeds its level."""
    core, record, zeros, _ = layers_of(rv)
    if made_by(core, ContinuousRV):
        chance = core.owner.op.above(levels, Latent(*parameters(core)))
    elif made_by(core, pm.BetaBinomial):  # whose CDF PyMC has for one value at a time
        trials, alpha, beta = (value[:, None] for value in pt.broadcast_arrays(*parameters(core)))
        counts = pt.arange(
            pt.maximum(pt.minimum(levels, trials[:, 0]).max(), 0).astype("int64") + 1
        )
        masses = pt.exp(pm.BetaBinomial.logp(counts, trials, alpha, beta))
        chance = pt.maximum(1 - (masses * (counts <= levels[:, None])).sum(1), 0)
    else:
        whole = not core.dtype.startswith("float")
        value = pt.floor(levels) if whole else levels
        chance = -pt.expm1(_logcdf(core.owner.op, value, *core.owner.inputs))
    if record:
        chance = pt.where(levels < record.floor, 1.0, chance * (levels < record.ceiling))
    return _beside_zeros(chance, zeros, levels < 0)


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
