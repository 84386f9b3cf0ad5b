"""Poisson and negative binomial counts, whose predictor is the log rate."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gammaincinv

from bnpreg.models.constants import evaluate, resolve, shared
from bnpreg.models.families.outcome_type import OutcomeType, Recorded
from bnpreg.models.families.recording import register
from bnpreg.models.parameters import parameter

RATE_CEILING = 10.0  # times the largest rate among the training rows
LARGEST_LOG_RATE = 30.0  # far past any count, yet within what a prior draw can generate


def _ceiling(y: np.ndarray, log_exposure: Any) -> float:
    """Of the log rate. A short exposure raises it only if its count proves a high rate."""
    exposure = 1.0 if log_exposure is None else np.exp(evaluate(log_exposure))
    usual = (y + 0.5) / np.maximum(exposure, np.median(exposure))
    proven = np.nan_to_num(gammaincinv(y, 1e-3)) / exposure
    return np.log(RATE_CEILING * max(usual.max(), proven.max()))


def _rate(record: Recorded, mean: Any, log_exposure: Any) -> Any:
    # Where the data say little, a few draws of the exponential would swamp its mean.
    ceiling = shared(resolve(f"{record.name}_ceiling", lambda: _ceiling(record.y, log_exposure)))
    if log_exposure is not None:
        mean, ceiling = mean + log_exposure, ceiling + log_exposure
    return pt.exp(pt.minimum(mean, pt.minimum(ceiling, LARGEST_LOG_RATE)))


class PoissonOutcome(OutcomeType):
    def rough(self, y: np.ndarray, cutpoints: str, trials: Any = None) -> np.ndarray:
        return np.log(y + 0.5)

    def observe(self, record: Recorded, mean: Any, size: Any, **keywords: Any) -> None:
        core = pm.Poisson.dist(_rate(record, mean, size))
        register(record.name, core, record.data, dims="row", **keywords)


class NegativeBinomialOutcome(PoissonOutcome):
    def centre(self, rough: np.ndarray, y: np.ndarray, log_exposure: np.ndarray) -> Any:
        """The pooled log rate, which a small dispersion puts far above the mean log."""
        return np.log((y.sum() + 0.5) / np.exp(log_exposure).sum())

    def observe(self, record: Recorded, mean: Any, size: Any, **keywords: Any) -> None:
        name, rate, given = record.name, _rate(record, mean, size), keywords.pop("dispersion", None)
        alpha = parameter(f"{name}_dispersion", given, lambda: pm.LogNormal.dist(np.log(3), 1.5))
        core = pm.NegativeBinomial.dist(mu=rate, alpha=alpha)
        register(name, core, record.data, dims="row", **keywords)


_LOG_LINK: dict[str, Any] = {"free_noise": False, "exponential": True, "takes_exposure": True}
POISSON = PoissonOutcome("poisson", "log", **_LOG_LINK)
NEGATIVE_BINOMIAL = NegativeBinomialOutcome(
    "negative_binomial", "log", contrast_sd=2.5, priors=("dispersion",), **_LOG_LINK
)
