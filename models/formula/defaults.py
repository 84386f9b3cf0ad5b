"""The transform, noise and variance function that a builder takes where the user names none."""

import logging
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnpreg.models.data.roles import OPEN_ENDS, WEIGHTS
from bnpreg.models.data.schema import Schema
from bnpreg.models.families.noise import LARGEST_TIE
from bnpreg.models.families.transforms import exact_values, transform_of
from bnpreg.models.families.warps import landmarks_of, least_heap, spikes
from bnpreg.models.formula.arguments import Formula
from bnpreg.models.formula.gaussian_process import GaussianProcess
from bnpreg.models.formula.pilot_fit import Rows, lopsidedness, misses_exponential
from bnpreg.models.formula.polynomials import Polynomials

_log = logging.getLogger("pymc.bnpreg")  # so that it prints beside PyMC's own messages

AUTO = "auto"
FEW_VALUES = 10  # of an outcome that is too coarse to show a shape
STRONG = 0.15  # lopsidedness on the normal scores, which a learned transform would not remove
VARIANCE_SD = 0.4  # roughly the prior sd of the log variance over the rows
DP_PRIORS = {"y_concentration", "y_shape", "y_rate", "y_floor"}


class Noise(NamedTuple):
    transform: Any
    noise: Any
    heteroscedastic: Any
    cutpoints: str


def _counts(y: np.ndarray) -> np.ndarray:
    return np.unique(y[~np.isin(y, spikes(y))], return_counts=True)[1]


def is_coarse(y: np.ndarray) -> bool:
    """Whether ties, other than a spike that a transform can take, would draw the noise to zero."""
    counts = _counts(y)
    return len(counts) <= FEW_VALUES or bool(counts.max() > LARGEST_TIE * counts.sum())


def is_heaped(y: np.ndarray) -> bool:
    """Whether a value that is no spike holds enough rows for a t's peak to settle on it."""
    return bool(_counts(y).max(initial=0) >= least_heap(len(y)))


def _rows(schema: Schema, table: pd.DataFrame, ends: Collection[float]) -> Rows:
    y = schema.response(table)
    side = np.isin(y, [*ends]) * np.where(y > np.median(np.unique(y)), 1, -1)
    return Rows(schema.design(table), schema.all_codes(table), side)


def _skewed_counts(schema: Schema, table: pd.DataFrame) -> bool:
    """On the latent scale, where a count c lies between log c and log(1 + c)."""
    y = schema.response(table)
    latent = np.log(np.maximum(y + np.random.default_rng(0).random(len(y)), 1))
    return misses_exponential(_rows(schema, table, [0]), latent)


def _choose(
    given: Noise, usual: str, schema: Schema, table: pd.DataFrame, keep_units: bool
) -> tuple[str | None, str, str]:
    """The transform, the noise, and what in the data made them differ from the `usual` noise.

    The usual Student noise comes with a learned transform, and the usual DP gives way to both.
    """
    (transform, noise, _, cutpoints), automatic = given, given.transform == AUTO
    transform = None if automatic else transform
    if schema.family.discrete or len(schema.responses) > 1:
        counted = schema.family.exponential and schema.free_noise and cutpoints == "learn"
        if counted and not noise and _skewed_counts(schema, table):
            return transform, "dp_skew", "a pilot's residuals of the log counts are skewed"
        # A symmetric DP's heavy tails, on the log scale, would rule a count's mean.
        mixed = usual == "dp" and schema.free_noise and not counted
        return transform, noise or ("dp" if mixed else "normal"), ""
    y, name = schema.response(table), schema.responses[0]
    inside = exact_values(y, schema.censored, None)
    spiked, coarse = len(spikes(inside)) > 0, is_coarse(inside)

    @cache
    def skew(transform: str | None) -> float:
        if transform is None:
            return lopsidedness(_rows(schema, table, schema.censored), y)
        h = transform_of(transform, f"Column {name!r}", y, False, schema.censored)
        ends = {*schema.censored, *{y.min(), y.max()}.difference(y[h.exact(y)])}
        return lopsidedness(_rows(schema, table, ends), h.rough(y))

    needed = usual == "student" or (usual == "dp" and not noise and (spiked or skew(None)))
    shapeless = coarse and not (spiked and len(_counts(inside)) > FEW_VALUES)
    if automatic and needed and not (keep_units or shapeless):
        transform = "learn"
    if noise or (usual == "normal" and transform is None):
        return transform, noise or usual, ""

    spike, lopsided = f"{name!r} has a spike of ties", f"a pilot's residuals of {name!r} are skewed"
    if coarse or (spiked and transform != "learn"):
        return transform, "normal", f"{name!r} has many ties or few values" * (usual != "normal")
    if transform == "learn":
        if skew(transform) * np.sign(skew(None)) > STRONG:
            transform = None if automatic and not spiked else transform
            return transform, "dp_skew", f"{lopsided} on any scale"
        reason = (spike if spiked else lopsided) * (usual == "dp" and automatic)
        return transform, "normal" if usual == "normal" else "student", reason
    if skew(transform):  # Normal noise keeps a mean, but not that of an inverse transform.
        return transform, "dp_skew" if transform or usual == "dp" else "normal", lopsided
    # Heavy tails on the log scale would rule the mean.
    return transform, "normal" if transform == "log" else usual, ""


