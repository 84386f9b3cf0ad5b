"""The choices of `transform=`: what each asks of an outcome, and its random variable."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import logit

from bnpreg.models.constants import resolve, shared
from bnpreg.models.families.continuous import ends_of
from bnpreg.models.families.outcome_type import Limits, Recorded
from bnpreg.models.families.outcomes import FAR
from bnpreg.models.families.transformed import LogitRV, LogRV, WarpedRV
from bnpreg.models.families.warps import (
    Warp,
    WarpLimits,
    landmarks_of,
    nodes_of,
    normal_scores,
    spikes,
    warp_of,
)
from bnpreg.models.parameters import Parameter, coordinate, derived, parameter

LOG_REACH = 10.0  # times the largest training value, past which the log goes on as a straight line


@dataclass(frozen=True)
class Transform:
    name: str
    domain: tuple[float, float] = (-np.inf, np.inf)  # open at both ends
    priors: tuple[str, ...] = ()

    def check(self, label: str, y: np.ndarray, censored: Any = None) -> None:
        (low, high), ends = self.domain, [end for end in censored or () if np.isfinite(end)]
        where = f"above {low:g}" + f" and below {high:g}" * bool(np.isfinite(high))
        if (outside := (y <= low) | (y >= high)).any():
            raise ValueError(
                f"{label} has {outside.sum():,} values, such as {y[outside][0]:g}, that "
                f'transform="{self.name}" cannot take: it needs values {where}. '
                'Pass transform="learn", which takes any.'
            )
        if not all(low < end < high for end in ends):
            raise ValueError(f'With transform="{self.name}", censored= needs limits {where}.')

    def rough(self, y: np.ndarray) -> np.ndarray:
        """h(y), or a guess at it."""
        raise NotImplementedError

    def exact(self, y: np.ndarray) -> Any:
        """The rows that have a density, and not a probability."""
        return np.ones(len(y), bool)

    def limits(self, record: Recorded, prior: Parameter) -> Limits:
        raise NotImplementedError


class Log(Transform):
    def rough(self, y: np.ndarray) -> np.ndarray:
        return np.log(y)

    def limits(self, record: Recorded, prior: Parameter) -> Limits:
        reach = resolve(f"{record.name}_reach", lambda: LOG_REACH * record.y.max())
        return LogRV, shared([*ends_of(record), reach])


class Logit(Transform):
    def rough(self, y: np.ndarray) -> np.ndarray:
        return logit(y)

    def limits(self, record: Recorded, prior: Parameter) -> Limits:
        return LogitRV, shared(ends_of(record))


class Learned(Transform):
    def rough(self, y: np.ndarray) -> np.ndarray:
        return normal_scores(y)

    def exact(self, y: np.ndarray) -> Any:
        return ~np.isin(y, spikes(y))

    def limits(self, record: Recorded, prior: Parameter) -> Limits:
        name, y, given = f"{record.name}_warp", record.y, ends_of(record)

        marks = landmarks_of(y) if record.landmarks is None else np.asarray(record.landmarks)
        extremes, spiked = marks[:2], np.intersect1d(marks[2:], y)

        def ends() -> Any:  # A spike at the end of the range is a floor or a ceiling.
            return np.where(np.isin(extremes, spiked), extremes, given)

        @cache
        def measured() -> Warp:
            inner, outer = np.setdiff1d(spiked, extremes), [y.min(), y.max()]
            nodes = nodes_of(y, inner)
            nodes[[0, -1]] = np.where(np.isin(outer, inner), extremes, outer)
            nodes[[0, -1]] = np.where(np.abs(limits) < FAR, limits, nodes[[0, -1]])
            return warp_of(y, nodes)

        limits = resolve(f"{name}_ends", ends)
        warp = Warp._make(
            resolve(f"{name}_{key}", lambda key=key: getattr(measured(), key))  # type: ignore[misc]
            for key in Warp._fields
        )
        dim = coordinate(f"{name}_order", warp.basis.shape[1])
        coefficients = parameter(name, prior, pm.Normal.dist, (dim,), positive=False)
        packed = WarpLimits()(shared(limits), coefficients, *map(shared, warp))
        derived(
            f"{name}_heights",
            packed[2 + len(warp.nodes) :],
            coordinate(f"{name}_node", len(warp.nodes)),
        )
        return WarpedRV, packed


TRANSFORMS = {
    own.name: own
    for own in (
        Log("log", (0, np.inf)),
        Logit("logit", (0, 1)),
        Learned("learn", priors=("warp",)),
    )
}


def transform_of(name: Any, label: str, y: np.ndarray, discrete: bool, censored: Any) -> Transform:
    """The transform of this name, if it suits the outcome that errors call `label`."""
    if not isinstance(name, str) or name not in TRANSFORMS:
        raise ValueError(f"transform={name!r} is unknown; choose from {(None, *TRANSFORMS)}.")
    if discrete or y.ndim > 1:
        raise ValueError(
            f"transform={name!r} takes one continuous response, and {label} is not. Leave it out."
        )
    TRANSFORMS[name].check(label, y, censored)
    return TRANSFORMS[name]


def exact_values(y: np.ndarray, censored: Any, transform: str | None) -> np.ndarray:
    """Roughly the latent responses of the rows that are neither censored nor in a spike."""
    if y.ndim > 1:
        return y
    (low, high), h = censored or (-np.inf, np.inf), TRANSFORMS.get(transform or "")
    inside = (y > low) & (y < high)
    return h.rough(y)[inside & h.exact(y)] if h else y[inside]
