"""A builder's graph: the mean's terms and the log variance's, seen through the outcome type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from bnpreg.models.bounds import bounded
from bnpreg.models.constants import resolve
from bnpreg.models.families.noise import dp_normal, normal, student, tie_floor
from bnpreg.models.families.outcome_type import LatentOutcome, Recorded
from bnpreg.models.families.transforms import exact_values
from bnpreg.models.formula.arguments import Formula
from bnpreg.models.formula.parts import Parts
from bnpreg.models.formula.predictor import BuiltTerm, build_predictor
from bnpreg.models.terms.variance_function import variance_function


def build_graph(parts: Parts, formula: Formula) -> list[BuiltTerm]:
    """Add all the variables to the model, and return the blocks of its predictors."""
    (first, *others), blocks = build_predictor(parts, "mean", formula["mean"])
    mean, family = sum(others, start=first), parts.schema.family
    observed = parts.data("y_observed", *["response"] * (parts.y.ndim - 1))
    priors = parts.priors("y", *family.priors)
    priors["weights"] = parts.by_row("weights")
    if "zeros" in formula:
        (first, *others), own = build_predictor(parts, "zeros", formula["zeros"])
        blocks, priors["zeros"] = blocks + own, sum(others, start=first)
    if not isinstance(family, LatentOutcome):
        size = parts.data("log_exposure") if parts.schema.exposure else parts.by_row("trials")
        family.observe(Recorded("y", parts.y, observed), mean, size, **priors)
        return blocks
    added, varying = build_predictor(parts, "log_variance", formula["log_variance"])
    if parts.options["heteroscedastic"]:
        varying = _default_variance(parts, [own for own in blocks if own.predictor == "mean"])
        added = [block.value for block in varying]
    log_variance = bounded("log_variance", *added) if added else None
    _add_noise(parts, mean, observed=observed, log_variance=log_variance, **priors)
    return blocks + varying


def _default_variance(parts: Parts, mean: Sequence[BuiltTerm]) -> list[BuiltTerm]:
    """A variance function of each plain index in the mean, and one of its other covariates."""
    whole = (block for block in mean if block.multiplier is None and block.response is None)
    links = [block for block in whole if block.argument is not None]
    inputs, indexed = [link.argument for link in links], set[str]()
    indexed.update(*(link.terms[0].columns for link in links))
    if rest := [c.name for c in parts.schema.covariates if c.name not in indexed]:
        inputs.append(parts.standardised(rest))
    if not inputs:
        raise ValueError(
            "heteroscedastic=True needs a covariate, and x has none. For a variance in each "
            "group, pass variance=[Group(...)]."
        )
    names = ["log_variance" + str(j) * (j > 1) for j in range(1, len(inputs) + 1)]
    return [
        BuiltTerm(name, "log_variance", (), variance_function(name, u, **parts.priors(name, "sd")))
        for name, u in zip(names, inputs, strict=True)
    ]


def _censoring(parts: Parts) -> dict[str, Any]:
    ends = tuple(map(parts.by_row, ("floor", "ceiling"), parts.schema.censored))
    keywords = {role: parts.by_row(role) for role in ("event", "entry")}
    if parts.schema.columns_of("floor", "ceiling") or np.isfinite(parts.schema.censored).any():
        keywords["censored"] = ends
    if "lower" in parts.schema.roles:
        keywords["interval"] = parts.by_row("lower"), parts.by_row("upper")
    return keywords | {"horizon": parts.options.get("horizon")}


def _add_noise(parts: Parts, mean: TensorVariable, **keywords: Any) -> None:
    schema, options, y = parts.schema, parts.options, parts.y
    keywords |= {"outcome": schema.outcome, "cutpoints": options["cutpoints"]}
    keywords |= {"dims": ("row", "response")[: y.ndim], "far_values": "keep"}
    keywords["variance"] = parts.covariance() if y.ndim == 2 else parts.variance
    keywords |= _censoring(parts)
    if parts.transform:
        keywords |= {"transform": parts.transform.name} | parts.priors("y", *parts.transform.priors)
        keywords["landmarks"] = options.get("landmarks")
    if schema.family.graded:
        keywords["classes"] = len(schema.levels)
    if options["noise"] in ("normal", "student"):
        if keywords["variance"] is None and schema.free_noise:
            keywords |= parts.priors("y", "variance")
        if options["noise"] == "normal":
            normal("y", mean, **keywords)
        else:
            student("y", mean, **keywords, **parts.priors("y", "df", "skew"))
        return
    skew = options["noise"] == "dp_skew"
    keywords |= parts.priors("y", "concentration", "shape", "rate", "floor", *["spread"] * skew)
    if not schema.family.discrete and y.ndim == 1 and "floor" not in keywords:
        exact = exact_values(y[parts.speaks], schema.censored, options.get("transform"))
        label, varying = f"column {schema.responses[0]!r}", keywords["log_variance"] is not None
        keywords["floor"] = resolve("y_floor", lambda: tie_floor(label, exact, varying))
    dp_normal("y", mean, skew=skew, atoms=options["noise_atoms"], **keywords)
