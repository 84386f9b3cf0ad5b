"""What the two builders share: the spec, the priors, the groups and the likelihood."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from bnpreg.models.blocks import double_precision, refuse_masked, stamp
from bnpreg.models.constants import recording, resolve, shared
from bnpreg.models.data.censoring import at_limits
from bnpreg.models.data.schema import Schema
from bnpreg.models.data.table import read_table
from bnpreg.models.families.noise import dp_normal, normal, tie_floor
from bnpreg.models.families.outcome_type import LatentOutcome, Recorded
from bnpreg.models.limits import check_memory
from bnpreg.models.parameters import Parameter, decode_prior
from bnpreg.models.scaling import levelled
from bnpreg.models.terms.effects import by_response, dp_effects, normal_effects
from bnpreg.models.terms.variance_function import variance_function

DESIGN_COPIES = 4  # that the model, its trace and the sampler hold
GRAPHS: dict[str, Callable[["Parts"], None]] = {}


@dataclass(frozen=True)
class Spec:
    """All that defines a builder's model beside its table. `options` and `priors` are JSON-safe."""

    builder: str
    schema: Schema
    options: dict[str, Any]
    priors: dict[str, Any]
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def build(self, table: pd.DataFrame) -> "Regression":
        """The model of a clean table. Constants that the spec lacks come from the table."""
        if not self.constants:
            cells = len(table) * len(self.schema.centre)
            check_memory(DESIGN_COPIES * cells, "The design", "Use fewer rows or covariates.")
        with (
            double_precision(),
            Regression(model=None) as model,
            recording(self.constants) as constants,
        ):
            parts = Parts(self, table)
            GRAPHS[self.builder](parts)
            fields = self.schema.to_dict() | {"centre": None, "scale": None}
            described = [self.builder, fields, self.options, self.priors]
            stamp("model", {"spec": json.dumps(described, sort_keys=True)})
        if unknown := sorted(set(self.priors) - set(parts.offered)):
            raise ValueError(f"priors has {unknown}; this model takes {', '.join(parts.offered)}.")
        model.spec, model.table = replace(self, constants=constants), table
        return model

    def refit(self, table: pd.DataFrame) -> "Regression":
        """The same model for other rows, with scaling, knots and priors from those rows alone."""
        old = self.schema
        schema, table = read_table(
            table,
            list(old.responses),
            [covariate.name for covariate in old.covariates],
            group=[grouping.name for grouping in old.groups] or None,
            outcome=old.outcome,
            censored=old.censored if np.isfinite(old.censored).any() else None,
            exposure=old.exposure,
            far_values="keep",
        )
        return Spec(self.builder, schema, self.options, self.priors).build(table)


class Regression(pm.Model):
    """A builder's model: a `pm.Model` that keeps its spec and its clean table."""

    spec: Spec
    table: pd.DataFrame

    def set_data(self, name: str, values: Any, coords: dict | None = None) -> None:
        """As PyMC's, but refuse values that the graph cannot hold.

        "x" is in the data's units: a table with the covariates, or a column for each feature.
        """
        schema = self.spec.schema
        refuse_masked(name, values)
        if name == "x" and (isinstance(values, Mapping) or hasattr(values, "columns")):
            covariates = replace(schema, responses=(), levels=(), exposure=None, groups=())
            values = schema.matrix(covariates.clean(values))
        elif name == "y_observed" and not schema.family.discrete and schema.rounded_limits:
            values = at_limits(np.asarray(values, dtype=float), schema.censored)
        given = np.asarray(values, dtype=float)
        if bad := np.count_nonzero(~np.isfinite(given)):
            raise ValueError(f"{name} has {bad} missing or infinite values; drop or fill them.")
        end = self._whole_numbers_below(name)
        if end is not None and np.any((given < 0) | (given >= end) | (given % 1 > 0)):
            mend = "" if name == "y_observed" else " For new groups, use bnpreg.predict."
            raise ValueError(f"{name} takes whole numbers in [0, {end}).{mend}")
        super().set_data(name, values, coords)

    def _whole_numbers_below(self, name: str) -> float | None:
        schema = self.spec.schema
        ends: dict[str, float] = {
            f"{group_name(j)}_code": len(group.levels) for j, group in enumerate(schema.groups)
        }
        if schema.family.discrete:
            ends["y_observed"] = len(schema.levels) or np.inf
        return ends.get(name)


def group_name(position: int) -> str:
    """The variables' prefix for a grouping column, whose own name may be any text."""
    return f"group{position + 1}" if position else "group"


def row_values(schema: Schema, table: pd.DataFrame) -> dict[str, np.ndarray]:
    """The model's data for the rows of a clean table. Unseen groups come after the known."""
    values = {"x": schema.matrix(table)}
    for position, grouping in enumerate(schema.groups):
        values[f"{group_name(position)}_code"] = schema.codes(table, grouping.name)[0]
    if schema.exposure is not None:
        values["log_exposure"] = schema.log_exposure(table)
    if schema.has_outcome(table):
        values["y_observed"] = schema.response(table)
    return values


