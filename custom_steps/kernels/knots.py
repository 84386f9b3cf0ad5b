"""Moves of a surface's single knots, with B integrated out."""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import assign, dot, exchange, exp
from bnpreg.custom_steps.kernels.collapsed import System, append, drop, reduce, score
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.plate import plate_columns
from bnpreg.custom_steps.kernels.products import APART, cross
from bnpreg.custom_steps.kernels.random import accept, choose, normal, permutation, uniform

STEP, STEP_SPREAD = 0.5, 1.0


class Knots(NamedTuple):
    """Knots that share their covariates `z`, each with a Normal(centre, root root') prior."""

    positions: Array
    centres: Array
    root: Array
    whitener: Array  # inv(root)
    z: Array
    lengths: Array
    first: int  # the design column of the first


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
def _take_out(system: System, column: int) -> Array:
    """Drop a column from the factor, and return its products as `cross` would."""
    crosses = np.empty((1, len(system.gram) + 1))
    assign(crosses[0][:-1], system.gram[column])
    crosses[0, -1] = system.gram[column, column]
    drop(system, column)
    return crosses


@kernel
def _gains(system: System, column: int, crosses: Array) -> Array:
    """The log evidence that each of these columns would add in the place of the dropped one."""
    d, Z, gains = len(system.noise), reduce(system, crosses), np.empty(len(crosses))
    L = np.empty((d + 1, d))
    absent = score(system, column, 0.0, np.zeros((d, len(system.R) + 1)), L)
    for t in range(len(gains)):
        gains[t] = score(system, column, crosses[t, -1], Z[t * d : t * d + d], L) - absent
    return gains


@leaf
def _weigh(logs: Array, t: int, prior: float, gain: float, log_odds: float) -> None:
    """Position t's log weights with the knot switched off, and on."""
    logs[2 * t], logs[2 * t + 1] = prior - max(log_odds, 0.0), prior + gain + min(log_odds, 0.0)


@kernel
def move_knot(
    state: Array, system: System, knots: Knots, log_odds: Array, trial: Array, k: int
) -> None:
    """Choose among a knot's position and `len(trial)` others nearby, with B integrated out.

    The others lie around a centre that is itself drawn around the knot, so that all are
    exchangeable (Tjelmeland 2004). The step is drawn to suit the current position, so each
    position's weight holds the chance that it would have drawn that step.
    Where `log_odds` is finite the knot's indicator is chosen too.
    """
    column, tries, dim = knots.first + k, len(trial), len(knots.z)
    current = _take_out(system, column)
    gain = _gains(system, column, current)[0]
    log_step = _log_scale(gain, dim) + STEP_SPREAD * normal(state)

    options, step = np.empty((tries + 1, dim)), math.exp(log_step)
    assign(options[tries], knots.positions[k])
    for j in range(dim):
        centre = options[tries, j] + step * normal(state)
        for t in range(tries):
            options[t, j] = centre + step * normal(state)
    plate_columns(knots.z, knots.lengths, options[:tries], trial)
    crosses = cross(trial, system.columns, system.weight, APART)
    gains, logs = _gains(system, column, crosses), np.empty(2 * tries + 2)
    for t in range(tries + 1):
        own = gain if t == tries else gains[t]
        chance = -(((log_step - _log_scale(own, dim)) / STEP_SPREAD) ** 2) / 2
        _weigh(logs, t, log_knot_prior(knots, k, options[t]) + chance, own, log_odds[k])
    t, on = divmod(choose(state, logs), 2)
    append(system, crosses[t : t + 1] if t < tries else current, on == 1)
    if t < tries:
        assign(knots.positions[k], options[t])
        assign(system.columns[column], trial[t])


@kernel
def _claims(knots: Knots, position: Array) -> Array:
    """The log of each knot's share in the sum of all their prior densities at a position."""
    logs, top, total = np.empty(len(knots.positions)), -math.inf, 0.0
    for k in range(len(logs)):
        logs[k] = log_knot_prior(knots, k, position)
        top = max(top, logs[k])
    for value in logs:
        total += exp(value - top)
    for k in range(len(logs)):
        logs[k] -= top + math.log(total)
    return logs


@kernel
def trade_knots(
    state: Array, system: System, knots: Knots, log_odds: Array, spares: Array, seen: int
) -> None:
    """Draw `len(spares)` spare positions from the mixture of the knots' priors, for all to share.

    Each knot in turn chooses among its own position and `seen` spares, and leaves its own in the
    place of the one it takes. So one pass over the rows serves every pair of a knot and a spare.
    """
    (count, dim), size = knots.positions.shape, len(spares)
    pool, claims, noise = np.empty((size, dim)), np.empty((size, count)), np.empty(dim)
    for t in range(size):
        centre = knots.centres[int(uniform(state) * count)]
        for j in range(dim):
            noise[j] = normal(state)
        for j in range(dim):
            pool[t, j] = centre[j] + dot(knots.root[j], noise)
        assign(claims[t], _claims(knots, pool[t]))
    plate_columns(knots.z, knots.lengths, pool, spares)
    crosses = cross(spares, system.columns, system.weight, APART)
    among, logs = cross(spares, spares, system.weight, 0), np.empty(2 * seen + 2)
    for k in permutation(state, count):
        column, start = knots.first + k, int(uniform(state) * (size - seen + 1))
        current, own = _take_out(system, column), _claims(knots, knots.positions[k])
        gains = _gains(system, column, crosses[start : start + seen])
        for t in range(seen):
            _weigh(logs, t, claims[start + t, k], gains[t], log_odds[k])
        _weigh(logs, seen, own[k], _gains(system, column, current)[0], log_odds[k])
        t, on = divmod(choose(state, logs), 2)
        if t < seen:
            t += start
            for s in range(size):  # The two columns exchange their products with the other spares.
                if s != t:
                    among[t, s], crosses[s, column] = crosses[s, column], among[s, t]
                    among[s, t] = among[t, s]
            current[0, column] = crosses[t, column]
            exchange(current[0], crosses[t])
            exchange(knots.positions[k], pool[t])
            exchange(system.columns[column], spares[t])
            assign(claims[t], own)
        append(system, current, on == 1)


@leaf
def swap_knots(state: Array, knots: Knots, B: Array, included: Array) -> None:
    """Exchange the names of two knots, which only their priors tell apart."""
    count, positions = len(knots.positions), knots.positions
    for _ in range(6 * count):
        a, b = int(uniform(state) * count), int(uniform(state) * count)
        ratio = log_knot_prior(knots, a, positions[b]) + log_knot_prior(knots, b, positions[a])
        ratio -= log_knot_prior(knots, a, positions[a]) + log_knot_prior(knots, b, positions[b])
        if accept(state, ratio):
            exchange(positions[a], positions[b])
            exchange(B[a], B[b])
            included[a], included[b] = included[b], included[a]
