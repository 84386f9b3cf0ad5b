"""The collapsed log posterior of one knot, with its gradient and Gauss-Newton Hessian."""

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import backward, dot, forward
from bnpreg.custom_steps.kernels.collapsed import System, reduce, score
from bnpreg.custom_steps.kernels.jit import Array, kernel
from bnpreg.custom_steps.kernels.knots import Knots, log_knot_prior
from bnpreg.custom_steps.kernels.plate import plate_derivatives
from bnpreg.custom_steps.kernels.products import APART, cross


@kernel
def knot_derivatives(
    system: System, knots: Knots, k: int, position: Array, scratch: Array
) -> tuple[float, Array, Array]:
    """For a knot that was dropped from the factor.

    Let column 0 be the knot's and column a its a-th derivative, and let S[a, b] and h[a] be their
    products with each other and the response once the other columns are integrated out. With
    beta the knot's posterior mean coefficients and V their covariance, the gradient is
    beta' (h[a] - S[a, 0] beta) - tr(V S[a, 0]).
    """
    column, dim, d = knots.first + k, len(position), len(system.noise)
    gradient, precision = np.zeros(dim), np.zeros((dim, dim))
    for row in knots.whitener:
        white = dot(row, position) - dot(row, knots.centres[k])
        for a in range(dim):
            gradient[a] -= white * row[a]
            for b in range(dim):
                precision[a, b] += row[a] * row[b]
    logp = log_knot_prior(knots, k, position)
    if not system.active[column]:
        return logp, gradient, precision

    plate_derivatives(knots.z, knots.lengths, position, scratch)
    own = cross(scratch, scratch, system.weight, 0)
    Z = reduce(system, cross(scratch, system.columns, system.weight, APART))
    L, size = np.empty((d + 1, d)), len(system.R) - d
    logp += score(system, column, own[0, 0], Z[:d], L)
    beta = L[d].copy()
    backward(L, beta)

    along, shared, vector = np.zeros((dim + 1, size)), np.zeros((dim + 1, d)), np.empty(d)
    norm = 0.0
    for i in range(d):
        norm += beta[i] * dot(system.noise[i], beta)
    for a in range(1, dim + 1):
        for i in range(d):
            row = Z[a * d + i]
            for j in range(d):
                vector[j] = own[a, 0] * system.noise[i, j] - dot(row[:size], Z[j])
                shared[a, j] += beta[i] * vector[j]
            gradient[a - 1] += beta[i] * (row[-1] - dot(vector, beta))
            forward(L, vector)
            backward(L, vector)
            gradient[a - 1] -= vector[i]
            for r in range(size):
                along[a, r] += beta[i] * row[r]
        forward(L, shared[a])
    for a in range(1, dim + 1):
        for b in range(1, dim + 1):
            precision[a - 1, b - 1] += (
                norm * own[a, b] - dot(along[a], along[b]) - dot(shared[a], shared[b])
            )
    return logp, gradient, precision
