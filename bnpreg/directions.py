"""An index's weights in a trace: with one sign in every draw, and which of them are selected."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bnpreg.evaluator import Evaluator
from bnpreg.models.spec import Regression
from bnpreg.models.terms.selection import Selected
from bnpreg.structure import nodes_of


def inclusions(model: pm.Model, posterior: xr.Dataset) -> pd.DataFrame:
    """Each column's probability of being in an index that selects. Among several, each is named."""
    names = [node.inputs[1].name for node in nodes_of(model, Selected)]
    shares = {
        name.removesuffix("_included"): posterior[name].mean(("chain", "draw")).to_series()
        for name in names
        if name in posterior
    }
    found = {
        f"{column} ({name})" if len(shares) > 1 else column: share
        for name, own in shares.items()
        for column, share in own.items()
    }
    return pd.Series(found, dtype=float).rename_axis("column").to_frame("inclusion")


def unsettled(weights: xr.DataArray) -> xr.DataArray:
    """Less those that a selection never changed: of a column that stayed out, or in alone."""
    return weights[..., np.ptp(weights.values, (0, 1)) > 0] if (weights == 0).any() else weights


def oriented(
    model: pm.Model, posterior: xr.Dataset, direction: Variable
) -> tuple[xr.DataArray, xr.DataArray]:
    """The weights, and the sign that turns each draw's direction into them.

    A builder's trace has them. Others take the side of their principal axis that most are on.
    """
    if (drawn := posterior.get(direction.name)) is None:
        [values] = Evaluator(model, [direction])(posterior)
        drawn = xr.DataArray(values, dims=("chain", "draw", "column"), name="direction")
    for own in model.deterministics if isinstance(model, Regression) else ():
        if own.ndim == 1 and own.name in posterior and direction in ancestors([own]):
            sign = np.sign((posterior[own.name] * drawn.values).sum(posterior[own.name].dims[-1]))
            return posterior[own.name], xr.DataArray(sign)
    flat = drawn.values.reshape(-1, drawn.shape[-1])
    side = np.sign(drawn.values @ np.linalg.eigh(flat.T @ flat)[1][:, -1])
    signs = xr.DataArray(side * np.copysign(1, side.mean()), dims=("chain", "draw"))
    return (drawn * signs).rename(drawn.name), signs
