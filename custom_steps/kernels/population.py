"""Groups' effects that are normal around atoms, and their covariance L L'.

An effect lies around its atom with the covariance `within` times L L', and an atom around zero
with the rest. Normal effects have one atom at zero, and `within` is 1. All but the trace's own
array describe the intercept at the slopes' centre, where the algebra keeps its digits.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, dot
from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.multilevel import (
    Level,
    accumulate,
    fill,
    scatter,
    solve_back,
    whiten,
)
from bnpreg.custom_steps.kernels.random import normal
from bnpreg.custom_steps.kernels.slice import FREE, POWER, RATE, VALUE, log_prior, slice_sample
from bnpreg.custom_steps.kernels.surrogate import Fit


class Groups(NamedTuple):
    traced: Array  # groups by columns
    centre: Array
    sd: Array  # hyperparameters, as are the next two
    partials: Array
    within: Array
    atoms: Array  # atoms by columns, standard normal
    counts: Array  # of the groups at each atom
    effects: Array  # columns by groups; scratch, as are the rest
    labels: Array
    locations: Array  # the atoms, in the effects' units
    root: Array  # L
    inverse: Array


@leaf
def set_root(groups: Groups) -> None:
    root, inverse, pair = groups.root, groups.inverse, 0
    for a in range(len(root)):
        left = groups.sd[a, VALUE]
        for b in range(a):
            partial, pair = 2 * groups.partials[pair, VALUE] - 1, pair + 1
            root[a, b], left = partial * left, left * math.sqrt(1 - partial**2)
        root[a, a] = left
        for b in range(a + 1):
            total = 1.0 * (a == b)
            for c in range(b, a):
                total -= root[a, c] * inverse[c, b]
            inverse[a, b] = total / left


@leaf
def locate_atoms(groups: Groups) -> None:
    scale = math.sqrt(1 - groups.within[VALUE])
    for k in range(len(groups.atoms)):
        for a in range(len(groups.root)):
            groups.locations[k, a] = scale * dot(groups.root[a], groups.atoms[k])


@leaf
def standardise_atoms(groups: Groups) -> None:
    """After L or the locations have changed. The empty atoms keep their standard values."""
    set_root(groups)
    scale = math.sqrt(1 - groups.within[VALUE])
    for k in range(len(groups.atoms) if scale else 0):
        for a in range(len(groups.root) if groups.counts[k] else 0):
            groups.atoms[k, a] = dot(groups.inverse[a], groups.locations[k]) / scale
    locate_atoms(groups)


@leaf
def unpack(groups: Groups) -> None:
    """Fill the scratch from the variables and the labels."""
    set_root(groups)
    locate_atoms(groups)
    fill(groups.counts, 0.0)
    for j in range(len(groups.labels)):
        groups.counts[groups.labels[j]] += 1
        for a in range(len(groups.root)):
            groups.effects[a, j] = groups.traced[j, a]
        groups.effects[0, j] += dot(groups.centre, groups.traced[j])


@leaf
def pack(groups: Groups) -> None:
    for j in range(len(groups.labels)):
        for a in range(len(groups.root)):
            groups.traced[j, a] = groups.effects[a, j]
        groups.traced[j, 0] -= dot(groups.centre, groups.traced[j])


@leaf
def set_gaps(groups: Groups, out: Array) -> None:
    """From each effect to its atom."""
    for a in range(len(out)):
        for j in range(len(groups.labels)):
            out[a, j] = groups.locations[groups.labels[j], a] - groups.effects[a, j]


@leaf
def _log_normals(groups: Groups, count: float, products: Array, share: float) -> float:
    """Of vectors with these summed products, under the covariance `share` times L L'."""
    total = 0.0
    for a in range(len(products) if count else 0):
        row = groups.inverse[a]
        total -= count * math.log(share * groups.root[a, a] ** 2)
        for b in range(a + 1):
            total -= row[b] * dot(products[b], row) / share
    return total / 2


@leaf
def _log_effects(groups: Groups, level: Any, products: Array) -> float:
    """Of the effects or, with those integrated out, of the `level`'s rows."""
    if level is None:
        return _log_normals(groups, len(groups.labels), products, groups.within[VALUE])
    size, scale = len(products), math.sqrt(groups.within[VALUE])
    total = -whiten(level, groups.root, scale, level.own, size)
    for a in range(size):
        total += dot(level.own[a, size], level.own[a, size]) / 2
    return total


@leaf
def _place(groups: Groups, hyper: Array, share: bool, x: float, holding: bool) -> None:
    """Set a log sd or a logit share. The sds may follow, `holding` the covariance around atoms."""
    value = 1 / (1 + math.exp(-x)) if share else math.exp(x)
    for a in range(len(groups.sd) if holding else 0):
        groups.sd[a, VALUE] *= math.sqrt(hyper[VALUE] / value)
    hyper[VALUE] = value
    set_root(groups)


class OneParameter(NamedTuple):
    """The conditional of one parameter of the covariance, given the occupied atoms' locations."""

    groups: Groups
    level: Any
    products: Array  # of the effects about their atoms, and of the occupied atoms
    occupied: float
    hyper: Array
    share: bool
    holding: bool

    def __call__(self, x: float) -> float:
        groups, hyper, total = self.groups, self.hyper, 0.0
        if not abs(x) < (30 if self.share else 300):
            return -math.inf
        _place(groups, hyper, self.share, x, self.holding)
        for sd in groups.sd:
            total += log_prior(sd, math.log(sd[VALUE]), sd[VALUE])
        if self.share:
            total += hyper[POWER] * math.log(hyper[VALUE]) + hyper[RATE] * math.log1p(-hyper[VALUE])
        total += _log_normals(groups, self.occupied, self.products[1], 1 - groups.within[VALUE])
        return total + (0.0 if self.holding else _log_effects(groups, self.level, self.products[0]))


