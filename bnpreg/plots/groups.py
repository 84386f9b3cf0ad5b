"""Group effects, and which groups share one."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bnpreg.clusters import group_labels
from bnpreg.intervals import PROB, interval
from bnpreg.models.limits import check_memory
from bnpreg.plots.canvas import GREY, Axes, label, name_ticks, single, whiskers
from bnpreg.plots.reading import position, predictor_label
from bnpreg.structure import GroupTerm
from bnpreg.views import View, opened


def _term(view: View, group: Any, response: Any, caller: str) -> GroupTerm:
    """The chosen grouping's term, for the chosen response."""
    j = position("response", response, view.responses)
    if not (terms := [term for term in view.groups if term.response in (None, j)]):
        raise ValueError(f"{caller} needs group effects. Fit the model with group=.")
    return terms[position("group", group, [*map(view.grouping, terms)])]


def plot_group_effects(
    model: pm.Model,
    idata: xr.DataTree,
    group: Any = None,
    *,
    response: Any = None,
    prob: float = PROB,
    ax: Axes | None = None,
) -> Axes:
    """Each group's effect in rising order, about their mean, which the intercept takes up."""
    view, posterior = opened(model, idata)
    term = _term(view, group, response, "plot_group_effects")
    effects, count = posterior[term.effects.name].values, len(term.levels)
    summary = interval(effects - effects.mean(-1, keepdims=True), prob).sort_values("mean")
    ax = single(ax, (float(np.clip(0.1 * count, 6.4, 13)), 4.0))
    ax.axhline(0, color=GREY, linewidth=0.8)
    whiskers(ax, range(count), summary)
    ax.set_xlim(-1, count)
    name_ticks(ax, "x", (term.levels[k] for k in summary.index))
    return label(ax, view.grouping(term), f"effect on {predictor_label(view, term.response or 0)}")


def plot_clusters(
    model: pm.Model,
    idata: xr.DataTree,
    group: Any = None,
    *,
    response: Any = None,
    draws: int = 1_000,
    ax: Axes | None = None,
) -> Axes:
    """The probability that two groups share a cluster, with the groups ordered by effect."""
    view, posterior = opened(model, idata, draws)
    term = _term(view, group, response, "plot_clusters")
    count = len(term.levels)
    if term.labels is None:
        raise ValueError("Normal effects form no clusters. Fit the model with effects='dp'.")
    check_memory(4.0 * count**2, f"Pairing {count:,} groups", "Use plot_group_effects.")
    order = np.argsort(posterior[term.effects.name].values.mean((0, 1)))
    labels = group_labels(posterior, term).reshape(-1, count)[:, order]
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
