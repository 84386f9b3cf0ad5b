"""Survival curves, beside Kaplan and Meier's."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bnpreg.exceedance import chances_above
from bnpreg.intervals import PROB, interval
from bnpreg.models.constants import evaluate
from bnpreg.models.data.columns import read_column
from bnpreg.models.data.frames import Frame
from bnpreg.models.families.outcomes import FAR
from bnpreg.plots.canvas import Axes, label, legend, single
from bnpreg.sandwich import Sandwich
from bnpreg.views import View, opened

POINTS, MOST_ROWS, MOST_CURVES = 40, 500, 8


def kaplan_meier(
    time: np.ndarray, event: np.ndarray, entry: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and the survival after each. A row is at risk from its entry."""
    times, at = np.unique(time, return_inverse=True)
    entered = np.bincount(np.searchsorted(times, entry, "right"), weights, len(times)).cumsum()
    leaving, events = np.bincount(at, weights), np.bincount(at, weights * event)
    at_risk = entered - leaving.cumsum() + leaving
    return times, np.cumprod(1 - events / np.where(events > 0, at_risk, 1))


def _curve(view: View, posterior: xr.Dataset, rows: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The mean over some of these rows, by chain, draw and time."""
    rows = np.random.default_rng(0).permutation(rows)[:MOST_ROWS]
    table, weights = view.table.iloc[rows], view.weights(view.table)[rows]
    each = (chances_above(view, posterior, table, np.full((len(rows), 1), t)) for t in grid)
    return np.stack([chances[..., 0] @ weights for chances in each], -1) / weights.sum()


def plot_survival(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    by: Any = None,
    draws: int = 400,
    prob: float = PROB,
    ax: Axes | None = None,
    var_name: str | None = None,
) -> Axes:
    """The training rows' mean survival curve with its interval, and Kaplan and Meier's as steps.

    `by` names a column of the model, and gives each of its up to 8 values a curve. Each averages
    over at most 500 rows.

        plot_survival(model, idata, by="treated")
    """
    view, posterior = opened(model, idata, draws, var_name)
    record, time, weights = view.layers.record, view.outcome(view.table), view.weights(view.table)
    if not (record and record.lower is view.observed):
        raise ValueError('plot_survival needs a model with outcome="survival".')
    event, entry = evaluate(record.upper) < FAR, evaluate(record.entry) + 0 * time
    labels = pd.Categorical(0 * time)
    if by is not None:
        mend = "by takes a column that the model uses."
        [position] = (frame := Frame(view.table)).locate([str(by)], mend=mend).values()
        labels = read_column(str(by), frame.column(position), labels=True).observed().values
    if (count := len(labels.categories)) > MOST_CURVES:
        raise ValueError(f"by={by!r} has {count:,} values, and {MOST_CURVES} fit. Choose another.")
    ax, grid, sandwich = single(ax), np.linspace(0, time.max(), POINTS), Sandwich(view, posterior)
    for j, level in enumerate(labels.categories):
        rows, color = np.flatnonzero((labels.codes == j) & (weights > 0)), f"C{j}"
        if not len(rows):
            continue
        curve = interval(sandwich(_curve(view, posterior, rows, grid)).clip(0, 1), prob)
        ax.plot(
            grid, curve["mean"], color=color, label="model" if by is None else f"{by} = {level}"
        )
        ax.fill_between(grid, curve["lower"], curve["upper"], color=color, alpha=0.2, linewidth=0)
        times, survival = kaplan_meier(time[rows], event[rows], entry[rows], weights[rows])
        name = "Kaplan–Meier" * (j == count - 1)
        ax.step([0, *times], [1, *survival], where="post", color=color, linewidth=0.8, label=name)
    ax.set(xlim=(0, None), ylim=(0, 1.02))
    legend(ax)
    return label(ax, view.responses[0], "probability of no event yet")
