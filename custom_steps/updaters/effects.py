"""Updaters for group effects, and for a user's own intercept."""

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.graph import parameters, source
from bnpreg.custom_steps.kernels.effects import (
    group_totals,
    update_dp_effects,
    update_normal_effects,
)
from bnpreg.custom_steps.kernels.mixture import Mixture, rebreak
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.updaters.clusters import centred_normal, recognise
from bnpreg.custom_steps.updaters.working import Term, Working
from bnpreg.custom_steps.values import Values
from bnpreg.models.dirichlet import StickLabels

PAIR_MOVES = 12
START_CLUSTERS = 8


def _codes(values: Values, term: Variable, groups: int) -> np.ndarray:
    codes = values.constant(term.owner.inputs[0])
    if codes.min() < 0 or codes.max() >= groups:
        raise ValueError(f"Group codes must lie in 0..{groups - 1}; use predict for new groups.")
    return codes.astype(np.uint32)


class NormalEffects(Term):
    cost = 3.0

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        effects = term.owner.inputs[1]
        self._state, self._effects = values.state, values.array(effects)
        self._codes = _codes(values, term, len(self._effects))
        sd = centred_normal(values, effects, term) if alone else None
        if sd is not None:
            self._sd = values.hyper(sd, effects)
            values.own(effects)
            self.moves = [self._move]

    def evaluate(self) -> None:
        self.value = self._effects[self._codes]

    def _move(self, backward: bool) -> None:
        residual, weight = self.work.residual[0], self.work.weight
        update_normal_effects(self._state, self._sd, self._effects, self._codes, residual, weight)

    def level(self, response: int) -> tuple[float, float] | None:
        if not self.moves:
            return None
        precision = self._sd[VALUE] ** -2
        return len(self._effects) * precision, -self._effects.sum() * precision

    def shift(self, response: int, amount: float) -> None:
        self._effects += amount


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


def check_labels(labels: np.ndarray, atoms: int) -> None:
    if labels.view(np.uint64).max() >= atoms:
        raise ValueError(f"Labels must lie in 0..{atoms - 1}; check initvals.")


class DPEffects(Term):
    cost = 3.0

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        effect = source(term.owner.inputs[1])
        self.mixture, self._labels = dp_effects(
            values, effect, alone and values.graph.only(effect, term)
        )
        self._values, self._atoms = values, values.array(effect.owner.inputs[1])
        self._codes = _codes(values, term, len(self._labels))
        self.name = source(effect.owner.inputs[1]).name
        self.owns_mixture = self.mixture is not None
        self.moves = [self._move] * self.owns_mixture

    def evaluate(self) -> None:
        check_labels(self._labels, len(self._atoms))
        self.value = self._atoms[self._labels][self._codes]

    def start(self) -> None:
        """Cluster the groups by their mean residual, unless the user gave labels."""
        if self.mixture is None or self._labels.any():
            return
        work, rng = self.work, self._values.rng
        totals, weights = group_totals(
            self._codes, self._atoms[self._labels], work.residual[0], work.weight
        )
        rank = np.argsort(np.argsort(totals / (weights + 1e-300)))
        clusters = rng.integers(2, min(START_CLUSTERS, len(self._atoms)) + 1)
        self._labels[:] = rank * clusters // len(rank)
        self._update(0, True)

    def _update(self, pair_moves: int, backward: bool) -> None:
        update_dp_effects(
            self._values.state, self.mixture, self._labels, self._codes,
            self.work.residual[0], self.work.weight, pair_moves, backward,
        )  # fmt: skip

    def _move(self, backward: bool) -> None:
        self._update(PAIR_MOVES if len(self._labels) > 20 else 0, backward)

    def tidy(self) -> None:
        if self.mixture is not None:
            rebreak(self._values.state, self.mixture, self._labels)

    def level(self, response: int) -> tuple[float, float] | None:
        return None if self.mixture is None else location_level(self.mixture)

    def shift(self, response: int, amount: float) -> None:
        assert self.mixture is not None
        self._atoms[self.mixture.counts > 0] += amount


def location_level(mixture: Mixture) -> tuple[float, float]:
    """`Term.level` for a shift of the occupied atoms."""
    occupied, precision = mixture.locations[mixture.counts > 0], mixture.spread[VALUE] ** -2
    return len(occupied) * precision, -occupied.sum() * precision


class Offset(Term):
    """A summand that the step reads and leaves alone."""

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        self.response = slice(None)
        self.value = values.array(term, work.residual.shape[::-1][: term.ndim or 1]).T


class Intercept(Term):
    """A user's scalar Normal intercept. Its own step samples it; ours only trades levels with it."""

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        self.response, self.value = slice(None), values.array(term)
        self._mean, self._sd = (values.array(value) for value in parameters(term))
        values.own(term)

    def level(self, response: int) -> tuple[float, float]:
        return float(self._sd) ** -2, float(self._mean - self.value) / float(self._sd) ** 2

    def shift(self, response: int, amount: float) -> None:
        self.value += amount
