"""The link and its knots, along the index of the signed weights omega."""

from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.replace import graph_replace

from bnpreg.evaluation import Evaluator, arrays_of, builder_model, compiled, quantity, row_data
from bnpreg.intervals import PROB, interval
from bnpreg.models.constants import shared
from bnpreg.models.graph import Graph
from bnpreg.models.spec import Regression, row_values
from bnpreg.models.terms.effects import Effects
from bnpreg.models.terms.spline import Spline
from bnpreg.plots.canvas import ACCENT, INK, Axes, band, dots, label, legend, single, whiskers
from bnpreg.plots.reading import outcome_label, require, some_rows
from bnpreg.provenance import posterior_of

POINTS, BINS = 200, 20
INDEX = "index x′ω, standardised"


class Link(NamedTuple):
    u: np.ndarray  # each row's index
    effects: np.ndarray  # each row's, about their mean
    curve: np.ndarray
    knots: np.ndarray
    included: np.ndarray
    coefficients: np.ndarray


class LinkEvaluator(Evaluator):
    """Gives a `Link`, with the curve on `grid`.

    A draw whose direction is -omega has its link mirrored, so it is mirrored back.
    """

    def __init__(self, model: Regression) -> None:
        nodes, self.grid = Graph(model).nodes, shared(np.zeros(2))
        [spline] = [node for node in nodes if isinstance(node.op, Spline)]
        index = spline.inputs[0].owner
        effects = [node.outputs[0] for node in nodes if type(node.op) is Effects]
        u, sign = index.outputs[0], pt.sign(model["omega"] @ index.inputs[1])

        # The intercept trades against the effects' mean, so only their sum is identified.
        swaps = {u: sign * self.grid} | {e: pt.full_like(self.grid, e.mean()) for e in effects}
        if "log_exposure" in model:
            swaps[model["log_exposure"]] = pt.zeros_like(self.grid)
        curve = graph_replace(quantity(model, model["y"], "expected"), swaps)
        centred = sum((e - e.mean() for e in effects), start=pt.zeros_like(u))

        _, knots, included, coefficients, _ = spline.inputs
        coefficients = included * coefficients * sign ** (spline.op.degree + 1)
        by_knot = [pt.where(sign > 0, v, v[::-1]) for v in (sign * knots, included, coefficients)]
        super().__init__(model, [sign * u, centred, curve, *by_knot], row_data(model))


def _link(
    model: Regression, posterior: xr.Dataset, table: pd.DataFrame, grid: np.ndarray | None = None
) -> Link:
    evaluator = cast(LinkEvaluator, compiled(model, ("link",), lambda: LinkEvaluator(model)))
    evaluator.grid.set_value(np.zeros(2) if grid is None else grid)
    return Link(*evaluator(row_values(model.spec.schema, table), arrays_of(posterior)))


def plot_link(
    model: Regression,
    idata: xr.DataTree,
    *,
    draws: int = 1_000,
    prob: float = PROB,
    ax: Axes | None = None,
) -> Axes:
    """The expected outcome along the index, at the average group effect and an exposure of 1.

    Up to 2,000 rows are drawn at their posterior mean index. A continuous, uncensored outcome is
    shown less its group's effect. Classes also have their means in bins of the index.
    """
    schema = require(model, "single_index", "plot_link").spec.schema
    posterior, table = posterior_of(model, idata, draws), some_rows(model)
    rows = _link(model, posterior, table)
    u, y = rows.u.mean((0, 1)), schema.outcome_values(table) / np.exp(schema.log_exposure(table))
    grid = np.linspace(u.min(), u.max(), POINTS)
    summary = interval(_link(model, posterior, table, grid).curve, prob)

    ax = single(ax)
    band(ax, grid, summary, prob)
    if schema.groups and schema.outcome == "continuous" and np.isinf(schema.censored).all():
        dots(ax, u, y - rows.effects.mean((0, 1)), "data less group effects")
    else:
        dots(ax, u, y)
    if schema.levels:
        bins = np.array_split(np.argsort(u), min(BINS, len(u) // 10 + 1))
        means = np.array([(u[b].mean(), y[b].mean()) for b in bins])
        ax.plot(*means.T, "o", color=ACCENT, markersize=4, label="binned means", zorder=4)
        if len(schema.levels) > 2:
            ax.locator_params(axis="y", integer=True)
    legend(ax)
    per = f" per unit of {schema.exposure}" if schema.exposure else ""
    return label(ax, INDEX, outcome_label(model) + per)


def plot_link_knots(
    model: Regression, idata: xr.DataTree, *, draws: int = 2_000, ax: Axes | None = None
) -> Axes:
    """The probability that each candidate knot is included, at its mean place on the index."""
    posterior = posterior_of(require(model, "single_index", "plot_link_knots"), idata, draws)
    link, ax = _link(model, posterior, model.table.iloc[:2]), single(ax)
    places, chances = link.knots.mean((0, 1)), link.included.mean((0, 1))
    ax.vlines(places, 0, chances, color=INK, alpha=0.5)
    ax.plot(places, chances, "o", color=INK, markersize=4)
    ax.set_ylim(0, 1.03)
    return label(ax, INDEX, "probability of a knot")


def plot_knot_coefficients(
    model: Regression,
    idata: xr.DataTree,
    *,
    draws: int = 2_000,
    prob: float = PROB,
    ax: Axes | None = None,
) -> Axes:
    """The coefficient of each candidate knot of the link, which is 0 while it is left out."""
    posterior = posterior_of(require(model, "single_index", "plot_knot_coefficients"), idata, draws)
    link = _link(model, posterior, model.table.iloc[:2])
    summary, ax = interval(link.coefficients, prob), single(ax)
    whiskers(ax, link.knots.mean((0, 1)), summary)
    return label(ax, INDEX, "knot coefficient")


def plot_knot_count(model: Regression, idata: xr.DataTree, *, ax: Axes | None = None) -> Axes:
    """The posterior of the number of knots, in the link or in a surface that selects them."""
    posterior = posterior_of(builder_model(model, "plot_knot_count"), idata)
    included = posterior.get("link_included", posterior.get("mean_included"))
    if included is None:
        raise ValueError(
            "This model's number of knots is fixed. It varies in a surface with "
            "select_knots=True, and in a link whose inclusion is below 1."
        )
    counts, times = np.unique(included.values.sum(-1), return_counts=True)
    ax = single(ax)
    ax.bar(counts, times / times.sum(), color=INK)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return label(ax, "number of knots", "posterior probability")
