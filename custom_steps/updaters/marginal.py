"""The marginal likelihood of a multivariate regression, with B integrated out."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dtrtrs

from bnpreg.custom_steps.kernels.collapsed import System, adopt_factor, assemble
from bnpreg.custom_steps.kernels.plate import cross


def new_system(
    mean: np.ndarray, component: np.ndarray, weight: np.ndarray, noise: np.ndarray
) -> System:
    q, d = mean.shape
    return System(
        columns=np.ones((q + d, len(weight))),
        weight=weight,
        gram=np.zeros((q + d, q + d)),
        active=np.ones(q, np.int64),
        noise=noise,
        prior=np.zeros((3, d, d)),
        component=component,
        mean=mean,
        order=np.arange(q),
        R=np.zeros((q * d, q * d + 1)),
    )


def set_gram(system: System, changed: slice | None = None) -> None:
    """Recompute the cross-products of the changed columns, or of all."""
    rows = changed or slice(None)
    products = cross(system.columns[rows], system.columns, system.weight, changed is None)[:, :-1]
    system.gram[rows], system.gram[:, rows] = products, products.T


def factor(system: System, P: np.ndarray, covariance: np.ndarray, shrinkages: np.ndarray) -> float:
    """Factor B's posterior precision, and return the log marginal likelihood less `constant`.

    `covariance` is the prior's Sigma, and `shrinkages` is components by responses. A precision
    that is not positive gives minus infinity.
    """
    A, b, prior = assemble(system, P, covariance, shrinkages)
    lower, failed = dpotrf(A.T, lower=1, overwrite_a=1)
    return -np.inf if failed else prior + adopt_factor(system, lower.T, b)


def constant(system: System, P: np.ndarray) -> float:
    """The terms of the log marginal likelihood that depend on neither columns nor shrinkages."""
    q, d = system.mean.shape
    rows = len(system.weight) * np.linalg.slogdet(system.noise / (2 * np.pi))[1]
    log_dets = rows + d * (np.log(system.weight).sum() + np.linalg.slogdet(P)[1])
    return (log_dets - (system.noise * system.gram[q:, q:]).sum()) / 2


def solve(system: System, noise: np.ndarray | float = 0.0) -> np.ndarray:
    """B's posterior mean or, given standard normal `noise`, a draw."""
    B = np.empty(system.mean.shape)
    B[system.order] = dtrtrs(system.R[:, :-1].T, system.R[:, -1] + noise, lower=1, trans=1)[
        0
    ].reshape(B.shape)
    return B


def posterior_covariance(system: System) -> np.ndarray:
    """B's covariance right after `factor`, with the axes column, response, column, response."""
    lower = dpotri(system.R[:, :-1].T, lower=1)[0]
    full = lower + lower.T
    np.fill_diagonal(full, lower.diagonal())
    return full.reshape(*system.mean.shape, *system.mean.shape)
