"""The tuning of a surface's joint move.

Among many covariates the knots share the signal, and none can move far unless the others give way.
Additive knots stay out: they would shorten the step, and they move well one at a time.
"""

from dataclasses import dataclass

import numpy as np

from bnpreg.custom_steps.engine.moves import StepSize
from bnpreg.custom_steps.engine.values import snapshot
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.custom_steps.kernels.surface_hamiltonian import (
    AXIS_SPREAD,
    Geometry,
    Masses,
    from_data,
    trajectory,
)
from bnpreg.custom_steps.terms.surface import CollapsedSurface

FEW_DIMENSIONS = 5  # up to which a knot's neighbours decide its stiffness, not its coefficient
DISTANCE = 0.5, 0.9  # in sds, that an average knot's coordinate travels in few dimensions and many
TIME = 2.0  # the least length of a trajectory, in conditional sds
FLOOR = 0.1  # the least mass that is suggested for a knot, over the mean one
HYPER_STEP = 1.5  # relative to the knots'
DAMPING = 1e7, 300.0  # mass that holds the shrinkages, and the lengths, until the knots settle
MOST_STEPS = 60
BUDGET = 9e8  # rough nanoseconds a trajectory


@dataclass
class Forces:
    """Each mass is a mean square of the force. Knots trade roles, so theirs is pooled."""

    step: StepSize
    squares: np.ndarray  # by axis of a knot
    dense: np.ndarray  # A common factor in the lengths trades against the shrinkages.
    line: np.ndarray  # which suggests a knot's own mass, from the mean `size` of the coefficients
    gains: np.ndarray  # which suggest an axis's mass, from its length
    usual: np.ndarray  # the mean log of that mass over the prior's
    size: float = 0.0
    seen: int = 0


