"""An index's weights, which fit alike with either sign, given one sign in every draw."""

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bnpreg.evaluator import Evaluator
from bnpreg.models.spec import Regression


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
