"""The fast moves of a surface's knots, lengths and shrinkages, all with B integrated out."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit

from bnpreg.custom_steps.engine.step import Tuned
from bnpreg.custom_steps.engine.values import snapshot
from bnpreg.custom_steps.kernels.knots import Knots, log_knot_prior
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior
from bnpreg.custom_steps.terms.single_knots import SingleKnots
from bnpreg.custom_steps.terms.surface_hamiltonian import Hamiltonian

if TYPE_CHECKING:
    from bnpreg.custom_steps.terms.surface import Surface


def multiply(hyper: np.ndarray, log_factor: float) -> float:
    """Scale a hyperparameter, and return the change in its log prior."""
    t, old = np.log(hyper[VALUE]), hyper[VALUE]
    hyper[VALUE] *= np.exp(log_factor)
    return log_prior(hyper, t + log_factor, hyper[VALUE]) - log_prior(hyper, t, old)


def _costs(surface: "Surface") -> tuple[float, float, float]:
    """Rough nanoseconds a row: to integrate B out, to take a gradient, and for a new column."""
    (q, d), rows = surface.B.shape, len(surface.work.weight)
    column, cube = 1.5 + len(surface.lengths) / 7 + q / 16, (q * d) ** 3
    joint = surface.parts[1].stop - surface.parts[1].start
    return (
        q * q / 30 + q + (300_000 + cube / 20) / rows,
        1.6 * joint * column + (100_000 + cube / 15) / rows,
        column,
    )


class SurfaceMoves:
    def __init__(self, surface: "Surface") -> None:
        self._surface, self._rng, values = surface, surface.values.rng, surface.values
        self._joint, self._singles, rows = None, None, len(surface.work.weight)
        free_lengths = len(surface.lengths) * int(surface.length_hypers[:, FREE].any())
        free_surface = any(knots.first < surface.parts[1].stop for knots in surface.free_sets)
        self._length_steps = [
            Tuned(values, 0.2, 0.4) for _ in range(free_lengths * surface.moving_prior)
        ]
        self._parts = [hypers for hypers in surface.hypers if hypers[0, FREE]]
        self._collapse_cost, self._gradient_cost, column_cost = _costs(surface)
        if (free_lengths or free_surface) and not surface.moving_prior:
            self._joint = Hamiltonian(surface, self._gradient_cost * rows)
        self._nudges = []
        if surface.moving_prior:
            self._nudges = [
                (knots, k)
                for knots in (surface.sets if surface.selects else surface.free_sets)
                for k in range(len(knots.positions))
            ]
        else:
            self._singles = SingleKnots(surface, column_cost, bool(self._joint))

    def cost(self) -> float:
        """Of a sweep, in rough nanoseconds a row."""
        leaps = self._joint.share * (1.5 + 0.8 * self._joint.leaps()) if self._joint else 0
        singles = self._singles.cost if self._singles else len(self._nudges) * self._collapse_cost
        return self._collapse_cost + singles + leaps * self._gradient_cost

    def run(self, evidence: float, backward: bool, annealing: bool = False) -> None:
        """Each stage takes its turns in random order, so reversing the stages reverses all."""
        self._evidence: float | None = evidence + self._surface.set_precision()
        stages = [self._move_shrinkages] * (not annealing) + [
            self._move_lengths,
            partial(self._move_jointly, annealing),
            self._move_knots,
        ]
        for stage in stages[:: -1 if backward else 1]:
            stage()

    def _metropolis(self, propose: Callable[[], float], knots: Knots | None = None) -> float:
        """Try a change that `propose` makes in place, returning its log prior ratio."""
        surface, system = self._surface, self._surface.system
        if self._evidence is None:
            self._evidence = surface.factor()
        arrays = [system.R, system.order, system.prior, system.active, *surface.hypers]
        if knots:
            own = system.columns[knots.first :][: len(knots.positions)]
            arrays += [own, knots.positions, system.gram, surface.P]
            arrays += [surface.length_hypers, surface.lengths]
        restore = snapshot(*arrays)
        ratio = propose()
        if knots:
            surface.lengths[:] = surface.length_hypers[:, VALUE]
            surface.place(knots)
        evidence = surface.set_precision() + surface.factor()
        ratio += evidence - self._evidence
        if ratio > -self._rng.exponential():
            self._evidence = evidence
        else:
            restore()
        return float(np.exp(min(ratio, 0))) if np.isfinite(ratio) else 0.0

    def _move_jointly(self, annealing: bool) -> None:
        if self._joint and self._rng.random() < self._joint.share:
            self._evidence = self._joint.run(
                self._surface.factor() if self._evidence is None else self._evidence, annealing
            )

    def _move_shrinkages(self) -> None:
        for part in self._rng.permutation(len(self._parts)):
            hyper = self._parts[part][self._rng.integers(len(self._parts[part]))]
            self._metropolis(partial(multiply, hyper, 1.5 * self._rng.standard_normal()))

    def _move_lengths(self) -> None:
        """A random walk, where a moving P leaves no cheap gradient."""
        for axis in self._rng.permutation(len(self._length_steps)):
            tuned = self._length_steps[axis]
            propose = partial(
                multiply,
                self._surface.length_hypers[axis],
                tuned.scale * self._rng.standard_normal(),
            )
            tuned.record(self._metropolis(propose, self._surface.sets[0]))

    def _move_knots(self) -> None:
        surface = self._surface
        surface.log_odds[:] = logit(surface.inclusion if surface.selects else surface.included)
        if self._singles:
            self._evidence = None
            self._singles.run()
        for turn in self._rng.permutation(len(self._nudges)):
            knots, k = self._nudges[turn]
            self._metropolis(partial(self._nudge, knots, k), knots)

    def _nudge(self, knots: Knots, k: int) -> float:
        """A random-walk proposal, for a P that moves with the knots and so has no cheap update."""
        surface, position = self._surface, knots.positions[k]
        active, log_odds = surface.system.active, surface.log_odds[knots.first - surface.first + k]
        if np.isfinite(log_odds) and self._rng.random() < 0.5:
            active[knots.first + k] ^= 1
            return log_odds if active[knots.first + k] else -log_odds
        before = log_knot_prior(knots, k, position)
        scale = surface.is_free(knots) * 0.01 ** self._rng.random()
        position += scale * self._rng.standard_normal(len(position))
        return log_knot_prior(knots, k, position) - before
