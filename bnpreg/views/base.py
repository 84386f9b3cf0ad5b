"""What everything after sampling may ask of a model's rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.models.data.schema import Covariate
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
    obstacle: str | None = None  # why the graph can take none but its training rows

    def __init__(self, model: pm.Model, rv: Variable) -> None:
        self.model, self.rv, self.groups = model, rv, group_terms(model, rv)
        self.discrete = not rv.dtype.startswith("float")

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

    def restricted(self, graph: Variable) -> Variable:
        """A graph with a value for each row, for the rows that `values` describe."""
        return graph

    def require_other_rows(self) -> None:
        if self.obstacle:
            raise ValueError(self.obstacle)

    def has_outcome(self, table: pd.DataFrame) -> bool:
        return all(name in table.columns for name in self.responses)

    def predictor_label(self, response: int = 0) -> str:
        """What the terms of the mean add up to."""
        scale = "latent " * self.discrete * made_by(self.rv, ContinuousRV)
        scale += "log " * made_by(self.rv, pm.Poisson, pm.NegativeBinomial)
        scale += "logit " * made_by(self.rv, pm.Bernoulli, pm.Binomial)
        scale += f"{self.rv.owner.op.name} " if made_by(self.rv, TransformedRV) else ""
        return scale + self.responses[response]

    def target(self, term: GroupBlock) -> str:
        """What a term's effects act on, unless that is the only response's mean."""
        if term.in_variance:
            return " on the log variance"
        return "" if term.response is None else f" on {self.responses[term.response]}"
