"""The index's direction, given its spline and a Gaussian residual.

The chain runs on a unit vector v, with omega = A v / |A v| for the whitener A. The standardised
index is then X A v, and the posterior of v is nearly round.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, combine, dot, exp
from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.hamiltonian import chance, leapfrog
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.random import accept, normal
from bnpreg.custom_steps.kernels.spline import Curve, evaluate, grid, locate, pieces


class Axis(NamedTuple):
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
    """A log variance with a polynomial in u / sqrt(u^2 + squash), and the rows' atoms."""

    powers: Array
    squash: float
    others: Array  # its other terms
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
def normalise(vector: Array) -> float:
    """Scale it to length 1, unless it is zero, and return the length that it had."""
    length = math.sqrt(dot(vector, vector))
    for j in range(len(vector) if length else 0):
        vector[j] /= length
    return length


@kernel
def _project(index: Axis, spline: Curve, moving: Any, weights: Array) -> None:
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
def place(index: Axis, spline: Curve, moving: Any, omega: Array, slope: Array) -> None:
    """Set the spline's argument, knots and value for this omega."""
    v = _apply(index.inverse, omega)
    normalise(v)
    _project(index, spline, moving, _apply(index.A, v))
    cells, bounded = grid(spline.knots, len(slope))
    locate(spline.u, cells, bounded, spline.piece)
    evaluate(spline, pieces(spline), slope)


@leaf
def log_likelihood(
    spline: Curve, varying: Any, target: Array, weight: Array, slope: Array
) -> float:
    """The log likelihood of `target`. Turns `slope` into its derivative by each row's index."""
    total, u, value = 0.0, spline.u, spline.value
    if varying is None:
        for i in range(len(u)):
            error = target[i] - value[i]
            total -= weight[i] * error**2 / 2
            slope[i] *= weight[i] * error
    else:
        c, others = varying.powers, varying.others
        for i in range(len(u)):
            shrink = 1 / math.sqrt(u[i] ** 2 + varying.squash)
            z, h, dh = u[i] * shrink, 0.0, 0.0
            for j in range(len(c) - 1, -1, -1):
                h, dh = h * z + c[j], dh * z + h
            h += others[i]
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
def _exact_log_likelihood(spline: Curve, exact: Exact, target: Array, slope: Array) -> float:
    latent, mean, slopes, value = exact.latent, exact.mean, exact.slopes, spline.value
    for i in range(len(mean)):
        mean[i] = latent[i] - target[i] + value[i]
    total = measure(exact.rows, mean, exact.logs, slopes)
    for i in range(len(mean)):
        slope[i] *= slopes[i]
    return total


class DirectionDensity(NamedTuple):
    """The log density of omega on the sphere."""

    axis: Axis
    spline: Curve
    moving: Any
    varying: Any
    target: Array
    weight: Array
    slope: Array

    def __call__(self, x: Array) -> float:
        place(self.axis, self.spline, self.moving, x, self.slope)
        fit = log_likelihood(self.spline, self.varying, self.target, self.weight, self.slope)
        return fit + dot(self.axis.pull, x)


class Geodesic(NamedTuple):
    """The same density as a function of v, with its force along the sphere."""

    density: DirectionDensity
    exact: Any
    v: Array
    omega: Array
    stiffness: Array  # the mean square of the first force
    cells: Array  # the `grid` and the `pieces`, for knots that stay
    bounded: Array
    table: Array

    def __call__(self, x: tuple[int, Array]) -> float:
        return _visit(self, self.density.moving, self.exact, x[0], x[1])

    def drift(self, x: tuple[Array, float]) -> None:
        momentum, v = x[0], self.v
        speed = math.sqrt(dot(momentum, momentum))
        cos, sin = math.cos(speed * x[1]), math.sin(speed * x[1])
        for j in range(len(v)):
            v[j], momentum[j] = (
                cos * v[j] + sin * momentum[j] / speed,
                cos * momentum[j] - sin * speed * v[j],
            )


@kernel
def _visit(path: Geodesic, moving: Any, exact: Any, turn: int, force: Array) -> float:
    """The likelihood, the prior and the Jacobian |A v|^-p."""
    (index, spline, _, varying, target, weight, slope), omega = path.density, path.omega
    cells, bounded, table = path.cells, path.bounded, path.table
    assign(omega, _apply(index.A, path.v))
    if turn:
        _project(index, spline, moving, omega)
        if moving is not None:
            (cells, bounded), table = grid(spline.knots, len(slope)), pieces(spline)
        locate(spline.u, cells, bounded, spline.piece)
    evaluate(spline, table, slope)
    if exact is None:
        fit = log_likelihood(spline, varying, target, weight, slope)
    else:
        fit = _exact_log_likelihood(spline, exact, target, slope)
    length, gradient = normalise(omega), _apply(index.X, slope)
    prior = dot(index.pull, omega)
    for j in range(len(omega)):
        gradient[j] += (index.pull[j] - (prior + len(omega)) * omega[j]) / length
    combine(index.A, gradient, force)
    add(force, -dot(force, path.v), path.v)
    if not turn:
        path.stiffness[0] = dot(force, force) / (len(omega) - 1)
    return fit + prior - len(omega) * math.log(length)


@kernel
def update_direction(
    state: Array,
    spline: Curve,
    moving: Any,
    residual: Array,
    weight: Array,
    exact: Any,
    index: Axis,
    varying: Any,
    step: float,
    steps: int,
) -> tuple[float, float]:
    """Geodesic Hamiltonian Monte Carlo (Byrne and Girolami 2013).

    Return the acceptance chance, and the mean square of the first force, which estimates the
    posterior's precision.

    With `varying`, `residual` holds the whole error, atom's location included. The force leaves
    out the motion of percentile knots, which keeps the leapfrog reversible and volume-preserving.
    """
    add(residual, 1.0, spline.value)
    saved = spline.u.copy(), spline.value.copy(), spline.knots.copy()
    piece, v, momentum = spline.piece.copy(), _apply(index.inverse, index.omega), index.omega.copy()
    normalise(v)
    for j in range(len(v)):
        momentum[j] = normal(state)
    add(momentum, -dot(momentum, v), v)
    slope, (cells, bounded) = np.empty(len(residual)), grid(spline.knots, len(residual))
    density = DirectionDensity(index, spline, moving, varying, residual, weight, slope)
    path = Geodesic(density, exact, v, v.copy(), np.empty(1), cells, bounded, pieces(spline))
    gain = leapfrog(path, momentum, step, steps)
    if accept(state, gain):
        assign(index.omega, path.omega)
    else:
        assign(spline.u, saved[0])
        assign(spline.value, saved[1])
        assign(spline.knots, saved[2])
        assign(spline.piece, piece)
    add(residual, -1.0, spline.value)
    return chance(gain), path.stiffness[0]
