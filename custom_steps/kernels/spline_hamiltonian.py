"""Hamiltonian Monte Carlo on a spline's coefficients, under a likelihood that is not Gaussian.

Where outcomes are all alike the likelihood is a wall, which no normal fits.
"""

from typing import Any, NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, backward, forward
from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.hamiltonian import chance, leapfrog
from bnpreg.custom_steps.kernels.jit import Array, kernel
from bnpreg.custom_steps.kernels.random import accept, normal
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.kernels.spline import (
    Curve,
    SplinePrior,
    compress,
    curved,
    evaluate,
    expand,
    factor,
    pieces,
    precision_of,
    refresh,
)
from bnpreg.custom_steps.kernels.surrogate import Fit


@kernel
def transpose(spline: Curve, chosen: Array, values: Array, out: Array) -> None:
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


class Included(NamedTuple):
    """The polynomial's and the `chosen` knots' coefficients, with the mass L L'."""

    spline: Curve
    prior: SplinePrior
    rows: Any
    fit: Fit
    others: Array  # the predictor less the spline
    chosen: Array
    L: Array

    def __call__(self, x: tuple[int, Array]) -> float:
        (spline, prior, rows, fit, others, chosen, L), force = self, x[1]
        first, mean, value = len(spline.polynomial), fit.trial, spline.value
        for i in range(len(mean)):
            mean[i] = others[i] + value[i]
        total = measure(rows, mean, fit.trial_error, fit.slopes)
        transpose(spline, chosen, fit.slopes, force)
        for a in range(len(force)):
            if a < first:
                gap, sd = spline.polynomial[a] - prior.mean[a], prior.sd[a]
            else:
                gap, sd = spline.coefficients[chosen[a - first]], prior.slab[VALUE]
            total -= (gap / sd) ** 2 / 2
            force[a] -= gap / sd**2
        forward(L, force)
        return total

    def drift(self, x: tuple[Array, float]) -> None:
        spline, change = self.spline, x[0].copy()
        backward(self.L, change)
        add(spline.polynomial, x[1], change)
        for a in range(len(self.chosen)):
            spline.coefficients[self.chosen[a]] += x[1] * change[len(spline.polynomial) + a]
        evaluate(spline, pieces(spline), self.fit.slopes)


@kernel
def update_coefficients(
    state: Array, spline: Curve, prior: SplinePrior, rows: Any, fit: Fit, step: float, steps: int
) -> float:
    """With the working likelihood's precision as mass. Return the chance of acceptance."""
    first, count = len(spline.polynomial), 0
    chosen = np.empty(len(spline.knots), np.int64)
    for k in range(len(chosen)):
        chosen[count] = k
        count += spline.included[k] != 0
    A = precision_of(spline, prior, chosen[:count], fit.residual, fit.weight)
    L = factor(A, np.ones(first + count, np.bool_), first, prior.slab[VALUE])[1]
    momentum, others = np.empty(first + count), fit.mean.copy()
    for a in range(len(momentum)):
        momentum[a] = normal(state)
    add(others, -1.0, spline.value)
    saved = spline.polynomial.copy(), spline.coefficients.copy(), spline.value.copy()
    path = Included(spline, prior, rows, fit, others, chosen[:count], L)
    gain = leapfrog(path, momentum, step, steps)
    if not accept(state, gain):
        assign(spline.polynomial, saved[0])
        assign(spline.coefficients, saved[1])
    assign(spline.value, saved[2])
    refresh(spline, fit.residual)
    return chance(gain)
