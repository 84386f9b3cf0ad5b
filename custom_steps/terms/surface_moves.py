"""The fast moves of a surface's knots, lengths and shrinkages, all with B integrated out."""

from collections.abc import Callable
from functools import partial

import numpy as np
from pytensor.graph.basic import Variable
from scipy.special import logit

from bnpreg.custom_steps.engine.moves import StepSize
from bnpreg.custom_steps.engine.values import Values, multiply, snapshot
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels.knots import Knots, log_knot_prior
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.custom_steps.terms.single_knots import SingleKnots
from bnpreg.custom_steps.terms.surface import CollapsedSurface
from bnpreg.custom_steps.terms.surface_hamiltonian import JointKnots

ANNEALING_SWEEPS = 30, 1_000
ANNEALING_BUDGET = 2e9  # rough nanoseconds


def _costs(surface: CollapsedSurface) -> tuple[float, float, float]:
    """Rough nanoseconds a row: to integrate B out, to take a gradient, and for a new column."""
    (q, d), rows = surface.B.shape, len(surface.work.weight)
    column, cube = 1.5 + len(surface.lengths) / 7 + q / 16, (q * d) ** 3
    joint = surface.parts[1].stop - surface.parts[1].start
    return (
        q * q / 30 + q + (300_000 + cube / 20) / rows,
        1.6 * joint * column + (100_000 + cube / 15) / rows,
        column,
    )


class SurfaceUpdater(CollapsedSurface):
    def __init__(self, values: Values, work: Working, variable: Variable, alone: bool) -> None:
        super().__init__(values, work, variable, alone)
        if not self.owned:
            return
        self._rng, self._annealing = values.rng, False
        self._joint, self._singles, rows = None, None, len(self.work.weight)
        free_lengths = len(self.lengths) * int(self.length_hypers[:, FREE].any())
        free_surface = any(knots.first < self.parts[1].stop for knots in self.free_sets)
        self._length_steps = [StepSize(0.2, 0.4) for _ in range(free_lengths * self.moving_prior)]
        self._collapse_cost, self._gradient_cost, column_cost = _costs(self)
        if (free_lengths or free_surface) and not self.moving_prior:
            self._joint = JointKnots(self, self._gradient_cost * rows)
        self._nudges = []
        if self.moving_prior:
            self._nudges = [
                (knots, k)
                for knots in (self.sets if self.selects else self.free_sets)
                for k in range(len(knots.positions))
            ]
        else:
            self._singles = SingleKnots(self, column_cost, bool(self._joint))

        self._stages = [
            values.move("surface: lengths", self._move_lengths, self._length_steps),
            values.move("surface: jointly", self._move_jointly, self._joint and self._joint.state),
            values.move("surface: knots", self._move_knots),
        ]
        self.moves = [self.move("surface", self._move)]
        self.prior_moves = [values.move("shrinkages given B", self.update_shrinkages)]
        self.closing_moves = [values.move("knots' names", self.swap_knots)]

    def cost(self) -> float:
        if not self.owned:
            return 0.0
        steps = self._joint.share * (1.5 + 0.8 * self._joint.steps()) if self._joint else 0
        singles = self._singles.cost if self._singles else len(self._nudges) * self._collapse_cost
        return self._collapse_cost + singles + steps * self._gradient_cost

    def _move(self, reverse: bool) -> None:
        """Each stage takes its turns in random order, so reversing the stages reverses all."""
        self._evidence = self.collapse() + self.set_precision()
        for stage in self._stages[:: -1 if reverse else 1]:
            stage()
        self.draw()

    def start(self) -> None:
        """Draw the knots from their prior, unless the user gave some."""
        if not self.owned:
            return
        self.work.residual += self.value
        for knots in self.free_sets:
            if np.array_equal(knots.positions, knots.centres):
                noise = self.values.rng.standard_normal(knots.centres.shape)
                knots.positions[:] += noise @ knots.root.T
        self.evaluate()
        self.work.residual -= self.value
        self._anneal()

    def _anneal(self) -> None:
        """Let the data in gradually, so that the knots do not freeze in the first mode they meet.

        The shrinkages wait: a component that shrinks away early never finds its features.
        """
        work, full, self._annealing = self.work, self.work.weight.copy(), True
        # Among few rows the modes are shallow.
        sweeps = min(ANNEALING_BUDGET / (self.cost() * len(full)), len(full) / 4)
        sweeps = int(np.clip(sweeps, *ANNEALING_SWEEPS))
        coldest = min(4 * len(self.B) / len(full), 1)
        for heat in np.geomspace(coldest, 1, sweeps if self.free_sets else 1):
            misfit = np.mean(work.noise @ work.residual * work.residual * full)
            work.weight[:] = full * heat / np.clip(misfit, 1e-3, 1)
            self._move(False)
        work.weight[:], self._annealing = full, False

    def _metropolis(self, propose: Callable[[], float], knots: Knots) -> float:
        """Try a change that `propose` makes in place, returning its log prior ratio."""
        system = self.system
        arrays = [system.R, system.order, system.prior, system.active, system.gram, self.P]
        own = system.columns[knots.first :][: len(knots.positions)]
        restore = snapshot(*arrays, own, knots.positions, self.length_hypers, self.lengths)
        ratio = propose()
        self.lengths[:] = self.length_hypers[:, VALUE]
        self.place(knots)
        evidence = self.set_precision() + self.factor()
        ratio += evidence - self._evidence
        if self.values.accept(ratio):
            self._evidence = evidence
        else:
            restore()
        return float(np.exp(min(ratio, 0))) if np.isfinite(ratio) else 0.0

    def _move_jointly(self, reverse: bool) -> None:
        if self._joint and self._rng.random() < self._joint.share:
            self._evidence = self._joint.run(
                self.factor() if np.isnan(self._evidence) else self._evidence, self._annealing
            )

    def _move_lengths(self, reverse: bool) -> None:
        """A random walk, where a moving P leaves no cheap gradient."""
        for axis in self._rng.permutation(len(self._length_steps)):
            tuned = self._length_steps[axis]
            propose = partial(
                multiply,
                self.length_hypers[axis],
                tuned.scale * self._rng.standard_normal(),
            )
            self.values.learn(tuned, self._metropolis(propose, self.sets[0]))

    def _move_knots(self, reverse: bool) -> None:
        self.log_odds[:] = logit(self.inclusion if self.selects else self.included)
        if self._singles:
            self._singles.run()
            self._evidence = np.nan
        for turn in self._rng.permutation(len(self._nudges)):
            knots, k = self._nudges[turn]
            self._metropolis(partial(self._nudge, knots, k), knots)

    def _nudge(self, knots: Knots, k: int) -> float:
        """A random-walk proposal, for a P that moves with the knots and so has no cheap update."""
        position = knots.positions[k]
        active, log_odds = self.system.active, self.log_odds[knots.first - self.first + k]
        if np.isfinite(log_odds) and self._rng.random() < 0.5:
            active[knots.first + k] ^= 1
            return log_odds if active[knots.first + k] else -log_odds
        before = log_knot_prior(knots, k, position)
        scale = self.is_free(knots) * 0.01 ** self._rng.random()
        position += scale * self._rng.standard_normal(len(position))
        return log_knot_prior(knots, k, position) - before
