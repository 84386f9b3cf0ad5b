"""Widens a pseudo-posterior's draws to the variance that a survey's sampling gives their mean.

A unit's influence on a posterior mean is the covariance, over the draws, of the quantity with the
unit's weighted log likelihood. The sum of the squared influences is the sandwich variance
(Giordano and Broderick 2023). A unit is one of the coarsest groups, or else a row. A row's
influence is divided by one less its leverage, as in the jackknife.
"""

from functools import cached_property

import numpy as np
import xarray as xr

from bnpreg.evaluation import chunks
from bnpreg.models.data.weights import powers
from bnpreg.views import View
from bnpreg.views.builder import BuilderView

MOST_DRAWS = 2_000  # that measure the influences
MOST_LEVERAGE = 0.5


def _leverages(logs: np.ndarray) -> np.ndarray:
    """A quadratic in a normal has the third cumulant -3 h var, to first order in its leverage h."""
    squares = logs**2
    return np.clip(-(squares * logs).sum(0) / (3 * squares.sum(0) + 1e-300), 0, MOST_LEVERAGE)


class Sandwich:
    """Without sampling weights it changes nothing."""

    def __init__(self, view: View, posterior: xr.Dataset) -> None:
        self._view, self._posterior = view, posterior
        self._every = -(-posterior.sizes["chain"] * posterior.sizes["draw"] // MOST_DRAWS)

    @cached_property
    def _products(self) -> np.ndarray:
        """Draws by draws, of the units' centred log likelihoods."""
        view, posterior = self._view, self._posterior.isel(draw=slice(None, None, self._every))
        assert isinstance(view, BuilderView)
        power = powers(view.schema, view.table)
        units = min(view.schema.all_codes(view.table), key=np.max, default=np.arange(len(power)))
        order, size = (
            np.argsort(units, kind="stable"),
            posterior.sizes["chain"] * posterior.sizes["draw"],
        )
        products, total, last = np.zeros((size, size)), np.zeros(size), np.zeros(size)
        for at, [values] in chunks(view, posterior, view.table.iloc[order], ["log_density"]):
            own, values = units[order[at]], values.reshape(size, -1) * power[order[at]]
            values -= values.mean(0)
            if not view.schema.groups:
                values /= 1 - _leverages(values)
            starts = np.flatnonzero(np.diff(own, prepend=-1))
            sums = np.add.reduceat(values, starts, axis=1)
            total += sums.sum(1)
            sums[:, 0] += last  # of a unit that the chunk before left unfinished
            unfinished = at.stop < len(order) and units[order[at.stop]] == own[-1]
            last, sums = sums[:, -1] * unfinished, sums[:, : len(starts) - unfinished]
            products += sums @ sums.T
        count = units.max() + 1
        products = (products - np.outer(total, total) / count) * count / (count - 1)
        np.fill_diagonal(products, 0)  # A draw's product with itself is Monte Carlo error.
        return products / (size * max(size - 1, 1))

    def __call__(self, draws: np.ndarray) -> np.ndarray:
        """For an array that leads with chain and draw. Nothing is narrowed, since the sandwich
        leaves out the uncertainty that only the prior bounds."""
        if not self._view.surveyed:
            return draws
        mean, some = draws.mean((0, 1)), draws[:, :: self._every]
        gaps = (some - some.mean((0, 1))).reshape(len(self._products), -1)
        ratio = (gaps * (self._products @ gaps)).sum(0) / np.maximum(gaps.var(0), 1e-300)
        return mean + (draws - mean) * np.sqrt(np.maximum(ratio, 1)).reshape(mean.shape)

    def of_outcome(self, draws: np.ndarray) -> np.ndarray:
        """The same, for an expected outcome, which stays in the range of its classes or counts."""
        view, widened = self._view, self(draws)
        if not (view.surveyed and view.discrete):
            return widened
        return widened.clip(*(view.class_values[[0, -1]] if view.levels else (0, None)))
