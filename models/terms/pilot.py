"""A quick point estimate of the index, which orients omega and starts the chains."""

import numpy as np

from bnpreg.models.scaling import bulk, winsorised

ROWS = 4_000
KNOTS = 7
ITERATIONS = 12


def index_metric(centred: np.ndarray) -> np.ndarray:
    """The covariance of the columns, shrunk to its diagonal so that it is never singular."""
    n, p = centred.shape
    covariance = centred.T @ centred / n
    return (covariance + p / n * np.diag(np.diag(covariance))) / (1 + p / n)


def whitener(metric: np.ndarray) -> np.ndarray:
    """A with A' metric A = I: a unit vector v stands for the direction of A v."""
    return np.linalg.inv(np.linalg.cholesky(metric).T)


def _fit_link(u: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Residuals and slopes of a ridge-penalised linear spline."""
    centre, unit, _ = bulk(u)
    u = (u - centre) / (unit or 1.0)
    gaps = u[:, None] - np.sort(u)[np.arange(1, KNOTS + 1) * len(u) // (KNOTS + 1)]
    basis = np.column_stack([np.ones_like(u), u, np.abs(gaps)])
    fit = np.linalg.lstsq(basis.T @ basis + 0.3 * np.eye(KNOTS + 2), basis.T @ y)[0]
    return y - basis @ fit, (fit[1] + np.sign(gaps) @ fit[2:]) / (unit or 1.0)


def _refine(Z: np.ndarray, y: np.ndarray, v: np.ndarray) -> tuple[float, np.ndarray]:
    """Gauss-Newton on the sphere. Return the least squared error met, and its direction."""
    best = np.inf, v
    for _ in range(ITERATIONS):
        residual, slope = _fit_link(Z @ v, y)
        error = residual @ residual
        settled = abs(error - best[0]) < error / len(y)
        best = min(best, (error, v), key=lambda fit: fit[0])
        if settled:
            break
        jacobian = slope[:, None] * (Z - np.outer(Z @ v, v))
        ridge = (error / len(y) + 1e-9) * len(v) * np.eye(len(v))
        v = v + np.linalg.lstsq(jacobian.T @ jacobian + ridge, jacobian.T @ residual)[0]
        v = v / np.linalg.norm(v)
    return best


def _bends(Z: np.ndarray, y: np.ndarray, v: np.ndarray) -> bool:
    """Whether a link of Z v beats a straight line by more than chance, over the distinct rows.

    Repeated rows often share a group, and a link would bend to pass through the groups' effects.
    """
    Z, cell = np.unique(Z.round(9), axis=0, return_inverse=True)
    y, X = np.bincount(cell, y) / np.bincount(cell), np.column_stack([np.ones(len(Z)), Z])
    if (spare := len(y) - X.shape[1] - KNOTS) < KNOTS:
        return False
    straight, bent = y - X @ np.linalg.lstsq(X, y)[0], _fit_link(Z @ v, y)[0]
    return straight @ straight > bent @ bent * len(y) ** (KNOTS / spare)


def pilot_direction(
    centred: np.ndarray, A: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The unit v of the best of several local fits of y on a function of centred @ A @ v.

    Least squares finds a monotone link, and the extreme principal Hessian directions (Li 1992) a
    symmetric one. Where a long tail flattens the link, least squares on the bulk finds it. The
    sign makes the link's linear trend rise.
    """
    rows = rng.choice(len(y), min(len(y), ROWS), replace=False)
    x, y = centred[rows] - centred[rows].mean(0), y[rows] - np.median(y[rows])
    Z = x @ A
    Z /= np.sqrt(np.mean(Z**2)) or 1.0
    y = np.clip(y, *np.quantile(y, [0.01, 0.99]))
    y = (y - y.mean()) / (y.std() or 1.0)
    linear = Z.T @ y / len(y)
    hessian = np.linalg.eigh(Z.T @ ((y - Z @ linear)[:, None] * Z))[1]
    guesses = [linear, *hessian.T[[0, -1]]]
    if bulk(x)[2].any():
        inner = np.apply_along_axis(winsorised, 0, x)
        guesses.append(np.linalg.solve(A, np.linalg.lstsq(inner - inner.mean(0), y)[0]))
    guesses = [v / np.linalg.norm(v) for v in guesses if v.any()]
    best = min((_refine(Z, y, v) for v in guesses), key=lambda fit: fit[0])[1]
    if linear.any() and not _bends(Z, y, best):
        return guesses[0]
    return best if best @ linear >= 0 else -best


def pilot_sd(u: np.ndarray, y: np.ndarray) -> float:
    """Roughly the posterior sd, in radians along any one axis, of the direction with index u."""
    residual, slope = _fit_link(u, y)
    return float(np.sqrt(np.mean(residual**2) / (slope @ slope + 1e-300)))
