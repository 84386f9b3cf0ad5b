"""What a file keeps of a hand-written model: its data, and densities by which to know it again."""

import json
from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bnpreg.evaluator import Evaluator
from bnpreg.labels import decode_label, encode_label
from bnpreg.models.constants import evaluate, is_random
from bnpreg.provenance import own_data, posterior_of
from bnpreg.quantities import given_others, log_density, quantity

type Rebuild = Callable[..., pm.Model]


def _densities(model: pm.Model, posterior: xr.Dataset) -> dict[str, float]:
    """Each variable's and potential's part of the log density, in the trace's first draw."""
    parts = {rv.name: log_density(model, rv, rv) for rv in model.free_RVs}
    parts |= {rv.name: quantity(model, rv, "log_density") for rv in model.observed_RVs}
    parts |= {potential.name: potential for potential in model.potentials}
    totals = [given_others(model, None, part).sum() for part in parts.values()]
    values = Evaluator(model, totals, mode="FAST_COMPILE")(posterior.isel(chain=[0], draw=[0]))
    return {name: value.item() for name, value in zip(parts, values, strict=True)}


def encode(model: pm.Model, posterior: xr.Dataset) -> xr.Dataset:
    """The arrays are numbered, since their names may be any text."""
    named = {data.name: data for data in own_data(model)}
    named |= {
        rv.name: v for rv in model.observed_RVs if not is_random(v := model.rvs_to_values[rv])
    }
    arrays, entries = {}, []
    for j, (name, variable) in enumerate(named.items()):
        values, levels = evaluate(variable), getattr(variable.tag, "levels", None)
        arrays[f"data_{j}"] = [f"data_{j}_axis_{k}" for k in range(values.ndim)], values
        entries.append({"name": name, "levels": levels and [*map(encode_label, levels)]})
    fields = {"data": entries, "densities": _densities(model, posterior)}
    return xr.Dataset(arrays, attrs={"written": json.dumps(fields)})


def _data(stored: xr.Dataset, entries: list[dict[str, Any]]) -> dict[str, Any]:
    """Where a block was given labels, they come back as labels."""
    data = {}
    for j, entry in enumerate(entries):
        values = stored[f"data_{j}"].values
        if entry["levels"]:
            labels = pd.Index([*map(decode_label, entry["levels"])], tupleize_cols=False)
            data[entry["name"]] = pd.Categorical.from_codes(values, labels)
        else:
            data[entry["name"]] = values  # type: ignore[assignment]
    return data


def rebuilt(stored: xr.Dataset, idata: xr.DataTree, build: Rebuild) -> pm.Model:
    """The model that `build` makes, if it is the one that was saved."""
    fields = json.loads(stored.attrs["written"])
    if isinstance(build, pm.Model) or not callable(build):
        raise TypeError(
            f"build must be a function that returns the model, not {type(build).__name__}."
        )
    model = build(_data(stored, fields["data"])) if signature(build).parameters else build()
    if not isinstance(model, pm.Model):
        raise TypeError(f"The function returned {type(model).__name__}; return the pm.Model.")
    lead = "build does not make the model that was saved"
    try:
        own, saved = _densities(model, posterior_of(model, idata)), fields["densities"]
    except ValueError as error:
        raise ValueError(f"{lead}. {error}") from error
    if differing := [
        name
        for name in own | saved
        if not np.isclose(own.get(name, np.inf), saved.get(name, -np.inf), 1e-6, 1e-6, True)
    ]:
        raise ValueError(
            f"{lead}: the log density of {', '.join(differing)} differs. Give it the priors, "
            "likelihood and data that the model had when it was sampled."
        )
    return model
