"""Hamiltonian Monte Carlo on all of a surface's knots, lengths and shrinkages, B integrated out.

Among many covariates the knots share the signal, and none can move far unless the others give way.
"""

from typing import TYPE_CHECKING

import numpy as np

from bnpreg.custom_steps.base import Tuned
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.custom_steps.updaters import marginal
from bnpreg.custom_steps.updaters.surface_gradient import Gradient
from bnpreg.custom_steps.values import prior_derivatives

if TYPE_CHECKING:
    from bnpreg.custom_steps.updaters.surface import Surface

DISTANCE = 0.7  # that a knot's coordinate travels, in the covariates' sds
TIME = 2.0  # the least length of a trajectory, in conditional sds
HYPER_STEP = 1.5  # relative to the knots', among which the stiffest set the step
DAMPING = 1e7, 300.0  # mass that holds the shrinkages, and the lengths, until the knots settle
MOST_LEAPS = 60
BUDGET = 8e8  # rough nanoseconds a trajectory


class Hamiltonian:
    def __init__(self, surface: "Surface", gradient_cost: float) -> None:
        self._most_leaps = min(max(BUDGET / gradient_cost, 4), MOST_LEAPS)
        self._surface, self._knots = surface, surface.sets[0]
        self._free = surface.free_sets[0] is self._knots if surface.free_sets else False
        hypers = {1: surface.hypers[1], 2: surface.hypers[2], -1: surface.length_hypers}
        self._hypers = {part: rows for part, rows in hypers.items() if rows[0, FREE]}
        self._size = self._knots.positions.size * self._free
        self._step = Tuned(surface.values, 0.2, 0.7, largest=1.0)
        self._mass, self._seen = np.full(self._size, 10.0), 0
        # A common factor in the lengths trades against the shrinkages, so their mass is dense.
        self._dense = 10 * np.eye(sum(map(len, self._hypers.values())))
        sizes = [len(rows) for rows in self._hypers.values()]
        self._damping = np.diag(np.repeat([DAMPING[part < 0] for part in self._hypers], sizes))

    def _position(self) -> np.ndarray:
        logs = [np.log(rows[:, VALUE]) for rows in self._hypers.values()]
        return np.concatenate([self._knots.positions.ravel()[: self._size], *logs])

    def _place(self, x: np.ndarray) -> float:
        surface, start = self._surface, self._size
        self._knots.positions.ravel()[:start] = x[:start]
        for rows in self._hypers.values():
            rows[:, VALUE], start = np.exp(x[start : start + len(rows)]), start + len(rows)
        surface.lengths[:] = surface.length_hypers[:, VALUE]
        marginal.set_gram(surface.system, surface.place(self._knots))
        return surface.factor()

    def _prior_and_force(self) -> tuple[float, np.ndarray]:
        knots, gradient = self._knots, Gradient(self._surface)
        by_position, by_length = gradient.knots(knots)
        white = (knots.positions - knots.centres) @ knots.whitener.T
        logp, forces = (
            -(white**2).sum() / 2,
            [(by_position - white @ knots.whitener).ravel()[: self._size]],
        )
        for part, rows in self._hypers.items():
            prior, slope, _ = prior_derivatives(rows)
            logp += prior
            forces.append(slope + (by_length if part < 0 else gradient.shrinkages(part)[0]))
        return logp, np.concatenate(forces)

    def _adapt(self, forces: np.ndarray) -> None:
        """The mean square of the force is the precision. Knots trade roles, so theirs is pooled."""
        by_knot, by_hyper = np.split(forces, [self._size], axis=1)
        self._seen += 1
        gain, dim = max(4 / (10 + self._seen), 0.01), len(self._knots.z)
        if self._size:
            squares = np.resize((by_knot**2).reshape(-1, dim).mean(0) + 1, self._size)
            self._mass += (np.minimum(squares, 10 * self._mass) - self._mass) * gain
        if self._hypers:
            sizes = (np.linalg.solve(self._dense, by_hyper.T).T * by_hyper).mean(1)
            by_hyper = by_hyper / np.sqrt(np.maximum(sizes / 10, 1))[:, None]
            squares = by_hyper.T @ by_hyper / len(forces) + np.eye(len(self._dense))
            self._dense += (squares - self._dense) * gain

    def leaps(self) -> float:
        time = max(DISTANCE * np.median(self._mass) ** 0.5, TIME) if self._size else TIME
        return min(time / self._step.scale, self._most_leaps)

    def run(self, evidence: float, annealing: bool) -> float:
        """From a fresh factor with this log evidence, to another."""
        values, x, size = self._surface.values, self._position(), self._size
        prior, force = self._prior_and_force()
        leaps = int(self.leaps() * values.rng.uniform(0.6, 1)) + 1
        mass = self._dense + annealing * self._damping
        step = self._step.scale * values.rng.uniform(0.4, 1.3)
        steps, root = (
            step / np.sqrt(self._mass),
            HYPER_STEP * step * np.linalg.inv(np.linalg.cholesky(mass)),
        )

        def scaled(vector: np.ndarray, root: np.ndarray) -> np.ndarray:
            return np.concatenate([steps * vector[:size], root @ vector[size:]])

        momentum, start, forces = values.rng.standard_normal(len(x)), x, [force]
        energy, gain = momentum @ momentum / 2 - evidence - prior, -np.inf
        for _ in range(leaps):
            momentum = momentum + scaled(force, root) / 2
            x = x + scaled(momentum, root.T)
            proposed = self._place(x) if np.abs(x[size:]).max(initial=0) < 50 else -np.inf
            if not np.isfinite(proposed):
                gain = -np.inf
                break
            prior, force = self._prior_and_force()
            forces.append(force)
            momentum = momentum + scaled(force, root) / 2
            gain = np.nan_to_num(energy + proposed + prior - momentum @ momentum / 2, nan=-np.inf)
            if gain < -1000:
                break
        accepted = gain > -values.rng.exponential()
        self._step.record(np.exp(min(gain, 0)))
        if values.tuning:
            self._adapt(np.array(forces if accepted else forces[:1]))
        return proposed if accepted else self._place(start)
