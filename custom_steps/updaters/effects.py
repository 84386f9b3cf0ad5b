"""Updaters for group effects, and for a user's own intercept."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.graph import parameters, source
from bnpreg.custom_steps.kernels.atom_moves import move_atoms
from bnpreg.custom_steps.kernels.effects import Groups, draw_atoms, gather, scatter
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.mixture import Mixture, allocate, rebreak
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.updaters.clusters import centred_normal, recognise
from bnpreg.custom_steps.updaters.working import Term, Working
from bnpreg.custom_steps.values import Values
from bnpreg.models.dirichlet import StickLabels

PAIR_MOVES = 30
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
        self._groups = Groups(
            codes.astype(np.uint32),
            self.work.residual[0],
            self.work.weight,
            np.zeros(count),
            np.ones((3, count)),
        )
        if sd is not None:
            self._gather, self._scatter = (
                bind(gather, self._groups),
                bind(scatter, self._groups, atoms, labels),
            )
            self._draw_atoms = bind(draw_atoms, values.state, sd, self._groups.items, labels, atoms)
            self.moves = [self._move]

    def evaluate(self) -> None:
        self._groups.effects[:] = self._atoms[self._labels]
        self.value = self._groups.effects.take(self._groups.codes)

    def _move(self, backward: bool) -> None:
        self._gather()
        self._draw_atoms()
        self._scatter()

    def watch(self, rows: slice) -> np.ndarray:
        groups = self._groups
        return groups.effects[groups.codes[rows]] - groups.effects.mean()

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
        effects, sd = (
            values.array(variable),
            centred_normal(values, variable, term) if alone else None,
        )
        if sd is not None:
            values.own(variable)
        hyper = None if sd is None else values.hyper(sd, variable)
        self.prepare(values, term, effects, np.arange(len(effects)), hyper)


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
        self.name, state = source(effect.owner.inputs[1]).name, values.state
        self.prepare(
            values, term, values.array(effect.owner.inputs[1]), labels, mixture and mixture.spread
        )
        if mixture:
            items = self._groups.items
            self._move_atoms = bind(move_atoms, state, mixture, items, min(len(labels), PAIR_MOVES))
            self._allocate = bind(allocate, state, mixture, items[0], items[1], labels)
            self._rebreak = bind(rebreak, state, mixture, labels)
            # Given the groups' totals, a round costs no pass over the rows.
            self._rounds = min(len(work.weight) // (600 + 12 * len(labels)), 8)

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
        self._move(True)

    def _move(self, backward: bool) -> None:
        self._gather()
        if backward:
            self._draw_atoms()
        for again in range(1 if self.work.corrected else max(self._rounds, 1)):
            if again:
                self._draw_atoms()
                self._rebreak()
            if self._rounds or self.work.thorough:
                self._move_atoms()
            self._allocate()
        if not backward:
            self._draw_atoms()
        self._scatter()

    def tidy(self) -> None:
        if self.mixture:
            self._rebreak()

    def _occupied(self) -> Any:
        return self.mixture and self.mixture.counts > 0


def normal_level(atoms: np.ndarray, sd: np.ndarray) -> tuple[float, float]:
    """`Term.level` for a shift of these Normal(0, sd) values."""
    precision = sd[VALUE] ** -2
    return len(atoms) * precision, -atoms.sum() * precision


class Offset(Term):
    """A summand that the step reads and leaves alone."""

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        self.response = slice(None)
        self.value = values.array(term, work.residual.shape[::-1][: term.ndim or 1]).T


class Intercept(Term):
    """A user's scalar Normal intercept. Its own step samples it; ours trades levels with it."""

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        self.response, self.value = slice(None), values.array(term)
        self._mean, self._sd = (values.array(value) for value in parameters(term))
        values.own(term)

    def level(self, response: int) -> tuple[float, float]:
        return float(self._sd) ** -2, float(self._mean - self.value) / float(self._sd) ** 2

    def shift(self, response: int, amount: float) -> None:
        self.value += amount
