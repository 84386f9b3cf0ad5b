"""The index's direction, given its spline and a Gaussian residual.

The chain runs on a unit vector v, with omega = A v / |A v| for the whitener A. The standardised
index is then X A v, and the posterior of v is nearly round.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, combine, dot, exp
from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.random import accept, normal
from bnpreg.custom_steps.kernels.spline import Spline, evaluate, grid, locate, pieces


class Index(NamedTuple):
    omega: Array
    X: Array  # covariates by rows, centred
    A: Array
    inverse: Array  # of A
    pull: Array  # the prior's kappa * mu


class Moving(NamedTuple):
    """Knots at these ranks of the training rows' index."""

    X: Array
    ranks: Array


class Varying(NamedTuple):
    """A log variance that is a polynomial in u / sqrt(u^2 + squash), and the rows' atoms."""

    powers: Array
    squash: float
    limit: float  # of its size
    root: float
    location: Array
    precision: Array


class Exact(NamedTuple):
    """One of `families`, which replaces the Gaussian likelihood, with scratch for its rows."""

    rows: Any
    latent: Array  # the rows' means plus the residual
    mean: Array
    logs: Array
    slopes: Array


@kernel
def _apply(matrix: Array, vector: Array) -> Array:
    out = np.empty(len(matrix))
    for j in range(len(matrix)):
        out[j] = dot(matrix[j], vector)
    return out


@leaf
def _normalise(vector: Array) -> float:
    length = math.sqrt(dot(vector, vector))
    for j in range(len(vector)):
        vector[j] /= length
    return length


@kernel
def _project(index: Index, spline: Spline, moving: Any, weights: Array) -> None:
    """Set the spline's argument, and its knots if they move, for the weights A v."""
    combine(index.X, weights, spline.u)
    if moving is not None:
        training = np.empty(moving.X.shape[1])
        combine(moving.X, weights, training)
        training.sort()
        for k in range(len(moving.ranks)):
            below = int(moving.ranks[k])
            step = training[below + 1] - training[below]
            spline.knots[k] = training[below] + (moving.ranks[k] - below) * step


@kernel
def place(index: Index, spline: Spline, moving: Any, omega: Array, slope: Array) -> None:
    """Set the spline's argument, knots and value for this omega."""
    v = _apply(index.inverse, omega)
    _normalise(v)
    _project(index, spline, moving, _apply(index.A, v))
    cells, bounded = grid(spline.knots, len(slope))
    locate(spline.u, cells, bounded, spline.piece)
    evaluate(spline, pieces(spline), slope)


@leaf
def _log_likelihood(
    spline: Spline, varying: Any, target: Array, weight: Array, slope: Array
) -> float:
    """The log likelihood of `target`. Turns `slope` into its derivative by each row's index."""
    total, u, value = 0.0, spline.u, spline.value
    if varying is None:
        for i in range(len(u)):
            error = target[i] - value[i]
            total -= weight[i] * error**2 / 2
            slope[i] *= weight[i] * error
    else:
        c = varying.powers
        for i in range(len(u)):
            shrink = 1 / math.sqrt(u[i] ** 2 + varying.squash)
            z, h, dh = u[i] * shrink, 0.0, 0.0
            for j in range(len(c) - 1, -1, -1):
                h, dh = h * z + c[j], dh * z + h
            dh = dh if abs(h) < varying.limit else 0.0
            h = min(max(h, -varying.limit), varying.limit)
            root = varying.root * exp(-h / 2)
            error = (target[i] - value[i]) * root
            pull = varying.precision[i] * (error - varying.location[i])
            total -= (pull * (error - varying.location[i]) + h) / 2
            slope[i] = (
                pull * root * slope[i] + (pull * error - 1) / 2 * dh * varying.squash * shrink**3
            )
    return total


@leaf
def _exact_log_likelihood(spline: Spline, exact: Exact, target: Array, slope: Array) -> float:
    latent, mean, slopes, value = exact.latent, exact.mean, exact.slopes, spline.value
    for i in range(len(mean)):
        mean[i] = latent[i] - target[i] + value[i]
    total = measure(exact.rows, mean, exact.logs, slopes)
    for i in range(len(mean)):
        slope[i] *= slopes[i]
    return total


