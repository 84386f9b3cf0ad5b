"""Metropolis moves on a mixture's weights and atoms, with the labels summed out.

Given the labels, two similar atoms trade items one at a time, so blocked Gibbs takes about
as many sweeps to merge them as there are items. These moves merge and split them at once.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import BLOCK, add, assign, combine, exchange, exp, log
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.mixture import Mixture, log_heights, misfit
from bnpreg.custom_steps.kernels.random import accept, exponential, normal, uniform
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior

TINY = 1e-250
BINS = 32
STRETCHES, SWAPS = 0.35, 0.2  # shares of the moves; the number of clusters waits on the first


@leaf
def plane_misfits(atom: Array, planes: Array, start: int, out: Array, scratch: Array) -> None:
    """|A atom - z|^2 for the items from `start` on, whose `planes` hold A beside z."""
    for a in range(len(atom)):
        assign(scratch, planes[a, len(atom)][start:])
        for c in range(a, len(atom)):
            add(scratch, -atom[c], planes[a, c][start:])
        for i in range(len(out)):
            out[i] = (out[i] if a else 0.0) + scratch[i] ** 2


@leaf
def _density(
    mix: Mixture, atom: Array, variance: float, table: Any, planes: Any, out: Array
) -> None:
    if planes is not None:
        plane_misfits(atom, planes, 0, out, table.trial)
        for i in range(len(out)):
            out[i] = exp(-out[i] / 2)
        return
    values, precisions, slope = table.items[0], table.items[1], 0.5 / (mix.floor + variance)
    height = mix.dimension / 2 * math.log(2 * slope) if mix.free_variances else 0.0
    location = atom[0]
    for i in range(len(out)):
        out[i] = exp(height - slope * precisions[i] * misfit(location - values[i], table.curves, i))


@leaf
def _log_likelihood(densities: Array, multiplicities: Array) -> float:
    """Minus infinity where a density has underflowed, so that no move enters or leaves there."""
    total, lost = 0.0, 0
    for i in range(len(densities)):
        total += multiplicities[i] * log(densities[i])
        lost += not densities[i] > TINY
    return -math.inf if lost else total


@leaf
def _weights(sticks: Array, out: Array) -> None:
    rest = 1.0
    for k in range(len(sticks)):
        broken = exp(-sticks[k])
        out[k] = rest * (1 - broken if sticks[k] > 0.1 else -math.expm1(-sticks[k]))
        rest *= broken
    out[-1] = rest


class Table(NamedTuple):
    """The items, each atom's weight and density at each, and the mixture's density at each."""

    items: Array
    curves: Any
    planes: Any  # in place of the items, for atoms that are vectors
    locations: Array  # atoms by dimensions
    weights: Array
    densities: Array
    total: Array
    trial: Array  # scratch, as are the rest
    first: Array
    second: Array
    sticks: Array
    stretched: Array
    pair: Array


@leaf
def _shift_pair(a: float, b: float, share: float, new: float, change: float) -> tuple[float, float]:
    """Two atoms with a changed gap, and the weighted mean that they had."""
    mean, gap = share * a + (1 - share) * b, a - b + change
    return mean + (1 - new) * gap, mean - new * gap


@leaf
def _swap(state: Array, mix: Mixture, table: Table, j: int, stick: float) -> None:
    """Exchange neighbours, unseen by the likelihood. `stick` is the first one's new stick."""
    sticks = mix.sticks
    if 0 < stick < sticks[j] + sticks[j + 1] and accept(state, stick - sticks[j]):
        sticks[j], sticks[j + 1] = stick, sticks[j] + sticks[j + 1] - stick
        for values in (mix.variances, table.weights):
            values[j], values[j + 1] = values[j + 1], values[j]
        exchange(table.locations[j], table.locations[j + 1])
        exchange(table.densities[j], table.densities[j + 1])


