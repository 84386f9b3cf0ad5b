"""Blocked Gibbs for a truncated DP mixture, shared by the noise and the group effects.

Item i, with value e and precision p, has density proportional to s^(-dimension / 2) times
exp(-p (e - location)^2 / 2s) under an atom, where s is the floor plus the atom's variance.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import BLOCK, assign, exp, log
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.random import accept, choose, exponential, gamma, normal, uniform
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample, update_scale

LIGHT = math.log(3e-3)


class Mixture(NamedTuple):
    sticks: Array
    locations: Array
    variances: Array
    counts: Array  # scratch: the number of items on each atom
    concentration: Array
    spread: Array  # the base measure: locations are Normal(0, spread) ...
    shape: Array  # ... and variances InverseGamma(shape, rate)
    rate: Array
    floor: float
    dimension: float
    free_locations: bool
    free_variances: bool


class Profiles(NamedTuple):
    """For items that are not normal: minus twice each one's log density, in cubic pieces."""

    inverse: Array  # of the spacing of an item's nodes
    pieces: Array  # items by pieces by powers; the outer two pieces are straight
    weights: Array  # roughly each item's precision


@leaf
def misfit(gap: float, curves: Any, item: int) -> float:
    """The square of a location less an item's value, or that item's curve. Never negative."""
    if curves is None:
        return gap * gap
    t, pieces = gap * curves.inverse[item], curves.pieces
    k = np.uint64(min(t + 1, pieces.shape[1] - 1) if t > 0 else 0.0)
    t -= k - 1.0 if t > 0 else 0.0
    cubic = pieces[item, k, 1] + t * (pieces[item, k, 2] + t * pieces[item, k, 3])
    return max(pieces[item, k, 0] + t * cubic, 0.0)


@kernel
def log_weights(sticks: Array) -> Array:
    out, before = np.empty(len(sticks) + 1), 0.0
    for k in range(len(sticks)):
        out[k] = math.log(-math.expm1(-sticks[k])) - before
        before += sticks[k]
    out[-1] = -before
    return out


@kernel
def log_heights(mix: Mixture) -> Array:
    """The log of each atom's weight times its peak density."""
    heights = log_weights(mix.sticks)
    if mix.free_variances:
        for k in range(len(heights)):
            heights[k] -= mix.dimension / 2 * math.log(mix.floor + mix.variances[k])
    return heights


@leaf
def _allocate_one(
    state: Array,
    mix: Mixture,
    heights: Array,
    items: Array,
    curves: Any,
    i: int,
    u: float,
    logs: Array,
) -> int:
    """Finish a draw that fell `u` into the light atoms' bound, or start it again in logs."""
    for k in range(len(heights)):
        square = misfit(mix.locations[k] - items[0, i], curves, i)
        logs[k] = heights[k] - items[1, i] * square / (2 * (mix.floor + mix.variances[k]))
        if heights[k] < LIGHT and logs[k] > -600:
            u -= exp(logs[k])
            if u < 0:
                return k
    return choose(state, logs)


