"""Maximum likelihood for the usual regressions of times, costs and counts."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, stats
from scipy.special import log_expit

# Each takes y, the events, two linear predictors and a scale, and gives the rows' log densities.
type Density = Callable[..., np.ndarray]


def _times(errors: stats.rv_continuous) -> Density:
    def density(y, event, mean, odds, scale):
        z = (np.log(y) - mean) / scale
        return np.where(event, errors.logpdf(z) - np.log(scale * y), errors.logsf(z))

    return density


def _negative_binomial(y, event, mean, odds, scale):
    return stats.nbinom.logpmf(y, scale, scale / (scale + np.exp(mean)))


def _inflated(y, event, mean, odds, scale):
    own = _negative_binomial(y, event, mean, odds, scale)
    return np.where(y == 0, np.logaddexp(odds, own), own) + log_expit(-odds)


def _two_part(y, event, mean, odds, scale):
    own = stats.lognorm.logpdf(np.where(y, y, 1), scale, scale=np.exp(mean))
    return np.where(y == 0, odds, own) + log_expit(-odds)


DENSITIES: dict[str, Density] = {
    "log-normal": _times(stats.norm),
    "Weibull": _times(stats.gumbel_l),
    "log-logistic": _times(stats.logistic),
    "negative binomial": _negative_binomial,
    "inflated negative binomial": _inflated,
    "two-part log-normal": _two_part,
}


def fit(name: str, X: np.ndarray, y: np.ndarray, event: np.ndarray, train: np.ndarray) -> tuple:
    """Every row's log density, and the mean's coefficients with their standard errors."""
    basis = np.linalg.inv(np.linalg.qr(X[train], mode="r")) * train.sum() ** 0.5
    Q, p, nudge = X @ basis, X.shape[1], 1e-5

    def parts(theta: np.ndarray) -> np.ndarray:
        return np.array([Q @ theta[:p], Q @ theta[p:-1], np.full(len(y), theta[-1])])

    def logs(own: np.ndarray) -> np.ndarray:
        return DENSITIES[name](y, event, own[0], own[1], np.exp(own[2]))

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        own, steps = parts(theta), nudge * np.eye(3)[..., None]
        slopes = [train * (logs(own - step) - logs(own + step)) / (2 * nudge) for step in steps]
        gradient = np.concatenate([slopes[0] @ Q, slopes[1] @ Q, [slopes[2].sum()]])
        return -logs(own)[train].mean(), gradient / train.sum()

    start = np.append(np.log(y[train] + 0.5) @ Q[train] / train.sum(), np.zeros(p + 1))
    theta = optimize.minimize(loss, start, jac=True, method="BFGS", options={"gtol": 1e-6}).x
    hessian = optimize.approx_fprime(theta, lambda t: loss(t)[1], 1e-4) * train.sum()
    covariance = basis @ np.linalg.pinv(hessian)[:p, :p] @ basis.T
    return logs(parts(theta)), basis @ theta[:p], np.sqrt(covariance.diagonal())
