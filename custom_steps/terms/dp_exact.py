"""Moves of DP effects under a likelihood that its surrogate fits poorly.

Rounds on each group's interpolated profile take one Metropolis correction between them. Where the
profiles' errors add up and fail it, each atom and each label takes one of its own.
"""

from typing import Any

import numpy as np

from bnpreg.custom_steps.engine.moves import Move, PassRate
from bnpreg.custom_steps.kernels.group_curves import NODES, fit_groups, group_logs, log_fit
from bnpreg.custom_steps.kernels.mixture import Profiles, allocate, rebreak
from bnpreg.custom_steps.kernels.slice import VALUE, update_scale

ROUNDS = 4


class ExactAtoms:
    def __init__(self, term: Any) -> None:
        self._term, self._surrogate, self._values = term, term.work.surrogate, term.values
        count, self._passes = len(term.labels), PassRate()
        self._profiles = Profiles(np.ones(count), np.zeros((count, NODES + 1, 4)), np.ones(count))
        self._stages, self._begun = term.round(self._profiles), False
        self._moves = [
            term.move("dp profiles", self._move_on_profiles, self._passes, exact=True),
            term.move("dp atoms singly", self._move_singly, exact=True),
        ]

    def moves(self) -> list[Move]:
        """Both at first, which compiles them."""
        share, draw, begun = self._passes.share, self._values.rng.random(), self._begun
        chosen, self._begun = (draw < max(3 * share, 0.15), draw > min(1.5 * share, 0.97)), True
        return [
            move for move, wanted in zip(self._moves, chosen, strict=True) if wanted or not begun
        ]

    def _fit(self) -> None:
        surrogate = self._surrogate
        fit_groups(
            surrogate.rows, surrogate.fit, self._term.groups, self._profiles, surrogate.scale
        )

    def _interpolated(self) -> np.ndarray:
        """Each group's log likelihood."""
        term, out = self._term, np.empty(len(self._term.labels))
        log_fit(
            term.groups.items, self._profiles, term.atoms[term.labels], np.arange(len(out)), out
        )
        return out

    def _exact(self, effects: np.ndarray) -> np.ndarray:
        return group_logs(self._surrogate.rows, self._surrogate.fit, self._term.groups, effects)

    def _move_on_profiles(self, reverse: bool) -> None:
        def propose() -> float:
            before = self._interpolated().sum()
            self._term.run(self._stages, ROUNDS, self._values.rng.random() < 0.5)
            return before - self._interpolated().sum()

        self._fit()
        self._values.learn(self._passes, self._surrogate.test([self._term], propose))

    def _move_singly(self, reverse: bool) -> None:
        self._fit()
        term = self._term
        logs = self._exact(term.atoms[term.labels])
        for _ in range(ROUNDS):
            self._walk_atoms(logs)
            rebreak(self._values.state, term.mixture, term.labels)
            self._move_labels(logs)
        term.scatter()
        self._surrogate.adopt()

    def _walk_atoms(self, logs: np.ndarray) -> None:
        """Then their sd, with the empty atoms integrated out. `logs` follows the groups."""
        term = self._term
        weights = np.bincount(term.labels, self._profiles.weights, len(term.atoms))
        term.walk(2 / np.sqrt(weights + term.sd[VALUE] ** -2), self._exact, logs)
        used = term.atoms[weights > 0]
        update_scale(self._values.state, term.sd, -float(len(used)), 0.0, 0.0, used @ used / 2)

    def _move_labels(self, logs: np.ndarray) -> None:
        term, old, error = self._term, self._term.labels.copy(), logs - self._interpolated()
        allocate(self._values.state, term.mixture, term.groups.items, self._profiles, term.labels)
        new = self._exact(term.atoms[term.labels])
        passed = self._values.accept(new - self._interpolated() - error)
        np.copyto(logs, new, where=passed)
        np.copyto(term.labels, old, where=~passed)
        term.count()
