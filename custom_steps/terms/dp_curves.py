"""Moves of group effects under a likelihood that its normal stand-in fits poorly.

Rounds on each group's interpolated curve take one exact test between them. Where the curves'
errors add up and fail that test, each atom and each label takes an exact test of its own.
"""

from typing import TYPE_CHECKING

import numpy as np

from bnpreg.custom_steps.engine.step import Passes
from bnpreg.custom_steps.engine.surrogate import StandIn
from bnpreg.custom_steps.kernels.group_curves import NODES, fit_groups, group_logs, log_fit
from bnpreg.custom_steps.kernels.mixture import Curves, allocate, rebreak
from bnpreg.custom_steps.kernels.slice import VALUE, update_scale

if TYPE_CHECKING:
    from bnpreg.custom_steps.terms.dp_effects import GroupEffects

ROUNDS = 4


class CarefulEffects:
    def __init__(self, term: "GroupEffects", stand_in: StandIn) -> None:
        self._term, self._stand_in, self._values = term, stand_in, term.values
        count = len(term.labels)
        self._curves = Curves(np.ones(count), np.zeros((count, NODES + 1, 4)), np.ones(count))
        self._stages, self._passes = term.round(self._curves), Passes(term.values)
        self._begun = False

    def move(self) -> None:
        stand_in, share, draw = self._stand_in, self._passes.share, self._values.rng.random()
        fit_groups(stand_in.rows, stand_in.fit, self._term.groups, self._curves, stand_in.scale)
        # The first move compiles both kinds.
        if draw < max(3 * share, 0.15) or not self._begun:
            self._passes.record(stand_in.test([self._term], self._propose))
        if draw > min(1.5 * share, 0.97) or not self._begun:
            self._move_exactly()
        self._begun = True

    def _on_curves(self) -> np.ndarray:
        """Each group's interpolated log likelihood."""
        term, out = self._term, np.empty(len(self._term.labels))
        log_fit(term.groups.items, self._curves, term.atoms[term.labels], np.arange(len(out)), out)
        return out

    def _exact(self, effects: np.ndarray) -> np.ndarray:
        return group_logs(self._stand_in.rows, self._stand_in.fit, self._term.groups, effects)

    def _propose(self) -> float:
        before = self._on_curves().sum()
        self._term.run(self._stages, ROUNDS, self._values.rng.random() < 0.5)
        return before - self._on_curves().sum()

    def _move_exactly(self) -> None:
        term = self._term
        logs = self._exact(term.atoms[term.labels])
        for _ in range(ROUNDS):
            self._walk_atoms(logs)
            if term.mixture:
                rebreak(self._values.state, term.mixture, term.labels)
                self._move_labels(logs)
        term.scatter()
        self._stand_in.adopt()

    def _walk_atoms(self, logs: np.ndarray) -> None:
        """Then their sd, with the empty atoms integrated out. `logs` follows the groups."""
        term = self._term
        weights = np.bincount(term.labels, self._curves.weights, len(term.atoms))
        term.walk(2 / np.sqrt(weights + term.sd[VALUE] ** -2), self._exact, logs)
        used = term.atoms[weights > 0]
        update_scale(self._values.state, term.sd, -float(len(used)), 0.0, 0.0, used @ used / 2)

    def _move_labels(self, logs: np.ndarray) -> None:
        term, old, error = self._term, self._term.labels.copy(), logs - self._on_curves()
        allocate(self._values.state, term.mixture, term.groups.items, self._curves, term.labels)
        new = self._exact(term.atoms[term.labels])
        passed = new - self._on_curves() - error > -self._values.rng.exponential(size=len(new))
        np.copyto(logs, new, where=passed)
        np.copyto(term.labels, old, where=~passed)
        term.count()
