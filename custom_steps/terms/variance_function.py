"""The updater of a heteroscedastic log variance."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import centred_normal
from bnpreg.custom_steps.engine.step import Tuned
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.direction import Varying
from bnpreg.custom_steps.kernels.slice import VALUE, update_scale
from bnpreg.custom_steps.terms.spline import Link
from bnpreg.models.constants import is_random
from bnpreg.models.graph import source
from bnpreg.models.terms.variance_function import POLYNOMIALS, SQUASH, basis

LEAPS = 3


class VarianceFunction:
    def __init__(self, values: Values, noise: Any, term: Variable, links: list[Link]) -> None:
        u, means, coefficients = term.owner.inputs
        self._values, self._noise, self._limit = (
            values,
            noise,
            source(noise.z.log_variance).owner.op.limit,
        )
        self._coefficients, self._means = values.array(coefficients), values.constant(means)
        self.link = next((link for link in links if link.argument is source(u)), None)
        self._u = self.link.spline.u if self.link else values.array(u)
        self._moves, self._basis = is_random(u), None
        self.alone = values.graph.only(noise.z.log_variance, noise.rv)
        sd = centred_normal(values, coefficients, term) if self.alone else None
        self._sd = None if sd is None else values.hyper(sd, coefficients)
        if self._sd is not None:
            values.own(coefficients)
            self._step = Tuned(values, 0.3, 0.8, largest=0.7)

    def evaluate(self) -> np.ndarray:
        if self._moves or self._basis is None:
            columns = basis(self._u.reshape(len(self._u), -1)) - self._means[..., None]
            self._basis = columns.reshape(-1, len(self._u))
            self._gram = self._basis @ self._basis.T
        return self._at(self._coefficients.ravel())

    def _at(self, coefficients: np.ndarray) -> np.ndarray:
        return (coefficients @ self._basis).clip(-self._limit, self._limit)

    def release(self) -> Varying:
        """Hand the rows to a move of the index, which changes their variances too."""
        rows = self._noise.rows
        rows.residual[:] += rows.location / rows.root
        return self.arguments()

    def arguments(self) -> Varying:
        rows, powers = self._noise.rows, POLYNOMIALS @ self._coefficients[0]
        return Varying(
            powers, SQUASH, self._limit, self._noise.root(), rows.location, rows.precision
        )

    def restore(self) -> None:
        self._noise.rescale(self.evaluate(), released=True)

    def update(self) -> None:
        """Hamiltonian Monte Carlo given the rows' atoms, with Fisher's information as mass."""
        if self._sd is None:
            return
        rng, rows, dimension = self._values.rng, self._noise.rows, len(self._noise.work.noise)
        self._noise.standardise()
        X, old, prior = self._basis, self._coefficients.ravel(), self._sd[VALUE] ** -2
        information = dimension / 2 + rows.precision @ rows.location**2 / (4 * len(rows.root))
        root = np.linalg.inv(
            np.linalg.cholesky(information * self._gram + prior * np.eye(len(old)))
        )

        before = self._at(old)

        def energy(c: np.ndarray) -> tuple[float, np.ndarray]:
            change = (after := self._at(c)) - before
            error = rows.standard * np.exp(-change / 2)
            pull = rows.precision * (error - rows.location)
            value = pull @ (error - rows.location) + dimension * change.sum() + prior * c @ c
            slopes = (pull * error - dimension) * (abs(after) < self._limit)
            return value / 2, root @ (X @ slopes / 2 - prior * c)

        step, momentum, c = (
            self._step.scale * rng.uniform(0.7, 1.2),
            rng.standard_normal(len(old)),
            old,
        )
        potential, force = energy(c)
        gain = potential + momentum @ momentum / 2
        with np.errstate(over="ignore", invalid="ignore"):  # a diverging path is rejected below
            for _ in range(LEAPS):
                momentum = momentum + step / 2 * force
                c = c + step * momentum @ root
                potential, force = energy(c)
                momentum = momentum + step / 2 * force
            gain -= potential + momentum @ momentum / 2
        self._step.record(np.exp(min(gain, 0)) if np.isfinite(gain) else 0.0)
        if gain > -rng.exponential():
            old[:] = c
            self._noise.rescale(self._at(old))
        update_scale(self._values.state, self._sd, -float(len(old)), 0.0, 0.0, old @ old / 2)
