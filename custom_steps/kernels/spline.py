"""The spike-and-slab spline, given a Gaussian residual with known precisions.

Between knots the spline is a polynomial in u, so it is evaluated from a table of pieces, and its
Gram matrix comes from the weighted moments of u between knots: O(rows + knots^2) in all.
Columns are the powers of u up to the degree, then one for each knot. Past the bend, all but
the linear one are polynomials in w, which is u on a log scale.
"""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, backward, cholesky, dot, log
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.random import accept, normal, permutation, uniform
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior

SLAB_MOVES = 3
RIDGE = 1e-13  # of a knot's own square: the rounding error of its products with its neighbours


class Curve(NamedTuple):
    knots: Array  # sorted
    included: Array
    coefficients: Array
    polynomial: Array
    u: Array  # for each row: its argument, the number of knots below it, and the spline's value
    piece: Array
    value: Array
    bend: float
    margin: float  # beyond the outer knots, from where the columns are straight in w


class SplinePrior(NamedTuple):
    mean: Array  # of the polynomial
    sd: Array
    slab: Array
    inclusion: Array


@kernel
def grid(knots: Array, rows: int) -> tuple[Array, Array]:
    """The number of knots below each cell of an even grid, and the knots followed by infinity."""
    cells, count = min(2 * rows, 2048), len(knots)
    low, width = knots[0], max(knots[-1] - knots[0], 1e-6) / cells
    table, bounded, k = np.empty(cells + 1, np.uint64), np.empty(count + 1), 0
    assign(bounded[:-1], knots)
    bounded[count] = math.inf
    for cell in range(cells + 1):
        while bounded[k] < low + (cell - 1e-3) * width:
            k += 1
        table[cell] = k
    return table, bounded


@leaf
def locate(u: Array, table: Array, bounded: Array, piece: Array) -> None:
    """Count the knots below each u, starting from its cell of the `grid`. NaN gives 0."""
    cells = len(table) - 1
    low, width = bounded[0], max(bounded[-2] - bounded[0], 1e-6) / cells
    for i in range(len(u)):
        position = (u[i] - low) / width
        position = position if position > 0 else 0.0
        below = table[np.uint32(position if position < cells else cells)]
        below += np.uint64(bounded[below] < u[i])
        while bounded[below] < u[i]:
            below += np.uint64(1)
        piece[i] = below


@leaf
def compress(u: float, bend: float) -> float:
    return math.copysign(bend * (1 + log(abs(u) / bend)), u) if abs(u) > bend else u


@leaf
def curved(spline: Curve) -> tuple[float, float]:
    """The ends of the range of w beyond which the columns follow their tangents."""
    if len(spline.polynomial) == 2:
        return -math.inf, math.inf
    first, last = compress(spline.knots[0], spline.bend), compress(spline.knots[-1], spline.bend)
    return first - spline.margin, last + spline.margin


@leaf
def expand(spline: Curve, k: int) -> tuple[float, float, float, float]:
    """The power coefficients of (w - knot k)^degree."""
    knot, degree = compress(spline.knots[k], spline.bend), len(spline.polynomial) - 1
    if degree == 1:
        return -knot, 1.0, 0.0, 0.0
    if degree == 2:
        return knot**2, -2 * knot, 1.0, 0.0
    return -(knot**3), 3 * knot**2, -3 * knot, 1.0


@kernel
def pieces(spline: Curve) -> Array:
    """The power coefficients of the polynomial between each pair of knots."""
    count, degree = len(spline.knots), len(spline.polynomial) - 1
    table = np.zeros((count + 1, 4))
    for k in range(count):  # Each basis function flips its sign at its knot.
        powers, beta = expand(spline, k), spline.included[k] * spline.coefficients[k]
        for j in range(4):
            table[k + 1, j] = table[k, j] + 2 * beta * powers[j]
    for j in range(degree + 1):
        start = spline.polynomial[j] - table[count, j] / 2
        for k in range(count + 1):
            table[k, j] += start
    return table


