"""What each covariate does: index weights, partial dependence and importance."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bnpreg.dependence import chosen_covariates, partial_dependence, variable_importance
from bnpreg.directions import oriented
from bnpreg.intervals import PROB, interval
from bnpreg.plots.canvas import GREY, Axes, band, forest, label, name_ticks, panels, whiskers
from bnpreg.plots.reading import chosen_term, outcome_label, position
from bnpreg.provenance import posterior_of
from bnpreg.structure import curves
from bnpreg.views import opened


def plot_weights(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    term: Any = None,
    prob: float = PROB,
    ax: Axes | None = None,
) -> Axes:
    """An index's weights, with one sign in every draw, largest in size first.

    A builder's are on the standardised covariates.
    """
    posterior = posterior_of(model, idata)
    indexes = [curve for curve in curves(model) if curve.direction is not None]
    curve = chosen_term(term, indexes, "plot_weights", "an index")
    omega = oriented(model, posterior, curve.direction)[0]
    summary = interval(omega.values, prob).set_axis(omega[omega.dims[-1]].values)
    summary = summary.sort_values("mean", key=np.abs, ascending=False)
    return forest(
        ax, summary.index, summary, "index weight ω" + f" (term {curve.name})" * (len(indexes) > 1)
    )


def plot_variable_importance(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    response: Any = None,
    ax: Axes | None = None,
    var_name: str | None = None,
    **options: Any,
) -> Axes:
    """`variable_importance`, which takes the `options`, for one response."""
    view, _ = opened(model, idata, var_name=var_name)
    j = position("response", response, view.responses)
    summary = variable_importance(model, idata, var_name=var_name, **options)
    summary = summary[summary["response"] == view.responses[j]]
    title = f"importance, in units of {outcome_label(view, j)}"
    return forest(ax, summary["covariate"], summary, title)


def plot_partial_dependence(
    model: pm.Model,
    idata: xr.DataTree,
    covariates: Any = None,
    *,
    response: Any = None,
    prob: float = PROB,
    axes: Any = None,
    var_name: str | None = None,
    **options: Any,
) -> np.ndarray:
    """`partial_dependence`, which takes the `options`: a panel a covariate, with its deciles."""
    view, _ = opened(model, idata, var_name=var_name)
    j, chosen = position("response", response, view.responses), chosen_covariates(view, covariates)
    summary = partial_dependence(model, idata, covariates, prob=prob, var_name=var_name, **options)
    summary = summary[summary["response"] == view.responses[j]]
    own, axes = axes is None, panels(axes, len(chosen), sharey=True)
    for ax, covariate in zip(axes, chosen, strict=True):
        curve = summary[summary["covariate"] == covariate.name]
        if covariate.kind == "numeric":
            band(ax, curve["value"].astype(float), curve, prob)
            deciles = view.table[covariate.name].quantile(np.arange(1, 10) / 10)
            ax.vlines(deciles, 0, 0.04, color=GREY, lw=1, transform=ax.get_xaxis_transform())
        else:
            whiskers(ax, range(len(curve)), curve)
            ax.set_xlim(-0.5, len(curve) - 0.5)
            name_ticks(ax, "x", curve["value"])
        inner = own and not ax.get_subplotspec().is_first_col()
        label(ax, covariate.name, "" if inner else outcome_label(view, j))
    return axes
