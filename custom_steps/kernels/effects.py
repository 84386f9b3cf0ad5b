"""Group effects, given a Gaussian residual with known precisions."""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.atom_moves import move_atoms
from bnpreg.custom_steps.kernels.jit import Array, kernel
from bnpreg.custom_steps.kernels.mixture import Mixture, allocate
from bnpreg.custom_steps.kernels.random import normal
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample


class Spread(NamedTuple):
    """The sd of Normal(0, sd) effects, with the effects integrated out."""

    hyper: Array
    totals: Array
    precisions: Array

    def __call__(self, x: float) -> float:
        sd = math.exp(x)
        total = log_prior(self.hyper, x, sd)
        for k in range(len(self.totals)):
            if self.precisions[k] > 0:
                ratio = 1 + self.precisions[k] * sd**2
                total -= (self.totals[k] ** 2 / (self.precisions[k] * ratio) + math.log(ratio)) / 2
        return total


@kernel
def draw_effects(state: Array, sd: Array, totals: Array, precisions: Array, out: Array) -> None:
    """Update the sd and then draw the effects, from each one's weighted total and total weight."""
    if sd[FREE]:
        target = Spread(sd, totals, precisions)
        sd[VALUE] = math.exp(slice_sample(state, target, math.log(sd[VALUE]), 1.5))
    for k in range(len(out)):
        precision = precisions[k] + sd[VALUE] ** -2
        out[k] = (totals[k] + normal(state) * math.sqrt(precision)) / precision


@kernel
def group_totals(codes: Array, effects: Array, residual: Array, weight: Array) -> Array:
    """Each group's weighted total and total weight, with its own effect added back."""
    sums = np.zeros((2, len(effects)))
    for i in range(len(codes)):
        sums[0, codes[i]] += weight[i] * residual[i]
        sums[1, codes[i]] += weight[i]
    for j in range(len(effects)):
        sums[0, j] += sums[1, j] * effects[j]
    return sums


@kernel
def _restore(codes: Array, old: Array, new: Array, residual: Array) -> None:
    for j in range(len(old)):
        old[j] -= new[j]
    for i in range(len(codes)):
        residual[i] += old[codes[i]]


@kernel
def update_normal_effects(
    state: Array, sd: Array, effects: Array, codes: Array, residual: Array, weight: Array
) -> None:
    old, sums = effects.copy(), group_totals(codes, effects, residual, weight)
    draw_effects(state, sd, sums[0], sums[1], effects)
    _restore(codes, old, effects, residual)


@kernel
def update_dp_effects(
    state: Array,
    mix: Mixture,
    labels: Array,
    codes: Array,
    residual: Array,
    weight: Array,
    moves: int,
    backward: bool,
) -> None:
    """Move the atoms and draw the labels, then draw the atoms given the labels; or the reverse."""
    effects, items = np.empty(len(labels)), np.empty((3, len(labels)))
    for j in range(len(labels)):
        effects[j] = mix.locations[labels[j]]
    old, sums = effects.copy(), group_totals(codes, effects, residual, weight)
    for j in range(len(labels)):
        items[0, j], items[1, j], items[2, j] = (
            sums[0, j] / max(sums[1, j], 1e-300),
            sums[1, j],
            1.0,
        )
    for labels_turn in (not backward, backward):
        if labels_turn:
            if moves:
                move_atoms(state, mix, items, moves)
            allocate(state, mix, items[0], items[1], labels)
        else:
            clusters = np.zeros((2, len(mix.locations)))
            for j in range(len(labels)):
                clusters[0, labels[j]] += sums[0, j]
                clusters[1, labels[j]] += sums[1, j]
            draw_effects(state, mix.spread, clusters[0], clusters[1], mix.locations)
    for j in range(len(labels)):
        effects[j] = mix.locations[labels[j]]
    _restore(codes, old, effects, residual)
