"""Moves of a link and its direction with the latent responses summed out.

Where every outcome is alike, as over most of the index when events are rare, the data say little,
yet each latent response pins the mean down. So the link also moves against a normal fit to the
intervals' likelihood, which has no weight there, and a Metropolis test corrects the difference.
"""

import numpy as np

from bnpreg.custom_steps.kernels.latent import interval_slopes, log_masses
from bnpreg.custom_steps.updaters.link import Link
from bnpreg.custom_steps.updaters.working import corrected
from bnpreg.custom_steps.values import Values


class MarginalLink:
    def __init__(self, values: Values, link: Link) -> None:
        self._values, self._link, self._work, self._seen = values, link, link.work, 0
        self._precision, self._pull = np.zeros((2, len(link.value)))

    def _adapt(self, slope: np.ndarray, curvature: np.ndarray, mean: np.ndarray) -> None:
        """Average the log likelihood's quadratic expansions over the chain."""
        self._seen += 1
        gain = 4 / (3 + self._seen)
        self._precision += gain * (curvature + 1e-8 - self._precision)
        self._pull += gain * (slope + curvature * mean - self._pull)

    def run(self, bounds: list[np.ndarray], root: float) -> None:
        """For normal noise of sd 1 / root. Leaves the latent responses to be drawn afresh."""
        work, mean = self._work, self._work.latent[0] - self._work.residual[0]
        if self._values.tuning or not self._seen:
            slope, curvature = interval_slopes(*bounds, mean, root)
            self._adapt(slope, curvature, mean)
        work.weight[:], work.latent[0] = self._precision, self._pull / self._precision
        work.residual[0] = work.latent[0] - mean

        def log_error() -> float:
            mean = work.latent[0] - work.residual[0]
            fit = mean @ (self._pull - self._precision * mean / 2)
            return log_masses(*bounds, mean, root) - fit

        error = log_error()
        for move in self._link.moves:
            error, _ = corrected(self._values, self._link, move, log_error, error)
        work.weight[:] = root**2
