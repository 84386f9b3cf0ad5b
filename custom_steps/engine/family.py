"""What the engine asks of a family, and the sweep that all families share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.predictor import Kinds, Predictor
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.engine.working import FAINT, Working
from bnpreg.custom_steps.engine.zeros import Zeros
from bnpreg.models.families.layers import Layers, layers_of
from bnpreg.models.families.links import mean_of
from bnpreg.models.graph import made_by


class FamilyUpdater:
    """Gives each of its predictors a working likelihood, and updates its own variables."""

    distributions: Any  # of the observed variables that it takes
    uses_blas = False
    full_sweeps = False  # whether each moves everything, so that one may be enough for a draw
    other_cost = 0.0  # of what its step does in each sweep beside it
    summed = False  # whether the terms may move with any latent responses summed out

    @classmethod
    def match(cls, values: Values, layers: Layers) -> bool:
        return made_by(layers.core, *cls.distributions)

    def __init__(self, values: Values, rv: Variable, kinds: Kinds) -> None:
        self.layers, self._name = layers_of(rv), rv.name
        self.values, self.rv, self._kinds = values, self.layers.core, kinds
        self._observed = values.model.rvs_to_values[rv]
        self.y = values.constant(self._observed)
        self.new_data = self._entered = False
        self.work = Working(1 if self.y.ndim == 1 else self.y.shape[1], len(self.y))
        self.predictors: dict[str, Predictor] = {}
        self.mean = self.predictor("mean", mean_of(values.graph, rv), self.work)
        self._add_layers()
        self.build()
        for predictor in self.predictors.values():
            predictor.connect(self.terms)
        self.uses_blas |= any(term.uses_blas for term in self.terms)

    def _add_layers(self) -> None:
        """`power` raises each row's likelihood. Zero would leave the kernels no precision."""
        _, _, odds, weights = self.layers
        self.power, self.zeros = np.ones(len(self.y)), None
        self.hurdle = odds is not None and self.rv.dtype.startswith("float")
        if weights is not None:
            np.maximum(given := self.values.constant(weights), FAINT * given.mean(), out=self.power)
        if odds is not None:
            predictor = self.predictor("zeros", odds, Working(1, len(self.y)))
            self.zeros = Zeros(self.values, predictor, self.y, self.power)

    def own_power(self) -> np.ndarray:
        """Of each row in the likelihood of the mean, which a zero under a hurdle does not enter."""
        return self.power * np.where(self.y, 1, FAINT) if self.hurdle else self.power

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
        own = self.own_cost() + (self.zeros.surrogate.cost() if self.zeros else 0)
        return self.other_cost + own * len(self.y) + sum(p.cost() for p in self.predictors.values())

    def enter(self) -> None:
        """Rebuild all scratch from the variables and the data."""
        y, work, mean = self.values.constant(self._observed), self.work, self.mean.evaluate(True)
        if y.size != mean.size:
            raise ValueError(f"{self._name} changed its number of rows; create the step again.")
        self.new_data = not (self._entered and (y == self.y).all())
        if self.new_data:
            self.y = y.copy()
        work.latent[:] = self.y.T
        np.subtract(work.latent, mean, out=work.residual)
        self._mark(True, True)
        if self.zeros:
            self.zeros.refresh(self.y)
        self.refresh(mean)
        if not (self._entered or np.isfinite(work.residual.sum() + work.weight.sum())):
            raise ValueError(f"The mean or the data of {self._name} is not finite at the start.")
        self._entered = True
        self.update(True)

    def start(self) -> None:
        summed, self.summed = self.summed, False
        self.enter()
        self.disperse()
        self.enter()
        self.mean.start()
        if self.zeros:
            self.zeros.surrogate.open(True)
            self.zeros.predictor.start()
        self.summed = summed

    def _mark(self, *marks: bool) -> None:
        for work in (predictor.work for predictor in self.predictors.values()):
            work.last, work.thorough = marks

    def sweep(self, first: bool, last: bool, thorough: bool) -> None:
        self._mark(last, thorough)
        if not first:
            self.update(False)
        self.mean.sweep()
        if self.zeros and self.hurdle:  # which shares nothing with the mean
            self.zeros.sweep(self.new_data)

    def mover(self, term: TermUpdater, name: str, run: Callable) -> Callable[[], Any]:
        """A move of the caller's own on one of the terms, with any correction that it needs."""
        move = term.move(name, run)
        return lambda: self.work.surrogate.correct(move) if self.work.surrogate else move()

    def finish(self) -> None:
        """The moves that close a draw."""
        for predictor in self.predictors.values():
            predictor.finish()
