"""A surface's collapsed log posterior in one knot or one component's shrinkages, with derivatives."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bnpreg.custom_steps.kernels import slice as hyper
from bnpreg.custom_steps.kernels.collapsed import Knots, append, log_knot_prior
from bnpreg.custom_steps.kernels.knot_derivatives import knot_derivatives
from bnpreg.custom_steps.kernels.plate import cross, plate_columns
from bnpreg.custom_steps.updaters import marginal
from bnpreg.custom_steps.updaters.surface import Surface


def knot_density(surface: Surface, knots: Knots, k: int) -> Callable[[np.ndarray], tuple]:
    """For a knot whose column was dropped from the factor or, where P moves, for any knot."""
    if surface.moving_prior:
        return partial(_with_moving_prior, surface, knots, k)
    scratch = np.empty((len(knots.z) + 1, knots.z.shape[1]))
    return lambda x: knot_derivatives(surface.system, knots, k, x, scratch)


def _with_moving_prior(surface: Surface, knots: Knots, k: int, x: np.ndarray) -> tuple:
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


def set_knot(surface: Surface, knots: Knots, k: int, position: np.ndarray) -> float:
    """Put the knot here and complete the factor. Where P moves, return the log evidence."""
    system, knots.positions[k] = surface.system, position
    if surface.moving_prior:
        marginal.set_gram(system, surface.place(knots))
        return surface.set_precision() + surface.factor()
    column = np.empty((1, knots.z.shape[1]))
    plate_columns(knots.z, knots.lengths, knots.positions[k : k + 1], column)
    append(
        system,
        column[0],
        cross(column, system.columns, system.weight, False),
        bool(system.active[knots.first + k]),
    )
    return 0.0


def shrinkage_density(surface: Surface, part: int, t: np.ndarray) -> tuple:
    """In the log shrinkages t. The gradient is that of B's log prior, averaged over B's posterior."""
    system, hypers, x = surface.system, surface.hypers[part], np.exp(t)
    hypers[:, hyper.VALUE] = x
    evidence = surface.factor() if np.abs(t).max() < 100 else -np.inf
    if not np.isfinite(evidence):
        return -np.inf, t, np.eye(len(t))
    rows = np.flatnonzero(system.component == part)
    own, Q = slice(rows[0], rows[-1] + 1), system.prior[part]
    gap, P = (marginal.solve(system) - system.mean)[own], surface.P[own, own]
    fitted = (gap.T @ P @ gap * Q).sum(1)
    unknown = (
        np.einsum("ab,aibj->ij", P, marginal.posterior_covariance(system)[own, :, own]) * Q
    ).sum(1)
    prior = sum(hyper.log_prior(*arguments) for arguments in zip(hypers, t, x, strict=True))
    power, rate, inverse, log_square, square = hypers[:, hyper.POWER :].T
    slope = power - rate * x + inverse / x - 2 * log_square * t - 2 * square * x**2
    curvature = rate * x + inverse / x + 2 * log_square + 4 * square * x**2
    # The Fisher information is about half the number of coefficients that the data determine.
    determined = np.maximum(len(rows) - unknown, 0)
    information = determined * (0.25 + determined / (4 * len(rows)))
    return (
        evidence + prior,
        slope + (fitted + unknown - len(rows)) / 2,
        np.diag(information + curvature),
    )
