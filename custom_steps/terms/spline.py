"""The updater of a spline, and of the index that it is a function of."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import centred_normal
from bnpreg.custom_steps.engine.step import Tuned
from bnpreg.custom_steps.engine.term import Move, Term, Working
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels import direction, spline
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.kernels.spline_hamiltonian import glide
from bnpreg.custom_steps.terms.direction import STRETCH, TRAJECTORY, Direction
from bnpreg.models.constants import is_random
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.scaling import NEVER
from bnpreg.models.terms.pilot import whitener
from bnpreg.models.terms.spline import MARGIN, Percentiles, Projection

MOST_GLIDES = 30  # leaps in a trajectory of the coefficients
WINDOW = 36  # the least number of indicators updated in a sweep


def _centred(values: Values, u: Variable) -> np.ndarray:
    x, _, centre, _ = u.owner.inputs
    return np.subtract(values.constant(x).T, values.constant(centre)[:, None], order="C")


def _on_data(u: Variable) -> bool:
    return made_by(u, Projection) and not is_random(u.owner.inputs[0])


class Link(Term):
    """A spline, with the index it is a function of, if that is one of ours."""

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        u, knots, included, coefficients, polynomial = term.owner.inputs
        u = self.argument = source(u)
        self._values, self.index, self.moving, self.varying = values, None, None, None
        self._term, self._alone, self.training = term, alone, None
        self.direction: Direction | None = None
        self._glide: Callable | None = None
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
            bend=bend if (bend := term.owner.op.bend) < NEVER else np.inf,
            margin=MARGIN,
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
        self.direction, self.varying = Direction(values, self, self.index, omega, varying), varying
        self.moves += [self.direction.move] * self.direction.turns
        self.moves += [self.direction.jump] * self.direction.jumps

    def cost(self) -> float:
        return 12 + (self.direction.cost() if self.direction else 0)

    def evaluate(self) -> None:
        if self.direction:
            self.direction.read_prior()
        if self.index:
            self._place()
        else:
            cells = spline.grid(self.spline.knots, len(self.value))
            spline.locate(self.spline.u, *cells, self.spline.piece)
            spline.evaluate(self.spline, spline.pieces(self.spline), self._slope)

    def start(self) -> None:
        """Draw the knots from their prior, unless the user gave coefficients."""
        rng, residual = self._values.rng, self.work.residual[0]
        residual += self.value
        if self.direction:
            self.direction.start(residual)
        if self.prior and self.selects and not self.spline.coefficients.any():
            self.spline.included[:] = rng.random(len(self.prior.inclusion)) < self.prior.inclusion
        self.evaluate()
        residual -= self.value
        if self.prior:
            self._move_spline(False)

    def _move_spline(self, backward: bool) -> None:
        self._update_spline(self.work.thorough, backward)

    def draw_coefficients(self) -> None:
        self._update_spline(False, False)

    def log_evidence(self) -> float:
        """With the coefficients integrated out, up to what is free of the argument."""
        assert self.prior is not None
        rows, first = (self.work.residual[0], self.work.weight), len(self.prior.mean)
        A = spline.precision_of(
            self.spline, self.prior, np.flatnonzero(self.spline.included), *rows
        )
        evidence, L = spline.factor(A, np.ones(len(A) - 1, bool), first, self.prior.slab[VALUE])
        return evidence + L[-1, 1:first] @ L[-1, 1:first] / 2

    def turn(self, omega: np.ndarray) -> None:
        """Set the direction, and keep the residual in step."""
        assert self.index is not None
        self.work.residual[0] += self.value
        self.index.omega[:] = omega
        self._place()
        self.work.residual[0] -= self.value

    def move_carefully(self, stand_in: Any) -> None:
        if self.prior:
            stand_in.run(self, self._move_spline)
            self._move_coefficients(stand_in)
        if self.direction and self.direction.move in self.mean_moves():
            self.direction.move(False, stand_in)
            stand_in.adopt()
            if self.direction.jumps:
                stand_in.run(self, self.direction.jump)

    def _move_coefficients(self, stand_in: Any) -> None:
        values, step = self._values, self._glide_step.scale
        arguments = values.state, self.spline, self.prior, stand_in.rows, stand_in.fit
        self._glide = self._glide or bind(glide, *arguments, then=(0.1, 1))
        leaps = min(TRAJECTORY * STRETCH ** values.rng.random() / step, MOST_GLIDES)
        step, leaps = step * values.rng.uniform(0.4, 1.3), int(leaps + values.rng.random())
        self._glide_step.record(stand_in.test([self], partial(self._glide, step, leaps)))

    def mean_moves(self) -> list[Move]:
        return self.moves[: bool(self.prior)] if self.varying else self.moves

    def watch(self, rows: slice) -> list[np.ndarray]:
        watched = [self.value[rows] - self.value.mean()]
        if self.prior and not self.work.normal:  # A stand-in's test holds back the slab above all.
            watched.append(np.log(self.prior.slab[:1]))
        return [*watched, self.direction.watch()] if self.direction else watched

    def level(self, response: int) -> tuple[float, float] | None:
        if not self.prior:
            return None
        precision = self.prior.sd[0] ** -2
        return precision, (self.prior.mean[0] - self.spline.polynomial[0]) * precision

    def shift(self, response: int, amount: float) -> None:
        self.spline.polynomial[0] += amount
        self.value += amount
