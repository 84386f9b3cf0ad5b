"""A spline and its knots, along its covariate or the index of its signed weights."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace

from bnpreg.directions import oriented
from bnpreg.evaluation import of_rows, whole
from bnpreg.evaluator import compiled
from bnpreg.intervals import PROB, interval
from bnpreg.models.constants import evaluate, is_random
from bnpreg.models.graph import source
from bnpreg.models.terms.spline import Spline
from bnpreg.new_groups import population_of
from bnpreg.plots.canvas import ACCENT, INK, Axes, band, dots, label, legend, single, whiskers
from bnpreg.plots.reading import (
    CovariateAxis,
    chosen_term,
    has_residuals,
    outcome_label,
    scale_of,
    some_rows,
    typical,
)
from bnpreg.predictors import Addend, addends, predictor_of
from bnpreg.provenance import posterior_of, thinned
from bnpreg.quantities import given_others, quantity
from bnpreg.structure import CurveBlock, curves
from bnpreg.views import View, opened

POINTS, BINS = 200, 20
SIGN, GRID = pt.dscalar("link sign"), pt.dvector("link grid")
LEVEL, TILT = pt.dscalar("link level"), pt.dscalar("link tilt")


class DrawnSpline(NamedTuple):
    """A draw whose direction is minus the weights has its spline mirrored: `SIGN` turns it back."""

    view: View
    posterior: xr.Dataset
    curve: CurveBlock
    scale: CovariateAxis | None

    def along(self, places: np.ndarray) -> np.ndarray:
        return self.scale.original(places) if self.scale else places

    def labelled(self, ax: Axes, y: str) -> Axes:
        which = f"term {self.curve.name}"
        for block in getattr(self.view.model, "summands", ()):
            if block.value.owner is self.curve.node and block.level is not None:
                which = f"{block.terms[0].by} = {block.level}"
        several = len(curves(self.view.model)) > 1
        x = "argument, standardised" if self.curve.direction is None else "index x′ω, standardised"
        x = self.scale.covariate if self.scale else x
        return label(ax, x + f" ({which})" * several, y)

    def knots(self) -> list[np.ndarray]:
        """The candidates' mean places, whether each is included, and its coefficient."""
        _, knots, included, coefficients, _ = self.curve.node.inputs
        parts = (
            SIGN * knots,
            included,
            included * coefficients * SIGN ** (self.curve.node.op.degree + 1),
        )
        outputs = [pt.where(SIGN > 0, part, part[::-1]) for part in parts]
        evaluator = compiled(
            self.view.model, ("knots", self.curve.node), lambda: outputs, drawn=[SIGN]
        )
        places, *others = evaluator(self.posterior)
        return [self.along(places.mean((0, 1))), *others]


def _spline(view: View, posterior: xr.Dataset, term: Any, draws: int, caller: str) -> DrawnSpline:
    splines = [curve for curve in curves(view.model, view.rv) if isinstance(curve.node.op, Spline)]
    curve = chosen_term(term, splines, caller, "the spline of an index or of a covariate")
    sign, scale = xr.ones_like(posterior["chain"] * posterior["draw"], float), None
    if curve.direction is not None:
        sign = oriented(view.model, posterior, curve.direction)[1]
    elif not is_random(u := curve.node.inputs[0]):
        scale = scale_of(view, view.table, evaluate(u))
    return DrawnSpline(view, thinned(posterior.assign({SIGN.name: sign}), draws), curve, scale)


def _addend(spline: DrawnSpline) -> tuple[Variable, Addend, pd.DataFrame]:
    """The predictor, the spline's part in it, and the rows to which that applies."""
    view, curve = spline.view, spline.curve
    predictor = predictor_of(view.model, view.rv)
    own = (
        [] if predictor is None else [s for s in addends(predictor) if s.value.owner is curve.node]
    )
    by = evaluate(own[0].by) * np.ones(len(view.table)) if len(own) == 1 else np.nan
    if not np.isin(by, (0, 1)).all():
        raise ValueError(
            f"plot_link draws a spline that is added to the mean, and {curve.name!r} is multiplied "
            "by a number or enters in another way. Choose another with term=, or use plot_surface."
        )
    return predictor, own[0], view.table.iloc[np.flatnonzero(by)]


def _tilt(spline: DrawnSpline, predictor: Variable, own: Addend) -> np.ndarray:
    """The groups' mean slope in the spline's own argument, which trades with its straight line."""
    view, posterior, u = spline.view, spline.posterior, own.value.owner.inputs[0]
    total = np.zeros(posterior[SIGN.name].shape)
    beside = {
        s.value.owner
        for s in addends(predictor)
        if s.response == own.response and np.all(evaluate(s.by) == 1)
    }
    for term in view.groups:
        if term.node in beside and len(term.columns) > 1 and not is_random(u):
            G = population_of(view.model, posterior, term)
            C = np.cov(evaluate(u), evaluate(term.node.inputs[2]).T)
            same = C[0, 1:] ** 2 > (1 - 1e-9) * C[0, 0] * C.diagonal()[1:]
            total += (np.exp(G.log_weights)[..., None] * G.atoms).sum(2) @ (
                same * C[0, 1:] / C[0, 0]
            )
    return total


