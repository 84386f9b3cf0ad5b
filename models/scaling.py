"""Scales that a long tail does not set, and what becomes of values far from the training rows."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bnpreg.models.constants import resolve, shared

BEND = 3.0  # bulk sds from the centre, past which a long tail is read on a log scale
NEVER = 1e100  # a bend that no value reaches
CLIP = 4.0  # robust sds from the median, where the bulk ends ...
TAIL = 0.1  # ... unless more than this share of the rows lies beyond
NARROWEST = 1e-4  # of the sd; a narrower bulk is a tie
# A tail is long if it inflates the sd by this factor, or reaches this many of the bulk's sds.
INFLATION, REACH = 1.5, 12.0


def robust_sd(values: np.ndarray) -> float:
    """The scaled median distance from the median. Ties with it are left out, so it is not zero."""
    distances = np.abs(values - np.median(values))
    return 1.4826 * float(np.median(distances[distances > 0])) if distances.any() else 0.0


def winsorised(values: np.ndarray) -> np.ndarray:
    """The values, with those beyond the bulk moved to its ends. A second clump is no tail."""
    (low, middle, high), width = (
        np.quantile(values, [TAIL, 0.5, 1 - TAIL]),
        CLIP * robust_sd(values),
    )
    return values.clip(min(middle - width, low), max(middle + width, high))


def _bulk(values: np.ndarray) -> tuple[float, float, bool]:
    mean, sd, inner = values.mean(), values.std(), winsorised(values)
    long = sd > INFLATION * inner.std() or np.abs(values - mean).max() > REACH * inner.std()
    return (
        (inner.mean(), max(inner.std(), NARROWEST * sd), True) if long and sd else (mean, sd, False)
    )


def bulk(x: np.ndarray) -> np.ndarray:
    """A vector's or each column's mean, sd, and whether it has a long tail, which both omit."""
    return np.array(_bulk(x) if x.ndim == 1 else [_bulk(c) for c in x.T]).T.reshape(3, *x.shape[1:])


def compress(z: Any, bend: Any, xp: Any = pt) -> Any:
    """z within `bend` of zero, continued smoothly on a log scale; `xp` is pytensor or numpy."""
    size = xp.maximum(abs(z), bend)
    return z * (bend / size) * (1 + xp.log(size / bend))


def decompress(w: Any, bend: Any, xp: Any = pt) -> Any:
    size = xp.maximum(abs(w), bend)
    return w * (bend / size) * xp.exp(size / bend - 1)


class KnotAxes(NamedTuple):
    """The scale on which knots lie along each standardised covariate: its own, or its bulk's."""

    centre: np.ndarray
    unit: np.ndarray
    bend: np.ndarray

    def _constants(self, xp: Any) -> list[Any]:
        return list(self) if xp is np else [shared(values) for values in self]

    def place(self, z: Any, xp: Any = pt) -> Any:
        """Positions on this scale. The covariates are on the last axis."""
        centre, unit, bend = self._constants(xp)
        return compress((z - centre) / unit, bend, xp) if (self.bend < NEVER).any() else z

    def standardised(self, positions: Any, xp: Any = pt) -> Any:
        """The inverse of `place`."""
        centre, unit, bend = self._constants(xp)
        bent = (self.bend < NEVER).any()
        return centre + unit * decompress(positions, bend, xp) if bent else positions


def knot_axes(name: str, z: np.ndarray) -> KnotAxes:
    def measure() -> np.ndarray:
        centre, sd, long = bulk(z)
        return np.where(long, [centre, sd, BEND * long], np.array([[0], [1], [NEVER]]))

    return KnotAxes(*resolve(f"{name}_axes", measure))


def _range(x: np.ndarray) -> list[np.ndarray]:
    """Each column's ends, and how far it may go beyond each."""
    low, middle, high = np.quantile(x, [0, 0.5, 1], axis=0)
    least = np.array([robust_sd(column) for column in x.T])
    return [low, high, np.maximum(middle - low, least), np.maximum(high - middle, least)]


def levelled(name: str, x: TensorVariable, values: np.ndarray) -> TensorVariable:
    """Each column, which beyond its training `values` levels off at twice their reach.

    It is for functions that would otherwise grow faster than a straight line, far from any data.
    """
    low, high, below, above = map(shared, resolve(f"{name}_range", lambda: _range(values)))
    inside = pt.minimum(pt.maximum(x, low), high)
    beyond = (x - inside) / (room := pt.where(x < low, below, above))
    beyond = pt.minimum(pt.maximum(beyond, -1e8), 1e8)
    return inside + room * beyond / pt.sqrt(1 + beyond * beyond)