@leaf
def _move_pair(
    state: Array, mix: Mixture, table: Table, j: int, broken: float, current: float
) -> float:
    """Keep two neighbours' total weight and weighted mean, and perturb their share and gap."""
    sticks, weights, locations, variances = (
        mix.sticks,
        table.weights,
        table.locations,
        mix.variances,
    )
    weight, next_weight, scale = weights[j], weights[j + 1], exp(-3.0 * uniform(state))
    pair = weight + next_weight
    share, new = weight / pair, weight / (weight + next_weight * exp(6 * scale * normal(state)))
    a, b, u, v, ratio = table.pair[0], table.pair[1], variances[j], variances[j + 1], 0.0
    for c in range(len(a)):
        x, y = a[c], b[c] = locations[j, c], locations[j + 1, c]
        if mix.free_locations:
            a[c], b[c] = _shift_pair(x, y, share, new, scale * mix.spread[VALUE] * normal(state))
            ratio += (x**2 + y**2 - a[c] ** 2 - b[c] ** 2) / (2 * mix.spread[VALUE] ** 2)
    if mix.free_variances:
        u, v = _shift_pair(u, v, share, new, scale * (share * u + (1 - share) * v) * normal(state))
        ratio -= (mix.shape[VALUE] + 1) * math.log(u / variances[j] * (v / variances[j + 1]))
        ratio -= mix.rate[VALUE] * (1 / u + 1 / v - 1 / variances[j] - 1 / variances[j + 1])
    both, stick = sticks[j] + sticks[j + 1], -math.log1p(-new * broken)
    if not (u > 0 and v > 0 and 0 < stick < both and min(new, share, 1 - new, 1 - share) > 1e-9):
        return current
    # The sticks' prior is constant along the move; d stick / d logit(share) remains.
    ratio += stick - sticks[j] + math.log(new * (1 - new) / (share * (1 - share)))
    total, trial, first, second = table.total, table.trial, table.first, table.second
    old, next_old = table.densities[j], table.densities[j + 1]
    _density(mix, a, u, table, table.planes, first)
    _density(mix, b, v, table, table.planes, second)
    for i in range(len(total)):
        others = total[i] - weight * old[i] - next_weight * next_old[i]
        trial[i] = others + pair * (new * first[i] + (1 - new) * second[i])
    proposed = _log_likelihood(trial, table.items[2])
    if not accept(state, proposed - current + ratio):
        return current
    sticks[j], sticks[j + 1], weights[j], weights[j + 1] = (
        stick,
        both - stick,
        pair * new,
        pair * (1 - new),
    )
    variances[j], variances[j + 1] = u, v
    assign(locations[j], a)
    assign(locations[j + 1], b)
    for i in range(len(total)):
        old[i], next_old[i], total[i] = first[i], second[i], trial[i]
    return proposed


@leaf
def _stretch(state: Array, mix: Mixture, table: Table, current: float) -> float:
    """Scale the concentration, and inversely all the sticks but the first few."""
    alpha, kept, step = mix.concentration, int(6 * uniform(state)), 0.7 * normal(state)
    t, factor = math.log(alpha[VALUE]), math.exp(step)
    ratio = log_prior(alpha, t + step, alpha[VALUE] * factor) - log_prior(alpha, t, alpha[VALUE])
    for k in range(len(mix.sticks)):
        table.sticks[k] = mix.sticks[k] if k < kept else mix.sticks[k] / factor
        ratio += step - alpha[VALUE] * (factor - 1) * mix.sticks[k] if k < kept else 0.0
    _weights(table.sticks, table.stretched)
    combine(table.densities, table.stretched, table.trial)
    proposed = _log_likelihood(table.trial, table.items[2])
    if not accept(state, proposed - current + ratio):
        return current
    alpha[VALUE] *= factor
    assign(mix.sticks, table.sticks)
    assign(table.weights, table.stretched)
    assign(table.total, table.trial)
    return proposed


@leaf
def scan(state: Array, mix: Mixture, table: Table, moves: int) -> None:
    sticks, weights = mix.sticks, table.weights
    for k in range(len(weights)):
        _density(mix, table.locations[k], mix.variances[k], table, table.planes, table.densities[k])
    _weights(sticks, weights)
    combine(table.densities, weights, table.total)
    current = _log_likelihood(table.total, table.items[2])
    for _ in range(moves if current > -math.inf else 0):
        kind = uniform(state)
        j = int(min(exponential(state) * (1 + 2.5 * mix.concentration[VALUE]), len(sticks)))
        if kind < STRETCHES:
            current = _stretch(state, mix, table, current) if mix.concentration[FREE] else current
        elif j + 1 < len(sticks) and min(weights[j], weights[j + 1]) > TINY:
            broken = -math.expm1(-sticks[j] - sticks[j + 1])  # the pair's part of what is left
            if kind < STRETCHES + SWAPS:
                share = weights[j + 1] / (weights[j] + weights[j + 1])
                _swap(state, mix, table, j, -math.log1p(-share * broken))
            else:
                current = _move_pair(state, mix, table, j, broken, current)


@kernel
def new_table(locations: Array, items: Array, curves: Any, planes: Any) -> Table:
    size, pair = len(locations), np.empty((2, locations.shape[1]))
    rows, atoms = np.empty((size + 4, items.shape[1])), np.empty((3, size))
    scratch = rows[0], rows[1], rows[2], rows[3], atoms[1][1:], atoms[2], pair
    return Table(items, curves, planes, locations, atoms[0], rows[4:], *scratch)


@kernel
def move_atoms(state: Array, mix: Mixture, curves: Any, items: Array, moves: int) -> None:
    """A reversible random scan. `items` has rows of values, precisions and multiplicities."""
    scan(state, mix, new_table(mix.locations.reshape((-1, 1)), items, curves, None), moves)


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
def summarise(values: Array, signed: bool) -> Array:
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
def summary_error(mix: Mixture, values: Array, ones: Array, items: Array) -> float:
    """The exact log likelihood less that of the summary."""
    return mixture_log_likelihood(mix, values, ones) - mixture_log_likelihood(
        mix, items[0], items[2]
    )
