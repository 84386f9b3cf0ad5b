"""A stick-breaking mixture in the graph, as the kernels take it."""

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.scalar import Reciprocal

from bnpreg.custom_steps.engine.values import Values, fixed
from bnpreg.custom_steps.kernels.mixture import Mixture
from bnpreg.models.constants import is_random
from bnpreg.models.graph import made_by, parameters, source


def centred_normal(values: Values, variable: Variable, *users: Variable) -> Variable | None:
    """The sd of a Normal(0, sd) vector that the step can own, if that sd is one number."""
    if not values.can_own(variable, *users, family=pm.Normal):
        return None
    mean, sd = parameters(variable)
    return None if is_random(mean) or values.constant(mean).any() or source(sd).ndim else sd


def _concentration(values: Values, sticks: Variable, user: Variable) -> np.ndarray | None:
    if not values.can_own(sticks, user, family=pm.Exponential):
        return None
    scale = source(parameters(sticks)[0])
    if scale.ndim or not made_by(scale, Reciprocal):
        return None
    users = [scale] if values.graph.only(scale, sticks) else []
    return values.hyper(scale.owner.inputs[0], *users)


def recognise(
    values: Values,
    sticks: tuple[Variable, Variable],
    locations: tuple[Variable, Variable] | None,
    variances: tuple[Variable, Variable] | None,
    floor: float = 0.0,
    dimension: int = 0,
) -> tuple[Mixture, bool]:
    """The mixture, and whether the step owns it. Each variable comes with its one expected user."""
    spread = locations and centred_normal(values, *locations)
    base = None
    if variances and values.can_own(*variances, family=pm.InverseGamma):
        base = [value for value in parameters(variances[0]) if source(value).ndim == 0]
    known = (not locations or spread is not None) and (not variances or len(base or []) == 2)
    concentration = _concentration(values, *sticks) if known else None
    owned, atoms = concentration is not None, len(values.array(sticks[0])) + 1
    shape, rate = (
        (values.hyper(v, variances[0]) for v in base)
        if owned and variances and base
        else (fixed(1), fixed(1))
    )
    mixture = Mixture(
        sticks=values.array(sticks[0]),
        locations=values.array(locations[0]) if locations else np.zeros(atoms),
        variances=values.array(variances[0]) if variances else np.ones(atoms),
        counts=np.zeros(atoms),
        concentration=fixed(1) if concentration is None else concentration,
        spread=values.hyper(spread, locations[0]) if owned and locations else fixed(1),
        shape=shape,
        rate=rate,
        floor=floor,
        dimension=float(dimension),
        free_locations=bool(locations),
        free_variances=bool(variances),
    )
    if owned:
        values.own(*(pair[0] for pair in (sticks, locations, variances) if pair))
        values.sticks[source(sticks[0]).name.removesuffix("_sticks")] = mixture.sticks
    return mixture, owned
