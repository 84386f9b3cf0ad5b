"""Hamiltonian Monte Carlo on a surface's knots, shrinkages and lengths, with B integrated out.

A knot is as stiff as its coefficient is large, and most coefficients are small. One mass for all
would make those knots creep at the pace of the stiffest. Masses that depend on the state would
break reversibility, so each is an auxiliary draw around what its knot's coefficient suggests.
An axis is as stiff as its length is short, and draws its mass in the same way.
The draws stay fixed along a trajectory, and their density joins its target.
"""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, assign, combine, dot
from bnpreg.custom_steps.kernels.collapsed import System, factor, set_gram
from bnpreg.custom_steps.kernels.hamiltonian import chance, leapfrog
from bnpreg.custom_steps.kernels.jit import Array, kernel, leaf
from bnpreg.custom_steps.kernels.knots import Knots
from bnpreg.custom_steps.kernels.plate import plate_columns
from bnpreg.custom_steps.kernels.random import accept, normal
from bnpreg.custom_steps.kernels.slice import VALUE, prior_slopes
from bnpreg.custom_steps.kernels.surface_gradient import (
    Moments,
    by_geometry,
    by_shrinkages,
    moments,
)

SPREAD = 0.7  # of a log mass around its suggestion
AXIS_SPREAD = 0.5  # the same for an axis, whose suggestion is more exact


class Geometry(NamedTuple):
    system: System
    P: Array
    covariance: Array
    knots: Knots
    hypers: Array  # each component's shrinkages, and then the lengths


class Masses(NamedTuple):
    line: Array  # a knot's suggested mass is line[0] + line[1] * its size
    sizes: Array  # the squared coefficients, free of the lengths' common factor
    logs: Array  # as drawn
    prior: Array  # each axis's mass from the knots' prior
    gains: Array  # and from the data, at a length that is the geometric mean of all
    axes: Array  # the log of their sum, as drawn
    step: Array  # at unit mass; zero if the knots are fixed
    root: Array  # the hyperparameters' steps are momentum @ root


