"""The one check that a trace is this model's own, and that a model is what its spec says."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from bnpreg.evaluator import completed
from bnpreg.models.blocks import STAMP
from bnpreg.models.constants import evaluate, is_random
from bnpreg.models.limits import check_count
from bnpreg.models.spec import Regression, row_values
from bnpreg.structure import group_terms

OWN = "Pass this model's own trace"


def refuse_altered(model: Regression, mend: str) -> None:
    """Raise if rebuilding the model from its spec and table would give another model."""
    rebuilt = model.spec.build(model.table)
    if added := sorted(set(model.named_vars) - set(rebuilt.named_vars)):
        raise ValueError(f"The model was altered after it was built: it gained {added}. {mend}")
    if changed := [
        data.name
        for data in rebuilt.data_vars
        if not np.array_equal(data.get_value(), model[data.name].get_value())
    ]:
        raise ValueError(
            f"The model was altered after it was built: its data {changed} differ from its table, "
            "as after pm.set_data. Set the training data back, or build the model again."
        )


def _is_derived(name: str) -> bool:
    return name.endswith(STAMP) or "_prior_" in name


def own_data(model: pm.Model) -> list[Variable]:
    """The model's `pm.Data`, less what its blocks work out from those and record beside them."""
    return [data for data in model.data_vars if not _is_derived(data.name)]


def _data(model: pm.Model) -> dict[str, np.ndarray]:
    """What PyMC records of a model in its trace. A builder's rows are those of its table."""
    values = {data.name: evaluate(data) for data in model.data_vars}
    for rv in model.observed_RVs:
        if not is_random(observed := model.rvs_to_values[rv]):
            values[rv.name] = evaluate(observed)
    if isinstance(model, Regression):
        values |= row_values(model.spec.schema, model.spec.schema.filled(model.table))
        values["y"] = values["y_observed"]
    return values


def _same(name: str, recorded: np.ndarray, own: np.ndarray) -> bool:
    if np.atleast_1d(recorded).shape != np.atleast_1d(own).shape:
        return False
    if np.array_equal(recorded, own):
        return True
    # What a block works out from the data can differ in its last bits between machines.
    derived = _is_derived(name)
    return np.allclose(recorded, own, rtol=1e-9 * derived, atol=1e-9 * derived, equal_nan=True)


def _refuse_other_data(model: pm.Model, idata: xr.DataTree) -> None:
    own, groups = _data(model), {"observed_data", "constant_data"}.intersection(idata.children)
    differing = sorted(
        str(name)
        for group in groups
        for name, recorded in idata[group].data_vars.items()
        if name not in own or not _same(str(name), recorded.values, own[str(name)])
    )
    if data := [n for n in differing if n in own and not _is_derived(n)]:
        raise ValueError(
            f"The trace was sampled on other data: its {', '.join(data)} and the model's differ. "
            f"{OWN}. After pm.set_data, set the training data back, or build a model of the new."
        )
    if differing:
        raise ValueError(
            "The trace was sampled from a model with other columns, options or priors: they "
            f"differ in {', '.join(differing)}. {OWN}."
        )


def thinned(posterior: xr.Dataset, draws: int | None) -> xr.Dataset:
    """About `draws` evenly spaced draws in all."""
    if draws is None:
        return posterior
    draws = check_count("draws", draws, 1)
    each = min(-(-draws // posterior.sizes["chain"]), posterior.sizes["draw"])
    return posterior.isel(draw=np.arange(each) * posterior.sizes["draw"] // each)


def posterior_of(
    model: pm.Model, idata: Any, draws: int | None = None, *, whole: bool = False
) -> xr.Dataset:
    """The posterior, thinned to about `draws`, if the trace has the model's data and options.

    With `whole`, every variable in it must be the model's too.
    """
    if not isinstance(model, pm.Model):
        raise TypeError(f"model must be a pm.Model, not {type(model).__name__}. Pass it first.")
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata:
        raise TypeError("idata must be the result of pm.sample, with a posterior group.")
    posterior = idata["posterior"].to_dataset().transpose("chain", "draw", ...)
    if absent := [rv.name for rv in model.free_RVs if rv.name not in posterior]:
        raise ValueError(f"The trace lacks {absent}. {OWN}, sampled without var_names.")
    # A builder's options are in the trace. Of a user's own terms, only their variables are.
    known = {*model.named_vars, *(value.name for value in model.value_vars)}
    if (foreign := sorted(set(map(str, posterior)) - known)) and (
        whole or not isinstance(model, Regression)
    ):
        raise ValueError(
            f"The posterior has {foreign}, which the model lacks. {OWN}, and keep what you derive "
            "from it in another group."
        )
    for dim, labels in model.coords.items():
        if labels is None or dim not in posterior.dims:
            continue
        if not np.array_equal(np.asarray(labels).astype(str), posterior[dim].values.astype(str)):
            raise ValueError(f"The trace's {dim!r} differs from the model's. {OWN}.")
    _refuse_other_data(model, idata)
    return completed(model, thinned(posterior, draws), [t.effects for t in group_terms(model)])
