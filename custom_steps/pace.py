"""How many sweeps make a draw.

PyMC's work on a draw can exceed a sweep's, and its default thousand draws must be enough. So
tuning measures the chain's autocorrelation, and takes sweeps until draws are nearly independent.
Only counts enter the choice, never a clock, so a seed still fixes the draws.
"""

import numpy as np

from bnpreg.custom_steps.updaters.conditional import Conditional

WATCHED_ROWS = 24
TARGET = 2.0  # the largest autocorrelation time, in draws, to settle for
LEAST = 3
BUDGET = 4e7  # rough nanoseconds a draw


def autocorrelation_time(draws: np.ndarray) -> np.ndarray:
    """For each column, the sum of its autocorrelations until they first fall near zero."""
    centred = draws - draws.mean(0)
    spectrum = np.abs(np.fft.rfft(centred, 2 * len(draws), axis=0)) ** 2
    covariance = np.fft.irfft(spectrum, axis=0)[: len(draws) // 2]
    correlation = covariance[1:] / np.maximum(covariance[0], 1e-300)
    return 1 + 2 * (correlation * np.cumprod(correlation > 0.1, axis=0)).sum(0)


class Pace:
    def __init__(self, conditional: Conditional, tune: int, sweeps: int | None) -> None:
        self._work = conditional.work
        self._most = max(1, int(BUDGET / (conditional.cost + 40_000)))
        self.sweeps = sweeps or min(LEAST, self._most)
        self._ends = [] if sweeps or tune < 50 else [tune // 8, tune // 3, tune]
        self._stride = max(1, len(self._work.weight) // WATCHED_ROWS)
        self._draws, self._history = 0, list[np.ndarray]()

    def record(self) -> None:
        if not self._ends:
            return
        work, self._draws = self._work, self._draws + 1
        self._history.append(
            (work.latent[:, :: self._stride] - work.residual[:, :: self._stride]).ravel()
        )
        if self._draws in self._ends:
            if self._draws > self._ends[0]:
                slowest = np.quantile(autocorrelation_time(np.array(self._history)), 0.9)
                self.sweeps = int(
                    min(max(round(self.sweeps * slowest / TARGET), LEAST), self._most)
                )
            self._history = []