@leaf
def _on_piece(table: Array, k: int, w: float, low: float, high: float) -> tuple[float, float]:
    """The value and the slope by w."""
    x = min(max(w, low), high)
    cubic = x * table[k, 3]
    square = x * (table[k, 2] + cubic)
    rise = table[k, 1] + 2 * square + x * cubic
    return table[k, 0] + x * (table[k, 1] + square) + rise * (w - x), rise


@leaf
def evaluate(spline: Curve, table: Array, slope: Array) -> None:
    """Fill `spline.value`, and `slope` with the derivative, from `u`, `piece` and the `pieces`."""
    u, piece, value, bend = spline.u, spline.piece, spline.value, spline.bend
    (low, high), linear = curved(spline), spline.polynomial[1]
    for i in range(len(u)):
        value[i], slope[i] = _on_piece(table, piece[i], u[i], low, high)
    for i in range(len(u) if bend < math.inf else 0):
        if abs(u[i]) > bend:
            w = compress(u[i], bend)
            level, rise = _on_piece(table, piece[i], w, low, high)
            value[i] = level + linear * (u[i] - w)
            slope[i] = linear + (rise - linear) * bend / abs(u[i])


@kernel
def refresh(spline: Curve, residual: Array) -> None:
    """Evaluate the spline again after its coefficients changed, and keep the residual in step."""
    add(residual, 1.0, spline.value)
    evaluate(spline, pieces(spline), np.empty(len(residual)))
    add(residual, -1.0, spline.value)


@kernel
def _columns(spline: Curve, chosen: Array) -> tuple[Array, Array]:
    """Each column's power coefficients, and the piece below which its sign is flipped."""
    first, size = len(spline.polynomial), len(spline.polynomial) + len(chosen)
    powers, below = np.zeros((size, 4)), np.zeros(size, np.int64)
    for a in range(size):
        if a < first:
            powers[a, a] = 1.0
        else:
            expanded, below[a] = expand(spline, chosen[a - first]), chosen[a - first] + 1
            for j in range(4):
                powers[a, j] = expanded[j]
    return powers, below


@leaf
def _fill_row(
    spline: Curve, powers: Array, below: Array, i: int, low: float, high: float, row: Array
) -> None:
    w = compress(spline.u[i], spline.bend)
    for a in range(len(powers)):
        row[a] = _on_piece(powers, a, w, low, high)[0] * (-1 if spline.piece[i] < below[a] else 1)
    row[1] = spline.u[i]


@kernel
def group_sums(spline: Curve, chosen: Array, codes: Array, weight: Array, count: int) -> Array:
    """Groups by columns: the weighted sums of the polynomial's and the `chosen` knots' columns."""
    (powers, below), (low, high) = _columns(spline, chosen), curved(spline)
    out, row = np.zeros((count, len(powers))), np.empty(len(powers))
    for i in range(len(codes)):
        _fill_row(spline, powers, below, i, low, high, row)
        add(out[codes[i]], weight[i], row)
    return out


