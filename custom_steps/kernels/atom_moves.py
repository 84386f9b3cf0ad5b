"""Metropolis moves on a mixture's weights and atoms, with the labels summed out.

Given the labels, two similar atoms trade items one at a time, so blocked Gibbs takes about
as many sweeps to merge them as there are items. These moves merge and split them at once.
"""

import math

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import BLOCK, add, assign, combine, exp, log
from bnpreg.custom_steps.kernels.jit import Array, inlined, kernel
from bnpreg.custom_steps.kernels.mixture import Mixture, log_heights
from bnpreg.custom_steps.kernels.random import accept, exponential, normal, uniform
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior

TINY = 1e-250
BINS = 40


@kernel
def _density(mix: Mixture, location: float, variance: float, items: Array, out: Array) -> None:
    values, precisions, slope = items[0], items[1], 0.5 / (mix.floor + variance)
    height = mix.dimension / 2 * math.log(2 * slope)
    for i in range(len(out)):
        out[i] = exp(height - slope * precisions[i] * (values[i] - location) ** 2)


@kernel
def _log_likelihood(densities: Array, multiplicities: Array) -> float:
    """Minus infinity where a density has underflowed, so that no move enters or leaves there."""
    total, lost = 0.0, 0
    for i in range(len(densities)):
        total += multiplicities[i] * log(densities[i])
        lost += not densities[i] > TINY
    return -math.inf if lost else total


@kernel
def _weights(sticks: Array, stretch: float, out: Array) -> None:
    rest = 1.0
    for k in range(len(sticks)):
        out[k] = -rest * math.expm1(-stretch * sticks[k])
        rest *= exp(-stretch * sticks[k])
    out[-1] = rest


@inlined
def _shift_pair(
    atoms: Array, j: int, share: float, new: float, change: float
) -> tuple[float, float]:
    """Atoms j and j + 1 with a changed gap, and the weighted mean that they had."""
    mean, gap = share * atoms[j] + (1 - share) * atoms[j + 1], atoms[j] - atoms[j + 1] + change
    return mean + (1 - new) * gap, mean - new * gap


@inlined
def _log_base(mix: Mixture, location: float, variance: float) -> float:
    total = -0.5 * (location / mix.spread[VALUE]) ** 2 if mix.free_locations else 0.0
    if mix.free_variances:
        total -= (mix.shape[VALUE] + 1) * math.log(variance) + mix.rate[VALUE] / variance
    return total


@kernel
def move_atoms(state: Array, mix: Mixture, items: Array, moves: int) -> None:
    """A reversible random scan. `items` has rows of values, precisions and multiplicities.

    A pair move keeps the total weight and the weighted mean of neighbours j and j + 1, and
    perturbs their share and their gap. A stretch moves the concentration with the sticks.
    """
    size, sticks, alpha = len(mix.locations), mix.sticks, mix.concentration
    table, weights = np.empty((size, items.shape[1])), np.empty(size)
    for k in range(size):
        _density(mix, mix.locations[k], mix.variances[k], items, table[k])
    scratch, stretched = np.empty((4, items.shape[1])), np.empty(size)
    total, trial, first, second = scratch[0], scratch[1], scratch[2], scratch[3]
    _weights(sticks, 1.0, weights)
    combine(table, weights, total)
    current = _log_likelihood(total, items[2])
    if current == -math.inf:
        return
    for _ in range(moves):
        if uniform(state) < 0.1:
            if alpha[FREE]:
                t, step = math.log(alpha[VALUE]), normal(state) * 0.1 ** uniform(state)
                _weights(sticks, math.exp(-step), stretched)
                combine(table, stretched, trial)
                proposed = _log_likelihood(trial, items[2])
                prior = log_prior(alpha, t + step, math.exp(t + step)) - log_prior(
                    alpha, t, alpha[VALUE]
                )
                if accept(state, proposed - current + prior):
                    alpha[VALUE], current = math.exp(t + step), proposed
                    add(sticks, math.expm1(-step), sticks)
                    assign(weights, stretched)
                    assign(total, trial)
            continue
        j = int(min(exponential(state) * (1 + 1.5 * alpha[VALUE]), size))
        if j + 1 >= len(sticks) or not min(weights[j], weights[j + 1]) > 0:
            continue
        pair, scale = weights[j] + weights[j + 1], 0.03 ** uniform(state)
        share = weights[j] / pair
        new = 1 / (1 + weights[j + 1] / weights[j] * math.exp(4 * scale * normal(state)))
        a, b, u, v = mix.locations[j], mix.locations[j + 1], mix.variances[j], mix.variances[j + 1]
        ratio = -_log_base(mix, a, u) - _log_base(mix, b, v)
        if mix.free_locations:
            change = 1.5 * scale * mix.spread[VALUE] * normal(state)
            a, b = _shift_pair(mix.locations, j, share, new, change)
        if mix.free_variances:
            change = 1.5 * scale * (share * u + (1 - share) * v) * normal(state)
            u, v = _shift_pair(mix.variances, j, share, new, change)
        both = sticks[j] + sticks[j + 1]
        stick = -math.log1p(new * math.expm1(-both))
        if not (
            u > 0
            and v > 0
            and 0 < stick < both
            and min(new, share) > 1e-12
            and max(new, share) < 1 - 1e-12
        ):
            continue
        # The sticks' prior is constant along the move; d stick / d logit(share) remains.
        ratio += stick - sticks[j] + math.log(new * (1 - new) / (share * (1 - share)))
        ratio += _log_base(mix, a, u) + _log_base(mix, b, v)
        _density(mix, a, u, items, first)
        _density(mix, b, v, items, second)
        old, next_old, weight, next_weight = table[j], table[j + 1], weights[j], weights[j + 1]
        for i in range(len(total)):
            others = total[i] - weight * old[i] - next_weight * next_old[i]
            trial[i] = others + pair * (new * first[i] + (1 - new) * second[i])
        proposed = _log_likelihood(trial, items[2])
        if accept(state, proposed - current + ratio):
            sticks[j], sticks[j + 1], current = stick, both - stick, proposed
            weights[j], weights[j + 1] = pair * new, pair * (1 - new)
            mix.locations[j], mix.locations[j + 1], mix.variances[j], mix.variances[j + 1] = (
                a,
                b,
                u,
                v,
            )
            assign(old, first)
            assign(next_old, second)
            assign(total, trial)


