"""A multivariate regression with B integrated out, in which one column can be exchanged.

The posterior precision of B is R'R. Its unknowns run column by column in `order`, with the
responses innermost. R's last column is inv(R') times the precision-weighted posterior mean.
"""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, cholesky, dot
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.plate import cross, plate_columns
from bnpreg.custom_steps.kernels.random import accept, choose, normal, uniform
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample

STEP, STEP_SPREAD = 0.5, 1.0


class System(NamedTuple):
    columns: Array  # the design's columns, then the responses
    weight: Array
    gram: Array  # of `columns`, weighted
    active: Array
    noise: Array  # the responses' precision
    prior: Array  # for each component, the prior precision of one row of B
    component: Array
    mean: Array  # B's prior mean
    order: Array
    R: Array


class Knots(NamedTuple):
    """Knots that share their covariates `z`, each with a Normal(centre, root root') prior."""

    positions: Array
    centres: Array
    root: Array
    whitener: Array  # inv(root)
    z: Array
    lengths: Array
    first: int  # the design column of the first

    def columns(self) -> slice:
        return slice(self.first, self.first + len(self.positions))


@kernel
def _set_prior(system: System, covariance: Array, shrinkages: Array) -> float:
    """Fill in inv(L^(1/2) Sigma L^(1/2)), returning half the log determinant over B's rows."""
    d = len(covariance)
    A = np.zeros((2 * d, d))
    for i in range(d):
        A[d + i, i] = 1.0
        for j in range(d):
            A[i, j] = covariance[i, j]
    total = -len(system.component) * cholesky(A, d)
    for i in range(d):
        for part in system.component:
            total -= math.log(shrinkages[part, i]) / 2
        for j in range(d):
            for part in range(len(shrinkages)):
                system.prior[part, i, j] = dot(A[d + i], A[d + j]) / math.sqrt(
                    shrinkages[part, i] * shrinkages[part, j]
                )
    return total


@kernel
def assemble(
    system: System, P: Array, covariance: Array, shrinkages: Array
) -> tuple[Array, Array, float]:
    """B's posterior precision, that times its mean, and the prior's own log density at zero."""
    (q, d), gram, active = system.mean.shape, system.gram, system.active
    A, b, prior = (
        np.empty((q * d, q * d)),
        np.zeros(q * d),
        _set_prior(system, covariance, shrinkages),
    )
    for r in range(q):
        Q = system.prior[system.component[r]]
        for i in range(d):
            row, pull = A[r * d + i], 0.0
            for c in range(q):
                both = gram[r, c] * active[r] * active[c]
                for j in range(d):
                    row[c * d + j] = both * system.noise[i, j] + P[r, c] * Q[i, j]
                    pull += P[r, c] * Q[i, j] * system.mean[c, j]
            row[r * d + i] *= 1 + 1e-14  # rounding must not make a singular Gram matrix indefinite
            b[r * d + i] = pull + active[r] * dot(gram[r][q : q + d], system.noise[i])
            prior -= pull * system.mean[r, i] / 2
    return A, b, prior


