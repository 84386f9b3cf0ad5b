"""A surface's collapsed log posterior, with derivatives, in one knot or in shrinkages."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bnpreg.custom_steps.kernels import slice as hyper
from bnpreg.custom_steps.kernels.collapsed import append
from bnpreg.custom_steps.kernels.knot_derivatives import knot_derivatives
from bnpreg.custom_steps.kernels.knots import Knots, log_knot_prior
from bnpreg.custom_steps.kernels.plate import plate_columns
from bnpreg.custom_steps.kernels.products import APART, cross
from bnpreg.custom_steps.kernels.surface_gradient import by_shrinkages, moments
from bnpreg.custom_steps.terms.surface import CollapsedSurface


def knot_density(surface: CollapsedSurface, knots: Knots, k: int) -> Callable[[np.ndarray], tuple]:
    """For a knot whose column was dropped from the factor or, where P moves, for any knot."""
    if surface.moving_prior:
        return partial(_with_moving_prior, surface, knots, k)
    scratch = np.empty((len(knots.z) + 1, knots.z.shape[1]))
    return lambda x: knot_derivatives(surface.system, knots, k, x, scratch)


def _with_moving_prior(surface: CollapsedSurface, knots: Knots, k: int, x: np.ndarray) -> tuple:
    """P = X'X has no one-column update, so this differences the whole marginal likelihood."""

    def logp(position: np.ndarray) -> float:
        return set_knot(surface, knots, k, position) + log_knot_prior(knots, k, position)

    step, centre = 1e-3, logp(x)
    above, below = (
        np.array([logp(x + sign * step * e) for e in np.eye(len(x))]) for sign in (1, -1)
    )
    curvature = np.abs(2 * centre - above - below) / step**2
    return (
        centre,
        (above - below) / (2 * step),
        np.diag(curvature) + knots.whitener.T @ knots.whitener,
    )


def set_knot(surface: CollapsedSurface, knots: Knots, k: int, position: np.ndarray) -> float:
    """Put the knot here and complete the factor. Where P moves, return the log evidence."""
    system, knots.positions[k] = surface.system, position
    if surface.moving_prior:
        surface.place(knots)
        return surface.set_precision() + surface.factor()
    column = system.columns[knots.first + k, None]
    plate_columns(knots.z, knots.lengths, knots.positions[k : k + 1], column)
    crosses = cross(column, system.columns, system.weight, APART)
    append(system, crosses, bool(system.active[knots.first + k]))
    return 0.0


def shrinkage_density(surface: CollapsedSurface, part: int, t: np.ndarray) -> tuple:
    """In one component's log shrinkages t."""
    system, hypers, x = surface.system, surface.hypers[part], np.exp(t)
    hypers[:, hyper.VALUE] = x
    evidence = surface.factor() if np.abs(t).max() < 100 else -np.inf
    if not np.isfinite(evidence):
        return -np.inf, t, np.eye(len(t))
    slope, determined = (rows[part] for rows in by_shrinkages(system, surface.P, moments(system)))
    prior, (rate, inverse, log_square, square) = hyper.prior_slopes(hypers, slope), hypers.T[-4:]
    curvature = rate * x + inverse / x + 2 * log_square + 4 * square * x**2
    # The Fisher information is about half the number of coefficients that the data determine.
    determined, count = np.maximum(determined, 0), np.count_nonzero(system.component == part)
    information = determined * (1 + determined / count) / 4
    return evidence + prior, slope, np.diag(information + curvature)
