"""Thin-plate columns and their weighted cross-products. Arrays hold one column in each row."""

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import BLOCK, log
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf


@leaf
def _squares(z: Array, lengths: Array, knot: Array, start: int, out: Array) -> None:
    for i in range(len(out)):
        out[i] = 1e-100
    last = len(z) - 1
    for j in range(0, last + 1, 2):
        k = min(j + 1, last)
        a, b, s, t = z[j][start:], z[k][start:], knot[j], knot[k]
        first, second = lengths[j] ** -2, lengths[k] ** -2 if j < last else 0.0
        for i in range(len(out)):
            out[i] += first * (a[i] - s) ** 2 + second * (b[i] - t) ** 2


@leaf
def plate_columns(z: Array, lengths: Array, knots: Array, out: Array) -> None:
    """out[k] = r^2 log r, where r is each row's scaled distance to knot k."""
    for start in range(0, z.shape[1], BLOCK):
        for k in range(len(knots)):
            block = out[k][start : start + BLOCK]
            _squares(z, lengths, knots[k], start, block)
            for i in range(len(block)):
                block[i] *= log(block[i]) / 2


@kernel
def plate_pull(
    z: Array, lengths: Array, knots: Array, pull: Array, weight: Array
) -> tuple[Array, Array]:
    """Carry a gradient by the columns, `pull` times `weight`, back to the knots and log lengths."""
    by_knot, by_length, scratch = np.zeros(knots.shape), np.zeros(len(z)), np.empty(BLOCK)
    for start in range(0, len(weight), BLOCK):
        w = weight[start : start + BLOCK]
        for k in range(len(knots)):
            block, source = scratch[: len(w)], pull[k][start:]
            _squares(z, lengths, knots[k], start, block)
            for i in range(len(w)):
                block[i] = (log(block[i]) + 1) * source[i] * w[i]
            for j in range(len(z)):
                values, centre, first, second = z[j][start:], knots[k, j], 0.0, 0.0
                for i in range(len(w)):
                    first += block[i] * (centre - values[i])
                    second += block[i] * (centre - values[i]) ** 2
                by_knot[k, j] += first / lengths[j] ** 2
                by_length[j] -= second / lengths[j] ** 2
    return by_knot, by_length


@kernel
def plate_derivatives(z: Array, lengths: Array, knot: Array, out: Array) -> None:
    """One knot's column, followed by its derivative by each of the knot's coordinates."""
    column, factor = out[0], np.empty(z.shape[1])
    _squares(z, lengths, knot, 0, column)
    for i in range(len(column)):
        factor[i] = log(column[i]) + 1
        column[i] *= (factor[i] - 1) / 2
    for j in range(len(z)):
        row, values, centre, scale = out[j + 1], z[j], knot[j], lengths[j] ** -2
        for i in range(len(row)):
            row[i] = factor[i] * scale * (centre - values[i])


@kernel
def cross(new: Array, old: Array, weight: Array, symmetric: bool) -> Array:
    """new W old', with each new column's own weighted square as one more entry of its row.

    Blocks of 4 by 2 products stay in registers, which beats BLAS on such thin matrices.
    """
    a, b = len(new), len(old)
    out, weighted = np.zeros((a + 3, b + 2)), np.zeros((4, BLOCK))
    for start in range(0, len(weight), BLOCK):
        w = weight[start : start + BLOCK]
        for i in range(0, a, 4):
            for k in range(min(4, a - i)):
                source, target, square = new[i + k][start:], weighted[k], 0.0
                for r in range(len(w)):
                    target[r] = w[r] * source[r]
                    square += target[r] * source[r]
                out[i + k, b + 1] += square
            u0, u1, u2, u3 = weighted[0], weighted[1], weighted[2], weighted[3]
            for j in range(i if symmetric else 0, b, 2):
                v0, v1 = old[j][start:], old[min(j + 1, b - 1)][start:]
                p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = 0.0
                for r in range(len(w)):
                    x, y = v0[r], v1[r]
                    p0, p1, p2, p3 = p0 + x * u0[r], p1 + x * u1[r], p2 + x * u2[r], p3 + x * u3[r]
                    q0, q1, q2, q3 = q0 + y * u0[r], q1 + y * u1[r], q2 + y * u2[r], q3 + y * u3[r]
                for k, (p, q) in enumerate(((p0, q0), (p1, q1), (p2, q2), (p3, q3))):
                    out[i + k, j] += p
                    out[i + k, j + 1] += q
    result = np.empty((a, b + 1))
    for i in range(a):
        for j in range(b):
            result[i, j] = out[j, i] if symmetric and j < i else out[i, j]
        result[i, b] = out[i, b + 1]
    return result
