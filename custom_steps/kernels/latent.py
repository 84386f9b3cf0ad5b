"""Latent variables that turn an outcome into a Gaussian response."""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.families import HALF_LOG_2PI, NARROW, interval
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.mixture import Mixture, log_weights
from bnpreg.custom_steps.kernels.random import choose, exponential, normal, truncated_normal
from bnpreg.custom_steps.kernels.slice import VALUE, log_prior, slice_sample

TRIES = 40


@leaf
def draw_latent(
    state: Array, lower: Array, upper: Array, latent: Array, residual: Array, weight: Array
) -> None:
    """Each latent response within its interval, given its row's atom."""
    for i in range(len(latent)):
        mean = latent[i] - residual[i]
        if lower[i] < upper[i]:
            root = math.sqrt(weight[i])
            z = truncated_normal(state, (lower[i] - mean) * root, (upper[i] - mean) * root)
            latent[i] = mean + z / root
        else:
            latent[i] = lower[i]
        residual[i] = latent[i] - mean


@kernel
def draw_mixture_latent(
    state: Array,
    mix: Mixture,
    lower: Array,
    upper: Array,
    latent: Array,
    residual: Array,
    root: Array,
) -> None:
    """The same with the atom summed out: draw from the mixture until the interval is hit.

    A row that keeps missing enumerates the atoms instead, which is exact too.
    """
    weights, logs, sd = (
        log_weights(mix.sticks),
        np.empty(len(mix.counts)),
        np.empty(len(mix.counts)),
    )
    for k in range(len(sd)):
        sd[k] = math.sqrt(mix.floor + mix.variances[k])
    for i in range(len(latent)):
        if not lower[i] < upper[i]:
            continue
        mean = latent[i] - residual[i]
        low, high, error = (lower[i] - mean) * root[i], (upper[i] - mean) * root[i], 0.0
        for _ in range(TRIES):
            k, depth = 0, exponential(state)
            while k < len(mix.sticks) and depth > mix.sticks[k]:
                depth -= mix.sticks[k]
                k += 1
            error = mix.locations[k] + sd[k] * normal(state)
            if low < error < high:
                break
        else:
            span = (upper[i] - lower[i]) * root[i]
            for k in range(len(sd)):
                start, width = (low - mix.locations[k]) / sd[k], span / sd[k]
                if width < NARROW:  # as under a huge atom, where two tails would cancel
                    mass = math.log(width) - (start + width / 2) ** 2 / 2 - HALF_LOG_2PI
                else:
                    mass = interval(start, (high - mix.locations[k]) / sd[k], True)[0]
                logs[k] = weights[k] + mass
            k = choose(state, logs)
            centre = mix.locations[k]
            error = centre + sd[k] * truncated_normal(
                state, (low - centre) / sd[k], (high - centre) / sd[k]
            )
        residual[i] = error / root[i]
        latent[i] = mean + residual[i]


class Stretch(NamedTuple):
    """The log of a factor on all the gaps, which only their priors see."""

    gaps: Array

    def __call__(self, x: float) -> float:
        density = 0.0
        for gap in self.gaps:
            density += log_prior(gap, math.log(gap[VALUE]) + x, gap[VALUE] * math.exp(x))
        return density


class Gap(NamedTuple):
    """One log gap, with each latent response kept at the same fraction of its class's interval."""

    gaps: Array  # hyperparameters, one a row
    which: int
    sums: Array  # for each inner class: rows, and weighted sums of 1, f, f^2, m and f m

    def __call__(self, x: float) -> float:
        own, total = math.exp(x), 0.0
        for c in range(len(self.gaps)):
            total += own if c == self.which else self.gaps[c, VALUE]
        low, density = 0.0, log_prior(self.gaps[self.which], x, own)
        for c in range(len(self.gaps)):
            width = (own if c == self.which else self.gaps[c, VALUE]) * len(self.gaps) / total
            s = self.sums[c]
            squares = low**2 * s[1] + 2 * low * width * s[2] + width**2 * s[3]
            density += s[0] * math.log(width) - squares / 2 + low * s[4] + width * s[5]
            low += width
        return density


@kernel
def update_cutpoints(
    state: Array,
    gaps: Array,
    y: Array,
    lower: Array,
    upper: Array,
    latent: Array,
    residual: Array,
    weight: Array,
) -> None:
    """Move the inner cutpoints and stretch the latent responses with them.

    Given the latent responses themselves, a cutpoint could move only by about 1 / rows.
    """
    inner, total = len(gaps), 0.0
    sums, edges = np.zeros((inner, 6)), np.zeros(inner + 1)
    for i in range(len(y)):
        if 0 < y[i] <= inner:
            s, w, mean = sums[y[i] - 1], weight[i], latent[i] - residual[i]
            f = (latent[i] - lower[i]) / (upper[i] - lower[i])
            s[0], s[1], s[2], s[3] = s[0] + 1, s[1] + w, s[2] + w * f, s[3] + w * f**2
            s[4], s[5] = s[4] + w * mean, s[5] + w * f * mean
    for c in range(inner):
        x, width = math.log(gaps[c, VALUE]), 4 / math.sqrt(2 + sums[c, 0])
        gaps[c, VALUE] = math.exp(slice_sample(state, Gap(gaps, c, sums), x, width))
        total += gaps[c, VALUE]
    for c in range(inner):
        edges[c + 1] = edges[c] + gaps[c, VALUE] * inner / total
    factor = math.exp(slice_sample(state, Stretch(gaps), 0.0, 1.0))
    for c in range(inner):
        gaps[c, VALUE] *= factor
    for i in range(len(y)):
        if 0 < y[i] <= inner:
            f = (latent[i] - lower[i]) / (upper[i] - lower[i])
            lower[i], upper[i] = edges[y[i] - 1], edges[y[i]]
            moved = lower[i] + f * (upper[i] - lower[i])
            residual[i] += moved - latent[i]
            latent[i] = moved
