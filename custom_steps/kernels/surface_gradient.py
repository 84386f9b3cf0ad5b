"""The gradient of a surface's log evidence: the gradient given B, averaged over B's posterior."""

from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, dot
from bnpreg.custom_steps.kernels.collapsed import System, posterior_covariance, solve
from bnpreg.custom_steps.kernels.jit import Array, kernel
from bnpreg.custom_steps.kernels.knots import Knots
from bnpreg.custom_steps.kernels.plate import plate_pull


class Moments(NamedTuple):
    """B's posterior. With `adjoint` = V c, gradients include that of c'B, B being the mean."""

    B: Array
    V: Array
    adjoint: Array


@kernel
def moments(system: System) -> Moments:
    """Right after `factor`."""
    B = solve(system, np.zeros(len(system.R)))
    return Moments(B, posterior_covariance(system), np.zeros(B.shape))


@kernel
def by_geometry(system: System, knots: Knots, posterior: Moments) -> Array:
    """A row for each knot's position, and a last one for the log lengths."""
    (B, V, adjoint), (q, d), count = posterior, system.mean.shape, len(knots.positions)
    mixing = np.zeros((count, q + d))  # the gradient by each knot's column, in all the columns
    for k in range(count):
        a, row = knots.first + k, mixing[k]
        for i in range(d if system.active[a] else 0):
            pulled, spread = dot(B[a], system.noise[i]), V[a * d + i]
            row[q + i] = pulled + dot(adjoint[a], system.noise[i])
            for b in range(q):
                second = row[q + i] * B[b, i] + pulled * adjoint[b, i]
                row[b] -= system.active[b] * (second + dot(system.noise[i], spread[b * d :]))
    geometry = knots.z, knots.lengths, knots.positions
    return plate_pull(*geometry, system.columns, knots.first, system.weight, mixing)


@kernel
def by_shrinkages(system: System, P: Array, posterior: Moments) -> tuple[Array, Array]:
    """By the log shrinkages, components by responses; and how many coefficients data determine."""
    (B, V, adjoint), (q, d) = posterior, system.mean.shape
    slopes, determined, gap = np.zeros((3, d)), np.zeros((3, d)), B.copy()
    for a in range(q):
        add(gap[a], -1.0, system.mean[a])
    for a in range(q):
        part = system.component[a]
        for b in range(q):
            for i in range(d if P[a, b] else 0):
                Q = system.prior[part, i]
                spent = (a == b) - P[a, b] * dot(Q, V[a * d + i][b * d :])
                square = (gap[a, i] + adjoint[a, i]) * dot(Q, gap[b])
                square += gap[a, i] * dot(Q, adjoint[b])
                slopes[part, i] += (P[a, b] * square - spent) / 2
                determined[part, i] += spent
    return slopes, determined
