"""Moves of a curve whose covariates, or some of them, vary only between groups.

Where the groups are measured precisely, the rows pin the sum of the curve and each group's effect,
so neither can move far alone.
"""

from dataclasses import dataclass, field

import numpy as np

from bnpreg.custom_steps.engine.moves import StepSize
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels.spline import group_sums
from bnpreg.custom_steps.terms.effects import GroupEffects
from bnpreg.custom_steps.terms.spline import SplineUpdater

PROPOSALS = 3  # for each weight
WORTH = 200  # sweeps that the weights would take without a walk, from which every sweep has one


class GroupLevel(TermUpdater):
    """With those sums held, the effects' prior is the curve's likelihood, whatever the family.

    So this moves a second updater of the same variables, which has one row for each group.
    """

    def __init__(self, curve: TermUpdater, groups: GroupEffects) -> None:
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
        deviations, self.work.weight[:] = self._groups.intercepts()
        self.work.residual[0] = before = deviations[self._seen]
        self._twin.evaluate()
        for move in self._twin.moves:
            move()
        self._groups.shift_intercepts(self._seen, self.work.residual[0] - before)
        self._curve.evaluate()


@dataclass
class Walks:
    step: StepSize = field(default_factory=lambda: StepSize(0.1, 0.3, 1.0))
    share: float = 1.0  # of the sweeps


class GroupLevelWeights(TermUpdater):
    """An index's weights on such covariates walk, with the link and the effects integrated out."""

    def __init__(self, link: SplineUpdater, groups: GroupEffects, between: np.ndarray) -> None:
        super().__init__(link.values, link.work, None, False)
        self._link, self._groups, self._between, self._state = link, groups, between, Walks()
        self.moves = [
            self.move("group-level weights", self._move, self._state, terms=[link, groups])
        ]

    def cost(self) -> float:
        each = 50 + 50_000 / len(self.work.weight)
        return self._state.share * each * (2 + PROPOSALS * self._between.sum())

    def _propose(self, omega: np.ndarray) -> tuple[np.ndarray, float]:
        """On the sphere of those weights and the others' length, which keeps the others' ratios."""
        between, length = self._between, np.linalg.norm(omega[~self._between])
        noise = self.values.rng.standard_normal(between.sum() + 1)
        moved = np.append(omega[between], length) + self._state.step.scale * noise
        moved /= np.linalg.norm(moved)
        new = omega * moved[-1] / length
        new[between] = moved[:-1]
        return new, (np.sum(~between) - 1) * np.log(abs(moved[-1]) / length)

    def _move(self, reverse: bool) -> None:
        link, codes, state, values = self._link, self._groups.codes, self._state, self.values
        if values.rng.random() > state.share:
            return
        assert link.index is not None
        (deviations, prior), residual, weight = (
            self._groups.intercepts(),
            self.work.residual[0],
            self.work.weight,
        )
        residual += deviations[codes]
        precisions = np.bincount(codes, weight, len(deviations)) + prior
        totals = np.bincount(codes, weight * (residual + link.value), len(deviations))

        def explained(chosen: np.ndarray) -> np.ndarray:
            sums = np.column_stack(
                [group_sums(link.spline, chosen, codes, weight, len(totals)), totals]
            )
            return sums.T / precisions @ sums

        now = link.collapse(explained)
        for _ in range(PROPOSALS * self._between.sum()):
            old = link.index.omega.copy()
            new, ratio = self._propose(old)
            link.turn(new)
            then = link.collapse(explained)
            if passed := values.accept(then[0] - now[0] + ratio + link.index.pull @ (new - old)):
                now = then
            else:
                link.turn(old)
            values.learn(state.step, passed)
        link.draw_coefficients(now[1])
        noise = values.rng.standard_normal(len(totals)) * precisions**0.5
        drawn = (np.bincount(codes, weight * residual, len(totals)) + noise) / precisions
        residual -= drawn[codes]
        self._groups.shift_intercepts(slice(None), drawn - deviations)
        if values.tuning:
            state.share += 0.2 * (
                min(precisions.mean() / prior / WORTH, 1) ** 2 + 0.01 - state.share
            )


def varies_between(curve: TermUpdater, groups: GroupEffects) -> np.ndarray:
    """For each of the curve's covariates, whether it is constant within the groups."""
    data = curve.row_data() if groups.has_level and curve.work is groups.work else None
    last = np.zeros(len(groups.groups.labels), np.int64)
    last[groups.codes] = np.arange(len(groups.codes))
    columns = np.empty((0, 0)) if data is None else np.atleast_2d(data)
    return np.array([np.array_equal(x, x[last][groups.codes]) for x in columns], bool)


def between_groups(
    curve: TermUpdater, groups: GroupEffects, between: np.ndarray
) -> TermUpdater | None:
    """The updater for a curve with such covariates, if there is one."""
    if between.all():
        return GroupLevel(curve, groups)
    if isinstance(curve, SplineUpdater) and curve.direction and curve.direction.whole_sphere:
        return GroupLevelWeights(curve, groups, between)
    return None
