"""Updaters for group effects."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import centred_normal, recognise
from bnpreg.custom_steps.engine.step import Passes
from bnpreg.custom_steps.engine.term import Term, Working
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.atom_moves import move_atoms
from bnpreg.custom_steps.kernels.effects import Groups, draw_atoms, gather, scatter
from bnpreg.custom_steps.kernels.group_curves import walk_atoms
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.mixture import Curves, Mixture, allocate, rebreak
from bnpreg.custom_steps.kernels.partition import repartition
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.terms.dp_curves import CarefulEffects
from bnpreg.models.dirichlet import StickLabels
from bnpreg.models.graph import parameters, source

WATCHED_GROUPS = 150
PAIR_MOVES, SPLITS = 30, 6  # in a round: of blocked Gibbs, and with the atoms integrated out
PAIR_SHARE = 0.35  # of blocked rounds
MOST_ROUNDS = 8
ROUNDS_SHARE = 0.25  # of a sweep's cost
FEW_CLUSTERS = 10
START_CLUSTERS = 8


class GroupEffects(Term):
    """Each group has a label, and takes that atom as its effect."""

    mixture: Mixture | None = None
    _careful: CarefulEffects | None = None

    def prepare(
        self, values: Values, term: Variable, atoms: np.ndarray, labels: np.ndarray, sd: Any
    ) -> None:
        codes, count = values.constant(term.owner.inputs[0]), len(labels)
        if codes.min() < 0 or codes.max() >= count:
            raise ValueError(f"Group codes must lie in 0..{count - 1}; use predict for new groups.")
        self.values, self.atoms, self.labels, self.sd = values, atoms, labels, sd
        self.codes = codes.astype(np.int64)
        self.groups = groups = Groups(
            self.codes.view(np.uint64),  # Numba would test signed indices for being negative.
            self.work.residual[0],
            self.work.weight,
            np.zeros(count),
            np.ones((3, count)),
        )
        if sd is not None:
            self.gather, self.scatter = bind(gather, groups), bind(scatter, groups, atoms, labels)
            self._stages, self.moves = self.round(None), [self._move]

    def round(self, curves: Curves | None) -> list[Callable]:
        """The reversible stages of a round, given the groups' normal items or their `curves`."""
        shared = self.values.state, self.sd, self.groups.items, self.labels, self.atoms
        return [bind(walk_atoms, *shared, curves) if curves else bind(draw_atoms, *shared)]

    def evaluate(self) -> None:
        self.groups.effects[:] = self.atoms[self.labels]
        self.value = self.groups.effects.take(self.codes)
        self.count()

    def count(self) -> None:
        if self.mixture:
            self.mixture.counts[:] = np.bincount(self.labels, minlength=len(self.atoms))

    def run(self, stages: list[Callable], rounds: int, backward: bool) -> None:
        for stage in (stages * rounds)[:: -1 if backward else 1]:
            stage()
        self.scatter()

    def walk(self, steps: np.ndarray | float, log_likelihoods: Callable, logs: np.ndarray) -> None:
        """Metropolis on each atom. `logs` holds the groups' `log_likelihoods` of their effects."""
        atoms, labels, rng = self.atoms, self.labels, self.values.rng
        trial = atoms + steps * rng.standard_normal(len(atoms))
        new, prior = (
            log_likelihoods(trial[labels]),
            (atoms**2 - trial**2) / (2 * self.sd[VALUE] ** 2),
        )
        ratio = np.bincount(labels, new - logs, len(atoms)) + prior
        passed = ratio > -rng.exponential(size=len(atoms))
        np.copyto(atoms, trial, where=passed)
        np.copyto(logs, new, where=passed[labels])

    def _move(self, backward: bool) -> None:
        self.gather()
        self.run(self._stages, 1, backward)

    def move_carefully(self, stand_in: Any) -> None:
        self._careful = self._careful or CarefulEffects(self, stand_in)
        self._careful.move()

    def watch(self, rows: slice) -> list[np.ndarray]:
        effects = self.groups.effects
        return [effects[:: len(effects) // WATCHED_GROUPS + 1] - effects.mean()]

    def _occupied(self) -> Any:
        return slice(None)

    def level(self, response: int) -> tuple[float, float] | None:
        return None if self.sd is None else normal_level(self.atoms[self._occupied()], self.sd)

    def shift(self, response: int, amount: float) -> None:
        self.atoms[self._occupied()] += amount
        self.groups.effects[:] += amount


class NormalEffects(GroupEffects):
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


class DPEffects(GroupEffects):
    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        effect = source(term.owner.inputs[1])
        mixture, labels = dp_effects(values, effect, alone and values.graph.only(effect, term))
        self.mixture, self.owns_mixture = mixture, mixture is not None
        self.name, atoms = source(effect.owner.inputs[1]).name, values.array(effect.owner.inputs[1])
        self.prepare(values, term, atoms, labels, mixture and mixture.spread)
        self.nested: list[Any] = []  # moves that it shares with the terms that hold its groups
        if mixture:
            self._suits, shared = Passes(values), (values.state, mixture, self.groups.items)
            self._repartition = bind(repartition, *shared, labels, SPLITS, then=(1,))

    def _rounds(self) -> int:
        """Given the groups' totals, a round costs no pass over the rows."""
        affordable = ROUNDS_SHARE * self.work.cost / (3_000 + 150 * len(self.labels))
        return min(max(round(affordable), 1), MOST_ROUNDS)

    def _move(self, backward: bool) -> None:
        """Blocked Gibbs does better among many clusters, where the truncation also rejects more."""
        self.gather()
        if self.values.rng.random() < min(max(1.2 * self._suits.share, 0.05), 0.95):
            passed = self._repartition(self._rounds())
            if self.values.tuning:
                self._suits.record(passed and len(set(self.labels)) <= FEW_CLUSTERS)
            self.scatter()
        else:
            self.run(self._stages, self._rounds(), backward)

    def move_carefully(self, stand_in: Any) -> None:
        super().move_carefully(stand_in)
        for nested in self.nested:
            stand_in.run(self, nested.move, nested.outer)

    def round(self, curves: Curves | None) -> list[Callable]:
        shared, labels = (self.values.state, self.mixture), self.labels
        move = bind(move_atoms, *shared, curves, self.groups.items, min(len(labels), PAIR_MOVES))
        assign = bind(allocate, *shared, self.groups.items, curves, labels)

        def regroup() -> None:
            if self.values.rng.random() < PAIR_SHARE:
                move()
            assign()

        return [regroup, *super().round(curves), bind(rebreak, *shared, labels)]

    def start(self) -> None:
        """Cluster the groups by their mean residual, unless the user gave labels."""
        if self.mixture is None or self.labels.any():
            return
        self.gather()
        rank = np.argsort(np.argsort(self.groups.items[0]))
        clusters = self.values.rng.integers(2, min(START_CLUSTERS, len(self.atoms)) + 1)
        self.labels[:] = rank * clusters // len(rank)
        self.count()
        self.run(self._stages, 1, True)

    def _occupied(self) -> Any:
        return self.mixture and self.mixture.counts > 0


def normal_level(atoms: np.ndarray, sd: np.ndarray) -> tuple[float, float]:
    """`Term.level` for a shift of these Normal(0, sd) values."""
    precision = sd[VALUE] ** -2
    return len(atoms) * precision, -atoms.sum() * precision
