"""What the engine asks of a family, and the sweep that all families share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.predictor import Kinds, Predictor
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.engine.working import Working
from bnpreg.models.families.links import mean_of


class FamilyUpdater:
    """Gives each of its predictors a working likelihood, and updates its own variables."""

    distributions: Any  # of the observed variables that it takes
    uses_blas = False
    summed = False  # whether the terms may move with any latent responses summed out

    def __init__(self, values: Values, rv: Variable, kinds: Kinds) -> None:
        self.values, self.rv, self._kinds = values, rv, kinds
        self._observed = values.model.rvs_to_values[rv]
        self.y = values.constant(self._observed)
        self.new_data = self._entered = False
        self.work = Working(1 if self.y.ndim == 1 else self.y.shape[1], len(self.y))
        self.predictors: dict[str, Predictor] = {}
        self.mean = self.predictor("mean", mean_of(values.graph, rv), self.work)
        self.build()
        for predictor in self.predictors.values():
            predictor.connect(self.terms)
        self.uses_blas |= any(term.uses_blas for term in self.terms)

    def predictor(self, name: str, variable: Variable, work: Working) -> Predictor:
        self.predictors[name] = Predictor(self.values, variable, work, self._kinds)
        return self.predictors[name]

    @property
    def terms(self) -> list[TermUpdater]:
        return [term for predictor in self.predictors.values() for term in predictor.terms]

    def build(self) -> None:
        """Add any other predictors, and own the family's variables."""

    def own_cost(self) -> float:
        """Of its own part in a sweep, in rough nanoseconds a row."""
        return 5.0

    def entry_cost(self) -> float:
        """The same, of what it does once a draw."""
        return 15.0

    def refresh(self, mean: np.ndarray) -> None:
        """Rebuild its scratch around this mean. The residual is y less the mean."""

    def disperse(self) -> None:
        """Give its own variables a new chain's start."""

    def update(self, first: bool) -> None:
        """Move all but the mean, and set its working likelihood. `first` follows `refresh`."""

    def watch(self) -> list[np.ndarray]:
        """As for a term."""
        return []

    def cost(self) -> float:
        """Of a sweep, in rough nanoseconds."""
        return self.own_cost() * len(self.y) + sum(p.cost() for p in self.predictors.values())

    def enter(self) -> None:
        """Rebuild all scratch from the variables and the data."""
        y, work, mean = self.values.constant(self._observed), self.work, self.mean.evaluate(True)
        if y.size != mean.size:
            raise ValueError(f"{self.rv.name} changed its number of rows; create the step again.")
        self.new_data = not (self._entered and (y == self.y).all())
        if self.new_data:
            self.y = y.copy()
        work.latent[:] = self.y.T
        np.subtract(work.latent, mean, out=work.residual)
        self._mark(True, True)
        self.refresh(mean)
        if not (self._entered or np.isfinite(work.residual.sum() + work.weight.sum())):
            raise ValueError(f"The mean or the data of {self.rv.name} is not finite at the start.")
        self._entered = True
        self.update(True)

    def start(self) -> None:
        summed, self.summed = self.summed, False
        self.enter()
        self.disperse()
        self.enter()
        self.mean.start()
        self.summed = summed

    def _mark(self, *marks: bool) -> None:
        for work in (predictor.work for predictor in self.predictors.values()):
            work.last, work.thorough = marks

    def sweep(self, first: bool, last: bool, thorough: bool) -> None:
        self._mark(last, thorough)
        if not first:
            self.update(False)
        self.mean.sweep()

    def mover(self, term: TermUpdater, name: str, run: Callable) -> Callable[[], Any]:
        """A move of the caller's own on one of the terms, with any correction that it needs."""
        move = term.move(name, run)
        return lambda: self.work.surrogate.correct(move) if self.work.surrogate else move()

    def finish(self) -> None:
        """The moves that close a draw."""
        for predictor in self.predictors.values():
            predictor.finish()