@kernel
def allocate(state: Array, mix: Mixture, items: Array, curves: Any, labels: Array) -> None:
    """Draw every item's label, exactly, while evaluating mostly the heavy atoms.

    The light atoms enter through a bound on their total density, as in rejection sampling.
    `items` has a row of values and one of precisions.
    """
    heights, top = log_heights(mix), -math.inf
    for height in heights:
        top = max(top, height)
    heavy, count, bound = np.zeros(len(heights) + 1, np.int64), 0, 1e-200
    for k in range(len(heights)):
        heights[k] -= top
        mix.counts[k] = 0
        if heights[k] < LIGHT:
            bound += math.exp(heights[k])
        else:
            heavy[count] = k
            count += 1
    size, logs = min(len(labels), BLOCK // 2), np.empty(len(heights))
    sums, targets, passed = np.empty((count + 1, size)), np.empty(size), np.empty(size, np.int64)
    for start in range(0, len(labels), size):
        e, p = items[0][start : start + size], items[1][start : start + size]
        for i in range(len(e)):
            sums[0, i], passed[i] = 0.0, 0
        for j in range(count):
            k, before, after = heavy[j], sums[j], sums[j + 1]
            height, location = heights[k], mix.locations[k]
            slope = 0.5 / (mix.floor + mix.variances[k])
            for i in range(len(e)):
                after[i] = before[i] + exp(
                    height - slope * p[i] * misfit(location - e[i], curves, np.uint64(start + i))
                )
        total = sums[count]
        for i in range(len(e)):
            targets[i] = uniform(state) * (total[i] + bound)
        for j in range(count):
            after = sums[j + 1]
            for i in range(len(e)):
                passed[i] += targets[i] >= after[i]
        for i in range(len(e)):
            k = heavy[passed[i]]
            if passed[i] == count:
                k = _allocate_one(
                    state, mix, heights, items, curves, start + i, targets[i] - total[i], logs
                )
            labels[start + i] = k
            mix.counts[k] += 1


@kernel
def log_mixtures(mix: Mixture, values: Array, precisions: Array) -> Array:
    """Each item's log density with its label summed out, for atoms that differ in location."""
    heights, tops, totals = log_weights(mix.sticks), np.empty(len(values)), np.zeros(len(values))
    for i in range(len(values)):
        tops[i] = -math.inf
    for summing in (False, True):
        for k in range(len(heights)):
            height, location = heights[k], mix.locations[k]
            for i in range(len(values)):
                term = height - precisions[i] * (values[i] - location) ** 2 / 2
                if summing:
                    totals[i] += exp(term - tops[i])
                else:
                    tops[i] = term if term > tops[i] else tops[i]
    for i in range(len(values)):
        tops[i] += log(totals[i])
    return tops


class Concentration(NamedTuple):
    """The concentration given the partition alone, without truncation."""

    hyper: Array
    clusters: float
    items: float

    def __call__(self, x: float) -> float:
        alpha = math.exp(x)
        partition = self.clusters * x + math.lgamma(alpha) - math.lgamma(alpha + self.items)
        return log_prior(self.hyper, x, alpha) + partition


@leaf
def _last_stick(alpha: float, count: float) -> float:
    """The log factor that the last atom's items would pay if its stick were not 1."""
    return math.lgamma(1 + count) + math.lgamma(1 + alpha) - math.lgamma(1 + count + alpha)


@leaf
def draw_concentration(state: Array, hyper: Array, alpha: float, sizes: Array) -> float:
    """Move it from `alpha`, given the clusters' sizes and no truncation."""
    items, clusters = 0.0, 0.0
    for size in sizes:
        items, clusters = items + size, clusters + (size > 0)
    target = Concentration(hyper, clusters, items)
    return math.exp(slice_sample(state, target, math.log(alpha), 2.0)) if hyper[FREE] else alpha


@kernel
def draw_order(state: Array, mix: Mixture, alpha: float, sizes: Array, moved: Array) -> bool:
    """Propose this concentration, and labels `moved` for clusters of these sizes.

    The labels come from the untruncated DP's conditional, a size-biased order with gaps, so only
    the truncation enters the Metropolis ratio. If they pass, the counts follow; the sticks do not.
    """
    left, counts, last, items = sizes.copy(), np.zeros(len(sizes)), len(sizes) - 1, 0.0
    for size in sizes:
        items += size
    for position in range(last + 1):
        u = uniform(state) * (items + alpha)
        if u < items:
            k = 0
            while u >= left[k] and k < last:
                u -= left[k]
                k += 1
            moved[k], counts[position] = position, left[k]
            items, left[k] = items - left[k], 0.0
    before = _last_stick(mix.concentration[VALUE], mix.counts[last])
    if items > 0 or not accept(state, before - _last_stick(alpha, counts[last])):
        return False
    mix.concentration[VALUE] = alpha
    assign(mix.counts, counts)
    return True


@kernel
def _relabel(state: Array, mix: Mixture, labels: Array) -> None:
    """Move the concentration and the clusters' labels together, with the sticks integrated out."""
    sizes, moved = mix.counts.copy(), np.empty(len(mix.counts), np.int64)
    alpha = draw_concentration(state, mix.concentration, mix.concentration[VALUE], sizes)
    if not draw_order(state, mix, alpha, sizes, moved):
        return
    locations, variances = mix.locations.copy(), mix.variances.copy()
    for k in range(len(sizes)):
        if sizes[k] > 0:
            mix.locations[moved[k]], mix.variances[moved[k]] = locations[k], variances[k]
    for i in range(len(labels)):
        labels[i] = moved[labels[i]]


@leaf
def redraw_unused(state: Array, mix: Mixture) -> None:
    """Draw the sticks given the counts, and the empty atoms from the base measure."""
    alpha, beyond = mix.concentration[VALUE], 0.0
    for k in range(len(mix.counts) - 1, -1, -1):
        if k < len(mix.sticks):
            if beyond + mix.counts[k] == 0:
                mix.sticks[k] = exponential(state) / alpha
            else:  # Gamma(a) is Gamma(a + 1) exp(-Exponential / a), which cannot underflow in logs
                b = alpha + beyond
                odds = (
                    math.log(gamma(state, 1 + mix.counts[k]) / gamma(state, b + 1))
                    + exponential(state) / b
                )
                mix.sticks[k] = max(odds, 0.0) + math.log1p(math.exp(-abs(odds)))
        beyond += mix.counts[k]
        if mix.counts[k] == 0 and mix.free_locations:
            mix.locations[k] = mix.spread[VALUE] * normal(state)
        if mix.counts[k] == 0 and mix.free_variances:
            mix.variances[k] = min(mix.rate[VALUE] / gamma(state, mix.shape[VALUE]), 1e300)


@leaf
def _given_sticks(state: Array, mix: Mixture) -> None:
    """The concentration again, so that it moves even when the truncation rejects relabelling."""
    total = 0.0
    for stick in mix.sticks:
        total += stick
    update_scale(state, mix.concentration, float(len(mix.sticks)), total, 0.0, 0.0)


@kernel
def rebreak(state: Array, mix: Mixture, labels: Array) -> None:
    """Update all that the likelihood does not see: order, concentration, sticks, empty atoms."""
    coin = int(2 * uniform(state))
    for turn in range(2):  # in random order, which makes the whole reversible
        if turn == coin:
            _given_sticks(state, mix)
            continue
        _relabel(state, mix, labels)
        redraw_unused(state, mix)
