"""The updater of a spline, and of the index that it is a function of."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import centred_normal
from bnpreg.custom_steps.engine.moves import Move, StepSize
from bnpreg.custom_steps.engine.span import PriorScale, Span
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values, multiply
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels import direction, spline
from bnpreg.custom_steps.kernels.arithmetic import backward
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.custom_steps.kernels.spline_hamiltonian import update_coefficients
from bnpreg.custom_steps.terms.direction import STRETCH, TRAJECTORY, Direction
from bnpreg.custom_steps.terms.selection import Selection, can_select
from bnpreg.custom_steps.terms.variance_function import VarianceFunctionUpdater
from bnpreg.models.constants import is_random
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.scaling import NEVER
from bnpreg.models.terms.pilot import whitener
from bnpreg.models.terms.spline import MARGIN, Percentiles, Projection, Spline

MOST_STEPS = 30  # of the leapfrog, in a trajectory of the coefficients
IDENTITY = np.eye(2)
WINDOW = 36  # the least number of indicators updated in a sweep


def _centred(values: Values, u: Variable, rows: Any = slice(None)) -> np.ndarray:
    x, _, centre, _ = u.owner.inputs
    return np.subtract(values.rows(x)[rows].T, values.constant(centre)[:, None], order="C")


def _is_index(u: Variable) -> bool:
    return made_by(u, Projection) and not is_random(u.owner.inputs[0])


class SplineUpdater(TermUpdater):
    op = Spline
    _kernel: Callable | None = None

    @classmethod
    def match(cls, values: Values, work: Working, variable: Variable, alone: bool) -> bool:
        u = source(source(variable).owner.inputs[0])
        return len(work.noise) == 1 and (work is work.base or _is_index(u) or not is_random(u))

    def __init__(self, values: Values, work: Working, variable: Variable, alone: bool) -> None:
        super().__init__(values, work, source(variable), alone)
        (u, knots, included, coefficients, polynomial), op = (
            self.variable.owner.inputs,
            self.variable.owner.op,
        )
        u = self.argument = source(u)
        self.index, self.moving, self.training = None, None, None
        self.direction: Direction | None = None
        if _is_index(u):
            A = whitener(values.constant(u.owner.inputs[3]))
            omega = values.array(u.owner.inputs[1])
            if omega.shape != A.shape[:1]:
                raise ValueError(f"omega has shape {omega.shape}, and x has {len(A)} columns.")
            X = _centred(values, u, work.rows)
            self.index = direction.Axis(omega, X, A, np.linalg.inv(A), 0 * omega)
            if (
                made_by(knots, Percentiles)
                and knots.owner.inputs[0].owner.inputs[1:] == u.owner.inputs[1:]
            ):
                self.training, ranks = knots.owner.inputs
                self.moving = direction.Moving(
                    _centred(values, self.training), values.constant(ranks)
                )
        self.u = np.zeros(self.index.X.shape[1]) if self.index else values.array(u)[work.rows]
        self.value, self._slope = np.zeros((2, len(self.u)))
        self.spline = spline.Curve(
            knots=np.zeros(len(self.moving.ranks)) if self.moving else values.array(knots),
            included=values.array(included),
            coefficients=values.array(coefficients),
            polynomial=values.array(polynomial, (op.degree + 1,)),
            u=self.u,
            piece=np.zeros(len(self.u), np.uint32),
            value=self.value,
            bend=op.bend if op.bend < NEVER else np.inf,
            margin=MARGIN,
        )
        if self.index:
            axis = self.index, self.spline, self.moving
            self._place = bind(direction.place, *axis, self.index.omega, self._slope)
        self.prior = self._own_spline() if alone else None
        self.has_level, self.moving_columns = bool(self.prior), is_random(u)
        if self.prior:
            shared = values.state, self.spline, self.prior, work.residual[0], work.weight
            self._update = bind(spline.update_spline, *shared, self._window, then=(True, True))
            self.moves = [
                self.move("spline", lambda reverse: self._update(work.root.thorough, reverse))
            ]
            self._step = StepSize(0.5, 0.75, largest=1.0)
            self._exact = self.move("coefficients", self._move_exactly, self._step, exact=True)

    def reread(self) -> None:
        if self.index:
            self.index.X[:] = _centred(self.values, self.argument, self.work.rows)
        else:
            self.u[:] = self.values.array(self.argument)[self.work.rows]

    def _own_spline(self) -> spline.SplinePrior | None:
        values, term = self.values, self.variable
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

    def connect(self, terms: Sequence[TermUpdater]) -> None:
        """Own omega if only this spline, and at most one variance function, depend on it."""
        values, u, knots = self.values, self.argument, self.variable.owner.inputs[1]
        varying = None
        for term in terms:
            apart = self.work is self.work.root and self.work is not term.work
            if apart and isinstance(term, VarianceFunctionUpdater) and term.argument is u:
                term.u, varying = self.u, term if term.alone and term.work.location_scale else None
        users = [self.variable, *([varying.variable] if varying else [])]
        if not (self.alone and self.index and values.graph.only(u, *users)):
            return
        indexes = [u]
        if self.training is not None:
            if not (
                values.graph.only(self.training, knots) and values.graph.only(knots, self.variable)
            ):
                return
            indexes.append(self.training)
        if values.can_own(omega := source(u.owner.inputs[1]), *indexes, family=VonMisesFisher):
            values.own(omega)
            self.direction = Direction(self, omega, varying)
        elif self.moving is None and can_select(values, omega, u):
            self.direction = Selection(self, omega, varying)
        if self.direction:
            self.moves += self.direction.moves
            self.suits_surrogate = not varying  # which cannot follow a change of the variances

    def surrogate_moves(self, stepwise: bool) -> list[Move]:
        own = self.moves[: bool(self.prior)]
        if stepwise and self.work is self.work.root:
            turns = self.direction.exact_moves if self.direction and self.suits_surrogate else []
            return [*own, self._exact, *turns] if own else turns
        return self.moves if self.suits_surrogate else own

    def cost(self) -> float:
        return 12 * bool(self.prior) + (self.direction.cost() if self.direction else 0)

    def evaluate(self) -> None:
        if self.direction:
            self.direction.read_prior()
        if self.index:
            self._place()
        else:
            spline.locate(self.u, *spline.grid(self.spline.knots, len(self.u)), self.spline.piece)
            spline.evaluate(self.spline, spline.pieces(self.spline), self._slope)

    def start(self) -> None:
        """Draw the knots from their prior, unless the user gave coefficients."""
        rng, residual = self.values.rng, self.work.residual[0]
        residual += self.value
        if self.direction:
            self.direction.start(residual)
        if self.prior and self.selects and not self.spline.coefficients.any():
            self.spline.included[:] = rng.random(len(self.prior.inclusion)) < self.prior.inclusion
        self.evaluate()
        residual -= self.value
        if self.prior:
            self._update(True, False)

    def explore(self) -> None:
        if self.direction and self.prior and not self.work.root.surrogate:
            self.direction.explore()

    def collapse(
        self, less: Callable | None = None, weight: Any = None
    ) -> tuple[float, np.ndarray]:
        """The log evidence, up to what is free of the argument, and the coefficients' factor.

        `less` gives, for the included knots, what to take off their Gram matrix. `weight` stands
        in for the working likelihood's.
        """
        assert self.prior is not None
        chosen, first = np.flatnonzero(self.spline.included), len(self.prior.mean)
        weight = self.work.weight if weight is None else weight
        A = spline.precision_of(self.spline, self.prior, chosen, self.work.residual[0], weight)
        A -= less(chosen) if less else 0
        evidence, L = spline.factor(A, np.ones(len(A) - 1, bool), first, self.prior.slab[VALUE])
        return evidence + L[-1, 1:first] @ L[-1, 1:first] / 2, L

    def draw_coefficients(self, L: np.ndarray) -> None:
        """From that factor."""
        curve, draw = self.spline, L[-1] + self.values.rng.standard_normal(L.shape[1])
        backward(L, draw)
        if not np.isfinite(draw).all():
            return
        curve.polynomial[:], curve.coefficients[curve.included > 0] = np.split(
            draw, [len(curve.polynomial)]
        )
        spline.refresh(curve, self.work.residual[0])

    def turn(self, omega: np.ndarray) -> None:
        """Set the direction, and keep the residual in step."""
        assert self.index is not None
        self.work.residual[0] += self.value
        self.index.omega[:] = omega
        self._place()
        self.work.residual[0] -= self.value

    def _move_exactly(self, reverse: bool) -> None:
        rng, surrogate, step = self.values.rng, self.work.surrogate, self._step.scale
        arguments = self.values.state, self.spline, self.prior, surrogate.rows, surrogate.fit
        kernel: Callable = self._kernel or bind(update_coefficients, *arguments, then=(0.1, 1))
        self._kernel, steps = kernel, min(TRAJECTORY * STRETCH ** rng.random() / step, MOST_STEPS)
        self.values.learn(
            self._step, kernel(step * rng.uniform(0.4, 1.3), int(steps + rng.random()))
        )
        surrogate.adopt()

    def watch(self, rows: np.ndarray) -> list[np.ndarray]:
        watched = [self.value[rows] - self.value.mean()]
        if self.prior and self.work.root.approximate:  # A correction holds back the slab above all.
            watched.append(np.log(self.prior.slab[:1]))
        return [*watched, self.direction.watch()] if self.direction else watched

    def row_data(self) -> np.ndarray | None:
        data = self.index.X if self.index else None if self.moving_columns else self.u
        return data if self.prior and self.suits_surrogate else None

    def columns(self) -> np.ndarray | None:
        return np.stack([np.ones(len(self.u)), self.u]) if self.prior else None

    def span(self) -> Span | None:
        if not self.prior:
            return None
        curve, slab, chosen = self.spline, self.prior.slab, np.flatnonzero(self.spline.included)
        first, sds = len(curve.polynomial), np.full(len(chosen), slab[VALUE])
        columns = np.empty((first + len(chosen), len(self.u)))
        for column, at in zip(columns, [*range(first), *first + chosen], strict=True):
            unit = np.eye(1, first + len(curve.knots), at)[0]
            own = curve._replace(polynomial=unit[:first], coefficients=unit[first:], value=column)
            spline.evaluate(own, spline.pieces(own), np.empty(len(self.u)))

        def shift(amounts: np.ndarray) -> None:
            curve.polynomial[:] += amounts[:first]
            curve.coefficients[chosen] += amounts[first:]
            self.evaluate()

        def stretch(t: float) -> float:
            curve.coefficients[curve.included == 0] *= np.exp(t)
            return multiply(slab, t)

        scales = [PriorScale(slice(first, None), stretch)] * bool(slab[FREE])
        precision = np.concatenate([self.prior.sd, sds]) ** -2
        gaps = np.concatenate([self.prior.mean - curve.polynomial, -curve.coefficients[chosen]])
        return Span(columns, np.diag(precision), precision * gaps, shift, scales)

    def linear_prior(self, response: int) -> tuple[np.ndarray, np.ndarray]:
        assert self.prior is not None
        curvature = IDENTITY / self.prior.sd[:2] ** 2
        return curvature, curvature.dot(self.prior.mean[:2] - self.spline.polynomial[:2])

    def shift(self, response: int, amounts: np.ndarray) -> None:
        self.spline.polynomial[: len(amounts)] += amounts
        self.value += amounts[0] + amounts[1] * self.u if len(amounts) > 1 else amounts[0]
