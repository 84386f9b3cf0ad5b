"""A table's data inside the model being built."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bnpreg.models.constants import resolve, shared
from bnpreg.models.covariates import Equations, Filled, imputed
from bnpreg.models.data.columns import Label
from bnpreg.models.data.roles import WEIGHTS
from bnpreg.models.data.schema import Schema
from bnpreg.models.data.weights import powers
from bnpreg.models.families.noise import response_covariance
from bnpreg.models.families.outcomes import FAR
from bnpreg.models.families.transforms import transform_of
from bnpreg.models.parameters import Parameter, coordinate, decode_prior
from bnpreg.models.scaling import levelled


def group_name(position: int) -> str:
    """The prefix of a grouping's data and variables, since its own name may be any text."""
    return f"group{position + 1}" if position else "group"


def row_values(schema: Schema, table: pd.DataFrame) -> dict[str, np.ndarray]:
    """The model's data for the rows of a clean table. Unseen groups come after the known."""
    values = {"x": schema.matrix(table)}
    for position, codes in enumerate(schema.all_codes(table)):
        values[f"{group_name(position)}_code"] = codes
    if schema.exposure is not None:
        values["log_exposure"] = schema.log_exposure(table)
    if schema.has_outcome(table):
        values["y_observed"] = schema.response(table)
    for role, name in schema.roles.items():
        if name in table and role not in WEIGHTS:
            values[f"row_{role}"] = table[name].to_numpy(float).clip(-FAR, FAR)
    return values


class Parts:
    """The data, options and priors on which the terms and the likelihood draw.

    `centre` and `scale` are the level and the sd of `rough`, the outcome on the predictor's scale.
    """

    def __init__(
        self,
        schema: Schema,
        options: Mapping,
        priors: Mapping,
        table: pd.DataFrame,
        equations: Equations | None = None,
    ) -> None:
        self.schema, self.options, self.table = schema, options, schema.filled(table)
        self.values = row_values(schema, self.table)
        self._priors, self.offered = priors, dict[str, None]()
        self.y, self.variance = self.values["y_observed"], None
        coordinate("covariate", list(schema.features))
        coordinate("response", list(schema.responses))
        self.x = self.data("x", "covariate")
        if equations:
            self.values["x_cell"] = equations.cells[: len(table), np.argsort(equations.order)]
            self.x = Filled()(self.x, self.data("x_cell", "covariate"), imputed(equations))
        if schema.columns_of(*WEIGHTS):
            self.values["row_weights"] = powers(schema, table)
        # Past a hurdle, only the rows that are not zero speak of the mean.
        hurdle = "zeros" in options.get("terms", ()) and not schema.family.discrete
        self.speaks = self.y != 0 if hurdle else slice(None)
        self.transform = None
        if (name := options.get("transform")) is not None:
            label, y = f"Column {schema.responses[0]!r}", self.y[self.speaks]
            self.transform = transform_of(name, label, y, schema.family.discrete, schema.censored)
        self.rough = self._rough()
        self.centre, scale = resolve("units", self._units)
        self.scale = np.asarray(scale)

    def _rough(self) -> np.ndarray:
        y, family = self.y[self.speaks], self.schema.family
        if self.transform:
            own = self.transform.rough(y)
        else:
            own = family.rough(y, self.options["cutpoints"], self.values.get("row_trials"))
        rough = np.full(self.y.shape, own.mean())
        rough[self.speaks] = own
        return rough - self.values.get("log_exposure", 0.0)

    def _units(self) -> tuple[Any, Any]:
        family, rough = self.schema.family, self.rough[self.speaks]
        log_exposure = self.schema.log_exposure(self.table)
        return family.centre(rough, self.y, log_exposure), family.spread(rough)

    def by_row(self, role: str, default: Any = None) -> Any:
        """The data of a column in `roles.py`, if the model has one."""
        return self.data(f"row_{role}") if f"row_{role}" in self.values else default

    def data(self, name: str, *dims: str) -> TensorVariable:
        """One of `row_values`, which the model gains when it is first asked for."""
        model = pm.modelcontext(None)
        if name not in model:
            pm.Data(name, self.values[name], dims=("row", *dims))
        return model[name]

    def priors(self, block: str, *names: str) -> dict[str, Parameter]:
        """The user's priors for a block's arguments, each stored under its variable's name."""
        keys = {name: f"{block}_{name}".lstrip("_") for name in names}
        self.offered |= dict.fromkeys(keys.values())
        return {n: decode_prior(self._priors[k]) for n, k in keys.items() if k in self._priors}

    def covariance(self, default: Parameter = None) -> TensorVariable:
        """The noise's Sigma, for a term whose prior it scales and then for the likelihood."""
        if self.variance is None:
            given = self.priors("y", "variance").get("variance", default)
            dims = "response", coordinate("other_response", list(self.schema.responses))
            mixed = self.options["noise"] != "normal"
            self.variance = response_covariance("y", given, self.scale, dims, mixed=mixed)
        return self.variance

    @cached_property
    def design(self) -> np.ndarray:
        return (self.values["x"] - self.schema.centre) / self.schema.scale

    @cached_property
    def _standardised(self) -> TensorVariable:
        z = (self.x - shared(self.schema.centre)) / shared(self.schema.scale)
        return levelled("x", z, self.design) if self.schema.family.exponential else z

    def standardised(self, columns: Iterable[str]) -> TensorVariable:
        """The features of these columns, as a curve takes them."""
        wanted, z = self.schema.positions(columns), self._standardised
        return z if wanted == list(range(len(self.schema.centre))) else z[:, wanted]

    def levels(self, by: str | None) -> tuple[Label, ...]:
        """The levels of a `by` column. A number has none."""
        if by is None:
            return ()
        covariate = self.schema.covariate(by)
        return (False, True) if covariate.kind == "boolean" else covariate.levels

    def multipliers(self, by: str, xp: Any = pt) -> Any:
        """Rows by levels, as indicators, or one column of numbers; `xp` is pytensor or numpy."""
        x = (self.values["x"] if xp is np else self.x)[:, self.schema.positions([by])]
        return xp.concatenate([1 - x.sum(1, keepdims=True), x], 1) if self.levels(by) else x

    def labels(self, columns: Iterable[str], by: str | None = None) -> list[str]:
        """The names of the columns of `products`."""
        features = self.schema.features
        suffixes = [f":{by}[{level}]" for level in self.levels(by)] or [f":{by}" * (by is not None)]
        return [features[j] + suffix for j in self.schema.positions(columns) for suffix in suffixes]

    def products(self, columns: Iterable[str], by: str | None = None, xp: Any = pt) -> Any:
        """Each feature of these columns in the data's units, times each multiplier of `by`."""
        wanted = self.schema.positions(columns)
        x = (self.values["x"] if xp is np else self.x)[:, wanted]
        if by is None:
            return x
        width = len(wanted) * (len(self.levels(by)) or 1)
        return (x[:, :, None] * self.multipliers(by, xp)[:, None]).reshape((x.shape[0], width))
