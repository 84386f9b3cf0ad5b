"""A Gaussian multilevel regression, solved by eliminating one level of groups at a time.

This is lme4's sparse Cholesky factorisation, for nested groups under dense columns. The dense
columns are a last level with one group. A level's unknowns are changes from its present effects,
and the groups lie on the last axis of every array, so that small matrices vectorise across them.
"""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, backward, cholesky, dot, log
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.random import normal

LONG_RUN = 8  # rows of one group in a row, from which a vector product beats scattered sums
RIDGE = 1e-13  # of a pivot's own square: its rounding error


class Runs(NamedTuple):
    codes: Array
    starts: Array  # of the runs of equal codes and of their end; empty where runs are short


def runs_of(codes: Array) -> Runs:
    starts = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
    long = len(codes) >= LONG_RUN * (len(starts) - 1)
    return Runs(codes.view(np.uint64), starts[: len(starts) * long])


class Level(NamedTuple):
    runs: Runs
    columns: Array  # by rows: its own, and then those of the levels that hold it
    gram: Array  # own columns by all and the residual, above the diagonal
    whitened: Array  # the same times inv(C) R'; R R' is the prior covariance and C C' is I + R'ΛR
    own: Array  # that for its own columns and the residual alone
    triangle: Array  # C, with its diagonal inverted
    change: Array  # from each effect to its prior mean, or to its new draw


def new_level(codes: Array, count: int, columns: Array, size: int) -> Level:
    shapes = (len(columns) + 1,), (len(columns) + 1,), (size + 1,), (size,), ()
    return Level(runs_of(codes), columns, *(np.zeros((size, *shape, count)) for shape in shapes))


@leaf
def accumulate(runs: Runs, factor: float, a: Array, b: Array, out: Array) -> None:
    """Add factor * a * b to each item's group."""
    codes, starts = runs
    for r in range(len(starts) - 1):
        out[codes[starts[r]]] += factor * dot(a[starts[r] : starts[r + 1]], b[starts[r] :])
    for i in range(0 if len(starts) else len(codes)):
        out[codes[i]] += factor * a[i] * b[i]


@leaf
def distribute(runs: Runs, factor: float, values: Array, a: Array, out: Array) -> None:
    """Add factor * a times its group's value to each item."""
    codes, starts = runs
    for r in range(len(starts) - 1):
        add(out[starts[r] : starts[r + 1]], factor * values[codes[starts[r]]], a[starts[r] :])
    for i in range(0 if len(starts) else len(codes)):
        out[i] += factor * values[codes[i]] * a[i]


@leaf
def fill(out: Array, value: float) -> None:
    for j in range(len(out)):
        out[j] = value


@leaf
def _subtract(out: Array, a: Array, b: Array) -> None:
    for j in range(len(out)):
        out[j] -= a[j] * b[j]


@leaf
def _times(out: Array, a: Array) -> None:
    for j in range(len(out)):
        out[j] *= a[j]


@leaf
def weight_ratio(weight: Array, old: Array) -> float:
    """The one factor by which all the weights have changed, or 0."""
    ratio = weight[0] / old[0]
    for i in range(len(old)):
        if not abs(weight[i] - ratio * old[i]) <= 1e-12 * weight[i]:
            return 0.0
    return ratio


@leaf
def gather(level: Level, residual: Array, weight: Array, scratch: Array, first: int) -> None:
    """The weighted products with the columns from `first` on."""
    columns, gram = level.columns, level.gram
    for b in range(first, len(columns) + 1):
        other = columns[b] if b < len(columns) else residual
        for i in range(len(scratch)):
            scratch[i] = weight[i] * other[i]
        for a in range(min(b + 1, len(gram))):
            fill(gram[a, b], 0.0)
            accumulate(level.runs, 1.0, scratch, columns[a], gram[a, b])


