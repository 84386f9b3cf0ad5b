"""The predictor of extra zeros, which any family may have beside its own."""

from functools import cached_property

import numpy as np

from bnpreg.custom_steps.engine.joint import JointMove, all_linear
from bnpreg.custom_steps.engine.predictor import Predictor
from bnpreg.custom_steps.engine.surrogate import BURN_IN, Surrogate
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.layers import NEVER, ExtraZeros


class Zeros:
    """Which zeros are extra is summed out. `odds` is NEVER for a row that is not zero."""

    def __init__(self, values: Values, predictor: Predictor, y: np.ndarray, power: np.ndarray):
        self._values, self.predictor = values, predictor
        self.rows = ExtraZeros(np.zeros(len(y)), np.full(len(y), NEVER), power)
        self.odds, share = np.full(len(y), NEVER), (np.sum(y == 0) + 0.5) / (len(y) + 1)
        centre = np.log(share / (1 - share))
        self.surrogate = Surrogate(values, predictor.work, self.rows, centre, 1.0, BURN_IN // 10)

    def _publish(self) -> None:
        self.odds[:] = np.where(self.rows.zero, self.surrogate.fit.mean, NEVER)

    def refresh(self, y: np.ndarray) -> None:
        self.rows.zero[:], self.surrogate.fit.mean[:] = y == 0, self.predictor.evaluate(True)[0]
        self._publish()

    def _log_likelihood(self, odds: np.ndarray, slopes: np.ndarray) -> float:
        return measure(self.rows, odds[0], self.surrogate.fit.trial_error, slopes[0])

    @cached_property
    def _joint(self) -> JointMove | None:
        own = [self.predictor]
        return JointMove(self._values, own, {}, self._log_likelihood) if all_linear(own) else None

    def sweep(self, changed: bool) -> None:
        if self.predictor.moving:
            self.surrogate.open(changed)
            self.predictor.sweep()
            self._publish()

    def inflate(self, rest: np.ndarray) -> None:
        """Given the log chance of a zero in the counts' own part, which under a hurdle has none.

        The likelihood then levels off as the odds fall, which no surrogate follows. So linear
        terms move on the exact one.
        """
        self.rows.rest[:] = rest
        if self._joint is None:
            return self.sweep(True)
        self._joint.move()
        self.surrogate.fit.mean[:] = self.predictor.evaluate()[0]
        self._publish()