@leaf
def _slice(state: Array, target: OneParameter, width: float) -> float:
    """Return the size of the step."""
    hyper = target.hyper
    if not hyper[FREE]:
        return width
    old = math.log(hyper[VALUE] / (1 - hyper[VALUE]) if target.share else hyper[VALUE])
    new = slice_sample(state, target, old, width)
    _place(target.groups, hyper, target.share, new, target.holding)
    return abs(new - old)


@leaf
def update_covariance(
    state: Array,
    groups: Groups,
    level: Any,
    gaps: Array,
    products: Array,
    widths: Array,
    gain: float,
    reverse: bool,
) -> None:
    """Slice-sample each parameter in turn, and move its width by `gain` towards its steps' size."""
    size, occupied, all_free = len(gaps), 0.0, True
    set_gaps(groups, gaps)
    for a in range(size):
        all_free &= groups.sd[a, FREE] > 0
        for b in range(size):
            products[0, a, b], products[1, a, b] = dot(gaps[a], gaps[b]), 0.0
    for k in range(len(groups.atoms) if groups.within[VALUE] < 1 else 0):
        if groups.counts[k]:
            occupied += 1
            for a in range(size):
                add(products[1, a], groups.locations[k, a], groups.locations[k])
    for turn in range(len(widths)):
        j = len(widths) - 1 - turn if reverse else turn
        last = j == len(widths) - 1
        hyper = groups.within if last else groups.sd[j] if j < size else groups.partials[j - size]
        target = OneParameter(
            groups, level, products, occupied, hyper, j >= size, last and all_free
        )
        widths[j] += gain * hyper[FREE] * (4 * _slice(state, target, widths[j]) - widths[j])
    standardise_atoms(groups)


@leaf
def eliminate(groups: Groups, level: Level) -> None:
    """Whiten all the level's columns, for `absorb`."""
    set_gaps(groups, level.change)
    whiten(level, groups.root, math.sqrt(groups.within[VALUE]), level.whitened, 0)


@leaf
def propose(state: Array, groups: Groups, level: Level, centred: bool) -> None:
    """Set `change` to a draw of the effects given the rows or, if `centred`, to its noise alone."""
    own, size, scale = level.own, len(level.own), math.sqrt(groups.within[VALUE])
    set_gaps(groups, level.change)
    whiten(level, groups.root, scale, own, size)
    for a in range(size):
        if centred:
            fill(own[a, size], 0.0)
            fill(level.change[a], 0.0)
        for j in range(len(groups.labels)):
            own[a, size, j] += normal(state)
    solve_back(level.triangle, own, size)
    for a in range(size):
        for c in range(a + 1):
            add(level.change[a], scale * groups.root[a, c], own[c, size])


@leaf
def apply_change(groups: Groups, level: Level, residual: Array) -> None:
    for a in range(len(level.change)):
        add(groups.effects[a], 1.0, level.change[a])
    scatter(level.runs, level.columns, level.change, -1.0, residual)
    pack(groups)


@leaf
def draw_groups(state: Array, groups: Groups, level: Level, residual: Array) -> None:
    propose(state, groups, level, False)
    apply_change(groups, level, residual)


@leaf
def shift_prior(groups: Groups, curvature: Array, slope: Array) -> None:
    """Of the log prior, as the effects shift together with any occupied atoms."""
    size, mixed, count = len(slope), groups.within[VALUE] < 1, 0.0
    fill(slope, 0.0)
    for k in range(len(groups.atoms) if mixed else 0):
        count += groups.counts[k] > 0
        add(slope, 1.0 * (groups.counts[k] > 0), groups.locations[k])
    for j in range(0 if mixed else len(groups.labels)):
        count += 1
        for a in range(size):
            slope[a] += groups.effects[a, j]
    share = 1 - groups.within[VALUE] if mixed else 1.0
    for a in range(size):
        fill(curvature[a], 0.0)
        for c in range(size):
            add(curvature[a], count * groups.inverse[c, a] / share, groups.inverse[c])
    for a in range(size - 1, -1, -1):
        slope[a] = dot(groups.inverse[a], slope)
    for a in range(size):
        slope[a] *= groups.inverse[a, a]
        for c in range(a + 1, size):
            slope[a] += groups.inverse[c, a] * slope[c]
        slope[a] /= -share


@leaf
def shift_groups(groups: Groups, amounts: Array) -> None:
    for a in range(len(amounts)):
        for j in range(len(groups.labels)):
            groups.effects[a, j] += amounts[a]
        for k in range(len(groups.atoms)):
            groups.locations[k, a] += amounts[a]
    standardise_atoms(groups)
    pack(groups)


@kernel
def changed_logs(rows: Any, fit: Fit, level: Level, ones: Array) -> Array:
    """Each group's exact log likelihood, if its effects changed by the level's `change`."""
    assign(fit.trial, fit.mean)
    scatter(level.runs, level.columns, level.change, 1.0, fit.trial)
    measure(rows, fit.trial, fit.trial_error, fit.slopes)
    out = np.zeros(level.change.shape[1])
    accumulate(level.runs, 1.0, fit.trial_error, ones, out)
    return out
