"""Updaters for group effects."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.graph import parameters, source
from bnpreg.custom_steps.kernels.atom_moves import move_atoms
from bnpreg.custom_steps.kernels.effects import Groups, draw_atoms, gather, scatter
from bnpreg.custom_steps.kernels.group_curves import NODES, fit_groups, log_fit, walk_atoms
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.mixture import Curves, Mixture, allocate, rebreak
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.updaters.clusters import centred_normal, recognise
from bnpreg.custom_steps.updaters.working import Term, Working
from bnpreg.custom_steps.values import Values
from bnpreg.models.dirichlet import StickLabels

WATCHED_GROUPS = 150
PAIR_MOVES = 30
MOST_ROUNDS, CURVED_ROUNDS = 7, 5
START_CLUSTERS = 8


class _Effects(Term):
    """Each group has a label, and takes that atom as its effect."""

    def prepare(
        self, values: Values, term: Variable, atoms: np.ndarray, labels: np.ndarray, sd: Any
    ) -> None:
        codes, count = values.constant(term.owner.inputs[0]), len(labels)
        if codes.min() < 0 or codes.max() >= count:
            raise ValueError(f"Group codes must lie in 0..{count - 1}; use predict for new groups.")
        self._values, self._atoms, self._labels, self._sd = values, atoms, labels, sd
        self._codes = codes.astype(np.int64)
        self._groups = groups = Groups(
            self._codes.view(np.uint64),  # Numba would test signed indices for being negative.
            self.work.residual[0],
            self.work.weight,
            np.zeros(count),
            np.ones((3, count)),
        )
        if sd is not None:
            self._gather, self._scatter = bind(gather, groups), bind(scatter, groups, atoms, labels)
            self._stages, self.moves = self._round(None), [self._move]

    def _round(self, curves: Curves | None) -> list[Callable]:
        """The reversible stages of a round, given the groups' normal items or their `curves`."""
        shared = self._values.state, self._sd, self._groups.items, self._labels, self._atoms
        return [bind(walk_atoms, *shared, curves) if curves else bind(draw_atoms, *shared)]

    def evaluate(self) -> None:
        self._groups.effects[:] = self._atoms[self._labels]
        self.value = self._groups.effects.take(self._codes)

    def _run(self, stages: list[Callable], rounds: int, backward: bool) -> None:
        for stage in (stages * rounds + stages[:2])[:: -1 if backward else 1]:
            stage()
        self._scatter()

    def _rounds(self) -> int:
        """Beyond the first."""
        return 0

    def _move(self, backward: bool) -> None:
        self._gather()
        self._run(self._stages, self._rounds(), backward)

    @cached_property
    def _curved(self) -> tuple[Curves, list[Callable]]:
        count = len(self._labels)
        curves = Curves(np.ones(count), np.zeros((count, NODES + 1, 4)), np.ones(count))
        return curves, self._round(curves)

    def move_carefully(self, stand_in: Any) -> None:
        """Move on each group's own curve: among small groups a normal's errors add up."""
        (curves, stages), totals = self._curved, np.empty(len(self._atoms))

        def log_curves() -> float:
            log_fit(self._groups.items, curves, self._atoms, self._labels, totals)
            return totals.sum()

        def propose() -> float:
            before = log_curves()
            self._run(stages, max(self._rounds(), CURVED_ROUNDS), self._values.rng.random() < 0.5)
            return before - log_curves()

        fit_groups(stand_in.rows, stand_in.fit, self._groups, curves, stand_in.scale)
        stand_in.test([self], propose)

    def watch(self, rows: slice) -> list[np.ndarray]:
        effects = self._groups.effects
        return [effects[:: len(effects) // WATCHED_GROUPS + 1] - effects.mean()]

    def _occupied(self) -> Any:
        return slice(None)

    def level(self, response: int) -> tuple[float, float] | None:
        return None if self._sd is None else normal_level(self._atoms[self._occupied()], self._sd)

    def shift(self, response: int, amount: float) -> None:
        self._atoms[self._occupied()] += amount
        self._groups.effects[:] += amount


class NormalEffects(_Effects):
    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        variable = term.owner.inputs[1]
        effects = values.array(variable)
        sd = centred_normal(values, variable, term) if alone else None
        if sd is not None:
            values.own(variable)
        hyper = None if sd is None else values.hyper(sd, variable)
        self.prepare(values, term, effects, np.arange(len(effects)), hyper)

    def move_carefully(self, stand_in: Any) -> None:
        stand_in.run(self, self._move)  # which integrates the effects out of their sd's update
        super().move_carefully(stand_in)


def dp_effects(values: Values, effect: Variable, alone: bool) -> tuple[Mixture | None, np.ndarray]:
    """The mixture behind `AtomOf`, if the step can own it, and the groups' labels."""
    labels, atoms = effect.owner.inputs
    if alone and values.can_own(labels, effect, family=StickLabels):
        mixture, owned = recognise(values, (parameters(labels)[0], labels), (atoms, effect), None)
        if owned:
            array = values.array(labels)
            values.own(labels)
            return mixture, array
    return None, values.array(labels)


class DPEffects(_Effects):
    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        effect = source(term.owner.inputs[1])
        mixture, labels = dp_effects(values, effect, alone and values.graph.only(effect, term))
        self.mixture, self.owns_mixture = mixture, mixture is not None
        self.name, atoms = source(effect.owner.inputs[1]).name, values.array(effect.owner.inputs[1])
        self.prepare(values, term, atoms, labels, mixture and mixture.spread)
        # Given the groups' totals, a round costs no pass over the rows. So many cost as much.
        self._affordable = len(work.weight) // (600 + 12 * len(labels))

    def _rounds(self) -> int:
        """A sweep that needs a test costs more, so rounds weigh less in it."""
        return min(max(self._affordable - 1, 0), MOST_ROUNDS) + 2 * self.work.corrected

    def _round(self, curves: Curves | None) -> list[Callable]:
        shared, labels = (self._values.state, self.mixture), self._labels
        move = bind(move_atoms, *shared, curves, self._groups.items, min(len(labels), PAIR_MOVES))
        assign = bind(allocate, *shared, self._groups.items, curves, labels)

        def regroup() -> None:
            if self.work.thorough or self._affordable:
                move()
            assign()

        return [regroup, *super()._round(curves), bind(rebreak, *shared, labels)]

    def evaluate(self) -> None:
        super().evaluate()
        if self.mixture:
            self.mixture.counts[:] = np.bincount(self._labels, minlength=len(self._atoms))

    def start(self) -> None:
        """Cluster the groups by their mean residual, unless the user gave labels."""
        if self.mixture is None or self._labels.any():
            return
        self._gather()
        rank = np.argsort(np.argsort(self._groups.items[0]))
        clusters = self._values.rng.integers(2, min(START_CLUSTERS, len(self._atoms)) + 1)
        self._labels[:] = rank * clusters // len(rank)
        self._run(self._stages, 0, True)

    def tidy(self) -> None:
        if self.mixture:
            self._stages[-1]()

    def _occupied(self) -> Any:
        return self.mixture and self.mixture.counts > 0


def normal_level(atoms: np.ndarray, sd: np.ndarray) -> tuple[float, float]:
    """`Term.level` for a shift of these Normal(0, sd) values."""
    precision = sd[VALUE] ** -2
    return len(atoms) * precision, -atoms.sum() * precision
