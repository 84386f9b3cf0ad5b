"""The errors: each row's variance, and their density. Both are on the latent response's scale."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr

from bnpreg.clusters import allocations
from bnpreg.evaluation import Evaluator, arrays_of, builder_model, compiled, row_data
from bnpreg.intervals import PROB, interval
from bnpreg.models.dirichlet import log_weights
from bnpreg.models.families.outcomes import Latent
from bnpreg.models.graph import parameters, source
from bnpreg.models.spec import Regression, row_values
from bnpreg.plots.canvas import ACCENT, INK, Axes, band, label, legend, single, whiskers
from bnpreg.plots.reading import position, some_rows
from bnpreg.provenance import posterior_of

POINTS, WHISKERS = 201, 300


class Noise(NamedTuple):
    """Each array leads with chain and draw."""

    mean: np.ndarray  # by row
    stretch: np.ndarray  # by row: the variance function's factor on the sd
    locations: np.ndarray  # by atom
    sds: np.ndarray  # by atom
    sticks: np.ndarray


def _evaluator(model: Regression) -> Evaluator:
    z = Latent(*map(source, parameters(model["y"])))
    mean = z.mean if z.mean.ndim == 2 else z.mean[:, None]
    variance = pt.diag(z.variance) if z.variance.ndim == 2 else z.variance[None]
    atoms = z._replace(mean=pt.zeros(()), log_variance=pt.zeros(()), variance=variance).atoms()
    stretch = pt.exp(z.log_variance / 2)
    return Evaluator(model, [mean, pt.atleast_1d(stretch), *atoms, z.sticks], row_data(model))


def _noise(model: Regression, posterior: xr.Dataset, table: pd.DataFrame, response: int) -> Noise:
    schema = model.spec.schema
    if not schema.free_noise:
        raise ValueError(
            f"The mean of this {schema.outcome} outcome fixes its noise, so there is none to plot."
        )
    evaluator = compiled(model, ("noise",), lambda: _evaluator(model))
    mean, stretch, locations, sds, sticks = evaluator(
        row_values(model.spec.schema, table), arrays_of(posterior)
    )
    return Noise(
        mean[..., response], stretch, locations[:, :, response], sds[:, :, response], sticks
    )


def _name(model: Regression, response: int) -> str:
    schema = model.spec.schema
    return "latent " * (schema.outcome != "continuous") + schema.responses[response]


def plot_error_variances(
    model: Regression,
    idata: xr.DataTree,
    *,
    response: Any = None,
    draws: int = 400,
    prob: float = PROB,
    ax: Axes | None = None,
) -> Axes:
    """The error variances of up to 300 rows, given their outcomes, against their fitted means.

    Where all rows share one variance, it is that variance's posterior.
    """
    responses = builder_model(model, "plot_error_variances").spec.schema.responses
    j, posterior = position("response", response, responses), posterior_of(model, idata, draws)
    table = some_rows(model, WHISKERS)
    noise = _noise(model, posterior, table, j)
    sds = noise.sds
    if "y_sticks" in posterior:
        sds = np.take_along_axis(sds, np.concatenate([*allocations(model, posterior, table)], 2), 2)
    variances, ax = (sds * noise.stretch) ** 2, single(ax)
    if variances.shape[-1] == 1:
        ax.hist(variances.ravel(), "auto", density=True, color=INK)
        return label(ax, f"error variance of {_name(model, j)}", "posterior density")
    whiskers(ax, noise.mean.mean((0, 1)), interval(variances, prob))
    ax.set_ylim(bottom=0)
    return label(ax, f"fitted {_name(model, j)}", "error variance")


def plot_noise_density(
    model: Regression,
    idata: xr.DataTree,
    *,
    response: Any = None,
    draws: int = 400,
    prob: float = PROB,
    ax: Axes | None = None,
) -> Axes:
    """The errors' density, with the residuals of a continuous, uncensored outcome.

    Errors are taken about their mean and divided by the variance function's factor, if any. DP
    noise is set beside the normal density with the same quartiles.
    """
    schema = builder_model(model, "plot_noise_density").spec.schema
    j = position("response", response, schema.responses)
    table = some_rows(model)
    noise = _noise(model, posterior_of(model, idata, draws), table, j)
    weights = np.exp(log_weights(noise.sticks, np))
    # Skewed noise shares its level with the intercept, so only its shape is identified.
    shift = (weights * noise.locations).sum(-1, keepdims=True)
    centres = noise.locations - shift
    reach = 4 * np.sqrt(np.median((weights * (noise.sds**2 + centres**2)).sum(-1)))
    grid = np.linspace(-reach, reach, POINTS)
    density = np.stack([(weights * _normal(e, centres, noise.sds)).sum(-1) for e in grid], -1)
    summary, ax = interval(density, prob), single(ax)

    band(ax, grid, summary, prob)
    if "y_sticks" in model:
        below = np.cumsum(summary["mean"].to_numpy()) * (grid[1] - grid[0])
        low, high = np.interp([0.25, 0.75], below, grid + (grid[1] - grid[0]) / 2)
        normal = _normal(grid, (low + high) / 2, (high - low) / 1.349)
        ax.plot(grid, normal, "--", color=ACCENT, linewidth=1, label="normal, same quartiles")
    if schema.outcome == "continuous" and np.isinf(schema.censored).all():
        y = schema.response(table).reshape(len(table), -1)[:, j]
        residuals = ((y - noise.mean) / noise.stretch - shift).mean((0, 1))
        edges = np.linspace(-reach, reach, int(np.clip(2 * np.sqrt(len(y)), 12, 60)))
        heights = np.histogram(residuals, edges)[0] / len(y) / np.diff(edges)
        ax.stairs(heights, edges, fill=True, color="0.85", label="residuals", zorder=1)
    ax.set_ylim(bottom=0)
    legend(ax)
    return label(ax, f"error in {_name(model, j)}", "density")


def _normal(x: Any, mean: Any, sd: Any) -> np.ndarray:
    return np.exp(-(((x - mean) / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
