"""The learned transform h of an outcome: straight between nodes, with a smooth log slope.

A spike of ties is two nodes at one value, between which h jumps. Its rows then say only that the
latent response lies within the jump, so that the spike has a probability and no density.
"""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

MOST_CELLS, ROWS_A_CELL = 30, 10
ORDERS = 8  # cosines in the log slope
HEAP_SHARE, HEAP_ROWS = 0.1, 8  # a heap has this share of the rows, and this many
SPIKE_HEIGHT = 4  # a spike is a heap of this many times either neighbour's rows


def least_heap(rows: int) -> float:
    return max(HEAP_SHARE * rows, HEAP_ROWS)


def spikes(y: np.ndarray) -> np.ndarray:
    values, counts = np.unique(y, return_counts=True)
    beside = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    return values[(counts >= least_heap(len(y))) & (counts >= SPIKE_HEIGHT * beside)]


def landmarks_of(y: np.ndarray) -> np.ndarray:
    """The least value, the greatest, and then any spikes."""
    return np.array([y.min(), y.max(), *spikes(y)])


def normal_scores(y: np.ndarray) -> np.ndarray:
    """With y's own mean and sd."""
    scores = ndtri((rankdata(y) - 0.5) / len(y))
    return y.mean() + y.std() * (scores - scores.mean()) / (scores.std() or 1.0)


def nodes_of(y: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """The ends of the range, each jump twice, and quantiles that reach well into the tails.

    Those lie between values, so that no heap of ties is at a bend.
    """
    values, counts = np.unique(y, return_counts=True)
    cells = int(np.clip(len(y) // ROWS_A_CELL, 2, MOST_CELLS))
    scores = np.linspace(-1, 1, 201) * ndtri(1 - max(0.5 / len(y), 1e-4))
    levels = np.interp(
        np.linspace(-2, 2, cells + 1), scores / scores[-1] + 2 * ndtr(scores) - 1, ndtr(scores)
    )
    wanted = np.clip(levels[1:-1] * len(y), 3, len(y) - 3)
    below = np.unique(np.searchsorted(np.cumsum(counts), wanted).clip(0, len(values) - 2))
    middles = (values[below] + values[below + 1]) / 2
    return np.sort(np.concatenate([np.unique([values[0], *middles, values[-1]]), jumps, jumps]))


class Warp(NamedTuple):
    """All that defines h beside its coefficients."""

    nodes: Any
    widths: Any  # h's rise over each cell, where the coefficients are zero
    basis: Any  # cells by coefficients, of the log of a factor on that rise
    masses: Any  # of the nodes in h's location, ...
    weights: Any  # ... and of the cells' rises in its spread; the tails have next to none
    units: Any  # that location and spread, as the outcome's normal scores have them

    def heights(self, coefficients: Any, xp: Any = pt) -> Any:
        rises = self.widths * xp.exp(self.basis @ coefficients)
        heights = xp.concatenate([np.zeros(1), xp.cumsum(rises)])
        gaps = heights - self.masses @ heights
        return self.units[0] + self.units[1] * gaps / (self.weights @ rises)


def warp_of(y: np.ndarray, nodes: np.ndarray) -> Warp:
    widths, jumps = np.diff(nodes), np.diff(nodes) == 0
    # The share of the rows below each node, which for a jump's top or a floor includes its own.
    left, right = (np.searchsorted(np.sort(y), nodes, side) for side in ("left", "right"))
    levels = np.where(np.append(True, jumps), right, left).clip(0.5, len(y) - 0.5) / len(y)
    positions = (np.cumsum(~jumps) - 0.5) / (~jumps).sum()
    orders = np.arange(1, min(ORDERS, max((~jumps).sum() - 1, 1)) + 1)
    smooth = np.cos(np.pi * positions[:, None] * orders) * orders**-1.5
    scores, bulk = y.mean() + y.std() * ndtri(levels), (levels * (1 - levels)) ** 2
    widths[jumps] = np.diff(scores)[jumps]
    basis = np.hstack([smooth, 2.0 * np.eye(len(widths))[:, jumps]])
    masses, weights = bulk / bulk.sum(), bulk[1:] + bulk[:-1]
    units = np.array([masses @ scores, weights @ np.diff(scores)])
    return Warp(nodes, widths, basis, masses, weights, units)


class WarpLimits(SymbolicOp):
    """A floor and a ceiling, then the nodes, then h at each."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        ends, coefficients, *rest = inputs
        return [pt.concatenate([ends, rest[0], Warp(*rest).heights(coefficients)])]
