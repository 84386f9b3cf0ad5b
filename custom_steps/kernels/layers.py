"""Row likelihoods under weights, extra zeros and delayed entry, called as those in `families`."""

from typing import Any, NamedTuple

from bnpreg.custom_steps.kernels.arithmetic import exp, log
from bnpreg.custom_steps.kernels.families import HALF_LOG_2PI, NARROW, interval
from bnpreg.custom_steps.kernels.jit import Array, leaf, leaf_density

NEVER = -1e100  # the log of no chance at all
REACH = 1e6  # sds, past which an end counts as open


@leaf
def _either(a: float, b: float) -> tuple[float, float]:
    """log(exp(a) + exp(b)), and the share of exp(a) in that."""
    ratio = exp(-abs(a - b))
    return max(a, b) + log(1 + ratio), (1.0 if a > b else ratio) / (1 + ratio)


class Adjusted(NamedTuple):
    """Another likelihood plus exp(odds), to a power. Where that adds, it must be normalised."""

    rows: Any
    odds: Array  # of an extra zero, in the rows that are zero
    power: Array

    def __call__(self, x: tuple[Array, Array, Array]) -> None:
        (_, logs, slopes), odds, power = x, self.odds, self.power
        leaf_density(self.rows, x)
        for i in range(len(logs)):
            total, share = _either(logs[i], odds[i])
            logs[i], slopes[i] = power[i] * total, power[i] * share * slopes[i]


class ExtraZeros(NamedTuple):
    """Of their log odds. `rest` is the log chance that the other part gives a row its value."""

    zero: Array
    rest: Array
    power: Array

    def __call__(self, x: tuple[Array, Array, Array]) -> None:
        (odds, logs, slopes), (zero, rest, power) = x, self
        for i in range(len(odds)):
            (total, extra), (both, chance) = _either(odds[i], rest[i]), _either(odds[i], 0.0)
            logs[i] = power[i] * (zero[i] * total - both)
            slopes[i] = power[i] * (zero[i] * extra - chance)


class Mixed(NamedTuple):
    """A response lies between `lower` and `upper`, given that it exceeds `entry`. Its error, times
    `root` and exp(-log_variance / 2), is a mixture of normals, whose labels are summed out."""

    lower: Array
    upper: Array
    entry: Array  # empty if there is none
    mean: Array
    log_variance: Array
    limit: float  # of the log variance
    root: Array  # of one element
    atoms: Array  # rows of log weights, locations, and one over the sds
    scratch: Array  # three by rows
    by_variance: bool  # whether the argument stands for `log_variance`, and not for `mean`

    def __call__(self, x: tuple[Array, Array, Array]) -> None:
        (given, logs, slopes), limit = x, self.limit
        mean = self.mean if self.by_variance else given
        log_variance = given if self.by_variance else self.log_variance
        roots, entered, turns = self.scratch[0], self.scratch[1], self.scratch[2]
        for i in range(len(roots)):
            roots[i] = self.root[0] * exp(-min(max(log_variance[i], -limit), limit) / 2)
        _mix(self, mean, self.lower, self.upper, logs, slopes, True)
        if len(self.entry):
            _mix(self, mean, self.entry, self.entry, entered, turns, False)
            for i in range(len(logs)):
                logs[i], slopes[i] = logs[i] - entered[i], slopes[i] - turns[i]


@leaf
def _mix(
    rows: Any, mean: Array, lower: Array, upper: Array, logs: Array, slopes: Array, closed: bool
) -> None:
    """The log mass or density, and its slope. Unless `closed`, every upper end is open."""
    roots, by_variance = rows.scratch[0], rows.by_variance
    for k in range(rows.atoms.shape[1]):
        weight, location, inverse = rows.atoms[0, k], rows.atoms[1, k], rows.atoms[2, k]
        for i in range(len(mean)):
            root, width = roots[i] * inverse, upper[i] - lower[i]
            low = max((lower[i] - mean[i]) * root - location * inverse, -REACH)
            high = min((upper[i] - mean[i]) * root - location * inverse, REACH) if closed else REACH
            own, pull = interval(low, high, closed)
            spread = 0.0
            if by_variance:
                spread = low * exp(-low * low / 2 - HALF_LOG_2PI - own)
                spread -= high * exp(-high * high / 2 - HALF_LOG_2PI - own) if closed else 0.0
            if closed:
                narrow = width * root < NARROW
                density = log(root * (width if width > 0 else 1.0)) - low * low / 2 - HALF_LOG_2PI
                own, pull = density if narrow else own, low if narrow else pull
                spread = low * low - 1 if narrow else spread
            slope = (spread + pull * location * inverse) / 2 if by_variance else pull * root
            if k:
                logs[i], share = _either(own + weight, logs[i])
                slopes[i] += share * (slope - slopes[i])
            else:
                logs[i], slopes[i] = own + weight, slope


@leaf
def log_rising(x: float, count: float) -> tuple[float, float]:
    """log Gamma(x + count) - log Gamma(x), and its slope by x, by Stirling's series from x + 6."""
    total, slope = 0.0, 0.0
    for sign, start in ((1.0, x + count), (-1.0, x)):
        a, b, c = start * (start + 5), (start + 1) * (start + 4), (start + 2) * (start + 3)
        z, product = start + 6, a * b * c
        inverse, logarithm = 1 / z, log(z)
        square = inverse * inverse
        series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
        total += sign * ((z - 0.5) * logarithm + series - log(product))
        earlier = (2 * start + 5) * (a * b + b * c + a * c) / product
        slope += sign * (logarithm - inverse / 2 - square * (1 / 12 - square / 120) - earlier)
    return total - count, slope


class BetaLogits(NamedTuple):
    """A beta-binomial whose shapes sum to `total`, without its binomial coefficient."""

    y: Array
    trials: Array
    total: Array  # of one element
    offset: Array  # `log_rising` of the total and each row's trials

    def __call__(self, x: tuple[Array, Array, Array]) -> None:
        (mean, logs, slopes), (y, trials, _, offset), total = x, self, self.total[0]
        for i in range(len(mean)):
            odds = exp(min(max(mean[i], -300.0), 300.0))
            alpha, beta = total * odds / (1 + odds), total / (1 + odds)
            (up, rise), (down, fall) = log_rising(alpha, y[i]), log_rising(beta, trials[i] - y[i])
            logs[i], slopes[i] = up + down - offset[i], (rise - fall) * alpha * beta / total


@leaf
def set_total(rows: BetaLogits, total: float) -> None:
    trials, offset = rows.trials, rows.offset
    rows.total[0] = total
    for i in range(len(trials)):
        offset[i] = log_rising(total, trials[i])[0]


@leaf
def with_zeros(
    zero: Array, power: Array, hurdle: bool, odds: Array, logs: Array, slopes: Array
) -> float:
    """The log likelihood, from the other part's `logs`. `slopes` has that part's by its mean, and
    gains those by the log odds below them."""
    total, by_mean, by_odds = 0.0, slopes[0], slopes[1]
    for i in range(len(odds)):
        own = NEVER if hurdle and zero[i] else logs[i]
        either, share = _either(own, odds[i] if zero[i] else NEVER)
        both, chance = _either(odds[i], 0.0)
        total += power[i] * (either - both)
        by_mean[i], by_odds[i] = power[i] * share * by_mean[i], power[i] * (1 - share - chance)
    return total
