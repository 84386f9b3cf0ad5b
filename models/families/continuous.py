"""A continuous outcome, which may be censored or have several responses."""

from typing import Any

import numpy as np

from bnpreg.models.constants import evaluate, floats, resolve, shared
from bnpreg.models.families.outcome_type import LatentOutcome, Limits, Recorded
from bnpreg.models.families.outcomes import FAR, CensoredRV, ContinuousRV, VectorRV


def _as_recorded(record: Recorded, limit: float) -> float:
    """A user's `pm.Data` stays as it is, so there a limit moves to its rounded copy."""
    first, *others = np.unique(evaluate(record.data)[record.y == limit]).tolist() or [limit]
    if others:
        raise ValueError(
            f"{record.name} has the limit {limit} rounded in several ways, as {first} and "
            f"{others[0]}. Set those values to the limit."
        )
    return first


def ends_of(record: Recorded) -> np.ndarray:
    """The floor and the ceiling."""
    if not record.censored:
        return np.array([-FAR, FAR])
    name, y, ends = record.name, record.y, np.clip(record.censored, -FAR, FAR)
    if y.min() < ends[0] or y.max() > ends[1]:
        raise ValueError(f"{name} has values beyond censored={record.censored}; widen it.")
    return resolve(f"{name}_limits", lambda: [_as_recorded(record, end) for end in ends])


class ContinuousOutcome(LatentOutcome):
    def rough(self, y: np.ndarray, cutpoints: str, trials: Any = None) -> np.ndarray:
        return y

    def limits(self, record: Recorded) -> Limits:
        if record.censored:
            return CensoredRV, shared(ends_of(record))
        return VectorRV if record.y.ndim == 2 else ContinuousRV, floats([0.0])


CONTINUOUS = ContinuousOutcome("continuous", discrete=False)
