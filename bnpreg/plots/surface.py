"""The fitted surface over two covariates, and where its knots lie."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bnpreg.dependence import chosen_covariates, expected, values_of
from bnpreg.evaluator import compiled
from bnpreg.models.constants import evaluate, is_random
from bnpreg.models.data.schema import Covariate
from bnpreg.models.terms.thin_plate import ThinPlate
from bnpreg.plots.canvas import ACCENT, INK, PLAIN, Axes, dots, label, legend, panels, single
from bnpreg.plots.reading import chosen_term, outcome_label, position, scale_of, some_rows, typical
from bnpreg.structure import curves
from bnpreg.views import View, opened

BINS = 40


def _numeric(view: View, names: Any, among: Any = None) -> list[Covariate]:
    """The named covariates, or all that are numeric and, if it is given, `among` a term's."""
    chosen = chosen_covariates(view, names)
    usable = [c for c in chosen if c.kind == "numeric" and (among is None or c.name in among)]
    if names is not None and (wrong := [c.name for c in chosen if c not in usable]):
        what = "numeric" if among is None else f"among this term's, {list(among)}"
        raise ValueError(f"Covariates {wrong} are not {what}; plot_partial_dependence draws them.")
    return usable


def _pair(view: View, names: Any, among: Any = None) -> list[Covariate]:
    pair = _numeric(view, names, among)[: 2 if names is None else None]
    if len(pair) != 2:
        raise ValueError(
            f"This plot needs two numeric covariates, not {[c.name for c in pair]}. "
            "plot_partial_dependence draws one at a time."
        )
    return pair


def plot_surface(
    model: pm.Model,
    idata: xr.DataTree,
    covariates: Any = None,
    *,
    response: Any = None,
    points: int = 40,
    draws: int = 400,
    axes: Any = None,
    var_name: str | None = None,
) -> np.ndarray:
    """The posterior mean and sd of the expected outcome over two covariates, by default the first.

    Other columns are held at their median or commonest level, and group effects at their mean.
    """
    view, posterior = opened(model, idata, draws, var_name)
    j, pair = position("response", response, view.responses), _pair(view, covariates)
    across, up = np.meshgrid(*(values_of(view, covariate, points) for covariate in pair))
    posterior, table = typical(view, posterior, view.table, across.size)
    table[pair[0].name], table[pair[1].name] = across.ravel(), up.ravel()
    fitted = expected(view, posterior, table)[..., j].reshape(-1, *across.shape)

    rows, axes = some_rows(view.table, 1_000), panels(axes, 2, (5.0, 4.0))
    layers = (fitted.mean(0), "mean", "viridis"), (fitted.std(0), "sd", "magma")
    for ax, (heights, statistic, colours) in zip(axes, layers, strict=True):
        ax.figure.colorbar(ax.contourf(across, up, heights, levels=14, cmap=colours), ax=ax)
        ax.autoscale(False)
        dots(ax, rows[pair[0].name], rows[pair[1].name], color="white")
        ax.set_title(f"posterior {statistic}: {outcome_label(view, j)}", **PLAIN)
        label(ax, pair[0].name, pair[1].name)
    return axes


def _knots(
    view: View, posterior: xr.Dataset, term: Any, part: str
) -> tuple[dict[str, np.ndarray], bool]:
    """All draws' included knots along each covariate, and whether they are free."""
    surfaces = [c for c in curves(view.model, view.rv) if isinstance(c.node.op, ThinPlate)]
    node = chosen_term(term, surfaces, f"plot_{part}_knots", "a surface").node
    _, bent, surface, additive, _, included, _ = node.inputs
    knots, kept = surface, included[: surface.shape[0], None]
    if part == "additive":
        knots, kept = additive.T, included[surface.shape[0] :].reshape(additive.shape).T
    places, keep = np.broadcast_arrays(
        *compiled(view.model, (part, node), lambda: [knots, kept])(posterior)
    )
    if not places.size:
        raise ValueError(f"This term has no {part} knots. Fit it with {part}_knots above 0.")
    found = {}
    for k, column in enumerate([None] if is_random(bent) else evaluate(bent).T):
        if column is None or (scale := scale_of(view, view.table, column)) is None:
            raise ValueError(
                f"plot_{part}_knots draws knots along covariates, and this surface's inputs are "
                "transformed. Put the columns in pm.Data as the surface takes them."
            )
        found[scale.covariate] = scale.original(places[..., k][keep[..., k] == 1])
    return found, is_random(knots)


def _edges(knots: np.ndarray, data: Any) -> np.ndarray:
    """Bins over the bulk of both the knots and the data."""
    ends = [np.quantile(values, [0.005, 0.995]) for values in (knots, data) if len(values)]
    return np.linspace(np.min(ends), np.max(ends), BINS + 1)


def plot_surface_knots(
    model: pm.Model,
    idata: xr.DataTree,
    covariates: Any = None,
    *,
    term: Any = None,
    ax: Axes | None = None,
    var_name: str | None = None,
) -> Axes:
    """Where the surface knots lie over two covariates, by default the first, with the data."""
    view, posterior = opened(model, idata, var_name=var_name)
    knots, free = _knots(view, posterior, term, "surface")
    (a, b), rows = (c.name for c in _pair(view, covariates, knots)), some_rows(view.table, 1_000)
    ax = single(ax, (6.0, 4.6))
    if free:
        edges = _edges(knots[a], rows[a]), _edges(knots[b], rows[b])
        counts = np.histogram2d(knots[a], knots[b], edges)[0].T
        draws = posterior.sizes["chain"] * posterior.sizes["draw"]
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
    model: pm.Model,
    idata: xr.DataTree,
    covariates: Any = None,
    *,
    term: Any = None,
    axes: Any = None,
    var_name: str | None = None,
) -> np.ndarray:
    """Where the additive knots lie along each numeric covariate, beside the data."""
    view, posterior = opened(model, idata, var_name=var_name)
    knots, free = _knots(view, posterior, term, "additive")
    names = [covariate.name for covariate in _numeric(view, covariates, knots)]
    axes = panels(axes, len(names))
    for ax, name in zip(axes, names, strict=True):
        column = view.table[name].to_numpy()
        edges = _edges(knots[name], column)
        data, found = (
            np.histogram(values, edges)[0] / max(len(values), 1) / np.diff(edges)
            for values in (column, knots[name])
        )
        ax.stairs(data, edges, fill=True, color="0.85", label="data")
        if free:
            ax.stairs(found, edges, color=ACCENT, linewidth=1.5, label="knots")
        else:
            ax.vlines(np.unique(knots[name]), 0, data.max(), color=ACCENT, label="fixed knots")
        label(ax, name, "density")
    legend(axes[0])
    return axes