@kernel
def gram(spline: Curve, chosen: Array, residual: Array, weight: Array) -> Array:
    """X'WX for the polynomial and the `chosen` knots, which ascend, with X'Wy as the last row."""
    first = len(spline.polynomial)
    moments, u, piece = np.zeros((len(spline.knots) + 2, 16)), spline.u, spline.piece
    (low, high), bend, outside, excess_square, excess_y = (
        curved(spline),
        spline.bend,
        False,
        0.0,
        0.0,
    )
    least, most = max(low, -bend), min(high, bend)
    for i in range(len(u)):
        k, x, w = piece[i] + np.uint32(1), u[i], weight[i]
        wy = w * (residual[i] + spline.value[i])
        if not least <= x <= most:
            x = compress(x, bend)
            if not low <= x <= high:
                outside = True
                continue
            excess = u[i] - x  # of the linear column over its polynomial
            excess_square, excess_y = excess_square + w * excess**2, excess_y + wy * excess
            product = w * excess
            for j in range(12, 16):
                moments[k, j] += product
                product *= x
        x2 = x * x
        moments[k, 0] += w
        moments[k, 1] += w * x
        moments[k, 2] += w * x2
        moments[k, 8] += wy
        moments[k, 9] += wy * x
        if first > 2:
            moments[k, 3] += w * x * x2
            moments[k, 4] += w * x2 * x2
            moments[k, 10] += wy * x2
        if first > 3:
            moments[k, 5] += w * x * x2 * x2
            moments[k, 6] += w * x2 * x2 * x2
            moments[k, 11] += wy * x * x2
    for k in range(1, len(moments)):
        for j in range(16):
            moments[k, j] += moments[k - 1, j]

    size, last = first + len(chosen), len(moments) - 1
    (powers, below), out = _columns(spline, chosen), np.zeros((size + 1, size + 1))
    # The product of two columns changes sign only between their knots.
    own, whole = np.zeros((size, 4)), np.zeros((size, 4))
    for a in range(size):
        for i in range(first):
            out[size, a] += powers[a, i] * (moments[last, 8 + i] - 2 * moments[below[a], 8 + i])
            for j in range(first):
                own[a, j] += 2 * powers[a, i] * moments[below[a], i + j]
                whole[a, j] += powers[a, i] * moments[last, i + j]
        out[a, size] = out[size, a]
        for b in range(a + 1):
            total = 0.0
            for j in range(4):
                total += powers[b, j] * (whole[a, j] - own[a, j]) + powers[a, j] * own[b, j]
            out[a, b] = out[b, a] = total
    for a in range(size + 1 if excess_square else 0):
        product = excess_y if a == size else excess_square / 2 if a == 1 else 0.0
        for j in range(first if a < size else 0):
            product += powers[a, j] * (moments[last, 12 + j] - 2 * moments[below[a], 12 + j])
        out[a, 1] += product
        out[1, a] += product
    for i in range(len(u) if outside else 0):  # On the tangents, rows enter one by one.
        if not low <= compress(u[i], bend) <= high:
            row = np.empty(size + 1)
            _fill_row(spline, powers, below, i, low, high, row)
            row[size] = residual[i] + spline.value[i]
            for a in range(size + 1):
                add(out[a], weight[i] * row[a], row)
    return out


@kernel
def precision_of(
    spline: Curve, prior: SplinePrior, chosen: Array, residual: Array, weight: Array
) -> Array:
    """The `gram` matrix, with the polynomial's prior added.

    Without the ridge, rounding error among nearly collinear knots would pass for evidence of an
    ever wider slab.
    """
    A = gram(spline, chosen, residual, weight)
    for a in range(len(prior.mean), len(A) - 1):
        A[a, a] *= 1 + RIDGE
    for a in range(len(prior.mean)):
        A[a, a] += prior.sd[a] ** -2
        A[a, -1] = A[-1, a] = A[a, -1] + prior.mean[a] * prior.sd[a] ** -2
    return A


@leaf
def _sweep(A: Array, k: int, sign: float) -> None:
    """The symmetric sweep operator: sign 1 brings column k into the model, -1 takes it out.

    Short rows cost mostly their loops' set-up, so they go in fours. One more row is scratch.
    """
    pivot, row = 1 / A[k, k], A[-1]
    assign(row, A[k])
    for i in range(0, len(row), 4):
        a, b, c, d = A[i], A[i + 1], A[i + 2], A[i + 3]
        e, f, g, h = row[i] * pivot, row[i + 1] * pivot, row[i + 2] * pivot, row[i + 3] * pivot
        for j in range(len(row)):
            x = row[j]
            a[j], b[j], c[j], d[j] = a[j] - e * x, b[j] - f * x, c[j] - g * x, d[j] - h * x
    for j in range(len(row)):
        A[k, j] = A[j, k] = sign * pivot * row[j]
    A[k, k] = -pivot


