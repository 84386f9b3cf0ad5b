"""Elementary functions and small dense algebra, written so that LLVM vectorises them."""

import math

import numpy as np

from bnpreg.custom_steps.kernels.jit import Array, leaf

LOG2 = math.log(2)
SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
BLOCK = 512  # rows at a time, so that a few arrays stay in the first-level cache


@leaf
def exp(x: float) -> float:
    """exp to 11 digits, for x within +-700 and clipped outside."""
    x = x if x > -700.0 else -700.0
    x = x if x < 700.0 else 700.0
    k = np.floor(x / LOG2 + 0.5)
    r = x - k * LOG2
    r2 = r * r
    r4 = r2 * r2  # Estrin's scheme for the series keeps the chain of dependent products short.
    high = (1 / 24 + r / 120) + r2 * (1 / 720 + r / 5040) + r4 * (1 / 40320 + r / 362880)
    exponent = np.float64(k + (2.0**52 + 1023)).view(np.int64) << 52
    return ((1 + r) + r2 * (1 / 2 + r / 6) + r4 * high) * np.int64(exponent).view(np.float64)


@leaf
def log(x: float) -> float:
    """log to 13 digits, for a positive finite x."""
    bits = np.float64(x).view(np.int64)
    k = (bits - SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (k << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    t2 = t * t
    high = (2 / 9 + t * (2 / 11)) + t2 * (2 / 13 + t * (2 / 15))
    series = (2 + t * (2 / 3)) + t2 * (2 / 5 + t * (2 / 7)) + t2 * t2 * high
    return series * s + np.int32(k) * LOG2


@leaf
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@leaf
def add(target: Array, factor: float, source: Array) -> None:
    """target += factor * source."""
    for i in range(len(target)):
        target[i] += factor * source[i]


@leaf
def assign(target: Array, source: Array) -> None:
    """target[:] = source, which Numba would take a second to compile."""
    for i in range(len(target)):
        target[i] = source[i]


@leaf
def exchange(a: Array, b: Array) -> None:
    for i in range(len(a)):
        a[i], b[i] = b[i], a[i]


@leaf
def combine(rows: Array, weights: Array, out: Array) -> None:
    """out = weights @ rows."""
    last = len(rows) - 1
    for start in range(0, len(out), 4 * BLOCK):
        block = out[start : start + 4 * BLOCK]
        for i in range(len(block)):
            block[i] = 0.0
        for j in range(0, last + 1, 2):
            a, b = rows[j][start:], rows[min(j + 1, last)][start:]
            first, second = weights[j], weights[j + 1] if j < last else 0.0
            for i in range(len(block)):
                block[i] += first * a[i] + second * b[i]


@leaf
def cholesky(A: Array, size: int) -> float:
    """Factor A[:size, :size] = L L' in place and return log |L|.

    Rows past `size` are right-hand sides, and are multiplied by inv(L). If the matrix is not
    positive definite the result is NaN, which every Metropolis test rejects.
    """
    log_det, product = 0.0, 1.0
    for j in range(size):
        row = A[j][:j]
        pivot = A[j, j] - dot(row, row)
        A[j, j] = math.sqrt(pivot) if pivot > 0 else math.nan
        product *= A[j, j]
        if not 1e-100 < product < 1e100:
            log_det, product = log_det + math.log(product), 1.0
        inverse = 1 / A[j, j]
        for i in range(j + 1, len(A)):
            A[i, j] = (A[i, j] - dot(row, A[i])) * inverse
    return log_det + math.log(product)


@leaf
def forward(L: Array, vector: Array) -> None:
    """vector = inv(L) vector, for a lower triangular L."""
    for i in range(len(vector)):
        vector[i] = (vector[i] - dot(vector[:i], L[i])) / L[i, i]


@leaf
def backward(L: Array, vector: Array) -> None:
    """vector = inv(L') vector."""
    for i in range(len(vector) - 1, -1, -1):
        vector[i] /= L[i, i]
        add(vector[:i], -vector[i], L[i])
