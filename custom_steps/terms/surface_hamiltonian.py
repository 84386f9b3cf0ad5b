"""The tuning of a surface's joint move.

Among many covariates the knots share the signal, and none can move far unless the others give way.
Additive knots stay out: they would shorten the step, and they move well one at a time.
"""

from typing import TYPE_CHECKING

import numpy as np

from bnpreg.custom_steps.engine.step import Tuned
from bnpreg.custom_steps.engine.values import snapshot
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.custom_steps.kernels.surface_hamiltonian import Masses, Target, trajectory

if TYPE_CHECKING:
    from bnpreg.custom_steps.terms.surface import Surface

FEW_DIMENSIONS = 5  # up to which a knot's neighbours decide its stiffness, not its coefficient
DISTANCE = 0.5, 0.9  # in sds, that an average knot's coordinate travels in few dimensions and many
TIME = 2.0  # the least length of a trajectory, in conditional sds
FLOOR = 0.1  # the least mass that is suggested for a knot, over the mean one
HYPER_STEP = 1.5  # relative to the knots'
DAMPING = 1e7, 300.0  # mass that holds the shrinkages, and the lengths, until the knots settle
MOST_LEAPS = 60
BUDGET = 9e8  # rough nanoseconds a trajectory


class Hamiltonian:
    """Each mass is a mean square of the force. Knots trade roles, so theirs is pooled."""

    def __init__(self, surface: "Surface", gradient_cost: float) -> None:
        self._most_leaps = min(max(BUDGET / gradient_cost, 4), MOST_LEAPS)
        self._surface, self._values, knots = surface, surface.values, surface.sets[0]
        self._free_knots = surface.is_free(knots)
        self._groups = [*surface.hypers, surface.length_hypers]
        hypers, (count, dim) = np.concatenate(self._groups), knots.positions.shape
        self._many = dim > FEW_DIMENSIONS
        # In a few fixed dimensions, single knots do as well for their cost.
        self.share = 1.0 if self._many or surface.length_hypers[0, FREE] else 0.35
        self._free = np.flatnonzero(hypers[:, FREE])
        self._step, self._seen = Tuned(surface.values, 0.2, 0.7, largest=1.0), 0
        self._prior = (knots.whitener**2).sum(0)
        self._squares, self._size = 9 * self._prior, 0.0
        # A common factor in the lengths trades against the shrinkages, so their mass is dense.
        self._dense = 10 * np.eye(len(self._free))
        self._damping = np.diag(np.where(self._free < len(hypers) - dim, *DAMPING))
        self._target = Target(surface.system, surface.P, surface.sigma, knots, hypers)
        root = np.zeros((max(len(self._free), 1), len(hypers)))
        sizes, logs = np.zeros((2, count))
        self._masses = Masses(np.array([1.0, 0]), sizes, logs, np.zeros(dim), root)
        self._forces = np.zeros((MOST_LEAPS + 2, count * dim + len(hypers)))
        shared = surface.values.state, self._target, self._masses
        self._trajectory = bind(trajectory, *shared, then=(0.0, self._forces))

    def _adapt_knots(self, forces: np.ndarray, gain: float, accepted: bool) -> None:
        squares = (forces**2).reshape(-1, len(self._squares)).mean(0)
        self._squares += (np.minimum(squares, 10 * (self._squares + 1)) - self._squares) * gain
        if accepted and self._free_knots and self._many:
            size = self._masses.sizes.mean()
            self._size += (min(size, 10 * self._size) - self._size) * gain if self._size else size
            share = (1 - FLOOR) * np.mean(self._squares / (self._squares + self._prior))
            self._masses.line[:] = (1 - share, share / self._size) if self._size else (1, 0)

    def _adapt_hypers(self, forces: np.ndarray, gain: float) -> None:
        sizes = (np.linalg.solve(self._dense, forces.T).T * forces).mean(1)
        forces = forces / np.sqrt(np.maximum(sizes / 10, 1))[:, None]
        squares = forces.T @ forces / len(forces) + np.eye(len(self._dense))
        self._dense += (squares - self._dense) * gain

    def _adapt(self, forces: np.ndarray, accepted: bool) -> None:
        by_knot, by_hyper = np.split(forces, [self._target.knots.positions.size], axis=1)
        self._seen += 1
        gain = max(4 / (10 + self._seen), 0.01)
        self._adapt_knots(by_knot, gain, accepted)
        if len(self._free):
            self._adapt_hypers(by_hyper[:, self._free], gain)

    def leaps(self) -> float:
        time = max(
            self._free_knots * DISTANCE[self._many] * np.mean(self._squares + self._prior) ** 0.5,
            TIME,
        )
        return min(time / self._step.scale, self._most_leaps)

    def run(self, evidence: float, annealing: bool) -> float:
        """From a fresh factor with this log evidence, to another."""
        rng, target, masses = self._values.rng, self._target, self._masses
        forces = self._forces[: int(self.leaps() * rng.uniform(0.6, 1)) + 2]
        step = self._step.scale * rng.uniform(0.4, 1.3)
        masses.axes[:] = self._free_knots * step / np.sqrt(self._squares + self._prior)
        root = np.linalg.inv(np.linalg.cholesky(self._dense + annealing * self._damping))
        masses.root[: len(root), self._free] = HYPER_STEP * step * root
        np.concatenate(self._groups, out=target.hypers)
        system, knots = target.system, target.knots
        restore = snapshot(knots.positions, knots.lengths, system.gram, system.R, system.prior)
        chance, accepted, reached = self._trajectory(evidence, forces)
        self._step.record(chance)
        if self._values.tuning:
            self._adapt(forces if accepted else forces[:1], accepted)
        if not accepted:
            restore()
            self._surface.fill(knots)
            return evidence
        d = len(self._groups[0])
        for j, group in enumerate(self._groups):
            group[:, VALUE] = target.hypers[j * d :][: len(group), VALUE]
        return reached
