"""The marginal likelihood of a multivariate regression, with B integrated out."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri, dtrtrs

from bnpreg.custom_steps.kernels.collapsed import System, assemble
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


def set_prior(system: System, covariance: np.ndarray, shrinkages: np.ndarray) -> None:
    """Row precisions inv(L^(1/2) Sigma L^(1/2)) from components-by-responses shrinkages."""
    root = shrinkages**-0.5
    system.prior[:] = np.linalg.inv(covariance) * root[:, :, None] * root[:, None, :]


def set_gram(system: System, changed: slice | None = None) -> None:
    """Recompute the cross-products of the changed columns, or of all."""
    rows = changed or slice(None)
    products = cross(system.columns[rows], system.columns, system.weight, changed is None)[:, :-1]
    system.gram[rows], system.gram[:, rows] = products, products.T


def factor(system: System, P: np.ndarray) -> float:
    """Factor B's posterior precision, and return the log marginal likelihood.

    It leaves out what `constant` gives. A precision that is not positive gives minus infinity.
    """
    A, b, square = assemble(system, P)
    lower, failed = dpotrf(A.T, lower=1, overwrite_a=1)
    if failed:
        return -np.inf
    z = dtrtrs(lower, b, lower=1)[0]
    system.R[:, :-1], system.R[:, -1], system.order[:] = lower.T, z, np.arange(len(P))
    prior = np.linalg.slogdet(system.prior)[1][system.component].sum()
    return (z @ z - square + prior) / 2 - np.log(lower.diagonal()).sum()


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
    return (lower + np.tril(lower, -1).T).reshape(*system.mean.shape, *system.mean.shape)
