"""Moves of a curve whose covariates vary only between groups.

Where the groups are measured precisely, the rows pin the sum of the curve and each group's effect.
Holding those sums, the effects' prior is the curve's likelihood, whatever the family.
"""

import numpy as np

from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.terms.effects import GroupTerm


def varies_between(curve: TermUpdater, groups: GroupTerm) -> bool:
    data = curve.row_data() if groups.has_level and curve.work is groups.work else None
    if data is None:
        return False
    last = np.zeros(len(groups.groups.labels), np.int64)
    last[groups.codes] = np.arange(len(groups.codes))
    return all(np.array_equal(column, column[last][groups.codes]) for column in np.atleast_2d(data))


class GroupLevel(TermUpdater):
    """It moves a second updater of the same variables, which has one row for each group."""

    def __init__(self, curve: TermUpdater, groups: GroupTerm) -> None:
        self._curve, self._groups = curve, groups
        self._seen, rows = np.unique(groups.codes, return_index=True)
        super().__init__(curve.values, Working(1, len(rows)), None, False)
        self.work.rows = rows
        self._twin = type(curve)(curve.values, self.work, curve.variable, True)
        self._twin.connect([])
        self.prior_moves = [self.move("between groups", self._move)]

    def cost(self) -> float:
        return self._twin.cost()

    def _move(self, reverse: bool) -> None:
        twin, groups, seen = self._twin, self._groups.groups, self._seen
        precision = groups.inverse[:, 0] @ groups.inverse / groups.within[VALUE]
        deviations = groups.effects[:, seen] - groups.locations[groups.labels[seen]].T
        self.work.residual[0] = before = precision @ deviations / precision[0]
        self.work.weight[:] = precision[0]
        twin.evaluate()
        for move in twin.moves:
            move()
        groups.effects[0, seen] += self.work.residual[0] - before
        self._groups.pack()
        self._curve.evaluate()
