"""Axes, labels and intervals in one style."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import matplotlib.axes

type Axes = matplotlib.axes.Axes

INK, ACCENT, GREY = "#1f5c99", "#d1620f", "0.55"
# Column names and labels are the user's text, never TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
PANEL = 3.0, 2.4


def panels(axes: Any, count: int, size: tuple[float, float] = PANEL, **shared: Any) -> np.ndarray:
    """The user's axes as a flat array, or a new grid of `count` panels of this size."""
    if axes is not None:
        if np.size(axes) < count:
            raise ValueError(f"This plot needs {count} axes, but was given {np.size(axes)}.")
        return np.ravel(axes)[:count]
    import matplotlib.pyplot as plt  # slow to import, and it chooses a backend

    columns = count if count <= 3 else int(np.ceil(np.sqrt(count)))
    rows = -(-count // columns)
    whole = size[0] * columns, size[1] * rows
    _, grid = plt.subplots(
        rows, columns, figsize=whole, layout="constrained", squeeze=False, **shared
    )
    for spare in grid.flat[count:]:
        spare.remove()
    for ax in grid.flat[:count]:
        ax.spines[["top", "right"]].set_visible(False)
    return grid.ravel()[:count]


def single(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    return panels(ax, 1, size)[0]


def label(ax: Axes, x: str = "", y: str = "") -> Axes:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    return ax


def legend(ax: Axes) -> None:
    for text in ax.legend(frameon=False, fontsize="small").get_texts():
        text.set(**PLAIN)


def name_ticks(ax: Axes, along: str, names: Iterable[Any]) -> None:
    """Name positions 0, 1, ... of the "x" or "y" axis, shrinking and then thinning to fit."""
    texts, box = list(map(str, names)), ax.get_window_extent()
    room = (box.width if along == "x" else box.height) * 72 / ax.figure.dpi / len(texts)  # points
    size = float(np.clip(0.9 * room, 5, 10))
    every = int(np.ceil(size / room))
    turned = along == "x" and 0.6 * size * max(map(len, texts)) > room
    (ax.xaxis if along == "x" else ax.yaxis).set_ticks(
        range(0, len(texts), every), texts[::every], fontsize=size, rotation=90 * turned, **PLAIN
    )


def band(ax: Axes, x: Any, summary: pd.DataFrame, prob: float) -> None:
    name = f"{100 * prob:g}% interval"
    ax.plot(x, summary["mean"], color=INK, label="posterior mean", zorder=3)
    ends = summary["lower"], summary["upper"]
    ax.fill_between(x, *ends, color=INK, alpha=0.25, linewidth=0, label=name, zorder=2)


def whiskers(ax: Axes, x: Any, summary: pd.DataFrame) -> None:
    width, alpha, size = (2, 0.5, 4) if len(summary) <= 150 else (1, 0.2, 2.5)
    ax.vlines(x, summary["lower"], summary["upper"], color=INK, alpha=alpha, linewidth=width)
    ax.plot(x, summary["mean"], "o", color=INK, markersize=size)


def forest(ax: Axes | None, names: Iterable[Any], summary: pd.DataFrame, title: str) -> Axes:
    """One interval a line, from the top down."""
    count = len(summary)
    ax = single(ax, (6.4, min(1.2 + 0.24 * count, 14)))
    ax.hlines(range(count), summary["lower"], summary["upper"], color=INK, alpha=0.5, lw=2)
    ax.plot(summary["mean"], range(count), "o", color=INK, markersize=4)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_ylim(count - 0.5, -0.5)
    name_ticks(ax, "y", names)
    return label(ax, title)


def dots(ax: Axes, x: Any, y: Any, name: str = "data", color: str = GREY) -> None:
    size, alpha = (10, 0.6) if len(x) <= 500 else (5, 0.4)
    ax.scatter(x, y, s=size, color=color, alpha=alpha, linewidths=0, label=name)
