"""A builder's model, and the spec from which it can be built again."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bnpreg.models.blocks import double_precision, refuse_masked, stamp
from bnpreg.models.constants import recording, resolve
from bnpreg.models.covariates import Equations
from bnpreg.models.data.censoring import at_limits
from bnpreg.models.data.schema import Schema
from bnpreg.models.data.table import read_table
from bnpreg.models.formula.arguments import Formula, completed, every, reduced
from bnpreg.models.formula.group import Group
from bnpreg.models.formula.likelihood import build_graph
from bnpreg.models.formula.overlap import refuse_overlap
from bnpreg.models.formula.parts import Parts, group_name, row_values
from bnpreg.models.formula.predictor import BuiltTerm
from bnpreg.models.formula.registry import BARE, TERMS
from bnpreg.models.formula.term import ModelTerm
from bnpreg.models.limits import check_coefficients, check_memory

__all__ = ["Regression", "Spec", "group_name", "row_values"]

DESIGN_COPIES = 4  # that the model, its trace and the sampler hold


@dataclass(frozen=True)
class Spec:
    """All that defines a builder's model beside its table. `options` and `priors` are JSON-safe."""

    builder: str
    schema: Schema
    options: dict[str, Any]
    priors: dict[str, Any]
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def terms(self) -> Formula:
        """The named terms of each predictor. With none stored, all names are bare."""
        if stored := self.options.get("terms"):
            return {
                key: [TERMS[t["kind"]].from_dict(t) for t in own] for key, own in stored.items()
            }
        bare = BARE[self.builder](*(covariate.name for covariate in self.schema.covariates))
        groups = [Group(grouping.name) for grouping in self.schema.groups]
        return completed({"mean": [bare, *groups], "log_variance": []})

    @property
    def term_options(self) -> set[str]:
        return {key for term in every(self.terms) for key in term.defaults}

    def with_options(self, options: Mapping[str, Any]) -> "Spec":
        """The spec with these options in every term that takes them."""

        def changed(term: ModelTerm) -> ModelTerm:
            own = {key: value for key, value in options.items() if key in term.defaults}
            return term.changed(options=term.options | own)

        return self.with_terms({key: [*map(changed, own)] for key, own in self.terms.items()})

    def with_terms(self, formula: Formula) -> "Spec":
        stored = {key: [term.to_dict() for term in terms] for key, terms in formula.items()}
        return replace(self, options=self.options | {"terms": stored})

    def without(self, columns: Collection[str]) -> "Spec":
        """The spec less these covariates and any term that has no others, ready for `refit`."""
        old, gone = self.schema, set(columns)
        kept = tuple(covariate for covariate in old.covariates if covariate.name not in gone)
        features = old.positions(covariate.name for covariate in kept)
        centre, scale = (tuple(own[j] for j in features) for own in (old.centre, old.scale))
        schema = replace(old, covariates=kept, centre=centre, scale=scale)
        options = self.options if kept else self.options | {"heteroscedastic": False}
        formula = {key: reduced(terms, gone, old, options) for key, terms in self.terms.items()}
        return Spec(self.builder, schema, options, self.priors).with_terms(formula)

    def build(self, table: pd.DataFrame, *, spare_priors: bool = False) -> "Regression":
        """The model of a clean table. Constants that the spec lacks come from the table.

        A key in `priors` that it does not take is an error, unless there may be `spare_priors`.
        """
        fresh, formula = not self.constants, self.terms
        if fresh:
            for term in (term for term in formula["mean"] if term.joint):
                linear = (1 + len(self.schema.positions(term.columns))) * len(self.schema.responses)
                check_coefficients(linear, repr(term), "Use fewer covariates, levels or responses.")
            cells = len(table) * len(self.schema.centre)
            check_memory(DESIGN_COPIES * cells, "The design", "Use fewer rows or covariates.")
        with (
            double_precision(),
            Regression(model=None) as model,
            recording(self.constants) as constants,
        ):
            if self.schema.imputed is not None:
                table, model.equations = _with_equations(self.schema, table)
            parts = Parts(self.schema, self.options, self.priors, table, model.equations)
            for terms in formula.values() if fresh else ():
                for term in terms:
                    term.check(parts, [other for other in terms if other is not term])
                refuse_overlap(parts, terms)
            model.summands = build_graph(parts, formula)
            fields = self.schema.to_dict() | {"centre": None, "scale": None}
            described = [self.builder, fields, self.options, self.priors]
            stamp("model", {"spec": json.dumps(described, sort_keys=True)})
        if fresh and not spare_priors and (unknown := sorted(self.priors.keys() - parts.offered)):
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
            groupings=[grouping.columns for grouping in old.groups],
            outcome=old.outcome,
            censored=old.censored if np.isfinite(old.censored).any() else None,
            exposure=old.exposure,
            far_values="keep",
            missing="error" if old.imputed is None else "impute",
            recorded=old.roles,
        )
        return Spec(self.builder, schema, self.options, self.priors).build(table, spare_priors=True)


def _with_equations(schema: Schema, table: pd.DataFrame) -> tuple[pd.DataFrame, Equations]:
    """The rows that have an outcome, and the covariates' model, which the others inform too."""
    scored = table[schema.responses[0]].notna().to_numpy()
    others = resolve("unscored_x", lambda: schema.matrix(table[~scored]))
    weights = np.nan_to_num(schema.weights(table), nan=1.0)
    weights = resolve("covariate_weights", lambda: np.append(weights[scored], weights[~scored]))
    return table[scored], Equations(schema, table[scored], others, weights)


class Regression(pm.Model):
    """A builder's model: a `pm.Model` that keeps its spec, its clean table and its blocks."""

    spec: Spec
    table: pd.DataFrame
    summands: list[BuiltTerm]
    equations: Equations | None = None  # where gaps are imputed

    def set_data(self, name: str, values: Any, coords: dict | None = None) -> None:
        """As PyMC's, but refuse values that the graph cannot hold.

        "x" is in the data's units: a table with the covariates, or a column for each feature.
        """
        schema = self.spec.schema
        refuse_masked(name, values)
        if name == "x" and (isinstance(values, Mapping) or hasattr(values, "columns")):
            covariates = replace(
                schema, responses=(), levels=(), exposure=None, groups=(), roles={}
            )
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
