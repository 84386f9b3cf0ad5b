"""How many knots a surface gets, and where their priors are centred."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

ROWS = 5_000


def default_counts(rows: int, covariates: int, responses: int) -> tuple[int, int]:
    """Surface knots, and additive knots for each covariate.

    Generous counts mix better than scarce ones, and the shrinkage silences what is not needed.
    """
    if covariates == 0:
        return 0, 0
    surface = int(np.clip(round(0.75 * np.sqrt(rows)), 4, 24 if covariates > 1 else 12))
    most = min(4, 32 // (covariates * responses), rows // (20 * covariates))
    additive = most if covariates > 1 else 0
    return surface, additive


def kmeans(points: np.ndarray, count: int) -> np.ndarray:
    """Lloyd's algorithm from a seeded k-means++ start. Centres repeat if points run out."""
    rng = np.random.default_rng(0)
    # Rounding makes the choice the same whatever units the columns were standardised from.
    points = points[rng.permutation(len(points))[:ROWS]].round(8)
    distinct = np.unique(points, axis=0)
    if 0 < count < len(distinct):
        with warnings.catch_warnings(action="ignore"):  # A centre that loses its points may stay.
            return kmeans2(points, count, iter=15, minit="++", rng=rng)[0]
    return np.resize(distinct, (count, points.shape[1]))


def additive_centres(points: np.ndarray, count: int) -> np.ndarray:
    """Covariates by knots: evenly spaced quantiles of each column.

    k-means would spend centres on a long tail, and chains then differ in which knots come back.
    """
    return np.quantile(points, (np.arange(count) + 0.5) / count, axis=0).T
