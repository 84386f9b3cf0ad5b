"""The leapfrog integrator of every Hamiltonian move."""

import math
from typing import Any

from bnpreg.custom_steps.kernels.arithmetic import add, dot
from bnpreg.custom_steps.kernels.jit import Array, drift, kernel, leaf, log_density

DIVERGENCE = 1000.0


@kernel
def leapfrog(target: Any, momentum: Array, step: float, steps: int) -> float:
    """Move the target along a trajectory at unit mass, and return Metropolis's log ratio.

    `target((turn, force))` gives the log density where it stands, and fills in the force.
    `target.drift((momentum, step))` moves it.
    """
    force, start, gain = momentum.copy(), dot(momentum, momentum) / 2, 0.0
    for turn in range(steps + 1):
        logp = log_density(target, (turn, force))
        if turn:
            add(momentum, step / 2, force)
        else:
            start -= logp
        gain = start + logp - dot(momentum, momentum) / 2
        if not -DIVERGENCE < gain < math.inf:
            return -math.inf
        if turn < steps:
            add(momentum, step / 2, force)
            drift(target, (momentum, step))
    return gain


@leaf
def chance(log_ratio: float) -> float:
    return math.exp(min(log_ratio, 0.0))