class JointKnots:
    def __init__(self, surface: CollapsedSurface, gradient_cost: float) -> None:
        self._most_steps = min(max(BUDGET / gradient_cost, 4), MOST_STEPS)
        self._surface, self._values, knots = surface, surface.values, surface.sets[0]
        self._free_knots = surface.is_free(knots)
        self._groups = [*surface.hypers, surface.length_hypers]
        hypers, (count, dim) = np.concatenate(self._groups), knots.positions.shape
        self._many = dim > FEW_DIMENSIONS
        # In a few fixed dimensions, single knots do as well for their cost.
        self.share = 1.0 if self._many or surface.length_hypers[0, FREE] else 0.35
        self._free, self._prior = np.flatnonzero(hypers[:, FREE]), (knots.whitener**2).sum(0)
        dense, line = 10 * np.eye(len(self._free)), np.array([1.0, 0])
        step, gains = StepSize(0.2, 0.7, largest=1.0), 8 * self._prior * self._free_knots
        self.state = Forces(step, 9 * self._prior, dense, line, gains, np.zeros(dim))
        self._lengths = np.flatnonzero(self._free >= len(hypers) - dim)  # among the free
        self._damping = np.diag(np.where(self._free < len(hypers) - dim, *DAMPING))
        self._target = Geometry(surface.system, surface.P, surface.sigma, knots, hypers)
        root = np.zeros((max(len(self._free), 1), len(hypers)))
        sizes, logs = np.zeros((2, count))
        self._masses = Masses(
            line, sizes, logs, self._prior, gains, np.zeros(dim), np.zeros(1), root
        )
        self._forces = np.zeros((MOST_STEPS + 2, count * dim + len(hypers)))
        shared = surface.values.state, self._target, self._masses
        self._trajectory = bind(trajectory, *shared, then=(0.0, self._forces))

    def _from_data(self, gains: np.ndarray) -> np.ndarray:
        lengths = self._target.knots.lengths
        return np.array([from_data(lengths, gains, j) for j in range(len(gains))])

    def _draw_axes(self) -> np.ndarray:
        """Draw the axes' masses, and return the hyperparameters' mass that goes with them.

        A length that is shorter than tuning saw it is also stiffer, about as the log of its axis.
        """
        state, axes, own = self.state, self._masses.axes, np.ix_(self._lengths, self._lengths)
        axes[:] = np.log(self._prior + self._from_data(state.gains))
        if not (len(self._lengths) and self._free_knots):
            return state.dense
        axes += AXIS_SPREAD * self._values.rng.standard_normal(len(axes))
        excess = np.maximum(axes - np.log(self._prior) - state.usual - AXIS_SPREAD, 0)
        excess *= np.trace(state.dense[own]) / (1 + state.usual.sum())
        mass, relative = state.dense.copy(), np.eye(len(axes)) - 1 / len(axes)
        mass[own] += relative * excess @ relative
        return mass

    def _adapt(self, forces: np.ndarray, accepted: bool) -> None:
        by_knot, by_hyper = np.split(forces, [self._target.knots.positions.size], axis=1)
        state, by_hyper = self.state, by_hyper[:, self._free]
        state.seen += 1
        gain = max(4 / (10 + state.seen), 0.01)
        squares = (by_knot**2).reshape(-1, len(state.squares)).mean(0)
        state.squares += (np.minimum(squares, 10 * (state.squares + 1)) - state.squares) * gain
        if self._free_knots:
            seen = np.maximum(np.minimum(squares, 10 * (state.squares + 1)) - self._prior, 0)
            shape = self._from_data(np.ones(len(seen)))
            gains = seen.sum() / shape.sum() if len(self._lengths) else seen / shape
            state.gains += (gains - state.gains) * gain
            state.usual += (np.log1p(state.gains * shape / self._prior) - state.usual) * gain
        if accepted and self._free_knots and self._many:
            size = self._masses.sizes.mean()
            state.size += (min(size, 10 * state.size) - state.size) * gain if state.size else size
            share = (1 - FLOOR) * np.mean(state.squares / (state.squares + self._prior))
            state.line[:] = (1 - share, share / state.size) if state.size else (1, 0)
        if len(self._free):
            sizes = (np.linalg.solve(state.dense, by_hyper.T).T * by_hyper).mean(1)
            by_hyper = by_hyper / np.sqrt(np.maximum(sizes / 10, 1))[:, None]
            products = by_hyper.T @ by_hyper / len(forces) + np.eye(len(self._free))
            state.dense += (products - state.dense) * gain

    def steps(self) -> float:
        time = max(
            self._free_knots
            * DISTANCE[self._many]
            * np.mean(self.state.squares + self._prior) ** 0.5,
            TIME,
        )
        return min(time / self.state.step.scale, self._most_steps)

    def run(self, evidence: float, annealing: bool) -> float:
        """From a fresh factor with this log evidence, to another."""
        rng, target, masses = self._values.rng, self._target, self._masses
        forces = self._forces[: int(self.steps() * rng.uniform(0.6, 1)) + 2]
        step = self.state.step.scale * rng.uniform(0.4, 1.3)
        masses.step[0] = self._free_knots * step
        root = np.linalg.inv(np.linalg.cholesky(self._draw_axes() + annealing * self._damping))
        masses.root[: len(root), self._free] = HYPER_STEP * step * root
        np.concatenate(self._groups, out=target.hypers)
        system, knots = target.system, target.knots
        restore = snapshot(knots.positions, knots.lengths, system.gram, system.R, system.prior)
        chance, accepted, reached = self._trajectory(evidence, forces)
        self._values.learn(self.state.step, chance)
        if not accepted:
            restore()
        if self._values.tuning:
            self._adapt(forces if accepted else forces[:1], accepted)
        if not accepted:
            self._surface.fill(knots)
            return evidence
        d = len(self._groups[0])
        for j, group in enumerate(self._groups):
            group[:, VALUE] = target.hypers[j * d :][: len(group), VALUE]
        return reached
