"""A model's rows as a table, and any such table as the model's data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from bnpreg.models.families.outcomes import ContinuousRV
from bnpreg.models.graph import made_by, source
from bnpreg.models.spec import Regression, group_name, row_values
from bnpreg.provenance import posterior_of
from bnpreg.structure import GroupTerm, group_terms


def row_data(model: Regression) -> list[Variable]:
    return [v for v in model.data_vars if "row" in model.named_vars_to_dims.get(v.name, ())]


class View:
    """Of a builder's model, whose schema reads the rows."""

    def __init__(self, model: Regression) -> None:
        self.model, self.rv, self.table = model, model["y"], model.table
        self.schema = schema = model.spec.schema
        self.covariates, self.responses = schema.covariates, schema.responses
        self.levels, self.class_values = schema.levels, schema.class_values
        self.data, self.exposure = row_data(model), schema.exposure
        self.groups, self.discrete = group_terms(model, self.rv), self.rv.dtype != "float64"

    def read(self, data: Any) -> pd.DataFrame:
        return self.schema.clean(data)

    def values(self, table: pd.DataFrame) -> dict[Any, np.ndarray]:
        """The data of the rows, but for their groups."""
        values = row_values(replace(self.schema, groups=()), table)
        return {"y_observed": np.zeros(len(table))} | values

    def design(self, table: pd.DataFrame) -> np.ndarray:
        """The covariates as numbers, standardised as the training rows are."""
        return self.schema.design(table)

    def has_outcome(self, table: pd.DataFrame) -> bool:
        return self.schema.has_outcome(table)

    def outcome(self, table: pd.DataFrame) -> np.ndarray:
        """On the scale of its predictions."""
        return self.schema.outcome_values(table)

    def predictor_label(self, response: int = 0) -> str:
        """What the terms of the mean add up to."""
        scale = "latent " * self.discrete * made_by(self.rv, ContinuousRV)
        scale += "log " * made_by(self.rv, pm.Poisson, pm.NegativeBinomial)
        scale += "logit " * made_by(self.rv, pm.Bernoulli, pm.Binomial)
        return scale + self.responses[response]

    def grouping(self, term: GroupTerm) -> str:
        """What the user calls a term's groups."""
        names = {f"{group_name(j)}_code": g.name for j, g in enumerate(self.schema.groups)}
        return names[source(term.codes).name]

    def target(self, term: GroupTerm) -> str:
        """What the effects act on, unless that is the only response's mean."""
        if term.in_variance:
            return " on the log variance"
        return "" if term.response is None else f" on {self.responses[term.response]}"

    def codes(self, term: GroupTerm, table: pd.DataFrame) -> tuple[np.ndarray, Sequence[Any]]:
        """Each row's group, and the unseen groups' labels, which are numbered after the known."""
        return self.schema.codes(table, self.grouping(term))


def opened(
    model: Any, idata: Any, draws: int | None = None, var_name: str | None = None
) -> tuple[View, xr.Dataset]:
    """The model's view, and its posterior, thinned to about `draws`."""
    if not isinstance(model, Regression):
        raise TypeError(
            "This takes a model from single_index, surface or load. For a hand-written one, "
            "use pm.set_data with pm.sample_posterior_predictive or pm.compute_log_likelihood."
        )
    return View(model), posterior_of(model, idata, draws)