def _for_records(
    given: Noise, usual: str, formula: Formula, schema: Schema, table: pd.DataFrame
) -> tuple[Noise, pd.DataFrame]:
    """The choices that zeros, weights or limits by row settle, and the rows that show the rest."""
    transform, noise, family = given.transform, given.noise, schema.family
    y, by_row = schema.response(table), schema.columns_of(*OPEN_ENDS, "event")
    weighted, zeros = schema.columns_of(*WEIGHTS), "zeros" in formula
    if family.transform:
        if transform not in (AUTO, family.transform):
            raise ValueError(f"outcome={family.name!r} has transform={family.transform!r} alone.")
        transform = family.transform
    elif zeros and not family.discrete:
        table = table[y != 0]
        transform = "log" if transform == AUTO and y.min() >= 0 else transform
    if transform == AUTO and (by_row or weighted):
        transform = None
    if by_row and not noise:  # A time's mean is restricted, so heavy tails cannot rule it.
        exact = y[table[schema.roles["event"]] == 1] if "event" in schema.roles else y
        robust = "event" in schema.roles or (usual != "normal" and not weighted)
        noise = "student" if robust and not (is_coarse(exact) or is_heaped(exact)) else "normal"
    if weighted or (zeros and family.discrete):  # A DP's atoms would be left to NUTS.
        noise = noise or "normal"
    return given._replace(transform=transform, noise=noise), table


def _variance(schema: Schema, priors: Mapping) -> Polynomials:
    """Shrunk hard, since it lets the mean neglect noisy rows."""
    sd = None if "log_variance_sd" in priors else VARIANCE_SD / len(schema.features) ** 0.5
    columns = (covariate.name for covariate in schema.covariates)
    return Polynomials(*columns, orders=3, sd=sd).changed(name="log_variance")


def with_defaults(
    given: Noise, builder: str, formula: Formula, schema: Schema, table: pd.DataFrame, priors: Any
) -> tuple[dict[str, Any], Formula]:
    """Fill in what is not `given`, so that the model's expected outcome is the outcome's mean."""
    mean = formula["mean"]
    keep_units = any(term.reports_slopes for term in mean)
    wide = any(isinstance(term, GaussianProcess) for term in mean)
    usual = {"single_index": "dp", "regression": "student" if wide and not keep_units else "normal"}
    if builder == "single_index" and DP_PRIORS.intersection(priors):
        given = given._replace(noise=given.noise or "dp")
    given, table = _for_records(given, usual.get(builder, "normal"), formula, schema, table)
    transform, noise, reason = _choose(
        given, usual.get(builder, "normal"), schema, table, keep_units
    )
    chosen = noise == "student" and not given.noise
    if chosen and is_heaped(exact_values(schema.response(table), schema.censored, None)):
        heap = f"{schema.responses[0]!r} has a heap of ties"
        noise, reason = "normal", f"{reason}, and {heap}" if reason else heap
    if reason:
        _log.info("Taking transform=%r and noise=%r, since %s.", transform, noise, reason)
    varying = given.heteroscedastic
    if varying is None and usual.get(builder) == "student" and not formula["log_variance"]:
        y = schema.response(table)
        varying = not (schema.family.discrete or y.ndim > 1 or noise == "dp_skew" or is_coarse(y))
        varying = varying and (transform == "learn" or not len(spikes(y)))
    if varying and builder == "regression" and wide:
        formula, varying = formula | {"log_variance": [_variance(schema, priors)]}, False
    taken = given._replace(
        transform=transform, noise=noise, heteroscedastic=bool(varying)
    )._asdict()
    if transform == "learn":  # Every fold of the table must treat the same values as spikes.
        taken["landmarks"] = landmarks_of(schema.response(table))
    return taken, formula
