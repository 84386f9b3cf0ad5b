"""The predictor of extra zeros, which any family may have beside its own."""

from typing import Any

import numpy as np

from bnpreg.custom_steps.engine.predictor import Predictor
from bnpreg.custom_steps.engine.surrogate import BURN_IN, Surrogate
from bnpreg.custom_steps.engine.values import Values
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

    def update(self, changed: bool, rest: Any = NEVER) -> None:
        """`rest` is the log chance of a zero in the other part, which under a hurdle has none."""
        if self.predictor.moving:
            self.rows.rest[:] = rest
            self.surrogate.open(changed)
            self.predictor.sweep()
            self._publish()
