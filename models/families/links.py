"""Finds the predictor behind an observed variable's link, in ours and in PyMC's likelihoods."""

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Exp, Log, Minimum, Sigmoid, Sub

from bnpreg.models.constants import is_random
from bnpreg.models.families.binomial import BetaShapes
from bnpreg.models.families.layers import WeightedVectorRV, core_of, layers_of
from bnpreg.models.families.outcomes import ContinuousRV, Latent
from bnpreg.models.graph import Graph, made_by, parameters, source


def _inside(graph: Graph, variable: Variable, link: type, *users: Variable) -> Variable | None:
    """The argument of a function, if only `users` read the result."""
    variable = source(variable)
    return (
        variable.owner.inputs[0]
        if made_by(variable, link) and graph.only(variable, *users)
        else None
    )


def _log_rate(graph: Graph, rv: Variable) -> Variable | None:
    """The argument of exp in a count's mean."""
    if made_by(rv, pm.Poisson):
        return _inside(graph, parameters(rv)[0], Exp, rv)
    if made_by(rv, pm.NegativeBinomial):  # PyMC stores alpha and sigmoid(log(alpha) - log(mu)).
        alpha, p = parameters(rv)
        odds = _inside(graph, p, Sigmoid, rv)
        if odds is not None and made_by(odds, Sub) and graph.only(odds, p):
            same, mu = (_inside(graph, term, Log, odds) for term in odds.owner.inputs)
            if same is not None and mu is not None and source(same) is source(alpha):
                return _inside(graph, mu, Exp, odds.owner.inputs[1])
    return None


def ceiling_of(graph: Graph, rv: Variable) -> Variable | None:
    """The constant in a count's log rate of the form minimum(mean, constant)."""
    log_rate = _log_rate(graph, rv)
    if log_rate is None or not made_by(log_rate, Minimum) or len(graph.users(log_rate)) > 1:
        return None
    return None if is_random(ceiling := log_rate.owner.inputs[1]) else ceiling


def mean_of(graph: Graph, rv: Variable) -> Variable | None:
    """The sum of terms under an observed variable, on its link's scale, if it has one."""
    rv = core_of(rv)
    if made_by(rv, ContinuousRV):
        return parameters(rv)[0]
    if rv.ndim != 1:
        return None
    if made_by(rv, pm.Normal):
        return parameters(rv)[0]
    if made_by(rv, pm.StudentT):
        return parameters(rv)[1]
    if made_by(rv, pm.Bernoulli, pm.Binomial):
        return _inside(graph, parameters(rv)[-1], Sigmoid, rv)
    if made_by(rv, pm.BetaBinomial):
        _, alpha, beta = map(source, parameters(rv))
        alone = graph.only(alpha, rv) and graph.only(beta, rv)
        ours = made_by(alpha, BetaShapes) and alpha.owner.outputs == [alpha, beta]
        return alpha.owner.inputs[0] if ours and alone else None
    log_rate = _log_rate(graph, rv)
    return (
        log_rate if log_rate is None or ceiling_of(graph, rv) is None else log_rate.owner.inputs[0]
    )


def dispersion_of(rv: Variable) -> Variable | None:
    """That of a negative binomial, or of our beta-binomial."""
    if made_by(rv := core_of(rv), pm.NegativeBinomial):
        return parameters(rv)[0]
    ours = made_by(rv, pm.BetaBinomial) and made_by(alpha := source(parameters(rv)[1]), BetaShapes)
    return alpha.owner.inputs[1] if ours else None


def _tempered(rv: Variable) -> bool:
    """Whether it is a power of several responses' mixture, which no kernel sums out."""
    several = made_by(rv, WeightedVectorRV)
    return several and source(Latent(*parameters(core_of(rv))).variances).owner is not None


def likelihoods(model: pm.Model) -> list[Variable]:
    """The observed variables that have such a predictor, and a working likelihood for it."""
    graph = Graph(model)
    return [rv for rv in model.observed_RVs if mean_of(graph, rv) is not None and not _tempered(rv)]


def only_in_variance(model: pm.Model) -> set[Variable]:
    """What some log variance or chance of a zero depends on, and no mean does."""
    layers = [layers_of(rv) for rv in model.observed_RVs]
    latents = [Latent(*parameters(own.core)) for own in layers if made_by(own.core, ContinuousRV)]
    zeros = [own.zeros for own in layers if own.zeros is not None]
    above = set(ancestors([*zeros, *(z.log_variance for z in latents)]))
    return above.difference(ancestors([z.mean for z in latents]))
