"""A quick fit, which tells how strong the signal is, and whether the noise is symmetric."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp, softmax
from scipy.stats import rankdata

from bnpreg.models.terms.pilot import ROWS, index_metric, pilot_direction, whitener

MOST_WAVES, ROUNDS = 120, 25
LEVELS = np.linspace(0.05, 0.95, 10)  # of half the link's knots
WIDTH = 2.5  # of the weights, in median absolute residuals
CHANCE = 3.0  # standard errors
IMMATERIAL = 0.02  # of the outcome's sd, or of an exponential's mean


class Rows(NamedTuple):
    """Standardised covariates, groups' codes, and -1 at the outcome's floor or 1 at its ceiling."""

    x: np.ndarray
    codes: Sequence[np.ndarray]
    side: np.ndarray


def _waves(x: np.ndarray, count: int) -> np.ndarray:
    ranks, orders = (rankdata(x, axis=0) - 0.5) / len(x), np.arange(1, count + 1)
    return (np.cos(np.pi * ranks[..., None] * orders) / orders).reshape(len(x), -1)


def _basis(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A linear and an additive part, and a link of the pilot index."""
    if not x.shape[1]:
        return x
    A = whitener(index_metric(x := x - x.mean(0)))
    u = x @ A @ pilot_direction(x, A, y, np.random.default_rng(0))
    u = (u - u.mean()) / (u.std() or 1.0)
    knots = np.append(np.quantile(u, LEVELS), np.linspace(u.min(), u.max(), len(LEVELS)))
    X = np.hstack([x, _waves(x, min(MOST_WAVES // x.shape[1], 6)), np.abs(u[:, None] - knots)])
    return X - X.mean(0)


def _shares(U: np.ndarray, squares: np.ndarray, y: np.ndarray) -> np.ndarray:
    """What ridge regression keeps of each component, by generalised cross-validation."""
    along, shares = U.T @ y, squares / (squares + np.logspace(-2, 4, 13)[:, None])
    errors = y @ y - (shares * (2 - shares)) @ along**2
    return shares[np.argmin(errors / np.maximum(len(y) - 1 - 1.4 * shares.sum(1), 1e-9) ** 2)]


def _weights(errors: np.ndarray) -> np.ndarray:
    """Those of a Cauchy likelihood, whose fit is near that of DP or Student noise."""
    return 1 / (1 + (errors / (WIDTH * np.median(np.abs(errors)) + 1e-12)) ** 2)


def _fit(rows: Rows, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A robust backfit's residuals, and y less the groups' effects, both in y's sds.

    A censored row's residual is a normal draw beyond its limit.
    """
    rng = np.random.default_rng(0)
    some = np.sort(rng.permutation(len(y))[:ROWS])
    y, side = (y[some] - y.mean()) / y.std(), rows.side[some]
    codes = [own[some] for own in rows.codes]
    U, singular, _ = np.linalg.svd(_basis(rows.x[some], y), full_matrices=False)
    working, effects = y, np.zeros((len(codes), len(y)))
    for _ in range(ROUNDS):
        rest = working - effects.sum(0)
        rest -= rest.mean()
        left = rest - U @ (_shares(U, singular**2, rest) * (U.T @ rest))
        for own, effect in zip(codes, effects, strict=True):
            left += effect
            effect[:] = (np.bincount(own, left) / (np.bincount(own) + 1))[own]
            left -= effect
        mean = working - left
        sd = (y - mean)[side == 0].std() + 1e-12
        depth = log_ndtr(side * (mean - y) / sd) - rng.exponential(size=len(y))
        errors = np.where(side, -side * sd * ndtri_exp(depth), y - mean)
        working = mean + _weights(errors) * errors
    return errors, y - effects.sum(0)


def lopsidedness(rows: Rows, y: np.ndarray) -> float:
    """Those residuals' mean over their sd, or 0 if that mean is slight or could be chance."""
    errors = _fit(rows, y)[0]
    weights = _weights(errors)
    influence = errors * (1 - weights / np.mean(weights * (2 * weights - 1)))
    least = max(CHANCE * influence.std() / len(errors) ** 0.5, IMMATERIAL)
    return float(errors.mean() / errors.std()) if abs(errors.mean()) > least else 0.0


def misses_exponential(rows: Rows, y: np.ndarray) -> bool:
    """Whether normal noise would give exp(y) a mean that is clearly not its own."""
    errors = y.std() * _fit(rows, y)[0]
    errors -= errors.mean()
    shares = softmax(errors) * len(errors)
    gap = logsumexp(errors) - np.log(len(errors)) - errors.var() / 2
    influence = shares - errors - errors**2 / 2
    return bool(abs(gap) > max(CHANCE * influence.std() / len(errors) ** 0.5, IMMATERIAL))


def signal_to_noise(x: np.ndarray, codes: Sequence[np.ndarray], y: np.ndarray) -> float:
    """The variance that the pilot explains by x, over what it leaves.

    That is at least the variance of rounding, so classes that it separates do not count as exact.
    """
    if not y.std():
        return 0.0
    errors, within = _fit(Rows(x, codes, np.zeros(len(y))), y)
    rounding = (np.median(np.diff(np.unique(y))) / y.std()) ** 2 / 12
    return max(within.var() / (max(errors.var(), rounding) + 1e-9) - 1, 0.0)
