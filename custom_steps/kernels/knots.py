"""Moves of a surface's single knots, with B integrated out."""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import assign, dot
from bnpreg.custom_steps.kernels.collapsed import System, append, drop, reduce, score
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.plate import APART, cross, plate_columns
from bnpreg.custom_steps.kernels.random import accept, choose, normal, uniform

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
def move_knot(
    state: Array, system: System, knots: Knots, k: int, local: bool, log_odds: float, trial: Array
) -> None:
    """Choose among a knot's position and `len(trial)` others, with B integrated out.

    The others come from the prior or, if `local`, from around a centre that is itself drawn around
    the knot, so that all are exchangeable (Tjelmeland 2004). The step is drawn to suit the current
    position, so each position's weight holds the chance that it would have drawn that step.
    With finite `log_odds` the knot's indicator is chosen too.
    """
    column, tries, d, dim = knots.first + k, len(trial), len(system.noise), len(knots.z)
    current, L = np.zeros((2, len(system.gram) + 1)), np.empty((d + 1, d))  # its column, and none
    assign(current[0][:-1], system.gram[column])
    current[0, -1] = system.gram[column, column]
    drop(system, column)
    Z = reduce(system, current)
    absent = score(system, column, 0.0, Z[d:], L)
    gain = score(system, column, current[0, -1], Z[:d], L) - absent
    log_step = _log_scale(gain, dim) + STEP_SPREAD * normal(state)

    options, noise, step = np.empty((tries + 1, dim)), np.empty(dim), math.exp(log_step)
    assign(options[tries], knots.positions[k])
    centre = options[tries].copy()
    for j in range(dim):
        centre[j] += step * normal(state)
    for t in range(tries):
        for j in range(dim):
            noise[j] = normal(state)
        for j in range(dim):
            drawn = knots.centres[k, j] + dot(knots.root[j], noise)
            options[t, j] = centre[j] + step * noise[j] if local else drawn
    plate_columns(knots.z, knots.lengths, options[:tries], trial)
    crosses = cross(trial, system.columns, system.weight, APART)
    Z, logs = reduce(system, crosses), np.empty(2 * tries + 2)
    for t in range(tries + 1):
        own = (
            gain
            if t == tries
            else score(system, column, crosses[t, -1], Z[t * d : t * d + d], L) - absent
        )
        chance = -(((log_step - _log_scale(own, dim)) / STEP_SPREAD) ** 2) / 2
        prior = log_knot_prior(knots, k, options[t]) + chance if local else 0.0
        logs[2 * t], logs[2 * t + 1] = prior - max(log_odds, 0.0), prior + own + min(log_odds, 0.0)
    t, on = divmod(choose(state, logs), 2)
    if t < tries:
        append(system, trial[t], crosses[t : t + 1], on == 1)
    else:
        append(system, system.columns[column], current[:1], on == 1)
    assign(knots.positions[k], options[t])


@leaf
def swap_knots(state: Array, knots: Knots, B: Array, included: Array) -> None:
    """Exchange the names of two knots, which only their priors tell apart."""
    count, positions = len(knots.positions), knots.positions
    for _ in range(6 * count):
        a, b = int(uniform(state) * count), int(uniform(state) * count)
        ratio = log_knot_prior(knots, a, positions[b]) + log_knot_prior(knots, b, positions[a])
        ratio -= log_knot_prior(knots, a, positions[a]) + log_knot_prior(knots, b, positions[b])
        if accept(state, ratio):
            for rows in (positions, B):
                for j in range(rows.shape[1]):
                    rows[a, j], rows[b, j] = rows[b, j], rows[a, j]
            included[a], included[b] = included[b], included[a]
