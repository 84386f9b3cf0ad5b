"""Group effects, and which groups share one."""

from typing import Any

import numpy as np
import xarray as xr

from bnpreg.evaluation import builder_model, effect_names
from bnpreg.intervals import PROB, interval
from bnpreg.models.data.schema import Grouping
from bnpreg.models.limits import check_memory
from bnpreg.models.spec import Regression
from bnpreg.plots.canvas import GREY, Axes, label, name_ticks, single, whiskers
from bnpreg.plots.reading import position
from bnpreg.provenance import posterior_of


def _grouping(model: Regression, group: Any, response: Any, caller: str) -> tuple[Grouping, str]:
    """The chosen grouping, and the prefix of its variables for the chosen response."""
    schema = builder_model(model, caller).spec.schema
    if not schema.groups:
        raise ValueError(f"{caller} needs group effects. Fit the model with group=.")
    at = position("group", group, tuple(grouping.name for grouping in schema.groups))
    j = position("response", response, schema.responses)
    return schema.groups[at], effect_names(model, at)[j]


def plot_group_effects(
    model: Regression,
    idata: xr.DataTree,
    group: Any = None,
    *,
    response: Any = None,
    prob: float = PROB,
    ax: Axes | None = None,
) -> Axes:
    """Each group's effect in rising order, about their mean, which the intercept takes up."""
    grouping, name = _grouping(model, group, response, "plot_group_effects")
    effects = posterior_of(model, idata)[f"{name}_effect"].values
    summary = interval(effects - effects.mean(-1, keepdims=True), prob).sort_values("mean")
    count, schema = len(summary), model.spec.schema
    ax = single(ax, (float(np.clip(0.1 * count, 6.4, 13)), 4.0))
    ax.axhline(0, color=GREY, linewidth=0.8)
    whiskers(ax, range(count), summary)
    ax.set_xlim(-1, count)
    name_ticks(ax, "x", (grouping.levels[k] for k in summary.index))
    scale = f"{schema.family.scale} ".lstrip()
    outcome = schema.responses[position("response", response, schema.responses)]
    return label(ax, grouping.name, f"effect on {scale}{outcome}")


def plot_clusters(
    model: Regression,
    idata: xr.DataTree,
    group: Any = None,
    *,
    response: Any = None,
    draws: int = 1_000,
    ax: Axes | None = None,
) -> Axes:
    """The probability that two groups share a cluster, with the groups ordered by effect."""
    grouping, name = _grouping(model, group, response, "plot_clusters")
    posterior, count = posterior_of(model, idata, draws), len(grouping.levels)
    if f"{name}_label" not in posterior:
        raise ValueError("Normal effects form no clusters. Fit the model with effects='dp'.")
    check_memory(4.0 * count**2, f"Pairing {count:,} groups", "Use plot_group_effects.")
    order = np.argsort(posterior[f"{name}_effect"].values.mean((0, 1)))
    labels = posterior[f"{name}_label"].values.reshape(-1, count)[:, order]
    together = np.zeros((count, count))
    for atom in np.unique(labels):
        members = (labels == atom).astype(np.float32)
        together += members.T @ members

    side = float(np.clip(0.1 * count, 4.8, 10))
    ax = single(ax, (1.1 * side + 1.2, side))
    image = ax.imshow(together / len(labels), cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, fraction=0.04, label="probability of sharing a cluster")
    for along in "xy":
        name_ticks(ax, along, (grouping.levels[k] for k in order))
    return label(ax, grouping.name, grouping.name)
