"""The updater of group effects that are the atoms of a Dirichlet process."""

from collections.abc import Callable
from itertools import permutations
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import recognise
from bnpreg.custom_steps.engine.moves import Move, PassRate
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels.atom_moves import move_atoms
from bnpreg.custom_steps.kernels.effects import Intercepts, draw_atoms, gather, scatter
from bnpreg.custom_steps.kernels.group_curves import walk_atoms
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.mixture import Mixture, Profiles, allocate, rebreak
from bnpreg.custom_steps.kernels.partition import repartition
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.terms.dp_exact import ExactAtoms
from bnpreg.custom_steps.terms.dp_nested import NestedAtoms
from bnpreg.custom_steps.terms.grouping import holders, read_codes, spread_over
from bnpreg.models.constants import is_random
from bnpreg.models.dirichlet import StickLabels
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.terms.effects import AtomOf, Effects

PAIR_MOVES, SPLITS = 30, 6  # in a round: of blocked Gibbs, and with the atoms integrated out
PAIR_SHARE = 0.35  # of blocked rounds
MOST_ROUNDS = 8
ROUND_ROWS = 150, 8  # that earn one more round: a fixed number, and some for each group
FEW_CLUSTERS = 10
START_CLUSTERS = 8


def dp_effects(values: Values, effect: Variable, alone: bool) -> tuple[Mixture | None, np.ndarray]:
    """The mixture behind `AtomOf`, if the step can own it, and the groups' labels."""
    labels, atoms = effect.owner.inputs
    array = values.array(labels)
    if alone and values.can_own(labels, effect, family=StickLabels):
        mixture, owned = recognise(values, (parameters(labels)[0], labels), (atoms, effect), None)
        if owned:
            values.own(labels)
            return mixture, array
    return None, array


class DPEffectsUpdater(TermUpdater):
    """Each group has a label, and takes that atom as its effect."""

    op = Effects
    _exact: ExactAtoms | None = None

    @classmethod
    def match(cls, values: Values, work: Working, variable: Variable, alone: bool) -> bool:
        codes, effects = source(variable).owner.inputs[:2]
        return len(work.noise) == 1 and not is_random(codes) and made_by(source(effects), AtomOf)

    def __init__(self, values: Values, work: Working, variable: Variable, alone: bool) -> None:
        super().__init__(values, work, source(variable), alone)
        effect = source(self.variable.owner.inputs[1])
        mixture, self.labels = dp_effects(
            values, effect, alone and values.graph.only(effect, variable)
        )
        self.mixture, self.atoms, count = (
            mixture,
            values.array(effect.owner.inputs[1]),
            len(self.labels),
        )
        self.codes = read_codes(values, self.variable, count)[work.rows]
        # Numba would test signed indices for being negative.
        rows = self.codes.view(np.uint64), work.residual[0], work.weight
        self.groups = groups = Intercepts(*rows, np.zeros(count), np.ones((3, count)))
        self.nested: list[Move] = []  # moves that it shares with the terms that hold its groups
        if mixture is None:
            return
        self.has_level, self.sd, self._suits = True, mixture.spread, PassRate()
        self.gather, self.scatter = (
            bind(gather, groups),
            bind(scatter, groups, self.atoms, self.labels),
        )
        # Given the groups' totals, a round costs no pass over the rows.
        self._rounds = int(
            np.clip(round(len(self.codes) / np.dot(ROUND_ROWS, (1, count))), 1, MOST_ROUNDS)
        )
        shared = values.state, mixture, groups.items, self.labels
        self._repartition = bind(repartition, *shared, SPLITS, self._rounds)
        self._stages = self.round(None)
        self.moves = [self.move("dp effects", self._move, self._suits)]

    @classmethod
    def combine(cls, terms: list[TermUpdater]) -> list[TermUpdater]:
        owned = [term for term in terms if isinstance(term, cls) and term.mixture]
        for outer, inner in permutations(owned, 2):
            if (
                outer.work is inner.work
                and (held := holders(inner.codes, len(inner.labels), outer.codes)) is not None
            ):
                move = inner.move(
                    "nested dp effects", NestedAtoms(outer, inner, held), terms=[inner, outer]
                )
                inner.nested.append(move)
                inner.moves.append(move)
        return []

    def surrogate_moves(self, stepwise: bool) -> list[Move]:
        if not (stepwise and self.moves and self.work is self.work.root):
            return self.moves
        self._exact = self._exact or ExactAtoms(self)
        return [*self._exact.moves(), *self.nested]

    def round(self, profiles: Profiles | None) -> list[Callable]:
        """The reversible stages of a round, given the groups' normal items or their `profiles`."""
        shared, items, labels = (self.values.state, self.mixture), self.groups.items, self.labels
        move = bind(move_atoms, *shared, profiles, items, min(len(labels), PAIR_MOVES))
        assign = bind(allocate, *shared, items, profiles, labels)

        def regroup() -> None:
            if self.values.rng.random() < PAIR_SHARE:
                move()
            assign()

        given = self.values.state, self.sd, items, labels, self.atoms
        atoms = bind(walk_atoms, *given, profiles) if profiles else bind(draw_atoms, *given)
        return [regroup, atoms, bind(rebreak, *shared, labels)]

    def cost(self) -> float:
        return 3.0

    def evaluate(self) -> None:
        self.groups.effects[:] = self.atoms[self.labels]
        self.value = self.groups.effects.take(self.codes)
        self.count()

    def count(self) -> None:
        if self.mixture:
            self.mixture.counts[:] = np.bincount(self.labels, minlength=len(self.atoms))

    def run(self, stages: list[Callable], rounds: int, reverse: bool) -> None:
        for stage in (stages * rounds)[:: -1 if reverse else 1]:
            stage()
        self.scatter()

    def walk(self, steps: np.ndarray | float, log_likelihoods: Callable, logs: np.ndarray) -> None:
        """Metropolis on each atom. `logs` holds the groups' `log_likelihoods` of their effects."""
        atoms, labels = self.atoms, self.labels
        trial = atoms + steps * self.values.rng.standard_normal(len(atoms))
        new, prior = log_likelihoods(trial[labels]), (atoms**2 - trial**2) / self.sd[VALUE] ** 2
        passed = self.values.accept(np.bincount(labels, new - logs, len(atoms)) + prior / 2)
        np.copyto(atoms, trial, where=passed)
        np.copyto(logs, new, where=passed[labels])

    def _move(self, reverse: bool) -> None:
        """Blocked Gibbs does better among many clusters, where the truncation also rejects more."""
        self.gather()
        if self.values.rng.random() < min(max(1.2 * self._suits.share, 0.05), 0.95):
            passed = self._repartition()
            if self.values.tuning:
                self._suits.learn(passed and len(set(self.labels)) <= FEW_CLUSTERS)
            self.scatter()
        else:
            self.run(self._stages, self._rounds, reverse)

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

    def watch(self, rows: np.ndarray) -> list[np.ndarray]:
        return [spread_over(self.groups.effects)]

    def _occupied(self) -> Any:
        return self.mixture and self.mixture.counts > 0

    def columns(self) -> np.ndarray | None:
        return np.ones((1, len(self.codes))) if self.mixture else None

    def linear_prior(self, response: int) -> tuple[np.ndarray, np.ndarray]:
        atoms, precision = self.atoms[self._occupied()], self.sd[:1] ** -2
        return len(atoms) * precision[None], -atoms.sum() * precision

    def shift(self, response: int, amounts: np.ndarray) -> None:
        self.atoms[self._occupied()] += amounts[0]
        self.groups.effects[:] += amounts[0]
