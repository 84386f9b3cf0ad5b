"""The Metropolis move from (omega, g) to (-omega, g mirrored), which the likelihood cannot see."""

from typing import TypeGuard

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import centred_normal
from bnpreg.custom_steps.engine.moves import Move
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.random import accept, uniform
from bnpreg.models.constants import is_random
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.terms.selection import Selected
from bnpreg.models.terms.spline import Percentiles, Projection, Spline
from bnpreg.models.terms.variance_function import LogVariance


def _outputs(values: Values, variable: Variable) -> list[Variable | None]:
    return [node and node.outputs[0] for node in values.graph.users(variable)]


def _selects(user: Variable | None) -> TypeGuard[Variable]:
    return user is not None and made_by(user, Selected)


def _indexes(values: Values, omega: Variable) -> list[Variable | None]:
    """What reads a direction, directly or after a selection, which keeps its sign."""
    return [
        index
        for user in _outputs(values, omega)
        for index in (_outputs(values, user) if _selects(user) else [user])
    ]


def _symmetric_knots(values: Values, term: Variable, omega: Variable) -> bool:
    knots = term.owner.inputs[1]
    if made_by(knots, Percentiles):
        moves_with = source(knots.owner.inputs[0].owner.inputs[1]) is omega
        return moves_with and values.graph.only(knots, term)
    positions = None if is_random(knots) else values.constant(knots)
    return positions is not None and np.allclose(positions, -positions[::-1], rtol=0, atol=1e-12)


def _can_mirror(values: Values, user: Variable | None, omega: Variable) -> bool:
    if user is None:
        return False
    if made_by(user, Percentiles):
        return all(
            v is not None and made_by(v, Spline) and _can_mirror(values, v, omega)
            for v in _outputs(values, user)
        )
    if made_by(user, LogVariance):
        return centred_normal(values, user.owner.inputs[2], user) is not None
    if not made_by(user, Spline):
        return False
    included, coefficients, polynomial = user.owner.inputs[2:]
    exchangeable = not is_random(included) or (
        values.can_own(included, user, family=pm.Bernoulli)
        and not source(parameters(included)[0]).ndim
    )
    return (
        exchangeable
        and _symmetric_knots(values, user, omega)
        and centred_normal(values, coefficients, user) is not None
        and values.can_own(polynomial, user, family=pm.Normal)
    )


class Mirror:
    """Only the priors of omega and of the polynomial's odd powers enter the ratio."""

    def __init__(self, values: Values, omega: Variable, users: list[Variable]) -> None:
        self._state, self._omega = values.state, values.array(omega)
        self._mu, self._kappa = (values.array(p) for p in parameters(omega))
        self._splines, self._odd = [], [self._omega]
        self._odd_priors = []
        values.own(omega)
        for user in users:
            if made_by(user, LogVariance):
                self._odd.append(values.array(user.owner.inputs[2])[:, ::2])
                values.own(user.owner.inputs[2])
            elif made_by(user, Spline):
                included, coefficients, polynomial = user.owner.inputs[2:]
                shape = (user.owner.op.degree + 1,)
                self._odd.append(values.array(polynomial, shape)[1::2])
                self._odd_priors.append(
                    (self._odd[-1], *(values.array(p, shape)[1::2] for p in parameters(polynomial)))
                )
                self._splines.append(
                    (values.array(included), values.array(coefficients), (-1) ** shape[0])
                )
                values.own(coefficients, polynomial, *[included] * is_random(included))

    def __call__(self, reverse: bool) -> bool:
        if uniform(self._state) < 0.4:  # Without a pause, a uniform prior would flip in lockstep.
            return False
        ratio = -2 * self._kappa * (self._mu @ self._omega) / (self._mu @ self._mu) ** 0.5
        for odd, mean, sd in self._odd_priors:
            ratio -= 2 * (odd / sd) @ (mean / sd)
        if not accept(self._state, ratio):
            return False
        for odd in self._odd:
            odd *= -1
        for included, coefficients, sign in self._splines:
            included[:], coefficients[:] = included[::-1], sign * coefficients[::-1]
        return True


def mirrors(values: Values) -> list[Move]:
    """One for each direction all of whose uses are symmetric, and in the step's hands."""
    found = []
    for omega in values.model.free_RVs:
        indexes = _indexes(values, omega)
        if omega in values.allowed and made_by(omega, VonMisesFisher) and indexes:
            ours = [u for u in indexes if u is not None and made_by(u, Projection)]
            users = [user for u in ours for user in _outputs(values, u)]
            if len(ours) == len(indexes) and all(
                _can_mirror(values, user, omega) for user in users
            ):
                found.append(values.move("mirror", Mirror(values, omega, users)))
    return found
