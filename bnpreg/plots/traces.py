"""Traces that run through the warm-up, if it was kept with `discard_tuned_samples=False`."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bnpreg.evaluation import chunks
from bnpreg.evaluator import completed
from bnpreg.plots.canvas import GREY, Axes, label, legend, panels, single
from bnpreg.provenance import posterior_of, thinned
from bnpreg.views import opened

ADAPTATION = {
    "sphere_concentration": "concentration of ω's proposal",
    "sphere_accept": "acceptance of ω",
    "knot_accept": "acceptance of knots",
    "newton_accept": "acceptance of Newton-t",
    "covariance_accept": "acceptance of Σ",
}
TARGET = 0.234
WINDOW = 50


def _phases(idata: xr.DataTree, group: str) -> list[tuple[xr.Dataset, int]]:
    """The warm-up and the sampling, each with its first iteration. Sampling starts at 0."""
    phases = [(idata[group].to_dataset(), 0)]
    if f"warmup_{group}" in idata and (warm := idata[f"warmup_{group}"]).sizes.get("draw"):
        phases.insert(0, (warm.to_dataset(), -warm.sizes["draw"]))
    return phases


def _draw(ax: Axes, iterations: np.ndarray, chains: np.ndarray, title: str) -> Axes:
    for number, chain in enumerate(chains):
        ax.plot(iterations, chain, linewidth=0.9, alpha=0.85, label=f"chain {number}")
    if iterations[0] < 0:
        ax.axvspan(iterations[0], 0, color="0.93", zorder=0, label="warm-up")
    return label(ax, "iteration", title)


def plot_log_likelihood(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    draws: int = 200,
    ax: Axes | None = None,
    var_name: str | None = None,
) -> Axes:
    """Each chain's log likelihood of the training rows, at about `draws` draws in each phase."""
    (view, _), iterations, totals = opened(model, idata, var_name=var_name), [], []
    effects = [term.effects for term in view.groups]
    for phase, start in _phases(idata, "posterior"):
        numbered = phase.assign_coords(draw=start + np.arange(phase.sizes["draw"]))
        some = thinned(numbered.transpose("chain", "draw", ...), draws)
        parts = chunks(view, completed(model, some, effects), view.table, ["log_density"])
        iterations.append(some["draw"].values)
        totals.append(sum(values.sum(-1) for _, [values] in parts))
    ax = _draw(single(ax), np.concatenate(iterations), np.hstack(totals), "log likelihood")
    legend(ax)
    return ax


def plot_adaptation(model: pm.Model, idata: xr.DataTree, *, axes: Any = None) -> np.ndarray:
    """How the papers' proposals tuned, with acceptance rates as means of the last 50 iterations."""
    posterior_of(model, idata)
    phases = _phases(idata, "sample_stats") if "sample_stats" in idata else []
    names = [n for n in ADAPTATION if phases and n in phases[0][0] and phases[0][0][n].count()]
    if not names:
        raise ValueError(
            "This trace has no statistics of the papers' proposals. Sample with "
            "step=paper_steps(model), and discard_tuned_samples=False to keep the warm-up."
        )
    axes = panels(axes, len(names), (4.6, 3.2))
    for ax, name in zip(axes, names, strict=True):
        values = xr.concat([phase[name] for phase, _ in phases], "draw")
        values = values.mean(set(values.dims) - {"chain", "draw"})  # over steps of one class
        if name.endswith("_accept"):
            values = values.rolling(draw=min(WINDOW, values.sizes["draw"]), min_periods=1).mean()
            ax.set_ylim(0, 1.02)
        else:
            ax.set_yscale("log")
        if name == "sphere_accept":
            ax.axhline(TARGET, color=GREY, linestyle="--", linewidth=1)
        _draw(ax, phases[0][1] + np.arange(values.sizes["draw"]), values.values, ADAPTATION[name])
    legend(axes[0])
    return axes
