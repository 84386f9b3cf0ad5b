"""Simulated benchmark problems with a known truth, shared by every benchmark."""

from dataclasses import dataclass

import numpy as np

import varied

# name: (rows, covariates, groups)
INDEX_SIZES = {
    "school": (184, 23, 10),
    "district": (5_000, 10, 100),
    "nation": (100_000, 30, 1_000),
}


@dataclass(frozen=True)
class IndexProblem:
    X: np.ndarray
    y: np.ndarray
    group: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    group_test: np.ndarray
    mean_test: np.ndarray  # true g(x'omega) + group effect
    omega: np.ndarray
    mean: np.ndarray  # the same truth at the training rows


@dataclass(frozen=True)
class SurfaceProblem:
    X: np.ndarray
    Y: np.ndarray
    X_test: np.ndarray
    Y_test: np.ndarray
    mean_test: np.ndarray


def index_problem(name: str, seed: int = 0, n_test: int = 2_000) -> IndexProblem:
    """Correlated covariates, a non-monotone link, two-cluster group effects, two noise scales.

    The names in `varied.DESIGNS` give those tables instead.
    """
    if name in varied.DESIGNS:
        (X, y, group, mean, omega), n = varied.draw(name, seed, n_test), varied.DESIGNS[name].rows
        return IndexProblem(
            X[:n], y[:n], group[:n], X[n:], y[n:], group[n:], mean[n:], omega, mean[:n]
        )
    n, p, n_groups = INDEX_SIZES[name]
    rng = np.random.default_rng(seed)
    corr = 0.5 ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    X = rng.standard_normal((n + n_test, p)) @ np.linalg.cholesky(corr).T
    omega = rng.standard_normal(p) * 0.75 ** np.arange(p)
    omega *= np.sign(omega.sum()) / np.linalg.norm(omega)
    index = X @ omega / np.sqrt(omega @ corr @ omega)
    group = rng.integers(n_groups, size=n + n_test)
    effect = rng.choice([-0.4, 0.6], size=n_groups, p=[0.6, 0.4])
    mean = 0.8 * index + np.sin(2 * index) + effect[group]
    sd = rng.choice([0.4, 1.2], size=n + n_test, p=[0.85, 0.15])
    y = mean + sd * rng.standard_normal(n + n_test)
    return IndexProblem(X[:n], y[:n], group[:n], X[n:], y[n:], group[n:], mean[n:], omega, mean[:n])


def surface_problem(
    n: int = 1_000,
    p: int = 10,
    responses: int = 2,
    knots: int = 5,
    seed: int = 0,
    n_test: int = 2_000,
) -> SurfaceProblem:
    """Clustered covariates, a thin-plate surface on a few hidden knots, correlated errors."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-1, 1, (5, p))
    X = centres[rng.integers(5, size=n + n_test)] + 0.5 * rng.standard_normal((n + n_test, p))
    hidden = X[rng.choice(n, knots, replace=False)] + 0.1 * rng.standard_normal((knots, p))
    r2 = ((X[:, None] - hidden) ** 2).sum(-1)
    basis = 0.5 * r2 * np.log(r2)
    linear = np.column_stack([np.ones(len(X)), X])
    bend = basis @ rng.standard_normal((knots, responses))
    bend -= linear @ np.linalg.lstsq(linear, bend, rcond=None)[0]
    mean = bend / bend.std(0) + 0.3 * linear @ rng.standard_normal((p + 1, responses))
    cov = 0.1 * (0.5 + 0.5 * np.eye(responses))
    Y = mean + rng.multivariate_normal(np.zeros(responses), cov, size=len(X))
    return SurfaceProblem(X[:n], Y[:n], X[n:], Y[n:], mean[n:])
