"""The gradient of a surface's collapsed log posterior by its knots, lengths and shrinkages."""

from typing import TYPE_CHECKING

import numpy as np

from bnpreg.custom_steps.kernels.collapsed import Knots
from bnpreg.custom_steps.kernels.plate import plate_pull
from bnpreg.custom_steps.updaters import marginal

if TYPE_CHECKING:
    from bnpreg.custom_steps.updaters.surface import Surface


class Gradient:
    """At a fresh factor. Each part is the gradient given B, averaged over B's posterior."""

    def __init__(self, surface: "Surface") -> None:
        self._surface, system = surface, surface.system
        self.B, self.V = marginal.solve(system), marginal.posterior_covariance(system)

    def knots(self, knots: Knots) -> tuple[np.ndarray, np.ndarray]:
        """Of the log evidence, by the positions and by the log lengths."""
        system = self._surface.system
        own, active = knots.columns(), system.active
        pulled = self.B[own] @ system.noise
        second = (
            pulled @ self.B.T
            + self.V[own].transpose(0, 2, 1, 3).reshape(*pulled.shape[:1], len(active), -1)
            @ system.noise.ravel()
        )
        mixing = np.hstack([-second * active, pulled]) * active[own, None]
        return plate_pull(
            knots.z, knots.lengths, knots.positions, mixing @ system.columns, system.weight
        )

    def shrinkages(self, part: int) -> tuple[np.ndarray, np.ndarray]:
        """By one component's log shrinkages; and how many coefficients the data determine."""
        system, own = self._surface.system, self._surface.parts[part]
        gap, P, Q = (self.B - system.mean)[own], self._surface.P[own, own], system.prior[part]
        determined = len(P) - (np.einsum("ab,aibj->ij", P, self.V[own, :, own]) * Q).sum(1)
        return ((gap.T @ P @ gap * Q).sum(1) - determined) / 2, determined
