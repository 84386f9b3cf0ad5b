"""Coefficients with a normal prior, as a move that is not their term's own sees them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag


class PriorScale(NamedTuple):
    """A free factor on the prior sds of some coefficients, which are independent of the rest.

    `multiply(t)` multiplies it by exp(t), and returns the change in its log prior.
    """

    which: slice
    multiply: Callable[[float], float]


class Span(NamedTuple):
    """Columns by rows, the curvature and slope of their coefficients' log prior, and its shift."""

    columns: np.ndarray
    curvature: np.ndarray
    slope: np.ndarray
    shift: Callable[[np.ndarray], None]
    scales: Sequence[PriorScale] = ()


def joined(spans: Sequence[Span], rows: int) -> Span:
    """Several as one, without their scales."""
    if len(spans) == 1:
        return spans[0]
    columns = np.vstack([np.empty((0, rows)), *(span.columns for span in spans)])
    curvature = block_diag(np.empty((0, 0)), *(span.curvature for span in spans))
    slopes = [span.slope for span in spans]

    def shift(amounts: np.ndarray) -> None:
        parts = np.split(amounts, np.cumsum([*map(len, slopes)], dtype=int))
        for span, part in zip(spans, parts, strict=False):
            span.shift(part)

    return Span(columns, curvature, np.concatenate([[], *slopes]), shift)
