"""Brings a fit in an older format to today's model and names, and leaves its predictions alone."""

from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr

from bnpreg.evaluator import completed
from bnpreg.models.distributions import InverseWishart
from bnpreg.models.families.outcomes import FAR
from bnpreg.models.parameters import encode_prior
from bnpreg.models.scaling import NEVER
from bnpreg.models.spec import Regression, Spec

ZEROS = 8  # in a row, which no continuous variable draws


def spec_of_format_1(spec: Spec) -> Spec:
    """Format 1 has no log scale for long tails, no bounds, exact limits, and its own DP priors."""
    bending = sum(spec.schema.numeric)
    constants = dict.fromkeys(["link_bend", "log_variance_limit", "y_ceiling"], np.array(NEVER))
    constants["mean_axes"] = np.array([[0], [1], [NEVER]]) * np.ones(bending)
    constants["y_limits"] = np.clip(spec.schema.censored, -FAR, FAR)
    priors, responses = spec.priors, len(spec.schema.responses)
    if responses > 1 and spec.options["noise"] != "normal":
        priors = {"y_rate": 3.0} | priors
        if not spec.options["authors_priors"]:
            prior = InverseWishart.dist(
                responses + 2, np.diag(spec.constants["units"][1] ** 2) / 1000
            )
            priors = {"y_variance": encode_prior("y_variance", prior)} | priors
    return replace(spec, priors=priors, constants=constants | spec.constants)


def _refuse_damage(model: Regression, idata: xr.DataTree) -> None:
    """Format 1 has no checksum. What a failing disk leaves in place of numbers is zeros."""
    schema, table = model.spec.schema, model.table
    for group, name, values in (
        ("observed_data", "y", schema.response(table)),
        ("constant_data", "x", schema.design(table)),
    ):
        recorded = idata[group].get(name) if group in idata.children else None
        if recorded is not None and not np.allclose(recorded, values, rtol=1e-12, atol=0):
            raise ValueError(f"its two copies of {name} differ")
    for rv in model.continuous_value_vars:
        draws = idata["posterior"].get(model.values_to_rvs[rv].name)
        if draws is not None and bytes(8 * ZEROS) in np.asarray(draws).tobytes():
            raise ValueError(f"{draws.name} holds zeros in place of draws")


def _renamed(model: Regression, draws: xr.Dataset) -> xr.Dataset:
    """A DP's `sd` was its base measure's, and its `y_variance` the matrix that the atoms scale."""
    names = {rv.name.replace("_base_sd", "_sd"): rv.name for rv in model.free_RVs}
    names |= {"y_variance": "y_scale"} if "y_scale" in model else {}
    draws = draws.rename({old: new for old, new in names.items() if old != new and old in draws})
    return completed(model, draws.transpose("chain", "draw", ...), model.deterministics)


def trace_of_format_1(model: Regression, idata: xr.DataTree) -> xr.DataTree:
    _refuse_damage(model, idata)
    for group in {"posterior", "warmup_posterior", "prior"}.intersection(idata.children):
        if idata[group].sizes.get("draw"):
            idata[group] = _renamed(model, idata[group].to_dataset())
    return idata


def restamped(model: Regression, idata: xr.DataTree) -> xr.DataTree:
    """With the constant data of today's model.

    Format 1 has x standardised and no digests, and format 2's digests are of fewer options.
    """
    attrs = idata["constant_data"].attrs if "constant_data" in idata.children else {}
    recorded = pm.to_inference_data(prior={"any": np.zeros(1)}, model=model)
    idata["constant_data"] = recorded["constant_data"].to_dataset().assign_attrs(attrs)
    return idata
