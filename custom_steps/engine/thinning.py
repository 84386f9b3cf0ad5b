"""How many sweeps make a draw.

PyMC's work on a draw can exceed a sweep's, and its default thousand draws must be enough. So
tuning measures the chain's autocorrelation, and takes sweeps until draws are nearly independent.
Only counts enter the choice, never a clock, so a seed still fixes the draws.
"""

import numpy as np
from arviz_stats.base import array_stats

from bnpreg.custom_steps.engine.family import FamilyUpdater

WATCHED_ROWS = 100
FEW = 20  # quantities, among which the slowest is no accident
LONE = 1.7  # how much slower than the target a single quantity may seem
SMALL = 2_500  # rows, up to which weak data mix slowly and sweeps are cheap
TARGET = 1.8  # the autocorrelation time, in draws, to settle for
TUNING = 300, 100  # draws by default, if they are cheap and if not
OVERHEAD = 1.15e5  # rough nanoseconds that a draw costs beside its sweeps
PATIENCE = 3e7  # rough nanoseconds a draw, past which ...
ENOUGH = 2.5  # ... this autocorrelation time will do, and sweeps fall again if it is beaten
BUDGET, MOST = 3e8, 20  # the nanoseconds and the sweeps to which a draw may then grow
HOPELESS = 80  # sweeps; a chain that needs more would not converge, and so gets no extra time


def autocorrelation_time(draws: np.ndarray) -> np.ndarray:
    """For each column, the sum of its autocorrelations until they first fall near zero."""
    correlation = np.nan_to_num(array_stats.autocorr(draws.T)[:, 1 : len(draws) // 2])
    return 1 + 2 * (correlation * np.cumprod(correlation > 0.1, axis=1)).sum(1)


def evenly(total: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced positions."""
    return np.arange(min(total, most)) * total // min(total, most)


class Thinning:
    def __init__(self, family: FamilyUpdater, tune: int, sweeps: int | None) -> None:
        self._family, self._work = family, family.work
        self._small = len(self._work.weight) <= SMALL
        self._fewest = 1 if family.full_sweeps else 4 if self._small else 2
        self._wanted = self._needed = 1.0  # sweeps for the `TARGET`, and for `ENOUGH`
        self._hopeless = False
        self.sweeps = sweeps or self._bounded()
        # The first window is burn-in. Each later one corrects the number of sweeps.
        self._ends = [] if sweeps or tune < 50 else [tune * part // 20 for part in (3, 7, 12, 20)]
        self._draws, self._slow, self._history = 0, False, list[list[np.ndarray]]()

    def _bounded(self) -> int:
        cost = self._family.cost() + 25_000
        least = 1.6 * (OVERHEAD + self._family.entry_cost() * len(self._work.weight)) / cost
        each = cost / len(self._work.noise) ** 1.25  # Many responses earn a longer wait.
        needed = max(0 if self._hopeless else min(self._needed, MOST), self._fewest * self._small)
        affordable = max(PATIENCE / each, min(needed, BUDGET / each))
        return max(1, round(min(max(self._wanted, least, self._fewest), affordable)))

    def tuning_draws(self) -> int:
        """A slow change that is faint in each draw shows only in a long run."""
        return TUNING[
            bool(self._fewest * self._family.cost() > (BUDGET if self._small else PATIENCE))
        ]

    def _misfit(self) -> list[np.ndarray]:
        """It sums what is faint in each row. A surrogate's would only show its own adaptation,
        and no number of sweeps would hasten another step's part in it."""
        work, values = self._work, self._family.values
        if work.approximate or len(values.owned) < len(values.model.free_RVs):
            return []
        return [np.log([np.mean(work.residual**2), work.weight.mean()])]

    def record(self) -> None:
        if not self._ends:
            return
        self._draws += 1
        watched = self._misfit() + self._family.watch()
        for term in self._family.terms:
            watched += term.watch(evenly(len(term.work.weight), WATCHED_ROWS))
        self._history.append(watched)
        if self._draws == self._ends[0]:
            self._history = []
        elif self._draws in self._ends:
            self._correct([np.array(draws) for draws in zip(*self._history, strict=True)])

    def _correct(self, watched: list[np.ndarray]) -> None:
        times = [autocorrelation_time(draws) for draws in watched if draws.size]
        # The slowest of many noisy estimates misleads, until the chain has shown that it is slow.
        slowest = max(
            (np.quantile(t, 0.98 if self._slow or len(t) < FEW else 0.85) for t in times), default=0
        )
        slowest = max([slowest, *(t.max() / LONE for t in times)])
        slowest /= 1 + 4 / len(self._history) ** 0.5  # what chance alone would add
        if slowest > TARGET:
            self._wanted, self._slow = self.sweeps * slowest / (TARGET - 0.3), True
        self._needed = self.sweeps * slowest / ENOUGH
        self._hopeless |= self._needed > HOPELESS
        # Tuning changes the costs too.
        if (sweeps := self._bounded()) != self.sweeps:
            self.sweeps, self._history = sweeps, []
