"""The updater of an index's direction, given its spline."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.step import Tuned
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.direction import Exact, Index, update_direction
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.models.graph import parameters
from bnpreg.models.terms.pilot import pilot_direction, pilot_sd

if TYPE_CHECKING:
    from bnpreg.custom_steps.terms.spline import Link

TRAJECTORY = 2.2  # in posterior sds: past a quarter of an oscillation, so draws are antithetic
STRETCH = 5.0  # at most, of a trajectory: outcomes that are all alike leave soft directions
START_SDS, START_ANGLE = 4.0, 0.25  # a start's distance from the pilot fit: in sds, at most radians
SEEN_ROWS = 500  # from which to tell whether the covariates repeat


class Direction:
    """Hamiltonian Monte Carlo on the sphere. `varying` is a variance function of the index."""

    def __init__(
        self, values: Values, link: "Link", index: Index, omega: Variable, varying: Any
    ) -> None:
        self._values, self._link, self._index, self.varying = values, link, index, varying
        self._mu, self._kappa = (values.array(p) for p in parameters(omega))
        p, rows = index.X.shape
        self.turns, self._side = p > 1, index.omega.copy()
        self._step = Tuned(values, 0.5 / np.sqrt(rows + p), 0.72, largest=1.0)
        # Among few rows omega's conditional is far from normal, and leaps are cheap.
        self._trajectory = TRAJECTORY + 1 / (1 + rows / 1000)
        self._leaps, self._stiffness = 3.0, float(rows + p)
        self._kernels: dict[Any, Callable] = {}
        seen = index.X[:, :: 1 + rows // SEEN_ROWS]
        repeated = np.unique(seen, axis=1).shape[1] <= seen.shape[1] / 4
        self.jumps = bool(repeated and self.turns and link.prior and not varying)

    def cost(self) -> float:
        return (self.turns * (1 + self._leaps) + 6 * self.jumps) * (6 + len(self._side) / 3)

    def read_prior(self) -> None:
        np.multiply(self._mu, self._kappa / (self._mu @ self._mu) ** 0.5, out=self._index.pull)

    def start(self, response: np.ndarray) -> None:
        """Start near a pilot fit, unless the user gave a direction."""
        index, rng = self._index, self._values.rng
        if index.omega @ self._mu > (1 - 1e-9) * np.linalg.norm(self._mu):
            v = pilot_direction(index.X.T, index.A, response, rng)
            # Further out, a link can bend to fit a few distinct or heavy rows, and trap the chain.
            sd = min(
                START_SDS * pilot_sd(index.A @ v @ index.X, response), START_ANGLE / len(v) ** 0.5
            )
            omega = index.A @ (v + sd * rng.standard_normal(len(v)))
            index.omega[:] = rng.choice([-1, 1]) * omega / np.linalg.norm(omega)

    def _bind(self, stand_in: Any) -> Callable:
        link, fit = self._link, stand_in and stand_in.fit
        exact = stand_in and Exact(
            stand_in.rows, fit.latent, fit.trial, fit.trial_error, fit.slopes
        )
        rows = link.work.residual[0], link.work.weight, exact
        arguments = self._values.state, self._index, link.spline, link.moving, *rows
        varying = self.varying and self.varying.arguments()
        return bind(update_direction, *arguments, then=(varying, 0.1, 1))

    def move(self, backward: bool, stand_in: Any = None) -> None:
        """Under the working likelihood, or under the exact one behind `stand_in`."""
        if stand_in not in self._kernels:
            self._kernels[stand_in] = self._bind(stand_in)
        random, varying = self._values.rng.random, self.varying and self.varying.release()
        jitter, leaps = random(), self._leaps * (STRETCH ** random() ** 2 if stand_in else 1)
        step = self._step.scale * (1.2 - 0.5 * jitter)
        chance, stiffness = self._kernels[stand_in](varying, step, int(leaps + jitter))
        if self._values.tuning:
            self._step.record(chance)
            # `fmin` passes over the NaN of a force that could not be computed.
            seen = float(np.fmin(stiffness + 1, 5 * self._stiffness))
            self._stiffness += 0.02 * (seen - self._stiffness)
            leaps = self._trajectory / (self._step.scale * self._stiffness**0.5)
            self._leaps = min(max(leaps, 1), 12)
        if self.varying:
            self.varying.restore()

    def jump(self, backward: bool) -> None:
        """A random walk with the link's coefficients integrated out.

        A link can pass through a few distinct index values in any order, so each order is a mode.
        """
        index, link, rng = self._index, self._link, self._values.rng

        def log_density() -> float:
            jacobian = len(index.omega) * np.log(np.linalg.norm(index.inverse @ index.omega))
            return link.log_evidence() + index.pull @ index.omega + jacobian

        old, before, v = index.omega.copy(), log_density(), index.inverse @ index.omega
        step = 0.1 ** rng.random() * rng.standard_normal(len(v)) / len(v) ** 0.5
        omega = index.A @ (v / np.linalg.norm(v) + step)
        link.turn(omega / np.linalg.norm(omega))
        if log_density() - before > -rng.exponential():
            link.draw_coefficients()
        else:
            link.turn(old)

    def watch(self) -> np.ndarray:
        omega = self._index.omega
        self._side = omega * np.sign(omega @ self._side or 1)  # The mirror move flips the sign.
        return self._side
