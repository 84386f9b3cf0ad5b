"""The updater of the noise's variance, or of several responses' covariance."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.values import Values, fixed
from bnpreg.custom_steps.kernels.mixture import Mixture
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, update_scale
from bnpreg.models.distributions import InverseWishart
from bnpreg.models.graph import parameters, source


def draw_inverse_wishart(rng: np.random.Generator, nu: float, scale: np.ndarray) -> np.ndarray:
    d = len(scale)
    bartlett = np.tril(rng.standard_normal((d, d)), -1) + np.diag(
        rng.chisquare(nu - np.arange(d)) ** 0.5
    )
    root = np.linalg.solve(bartlett, np.linalg.cholesky(scale).T)
    return root.T @ root


def as_matrix(values: Values, variance: Variable) -> np.ndarray:
    """A view of a variance or a covariance as a matrix."""
    return values.array(variance) if source(variance).ndim else values.hyper(variance)[None, :1]


class Covariance:
    """Given B, Sigma is conjugate: each surface that shares it adds its coefficients as rows."""

    def __init__(
        self, values: Values, variance: Variable, rv: Variable, surfaces: list[Any], free: bool
    ) -> None:
        self._values, self.matrix = values, as_matrix(values, variance)
        self.surfaces = [s for s in surfaces if s.covariance is source(variance)]
        users = [rv, *(surface.coefficients for surface in self.surfaces)] if free else []
        self.hyper = None if source(variance).ndim else values.hyper(variance, *users)
        if self.hyper is not None:
            self.free = bool(self.hyper[FREE])
        else:
            self.free = free and values.can_own(variance, *users, family=InverseWishart)
            if self.free:
                self.nu, self.scale = (values.array(p) for p in parameters(variance))
                values.own(variance)

    def _prior_rows(self) -> tuple[int, Any]:
        return sum(len(s.B) for s in self.surfaces), sum(s.scatter() for s in self.surfaces)

    def update(self, rows: int, scatter: np.ndarray) -> None:
        more, added = self._prior_rows()
        rows, scatter = rows + more, scatter + added
        if self.hyper is None:
            self.matrix[:] = draw_inverse_wishart(
                self._values.rng, self.nu + rows, self.scale + scatter
            )
        else:
            update_scale(self._values.state, self.hyper, -rows / 2, 0.0, scatter[0, 0] / 2, 0.0)

    def trade(self, mixture: Mixture) -> float:
        """Multiply a covariance and divide the DP's variances by a factor that only priors see.

        The proposal treats the floor as part of each atom, and Metropolis corrects for that.
        """
        (rows, scatter), factor = self._prior_rows(), fixed(1)
        factor[FREE] = 1
        shape, rate, floor = mixture.shape[VALUE], mixture.rate[VALUE], mixture.floor
        old = mixture.variances
        power = shape * len(old) - (self.nu + rows) * len(self.matrix) / 2
        inverse = np.trace(np.linalg.solve(self.matrix, self.scale + scatter)) / 2
        total = rate * (1 / (old + floor)).sum()
        update_scale(self._values.state, factor, float(power), total, inverse, 0.0)
        new = (old + floor) / factor[VALUE] - floor

        def error(atoms: np.ndarray) -> float:
            """The atoms' log prior, less the proposal's."""
            return np.sum(
                (shape + 1) * np.log1p(floor / atoms) - rate / atoms * floor / (atoms + floor)
            )

        if not (new.min() > 0 and error(new) - error(old) > -self._values.rng.exponential()):
            return 1.0
        self.matrix *= factor[VALUE]
        old[:] = new
        return factor[VALUE]
