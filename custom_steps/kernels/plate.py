"""Thin-plate and Matérn columns, and their derivatives. Arrays hold one column in each row."""

import math

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import BLOCK, assign, exp, log
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.products import add_products, aligned, mix

TINY = 1e-24  # the least square: above its rounding error, so that a column gives back its log


@leaf
def _axis(z: Array, lengths: Array, knot: Array, j: int, start: int) -> tuple[Array, float, float]:
    """A covariate, its scale and the knot's scaled position. Past the last one the scale is 0."""
    k = min(j, len(z) - 1)
    scale = (j == k) / lengths[k]
    return z[k][start:], scale, scale * knot[k]


@leaf
def _squares(z: Array, lengths: Array, knot: Array, start: int, out: Array) -> None:
    for j in range(0, len(z), 4):
        (a, e, s), (b, f, t) = (
            _axis(z, lengths, knot, j, start),
            _axis(z, lengths, knot, j + 1, start),
        )
        (c, g, u), (d, h, v) = (
            _axis(z, lengths, knot, j + 2, start),
            _axis(z, lengths, knot, j + 3, start),
        )
        for i in range(len(out)):
            first = (e * a[i] - s) ** 2 + (f * b[i] - t) ** 2
            out[i] = (out[i] if j else TINY) + first + (g * c[i] - u) ** 2 + (h * d[i] - v) ** 2


@leaf
def plate_columns(z: Array, lengths: Array, knots: Array, out: Array, matern: bool = False) -> None:
    """out[k] = r^2 log r or (1 + r) exp(-r), where r is each row's scaled distance to knot k."""
    for start in range(0, z.shape[1], BLOCK):
        for k in range(len(knots)):
            block = out[k][start : min(start + BLOCK, z.shape[1])]
            _squares(z, lengths, knots[k], start, block)
            for i in range(len(block)):
                if matern:
                    block[i] = (1 + math.sqrt(block[i])) * exp(-math.sqrt(block[i]))
                else:
                    block[i] *= log(block[i]) / 2


@kernel
def plate_pull(
    z: Array,
    lengths: Array,
    knots: Array,
    columns: Array,
    first: int,
    weight: Array,
    mixing: Array,
    matern: bool = False,
) -> Array:
    """Carry a gradient by the knots' columns, which start at `first`, back to the geometry.

    That gradient is mixing @ columns, times `weight`. The result has a row for each knot, and a
    last one for the log lengths.
    """
    count, dim = knots.shape
    padded, moments = np.zeros((count + 3, len(columns) + 3)), np.zeros((count + 3, dim + 1))
    for k in range(count):
        assign(padded[k][: len(columns)], mixing[k])
    out, sums, scratch = np.zeros((count + 1, dim)), np.zeros(count), aligned(6, BLOCK)
    for start in range(0, len(weight), BLOCK):
        w = weight[start : start + BLOCK]
        squares, total = scratch[4][: len(w)], scratch[5]
        for i in range(len(w)):
            total[i] = 0.0
        for top in range(0, count, 4):
            mix(padded[top:], columns, start, len(w), scratch)
            for k in range(top, min(top + 4, count)):
                pull, column, whole = scratch[k - top], columns[first + k][start:], 0.0
                _squares(z, lengths, knots[k], start, squares)
                for i in range(len(w)):  # A column gives the log of its squares for one division.
                    if matern:
                        pull[i] *= -column[i] / (1 + math.sqrt(squares[i])) * w[i]
                    else:
                        pull[i] *= (2 * column[i] / squares[i] + 1) * w[i]
                    total[i] += pull[i]
                    whole += pull[i]
                sums[k] += whole
            for j in range(0, dim, 2):
                add_products(scratch, z, j, start, len(w), moments[top:])
        for j in range(dim):
            values, second = z[j][start:], 0.0
            for i in range(len(w)):
                second += total[i] * values[i] ** 2
            out[-1, j] -= second / lengths[j] ** 2
    for k in range(count):
        for j in range(dim):
            centre = knots[k, j]
            out[k, j] = (centre * sums[k] - moments[k, j]) / lengths[j] ** 2
            out[-1, j] -= centre * (centre * sums[k] - 2 * moments[k, j]) / lengths[j] ** 2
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
