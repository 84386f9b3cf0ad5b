"""Each group's log likelihood as a curve in its effect, for groups with few events.

A group without events has a wall on one side and a plain on the other, which no normal fits.
"""

import math
from typing import Any

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add
from bnpreg.custom_steps.kernels.effects import Intercepts
from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.mixture import Profiles, misfit
from bnpreg.custom_steps.kernels.random import accept, normal
from bnpreg.custom_steps.kernels.slice import VALUE, update_scale
from bnpreg.custom_steps.kernels.surrogate import Fit

NODES = 7
SPACING = 1.4  # sds of a group's effect between nodes
WALKS = 3


@kernel
def fit_groups(rows: Any, fit: Fit, groups: Intercepts, curves: Profiles, widest: float) -> None:
    """Interpolate values and slopes at nodes around where tuning saw each effect.

    A group that it saw only on its plain takes its nodes around the typical effect, or they would
    miss the wall. Nodes are at most `widest` apart. Each item becomes its group's first node, with
    precision 1.
    """
    codes, weights, count = groups.codes, curves.weights, len(groups.effects)
    shifts, steps, nodes = np.zeros(count), np.empty(count), np.zeros((NODES, count, 2))
    mean, trial, precision = fit.mean, fit.trial, fit.precision
    centre, logs, slopes = fit.centre, fit.trial_error, fit.slopes
    for j in range(count):
        weights[j] = 1e-300
    for i in range(len(codes)):
        weights[codes[i]] += precision[i]
        shifts[codes[i]] += precision[i] * (centre[i] - mean[i])
    total, weight, pull = 0.0, 0.0, widest**-2
    for j in range(count):
        total, weight = total + shifts[j] + weights[j] * groups.effects[j], weight + weights[j]
    for j in range(count):
        curves.inverse[j] = math.sqrt(weights[j] / SPACING**2 + pull)
        steps[j] = 1 / curves.inverse[j]
        shifts[j] += pull * (total / weight - groups.effects[j])
        shifts[j] = shifts[j] / (weights[j] + pull) - NODES // 2 * steps[j]
        groups.items[0, j], groups.items[1, j] = groups.effects[j] + shifts[j], 1.0
    for node in nodes:
        for i in range(len(codes)):
            trial[i] = mean[i] + shifts[codes[i]]
        measure(rows, trial, logs, slopes)
        for i in range(len(codes)):
            node[codes[i], 0] -= 2 * logs[i]
            node[codes[i], 1] -= 2 * slopes[i]
        add(shifts, 1.0, steps)
    for j in range(count):
        least, pieces = math.inf, curves.pieces[j]
        for k in range(NODES):
            nodes[k, j, 1] *= steps[j]
            least = min(least, nodes[k, j, 0] - 1)
        pieces[0, 0], pieces[0, 1] = nodes[0, j, 0] - least, min(nodes[0, j, 1], 0.0)
        pieces[NODES, 0], pieces[NODES, 1] = nodes[-1, j, 0] - least, max(nodes[-1, j, 1], 0.0)
        for k in range(1, NODES):
            rise, a, b = nodes[k, j, 0] - nodes[k - 1, j, 0], nodes[k - 1, j, 1], nodes[k, j, 1]
            pieces[k, 0], pieces[k, 1] = nodes[k - 1, j, 0] - least, a
            pieces[k, 2], pieces[k, 3] = 3 * rise - 2 * a - b, a + b - 2 * rise


@kernel
def group_logs(rows: Any, fit: Fit, groups: Intercepts, effects: Array) -> Array:
    """Each group's exact log likelihood, if it had this effect."""
    codes, mean, trial, logs = groups.codes, fit.mean, fit.trial, fit.trial_error
    for i in range(len(codes)):
        trial[i] = mean[i] + (effects[codes[i]] - groups.effects[codes[i]])
    measure(rows, trial, logs, fit.slopes)
    out = np.zeros(len(effects))
    for i in range(len(codes)):
        out[codes[i]] += logs[i]
    return out


@leaf
def log_fit(items: Array, curves: Profiles, atoms: Array, labels: Array, out: Array) -> None:
    """The curves' log likelihood of each atom's groups."""
    for k in range(len(out)):
        out[k] = 0.0
    for j in range(len(labels)):
        out[labels[j]] -= misfit(atoms[labels[j]] - items[0, j], curves, j) / 2


@kernel
def walk_atoms(
    state: Array, sd: Array, items: Array, labels: Array, atoms: Array, curves: Profiles
) -> None:
    """Metropolis on each atom given the labels, between two updates of their sd."""
    sums = np.zeros((4, len(atoms)))
    precisions, trial, old, new = sums[0], sums[1], sums[2], sums[3]
    for j in range(len(labels)):
        precisions[labels[j]] += curves.weights[j]
    log_fit(items, curves, atoms, labels, old)
    for walk in range(WALKS + 2):
        if not 0 < walk <= WALKS:  # The empty atoms are integrated out, and then redrawn.
            used, squares = 0.0, 0.0
            for k in range(len(atoms)):
                used += precisions[k] > 0
                squares += atoms[k] ** 2 * (precisions[k] > 0)
            update_scale(state, sd, -used, 0.0, 0.0, squares / 2)
            for k in range(len(atoms)):
                atoms[k] = atoms[k] if precisions[k] else sd[VALUE] * normal(state)
            continue
        prior = sd[VALUE] ** -2
        for k in range(len(atoms)):
            step = 2 * normal(state) / math.sqrt(precisions[k] + prior) if precisions[k] else 0.0
            trial[k] = atoms[k] + step
        log_fit(items, curves, trial, labels, new)
        for k in range(len(atoms)):
            if accept(state, new[k] - old[k] + prior * (atoms[k] ** 2 - trial[k] ** 2) / 2):
                atoms[k], old[k] = trial[k], new[k]