@leaf
def factor_each(C: Array, V: Array, first: int) -> float:
    """Factor each group's C, solve V's columns from `first` on, and return the log determinant."""
    total = 0.0
    for a in range(len(C)):
        pivots = C[a, a]
        for j in range(len(pivots)):
            pivots[j] = pivots[j] * (1 + RIDGE) + 1e-200
        for b in range(a + 1):
            for c in range(b):
                _subtract(C[a, b], C[a, c], C[b, c])
            if b < a:
                _times(C[a, b], C[b, b])
        for j in range(len(pivots)):
            total += log(abs(pivots[j])) / 2
            pivots[j] = 1 / math.sqrt(abs(pivots[j]))
        for column in range(first, V.shape[1]):
            for c in range(a):
                _subtract(V[a, column], C[a, c], V[c, column])
            _times(V[a, column], pivots)
    return total


@leaf
def solve_back(C: Array, V: Array, first: int) -> None:
    """Multiply V's columns from `first` on by each group's inv(C')."""
    for column in range(first, V.shape[1]):
        for a in range(len(C) - 1, -1, -1):
            for c in range(a + 1, len(C)):
                _subtract(V[a, column], C[c, a], V[c, column])
            _times(V[a, column], C[a, a])


@leaf
def whiten(level: Level, root: Array, scale: float, V: Array, first: int) -> float:
    """Fill V and C for R = scale * root, with each effect moved by `change`. Return log |C|."""
    gram, C, size, last = level.gram, level.triangle, len(root), V.shape[1] - 1
    for a in range(size):
        for column in range(last + 1):
            b = column if column < last else gram.shape[1] - 1
            fill(V[a, column], 0.0)
            for c in range(a, size):
                add(V[a, column], scale * root[c, a], gram[min(b, c), max(b, c)])
        for b in range(size):
            _subtract(V[a, last], V[a, b], level.change[b])
        for b in range(a + 1):
            fill(C[a, b], 1.0 * (a == b))
            for c in range(b, size):
                add(C[a, b], scale * root[c, b], V[a, c])
    return factor_each(C, V, first)


@leaf
def absorb(level: Level, offset: int, holders: Runs, outer: Array) -> None:
    """Integrate a whitened level out of the `outer` Gram matrices, whose columns start here."""
    V = level.whitened
    for a in range(len(outer)):
        for c in range(len(V)):
            for b in range(a, outer.shape[1]):
                accumulate(holders, -1.0, V[c, offset + a], V[c, offset + b], outer[a, b])
            accumulate(holders, -1.0, level.gram[c, offset + a], level.change[c], outer[a, -1])


@leaf
def condition(level: Level, offset: int, holders: Runs, change: Array) -> None:
    """Take an outer level's drawn `change` out of the products with the residual."""
    gram = level.gram
    for a in range(len(gram)):
        for b in range(len(change)):
            distribute(holders, -1.0, change[b], gram[a, offset + b], gram[a, -1])


@leaf
def scatter(runs: Runs, columns: Array, effects: Array, factor: float, out: Array) -> None:
    """Add factor times each row's part of its group's effects."""
    for a in range(len(effects)):
        distribute(runs, factor, effects[a], columns[a], out)


@kernel
def draw_dense(state: Array, level: Level, curvature: Array, slope: Array, residual: Array) -> None:
    """The last level's change, given its prior. Where that cannot be factored, nothing changes."""
    size, gram = len(slope), level.gram
    A = np.empty((size + 1, size))
    for a in range(size):
        for b in range(a + 1):
            A[a, b] = gram[b, a, 0] * (1 + RIDGE * (a == b)) + curvature[a, b]
        A[size, a] = gram[a, size, 0] + slope[a]
    cholesky(A, size)
    for a in range(size):
        A[size, a] += normal(state)
    backward(A, A[size])
    finite = math.isfinite(dot(A[size], A[size]))
    for a in range(size):
        level.change[a, 0] = A[size, a] if finite else 0.0
    scatter(level.runs, level.columns, level.change, -1.0, residual)
