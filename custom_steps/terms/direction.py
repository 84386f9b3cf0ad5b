"""The moves of an index's direction, given its spline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.moves import StepSize
from bnpreg.custom_steps.kernels.direction import Axis, Exact, update_direction
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.terms.direction_search import DirectionSearch
from bnpreg.models.graph import parameters
from bnpreg.models.terms.pilot import pilot_direction, pilot_sd

TRAJECTORY = 2.2  # in posterior sds: past a quarter of an oscillation, so draws are antithetic
STRETCH = 5.0  # at most, of a trajectory: outcomes that are all alike leave soft directions
START_SDS, START_ANGLE = 4.0, 0.25  # a start's distance from the pilot fit: in sds, at most radians


@dataclass
class Trajectory:
    step: StepSize
    length: float  # in posterior sds
    stiffness: float  # the posterior's precision
    steps: float = 3.0

    def learn(self, chance: float, stiffness: float) -> None:
        self.step.learn(chance)
        # `fmin` passes over the NaN of a force that could not be computed.
        self.stiffness += 0.02 * (
            float(np.fmin(stiffness + 1, 5 * self.stiffness)) - self.stiffness
        )
        self.steps = min(max(self.length / (self.step.scale * self.stiffness**0.5), 1), 12)


class Direction:
    """Hamiltonian Monte Carlo on the sphere. `varying` is a variance function of the index."""

    whole_sphere = True  # whether omega may be turned to any unit vector

    def __init__(self, link: Any, omega: Variable, varying: Any) -> None:
        self._values, self._link, self._index, self.varying = link.values, link, link.index, varying
        self._mu, self._kappa = (link.values.array(p) for p in parameters(omega))
        (p, rows), self._side = link.index.X.shape, link.index.omega.copy()
        # Among few rows omega's conditional is far from normal, and leapfrog steps are cheap.
        length = TRAJECTORY + 1 / (1 + rows / 1000)
        self._state = Trajectory(StepSize(0.5 / np.sqrt(rows + p), 0.72, 1.0), length, rows + p)
        self._kernels: dict[bool, Callable] = {}
        self.moves, self.exact_moves = (
            [link.move("direction", partial(self._turn, exact), self._state, exact=exact)] * (p > 1)
            for exact in (False, True)
        )

    def cost(self) -> float:
        passes = bool(self.moves) * (1 + self._state.steps)
        return passes * (6 + len(self._side) / 3)

    def read_prior(self) -> None:
        np.multiply(self._mu, self._kappa / (self._mu @ self._mu) ** 0.5, out=self._index.pull)

    def start(self, response: np.ndarray) -> None:
        self._start(self._index.omega, response)

    def _start(self, direction: np.ndarray, response: np.ndarray) -> bool:
        """Start near a pilot fit, unless the user gave a direction, and say whether it did."""
        index, rng = self._index, self._values.rng
        if free := direction @ self._mu > (1 - 1e-9) * np.linalg.norm(self._mu):
            v = pilot_direction(index.X.T, index.A, response, rng)
            # Further out, a link can bend to fit a few distinct or heavy rows, and trap the chain.
            sd = min(
                START_SDS * pilot_sd(index.A @ v @ index.X, response), START_ANGLE / len(v) ** 0.5
            )
            omega = index.A @ (v + sd * rng.standard_normal(len(v)))
            direction[:] = rng.choice([-1, 1]) * omega / np.linalg.norm(omega)
        return bool(free)

    def explore(self) -> None:
        if self.whole_sphere and self.moves and DirectionSearch(self._link).run():
            self._state.step.count = 0  # Another mode needs another step.
            if self.varying:
                self.varying.release()
                self.varying.restore()

    def _bind(self, surrogate: Any, varying: Any) -> Callable:
        link, fit = self._link, surrogate and surrogate.fit
        exact = fit and Exact(surrogate.rows, fit.latent, fit.trial, fit.trial_error, fit.slopes)
        rows = link.work.residual[0], link.work.weight, exact
        arguments = self._values.state, link.spline, link.moving, *rows
        return bind(update_direction, *arguments, then=(self._index, varying, 0.1, 1))

    def _turn(self, exact: bool, reverse: bool) -> None:
        self._travel(self._index, exact)

    def _travel(self, axis: Axis, exact: bool) -> None:
        """Under the working likelihood, or under the `exact` one behind a surrogate."""
        surrogate, state = self._link.work.surrogate if exact else None, self._state
        random, varying = self._values.rng.random, self.varying and self.varying.release()
        if exact not in self._kernels:
            self._kernels[exact] = self._bind(surrogate, varying)
        jitter, steps = random(), state.steps * (STRETCH ** random() ** 2 if exact else 1)
        step = state.step.scale * (1.2 - 0.5 * jitter)
        self._values.learn(state, *self._kernels[exact](axis, varying, step, int(steps + jitter)))
        if self.varying:
            self.varying.restore()
        if surrogate:
            surrogate.adopt()

    def watch(self) -> np.ndarray:
        """The mirror move flips omega's sign. Taking the last draw's side would link the draws."""
        omega = self._index.omega * np.sign(self._index.omega @ self._side or 1)
        self._side = self._side + omega
        return omega
