"""Metropolis moves of missing covariates, under the equations that they have among themselves."""

from typing import NamedTuple

from bnpreg.custom_steps.kernels.arithmetic import dot
from bnpreg.custom_steps.kernels.families import interval
from bnpreg.custom_steps.kernels.jit import Array, leaf
from bnpreg.custom_steps.kernels.random import accept, normal, uniform


class Covariates(NamedTuple):
    """Equation e has the response u[:, 1 + e], and regresses it on u[:, : 1 + first[e]]."""

    u: Array  # rows by a constant and the standardised features
    counted: Array  # rows by equations
    coefficients: Array
    sds: Array
    binary: Array
    first: Array


class Unknowns(NamedTuple):
    """Each is one covariate's value in some rows. Those of different blocks share no row."""

    features: Array  # the covariate's first, and one past its last
    rows: Array
    row_ends: Array  # where each unknown's rows begin, and the last one's end
    block_ends: Array  # the same, of each block's unknowns


@leaf
def _log_density(model: Covariates, i: int, start: int) -> float:
    """Of a row, in the equations from `start` on."""
    u, total, settled = model.u[i], 0.0, -1
    for e in range(start, len(model.first)):
        first = model.first[e]
        if model.counted[i, e] and first != settled:
            mean = dot(model.coefficients[e][: 1 + first], u)
            if not model.binary[e]:
                total -= ((u[1 + e] - mean) / model.sds[e]) ** 2 / 2
            else:
                total += interval(-1e6, mean if u[1 + e] > 0.5 else -mean, False)[0]
                settled = first if u[1 + e] > 0.5 else settled
    return total


@leaf
def _move(state: Array, model: Covariates, rows: Array, start: int, end: int, old: Array) -> None:
    """Propose from its own equations, and test by the later ones."""
    u, ratio, settled = model.u[rows[0]], 0.0, False
    for i in rows:
        ratio -= _log_density(model, i, end)
    for e in range(start, end):
        old[e] = u[1 + e]
        value = dot(model.coefficients[e][: 1 + start], u) + model.sds[e] * normal(state)
        if model.binary[e]:
            value = 1.0 if value > 0 and not settled else 0.0
            settled = settled or value > 0
        for i in rows:
            model.u[i, 1 + e] = value
    for i in rows:
        ratio += _log_density(model, i, end)
    if not accept(state, ratio):
        for i in rows:
            for e in range(start, end):
                model.u[i, 1 + e] = old[e]


@leaf
def move_unknowns(state: Array, model: Covariates, unknowns: Unknowns, scratch: Array) -> None:
    """Scan each block forwards or backwards by its own coin, which makes its move reversible."""
    features, rows, row_ends, block_ends = unknowns
    for block in range(len(block_ends) - 1):
        low, high, backwards = block_ends[block], block_ends[block + 1], uniform(state) < 0.5
        for turn in range(high - low):
            j = high - 1 - turn if backwards else low + turn
            own = rows[row_ends[j] : row_ends[j + 1]]
            _move(state, model, own, features[j, 0], features[j, 1], scratch)
