"""Row likelihoods that are not Gaussian, with no latent variable.

Calling one fills in each row's log likelihood, up to a constant, and its slope by the row's mean.
Slopes only guide proposals, so above a ceiling they stay as they are at it, and lead back down.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erfcx

from bnpreg.custom_steps.kernels.arithmetic import exp, log
from bnpreg.custom_steps.kernels.jit import Array, leaf, leaf_density

PIVOT, DEGREE = 4.0, 17
NARROW = 1e-5  # sds; a narrower interval counts as an exact value
HALF_LOG_2PI = math.log(2 * math.pi) / 2


def _scaled_mills(t: Any) -> Any:
    x = PIVOT * (1 + t) / (1 - t)
    return (x + PIVOT) * math.sqrt(math.pi / 2) * erfcx(x / math.sqrt(2))


_SERIES: Any = np.polynomial.chebyshev.chebinterpolate(_scaled_mills, DEGREE)
MILLS = np.polynomial.chebyshev.cheb2poly(_SERIES)


@leaf
def _mills(x: float) -> float:
    """The normal's upper tail over its density, to 12 digits, for x >= 0."""
    inverse = 1 / (x + PIVOT)
    t, even, odd = (x - PIVOT) * inverse, 0.0, 0.0
    for j in range(DEGREE - 1, -1, -2):
        even, odd = even * (t * t) + MILLS[j], odd * (t * t) + MILLS[j + 1]
    return (even + t * odd) * inverse


@leaf
def interval(low: float, high: float, closed: bool) -> tuple[float, float]:
    """A standard normal's log mass in (low, high), and its mean there.

    Unless `closed`, the end that is further from zero is taken to be infinite.
    """
    near, far = min(high, -low), max(high, -low)
    ratio = exp((near - far) * (near + far) / 2) if closed else 0.0
    beyond = ratio * _mills(far) if closed else 0.0
    log_height, tail = -near * near / 2 - HALF_LOG_2PI, _mills(abs(near))
    height = exp(log_height) if near > 0 else 1.0
    mass = 1 - height * (tail + beyond) if near > 0 else tail - beyond
    mean = height * (1 - ratio) / mass
    return log(mass) + (0.0 if near > 0 else log_height), mean if high > -low else -mean


@leaf
def _intervals(rows: Any, mean: Array, logs: Array, slopes: Array, closed: bool) -> None:
    lower, upper, root = rows.lower, rows.upper, rows.root
    for i in range(len(mean)):
        low, high = (lower[i] - mean[i]) * root[i], (upper[i] - mean[i]) * root[i]
        mass, slope = interval(low, high, closed)
        middle, narrow = (low + high) / 2, (upper[i] - lower[i]) * root[i] < NARROW
        logs[i] = -middle * middle / 2 if narrow else mass
        slopes[i] = root[i] * (middle if narrow else slope)


class Intervals(NamedTuple):
    """A normal response with sd 1 / root lies between `lower` and `upper`."""

    lower: Array
    upper: Array
    root: Array
    closed: bool  # whether any interval has two finite ends

    def __call__(self, x: tuple[Array, Array, Array]) -> None:
        if self.closed:
            _intervals(self, x[0], x[1], x[2], True)
        else:
            _intervals(self, x[0], x[1], x[2], False)


class Logits(NamedTuple):
    """exp(y psi) / (1 + exp(psi))^trials, where psi = min(mean, ceiling) - offset."""

    y: Array
    trials: Array
    offset: Array
    ceiling: Array

    def __call__(self, x: tuple[Array, Array, Array]) -> None:
        (mean, logs, slopes), y, trials, offset = x, self.y, self.trials, self.offset
        ceiling = self.ceiling
        for i in range(len(mean)):
            psi = min(mean[i], ceiling[i]) - offset[i]
            odds = exp(-abs(psi))
            logs[i] = y[i] * psi - trials[i] * (max(psi, 0.0) + log(1 + odds))
            slopes[i] = y[i] - trials[i] * (1.0 if psi > 0 else odds) / (1 + odds)


class Rates(NamedTuple):
    """Poisson counts, whose log rate is min(mean, ceiling)."""

    y: Array
    ceiling: Array

    def __call__(self, x: tuple[Array, Array, Array]) -> None:
        (mean, logs, slopes), y, ceiling = x, self.y, self.ceiling
        for i in range(len(mean)):
            log_rate = min(mean[i], ceiling[i])
            rate = exp(min(log_rate, 300.0))
            logs[i], slopes[i] = y[i] * log_rate - rate, y[i] - rate


class Variances(NamedTuple):
    """For a bounded log variance h, errors * exp(-h / 2) is Normal(location, 1 / precision)."""

    errors: Array  # with several responses, their Mahalanobis lengths
    location: Array
    precision: Array
    dimension: float
    limit: float

    def __call__(self, x: tuple[Array, Array, Array]) -> None:
        (mean, logs, slopes), (errors, location, precision, dimension, limit) = x, self
        for i in range(len(mean)):
            h = min(max(mean[i], -limit), limit)
            error = errors[i] * exp(min(-h / 2, 150.0))
            pull = precision[i] * (error - location[i])
            logs[i] = -(pull * (error - location[i]) + dimension * h) / 2
            slopes[i] = (pull * error - dimension) / 2


@leaf
def measure(rows: Any, mean: Array, logs: Array, slopes: Array) -> float:
    """Fill in `logs` and `slopes` for any of these families, and return the log likelihood."""
    leaf_density(rows, (mean, logs, slopes))
    total = 0.0
    for i in range(len(logs)):
        total += logs[i]
    return total