@kernel
def _scan(
    state: Array, given: Array, prior: SplinePrior, on: Array, chosen: Array, turns: Array
) -> None:
    """Metropolised Gibbs on the indicators of the columns `turns`, coefficients integrated out."""
    last, first, precision = len(on), len(prior.mean), prior.slab[VALUE] ** -2
    A = np.zeros((last // 8 * 8 + 9, last // 8 * 8 + 8))
    for a in range(last + 1):
        assign(A[a][: last + 1], given[a])
        A[a, a] += precision if first <= a < last else 0.0
    for a in range(len(on)):
        if on[a]:
            _sweep(A, a, 1.0)
    for a in turns:
        schur, chance = -1 / A[a, a] if on[a] else A[a, a], prior.inclusion[chosen[a - first]]
        if schur > precision / 2:  # Anything less than the precision is rounding error.
            fit = A[a, last] ** 2 * (schur if on[a] else 1 / schur)
            odds = fit / 2 + math.log(chance / (1 - chance) * math.sqrt(precision / schur))
            if accept(state, -odds if on[a] else odds):
                _sweep(A, a, -1.0 if on[a] else 1.0)
                on[a] = not on[a]


@kernel
def factor(A: Array, on: Array, first: int, slab: float) -> tuple[float, Array]:
    """The log evidence of the slab, and the included columns' Cholesky factor above inv(L) X'Wy."""
    columns, size = np.empty(len(on) + 1, np.int64), 0
    for a in range(len(on)):
        columns[size] = a
        size += on[a]
    columns[size] = len(on)
    L = np.empty((size + 1, size))
    for i in range(size + 1):
        for j in range(min(i + 1, size)):
            L[i, j] = A[columns[i], columns[j]] + (slab**-2 if i == j and i >= first else 0.0)
    log_det = cholesky(L, size)
    fit = L[size][first:]  # The polynomial's part is free of the slab, and may be huge.
    return dot(fit, fit) / 2 - log_det - (size - first) * math.log(slab), L


@kernel
def update_spline(
    state: Array,
    spline: Curve,
    prior: SplinePrior,
    residual: Array,
    weight: Array,
    window: int,
    thorough: bool,
    reverse: bool,
) -> None:
    """Draw the coefficients; if `thorough`, first the slab and `window` indicators, collapsed.

    Where the precision cannot be factored, nothing changes.
    """
    window *= thorough
    count, first, slab = len(spline.knots), len(spline.polynomial), prior.slab
    turns, column = permutation(state, count)[:window], np.zeros(count, np.int64)
    for k in turns:
        column[k] = 1
    chosen, on, size = np.empty(count, np.int64), np.empty(first + count, np.bool_), 0
    for a in range(first):
        on[a] = True
    for k in range(count):
        if column[k] or spline.included[k]:
            chosen[size], on[first + size], column[k] = k, spline.included[k] != 0, first + size
            size += 1
    for j in range(window):
        turns[j] = column[turns[j]]
    chosen, on = chosen[:size], on[: first + size]
    A = precision_of(spline, prior, chosen, residual, weight)

    if window and not reverse:
        _scan(state, A, prior, on, chosen, turns)
    (evidence, L), old_slab = factor(A, on, first, slab[VALUE]), slab[VALUE]
    for _ in range(SLAB_MOVES if slab[FREE] and thorough else 0):
        t = math.log(slab[VALUE])
        moved = t + (0.4 + 1.8 * uniform(state)) * normal(state)
        proposed, root = factor(A, on, first, math.exp(moved))
        odds = log_prior(slab, moved, math.exp(moved)) - log_prior(slab, t, slab[VALUE])
        if accept(state, proposed - evidence + odds):
            slab[VALUE], evidence, L = math.exp(moved), proposed, root
    if window and reverse:
        _scan(state, A, prior, on, chosen, turns)
        L = factor(A, on, first, slab[VALUE])[1]

    draw = L[-1]
    for i in range(len(draw)):
        draw[i] += normal(state)
    backward(L, draw)
    if not math.isfinite(dot(draw, draw)):
        slab[VALUE] = old_slab
        return
    for a in range(first):
        spline.polynomial[a] = draw[a]
    for j in range(size):
        spline.included[chosen[j]] = on[first + j]
    for k in range(count):
        spline.coefficients[k] = draw[first] if spline.included[k] else slab[VALUE] * normal(state)
        first += spline.included[k]
    refresh(spline, residual)
