"""Which columns are in an index, given its spline and a Gaussian residual.

The direction is taken as w / |w| for a standard normal w, so that one column's weights can change
alone. A column enters less its regression on those that are in, so that a column that repeats
others can come and go without moving the index.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, backward, cholesky, dot
from bnpreg.custom_steps.kernels.direction import Axis, log_likelihood, normalise
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.random import accept, gamma, normal, permutation
from bnpreg.custom_steps.kernels.spline import Curve, evaluate, grid, locate, pieces


class Choice(NamedTuple):
    direction: Array  # of all the weights
    included: Array
    starts: Array  # each column's first weight, and then their number
    metric: Array
    log_odds: Array  # of each column's prior
    crowding: Array  # added to those, by the number of other columns that are in


@kernel
def members(choice: Choice) -> Array:
    """The weights of the included columns."""
    found, size = np.empty(len(choice.direction), np.int64), 0
    for column in range(len(choice.included)):
        for j in range(choice.starts[column], choice.starts[column + 1]):
            found[size] = j
            size += choice.included[column]
    return found[:size]


@leaf
def _project(metric: Array, X: Array, w: Array, inside: Array, u: Array) -> float:
    """Fill in the standardised index of the weights `inside`, and return what it scales them by."""
    square = 0.0
    for a in inside:
        for b in inside:
            square += w[a] * metric[a, b] * w[b]
    scale = 1 / math.sqrt(square) if square > 0 else 0.0
    for i in range(len(u)):
        u[i] = 0.0
    for a in inside:
        add(u, scale * w[a], X[a])
    return scale


@kernel
def regress(metric: Array, inside: Array, first: int, last: int) -> Array:
    """A row of coefficients on the covariates `inside` for each of those from first to last."""
    size = len(inside)
    L = np.empty((size + last - first, size))
    for a in range(len(L)):
        for b in range(size):
            L[a, b] = metric[inside[a] if a < size else first + a - size, inside[b]]
    cholesky(L, size)
    for a in range(size, len(L)):
        backward(L, L[a])
    return L[size:]


@kernel
def newton(X: Array, inside: Array, first: int, shear: Array, scores: Array) -> Array:
    """A normal for a column's weights: its precision's factor L, above L' times its mean.

    `scores` are the rows' slopes by the weighted sum, without that column. The sum of their
    squares stands for the curvature, whatever the noise.
    """
    width = len(shear)
    Z, L = np.empty((width, len(scores))), np.zeros((width + 1, width))
    for a in range(width):
        z, total = Z[a], 0.0
        assign(z, X[first + a])
        for b in range(len(inside)):
            add(z, -shear[a, b], X[inside[b]])
        for i in range(len(z)):
            z[i] *= scores[i]
            total += z[i]
        for b in range(a + 1):
            L[a, b] = dot(z, Z[b]) + (a == b)
        L[width, a] = total
    cholesky(L, width)
    return L


@leaf
def _log_proposal(L: Array, weights: Array) -> float:
    total = 0.0
    for a in range(len(weights)):
        white = -L[-1, a]
        for b in range(a, len(weights)):
            white += L[b, a] * weights[b]
        total += math.log(L[a, a]) - white**2 / 2
    return total


@leaf
def _log_prior(w: Array, pull: Array) -> float:
    return dot(pull, w) / math.sqrt(dot(w, w)) - dot(w, w) / 2


@kernel
def _fit(choice: Choice, axis: Axis, spline: Curve, rows: Any, w: Array, scores: Array) -> float:
    """Place the spline for the included weights, and return the log likelihood."""
    varying, target, weight, cells, bounded, table = rows
    scale = _project(choice.metric, axis.X, w, members(choice), spline.u)
    locate(spline.u, cells, bounded, spline.piece)
    evaluate(spline, table, scores)
    total = log_likelihood(spline, varying, target, weight, scores)
    for i in range(len(scores)):
        scores[i] *= scale
    return total


@kernel
def update_selection(
    state: Array,
    choice: Choice,
    axis: Axis,
    spline: Curve,
    residual: Array,
    weight: Array,
    varying: Any,
    window: int,
) -> None:
    """Try to add or drop each of `window` columns, by a reversible jump (Green 1995).

    A column that enters draws its weights around a Newton step. One that leaves draws them from
    their prior. With `varying`, `residual` is as for `update_direction`.
    """
    add(residual, 1.0, spline.value)
    included, w, count = choice.included, np.zeros(len(choice.direction)), 0
    add(w, math.sqrt(2 * gamma(state, len(w) / 2)), choice.direction)
    for on in included:
        count += on
    cells, bounded = grid(spline.knots, len(residual))
    rows = varying, residual, weight, cells, bounded, pieces(spline)
    scores, new_scores, new = np.empty(len(residual)), np.empty(len(residual)), w.copy()
    fit = _fit(choice, axis, spline, rows, w, scores)
    for column in permutation(state, len(included))[:window]:
        first, last, was = choice.starts[column], choice.starts[column + 1], included[column]
        included[column], sign = 0, 1.0 - 2 * was
        inside = members(choice)
        shear = regress(choice.metric, inside, first, last)
        assign(new, w)
        for j in range(first, last):
            new[j] = normal(state)
        entering, idle = (w, new) if was else (new, w)
        entering, idle, proposal = entering[first:last], idle[first:last], shear
        if not was:
            proposal = newton(axis.X, inside, first, shear, scores)
            add(entering, 1.0, proposal[-1])
            backward(proposal, entering)
        for a in range(last - first):
            for b in range(len(inside)):
                new[inside[b]] -= sign * entering[a] * shear[a, b]
        included[column] = 1 - was
        new_fit = _fit(choice, axis, spline, rows, new, new_scores)
        if was:
            proposal = newton(axis.X, inside, first, shear, new_scores)
        odds = choice.log_odds[column] + choice.crowding[count - was]
        odds -= _log_proposal(proposal, entering) + dot(idle, idle) / 2
        prior = _log_prior(new, axis.pull) - _log_prior(w, axis.pull)
        if accept(state, new_fit - fit + prior + sign * odds):
            w, new, scores, new_scores = new, w, new_scores, scores
            fit, count = new_fit, count + 1 - 2 * was
        else:
            included[column] = was
    _fit(choice, axis, spline, rows, w, scores)
    normalise(w)
    assign(choice.direction, w)
    add(residual, -1.0, spline.value)
