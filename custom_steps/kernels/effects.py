"""Group effects, given a Gaussian residual with known precisions."""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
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


@leaf
def draw_spread(state: Array, hyper: Array, sd: float, totals: Array, precisions: Array) -> float:
    """Move it from `sd`, with the effects integrated out."""
    target = Spread(hyper, totals, precisions)
    return math.exp(slice_sample(state, target, math.log(sd), 1.5)) if hyper[FREE] else sd


@leaf
def draw_normals(state: Array, sd: float, totals: Array, precisions: Array, out: Array) -> None:
    for k in range(len(out)):
        precision = precisions[k] + sd**-2
        out[k] = (totals[k] + normal(state) * math.sqrt(precision)) / precision


@leaf
def draw_effects(state: Array, sd: Array, totals: Array, precisions: Array, out: Array) -> None:
    """Update the sd and then draw the effects, from each one's weighted total and total weight."""
    sd[VALUE] = draw_spread(state, sd, sd[VALUE], totals, precisions)
    draw_normals(state, sd[VALUE], totals, precisions, out)


class Intercepts(NamedTuple):
    codes: Array
    residual: Array
    weight: Array
    effects: Array  # as the residual has them
    items: (
        Array  # each group's mean and total weight, with its effect added back, and a row of ones
    )


@leaf
def gather(groups: Intercepts) -> None:
    codes, residual, weight = groups.codes, groups.residual, groups.weight
    totals, weights = groups.items[0], groups.items[1]
    for j in range(len(totals)):
        totals[j] = weights[j] = 0.0
    for i in range(len(codes)):
        totals[codes[i]] += weight[i] * residual[i]
        weights[codes[i]] += weight[i]
    for j in range(len(totals)):
        totals[j] = groups.effects[j] + totals[j] / max(weights[j], 1e-300)


@leaf
def scatter(groups: Intercepts, atoms: Array, labels: Array) -> None:
    """Give each group its atom as its effect, and keep the residual in step."""
    codes, residual, effects = groups.codes, groups.residual, groups.effects
    for j in range(len(effects)):
        effects[j] -= atoms[labels[j]]
    for i in range(len(codes)):
        residual[i] += effects[codes[i]]
    for j in range(len(effects)):
        effects[j] = atoms[labels[j]]


@kernel
def draw_atoms(state: Array, sd: Array, items: Array, labels: Array, atoms: Array) -> None:
    """The sd and the atoms, given the labels. Normal effects are atoms with one group each."""
    sums = np.zeros((2, len(atoms)))
    for j in range(len(labels)):
        sums[0, labels[j]] += items[0, j] * items[1, j]
        sums[1, labels[j]] += items[1, j]
    draw_effects(state, sd, sums[0], sums[1], atoms)
