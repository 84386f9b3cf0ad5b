"""A transformed outcome: a latent response h(y), or an interval where y is censored or a spike."""

import numpy as np
import pymc as pm

from bnpreg.custom_steps.families.intervals import LatentIntervals
from bnpreg.custom_steps.families.warping import Warping
from bnpreg.models.families.transformed import TransformedRV
from bnpreg.models.families.warps import Warp, WarpLimits
from bnpreg.models.graph import made_by, parameters, source

DISPERSION = 0.3  # the sd of a start's coefficients, over their prior's


class Transformed(LatentIntervals):
    distributions = (TransformedRV,)
    _warping: Warping | None = None
    _warp: Warp | None = None
    _updates = 0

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
        return super().closed() or (self._warp is not None and not np.diff(self._warp.nodes).all())

    def moves_limits(self) -> bool:
        return self._warping is not None

    def own_cost(self) -> float:
        move = self._warping
        return super().own_cost() + (move.cost() / move.state.period if move else 0)

    def disperse(self) -> None:
        super().disperse()
        if self._warping and not self._coefficients.any():
            self._coefficients += DISPERSION * self.values.rng.standard_normal(
                len(self._coefficients)
            )

    def before_labels(self, first: bool) -> None:
        self._updates = 0 if first else self._updates + 1
        if self._warping and self.summed and self._updates % self._warping.state.period == 0:
            if first and self.values.tuning:
                self._warping.space()
            self._move_warp()
            self.set_bounds()

    def watch(self) -> list[np.ndarray]:
        return super().watch() + ([self._coefficients[:4].copy()] if self._warping else [])
