"""The DP effects of groups that hold others, as districts hold schools.

The rows see only the sum of the two effects, so an outer one can move far only with the inner
groups' labels summed out.
"""

from typing import Any

import numpy as np

from bnpreg.custom_steps.kernels.mixture import allocate, log_mixtures
from bnpreg.custom_steps.kernels.slice import VALUE

ROUNDS = 3


class NestedAtoms:
    def __init__(self, outer: Any, inner: Any, holders: np.ndarray) -> None:
        self._outer, self._inner, self._holders, self._values = outer, inner, holders, inner.values

    def __call__(self, reverse: bool) -> None:
        outer, inner, items = self._outer, self._inner, self._inner.groups.items
        inner.gather()
        self._sums = items[0] + outer.groups.effects[self._holders]
        self._logs = self._summed(outer.atoms[outer.labels])
        for stage in ([self._relabel, self._shift] * ROUNDS)[:: -1 if reverse else 1]:
            stage()
        items[0] = self._sums - outer.atoms[outer.labels[self._holders]]
        allocate(self._values.state, inner.mixture, items, None, inner.labels)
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
        outer, depths = self._outer, self._values.rng.exponential(size=len(self._logs))
        labels = outer.mixture.sticks.cumsum().searchsorted(depths)
        new = self._summed(outer.atoms[labels])
        passed = self._values.accept(new - self._logs)
        np.copyto(outer.labels, labels, where=passed)
        np.copyto(self._logs, new, where=passed)

    def _shift(self) -> None:
        step = self._inner.sd[VALUE] * 0.1 ** self._values.rng.random()
        self._outer.walk(step, self._summed, self._logs)
