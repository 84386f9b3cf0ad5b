"""A count, as the interval that holds a latent response."""

from typing import Any

import numpy as np

from bnpreg.models.constants import resolve, shared
from bnpreg.models.families.outcome_type import LatentOutcome, Limits, Recorded
from bnpreg.models.families.outcomes import CountRV


class CountOutcome(LatentOutcome):
    def rough(self, y: np.ndarray, cutpoints: str, trials: Any = None) -> np.ndarray:
        return np.log(y + 0.5) if cutpoints == "learn" else y - 0.5

    def limits(self, record: Recorded) -> Limits:
        reach = record.y.max() if record.cutpoints == "learn" else 0
        return CountRV, shared(resolve(f"{record.name}_reach", lambda: [reach]))


COUNT = CountOutcome("count", "latent", exponential=True)
