"""Moves on the partition of groups under a DP, with the atoms and the sticks integrated out.

They are reversible for the untruncated DP, and one Metropolis test corrects for the truncation.
A cluster is a column of `sums`: its number of groups, their weight and their weighted total.
"""

import math

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import exp
from bnpreg.custom_steps.kernels.effects import draw_normals, draw_spread
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.mixture import (
    Mixture,
    draw_concentration,
    draw_order,
    redraw_unused,
)
from bnpreg.custom_steps.kernels.random import exponential, uniform
from bnpreg.custom_steps.kernels.slice import VALUE

type Cluster = tuple[float, float, float]


@leaf
def _join(cluster: Cluster, items: Array, j: int) -> Cluster:
    return cluster[0] + 1, cluster[1] + items[1, j], cluster[2] + items[1, j] * items[0, j]


@leaf
def _get(sums: Array, k: int) -> Cluster:
    return sums[0, k], sums[1, k], sums[2, k]


@leaf
def _set(sums: Array, k: int, cluster: Cluster) -> None:
    sums[0, k], sums[1, k], sums[2, k] = cluster if cluster[0] > 0 else (0.0, 0.0, 0.0)


@leaf
def _fit(cluster: Cluster, prior: float, items: Array, j: int) -> tuple[float, float]:
    """Group j's density in a cluster, as a height and the exponent to take off it."""
    precision = prior + max(cluster[1], 0.0)
    share = precision / (precision + items[1, j])
    return math.sqrt(share), share * items[1, j] * (items[0, j] - cluster[2] / precision) ** 2 / 2


@leaf
def _log_mass(cluster: Cluster, prior: float) -> float:
    count, weight, total = cluster
    return math.lgamma(count) + (total**2 / (prior + weight) - math.log1p(weight / prior)) / 2


@leaf
def _vacancy(sums: Array) -> int:
    k = 0
    while k < sums.shape[1] and sums[0, k] > 0:
        k += 1
    return k


@leaf
def _reseat(
    state: Array, items: Array, seats: Array, sums: Array, alpha: float, prior: float, back: bool
) -> None:
    """A Gibbs scan over the groups. The last two rows of `sums` are scratch."""
    heights, exponents, top = sums[3], sums[4], 0
    for k in range(len(heights)):
        top = k + 1 if sums[0, k] > 0 else top
    for turn in range(len(seats)):
        j = len(seats) - 1 - turn if back else turn
        (count, weight, total), own = _get(sums, seats[j]), items[1, j]
        _set(sums, seats[j], (count - 1, weight - own, total - own * items[0, j]))
        new, least, whole = _vacancy(sums), math.inf, 0.0
        size = min(max(top, new + 1), len(heights))
        for k in range(size):
            height, exponents[k] = _fit(_get(sums, k), prior, items, j)
            heights[k] = height * (alpha if k == new else sums[0, k])
            least = exponents[k] if exponents[k] < least else least
        for k in range(size):
            whole += heights[k] * exp(least - exponents[k])
            heights[k] = whole
        target, seat = uniform(state) * whole, 0
        for k in range(size - 1):
            seat += heights[k] <= target
        seats[j], top = seat, max(top, seat + 1)
        _set(sums, seat, _join(_get(sums, seat), items, j))


@leaf
def _split_or_merge(
    state: Array, items: Array, seats: Array, sums: Array, alpha: float, prior: float, moved: Array
) -> None:
    """Part the cluster of two groups, or join their two, by sequential allocation (Dahl 2003)."""
    first, second = int(uniform(state) * len(seats)), int(uniform(state) * len(seats))
    home, splitting = seats[first], seats[first] == seats[second]
    away = _vacancy(sums) if splitting else seats[second]
    if first == second or away == sums.shape[1]:
        return
    a, b = _get(sums, home), _get(sums, away)
    whole, slack = (a[0] + b[0], a[1] + b[1], a[2] + b[2]), exponential(state)
    joined = _log_mass(whole, prior) - math.log(alpha)
    if not splitting:
        slack += joined - _log_mass(a, prior) - _log_mass(b, prior)
    a, b = _join((0.0, 0.0, 0.0), items, first), _join((0.0, 0.0, 0.0), items, second)
    moved[0], log_chance, chance = second, 0.0, 1.0
    for j in range(len(seats)):
        if slack + log_chance < 0 and not splitting:
            return
        if not (seats[j] == home or seats[j] == away) or (j - first) * (j - second) == 0:
            continue
        (here, cost), (there, other) = _fit(a, prior, items, j), _fit(b, prior, items, j)
        here, there = a[0] * here, b[0] * there * exp(min(max(cost - other, -50.0), 50.0))
        leaves = uniform(state) * (here + there) < there if splitting else seats[j] == away
        chance *= (there if leaves else here) / (here + there)
        if chance < 1e-20:
            log_chance, chance = log_chance + math.log(chance), 1.0
        moved[int(b[0])] = j
        a, b = (a, _join(b, items, j)) if leaves else (_join(a, items, j), b)
    log_chance += math.log(chance)
    if splitting:
        log_chance = _log_mass(a, prior) + _log_mass(b, prior) - joined - log_chance
    if slack + log_chance > 0:
        for j in moved[: int(b[0])]:
            seats[j] = away if splitting else home
        _set(sums, home, a if splitting else whole)
        _set(sums, away, b if splitting else (0.0, 0.0, 0.0))


@kernel
def repartition(
    state: Array, mix: Mixture, items: Array, labels: Array, pairs: int, rounds: int
) -> bool:
    """A reversible update of the whole mixture. Return whether the truncation let it pass."""
    size, alpha, sd = len(mix.counts), mix.concentration[VALUE], mix.spread[VALUE]
    sums, order, seats = np.zeros((5, size)), np.empty(size, np.int64), labels.copy()
    used, moved, back = 0, labels.copy(), uniform(state) < 0.5
    for k in range(size):
        order[k] = used
        used += mix.counts[k] > 0
    for j in range(len(seats)):
        seats[j] = order[labels[j]]
        _set(sums, seats[j], _join(_get(sums, seats[j]), items, j))
    for turn in range(4 * rounds):
        stage = 3 - turn % 4 if back else turn % 4
        if stage == 0:
            _reseat(state, items, seats, sums, alpha, sd**-2, back)
        elif stage == 1:
            for _ in range(pairs):
                _split_or_merge(state, items, seats, sums, alpha, sd**-2, moved)
        elif stage == 2:
            alpha = draw_concentration(state, mix.concentration, alpha, sums[0])
        else:
            sd = draw_spread(state, mix.spread, sd, sums[2], sums[1])
    if not draw_order(state, mix, alpha, sums[0], order):
        return False
    mix.spread[VALUE] = sd
    draw_normals(state, sd, sums[2], sums[1], sums[3])
    for k in range(size):
        if sums[0, k] > 0:
            mix.locations[order[k]] = sums[3, k]
    for j in range(len(seats)):
        labels[j] = order[seats[j]]
    redraw_unused(state, mix)
    return True
