"""What everything after sampling may ask of a model's rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from bnpreg.models.data.schema import Covariate
from bnpreg.models.families.layers import layers_of
from bnpreg.models.families.outcomes import ContinuousRV
from bnpreg.models.families.transformed import TransformedRV
from bnpreg.models.graph import made_by
from bnpreg.structure import GroupBlock, group_terms


class View(ABC):
    """One observed variable. A table here is clean, and has the columns of the training `table`."""

    table: pd.DataFrame
    covariates: Sequence[Covariate]
    responses: Sequence[str]
    levels: Sequence[Any] = ()  # of a binary or ordinal outcome
    class_values: np.ndarray = np.empty(0)  # what each of those counts for in a mean
    exposure: str | None = None
    data: list[Variable]  # which `values` stand in for
    observed: Variable
    drawn: Sequence[Variable] = ()  # data that vary by draw, and which `completed` supplies
    surveyed = False  # whether its weights are sampling weights
    obstacle: str | None = None  # why the graph can take none but its training rows

    def __init__(self, model: pm.Model, rv: Variable) -> None:
        self.model, self.rv, self.groups = model, rv, group_terms(model, rv)
        self.discrete, self.layers = not rv.dtype.startswith("float"), layers_of(rv)

    @abstractmethod
    def read(self, data: Any) -> pd.DataFrame:
        """Check a user's rows."""

    @abstractmethod
    def values(self, table: pd.DataFrame) -> dict[Any, np.ndarray]:
        """The rows' data by name, with zeros for an outcome that they lack."""

    @abstractmethod
    def design(self, table: pd.DataFrame) -> np.ndarray:
        """The covariates as numbers, standardised as the training rows are."""

    @abstractmethod
    def outcome(self, table: pd.DataFrame) -> np.ndarray:
        """On the scale of its predictions."""

    @abstractmethod
    def grouping(self, term: GroupBlock) -> str:
        """What the user calls a term's groups."""

    @abstractmethod
    def codes(self, term: GroupBlock, table: pd.DataFrame) -> tuple[np.ndarray, Sequence[Any]]:
        """Each row's group, and the unseen groups' labels, which are numbered after the known."""

    def weights(self, table: pd.DataFrame) -> np.ndarray:
        """What each row counts for in a sum."""
        return np.ones(len(table))

    def assigned(self, table: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
        """A copy with a covariate set to one value, or to one for each row."""
        copy, column = table.copy(), np.broadcast_to(np.array(values, object), len(table))
        copy[name] = pd.Series(column, dtype=table[name].dtype).array
        return copy

    def completed(
        self, posterior: xr.Dataset, values: dict[Any, np.ndarray], rng: Any
    ) -> xr.Dataset:
        """The posterior, with draws of any cells that are missing in these rows' `values`."""
        return posterior

    def restricted(self, graph: Variable) -> Variable:
        """A graph with a value for each row, for the rows that `values` describe."""
        return graph

    def require_other_rows(self) -> None:
        if self.obstacle:
            raise ValueError(self.obstacle)

    def has_outcome(self, table: pd.DataFrame) -> bool:
        return all(name in table.columns for name in self.outcome_columns)

    @property
    def outcome_columns(self) -> list[str]:
        """Those that a row needs for a score."""
        return list(self.responses)

    def predictor_label(self, response: int = 0) -> str:
        """What the terms of the mean add up to."""
        core = self.layers.core
        scale = "latent " * self.discrete * made_by(core, ContinuousRV)
        scale += "log " * made_by(core, pm.Poisson, pm.NegativeBinomial)
        scale += "logit " * made_by(core, pm.Bernoulli, pm.Binomial, pm.BetaBinomial)
        scale += f"{core.owner.op.name} " if made_by(core, TransformedRV) else ""
        return scale + self.responses[response]

    def target(self, term: GroupBlock) -> str:
        """What a term's effects act on, unless that is the only response's mean."""
        if term.predictor:
            return f" on {term.predictor}"
        return "" if term.response is None else f" on {self.responses[term.response]}"
