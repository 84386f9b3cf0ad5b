"""The labels, atoms and sticks of effects that are normal around the atoms of a DP.

A group's log likelihood of a standard atom x is -|A x - z|^2 / 2 for an upper triangular A. The
array `planes` holds A beside z, with the groups on the last axis.
"""

import math
from typing import Any

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, backward, cholesky, combine
from bnpreg.custom_steps.kernels.atom_moves import TINY, new_table, plane_misfits, scan
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.mixture import Mixture, log_weights, rebreak
from bnpreg.custom_steps.kernels.multilevel import Level, factor_each, fill, solve_back, whiten
from bnpreg.custom_steps.kernels.population import Groups, locate_atoms, update_covariance
from bnpreg.custom_steps.kernels.random import choose, normal, uniform
from bnpreg.custom_steps.kernels.slice import VALUE

ATOM_MOVES = 30  # with the labels summed out, in a round


@leaf
def planes_given_effects(groups: Groups, planes: Array) -> None:
    size, within = len(planes), groups.within[VALUE]
    for a in range(size):
        for b in range(a, size + 1):
            fill(planes[a, b], math.sqrt((1 - within) / within) * (a == b))
        for c in range(a + 1):
            add(planes[a, size], groups.inverse[a, c] / math.sqrt(within), groups.effects[c])


@leaf
def planes_given_rows(groups: Groups, level: Level) -> None:
    """With the effects integrated out. They replace the level's `own`."""
    V, C, size, within = level.own, level.triangle, len(level.own), groups.within[VALUE]
    for a in range(size):
        fill(level.change[a], 0.0)
        add(level.change[a], -1.0, groups.effects[a])
    whiten(level, groups.root, math.sqrt(within), V, 0)
    solve_back(C, V, 0)
    for a in range(size):
        for b in range(a + 1):
            fill(C[a, b], 0.0)
            for c in range(b, size):
                add(C[a, b], (1 - within) / math.sqrt(within) * groups.root[c, b], V[a, c])
    factor_each(C, V, size)
    for a in range(size):
        for j in range(V.shape[2]):
            V[a, a, j] = 1 / C[a, a, j]
            V[a, size, j] *= math.sqrt((1 - within) / within)
        for c in range(a + 1, size):
            assign(V[a, c], C[c, a])


@kernel
def draw_labels(state: Array, groups: Groups, mix: Mixture, planes: Array, moves: int) -> None:
    """After this many moves of the atoms and sticks with the labels summed out."""
    count = len(groups.labels)
    table = new_table(groups.atoms, np.ones((3, count)), None, planes)
    scan(state, mix, table, moves)
    combine(table.densities, table.weights, table.total)
    fill(mix.counts, 0.0)
    for j in range(count):
        k, left = 0, uniform(state) * table.total[j]
        while k < len(mix.sticks) and left > table.weights[k] * table.densities[k, j]:
            left -= table.weights[k] * table.densities[k, j]
            k += 1
        if not table.total[j] > TINY:
            logs = log_weights(mix.sticks)
            for k in range(len(logs)):
                plane_misfits(groups.atoms[k], planes, j, table.first[:1], table.second[:1])
                logs[k] -= table.first[0] / 2
            k = choose(state, logs)
        groups.labels[j] = k
        mix.counts[k] += 1


@kernel
def _draw_atoms(state: Array, groups: Groups, mix: Mixture, planes: Array) -> None:
    """The order, concentration and sticks with the atoms integrated out, and then the atoms."""
    rebreak(state, mix, groups.labels)
    size, labels = len(planes), groups.labels
    systems = np.zeros((len(groups.atoms), size + 1, size))
    for a in range(size + 1):
        for b in range(min(a + 1, size)):
            for c in range(b + 1):
                for j in range(len(labels)):
                    systems[labels[j], a, b] += planes[c, a, j] * planes[c, b, j]
    for k in range(len(systems)):
        A, atom = systems[k], groups.atoms[k]
        for a in range(size):
            A[a, a] += 1
        if mix.counts[k]:
            cholesky(A, size)
        for a in range(size):
            atom[a] = A[size, a] + normal(state)
        backward(A, atom)


@kernel
def _update_mixture(
    state: Array, groups: Groups, level: Any, mix: Mixture, planes: Array, reverse: bool
) -> None:
    """Given the `level`'s rows, whose `own` is then `planes`, or else given the effects."""
    if level is None:
        planes_given_effects(groups, planes)
    else:
        planes_given_rows(groups, level)
    for turn in range(2):
        if turn == reverse:
            draw_labels(state, groups, mix, planes, min(len(groups.labels) // 3, ATOM_MOVES))
        else:
            _draw_atoms(state, groups, mix, planes)
    locate_atoms(groups)


@kernel
def update_population(
    state: Array,
    groups: Groups,
    level: Any,
    mix: Any,
    gaps: Array,
    planes: Array,
    widths: Array,
    rounds: int,
    gain: float,
    reverse: bool,
) -> None:
    """Rounds of the covariance and then any mixture, none of which passes over the rows."""
    products = np.empty((2, len(gaps), len(gaps)))
    for turn in range(2 * rounds):
        if turn % 2 == reverse:
            update_covariance(state, groups, level, gaps, products, widths, gain, reverse)
        elif mix is not None:
            _update_mixture(state, groups, level, mix, planes, reverse)
