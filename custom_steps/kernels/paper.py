"""The three samplers of Karabatsos's slides. The first two take any density."""

import math
from typing import Any, NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import assign, dot
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf, log_density
from bnpreg.custom_steps.kernels.mixture import Mixture
from bnpreg.custom_steps.kernels.random import (
    accept,
    exponential,
    gamma,
    normal,
    permutation,
    uniform,
)
from bnpreg.custom_steps.kernels.slice import STEPS_OUT, VALUE

TRIES = 200


@kernel
def walk_sphere(state: Array, target: Any, omega: Array, concentration: float, steps: int) -> float:
    """Metropolis with Saw's projected normal, which is symmetric. Return the mean acceptance."""
    current, chances = log_density(target, omega), 0.0
    for _ in range(steps):
        proposal = np.empty(len(omega))
        for j in range(len(omega)):
            proposal[j] = math.sqrt(2) * concentration * omega[j] + normal(state)
        proposal /= math.sqrt(dot(proposal, proposal))
        proposed = log_density(target, proposal)
        chances += math.exp(min(proposed - current, 0.0)) if math.isfinite(proposed) else 0.0
        if accept(state, proposed - current):
            assign(omega, proposal)
            current = proposed
    return chances / steps


class Pair(NamedTuple):
    """The log density of x = (column, indicator, coefficient) given the other columns."""

    gram: Array
    on: Array
    values: Array
    mean: Array
    sd: Array
    log_odds: Array

    def __call__(self, x: tuple[int, int, float]) -> float:
        k, on, value = x
        prior = -(((value - self.mean[k]) / self.sd[k]) ** 2) / 2
        row, pull, held = self.gram[k], self.gram[k, -1], self.on[k] * self.values[k]
        for j in range(len(self.on)):
            pull -= row[j] * self.on[j] * self.values[j]
        # Measured from the present value, so that a large intercept loses no digits.
        change = on * value - held
        return prior + on * self.log_odds[k] + change * (pull - row[k] * change / 2)


@kernel
def slice_pairs(
    state: Array, target: Any, on: Array, values: Array, widths: Array, always: int, scans: int
) -> float:
    """Slice-sample each (indicator, coefficient) in random order. Return the share that flipped.

    The slice is a subset of two lines. One interval is stepped out until neither line is in the
    slice, and shrinks on each rejected pair. The first `always` indicators stay on.
    """
    flips = 0
    for _ in range(scans):
        for k in permutation(state, len(on)):
            x, width, other = values[k], widths[k], int(k < always)
            level = log_density(target, (k, on[k], x)) - exponential(state)
            low, left = x - width * uniform(state), int(STEPS_OUT * uniform(state))
            high = low + width
            for side, steps in ((-1, left), (1, STEPS_OUT - 1 - left)):
                for _ in range(steps):
                    end = low if side < 0 else high
                    if not (
                        log_density(target, (k, other, end)) > level
                        or log_density(target, (k, np.int64(1), end)) > level
                    ):
                        break
                    low, high = (low - width, high) if side < 0 else (low, high + width)
            for _ in range(TRIES):
                value, indicator = (
                    low + (high - low) * uniform(state),
                    max(other, int(2 * uniform(state))),
                )
                if log_density(target, (k, indicator, value)) > level:
                    flips += indicator != on[k]
                    on[k], values[k] = indicator, value
                    break
                low, high = (value, high) if value < x else (low, value)
    return flips / (scans * len(on))


@leaf
def _log_fit(mix: Mixture, value: float, location: float, variance: float) -> float:
    total = mix.floor + variance
    return -(mix.dimension * math.log(total) + (value - location) ** 2 / total) / 2


@leaf
def damien_walker(state: Array, mix: Mixture, values: Array, labels: Array) -> float:
    """Slice-sample each row's atom, with the sticks and the empty atoms integrated out.

    Given the slice, a row's atom follows the Polya urn restricted to it: occupied atoms by their
    expected weights, and the base measure for the empty ones. Drawing from the urn until the
    slice is hit needs no root of the likelihood. A row that misses `TRIES` times stays, with a
    chance that does not depend on its atom. Return the share of rows that moved.
    """
    counts, alpha, moved = mix.counts, mix.concentration[VALUE], 0
    for i in range(len(values)):
        own = labels[i]
        level = _log_fit(mix, values[i], mix.locations[own], mix.variances[own]) - exponential(
            state
        )
        counts[own] -= 1
        for _ in range(TRIES):
            k, rest = 0, len(values) - 1.0
            while k < len(mix.sticks) and uniform(state) * (1 + alpha + rest) > 1 + counts[k]:
                rest -= counts[k]
                k += 1
            location, variance = mix.locations[k], mix.variances[k]
            if counts[k] == 0:
                variance = min(mix.rate[VALUE] / gamma(state, mix.shape[VALUE]), 1e300)
                location = mix.spread[VALUE] * normal(state) if mix.free_locations else location
            if _log_fit(mix, values[i], location, variance) > level:
                labels[i], mix.locations[k], mix.variances[k] = k, location, variance
                moved += k != own
                break
        counts[labels[i]] += 1
    return moved / len(values)
