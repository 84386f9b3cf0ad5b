"""Neal's (2003) slice sampler, and its use on positive hyperparameters.

A hyperparameter is an array: its value, whether it is free, and five coefficients that give its
prior's log density in t = log(value). The gamma, inverse-gamma, log-normal and half-normal
priors all have that form.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.jit import Array, leaf, leaf_density
from bnpreg.custom_steps.kernels.random import exponential, uniform

VALUE, FREE, POWER, RATE, INVERSE, LOG_SQUARE, SQUARE = range(7)
STEPS_OUT = 32


@leaf
def slice_sample(state: Array, target: Any, x: float, width: float) -> float:
    """Step out, then shrink. A NaN density counts as outside the slice."""
    level = leaf_density(target, x) - exponential(state)
    low = x - width * uniform(state)
    high, left = low + width, int(STEPS_OUT * uniform(state))
    for _ in range(left):
        if not leaf_density(target, low) > level:
            break
        low -= width
    for _ in range(STEPS_OUT - 1 - left):
        if not leaf_density(target, high) > level:
            break
        high += width
    for _ in range(100):
        proposal = low + (high - low) * uniform(state)
        if leaf_density(target, proposal) > level:
            return proposal
        low, high = (proposal, high) if proposal < x else (low, proposal)
    return x


@leaf
def log_prior(hyper: Array, t: float, x: float) -> float:
    """The prior's log density in t, where x = exp(t)."""
    tails = (hyper[RATE] + hyper[SQUARE] * x) * x + hyper[INVERSE] / x
    return (hyper[POWER] - hyper[LOG_SQUARE] * t) * t - tails


@leaf
def prior_slopes(hypers: Array, slopes: Array) -> float:
    """Add the slope of each one's log prior in t to `slopes`, and return the joint log prior."""
    total = 0.0
    for j in range(len(hypers)):
        hyper, x = hypers[j], hypers[j, VALUE]
        t, tails = math.log(x), (hyper[RATE] + 2 * hyper[SQUARE] * x) * x - hyper[INVERSE] / x
        slopes[j] += hyper[POWER] - 2 * hyper[LOG_SQUARE] * t - tails
        total += log_prior(hyper, t, x)
    return total


def prior_curvatures(hypers: Array) -> Array:
    """Roughly, of each one's log prior in t at its mode."""
    return np.where(hypers[:, LOG_SQUARE], 2 * hypers[:, LOG_SQUARE], np.abs(hypers[:, POWER]))


class Scale(NamedTuple):
    """A prior times x^power exp(-rate x - inverse / x - inverse_square / x^2)."""

    hyper: Array
    power: float
    rate: float
    inverse: float
    inverse_square: float

    def __call__(self, x: float) -> float:
        value = math.exp(x)
        tails = self.rate * value + (self.inverse + self.inverse_square / value) / value
        return log_prior(self.hyper, x, value) + self.power * x - tails


@leaf
def update_scale(
    state: Array, hyper: Array, power: float, rate: float, inverse: float, inverse_square: float
) -> None:
    """Update a free hyperparameter whose likelihood has the form of `Scale`."""
    if hyper[FREE]:
        target = Scale(hyper, power, rate, inverse, inverse_square)
        width = 4 / math.sqrt(1 + abs(power))
        hyper[VALUE] = math.exp(slice_sample(state, target, math.log(hyper[VALUE]), width))