@kernel
def mixture_log_likelihood(mix: Mixture, values: Array, multiplicities: Array) -> float:
    """For items of unit precision, up to a constant."""
    heights, densities, total = log_heights(mix), np.empty(BLOCK), 0.0
    for start in range(0, len(values), BLOCK):
        e = values[start : start + BLOCK]
        for i in range(len(e)):
            densities[i] = 0.0
        for k in range(len(heights)):
            height, location = heights[k], mix.locations[k]
            slope = 0.5 / (mix.floor + mix.variances[k])
            for i in range(len(e)):
                densities[i] += exp(height - slope * (e[i] - location) ** 2)
        total += _log_likelihood(densities[: len(e)], multiplicities[start:])
    return total


@kernel
def _summarise(values: Array, signed: bool) -> Array:
    """Two items for each bin of the values, with the bin's count, mean and variance."""
    scale, moments = 1e-300, np.zeros((BINS, 3))
    for value in values:
        scale += 2.5 * abs(value) / len(values)
    for value in values:
        value = value if signed else abs(value)
        position = BINS / 2 * (1 + value / (abs(value) + scale))
        k = int(position) if 0 <= position < BINS else 0
        moments[k, 0] += 1
        moments[k, 1] += value
        moments[k, 2] += value**2
    used = 0
    for k in range(BINS):
        used += moments[k, 0] > 0
    items, j = np.empty((3, 2 * used)), 0
    for k in range(BINS):
        count = moments[k, 0]
        if count > 0:
            mean = moments[k, 1] / count
            sd = math.sqrt(max(moments[k, 2] / count - mean**2, 0.0))
            for side in (-sd, sd):
                items[0, j], items[1, j], items[2, j] = mean + side, 1.0, count / 2
                j += 1
    return items


@kernel
def move_atoms_on_summary(
    state: Array, mix: Mixture, values: Array, ones: Array, moves: int
) -> None:
    """Run `move_atoms` on a histogram of the values, and correct with the exact likelihood.

    This is a surrogate transition (Liu 2001): any number of moves for two passes over the rows.
    """
    items = _summarise(values, mix.free_locations)
    before = mixture_log_likelihood(mix, values, ones) - mixture_log_likelihood(
        mix, items[0], items[2]
    )
    if not math.isfinite(before):
        return
    saved, alpha = (
        (mix.sticks.copy(), mix.locations.copy(), mix.variances.copy()),
        mix.concentration[VALUE],
    )
    move_atoms(state, mix, items, moves)
    after = mixture_log_likelihood(mix, values, ones) - mixture_log_likelihood(
        mix, items[0], items[2]
    )
    if not accept(state, after - before):
        assign(mix.sticks, saved[0])
        assign(mix.locations, saved[1])
        assign(mix.variances, saved[2])
        mix.concentration[VALUE] = alpha
