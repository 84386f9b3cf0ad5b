"""A smooth stand-in for a covariate's rank, on which neither skew nor a far value has any hold."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

STEPS = 16
RANGE_SHARE = 0.7  # of the unit interval, that follows the values and not their ranks


def _steps(column: np.ndarray) -> np.ndarray:
    """The middle, width and height of a step between each two distinct quantiles."""
    values, counts = np.unique(column, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / len(column)
    chosen = np.arange(len(values))
    if len(values) > STEPS + 1:
        levels = np.linspace(0, len(column), STEPS + 1)
        chosen = np.unique(np.searchsorted(np.cumsum(counts), levels))
    gaps, rises = np.diff(values[chosen]), np.diff(ranks[chosen])
    # A gap that one far value opens would otherwise take the whole of the range's share.
    lengths = np.minimum(gaps, 20 * np.median(gaps))
    heights = RANGE_SHARE * lengths / lengths.sum() + (1 - RANGE_SHARE) * rises / rises.sum()
    steps = np.array([values[chosen[:-1]] + lengths / 2, 0.7 * lengths, heights])
    below = values[chosen[1:]] <= np.median(column)
    steps[0] += below * (gaps - lengths)  # A shortened step lies next to the bulk.
    return np.hstack([steps, np.tile([[0], [1], [0]], STEPS - len(gaps))])


def rank_steps(x: np.ndarray) -> np.ndarray:
    """Middles, widths and heights, each by columns by steps."""
    return np.stack([_steps(column) for column in x.T], 1)


def smooth_ranks(x: Any, steps: Any, xp: Any = pt) -> Any:
    """Each column on (0, 1), level beyond its training range; `xp` is pytensor or numpy."""
    middles, widths, heights = steps
    return (1 + (xp.tanh((x[:, :, None] - middles) / widths) * heights).sum(-1)) / 2
