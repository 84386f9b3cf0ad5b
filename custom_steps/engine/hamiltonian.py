"""Hamiltonian Monte Carlo on a density that Python evaluates, with its curvature as the mass."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg.blas import dtrsv

from bnpreg.custom_steps.engine.moves import StepSize
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.hamiltonian import leapfrog

MOST_STEPS = 20

type Density = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclass
class Metric:
    """The likelihood's curvature, averaged over tuning, and the step that suits it."""

    length: float  # of a trajectory, in the sds that the curvature implies
    step: StepSize = field(default_factory=lambda: StepSize(0.3, 0.7, largest=1.2))
    curvature: Any = 0.0
    seen: int = 0

    def learn(self, curvature: np.ndarray) -> None:
        self.seen += 1
        if np.isfinite(curvature).all():
            self.curvature += (curvature - self.curvature) * 3 / (2 + self.seen)

    def steps(self) -> float:
        return min(self.length / self.step.scale, MOST_STEPS)


@dataclass
class _Path:
    density: Density
    position: np.ndarray
    root: np.ndarray  # of the mass

    def __call__(self, x: tuple[int, np.ndarray]) -> float:
        logp, slope = self.density(self.position)
        x[1][:] = dtrsv(self.root.T, slope, trans=1)
        return logp

    def drift(self, x: tuple[np.ndarray, float]) -> None:
        self.position += x[1] * dtrsv(self.root.T, x[0])


def trajectory(
    values: Values, metric: Metric, prior: np.ndarray, density: Density, position: np.ndarray
) -> float:
    """Move `position`, and return Metropolis's log ratio. The density's last call is at the end.

    `prior` is the rest of the mass, and must not depend on the position.
    """
    rng, root = values.rng, np.linalg.cholesky(metric.curvature + prior)
    steps = max(int(metric.steps() * rng.uniform(0.7, 1.3) + rng.random()), 1)
    step, momentum = metric.step.scale * rng.uniform(0.6, 1.3), rng.standard_normal(len(root))
    ratio = leapfrog.py_func(_Path(density, position, root), momentum, step, steps)
    values.learn(metric.step, float(np.exp(min(ratio, 0))))
    return ratio
