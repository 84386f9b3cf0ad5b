"""A model's terms and Dirichlet processes, found by their Ops, and what each identifies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import resolve_shapes
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors

from bnpreg.models.constants import evaluate, is_random
from bnpreg.models.dirichlet import mixture_variance
from bnpreg.models.families.layers import core_of, layers_of
from bnpreg.models.families.outcomes import ContinuousRV, Latent
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.terms.effects import AtomOf, Columns, Effects, population
from bnpreg.models.terms.gaussian_process import KernelSurface, Sizes
from bnpreg.models.terms.population import GroupVectorRV, Prior
from bnpreg.models.terms.spline import Projection, Spline
from bnpreg.models.terms.thin_plate import ThinPlate


def traced(model: pm.Model, variable: Variable) -> Variable | None:
    """The variable under the name that it has in the trace, if it is there."""
    core = source(variable)
    return next((v for v in (*model.free_RVs, *model.deterministics) if source(v) is core), None)


def behind(model: pm.Model, *variables: Variable) -> list[Variable]:
    """The free variables of which these are functions."""
    used = set(ancestors(variables, blockers=model.free_RVs))
    return [rv for rv in model.free_RVs if rv in used]


def nodes_of(model: pm.Model, kind: Any, *within: Variable) -> list[Apply]:
    """The nodes with this Op, in the order in which their blocks were written."""
    used = ancestors(within or model.basic_RVs + model.potentials)
    found = dict.fromkeys(v.owner for v in used if made_by(v, kind))
    order = {rv: j for j, rv in enumerate(model.free_RVs)}
    return sorted(found, key=lambda n: [-1, *map(order.get, behind(model, *n.inputs))][::-1])


def labels_of(model: pm.Model, variable: Variable) -> list[Any]:
    """The labels along each axis of a named variable. Without coords, they count from 0."""
    dims = model.named_vars_to_dims.get(variable.name, [None] * variable.ndim)
    return [
        model.coords.get(dim) or range(int(evaluate(resolve_shapes([variable.shape[axis]])[0])))
        for axis, dim in enumerate(dims)
    ]


def latent_of(rv: Variable) -> Latent | None:
    """The parameters of one of our likelihoods."""
    rv = core_of(rv)
    return Latent(*map(source, parameters(rv))) if made_by(rv, ContinuousRV) else None


def noise_variance(z: Latent) -> Variable:
    """The variance or covariance of the errors, where the log variance is zero."""
    return z.variance * mixture_variance(z.sticks, z.floor + z.variances, z.locations)


@dataclass(frozen=True)
class GroupBlock:
    """A block of group effects."""

    name: str
    node: Apply
    effects: Variable = field(compare=False)  # by group and, with slopes, by column
    levels: Sequence[Any] = field(compare=False)
    columns: Sequence[str] = field(compare=False)  # "intercept", and then any slopes
    response: int | None = field(compare=False)  # where each response has a block of its own
    predictor: str = field(compare=False)  # "the log variance", "the log odds of a zero" or ""

    @property
    def codes(self) -> Variable:
        return self.node.inputs[0]

    @property
    def labels(self) -> Variable | None:
        """Which atom each group takes, where the trace holds that."""
        effects = source(self.effects)
        return effects.owner.inputs[0] if made_by(effects, AtomOf) else None

    @property
    def prior(self) -> Prior | None:
        """Where the effects have slopes, or are normal around atoms."""
        vector = made_by(source(self.effects), GroupVectorRV)
        return Prior(*map(source, parameters(self.effects))) if vector else None

    @property
    def is_mixture(self) -> bool:
        return self.prior is not None and is_random(self.prior.sticks)

    @property
    def has_fixed_sd(self) -> bool:
        return not (
            self.is_mixture or is_random(self.prior.sd if self.prior else self.covariance())
        )

    def covariance(self) -> Variable:
        """G's. An atom that no label takes is a draw from the prior, and is left out."""
        G = population(self.effects)
        assert G is not None
        if self.labels is not None:
            taken = pt.full_like(G.log_weights, -np.inf)[self.labels].set(
                G.log_weights[self.labels]
            )
            G = G._replace(log_weights=taken - pt.logsumexp(taken))
        return G.covariance()


