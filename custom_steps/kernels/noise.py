"""The DP noise mixture, and the row precisions that it hands to the mean's terms."""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.effects import draw_effects
from bnpreg.custom_steps.kernels.jit import Array, kernel
from bnpreg.custom_steps.kernels.mixture import Mixture, allocate, rebreak
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample, update_scale


class Rows(NamedTuple):
    """Row i's error, times `root`, is Normal(`location`, 1 / `precision`) under its atom."""

    residual: Array  # the error less location / root
    weight: Array  # precision * root^2
    root: Array
    location: Array
    precision: Array
    labels: Array
    standard: Array  # the error times root; with several responses, its Mahalanobis length


@kernel
def standardise(rows: Rows) -> None:
    residual, root, location, standard = rows.residual, rows.root, rows.location, rows.standard
    for i in range(len(root)):
        standard[i] = residual[i] * root[i] + location[i]


@kernel
def adopt_labels(mix: Mixture, rows: Rows) -> None:
    """Give each row the precision and the location of its atom."""
    inverse, labels = np.empty(len(mix.variances)), rows.labels
    for k in range(len(inverse)):
        inverse[k] = 1 / (mix.floor + mix.variances[k])
    for i in range(len(labels)):
        rows.precision[i] = inverse[labels[i]]
        rows.weight[i] = inverse[labels[i]] * rows.root[i] ** 2
    if mix.free_locations:
        for i in range(len(labels)):
            rows.location[i] = mix.locations[labels[i]]
            rows.residual[i] = (rows.standard[i] - rows.location[i]) / rows.root[i]


class Shape(NamedTuple):
    """The base's shape given the occupied atoms. A free rate keeps its ratio to the shape."""

    shape: Array
    rate: Array
    atoms: float
    log_total: float
    inverse_total: float

    def __call__(self, x: float) -> float:
        shape, rate = math.exp(x), self.rate[VALUE]
        if self.rate[FREE]:
            rate *= shape / self.shape[VALUE]
        log_rate = math.log(rate)
        prior = log_prior(self.shape, x, shape) + self.rate[FREE] * log_prior(
            self.rate, log_rate, rate
        )
        normaliser = self.atoms * (shape * log_rate - math.lgamma(shape))
        return prior + normaliser - shape * self.log_total - rate * self.inverse_total


@kernel
def _update_base(state: Array, mix: Mixture) -> None:
    atoms, log_total, inverse_total = 0.0, 0.0, 0.0
    for k in range(len(mix.counts)):
        if mix.counts[k] > 0:
            atoms += 1
            log_total += math.log(mix.variances[k])
            inverse_total += 1 / mix.variances[k]
    update_scale(state, mix.rate, atoms * mix.shape[VALUE], inverse_total, 0.0, 0.0)
    if mix.shape[FREE]:
        target = Shape(mix.shape, mix.rate, atoms, log_total, inverse_total)
        shape = math.exp(slice_sample(state, target, math.log(mix.shape[VALUE]), 1.5))
        if mix.rate[FREE]:
            mix.rate[VALUE] *= shape / mix.shape[VALUE]
        mix.shape[VALUE] = shape


class Variance(NamedTuple):
    """One atom's log variance given its rows, where the floor spoils conjugacy."""

    shape: float
    rate: float
    floor: float
    half_count: float
    half_squares: float

    def __call__(self, x: float) -> float:
        variance = math.exp(x)
        total = self.floor + variance
        prior = -self.shape * x - self.rate / variance
        return prior - self.half_count * math.log(total) - self.half_squares / total


@kernel
def update_atoms(state: Array, mix: Mixture, rows: Rows) -> None:
    """The occupied atoms given their rows, then the base measure given those atoms alone."""
    sums, labels, standard = np.zeros((3, len(mix.counts))), rows.labels, rows.standard
    if mix.free_locations:
        for i in range(len(labels)):
            sums[0, labels[i]] += standard[i]
        for k in range(len(mix.counts)):
            precision = 1 / (mix.floor + mix.variances[k])
            sums[0, k], sums[1, k] = sums[0, k] * precision, mix.counts[k] * precision
        draw_effects(state, mix.spread, sums[0], sums[1], mix.locations)
    for i in range(len(labels)):
        sums[2, labels[i]] += (standard[i] - mix.locations[labels[i]]) ** 2
    for k in range(len(mix.counts)):
        if mix.counts[k] > 0:
            half = mix.dimension * mix.counts[k] / 2
            target = Variance(mix.shape[VALUE], mix.rate[VALUE], mix.floor, half, sums[2, k] / 2)
            width = 4 / math.sqrt(target.shape + half)
            mix.variances[k] = math.exp(
                slice_sample(state, target, math.log(mix.variances[k]), width)
            )
    _update_base(state, mix)


@kernel
def update_noise(state: Array, mix: Mixture, rows: Rows, ones: Array) -> None:
    """One sweep of blocked Gibbs, given `rows.standard`."""
    allocate(state, mix, rows.standard, ones, rows.labels)
    update_atoms(state, mix, rows)
    adopt_labels(mix, rows)
    rebreak(state, mix, rows.labels[:0])
