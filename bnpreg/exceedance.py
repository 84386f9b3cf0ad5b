"""Predictive probabilities and quantiles of rows, from the mixture over draws of their CDFs."""

from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr

from bnpreg.evaluation import chunks
from bnpreg.evaluator import Evaluator, compiled
from bnpreg.quantities import above
from bnpreg.views import View

LEVELS = pt.vector("levels of the outcome", dtype="float64")
TOLERANCE = 1e-4  # of a quantile: relative to its tail's chance, or to a row's spread
MOST_STEPS = 200


def numbers(argument: str, given: Any, low: float = -np.inf, high: float = np.inf) -> list[float]:
    """None, a number or several, each strictly between these ends."""
    try:
        values = np.ravel(np.asarray([] if given is None else given, float))
    except (TypeError, ValueError):
        mend = "Classes that are not numbers count from 0."
        raise ValueError(f"{argument}={given!r} must be numbers. {mend}") from None
    if not np.all((values > low) & (values < high)):
        raise ValueError(f"{argument}={given!r} must be numbers above {low:g} and below {high:g}.")
    return list(dict.fromkeys(values.tolist()))


def _evaluator(view: View) -> Evaluator:
    def outputs() -> list[Any]:
        levels = LEVELS.reshape((-1, len(view.responses))) if view.rv.ndim > 1 else LEVELS
        return [view.restricted(above(view.rv, levels))]

    inputs = [*view.data, LEVELS], view.groups, view.drawn
    return compiled(view.model, (view.rv, "above"), outputs, *inputs)


def chances_above(
    view: View, posterior: xr.Dataset, table: pd.DataFrame, levels: np.ndarray
) -> np.ndarray:
    """P(y > level) by chain and draw, for a chunk of rows. `levels` is rows by responses, and
    counts any classes from 0."""
    given = {LEVELS.name: levels.ravel()}
    [(_, [values])] = chunks(view, posterior, table, _evaluator(view), given=given)
    return values.reshape(*values.shape[:2], *levels.shape)


def quantile_of(
    view: View,
    posterior: xr.Dataset,
    table: pd.DataFrame,
    predicted: np.ndarray,
    share: float,
) -> np.ndarray:
    """For a chunk of rows, the least y at which the CDF reaches a share, by regula falsi or, for
    whole numbers, by bisection. The draws in `predicted` say where to start."""
    draws = predicted.reshape(-1, len(table), len(view.responses)).astype(float)
    if len(view.levels):
        draws = np.searchsorted(view.class_values, draws).astype(float)

    def surplus(levels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        found, rows = np.zeros(levels.shape), np.flatnonzero(wanted.any(1))
        # Missing cells are drawn alike each time only if the rows are the same.
        rows = np.arange(len(table)) if table.isna().any(axis=None) else rows
        chances = chances_above(view, posterior, table.iloc[rows], levels[rows])
        found[rows] = 1 - share - chances.mean((0, 1))
        return found

    margin = 2 * np.sqrt(share * (1 - share) / len(draws))
    shares = np.clip([share - margin, share + margin], 0, 1)
    low, high = np.quantile(draws, shares, axis=0, method="inverted_cdf")
    unit = np.subtract(*np.quantile(draws, [0.9, 0.1], axis=0)) + np.abs(high) * 1e-6 + 1e-100
    least = 1.0 if view.discrete else TOLERANCE * unit
    low, step = low - least, np.maximum(high - low, 1.0 if view.discrete else unit / 20)
    below, over = (surplus(end, np.ones(end.shape, bool)) for end in (low, high))
    for _ in range(MOST_STEPS):  # Step outwards, until the ends hold the quantile.
        if not (wrong := (down := below >= 0) | (over < 0)).any():
            break
        level, step = np.where(down, low - step, high + step), step * 4
        found, up = surplus(level, wrong), wrong & ~down
        low, high = (
            np.select([down, up], [level, high], low),
            np.select([down, up], [low, level], high),
        )
        below, over = (
            np.select([down, up], [found, over], below),
            np.select([down, up], [below, found], over),
        )
    for turn in range(MOST_STEPS):
        if not (wide := high - low > least).any():
            break
        # Every third step bisects, since a mass at one value would stall the others.
        fraction = (
            0.5 if view.discrete or turn % 3 == 2 else below / np.where(wide, below - over, -1)
        )
        level = low + fraction * (high - low)
        level = np.floor(level) if view.discrete else level
        found = surplus(level, wide)
        settled = wide & (np.abs(found) < TOLERANCE * min(share, 1 - share)) & (not view.discrete)
        up, down = wide & (found < 0), wide & (found >= 0)
        low, below = np.where(up | settled, level, low), np.where(up, found, below)
        high, over = np.where(down | settled, level, high), np.where(down, found, over)
    return view.class_values[high.astype(int)] if len(view.levels) else high
