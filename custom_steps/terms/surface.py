"""A thin-plate term as a regression whose coefficients can be integrated out."""

from functools import partial
from itertools import pairwise

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.span import PriorScale
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values, multiply
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels import collapsed
from bnpreg.custom_steps.kernels.knots import Knots, swap_knots
from bnpreg.custom_steps.kernels.plate import plate_columns
from bnpreg.custom_steps.kernels.products import cross
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.custom_steps.terms.knot_sets import knot_sets
from bnpreg.models.constants import is_random
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.terms.coefficients import Coefficients, prior_precision
from bnpreg.models.terms.thin_plate import GramPrecision, ThinPlate


class CollapsedSurface(TermUpdater):
    op, uses_blas, moving_columns = ThinPlate, True, True
    suits_surrogate = False  # which fits its many knots less well

    @classmethod
    def match(cls, values: Values, work: Working, variable: Variable, alone: bool) -> bool:
        z, *_, coefficients = source(variable).owner.inputs
        if is_random(z) or not made_by(coefficients, Coefficients):
            return False
        return np.shape(values.point[coefficients.name])[1] == len(work.noise)

    def __init__(self, values: Values, work: Working, variable: Variable, alone: bool) -> None:
        super().__init__(values, work, term := source(variable), alone)
        z, bent, _, _, lengths, included, coefficients = term.owner.inputs
        mean, covariance, P, component, *shrinkages = parameters(coefficients)
        self.B, self.scaled, self.scaled_by = (
            values.array(coefficients),
            coefficients,
            source(covariance),
        )
        self.sigma, self._z = values.matrix(covariance), values.rows(z)[work.rows]
        self.system = collapsed.new_system(
            values.array(mean), values.constant(component), work.weight, work.noise
        )
        self.first = 1 + self._z.shape[1]
        self.design, self.responses = np.split(
            self.system.columns[:, : len(self._z)], [len(self.B)]
        )
        self.design[1 : self.first] = self._z.T
        ends = np.searchsorted(self.system.component, range(4))
        self.parts = [slice(*pair) for pair in pairwise(ends)]
        self.included = values.array(included)

        self.has_level = self.owned = alone and values.can_own(
            coefficients, term, family=Coefficients
        )
        users = [term] if self.owned else []
        self._training = None
        if made_by(P, GramPrecision):
            self._training = [values.constant(rows).T for rows in P.owner.inputs[:2]]
            self._uses_gram = values.constant(P.owner.inputs[-1])
            self.P = np.eye(len(self.B))
            users = [*users, P] if users and values.graph.only(P, coefficients) else []
        else:
            self.P = values.array(P)
        self.moving_prior = self._training is not None
        self.hypers = [values.hyper(s, *[coefficients] * self.owned) for s in shrinkages]
        self.length_hypers = values.hyper(lengths, *users)
        self._bent = bent = np.array(values.rows(bent)[work.rows].T, order="C")
        self.sets, self.free_sets = knot_sets(values, term, bent, self.first, users)
        self.lengths = self.sets[0].lengths if 1 in self.system.component else np.ones(len(bent))
        self.selects = self.owned and values.can_own(included, term, family=pm.Bernoulli)
        self.inclusion, self.log_odds = np.ones((2, len(self.included)))
        if self.selects:
            self.inclusion = values.array(parameters(included)[0], self.included.shape)
            values.own(included)
        if self.owned:
            values.own(coefficients)

    def reread(self) -> None:
        z, bent = (self.values.rows(v)[self.work.rows].T for v in self.variable.owner.inputs[:2])
        self.design[1 : self.first], self._bent[:] = z, bent

    def is_free(self, knots: Knots) -> bool:
        return any(knots is free for free in self.free_sets)

    def fill(self, knots: Knots) -> None:
        """Recompute the columns of a set of knots."""
        plate_columns(knots.z, knots.lengths, knots.positions, self.system.columns[knots.first :])

    def place(self, knots: Knots) -> None:
        """The same, with their cross-products."""
        self.fill(knots)
        collapsed.set_gram(self.system, knots.first, knots.first + len(knots.positions))

    def set_precision(self) -> float:
        """Recompute P where it moves with the knots, and return its part of the log evidence."""
        if self._training is None:
            return 0.0
        linear, bent = map(np.ascontiguousarray, self._training)
        columns = np.ones((len(self.B), linear.shape[1]))
        columns[1 : self.first] = linear
        additive = len(self.sets) - len(bent) * bool(2 in self.system.component)
        for index, knots in enumerate(self.sets):
            z = bent if index < additive else bent[index - additive, None]
            plate_columns(z, knots.lengths, knots.positions, columns[knots.first :])
        gram = cross(columns, columns, np.ones(linear.shape[1]), 0)[:, :-1]
        self.P[:] = prior_precision(gram, self.system.component, self._uses_gram, np)
        return self.B.shape[1] * np.linalg.slogdet(self.P)[1] / 2

    def evaluate(self) -> None:
        self.lengths[:] = self.length_hypers[:, VALUE]
        self.system.active[self.first :] = self.included
        for knots in self.sets:
            self.fill(knots)
        self.set_precision()
        self._set_value()

    def _set_value(self) -> None:
        self.value = (self.B.T * self.system.active) @ self.design

    def shrinkages(self) -> np.ndarray:
        return np.array([hypers[:, VALUE] for hypers in self.hypers])

    def factor(self) -> float:
        return collapsed.factor(self.system, self.P, self.sigma, self.shrinkages())

    def collapse(self) -> float:
        """Take the term out of the residual, integrate B out and return the log evidence."""
        np.add(self.work.residual, self.value, out=self.responses)
        collapsed.set_gram(self.system, 0, len(self.system.gram))
        evidence = self.factor()
        if not np.isfinite(evidence):
            raise FloatingPointError(
                f"The posterior of {self.scaled.name} is singular; lower its shrinkages."
            )
        return evidence

    def draw(self) -> None:
        """Draw B from the factor, and put the term back."""
        self.B[:] = collapsed.solve(self.system, self.values.rng.standard_normal(self.B.size))
        self.included[:] = self.system.active[self.first :]
        self._set_value()
        np.subtract(self.responses, self.value, out=self.work.residual)

    def scatter(self, B: np.ndarray | None = None) -> np.ndarray:
        """What the coefficients' prior adds to the scatter matrix of Sigma."""
        gap = (self.B if B is None else B) - self.system.mean
        scaled = gap / np.sqrt(self.shrinkages()[self.system.component])
        return scaled.T @ self.P @ scaled

    def prior_rows(self) -> tuple[int, np.ndarray]:
        return len(self.B), self.scatter()

    def update_shrinkages(self, reverse: bool) -> None:
        """The shrinkages given B, which is cheap however many responses there are."""
        gap, precision = self.B - self.system.mean, np.linalg.inv(self.sigma)
        pulled = self.P @ gap
        for part, hypers in enumerate(self.hypers):
            if hypers[0, FREE]:
                rows = self.parts[part]
                collapsed.update_shrinkages(
                    self.values.state,
                    hypers,
                    float(len(gap[rows])),
                    gap[rows].T @ pulled[rows] * precision,
                )

    def swap_knots(self, reverse: bool) -> None:
        for knots in self.free_sets:
            own = slice(knots.first - self.first, knots.first - self.first + len(knots.positions))
            mean, included = self.system.mean[self.first :][own], self.included[own]
            alike = np.ptp(self.inclusion[own]) == 0 if self.selects else included.all()
            if alike and not np.ptp(mean, axis=0).any():
                swap_knots(self.values.state, knots, self.B[self.first :][own], included)

    def watch(self, rows: np.ndarray) -> list[np.ndarray]:
        """The shrinkages and lengths show slow changes that are faint in any one row."""
        hypers = np.concatenate([*self.hypers, self.length_hypers])
        fitted = self.value[:, rows] - self.value.mean(1, keepdims=True)
        return [fitted.ravel(), np.log(hypers[hypers[:, FREE] > 0, VALUE])]

    def row_data(self) -> np.ndarray | None:
        return self._z.T if self.owned else None

    def columns(self) -> np.ndarray | None:
        return self.design * self.system.active[:, None] if self.owned else None

    def scales(self) -> list[PriorScale]:
        def stretch(shrinkage: np.ndarray, t: float) -> float:
            return multiply(shrinkage, 2 * t)

        every = zip(self.parts, self.hypers, strict=True)
        return [PriorScale(part, partial(stretch, own[0])) for part, own in every if own[0, FREE]]

    def _own(self, response: int) -> int:
        """A surface for one of several responses has that one's column alone."""
        return response if self.B.shape[1] > 1 else 0

    def linear_prior(self, response: int) -> tuple[np.ndarray, np.ndarray]:
        response = self._own(response)
        root = self.shrinkages()[self.system.component] ** -0.5
        rows = np.linalg.inv(self.sigma)[response] * root * root[:, [response]]
        slope = -(self.P @ (self.B - self.system.mean) * rows).sum(1)
        return self.P * rows[:, [response]], slope

    def shift(self, response: int, amounts: np.ndarray) -> None:
        response = self._own(response)
        own = slice(len(amounts))
        self.B[own, response] += amounts
        self.value[response] += amounts * self.system.active[own] @ self.design[own]
