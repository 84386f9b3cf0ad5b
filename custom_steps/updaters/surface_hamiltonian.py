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
MOST_LEAPS = 60
BUDGET = 4e8  # rough nanoseconds a trajectory


class Hamiltonian:
    def __init__(self, surface: "Surface", gradient_cost: float) -> None:
        self._most_leaps = min(max(BUDGET / gradient_cost, 4), MOST_LEAPS)
        self._surface, self._knots = surface, surface.sets[0]
        self._free = surface.free_sets[0] is self._knots if surface.free_sets else False
        hypers = {1: surface.hypers[1], -1: surface.length_hypers}
        self._hypers = {part: rows for part, rows in hypers.items() if rows[0, FREE]}
        self._size = self._knots.positions.size * self._free
        self._step = Tuned(surface.values, 0.2, 0.7, largest=1.0)
        self._mass, self._seen = (
            np.full(self._size + sum(map(len, self._hypers.values())), 10.0),
            0,
        )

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

    def _adapt(self, force: np.ndarray) -> None:
        """The mean squared force is the conditional precision. Knots trade roles, so pool it."""
        squares, dim = force**2 + 1, len(self._knots.z)
        by_knot = squares[: self._size].reshape(-1, dim)
        by_knot[:] = by_knot.sum(0) / max(len(by_knot), 1)
        self._seen += 1
        self._mass += (np.minimum(squares, 30 * self._mass) - self._mass) * max(
            4 / (10 + self._seen), 0.01
        )

    def leaps(self) -> float:
        return min(DISTANCE * np.median(self._mass) ** 0.5 / self._step.scale, self._most_leaps)

    def run(self, evidence: float) -> float:
        """From a fresh factor with this log evidence, to another."""
        values, x = self._surface.values, self._position()
        prior, force = self._prior_and_force()
        if values.tuning:
            self._adapt(force)
        steps = self._step.scale / np.sqrt(self._mass)
        leaps = int(self.leaps() * values.rng.uniform(0.5, 1)) + 1
        steps = steps * values.rng.uniform(0.4, 1.3)
        momentum, start = values.rng.standard_normal(len(x)), x
        energy, gain = momentum @ momentum / 2 - evidence - prior, -np.inf
        for _ in range(leaps):
            momentum = momentum + steps / 2 * force
            x = x + steps * momentum
            proposed = self._place(x) if np.abs(x[self._size :]).max(initial=0) < 50 else -np.inf
            if not np.isfinite(proposed):
                gain = -np.inf
                break
            prior, force = self._prior_and_force()
            momentum = momentum + steps / 2 * force
            gain = np.nan_to_num(energy + proposed + prior - momentum @ momentum / 2, nan=-np.inf)
            if gain < -1000:
                break
        self._step.record(np.exp(min(gain, 0)))
        return proposed if gain > -values.rng.exponential() else self._place(start)
