"""A normal surrogate for each row's likelihood, and the error that Metropolis must correct."""

import math
from typing import Any, NamedTuple

from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.random import normal


class Fit(NamedTuple):
    """Row i's surrogate is Normal(response, 1 / precision). The present mean never sets it."""

    centre: Array  # where tuning has seen each row's mean, and its typical strays to either side
    above: Array
    below: Array
    response: Array
    precision: Array
    mean: Array
    error: Array  # the log likelihood less the surrogate's, at `mean`
    trial: Array  # the same two for a proposal
    trial_error: Array
    slopes: Array
    latent: Array  # the working likelihood
    residual: Array
    weight: Array


@leaf
def _error(rows: Any, fit: Fit, mean: Array, error: Array) -> None:
    measure(rows, mean, error, fit.slopes)
    response, precision = fit.response, fit.precision
    for i in range(len(mean)):
        error[i] += precision[i] * (response[i] - mean[i]) ** 2 / 2


@kernel
def refit(rows: Any, fit: Fit, gain: float, anew: bool) -> None:
    """Move the centre towards the mean by `gain`. If `anew`, match the slopes to either side."""
    if not anew:
        return _error(rows, fit, fit.mean, fit.error)
    centre, above, below, mean, trial = fit.centre, fit.above, fit.below, fit.mean, fit.trial
    for i in range(len(mean) if gain else 0):
        gap = mean[i] - centre[i]
        centre[i] += gain * gap
        above[i] += gain * (gap - above[i]) if gap > 0 else 0.0
        below[i] -= gain * (gap + below[i]) if gap < 0 else 0.0
    high, low = fit.error, fit.slopes
    for i in range(len(mean)):
        trial[i] = centre[i] + above[i]
    measure(rows, trial, fit.trial_error, high)
    for i in range(len(mean)):
        trial[i] = centre[i] - below[i]
    measure(rows, trial, fit.trial_error, low)
    response, precision = fit.response, fit.precision
    for i in range(len(mean)):
        width = above[i] + below[i] + 1e-9 * abs(centre[i])
        # The bounds keep the response near, where the likelihood is straight or flat.
        precision[i] = max(low[i] - high[i], 1e-4 * abs(low[i]), 1e-9 / width) / width
        response[i] = trial[i] + low[i] / precision[i]
    _error(rows, fit, mean, fit.error)


@leaf
def offer(fit: Fit) -> None:
    """Make the surrogate the working likelihood."""
    response, precision, mean = fit.response, fit.precision, fit.mean
    latent, residual, weight = fit.latent, fit.residual, fit.weight
    for i in range(len(mean)):
        latent[i], residual[i], weight[i] = response[i], response[i] - mean[i], precision[i]


@leaf
def tie(state: Array, rows: Any, fit: Fit, tether: float) -> None:
    """Make the working response an auxiliary draw, uphill of the present mean.

    Titsias and Papaspiliopoulos (2018), with the surrogate's precision for each row's curvature.
    Where that is right, every move passes. The more precision `tether` adds, the shorter a move.
    """
    precision, mean, slopes = fit.precision, fit.mean, fit.slopes
    latent, residual, weight, typical = fit.latent, fit.residual, fit.weight, 0.0
    measure(rows, mean, fit.trial_error, slopes)
    for i in range(len(mean)):
        typical += precision[i] / len(mean)
    for i in range(len(mean)):
        added = tether * (precision[i] + typical / 100)
        weight[i] = precision[i] + added
        residual[i] = (slopes[i] + math.sqrt(added) * normal(state)) / weight[i]
        latent[i] = mean[i] + residual[i]


@leaf
def log_tie(fit: Fit) -> float:
    """The auxiliary draw's log density less the working likelihood, after `tie` or `assess`."""
    precision, slopes, residual, weight, total = (
        fit.precision,
        fit.slopes,
        fit.residual,
        fit.weight,
        0.0,
    )
    for i in range(len(weight)):
        pull = weight[i] * residual[i]
        total += pull * residual[i] - (pull - slopes[i]) ** 2 / (weight[i] - precision[i])
    return total / 2


@leaf
def assess(rows: Any, fit: Fit) -> tuple[float, float]:
    """Take the working likelihood's mean as the trial. Return the gains in error and likelihood."""
    trial, latent, residual, total = fit.trial, fit.latent, fit.residual, 0.0
    for i in range(len(trial)):
        trial[i] = latent[i] - residual[i]
    new, old = fit.trial_error, fit.error
    _error(rows, fit, trial, new)
    mean, response, precision, loss = fit.mean, fit.response, fit.precision, 0.0
    for i in range(len(trial)):
        total += new[i] - old[i]
        loss += precision[i] * (trial[i] - mean[i]) * (trial[i] + mean[i] - 2 * response[i]) / 2
    return total, total - loss


@leaf
def keep(fit: Fit) -> None:
    mean, error, trial, trial_error = fit.mean, fit.error, fit.trial, fit.trial_error
    for i in range(len(mean)):
        mean[i], error[i] = trial[i], trial_error[i]
