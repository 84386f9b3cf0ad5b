"""Metropolis moves of missing covariates, under the equations that they have among themselves."""

from typing import NamedTuple

from bnpreg.custom_steps.kernels.arithmetic import dot
from bnpreg.custom_steps.kernels.families import interval
from bnpreg.custom_steps.kernels.jit import Array, leaf
from bnpreg.custom_steps.kernels.random import accept, normal, uniform

TOGETHER = 0.8  # of the moves; a lone unknown passes more often where known ones depend on it


class Covariates(NamedTuple):
    """Equation e has the response u[:, 1 + e], and regresses it on u[:, : 1 + first[e]]."""

    u: Array  # rows by a constant and the standardised features
    counted: Array  # rows by equations
    coefficients: Array
    sds: Array
    binary: Array
    first: Array


class Unknowns(NamedTuple):
    """Each is one covariate's value in some rows. Those of a block have the same rows."""

    features: Array  # the covariate's first, and one past its last
    rows: Array
    row_ends: Array  # where each unknown's rows begin, and the last one's end
    block_ends: Array  # the same, of each block's unknowns


@leaf
def _log_density(model: Covariates, i: int, start: int, drawn: Array) -> float:
    """Of a row, in the equations from `start` on that are not `drawn`."""
    u, total, settled = model.u[i], 0.0, -1
    for e in range(start, len(model.first)):
        first = model.first[e]
        if model.counted[i, e] and first != settled and not drawn[e]:
            mean = dot(model.coefficients[e][: 1 + first], u)
            if not model.binary[e]:
                total -= ((u[1 + e] - mean) / model.sds[e]) ** 2 / 2
            else:
                total += interval(-1e6, mean if u[1 + e] > 0.5 else -mean, False)[0]
                settled = first if u[1 + e] > 0.5 else settled
    return total


@leaf
def _move(state: Array, model: Covariates, rows: Array, features: Array, scratch: Array) -> None:
    """Propose some covariates in turn from their own equations, and test them by the others."""
    u, old, drawn, ratio = model.u[rows[0]], scratch[0], scratch[1], 0.0
    for e in range(len(drawn)):
        old[e], drawn[e] = u[1 + e], 0.0
    for j in range(len(features)):
        for e in range(features[j, 0], features[j, 1]):
            drawn[e] = 1.0
    for i in rows:
        ratio -= _log_density(model, i, features[0, 1], drawn)
    for j in range(len(features)):
        start, settled = features[j, 0], False
        for e in range(start, features[j, 1]):
            value = dot(model.coefficients[e][: 1 + start], u) + model.sds[e] * normal(state)
            if model.binary[e]:
                value = 1.0 if value > 0 and not settled else 0.0
                settled = settled or value > 0
            for i in rows:
                model.u[i, 1 + e] = value
    for i in rows:
        ratio += _log_density(model, i, features[0, 1], drawn)
    if not accept(state, ratio):
        for i in rows:
            for e in range(len(drawn)):
                model.u[i, 1 + e] = old[e] if drawn[e] else model.u[i, 1 + e]


@leaf
def move_unknowns(state: Array, model: Covariates, unknowns: Unknowns, scratch: Array) -> None:
    """A reversible move of all of each block's unknowns, or of one. `scratch` has two rows."""
    features, rows, row_ends, block_ends = unknowns
    for block in range(len(block_ends) - 1):
        low, high = block_ends[block], block_ends[block + 1]
        if uniform(state) > TOGETHER:
            low += int(uniform(state) * (high - low))
            high = low + 1
        _move(state, model, rows[row_ends[low] : row_ends[low + 1]], features[low:high], scratch)