def group_terms(model: pm.Model, *within: Variable) -> list[GroupBlock]:
    responses = {
        node: j
        for columns in nodes_of(model, Columns, *within)
        for j, column in enumerate(columns.inputs)
        for node in nodes_of(model, Effects, column)
    }
    latents = filter(None, map(latent_of, model.observed_RVs))
    odds = (layers_of(rv).zeros for rv in model.observed_RVs)
    terms, predictors = (
        [],
        dict.fromkeys(ancestors([z.log_variance for z in latents]), "the log variance"),
    )
    predictors |= dict.fromkeys(
        ancestors([v for v in odds if v is not None]), "the log odds of a zero"
    )
    for node in nodes_of(model, Effects, *within):
        if (effects := traced(model, node.inputs[1])) is not None:
            name, (levels, *columns) = (
                effects.name.removesuffix("_effect"),
                labels_of(model, effects),
            )
            columns = columns[0] if columns else ["intercept"]
            place = responses.get(node), predictors.get(node.outputs[0], "")
            terms.append(GroupBlock(name, node, effects, levels, columns, *place))
    return terms


class CurveBlock(NamedTuple):
    """A spline, of an index or of a covariate, or a surface."""

    name: str
    node: Apply
    included: Variable
    size: Variable  # the prior scales of its coefficients
    direction: Variable | None = None


def curves(model: pm.Model, *within: Variable) -> list[CurveBlock]:
    found = []
    for node in nodes_of(model, Spline | ThinPlate | KernelSurface, *within):
        if isinstance(node.op, ThinPlate):
            *_, included, weights = node.inputs
            parts = [included, parameters(weights)[-2]]
        elif isinstance(node.op, KernelSurface):
            weights = node.inputs[-1]
            own = Sizes(*parameters(weights)[2].owner.inputs[4:])
            sds = own.amplitude, own.slope_sd * own.slope_sds, own.wave_sd * own.wave_sds
            parts = [pt.ones(0), pt.concatenate([sd.ravel() for sd in sds])]
        else:
            u, _, included, weights, _ = node.inputs
            parts = [included, parameters(weights)[1]]
            parts += [source(u).owner.inputs[1]] if made_by(source(u), Projection) else []
        found.append(CurveBlock(weights.name.removesuffix("_coefficients"), node, *parts))
    return found


class Process(NamedTuple):
    """A Dirichlet process: of an observed variable's noise, or of a term's effects."""

    name: str
    owner: Variable | GroupBlock
    sticks: Variable
    parameters: dict[str, Variable]  # those that are not fixed


def _process(name: str, owner: Any, sticks: Variable, **given: Variable) -> Process:
    given = {"concentration": pt.reciprocal(parameters(sticks)[0])} | given
    return Process(
        name, owner, source(sticks), {k: v.squeeze() for k, v in given.items() if is_random(v)}
    )


def processes(model: pm.Model, *within: Variable) -> Iterator[Process]:
    for rv in within or model.observed_RVs:
        if (z := latent_of(rv)) and is_random(z.sticks):
            base = dict(zip(("shape", "rate"), parameters(z.variances), strict=True))
            base |= {"spread": parameters(z.locations)[1]} if is_random(z.locations) else {}
            yield _process(rv.name, rv, z.sticks, **base)
    for term in group_terms(model, *within):
        if term.labels is not None:
            sticks, atoms = parameters(term.labels)[0], source(term.effects).owner.inputs[1]
            base = parameters(atoms)[1]
            yield _process(term.name, term, sticks, sd=term.covariance()[0, 0] ** 0.5, base_sd=base)
        elif term.is_mixture and (prior := term.prior):
            sds = {"sd": pt.diag(term.covariance()) ** 0.5, "base_sd": pt.atleast_1d(prior.sd)}
            by_column = {
                key + f"[{column}]" * (len(term.columns) > 1): values[j]
                for key, values in sds.items()
                for j, column in enumerate(term.columns)
            }
            yield _process(term.name, term, prior.sticks, **by_column, within=prior.within)
