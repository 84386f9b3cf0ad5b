"""Moves of groups' effects under a likelihood that its surrogate fits poorly.

The surrogate's errors add up over the groups, so here each takes its own Metropolis test.
"""

import numpy as np

from bnpreg.custom_steps.engine.moves import StepSize
from bnpreg.custom_steps.engine.values import multiply
from bnpreg.custom_steps.kernels import multilevel, population
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.custom_steps.terms.effects import GroupEffects

ROUNDS = 2


class ExactEffects:
    def __init__(self, term: GroupEffects) -> None:
        values, groups, surrogate = term.values, term.groups, term.work.surrogate
        self._term, self._values, self._groups, self._surrogate = term, values, groups, surrogate
        (size, count), residual = groups.effects.shape, term.work.residual[0]
        level = multilevel.new_level(term.codes, count, term.design, size)
        self._change, scratch, ones = level.change, *np.ones((2, len(residual)))
        self._gather = bind(multilevel.gather, level, residual, term.work.weight, scratch, 0)
        self._logs_of = bind(population.changed_logs, surrogate.rows, surrogate.fit, level, ones)
        self._noise = bind(population.propose, values.state, groups, level, True)
        self._apply = bind(population.apply_change, groups, level, residual)
        self._standardise = bind(population.standardise_atoms, groups)
        stages = [("walk", self._walk), ("from the prior", self._from_prior)]
        stages += [("clusters", self._shift_clusters)] * term.mixed
        self._stages = [values.move(f"each group: {name}", run) for name, run in stages]
        self._steps = [StepSize(0.3, 0.4) for _ in range(size)]
        self.moves = [
            term.move("each group", self._move_each, exact=True),
            term.population_move("population given effects", None),
            term.move("effects' scale", self._rescale, self._steps, exact=True),
        ]

    def _move_each(self, reverse: bool) -> None:
        """The stages build up a `_total` change, and `_logs` follows it."""
        self._gather()
        self._change[:] = self._total = np.zeros(self._change.shape)
        self._logs = self._logs_of()
        for stage in self._stages * ROUNDS:
            stage()
        self._change[:] = self._total
        self._apply()
        self._surrogate.adopt()

    def _try(
        self, steps: np.ndarray, ratio: np.ndarray, units: np.ndarray | None = None
    ) -> np.ndarray:
        """Test each group's step, or those of each of the `units` together. Return which passed."""
        np.add(self._total, steps, out=self._change)
        new = self._logs_of()
        gain = (
            new - self._logs if units is None else np.bincount(units, new - self._logs, len(ratio))
        )
        passed = self._values.accept(gain + ratio)
        own = passed if units is None else passed[units]
        np.copyto(self._total, self._change, where=own)
        np.copyto(self._logs, new, where=own)
        return passed

    def _deviations(self) -> np.ndarray:
        groups = self._groups
        return groups.effects - groups.locations[groups.labels].T

    def _walk(self, reverse: bool) -> None:
        self._noise()
        steps, groups = 2 / len(self._change) ** 0.5 * self._change, self._groups
        white, along = groups.inverse @ (self._deviations() + self._total), groups.inverse @ steps
        self._try(steps, -(along * (white + along / 2)).sum(0) / groups.within[VALUE])

    def _from_prior(self, reverse: bool) -> None:
        """Propose each label and effect from the population."""
        groups, rng = self._groups, self._values.rng
        sticks = self._term.mixture.sticks if self._term.mixture else np.zeros(0)
        labels = sticks.cumsum().searchsorted(rng.exponential(size=len(self._logs)))
        noise = groups.within[VALUE] ** 0.5 * groups.root @ rng.standard_normal(self._total.shape)
        steps = groups.locations[labels].T + noise - groups.effects - self._total
        np.copyto(groups.labels, labels, where=self._try(steps, np.zeros(len(labels))))
        groups.counts[:] = np.bincount(groups.labels, minlength=len(groups.atoms))

    def _shift_clusters(self, reverse: bool) -> None:
        """Walk each atom, with its groups."""
        groups, rng = self._groups, self._values.rng
        walk = rng.standard_normal(groups.atoms.shape) / np.sqrt(1 + groups.counts[:, None])
        steps = (1 - groups.within[VALUE]) ** 0.5 * walk @ groups.root.T
        ratio = -(walk * (groups.atoms + walk / 2)).sum(1)
        passed = self._try(steps[groups.labels].T, ratio, groups.labels)[:, None]
        groups.atoms[:] += walk * passed
        groups.locations[:] += steps * passed

    def _rescale(self, reverse: bool) -> None:
        """Scale one sd together with the effects' distances from their atoms."""
        groups, column = self._groups, self._values.rng.integers(len(self._steps))

        def propose() -> float:
            t = self._steps[column].scale * self._values.rng.standard_normal()
            self._change[:] = 0
            self._change[column] = np.expm1(t) * self._deviations()[column]
            self._apply()
            ratio = multiply(groups.sd[column], t) + (groups.atoms**2).sum() / 2
            self._standardise()
            occupied = self._term.mixed * np.count_nonzero(groups.counts)
            return ratio - (groups.atoms**2).sum() / 2 - occupied * t

        if groups.sd[column, FREE]:
            self._values.learn(self._steps[column], self._surrogate.test([self._term], propose))