def _expected(
    spline: DrawnSpline,
    predictor: Variable,
    table: pd.DataFrame,
    line: tuple[np.ndarray, np.ndarray],
    grid: np.ndarray,
) -> np.ndarray:
    """Along the grid, where the other terms add up to each draw's `line`: a level and a tilt."""
    view, node = spline.view, spline.curve.node

    def outputs() -> list[Variable]:
        mean = node.op(SIGN * GRID, *node.inputs[1:]) + LEVEL + TILT * GRID
        if view.rv.ndim > 1:
            return [mean]
        swaps = {source(predictor): mean, node.inputs[0]: SIGN * GRID}
        expected = quantity(view.model, view.rv, "expected", view.class_values, view.observed)
        expected = given_others(view.model, view.rv, expected)
        return [graph_replace(expected, swaps, strict=False)]

    key, data = ("link", view.rv.name, node), [*view.data, GRID]
    evaluator = compiled(view.model, key, outputs, data, view.groups, drawn=[SIGN, LEVEL, TILT])
    posterior, rows = typical(view, spline.posterior, table, len(grid))
    values = view.values(rows) | {term: np.zeros(len(grid), int) for term in view.groups}
    posterior = posterior.assign(
        {v.name: (("chain", "draw"), x) for v, x in zip((LEVEL, TILT), line, strict=True)}
    )
    return evaluator(posterior, values | {GRID.name: grid})[0]


def plot_link(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    term: Any = None,
    draws: int = 1_000,
    prob: float = PROB,
    ax: Axes | None = None,
    var_name: str | None = None,
) -> Axes:
    """The expected outcome along a spline, at the other terms' average and an exposure of 1.

    Up to 2,000 rows are drawn at their posterior mean index. A continuous, uncensored outcome is
    shown less the other terms. Classes also have their means in bins of the index.
    """
    view, posterior = opened(model, idata, var_name=var_name)
    view.require_other_rows()
    spline = _spline(view, posterior, term, draws, "plot_link")
    predictor, own, table = _addend(spline)
    table, j = some_rows(table), own.response or 0
    y = view.outcome(table).reshape(len(table), -1)[:, j]
    if view.exposure is not None:
        y, table = y / table[view.exposure].to_numpy(), table.assign(**{view.exposure: 1.0})
    outputs = (
        own.value.owner.inputs[0],
        (predictor[:, j] if predictor.ndim > 1 else predictor) - own.value,
    )
    u, rest = whole(
        view, spline.posterior, table, of_rows(view, ("link", own.value), lambda: outputs)
    )
    u, tilt = (
        (u * spline.posterior[SIGN.name].values[..., None]).mean((0, 1)),
        _tilt(spline, predictor, own),
    )
    rest = rest - tilt[..., None] * u
    level = rest.mean(-1)
    grid = np.linspace(u.min(), u.max(), POINTS)
    summary = interval(_expected(spline, predictor, table, (level, tilt), grid), prob)

    ax, x, others = single(ax), spline.along(u), rest.mean((0, 1)) - level.mean()
    band(ax, spline.along(grid), summary, prob)
    if has_residuals(view) and np.ptp(others) > 1e-9 * y.std():
        dots(ax, x, y - others, "data less the other terms")
    else:
        dots(ax, x, y)
    if view.levels:
        bins = np.array_split(np.argsort(x), min(BINS, len(x) // 10 + 1))
        means = np.array([(x[b].mean(), y[b].mean()) for b in bins])
        ax.plot(*means.T, "o", color=ACCENT, markersize=4, label="binned means", zorder=4)
        if len(view.levels) > 2:
            ax.locator_params(axis="y", integer=True)
    legend(ax)
    per = f" per unit of {view.exposure}" if view.exposure else ""
    return spline.labelled(ax, outcome_label(view, j) + per)


def plot_link_knots(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    term: Any = None,
    draws: int = 2_000,
    ax: Axes | None = None,
    var_name: str | None = None,
) -> Axes:
    """The probability that each candidate knot of a spline is included, at its mean place."""
    spline = _spline(*opened(model, idata, var_name=var_name), term, draws, "plot_link_knots")
    (places, included, _), ax = spline.knots(), single(ax)
    ax.vlines(places, 0, included.mean((0, 1)), color=INK, alpha=0.5)
    ax.plot(places, included.mean((0, 1)), "o", color=INK, markersize=4)
    ax.set_ylim(0, 1.03)
    return spline.labelled(ax, "probability of a knot")


def plot_knot_coefficients(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    term: Any = None,
    draws: int = 2_000,
    prob: float = PROB,
    ax: Axes | None = None,
    var_name: str | None = None,
) -> Axes:
    """The coefficient of each candidate knot of a spline, which is 0 while it is left out."""
    spline = _spline(
        *opened(model, idata, var_name=var_name), term, draws, "plot_knot_coefficients"
    )
    (places, _, coefficients), ax = spline.knots(), single(ax)
    whiskers(ax, places, interval(coefficients, prob))
    return spline.labelled(ax, "knot coefficient")


def plot_knot_count(
    model: pm.Model, idata: xr.DataTree, *, term: Any = None, ax: Axes | None = None
) -> Axes:
    """The posterior of the number of knots, in a spline or in a surface that selects them."""
    posterior = posterior_of(model, idata)
    if not (varying := [curve for curve in curves(model) if is_random(curve.included)]):
        raise ValueError(
            "This model's number of knots is fixed. It varies in a surface with "
            "select_knots=True, and in a spline whose inclusion is below 1."
        )
    curve = chosen_term(term, varying, "plot_knot_count", "knots")
    counts, times = np.unique(posterior[curve.included.name].values.sum(-1), return_counts=True)
    ax = single(ax)
    ax.bar(counts, times / times.sum(), color=INK)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return label(
        ax,
        "number of knots" + f" (term {curve.name})" * (len(varying) > 1),
        "posterior probability",
    )