class Parts:
    """A table's data inside the model being built, and the blocks that either mean can join."""

    def __init__(self, spec: Spec, table: pd.DataFrame) -> None:
        self.schema, self.options, self.table = spec.schema, spec.options, table
        self._priors, self.offered = spec.priors, dict[str, None]()
        schema, model = self.schema, pm.modelcontext(None)
        self._values, self.design = row_values(schema, table), schema.design(table)
        self.y = self._values["y_observed"]
        model.add_coord("covariate", list(map(str, schema.features)))
        model.add_coord("response", list(map(str, schema.responses)))
        self.x = (self._data("x", "covariate") - shared(schema.centre)) / shared(schema.scale)
        if schema.family.exponential:
            self.x = levelled("x", self.x, self.design)
        self.rough = schema.family.rough(self.y, self.options["cutpoints"])
        if schema.exposure is not None:
            self.rough = self.rough - self._values["log_exposure"]
        units = resolve("units", lambda: (self.rough.mean(0), self.rough.std(0)))
        self.centre, self.scale = units[0], np.asarray(units[1])

    def _data(self, name: str, *dims: str) -> TensorVariable:
        return pm.Data(name, self._values[name], dims=("row", *dims))

    def priors(self, block: str, *names: str) -> dict[str, Parameter]:
        """The user's priors for a block's arguments, each stored under its variable's name."""
        keys = {name: f"{block}_{name}".lstrip("_") for name in names}
        self.offered |= dict.fromkeys(keys.values())
        return {n: decode_prior(self._priors[k]) for n, k in keys.items() if k in self._priors}

    def _effects(self, name: str, codes: TensorVariable, scale: float, dim: str) -> TensorVariable:
        if self.options["effects"] == "normal":
            return normal_effects(name, codes, scale=scale, dims=dim, **self.priors(name, "sd"))
        priors, atoms = self.priors(name, "sd", "concentration"), self.options["effect_atoms"]
        return dp_effects(name, codes, scale=scale, dims=dim, atoms=atoms, **priors)

    def group_effects(self) -> list[TensorVariable]:
        terms = []
        for position, grouping in enumerate(self.schema.groups):
            name = group_name(position)
            pm.modelcontext(None).add_coord(dim := f"{name}_level", grouping.levels)
            codes = self._data(f"{name}_code")
            if self.y.ndim == 1:
                terms.append(self._effects(name, codes, float(self.scale), dim))
            else:
                scales = enumerate(self.scale, start=1)
                terms.append(
                    by_response([self._effects(f"{name}_{j}", codes, s, dim) for j, s in scales])
                )
        return terms

    def observe(self, mean: TensorVariable, varies_with: Any, variance: Parameter = None) -> None:
        """Observe `mean` plus the group effects. A variance function takes `varies_with`."""
        schema, options = self.schema, self.options
        mean = sum(self.group_effects(), start=mean)
        dims = ("row", "response")[: self.y.ndim]
        observed = self._data("y_observed", *dims[1:])
        keywords = self.priors("y", *schema.family.priors)
        if not isinstance(schema.family, LatentOutcome):
            offset = None if schema.exposure is None else self._data("log_exposure")
            return schema.family.observe(Recorded("y", self.y, observed), mean, offset, **keywords)

        keywords |= {"outcome": schema.outcome, "cutpoints": options["cutpoints"], "dims": dims}
        keywords["far_values"] = "keep"  # The table has been checked.
        if np.isfinite(schema.censored).any():
            keywords["censored"] = schema.censored
        if schema.family.graded:
            keywords["classes"] = len(schema.levels)
        if options["heteroscedastic"]:
            priors = self.priors("log_variance", "sd")
            keywords["log_variance"] = variance_function("log_variance", varies_with, **priors)
        if options["noise"] == "normal":
            if variance is None and schema.free_noise:
                variance = self.priors("y", "variance").get("variance")
            normal("y", mean, observed=observed, variance=variance, **keywords)
            return None
        skew = options["noise"] == "dp_skew"
        keywords |= self.priors("y", "concentration", "shape", "rate", "floor", *["spread"] * skew)
        if not schema.family.discrete and self.y.ndim == 1 and "floor" not in keywords:
            exact = self.y[(self.y > schema.censored[0]) & (self.y < schema.censored[1])]
            label, varying = f"column {schema.responses[0]!r}", options["heteroscedastic"]
            keywords["floor"] = resolve("y_floor", lambda: tie_floor(label, exact, varying))
        atoms = options["noise_atoms"]
        dp_normal(
            "y", mean, observed=observed, skew=skew, atoms=atoms, variance=variance, **keywords
        )
        return None