@kernel
def place(target: Geometry) -> float:
    """Follow the knots and `hypers` with a fresh factor, and return the log evidence."""
    system, knots, d = target.system, target.knots, len(target.covariance)
    shrinkages, stop = np.empty((3, d)), knots.first + len(knots.positions)
    for j in range(3 * d):
        shrinkages[j // d, j % d] = target.hypers[j, VALUE]
    for j in range(len(knots.lengths)):
        knots.lengths[j] = target.hypers[3 * d + j, VALUE]
    plate_columns(knots.z, knots.lengths, knots.positions, system.columns[knots.first :])
    set_gram(system, knots.first, stop)
    return factor(system, target.P, target.covariance, shrinkages)


@leaf
def _weigh(
    state: Array, target: Geometry, masses: Masses, posterior: Moments, draw: bool
) -> tuple[float, float]:
    """The masses' log density, and its own slope by each log length. The rest is the adjoint's."""
    knots, noise, (B, V, adjoint) = target.knots, target.system.noise, posterior
    dim, d, unit, total, by_length = len(knots.lengths), len(noise), 1.0, 0.0, 0.0
    for length in knots.lengths:
        unit *= length ** (-4 / dim)
    for k in range(len(masses.logs)):
        a, size = knots.first + k, 0.0
        for i in range(d):
            size += unit * B[a, i] * dot(noise[i], B[a])
        suggested, masses.sizes[k] = masses.line[0] + masses.line[1] * size, size
        if draw:
            masses.logs[k] = math.log(suggested) + SPREAD * normal(state)
        gap = (masses.logs[k] - math.log(suggested)) / SPREAD
        pull = gap / SPREAD * masses.line[1] / suggested
        total, by_length = total - gap**2 / 2, by_length - 4 / dim * pull * size
        for i in range(d):
            slope, spread = 2 * pull * unit * dot(noise[i], B[a]), V[a * d + i]
            for b in range(len(B)):
                add(adjoint[b], slope, spread[b * d :])
    return total, by_length


@leaf
def from_data(lengths: Array, gains: Array, j: int) -> float:
    """The data's part in axis j's mass: a knot is as stiff along all axes, in units of lengths."""
    unit = 1.0
    for length in lengths:
        unit *= length ** (1 / len(lengths))
    return gains[j] * (unit / lengths[j]) ** 2


@leaf
def _weigh_axes(lengths: Array, masses: Masses, slopes: Array) -> float:
    """The log density of the axes' masses. Adds its slopes by the log lengths."""
    total = 0.0
    for j in range(len(lengths)):
        data = from_data(lengths, masses.gains, j)
        gap = (masses.axes[j] - math.log(masses.prior[j] + data)) / AXIS_SPREAD
        pull = 2 * gap / AXIS_SPREAD * data / (masses.prior[j] + data)
        total -= gap**2 / 2
        for i in range(len(lengths)):
            slopes[i] += pull * (1 / len(lengths) - (i == j))
    return total


@kernel
def force(state: Array, target: Geometry, masses: Masses, draw: bool, out: Array) -> float:
    """Fill in the gradient by the knots and log `hypers`; return the log prior and the masses'."""
    system, knots, posterior = target.system, target.knots, moments(target.system)
    total, by_length = _weigh(state, target, masses, posterior, draw)
    geometry, (count, dim) = by_geometry(system, knots, posterior), knots.positions.shape
    for k in range(count):
        for row in knots.whitener:
            white = dot(row, knots.positions[k]) - dot(row, knots.centres[k])
            add(geometry[k], -white, row)
            total -= white**2 / 2
        assign(out[k * dim : k * dim + dim], geometry[k])
    total += _weigh_axes(knots.lengths, masses, geometry[-1])
    slopes, d = by_shrinkages(system, target.P, posterior)[0], len(system.noise)
    by_hyper = out[count * dim :]
    for j in range(len(by_hyper)):
        by_hyper[j] = slopes[j // d, j % d] if j < 3 * d else geometry[-1, j - 3 * d] + by_length
    return total + prior_slopes(target.hypers, by_hyper)


class KnotPath(NamedTuple):
    """The knots and log `hypers` in units of their steps. Each force is kept for tuning."""

    state: Array
    target: Geometry
    masses: Masses
    forces: Array
    steps: Array
    evidence: Array

    def __call__(self, x: tuple[int, Array]) -> float:
        (state, target, masses, forces, steps, evidence), (turn, out) = self, x
        if not math.isfinite(evidence[0]):
            return -math.inf
        pull, dim, size = forces[turn], len(masses.axes), len(steps)
        logp = force(state, target, masses, turn == 0, pull)
        for j in range(size):
            if turn == 0:
                prior = masses.prior[j % dim]
                data = max(math.exp(masses.axes[j % dim]) - prior, 0.0)
                steps[j] = masses.step[0] / math.sqrt(
                    prior + data * math.exp(masses.logs[j // dim])
                )
            out[j] = steps[j] * pull[j]
        for j in range(len(masses.root)):
            out[size + j] = dot(masses.root[j], pull[size:])
        return logp + evidence[0]

    def drift(self, x: tuple[Array, float]) -> None:
        positions, hypers, momentum = self.target.knots.positions, self.target.hypers, x[0]
        dim, change = positions.shape[1], np.empty(len(hypers))
        for j in range(positions.size):
            positions[j // dim, j % dim] += self.steps[j] * momentum[j]
        combine(self.masses.root, momentum[positions.size :], change)
        for j in range(len(hypers)):
            hypers[j, VALUE] *= math.exp(change[j])
        self.evidence[0] = place(self.target) if dot(change, change) < 400 else -math.inf


@kernel
def trajectory(
    state: Array, target: Geometry, masses: Masses, evidence: float, forces: Array
) -> tuple[float, bool, float]:
    """From a fresh factor with this log evidence, visit a point for each row of `forces`.

    Return the chance of acceptance, whether the end was accepted, and its log evidence. After a
    rejection the caller restores the knots and `hypers`.
    """
    size = target.knots.positions.size
    momentum, reached = np.empty(size + len(masses.root)), np.empty(1)
    for j in range(len(momentum)):
        momentum[j] = normal(state)
    reached[0] = evidence
    path = KnotPath(state, target, masses, forces, np.empty(size), reached)
    gain = leapfrog(path, momentum, 1.0, len(forces) - 1)
    return chance(gain), accept(state, gain), reached[0]
