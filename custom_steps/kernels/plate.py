"""Thin-plate columns and their weighted cross-products. Arrays hold one column in each row."""

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import BLOCK, dot, log
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.lapack import multiply

APART = 2**40  # for columns that are not among the old ones


@leaf
def _squares(z: Array, lengths: Array, knot: Array, start: int, out: Array) -> None:
    last = len(z) - 1
    values, centre, scale = z[last][start:], knot[last], lengths[last] ** -2
    for i in range(len(out)):
        out[i] = 1e-100 + scale * (values[i] - centre) ** 2
    for j in range(0, last, 3):
        k, m = min(j + 1, last), min(j + 2, last)
        a, b, c, s, t, u = z[j][start:], z[k][start:], z[m][start:], knot[j], knot[k], knot[m]
        f, g, h = lengths[j] ** -2, (k < last) / lengths[k] ** 2, (m < last) / lengths[m] ** 2
        for i in range(len(out)):
            out[i] += f * (a[i] - s) ** 2 + g * (b[i] - t) ** 2 + h * (c[i] - u) ** 2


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
    z: Array, lengths: Array, knots: Array, columns: Array, first: int, weight: Array, mixing: Array
) -> Array:
    """Carry a gradient by the knots' columns, which start at `first`, back to the geometry.

    That gradient is mixing @ columns, times `weight`. The result has a row for each knot, and a
    last one for the log lengths.
    """
    out, scratch = np.zeros((len(knots) + 1, len(z))), np.empty((2, BLOCK))
    pull = np.empty((len(knots), BLOCK))
    for start in range(0, len(weight), BLOCK):
        w = weight[start : start + BLOCK]
        block, total = scratch[0][: len(w)], scratch[1]
        multiply(mixing, columns, start, pull)
        for i in range(len(w)):
            total[i] = 0.0
        for k in range(len(knots)):
            source, column, whole = pull[k], columns[first + k][start:], 0.0
            _squares(z, lengths, knots[k], start, block)
            for i in range(len(w)):  # A column gives the log of its squares for one division.
                block[i] = (2 * column[i] / block[i] + 1) * source[i] * w[i]
                total[i] += block[i]
                whole += block[i]
            for j in range(len(z)):
                centre, moment = knots[k, j], dot(block, z[j][start:])
                out[k, j] += (centre * whole - moment) / lengths[j] ** 2
                out[-1, j] -= centre * (centre * whole - 2 * moment) / lengths[j] ** 2
        for j in range(len(z)):
            values, second = z[j][start:], 0.0
            for i in range(len(w)):
                second += total[i] * values[i] ** 2
            out[-1, j] -= second / lengths[j] ** 2
    return out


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
def cross(new: Array, old: Array, weight: Array, within: int) -> Array:
    """new W old', with each new column's own weighted square as one more entry of its row.

    `within` is where `new` starts among the old columns, or `APART`. Symmetry then saves work.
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
            for j in range(0, b, 2):
                if within <= j and j + 1 < within + i:
                    continue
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
            result[i, j] = out[j - within, within + i] if 0 <= j - within < i else out[i, j]
        result[i, b] = out[i, b + 1]
    return result
