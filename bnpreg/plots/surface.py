"""The fitted surface over two covariates, and where its knots lie."""

from typing import Any

import numpy as np
import xarray as xr

from bnpreg.dependence import chosen_covariates, expected, values_of
from bnpreg.evaluation import builder_model, effect_names
from bnpreg.models.data.schema import Covariate
from bnpreg.models.scaling import KnotAxes
from bnpreg.models.spec import Regression
from bnpreg.plots.canvas import ACCENT, INK, PLAIN, Axes, dots, label, legend, panels, single
from bnpreg.plots.reading import outcome_label, position, require, some_rows
from bnpreg.provenance import posterior_of

BINS = 40


def _numeric(model: Regression, names: Any = None) -> list[Covariate]:
    chosen = chosen_covariates(model, names)
    if names is not None and (wrong := [c.name for c in chosen if c.kind != "numeric"]):
        raise ValueError(f"Covariates {wrong} are not numeric; plot_partial_dependence draws them.")
    return [covariate for covariate in chosen if covariate.kind == "numeric"]


def _pair(model: Regression, names: Any) -> list[Covariate]:
    pair = _numeric(model)[:2] if names is None else _numeric(model, names)
    if len(pair) != 2:
        raise ValueError(
            f"This plot needs two numeric covariates, not {[c.name for c in pair]}. "
            "plot_partial_dependence draws one at a time."
        )
    return pair


def plot_surface(
    model: Regression,
    idata: xr.DataTree,
    covariates: Any = None,
    *,
    response: Any = None,
    points: int = 40,
    draws: int = 400,
    axes: Any = None,
) -> np.ndarray:
    """The posterior mean and sd of the expected outcome over two covariates, by default the first.

    Other columns are held at their median or commonest level, and group effects at their mean.
    """
    schema = builder_model(model, "plot_surface").spec.schema
    j, pair = position("response", response, schema.responses), _pair(model, covariates)
    posterior = posterior_of(model, idata, draws)
    for at in range(len(schema.groups)):
        for name in effect_names(model, at):
            effects = posterior[f"{name}_effect"]
            posterior[f"{name}_effect"] = 0 * effects + effects.mean(effects.dims[-1:])
    across, up = np.meshgrid(*(values_of(model, covariate, points) for covariate in pair))
    table = model.table.iloc[np.zeros(across.size, int)].copy()
    for column, values in model.table.items():
        table[column] = values.median() if values.dtype == float else values.mode().iloc[0]
    table[pair[0].name], table[pair[1].name] = across.ravel(), up.ravel()
    fitted = expected(model, posterior, table)[..., j].reshape(-1, *across.shape)

    rows, axes = some_rows(model, 1_000), panels(axes, 2, (5.0, 4.0))
    layers = (fitted.mean(0), "mean", "viridis"), (fitted.std(0), "sd", "magma")
    for ax, (heights, statistic, colours) in zip(axes, layers, strict=True):
        ax.figure.colorbar(ax.contourf(across, up, heights, levels=14, cmap=colours), ax=ax)
        ax.autoscale(False)
        dots(ax, rows[pair[0].name], rows[pair[1].name], color="white")
        ax.set_title(f"posterior {statistic}: {outcome_label(model, j)}", **PLAIN)
        label(ax, pair[0].name, pair[1].name)
    return axes


def _knots(model: Regression, idata: xr.DataTree, part: str) -> dict[str, np.ndarray]:
    """Each numeric covariate's coordinates of the included knots of all draws, in its own units."""
    posterior, schema = posterior_of(model, idata), model.spec.schema
    if (centres := model.spec.constants.get(f"mean_{part}_centres")) is None:
        raise ValueError(f"This model has no {part} knots. Fit it with {part}_knots above 0.")
    standard = centres[None, None]
    if f"mean_{part}_knots" in posterior:
        standard = posterior[f"mean_{part}_knots"].values
    kept = np.array(True)
    if "mean_included" in posterior:
        own = np.char.startswith(posterior["mean_knot"].values.astype(str), part)
        kept = posterior["mean_included"].values[..., own] == 1
        kept = kept.reshape(*kept.shape[:2], len(centres), -1)
    standard, kept = np.broadcast_arrays(standard, kept)
    axes, axis = KnotAxes(*model.spec.constants["mean_axes"]), 3 if part == "surface" else 2
    standard = axes.standardised(standard.swapaxes(axis, 3), np).swapaxes(axis, 3)
    return {
        schema.features[j]: schema.centre[j]
        + schema.scale[j] * standard.take(k, axis)[kept.take(k, axis)]
        for k, j in enumerate(np.flatnonzero(schema.numeric))
    }


def _edges(knots: np.ndarray, data: Any) -> np.ndarray:
    """Bins over the bulk of both the knots and the data."""
    ends = [np.quantile(values, [0.005, 0.995]) for values in (knots, data) if len(values)]
    return np.linspace(np.min(ends), np.max(ends), BINS + 1)


def plot_surface_knots(
    model: Regression, idata: xr.DataTree, covariates: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Where the surface knots lie over two covariates, by default the first, with the data."""
    knots = _knots(require(model, "surface", "plot_surface_knots"), idata, "surface")
    (a, b), rows = (c.name for c in _pair(model, covariates)), some_rows(model, 1_000)
    ax = single(ax, (6.0, 4.6))
    if model.spec.options["free_knots"]:
        edges = _edges(knots[a], rows[a]), _edges(knots[b], rows[b])
        counts = np.histogram2d(knots[a], knots[b], edges)[0].T
        draws = idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"]
        mesh = ax.pcolormesh(*edges, counts / draws, cmap="Oranges", vmin=0, rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label="expected knots in a cell")
        ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    else:
        places = np.unique([knots[a], knots[b]], axis=1)
        ax.plot(*places, "X", color=ACCENT, label="fixed knots")
    dots(ax, rows[a], rows[b], color=INK)
    legend(ax)
    return label(ax, a, b)


def plot_additive_knots(
    model: Regression, idata: xr.DataTree, covariates: Any = None, *, axes: Any = None
) -> np.ndarray:
    """Where the additive knots lie along each numeric covariate, beside the data."""
    knots = _knots(require(model, "surface", "plot_additive_knots"), idata, "additive")
    names = [covariate.name for covariate in _numeric(model, covariates)]
    axes = panels(axes, len(names))
    for ax, name in zip(axes, names, strict=True):
        column = model.table[name].to_numpy()
        edges = _edges(knots[name], column)
        data, found = (
            np.histogram(values, edges)[0] / max(len(values), 1) / np.diff(edges)
            for values in (column, knots[name])
        )
        ax.stairs(data, edges, fill=True, color="0.85", label="data")
        if model.spec.options["free_knots"]:
            ax.stairs(found, edges, color=ACCENT, linewidth=1.5, label="knots")
        else:
            ax.vlines(np.unique(knots[name]), 0, data.max(), color=ACCENT, label="fixed knots")
        label(ax, name, "density")
    legend(axes[0])
    return axes
