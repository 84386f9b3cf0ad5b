"""The DP noise mixture, and the row precisions that it hands to the mean's terms."""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.effects import draw_effects
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.mixture import Mixture, redraw_unused
from bnpreg.custom_steps.kernels.random import accept, gamma, normal, uniform
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample, update_scale


class Errors(NamedTuple):
    """Row i's error, times `root`, is Normal(`location`, 1 / `precision`) under its atom."""

    residual: Array  # the error less location / root
    weight: Array  # precision * root^2
    root: Array
    location: Array
    precision: Array
    labels: Array
    standard: Array  # the error times root; with several responses, its Mahalanobis length


@leaf
def standardise(rows: Errors) -> None:
    residual, root, location, standard = rows.residual, rows.root, rows.location, rows.standard
    for i in range(len(root)):
        standard[i] = residual[i] * root[i] + location[i]


@kernel
def adopt_labels(mix: Mixture, rows: Errors) -> None:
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


@leaf
def update_base(state: Array, mix: Mixture) -> None:
    """The base measure of the variances, given the occupied atoms alone."""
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


@leaf
def _update_variance(
    state: Array, mix: Mixture, k: int, half_count: float, half_squares: float
) -> None:
    """Propose the conjugate draw, which is exact without a floor; with one, also a random walk."""
    shape, rate, floor = mix.shape[VALUE], mix.rate[VALUE], mix.floor
    old, new = mix.variances[k], (rate + half_squares) / gamma(state, shape + half_count) - floor
    if new > 0:
        ratio = (shape + 1) * math.log((1 + floor / new) / (1 + floor / old))
        if accept(
            state, ratio + rate / old * floor / (old + floor) - rate / new * floor / (new + floor)
        ):
            old = new
    if floor > 1e-6 * rate:  # The proposal is poor for an atom near the floor.
        step = 2 * normal(state) * uniform(state)
        new = old * math.exp(step)
        ratio = -shape * step - half_count * math.log((new + floor) / (old + floor))
        if accept(
            state,
            ratio
            + rate * (1 / old - 1 / new)
            + half_squares * (1 / (old + floor) - 1 / (new + floor)),
        ):
            old = new
    mix.variances[k] = old


@kernel
def update_atoms(state: Array, mix: Mixture, rows: Errors) -> None:
    """The occupied atoms given their rows."""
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
            _update_variance(state, mix, k, mix.dimension * mix.counts[k] / 2, sums[2, k] / 2)


@kernel
def update_mixture(state: Array, mix: Mixture, rows: Errors, thorough: bool) -> None:
    """The atoms and the rows' precisions, given labels. If `thorough`, `rebreak` must follow."""
    update_atoms(state, mix, rows)
    adopt_labels(mix, rows)
    if thorough:
        update_base(state, mix)
    else:
        redraw_unused(state, mix)
