"""Outcomes y whose transform h(y) is the latent response. Their densities include h's slope.

`limits` starts with a floor and a ceiling, in y's units.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bnpreg.models.dirichlet import flat
from bnpreg.models.families.outcomes import (
    FAR,
    HALF_LOG_2PI,
    ContinuousRV,
    Latent,
    cdf,
    excess,
    exponential_area,
)

POINTS, WEIGHTS = np.polynomial.legendre.leggauss(32)
REACH = 7.0  # sds of an atom, over which a mean is integrated
TINY = 1e-300


class TransformedRV(ContinuousRV):
    @staticmethod
    def forward(y: Any, limits: Any, xp: Any = pt) -> tuple[Any, Any, Any]:
        """h just below y, its jump at y, and its log slope, which is -inf outside its domain."""
        raise NotImplementedError

    @staticmethod
    def backward(latent: Any, limits: Any) -> TensorVariable:
        raise NotImplementedError

    @classmethod
    def observe(cls, latent: Any, limits: Any) -> TensorVariable:  # type: ignore[override]
        return pt.clip(cls.backward(latent, limits), limits[0], limits[1])

    @classmethod
    def bounds(cls, y: Any, limits: Any, xp: Any = pt) -> tuple[Any, Any]:  # type: ignore[override]
        h, jump, _ = cls.forward(y, limits, xp)
        return xp.where(y <= limits[0], -FAR, h), xp.where(y >= limits[1], FAR, h + jump)

    @classmethod
    def logp(cls, value: Any, z: Latent) -> TensorVariable:
        limits = flat(z.limits)
        (h, _, log_slope), (lower, upper) = cls.forward(value, limits), cls.bounds(value, limits)
        density = pt.where(lower < upper, z.log_mass(lower, upper), z.log_density(h) + log_slope)
        return pt.where((value < limits[0]) | (value > limits[1]), -np.inf, density)

    @classmethod
    def threshold(cls, y: Any, limits: Any, xp: Any = pt) -> Any:
        h, jump, _ = cls.forward(y, limits, xp)
        return xp.where(y < limits[0], -FAR, xp.where(y >= limits[1], FAR, h + jump))

    @classmethod
    def expected(cls, z: Latent) -> TensorVariable:
        return cls.clipped_mean(z, flat(z.limits)[0], flat(z.limits)[1])

    @classmethod
    def clipped_mean(cls, z: Latent, floor: Any, ceiling: Any) -> TensorVariable:
        """By Gauss-Legendre quadrature between the floor and the ceiling."""
        (weights, mean, sd), limits = z.heavy(), flat(z.limits)
        ends = floor[..., None], ceiling[..., None]
        low, high = (pt.clip((cls.forward(e, limits)[0] - mean) / sd, -REACH, REACH) for e in ends)
        t = ((low + high) / 2)[..., None] + ((high - low) / 2)[..., None] * POINTS
        y = cls.backward(mean[..., None] + sd[..., None] * t, limits)
        inside = (y * pt.exp(-(t**2) / 2 - HALF_LOG_2PI) * WEIGHTS).sum(-1) * (high - low) / 2
        below, above = (pt.clip(cls.backward(mean + sd * t, limits), *ends) for t in (low, high))
        return (inside + below * cdf(low) + above * cdf(-high)) @ weights


class LogRV(TransformedRV):
    """h is the log up to `limits[2]`, and then its tangent, which keeps the mean finite."""

    name = "log"

    @staticmethod
    def forward(y: Any, limits: Any, xp: Any = pt) -> tuple[Any, Any, Any]:
        log = xp.log(xp.clip(y, TINY, limits[2]))
        return log + xp.maximum(y / limits[2] - 1, 0), 0.0, xp.where(y > 0, -log, -np.inf)

    @staticmethod
    def backward(latent: Any, limits: Any) -> TensorVariable:
        bend = pt.log(limits[2])
        return pt.exp(pt.clip(latent, np.log(TINY), bend)) * (1 + pt.maximum(latent - bend, 0))

    @classmethod
    def clipped_mean(cls, z: Latent, floor: Any, ceiling: Any) -> TensorVariable:
        """The floor, and the area under the survival curve from there to the ceiling."""
        (weights, mean, sd), limits = z.heavy(), flat(z.limits)
        bend, floor = pt.log(limits[2]), pt.maximum(floor, 0)

        def area(end: Any) -> TensorVariable:
            h = cls.forward(end[..., None], limits)[0]
            beyond = limits[2] * excess(mean, sd, pt.maximum(h, bend))
            return exponential_area(mean, sd, pt.minimum(h, bend)) - beyond

        return floor + (area(ceiling) - area(floor)) @ weights


class LogitRV(TransformedRV):
    name = "logit"

    @staticmethod
    def forward(y: Any, limits: Any, xp: Any = pt) -> tuple[Any, Any, Any]:
        log, other = xp.log(xp.maximum(y, TINY)), xp.log(xp.maximum(1 - y, TINY))
        return log - other, 0.0, xp.where((y > 0) & (y < 1), -log - other, -np.inf)

    @staticmethod
    def backward(latent: Any, limits: Any) -> TensorVariable:
        return pt.sigmoid(pt.clip(latent, np.log(TINY), 36.0))  # which stays below 1


def _halves(limits: Any) -> tuple[Any, Any]:
    middle = 1 + limits.shape[0] // 2
    return limits[2:middle], limits[middle:]


class WarpedRV(TransformedRV):
    """The rest of `limits` is nodes and h at each. h is straight between and beyond them."""

    name = "transformed"

    @staticmethod
    def forward(y: Any, limits: Any, xp: Any = pt) -> tuple[Any, Any, Any]:
        nodes, heights = _halves(limits)
        left, right = (y[..., None] > nodes[1:-1]).sum(-1), (y[..., None] >= nodes[1:-1]).sum(-1)
        rises, runs = heights[1:] - heights[:-1], nodes[1:] - nodes[:-1]
        slopes = rises / xp.where(runs > 0, runs, 1.0)
        h = heights[left] + (y - nodes[left]) * slopes[left]
        return h, (right - left > 1) * rises[right - 1], xp.log(slopes)[left]

    @staticmethod
    def backward(latent: Any, limits: Any) -> TensorVariable:
        nodes, heights = _halves(limits)
        cell = (latent[..., None] > heights[1:-1]).sum(-1)
        slopes = (nodes[1:] - nodes[:-1]) / (heights[1:] - heights[:-1])
        return nodes[cell] + (latent - heights[cell]) * slopes[cell]

    @classmethod
    def expected(cls, z: Latent) -> TensorVariable:
        """The inverse is a sum of hinges, each of whose means has a closed form.

        A floor or a ceiling is an end node, beyond which the inverse is flat.
        """
        (weights, mean, sd), limits = z.heavy(), flat(z.limits)
        nodes, heights = _halves(limits)
        slopes = (nodes[1:] - nodes[:-1]) / (heights[1:] - heights[:-1])
        first, last = slopes[:1] * (limits[0] < nodes[0]), slopes[-1:] * (limits[1] > nodes[-1])
        slopes = pt.concatenate([first, slopes, last])
        hinges = excess(mean[..., None], sd[..., None], heights) * (slopes[1:] - slopes[:-1])
        return (nodes[0] + first[0] * (mean - heights[0]) + hinges.sum(-1)) @ weights
