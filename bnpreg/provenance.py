"""Checks that a model is still what its spec says, and that a trace came from its table."""

from typing import Any

import numpy as np
import xarray as xr

from bnpreg.evaluation import posterior_of
from bnpreg.models.regression import Regression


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


def own_posterior(model: Regression, idata: Any) -> xr.Dataset:
    """The posterior, refused if the trace records other data than the model's table."""
    posterior, schema, table = posterior_of(model, idata), model.spec.schema, model.table
    for group, name, values in (
        ("observed_data", "y", schema.response(table)),
        ("constant_data", "x", schema.design(table)),
    ):
        recorded = idata[group].get(name) if group in idata.children else None
        if recorded is not None and not (
            recorded.shape == values.shape and np.allclose(recorded, values, rtol=1e-12, atol=0)
        ):
            raise ValueError(
                f"The trace was sampled on other data: its {name} differs from the model's table. "
                "Pass this model's own trace or, after pm.set_data, build a model of the new table."
            )
    return posterior
