"""What each covariate does: index weights, partial dependence and importance."""

from typing import Any

import numpy as np
import xarray as xr

from bnpreg.dependence import chosen_covariates, partial_dependence, variable_importance
from bnpreg.evaluation import builder_model
from bnpreg.intervals import PROB, interval
from bnpreg.models.spec import Regression
from bnpreg.plots.canvas import GREY, Axes, band, forest, label, name_ticks, panels, whiskers
from bnpreg.plots.reading import outcome_label, position, require
from bnpreg.provenance import posterior_of


def plot_weights(
    model: Regression, idata: xr.DataTree, *, prob: float = PROB, ax: Axes | None = None
) -> Axes:
    """The index weights omega on the standardised covariates, largest in size first."""
    omega = posterior_of(require(model, "single_index", "plot_weights"), idata)["omega"]
    summary = interval(omega.values, prob).set_axis(list(model.spec.schema.features))
    summary = summary.sort_values("mean", key=np.abs, ascending=False)
    return forest(ax, summary.index, summary, "index weight ω")


def plot_variable_importance(
    model: Regression,
    idata: xr.DataTree,
    *,
    response: Any = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """`variable_importance`, which takes the `options`, for one response."""
    responses = builder_model(model, "plot_variable_importance").spec.schema.responses
    j = position("response", response, responses)
    summary = variable_importance(model, idata, **options)
    summary = summary[summary["response"] == responses[j]]
    title = f"importance, in units of {outcome_label(model, j)}"
    return forest(ax, summary["covariate"], summary, title)


def plot_partial_dependence(
    model: Regression,
    idata: xr.DataTree,
    covariates: Any = None,
    *,
    response: Any = None,
    prob: float = PROB,
    axes: Any = None,
    **options: Any,
) -> np.ndarray:
    """`partial_dependence`, which takes the `options`: a panel a covariate, with its deciles."""
    responses = builder_model(model, "plot_partial_dependence").spec.schema.responses
    j, chosen = position("response", response, responses), chosen_covariates(model, covariates)
    summary = partial_dependence(model, idata, covariates, prob=prob, **options)
    summary = summary[summary["response"] == responses[j]]
    own, axes = axes is None, panels(axes, len(chosen), sharey=True)
    for ax, covariate in zip(axes, chosen, strict=True):
        curve = summary[summary["covariate"] == covariate.name]
        if covariate.kind == "numeric":
            band(ax, curve["value"].astype(float), curve, prob)
            deciles = model.table[covariate.name].quantile(np.arange(1, 10) / 10)
            ax.vlines(deciles, 0, 0.04, color=GREY, lw=1, transform=ax.get_xaxis_transform())
        else:
            whiskers(ax, range(len(curve)), curve)
            ax.set_xlim(-0.5, len(curve) - 0.5)
            name_ticks(ax, "x", curve["value"])
        inner = own and not ax.get_subplotspec().is_first_col()
        label(ax, covariate.name, "" if inner else outcome_label(model, j))
    return axes
