"""An observed variable's rows as a table, and any such table as the model's data."""

from typing import Any

import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from bnpreg.models.spec import Regression
from bnpreg.provenance import posterior_of
from bnpreg.views.base import View
from bnpreg.views.builder import BuilderView
from bnpreg.views.imputed import ImputedView
from bnpreg.views.written import WrittenView

__all__ = ["View", "observed_variable", "opened", "view_of"]


def observed_variable(model: pm.Model, var_name: str | None) -> Variable:
    """The one with this name. Without a name it is a builder's own, or the model's only one."""
    var_name = "y" if var_name is None and isinstance(model, Regression) else var_name
    observed = [rv for rv in model.observed_RVs if var_name in (None, rv.name)]
    if len(observed) != 1:
        names = [rv.name for rv in model.observed_RVs]
        mend = "Choose one with var_name=." if names else "Give it a likelihood, with observed=."
        raise ValueError(f"The model observes {names or 'nothing'}. {mend}")
    return observed[0]


def view_of(model: pm.Model, posterior: xr.Dataset, rv: Variable) -> View:
    if isinstance(model, Regression) and rv.name == "y":
        return ImputedView(model, posterior) if model.equations else BuilderView(model)
    return WrittenView(model, rv, posterior)


def opened(
    model: pm.Model, idata: Any, draws: int | None = None, var_name: str | None = None
) -> tuple[View, xr.Dataset]:
    """The model's view, and its posterior, thinned to about `draws`."""
    posterior = posterior_of(model, idata, draws)
    return view_of(model, posterior, observed_variable(model, var_name)), posterior
