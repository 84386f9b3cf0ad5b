"""Group effects, and which groups share one."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bnpreg.clusters import group_labels
from bnpreg.intervals import PROB, interval
from bnpreg.models.limits import check_memory
from bnpreg.plots.canvas import GREY, Axes, label, name_ticks, single, whiskers
from bnpreg.plots.reading import position
from bnpreg.structure import GroupBlock
from bnpreg.views import View, opened


def _term(view: View, group: Any, response: Any, term: Any, caller: str) -> GroupBlock:
    """By its name, or else a grouping's first term for the response, with the mean's first."""
    if not view.groups:
        raise ValueError(f"{caller} needs group effects. Fit the model with group=.")
    j, terms = position("response", response, view.responses), view.groups
    if term is not None:
        return terms[position("term", term, [own.name for own in terms])]
    terms = sorted(terms, key=lambda own: (own.response not in (None, j), own.predictor))
    return terms[position("group", group, [*map(view.grouping, terms)])]


def _effects(posterior: xr.Dataset, term: GroupBlock) -> np.ndarray:
    """Chain by draw by group by column."""
    effects = posterior[term.effects.name].values
    return effects.reshape(*effects.shape[:3], -1)


def plot_group_effects(
    model: pm.Model,
    idata: xr.DataTree,
    group: Any = None,
    *,
    response: Any = None,
    term: Any = None,
    slope: Any = None,
    prob: float = PROB,
    ax: Axes | None = None,
    var_name: str | None = None,
) -> Axes:
    """Each group's effect in rising order, about their mean, which the coefficients take up.

    `slope` names a column whose slopes are drawn in place of the intercepts.
    """
    view, posterior = opened(model, idata, var_name=var_name)
    term = _term(view, group, response, term, "plot_group_effects")
    column, count = position("slope", slope, term.columns), len(term.levels)
    effects = _effects(posterior, term)[..., column]
    summary = interval(effects - effects.mean(-1, keepdims=True), prob).sort_values("mean")
    ax = single(ax, (float(np.clip(0.1 * count, 6.4, 13)), 4.0))
    ax.axhline(0, color=GREY, linewidth=0.8)
    whiskers(ax, range(count), summary)
    ax.set_xlim(-1, count)
    name_ticks(ax, "x", (term.levels[k] for k in summary.index))
    target = term.predictor or view.predictor_label(term.response or 0)
    what = f"slope of {term.columns[column]}" if column else "effect"
    return label(ax, view.grouping(term), f"{what} on {target}")


def plot_clusters(
    model: pm.Model,
    idata: xr.DataTree,
    group: Any = None,
    *,
    response: Any = None,
    term: Any = None,
    draws: int = 1_000,
    ax: Axes | None = None,
    var_name: str | None = None,
) -> Axes:
    """The probability that two groups share a cluster, with the groups ordered by effect."""
    view, posterior = opened(model, idata, draws, var_name)
    term = _term(view, group, response, term, "plot_clusters")
    count = len(term.levels)
    if term.labels is None and not term.is_mixture:
        raise ValueError(
            "Normal effects form no clusters. Fit the model with effects='dp_mixture' or 'dp'."
        )
    check_memory(4.0 * count**2, f"Pairing {count:,} groups", "Use plot_group_effects.")
    order = np.argsort(_effects(posterior, term)[..., 0].mean((0, 1)))
    labels = group_labels(model, posterior, term).reshape(-1, count)[:, order]
    together = np.zeros((count, count))
    for atom in np.unique(labels):
        members = (labels == atom).astype(np.float32)
        together += members.T @ members

    side = float(np.clip(0.1 * count, 4.8, 10))
    ax = single(ax, (1.1 * side + 1.2, side))
    image = ax.imshow(together / len(labels), cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, fraction=0.04, label="probability of sharing a cluster")
    for along in "xy":
        name_ticks(ax, along, (term.levels[k] for k in order))
    return label(ax, view.grouping(term), view.grouping(term))
