"""Cross-validated scores against the number of knots."""

import pandas as pd

from bnpreg.plots.canvas import Axes, label, legend, single

COUNTS = ("surface_knots", "additive_knots", "knots")
SCORES = {"lpds": "LPDS", "joint_lpds": "joint LPDS", "elpd": "elpd ± se"}


def plot_lpds(
    scores: pd.DataFrame, x: str | None = None, *, score: str = "lpds", ax: Axes | None = None
) -> Axes:
    """A table from `cross_validate_knots`: its `score` against the count `x`. Higher is better.

    `score` is "lpds", "joint_lpds" or "elpd". Each setting of the other options has its own line.
    """
    if score not in SCORES:
        raise ValueError(f"score={score!r} is unknown; choose from {list(SCORES)}.")
    columns = list(scores.columns) if isinstance(scores, pd.DataFrame) else []
    counts = [name for name in COUNTS if name in columns]
    if not counts or score not in columns:
        raise ValueError(
            f"plot_lpds takes the table from cross_validate_knots, with the column {score!r} and "
            f"one of {list(COUNTS)}."
        )
    x = x or max(counts, key=lambda name: scores[name].nunique())
    if x not in counts:
        raise ValueError(f"x={x!r} is not a count in the table; choose from {counts}.")
    others = [name for name in (*counts, "free_knots") if name in columns and name != x]
    ax, ordered = single(ax), scores.sort_values(x)
    for setting, line in ordered.groupby(others, dropna=False) if others else [((), ordered)]:
        name = ", ".join(
            ("free" if value else "fixed") + " knots"
            if option == "free_knots"
            else f"{value} {option.replace('_', ' ')}"
            for option, value in zip(others, setting, strict=True)
        )
        style = "o-" if "free_knots" not in line or line["free_knots"].all() else "s--"
        errors = line["se"] if score == "elpd" else None
        ax.errorbar(line[x], line[score], errors, fmt=style, markersize=4, capsize=2, label=name)
    if others:
        legend(ax)
    ax.locator_params(axis="x", integer=True)
    return label(ax, x.replace("_", " "), SCORES[score])