@leaf
def adopt_factor(system: System, upper: Array, b: Array) -> float:
    """Store a fresh Cholesky factor and its solve of b. Return their part of the log evidence."""
    total = 0.0
    for r in range(len(b)):
        system.order[r // len(system.noise)] = r // len(system.noise)
        assign(system.R[r][:-1], upper[r])
        system.R[r, -1] = z = b[r] / upper[r, r]
        add(b[r + 1 :], -z, upper[r][r + 1 :])
        total += z**2 / 2 - math.log(upper[r, r])
    return total


@kernel
def drop(system: System, column: int) -> None:
    """Take a column out of R by Givens rotations. It moves to the end of `order`."""
    R, order, d, slot = system.R, system.order, len(system.noise), 0
    size = len(R) - d
    while order[slot] != column:
        slot += 1
    assign(order[slot:-1], order[slot + 1 :].copy())
    order[-1] = column
    for i in range(len(R)):
        row = R[i][max(slot * d, i - d) :]
        for j in range(len(row) - d - 1):
            row[j] = row[j + d]
    for j in range(slot * d, size):
        for i in range(j + d, j, -1):
            top, bottom = R[i - 1][j:], R[i][j:]
            radius = math.sqrt(top[0] ** 2 + bottom[0] ** 2)
            if radius > 0:
                cos, sin = top[0] / radius, bottom[0] / radius
                for k in range(len(top)):
                    top[k], bottom[k] = (
                        cos * top[k] + sin * bottom[k],
                        cos * bottom[k] - sin * top[k],
                    )


@kernel
def reduce(system: System, crosses: Array) -> Array:
    """New columns against the dropped factor, one row for each column and response.

    A row holds its part of R's new column and, last, its product with the unexplained response.
    """
    R, (q, d) = system.R, system.mean.shape
    size = len(R) - d
    Z = np.zeros((len(crosses) * d, len(R) + 1))
    for t in range(len(crosses)):
        for i in range(d):
            row = Z[t * d + i]
            for slot in range(q - 1):
                product = crosses[t, system.order[slot]] * system.active[system.order[slot]]
                for j in range(d):
                    row[slot * d + j] = product * system.noise[i, j]
            row[-1] = dot(crosses[t][q : q + d], system.noise[i])
    for r in range(size):
        rest, inverse = R[r][r + 1 :], 1 / R[r, r]
        for t in range(len(Z)):
            Z[t, r] *= inverse
            add(Z[t][r + 1 :], -Z[t, r], rest)
    return Z


@leaf
def score(system: System, column: int, square: float, Z: Array, L: Array) -> float:
    """The log evidence gained by a reduced column. `L` receives its block of the factor."""
    d, Q = len(Z), system.prior[system.component[column]]
    size = len(system.R) - d
    for i in range(d):
        L[d, i] = Z[i, -1] + dot(Q[i], system.mean[column])
        for j in range(i + 1):
            L[i, j] = square * system.noise[i, j] - dot(Z[i][:size], Z[j]) + Q[i, j]
        L[i, i] = max(L[i, i], Q[i, i], 1e-14 * square * system.noise[i, i])
    log_det = cholesky(L, d)
    return dot(L[d], L[d]) / 2 - log_det


@kernel
def append(system: System, values: Array, crosses: Array, on: bool) -> None:
    """Put the dropped column back with these values, whose products are `crosses`."""
    R, column, d = system.R, system.order[-1], len(system.noise)
    assign(system.columns[column], values)
    for j in range(len(system.gram)):
        system.gram[j, column] = system.gram[column, j] = crosses[0, -1 if j == column else j]
    system.active[column] = on
    crosses = crosses if on else np.zeros(crosses.shape)
    Z, L, size = reduce(system, crosses), np.empty((d + 1, d)), len(R) - d
    score(system, column, crosses[0, -1], Z, L)
    for i in range(d):
        for r in range(size):
            R[r, size + i], R[size + i, r] = Z[i, r], 0.0
        for j in range(d + 1):
            R[size + i, size + j] = L[j, i] if j >= i else 0.0


@leaf
def log_knot_prior(knots: Knots, k: int, position: Array) -> float:
    total = 0.0
    for row in knots.whitener:
        total -= (dot(row, position) - dot(row, knots.centres[k])) ** 2 / 2
    return total


@leaf
def _log_scale(gain: float, dim: int) -> float:
    """The median log step for a knot that adds this much evidence: the more, the stiffer it is."""
    return math.log(STEP / math.sqrt(dim) / math.sqrt(1 + max(gain, 0.0)))


@kernel
def move_knot(
    state: Array, system: System, knots: Knots, k: int, local: bool, log_odds: float, trial: Array
) -> None:
    """Choose among a knot's position and `len(trial)` others, with B integrated out.

    The others come from the prior or, if `local`, from around a centre that is itself drawn around
    the knot, so that all are exchangeable (Tjelmeland 2004). The step is drawn to suit the current
    position, so each position's weight holds the chance that it would have drawn that step.
    With finite `log_odds` the knot's indicator is chosen too.
    """
    column, tries, d, dim = knots.first + k, len(trial), len(system.noise), len(knots.z)
    current, L = np.zeros((2, len(system.gram) + 1)), np.empty((d + 1, d))  # its column, and none
    assign(current[0][:-1], system.gram[column])
    current[0, -1] = system.gram[column, column]
    drop(system, column)
    Z = reduce(system, current)
    absent = score(system, column, 0.0, Z[d:], L)
    gain = score(system, column, current[0, -1], Z[:d], L) - absent
    log_step = _log_scale(gain, dim) + STEP_SPREAD * normal(state)

    options, noise, step = np.empty((tries + 1, dim)), np.empty(dim), math.exp(log_step)
    assign(options[tries], knots.positions[k])
    centre = options[tries].copy()
    for j in range(dim):
        centre[j] += step * normal(state)
    for t in range(tries):
        for j in range(dim):
            noise[j] = normal(state)
        for j in range(dim):
            options[t, j] = (
                centre[j] + step * noise[j]
                if local
                else knots.centres[k, j] + dot(knots.root[j], noise)
            )
    plate_columns(knots.z, knots.lengths, options[:tries], trial)
    crosses = cross(trial, system.columns, system.weight, False)
    Z, logs = reduce(system, crosses), np.empty(2 * tries + 2)
    for t in range(tries + 1):
        own = (
            gain
            if t == tries
            else score(system, column, crosses[t, -1], Z[t * d : t * d + d], L) - absent
        )
        chance = -(((log_step - _log_scale(own, dim)) / STEP_SPREAD) ** 2) / 2
        prior = log_knot_prior(knots, k, options[t]) + chance if local else 0.0
        logs[2 * t], logs[2 * t + 1] = prior - max(log_odds, 0.0), prior + own + min(log_odds, 0.0)
    t, on = divmod(choose(state, logs), 2)
    if t < tries:
        append(system, trial[t], crosses[t : t + 1], on == 1)
    else:
        append(system, system.columns[column], current[:1], on == 1)
    assign(knots.positions[k], options[t])


@leaf
def swap_knots(state: Array, knots: Knots, B: Array, included: Array) -> None:
    """Exchange the names of two knots, which only their priors tell apart."""
    count, positions = len(knots.positions), knots.positions
    for _ in range(6 * count):
        a, b = int(uniform(state) * count), int(uniform(state) * count)
        ratio = log_knot_prior(knots, a, positions[b]) + log_knot_prior(knots, b, positions[a])
        ratio -= log_knot_prior(knots, a, positions[a]) + log_knot_prior(knots, b, positions[b])
        if accept(state, ratio):
            for rows in (positions, B):
                for j in range(rows.shape[1]):
                    rows[a, j], rows[b, j] = rows[b, j], rows[a, j]
            included[a], included[b] = included[b], included[a]


class Shrinkage(NamedTuple):
    """One response's log shrinkage given its component's coefficients."""

    hypers: Array
    response: int
    rows: float
    products: Array  # their scatter, times Sigma's inverse elementwise

    def __call__(self, x: float) -> float:
        j, root = self.response, math.exp(-x / 2)
        total = (
            log_prior(self.hypers[j], x, root**-2)
            - (self.rows * x + self.products[j, j] * root**2) / 2
        )
        for k in range(len(self.hypers)):
            if k != j:
                total -= self.products[j, k] * root / math.sqrt(self.hypers[k, VALUE])
        return total


@leaf
def update_shrinkages(state: Array, hypers: Array, rows: float, products: Array) -> None:
    for j in range(len(hypers)):
        if hypers[j, FREE]:
            target, x = Shrinkage(hypers, j, rows, products), math.log(hypers[j, VALUE])
            hypers[j, VALUE] = math.exp(slice_sample(state, target, x, 5 / math.sqrt(rows)))