class Conditional(NamedTuple):
    """The log density of omega on the sphere."""

    axis: Index
    spline: Spline
    moving: Any
    varying: Any
    target: Array
    weight: Array
    slope: Array

    def __call__(self, x: Array) -> float:
        place(self.axis, self.spline, self.moving, x, self.slope)
        fit = _log_likelihood(self.spline, self.varying, self.target, self.weight, self.slope)
        return fit + dot(self.axis.pull, x)


@kernel
def _force(index: Index, omega: Array, length: float, slope: Array, out: Array) -> None:
    """The gradient by v of the likelihood, the prior and the Jacobian |A v|^-p."""
    gradient, along = _apply(index.X, slope), dot(index.pull, omega) + len(omega)
    for j in range(len(omega)):
        gradient[j] += (index.pull[j] - along * omega[j]) / length
    combine(index.A, gradient, out)


@kernel
def update_direction(
    state: Array,
    index: Index,
    spline: Spline,
    moving: Any,
    residual: Array,
    weight: Array,
    exact: Any,
    varying: Any,
    step: float,
    leaps: int,
) -> tuple[float, float]:
    """Geodesic Hamiltonian Monte Carlo (Byrne and Girolami 2013).

    Return the acceptance chance, and the mean square of the first force, which estimates the
    posterior's precision.

    With `varying`, `residual` holds the whole error, atom's location included. The force leaves
    out the motion of percentile knots, which keeps the leapfrog reversible and volume-preserving.
    """
    p, slope = len(index.omega), np.empty(len(residual))
    add(residual, 1.0, spline.value)
    saved = spline.u.copy(), spline.value.copy(), spline.knots.copy()
    piece, v = spline.piece.copy(), _apply(index.inverse, index.omega)
    omega, length = index.omega.copy(), 1 / _normalise(v)
    momentum, force, start, energy = np.empty(p), np.empty(p), 0.0, 0.0
    for j in range(p):
        momentum[j] = normal(state)
    add(momentum, -dot(momentum, v), v)
    (cells, bounded), table, stiffness = grid(spline.knots, len(slope)), pieces(spline), 0.0
    evaluate(spline, table, slope)
    for leap in range(leaps + 1):
        if leap:
            speed = math.sqrt(dot(momentum, momentum))
            cos, sin = math.cos(speed * step), math.sin(speed * step)
            for j in range(p):
                v[j], momentum[j] = (
                    cos * v[j] + sin * momentum[j] / speed,
                    cos * momentum[j] - sin * speed * v[j],
                )
            omega = _apply(index.A, v)
            _project(index, spline, moving, omega)
            length = _normalise(omega)
            if moving is not None:
                (cells, bounded), table = grid(spline.knots, len(slope)), pieces(spline)
            locate(spline.u, cells, bounded, spline.piece)
            evaluate(spline, table, slope)
        if exact is None:
            fit = _log_likelihood(spline, varying, residual, weight, slope)
        else:
            fit = _exact_log_likelihood(spline, exact, residual, slope)
        energy = p * math.log(length) - fit - dot(index.pull, omega)
        if leap == 0:
            start = energy + dot(momentum, momentum) / 2
        _force(index, omega, length, slope, force)
        if leap == 0:
            stiffness = (dot(force, force) - dot(force, v) ** 2) / (p - 1)
        add(momentum, step if 0 < leap < leaps else step / 2, force)
        add(momentum, -dot(momentum, v), v)
    gain = start - energy - dot(momentum, momentum) / 2
    if accept(state, gain):
        assign(index.omega, omega)
    else:
        assign(spline.u, saved[0])
        assign(spline.value, saved[1])
        assign(spline.knots, saved[2])
        assign(spline.piece, piece)
    add(residual, -1.0, spline.value)
    return math.exp(min(gain, 0.0)) if math.isfinite(gain) else 0.0, stiffness
