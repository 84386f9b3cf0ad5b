"""Updaters for a spline and for the direction of its index."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.base import Tuned
from bnpreg.custom_steps.graph import made_by, parameters, source
from bnpreg.custom_steps.kernels import direction, spline
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.spline_hamiltonian import glide
from bnpreg.custom_steps.updaters.clusters import centred_normal
from bnpreg.custom_steps.updaters.working import Move, Term, Working
from bnpreg.custom_steps.values import Values
from bnpreg.models.constants import is_random
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.pilot import pilot_direction, whitener
from bnpreg.models.spline import Index, Percentiles

TRAJECTORY = 2.2  # in posterior sds: past a quarter of an oscillation, so draws are antithetic
STRETCH = 5.0  # at most, of a trajectory: outcomes that are all alike leave soft directions
MOST_GLIDES = 30  # leaps in a trajectory of the coefficients
WINDOW = 36  # the least number of indicators updated in a sweep
START_ANGLE = 0.25  # radians between a chain's start and its pilot fit


def _centred(values: Values, u: Variable) -> np.ndarray:
    x, _, centre, _ = u.owner.inputs
    return np.subtract(values.constant(x).T, values.constant(centre)[:, None], order="C")


def _on_data(u: Variable) -> bool:
    return made_by(u, Index) and not is_random(u.owner.inputs[0])


class Link(Term):
    """A spline, with the index it is a function of, if that is one of ours."""

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        u, knots, included, coefficients, polynomial = term.owner.inputs
        self._values, self.argument, self.varying = values, source(u), None
        u, self.index, self.moving = source(u), None, None
        self._term, self._alone, self.training = term, alone, None
        self.free_direction, self._exact = False, dict[str, Callable]()
        if _on_data(u):
            A = whitener(values.constant(u.owner.inputs[3]))
            omega = values.array(u.owner.inputs[1])
            if omega.shape != A.shape[:1]:
                raise ValueError(f"omega has shape {omega.shape}, and x has {len(A)} columns.")
            self.index = direction.Index(omega, _centred(values, u), A, np.linalg.inv(A), 0 * omega)
            if (
                made_by(knots, Percentiles)
                and knots.owner.inputs[0].owner.inputs[1:] == u.owner.inputs[1:]
            ):
                self.training, ranks = knots.owner.inputs
                self.moving = direction.Moving(
                    _centred(values, self.training), values.constant(ranks)
                )
        argument = np.zeros(self.index.X.shape[1]) if self.index else values.array(u)
        self.value, self._slope = np.zeros((2, len(argument)))
        self.spline = spline.Spline(
            knots=np.zeros(len(self.moving.ranks)) if self.moving else values.array(knots),
            included=values.array(included),
            coefficients=values.array(coefficients),
            polynomial=values.array(polynomial, (term.owner.op.degree + 1,)),
            u=argument,
            piece=np.zeros(len(argument), np.uint32),
            value=self.value,
        )
        if self.index:
            self._place = bind(
                direction.place, self.index, self.spline, self.moving, self.index.omega, self._slope
            )
        self.prior = self._own_spline() if alone else None
        if self.prior:
            self._glide_step = Tuned(values, 0.5, 0.75, largest=1.0)
            self._update_spline = bind(
                spline.update_spline,
                values.state,
                self.spline,
                self.prior,
                work.residual[0],
                work.weight,
                self._window,
                then=(True, True),
            )
            self.moves.append(self._move_spline)

    def _own_spline(self) -> spline.SplinePrior | None:
        values, term = self._values, self._term
        included, coefficients, polynomial = term.owner.inputs[2:]
        slab, count = centred_normal(values, coefficients, term), len(self.spline.knots)
        if slab is None or not values.can_own(polynomial, term, family=pm.Normal):
            return None
        self.selects = values.can_own(included, term, family=pm.Bernoulli)
        self._window = min(WINDOW + len(self.value) // 500, count) * self.selects
        values.own(coefficients, polynomial, *[included] * self.selects)
        mean, sd = (values.array(p, self.spline.polynomial.shape) for p in parameters(polynomial))
        chance = values.array(parameters(included)[0], (count,)) if self.selects else np.ones(count)
        return spline.SplinePrior(mean, sd, values.hyper(slab, coefficients), chance)

    def own_direction(self, varying: Any, *other_users: Variable) -> None:
        """Own omega if only this spline and the variance function `varying` depend on it."""
        values, u, knots = self._values, self.argument, self._term.owner.inputs[1]
        if not (self._alone and self.index and values.graph.only(u, self._term, *other_users)):
            return
        indexes = [u]
        if self.training is not None:
            if not (
                values.graph.only(self.training, knots) and values.graph.only(knots, self._term)
            ):
                return
            indexes.append(self.training)
        omega = u.owner.inputs[1]
        if not values.can_own(omega, *indexes, family=VonMisesFisher):
            return
        values.own(omega)
        self.free_direction, self.varying = True, varying
        self._mu, self._kappa = (values.array(p) for p in parameters(omega))
        p, rows = self.index.X.shape
        self._side = self.index.omega.copy()
        self.step = Tuned(values, 0.5 / np.sqrt(rows + p), 0.72, largest=1.0)
        # Among few rows omega's conditional is far from normal, and leaps are cheap.
        self._trajectory = TRAJECTORY + 1 / (1 + rows / 1000)
        self._leaps, self._stiffness = 3.0, float(rows + p)
        if p > 1:
            self._update_direction = self._bind_direction(None)
            self.moves.append(self._move_direction)

    def cost(self) -> float:
        p = len(self.index.omega) if self.index and self.free_direction else 0
        return 12 + (p > 1 and (1 + self._leaps) * (6 + p / 3))

    def evaluate(self) -> None:
        if self.free_direction:
            assert self.index is not None
            np.multiply(self._mu, self._kappa / (self._mu @ self._mu) ** 0.5, out=self.index.pull)
        if self.index:
            self._place()
        else:
            cells = spline.grid(self.spline.knots, len(self.value))
            spline.locate(self.spline.u, *cells, self.spline.piece)
            spline.evaluate(self.spline, spline.pieces(self.spline), self._slope)

    def start(self) -> None:
        """Start near a pilot fit, unless the user gave a direction, with knots from their prior."""
        rng, residual = self._values.rng, self.work.residual[0]
        residual += self.value
        if (
            self.index
            and self.free_direction
            and self.index.omega @ self._mu > (1 - 1e-9) * np.linalg.norm(self._mu)
        ):
            v = pilot_direction(self.index.X.T, self.index.A, residual, rng)
            omega = self.index.A @ (v + START_ANGLE * rng.standard_normal(len(v)) / np.sqrt(len(v)))
            self.index.omega[:] = rng.choice([-1, 1]) * omega / np.linalg.norm(omega)
        if self.prior and self.selects and not self.spline.coefficients.any():
            self.spline.included[:] = rng.random(len(self.prior.inclusion)) < self.prior.inclusion
        self.evaluate()
        residual -= self.value
        if self.prior:
            self._move_spline(False)

    def _move_spline(self, backward: bool) -> None:
        self._update_spline(self.work.thorough, backward)

    def move_carefully(self, stand_in: Any) -> None:
        rng, fit = self._values.rng, stand_in.fit
        if self.prior:
            stand_in.run(self, self._move_spline)
            if "glide" not in self._exact:
                arguments = self._values.state, self.spline, self.prior, stand_in.rows, fit
                self._exact["glide"] = bind(glide, *arguments, then=(0.1, 1))
            step, length = self._glide_step.scale, TRAJECTORY * STRETCH ** rng.random()
            leaps = int(min(length / step, MOST_GLIDES) + rng.random())
            propose = partial(self._exact["glide"], step * rng.uniform(0.4, 1.3), leaps)
            self._glide_step.record(stand_in.test([self], propose))
        if self._move_direction in self.mean_moves():
            if "direction" not in self._exact:
                rows = direction.Exact(
                    stand_in.rows, fit.latent, fit.trial, fit.trial_error, fit.slopes
                )
                self._exact["direction"] = self._bind_direction(rows)
            self._turn(self._exact["direction"], STRETCH ** rng.random() ** 2)
            stand_in.adopt()

    def mean_moves(self) -> list[Move]:
        """The moves that change nothing but the mean, as a stand-in for the likelihood assumes."""
        return self.moves[: bool(self.prior)] if self.varying else self.moves

    def _bind_direction(self, exact: direction.Exact | None) -> Callable:
        rows = self.work.residual[0], self.work.weight, exact
        arguments = self._values.state, self.index, self.spline, self.moving, *rows
        return bind(
            direction.update_direction,
            *arguments,
            then=(self.varying and self.varying.arguments(), 0.1, 1),
        )

    def _move_direction(self, backward: bool) -> None:
        self._turn(self._update_direction, 1.0)

    def _turn(self, update: Callable, stretch: float) -> None:
        varying, jitter = self.varying and self.varying.release(), self._values.rng.random()
        step, leaps = self.step.scale * (1.2 - 0.5 * jitter), int(stretch * self._leaps + jitter)
        chance, stiffness = update(varying, step, leaps)
        if self._values.tuning:
            self.step.record(chance)
            self._stiffness += 0.02 * (min(stiffness + 1, 5 * self._stiffness) - self._stiffness)
            self._leaps = min(
                max(self._trajectory / (self.step.scale * self._stiffness**0.5), 1), 12
            )
        if self.varying:
            self.varying.restore()

    def watch(self, rows: slice) -> list[np.ndarray]:
        values = self.value[rows] - self.value.mean()
        if not (self.index and self.free_direction):
            return [values]
        omega = self.index.omega
        self._side = omega * np.sign(omega @ self._side or 1)  # The mirror move flips the sign.
        return [values, self._side]

    def level(self, response: int) -> tuple[float, float] | None:
        if not self.prior:
            return None
        precision = self.prior.sd[0] ** -2
        return precision, (self.prior.mean[0] - self.spline.polynomial[0]) * precision

    def shift(self, response: int, amount: float) -> None:
        self.spline.polynomial[0] += amount
        self.value += amount
