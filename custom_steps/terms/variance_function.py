"""The updater of a variance function: polynomials whose coefficients share an sd."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import centred_normal
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels.direction import Varying
from bnpreg.custom_steps.kernels.slice import VALUE, update_scale
from bnpreg.models.constants import is_random
from bnpreg.models.graph import source
from bnpreg.models.terms.variance_function import POLYNOMIALS, SQUASH, LogVariance, basis


class VarianceFunctionUpdater(TermUpdater):
    op, only_linear = LogVariance, True
    u: Any = None  # which a spline of the same index supplies

    @classmethod
    def match(cls, values: Values, work: Working, variable: Variable, alone: bool) -> bool:
        return work is work.root

    def __init__(self, values: Values, work: Working, variable: Variable, alone: bool) -> None:
        super().__init__(values, work, source(variable), alone)
        u, means, coefficients = self.variable.owner.inputs
        self.argument, self.moving_columns = source(u), is_random(u)
        self._coefficients, self._means = values.array(coefficients).ravel(), values.constant(means)
        sd = centred_normal(values, coefficients, self.variable) if alone else None
        self._sd = None if sd is None else values.hyper(sd, coefficients)
        if self._sd is not None:
            values.own(coefficients)
            self.prior_moves = [values.move("variance function's sd", self._move_sd)]

    def connect(self, terms: Sequence[TermUpdater]) -> None:
        self.u = self.values.array(self.argument) if self.u is None else self.u
        self._set_basis()

    def reread(self) -> None:
        self._set_basis()

    def _set_basis(self) -> None:
        columns = (
            basis(self.u.reshape(len(self.u), -1), self._means.shape[1]) - self._means[..., None]
        )
        self._basis = columns.reshape(-1, len(self.u))

    def evaluate(self) -> None:
        if self.moving_columns:
            self._set_basis()
        self.value = self._coefficients @ self._basis

    def _move_sd(self, reverse: bool) -> None:
        own = self._coefficients
        update_scale(self.values.state, self._sd, -float(len(own)), 0.0, 0.0, own @ own / 2)

    def release(self) -> Varying:
        """Hand the rows to a move of the index, which changes their variances too."""
        rows, own = self.work.location_scale, self._coefficients
        assert rows is not None
        rows.release()
        powers, others = POLYNOMIALS[:, : len(own)] @ own, rows.log_variance - own @ self._basis
        return Varying(
            powers, SQUASH, others, rows.limit, rows.root(), rows.location, rows.precision
        )

    def restore(self) -> None:
        assert self.work.location_scale is not None
        self.work.location_scale.restore()

    def watch(self, rows: np.ndarray) -> list[np.ndarray]:
        return [self._coefficients @ self._basis[:, rows]]

    def columns(self) -> np.ndarray | None:
        return None if self._sd is None else self._basis

    def linear_prior(self, response: int) -> tuple[np.ndarray, np.ndarray]:
        assert self._sd is not None
        precision = self._sd[VALUE] ** -2
        return precision * np.eye(len(self._coefficients)), -precision * self._coefficients

    def shift(self, response: int, amounts: np.ndarray) -> None:
        self._coefficients += amounts
