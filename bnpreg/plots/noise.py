"""The errors: each row's variance, and their density. Both are on the latent response's scale."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bnpreg.clusters import allocations
from bnpreg.evaluation import of_rows, whole
from bnpreg.evaluator import compiled
from bnpreg.intervals import PROB, interval
from bnpreg.models.dirichlet import log_weights
from bnpreg.plots.canvas import ACCENT, INK, Axes, band, label, legend, single, whiskers
from bnpreg.plots.reading import has_residuals, position, some_rows
from bnpreg.structure import latent_of
from bnpreg.views import View, opened

POINTS, WHISKERS = 201, 300


class DrawnNoise(NamedTuple):
    """Each array leads with chain and draw."""

    mean: np.ndarray  # by row
    stretch: np.ndarray  # by row: the variance function's factor on the sd
    locations: np.ndarray  # by atom
    sds: np.ndarray  # by atom
    sticks: np.ndarray


def _noise(view: View, posterior: xr.Dataset, table: pd.DataFrame, response: int) -> DrawnNoise:
    if len(view.levels) == 2:
        raise ValueError(
            "The mean of this binary outcome fixes its noise, so there is none to plot."
        )
    if (z := latent_of(view.rv)) is None:
        raise ValueError(
            f"{view.rv.name} is {view.layers.core.owner.op.name}, and has no noise to plot. "
            "Only outcomes observed through normal, Student or DP noise have any."
        )
    mean = z.mean if z.mean.ndim == 2 else z.mean[:, None]
    rows = mean, pt.exp(z.log_variance / 2) * pt.ones(mean.shape[0])
    variance = pt.diag(z.variance) if z.variance.ndim == 2 else z.variance[None]
    atoms = z._replace(mean=pt.zeros(()), log_variance=pt.zeros(()), variance=variance).atoms()
    means, stretch = whole(view, posterior, table, of_rows(view, "noise", lambda: rows))
    *parts, sticks = compiled(view.model, ("atoms", view.rv), lambda: [*atoms, z.sticks])(posterior)
    locations, sds = (part[:, :, response] for part in parts)
    stretch = stretch if z.log_variance.ndim else stretch[..., :1]
    # A constant in the log variance trades with the noise's scale, so it is moved there.
    level = np.exp(np.log(stretch).mean(-1, keepdims=True))
    return DrawnNoise(means[..., response], stretch / level, locations * level, sds * level, sticks)


def plot_error_variances(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    response: Any = None,
    draws: int = 400,
    prob: float = PROB,
    ax: Axes | None = None,
    var_name: str | None = None,
) -> Axes:
    """The error variances of up to 300 rows, given their outcomes, against their fitted means.

    Where all rows share one variance, it is that variance's posterior.
    """
    view, posterior = opened(model, idata, draws, var_name)
    j, table = position("response", response, view.responses), some_rows(view.table, WHISKERS)
    noise = _noise(view, posterior, table, j)
    sds = noise.sds
    if noise.sticks.size:
        sds = np.take_along_axis(sds, np.concatenate([*allocations(view, posterior, table)], 2), 2)
    variances, ax = (sds * noise.stretch) ** 2, single(ax)
    if variances.shape[-1] == 1:
        ax.hist(variances.ravel(), "auto", density=True, color=INK)
        return label(ax, f"error variance of {view.predictor_label(j)}", "posterior density")
    whiskers(ax, noise.mean.mean((0, 1)), interval(variances, prob))
    ax.set_ylim(bottom=0)
    return label(ax, f"fitted {view.predictor_label(j)}", "error variance")


def plot_noise_density(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    response: Any = None,
    draws: int = 400,
    prob: float = PROB,
    ax: Axes | None = None,
    var_name: str | None = None,
) -> Axes:
    """The errors' density, with the residuals of a continuous, uncensored outcome.

    Errors are taken about their mean and brought to the rows' average log variance. DP
    noise is set beside the normal density with the same quartiles.
    """
    view, posterior = opened(model, idata, draws, var_name)
    j, table = position("response", response, view.responses), some_rows(view.table)
    noise = _noise(view, posterior, table, j)
    weights = np.exp(log_weights(noise.sticks, np))
    # Skewed noise shares its level with the intercept, so only its shape is identified.
    shift = (weights * noise.locations).sum(-1, keepdims=True)
    centres = noise.locations - shift
    reach = 4 * np.sqrt(np.median((weights * (noise.sds**2 + centres**2)).sum(-1)))
    grid = np.linspace(-reach, reach, POINTS)
    density = np.stack([(weights * _normal(e, centres, noise.sds)).sum(-1) for e in grid], -1)
    summary, ax = interval(density, prob), single(ax)

    band(ax, grid, summary, prob)
    if noise.sticks.size:
        below = np.cumsum(summary["mean"].to_numpy()) * (grid[1] - grid[0])
        low, high = np.interp([0.25, 0.75], below, grid + (grid[1] - grid[0]) / 2)
        normal = _normal(grid, (low + high) / 2, (high - low) / 1.349)
        ax.plot(grid, normal, "--", color=ACCENT, linewidth=1, label="normal, same quartiles")
    if has_residuals(view):
        y = view.outcome(table).reshape(len(table), -1)[:, j]
        residuals = ((y - noise.mean) / noise.stretch - shift).mean((0, 1))
        edges = np.linspace(-reach, reach, int(np.clip(2 * np.sqrt(len(y)), 12, 60)))
        heights = np.histogram(residuals, edges)[0] / len(y) / np.diff(edges)
        ax.stairs(heights, edges, fill=True, color="0.85", label="residuals", zorder=1)
    ax.set_ylim(bottom=0)
    legend(ax)
    return label(ax, f"error in {view.predictor_label(j)}", "density")


def _normal(x: Any, mean: Any, sd: Any) -> np.ndarray:
    return np.exp(-(((x - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
