"""The rows of a builder's model, which its schema reads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable

from bnpreg.models.graph import source
from bnpreg.models.spec import Regression, group_name, row_values
from bnpreg.structure import GroupBlock
from bnpreg.views.base import View


def row_data(model: Regression) -> list[Variable]:
    return [v for v in model.data_vars if "row" in model.named_vars_to_dims.get(v.name, ())]


class BuilderView(View):
    def __init__(self, model: Regression) -> None:
        super().__init__(model, model["y"])
        self.schema = schema = model.spec.schema
        self.table, self.data, self.observed = model.table, row_data(model), model["y_observed"]
        self.covariates, self.responses = schema.covariates, schema.responses
        self.levels, self.class_values = schema.levels, schema.class_values
        self.exposure, self.surveyed = schema.exposure, "sampling_weights" in schema.roles

    def read(self, data: Any) -> pd.DataFrame:
        return self.schema.clean(data)

    def values(self, table: pd.DataFrame) -> dict[Any, np.ndarray]:
        # The groups' codes reach the graph through `codes`.
        values = row_values(replace(self.schema, groups=()), table)
        return {"y_observed": np.zeros((len(table), len(self.responses))[: self.rv.ndim])} | values

    @property
    def outcome_columns(self) -> list[str]:
        return self.schema.outcome_columns

    def weights(self, table: pd.DataFrame) -> np.ndarray:
        return self.schema.weights(table)

    def design(self, table: pd.DataFrame) -> np.ndarray:
        return self.schema.design(table)

    def outcome(self, table: pd.DataFrame) -> np.ndarray:
        return self.schema.outcome_values(table)

    def grouping(self, term: GroupBlock) -> str:
        names = {f"{group_name(j)}_code": g.name for j, g in enumerate(self.schema.groups)}
        return names[source(term.codes).name]

    def codes(self, term: GroupBlock, table: pd.DataFrame) -> tuple[np.ndarray, Sequence[Any]]:
        return self.schema.codes(table, self.grouping(term))
