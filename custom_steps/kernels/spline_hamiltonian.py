"""Hamiltonian Monte Carlo on a spline's coefficients, under a likelihood that is not Gaussian.

Where outcomes are all alike the likelihood is a wall, which no normal fits.
"""

import math
from typing import Any

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, backward, dot, forward
from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.jit import Array, kernel
from bnpreg.custom_steps.kernels.random import normal
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.kernels.spline import (
    Spline,
    SplinePrior,
    compress,
    curved,
    evaluate,
    expand,
    factor,
    pieces,
    precision_of,
)
from bnpreg.custom_steps.kernels.surrogate import Fit


@kernel
def transpose(spline: Spline, chosen: Array, values: Array, out: Array) -> None:
    """out = X' values, for the polynomial and the `chosen` knots."""
    first, u, piece = len(spline.polynomial), spline.u, spline.piece
    moments = np.zeros((len(spline.knots) + 1, 4))
    (low, high), linear = curved(spline), 0.0
    for i in range(len(u)):
        w = compress(u[i], spline.bend)
        k, x = piece[i], min(max(w, low), high)
        linear += values[i] * u[i]
        moments[k, 0] += values[i]
        moments[k, 1] += values[i] * w
        moments[k, 2] += values[i] * x * (2 * w - x)
        moments[k, 3] += values[i] * x * x * (3 * w - 2 * x)
    for k in range(1, len(moments)):
        add(moments[k], 1.0, moments[k - 1])
    assign(out[:first], moments[-1])
    out[1] = linear
    for a in range(len(chosen)):
        powers, out[first + a] = expand(spline, chosen[a]), 0.0
        for j in range(4):
            out[first + a] += powers[j] * (moments[-1, j] - 2 * moments[chosen[a], j])


@kernel
def glide(
    state: Array, spline: Spline, prior: SplinePrior, rows: Any, fit: Fit, step: float, leaps: int
) -> float:
    """Propose coefficients, with the working likelihood's precision as mass.

    Return Metropolis's log ratio, less the likelihood's part.
    """
    first, count = len(spline.polynomial), 0
    chosen = np.empty(len(spline.knots), np.int64)
    for k in range(len(chosen)):
        chosen[count] = k
        count += spline.included[k] != 0
    chosen, size, slab = chosen[:count], first + count, prior.slab[VALUE]
    A = precision_of(spline, prior, chosen, fit.residual, fit.weight)
    L = factor(A, np.ones(size, np.bool_), first, slab)[1]
    momentum, force, others = np.empty(size), np.empty(size), fit.mean.copy()
    for a in range(size):
        momentum[a] = normal(state)
    add(others, -1.0, spline.value)
    add(fit.residual, 1.0, spline.value)
    ratio, energy, mean, value = dot(momentum, momentum) / 2, 0.0, fit.trial, spline.value
    start = 0.0
    for leap in range(leaps + 1):
        if leap:
            assign(force, momentum)
            backward(L, force)
            add(spline.polynomial, step, force)
            for a in range(count):
                spline.coefficients[chosen[a]] += step * force[first + a]
            evaluate(spline, pieces(spline), fit.slopes)
        for i in range(len(mean)):
            mean[i] = others[i] + value[i]
        likelihood, energy = measure(rows, mean, fit.trial_error, fit.slopes), 0.0
        transpose(spline, chosen, fit.slopes, force)
        for a in range(size):
            sd = prior.sd[a] if a < first else slab
            gap = (
                spline.polynomial[a] - prior.mean[a]
                if a < first
                else spline.coefficients[chosen[a - first]]
            )
            energy += (gap / sd) ** 2 / 2
            force[a] -= gap / sd**2
        if leap == 0:
            ratio, start = ratio + energy, likelihood
        forward(L, force)
        add(momentum, step if 0 < leap < leaps else step / 2, force)
        if not energy - ratio + start - likelihood < 1000:
            return -math.inf
    add(fit.residual, -1.0, spline.value)
    return ratio - energy - dot(momentum, momentum) / 2
