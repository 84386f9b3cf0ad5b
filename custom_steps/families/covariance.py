"""The updater of the noise's variance, or of several responses' covariance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values, multiply
from bnpreg.custom_steps.kernels.slice import FREE, update_scale
from bnpreg.models.distributions import InverseWishart
from bnpreg.models.graph import parameters, source


def draw_inverse_wishart(rng: np.random.Generator, nu: float, scale: np.ndarray) -> np.ndarray:
    d = len(scale)
    diagonal = np.diag(rng.chisquare(nu - np.arange(d)) ** 0.5)
    bartlett = np.tril(rng.standard_normal((d, d)), -1) + diagonal
    root = np.linalg.solve(bartlett, np.linalg.cholesky(scale).T)
    return root.T @ root


class Covariance:
    """Given the terms it is conjugate: each whose prior it scales adds its coefficients as rows."""

    def __init__(
        self,
        values: Values,
        variance: Variable,
        rv: Variable,
        terms: Sequence[TermUpdater],
        free: bool,
    ) -> None:
        self._values, self.matrix = values, values.matrix(variance)
        self.terms = [term for term in terms if term.scaled_by is source(variance)]
        users = [rv, *(term.scaled for term in self.terms)] if free else []
        self.hyper = None if source(variance).ndim else values.hyper(variance, *users)
        if self.hyper is not None:
            self.free = bool(self.hyper[FREE])
        else:
            self.free = free and values.can_own(variance, *users, family=InverseWishart)
            if self.free:
                self.nu, self.scale = (values.array(p) for p in parameters(variance))
                values.own(variance)

    def _with_terms(self, rows: float, scatter: np.ndarray) -> tuple[float, np.ndarray]:
        """And with a matrix's own prior."""
        added: list[tuple[Any, Any]] = [term.prior_rows() for term in self.terms]
        added += [(self.nu, self.scale)] if self.hyper is None else []
        return rows + sum(more for more, _ in added), scatter + sum(more for _, more in added)

    def update(self, rows: float, scatter: np.ndarray) -> None:
        rows, scatter = self._with_terms(rows, scatter)
        if self.hyper is None:
            self.matrix[:] = draw_inverse_wishart(self._values.rng, rows, scatter)
        else:
            update_scale(self._values.state, self.hyper, -rows / 2, 0.0, scatter[0, 0] / 2, 0.0)

    def stiffness(self) -> float:
        """Roughly the prior precision of the log of a factor on the matrix."""
        return self._with_terms(0, 0 * self.matrix)[0] * len(self.matrix) / 2

    def multiply(self, log_factor: float) -> float:
        """Scale it, and return the change in all but the likelihood, with the Jacobian."""
        if self.hyper is not None and not self.terms:
            return multiply(self.hyper, log_factor)
        rows, scatter = self._with_terms(0, 0 * self.matrix)
        misfit = np.trace(np.linalg.solve(self.matrix, scatter)) * np.expm1(-log_factor)
        ratio = -(rows * len(self.matrix) * log_factor + misfit) / 2
        if self.hyper is not None:
            return ratio + multiply(self.hyper, log_factor)
        self.matrix *= np.exp(log_factor)
        return ratio
