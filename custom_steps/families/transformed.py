"""A transformed outcome: a latent response h(y), or an interval where y is censored or a spike."""

import numpy as np
import pymc as pm

from bnpreg.custom_steps.families.intervals import LatentIntervals
from bnpreg.custom_steps.families.warping import Warping
from bnpreg.models.families.transformed import TransformedRV
from bnpreg.models.families.warps import Warp, WarpLimits
from bnpreg.models.graph import made_by, parameters, source

PERIODS = 2, 8  # the fewest and the most sweeps to one move of the transform
DISPERSION = 0.3  # the sd of a start's coefficients, over their prior's


class Transformed(LatentIntervals):
    distributions = (TransformedRV,)
    _warping: Warping | None = None
    _warp: Warp | None = None
    _updates, _period = 0, PERIODS[0]

    def read_limits(self) -> None:
        values, limits = self.values, source(self.z.limits)
        if not made_by(limits, WarpLimits):
            return super().read_limits()
        ends, own, *rest = limits.owner.inputs
        self._warp, self._coefficients = Warp._make(map(values.constant, rest)), values.array(own)
        self._limits = np.concatenate([values.constant(ends), self._warp.nodes])
        if values.graph.only(limits, self.rv) and values.can_own(own, limits, family=pm.Normal):
            values.own(own)
            prior = [values.array(p, self._coefficients.shape) for p in parameters(own)]
            self._warping = Warping(self, self._warp, self._coefficients, prior)
            self._move_warp = values.move("transform", self._warping, self._warping.state)

    def _ends(self) -> np.ndarray:
        if self._warp is None:
            return self._limits
        return np.concatenate([self._limits, self._warp.heights(self._coefficients, np)])

    def closed(self) -> bool:
        return self._warp is not None and not np.diff(self._warp.nodes).all()

    def moves_limits(self) -> bool:
        return self._warping is not None

    def own_cost(self) -> float:
        return super().own_cost() + (self._warping.cost() / self._period if self._warping else 0)

    def disperse(self) -> None:
        super().disperse()
        if self._warping and not self._coefficients.any():
            self._coefficients += DISPERSION * self.values.rng.standard_normal(
                len(self._coefficients)
            )

    def before_labels(self, first: bool) -> None:
        self._updates = 0 if first else self._updates + 1
        if self._warping and self.summed and self._updates % self._period == 0:
            # It should cost about as much as the mean's moves between two of its own. Its cost
            # follows the chain's state, which after tuning must not decide what moves are made.
            if first and self.values.tuning:
                ratio = self._warping.cost() * len(self.y) / (1 + self.mean.cost())
                self._period = int(np.clip(ratio, *PERIODS))
            self._move_warp()
            self.set_bounds()

    def watch(self) -> list[np.ndarray]:
        return super().watch() + ([self._coefficients[:4].copy()] if self._warping else [])
