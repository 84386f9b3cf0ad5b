"""A multivariate regression with B integrated out.

The posterior precision of B is R'R. Its unknowns run column by column in `order`, with the
responses innermost. R's last column is inv(R') times the precision-weighted posterior mean.
"""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, cholesky, dot
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.lapack import upper_factor
from bnpreg.custom_steps.kernels.products import aligned, cross
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample


class System(NamedTuple):
    columns: Array  # the design's columns, then the responses; they may be padded
    weight: Array
    gram: Array  # of `columns`, weighted
    active: Array
    noise: Array  # the responses' precision
    prior: Array  # for each component, the prior precision of one row of B
    component: Array
    mean: Array  # B's prior mean
    order: Array
    R: Array


def new_system(mean: Array, component: Array, weight: Array, noise: Array) -> System:
    q, d = mean.shape
    columns = aligned(q + d, len(weight))
    columns[0] = 1
    return System(
        columns=columns,
        weight=weight,
        gram=np.zeros((q + d, q + d)),
        active=np.ones(q, np.int64),
        noise=noise,
        prior=np.zeros((3, d, d)),
        component=component,
        mean=mean,
        order=np.arange(q),
        R=np.zeros((q * d, q * d + 1)),
    )


def constant(system: System, P: Array) -> float:
    """The terms of the log marginal likelihood that depend on neither columns nor shrinkages."""
    q, d = system.mean.shape
    rows = len(system.weight) * np.linalg.slogdet(system.noise / (2 * np.pi))[1]
    log_dets = rows + d * (np.log(system.weight).sum() + np.linalg.slogdet(P)[1])
    return (log_dets - (system.noise * system.gram[q:, q:]).sum()) / 2


@kernel
def set_gram(system: System, start: int, stop: int) -> None:
    """Recompute the cross-products of this range of `columns`."""
    products = cross(system.columns[start:stop], system.columns, system.weight, start)
    for a in range(start, stop):
        for b in range(len(system.gram)):
            system.gram[a, b] = system.gram[b, a] = products[a - start, b]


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
def factor(system: System, P: Array, covariance: Array, shrinkages: Array) -> float:
    """Factor B's posterior precision, and return the log marginal likelihood less `constant`.

    `covariance` is the prior's Sigma, and `shrinkages` is components by responses. A precision
    that is not positive gives minus infinity.
    """
    (q, d), gram, active, R = system.mean.shape, system.gram, system.active, system.R
    b, total = np.empty(q * d), _set_prior(system, covariance, shrinkages)
    for r in range(q):
        Q, system.order[r] = system.prior[system.component[r]], r
        for i in range(d):
            row, pull = R[r * d + i], 0.0
            for c in range(q):
                both = gram[r, c] * active[r] * active[c]
                for j in range(d):
                    row[c * d + j] = both * system.noise[i, j] + P[r, c] * Q[i, j]
                    pull += P[r, c] * Q[i, j] * system.mean[c, j]
            row[r * d + i] *= 1 + 1e-14  # rounding must not make a singular Gram matrix indefinite
            for c in range(r * d + i):
                row[c] = 0.0
            b[r * d + i] = pull + active[r] * dot(gram[r][q : q + d], system.noise[i])
            total -= pull * system.mean[r, i] / 2
    if not upper_factor(R, False):
        return -math.inf
    for r in range(len(b)):
        R[r, -1] = z = b[r] / R[r, r]
        add(b[r + 1 :], -z, R[r][r + 1 :])
        total += z**2 / 2 - math.log(R[r, r])
    return total


@kernel
def solve(system: System, noise: Array) -> Array:
    """B's posterior mean if `noise` is zero, and a draw if it is standard normal."""
    R, B, x, d = system.R, np.empty(system.mean.shape), noise.copy(), len(system.noise)
    for r in range(len(R) - 1, -1, -1):
        x[r] = (x[r] + R[r, -1] - dot(x[r + 1 :], R[r][r + 1 :])) / R[r, r]
        B[system.order[r // d], r % d] = x[r]
    return B


@kernel
def posterior_covariance(system: System) -> Array:
    """Of B's rows laid end to end, right after `factor`. The last column is scratch."""
    V = system.R.copy()
    upper_factor(V, True)
    for r in range(len(V)):
        for c in range(r):
            V[r, c] = V[c, r]
    return V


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
def append(system: System, crosses: Array, on: bool) -> None:
    """Put the dropped column back, with the products `crosses`. The caller fills in its values."""
    R, column, d = system.R, system.order[-1], len(system.noise)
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
