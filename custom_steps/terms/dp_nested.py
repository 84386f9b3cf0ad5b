"""The DP effects of groups that hold others, as districts hold schools.

The rows see only the sum of the two effects, so an outer one can move far only with the inner
groups' labels summed out.
"""

from itertools import permutations

import numpy as np

from bnpreg.custom_steps.engine.term import Term
from bnpreg.custom_steps.kernels.mixture import allocate, log_mixtures
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.terms.dp_effects import DPEffects

ROUNDS = 3


class Nested:
    def __init__(self, outer: DPEffects, inner: DPEffects, holders: np.ndarray) -> None:
        self.outer, self._inner, self._holders = outer, inner, holders
        self._rng = inner.values.rng

    def move(self, backward: bool) -> None:
        outer, inner, items = self.outer, self._inner, self._inner.groups.items
        inner.gather()
        self._sums = items[0] + outer.groups.effects[self._holders]
        self._logs = self._summed(outer.atoms[outer.labels])
        for stage in ([self._relabel, self._shift] * ROUNDS)[:: -1 if backward else 1]:
            stage()
        items[0] = self._sums - outer.atoms[outer.labels[self._holders]]
        allocate(inner.values.state, inner.mixture, items, None, inner.labels)
        outer.count()
        outer.scatter()
        inner.scatter()

    def _summed(self, effects: np.ndarray) -> np.ndarray:
        """Each outer group's log likelihood of this effect."""
        inner, values = self._inner, self._sums - effects[self._holders]
        logs = log_mixtures(inner.mixture, values, inner.groups.items[1])
        return np.bincount(self._holders, logs, len(effects))

    def _relabel(self) -> None:
        """Propose each label from its prior."""
        outer = self.outer
        assert outer.mixture is not None
        depths, slack = self._rng.exponential(size=(2, len(outer.labels)))
        labels = outer.mixture.sticks.cumsum().searchsorted(depths)
        new = self._summed(outer.atoms[labels])
        passed = new - self._logs > -slack
        np.copyto(outer.labels, labels, where=passed)
        np.copyto(self._logs, new, where=passed)

    def _shift(self) -> None:
        step = self._inner.sd[VALUE] * 0.1 ** self._rng.random()
        self.outer.walk(step, self._summed, self._logs)


def nest(terms: list[Term]) -> None:
    """Give this move to each DP term whose groups all lie within those of another."""
    owned = [term for term in terms if isinstance(term, DPEffects) and term.mixture]
    for outer, inner in permutations(owned, 2):
        holders = np.zeros(len(inner.labels), np.int64)
        holders[inner.codes] = outer.codes
        if outer.work is inner.work and np.array_equal(holders[inner.codes], outer.codes):
            inner.nested.append(Nested(outer, inner, holders))
            inner.moves.append(inner.nested[-1].move)
