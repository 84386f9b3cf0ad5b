"""Working likelihoods for PyMC's own distributions, where the mean enters them plainly."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.special import gammaln

from bnpreg.custom_steps.engine.surrogate import BURN_IN, StandIn
from bnpreg.custom_steps.engine.term import Likelihood, Move, Term
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.families import Logits, Rates, measure
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample
from bnpreg.models.families.links import ceiling_of, mean_of
from bnpreg.models.graph import made_by, parameters, source


class Normal(Likelihood):
    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        self.mean = mean_of(values.graph, rv)
        self._sd = values.array(parameters(rv)[-1], self.y.shape)

    def update(self, first: bool) -> None:
        self.work.weight[:] = self._sd**-2


class StudentT(Normal):
    """A normal whose precision has a gamma factor for each row."""

    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        self._nu = values.array(parameters(rv)[0], self.y.shape)

    def cost(self) -> float:
        return 40.0

    def update(self, first: bool) -> None:
        rate = (self._nu * self._sd**2 + self.work.residual[0] ** 2) / 2
        self.work.weight[:] = self.values.rng.standard_gamma((self._nu + 1) / 2) / rate


class Logistic(Likelihood):
    """A Bernoulli or binomial outcome. It and its subclasses move against a normal stand-in."""

    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        self.mean, self.counts = mean_of(values.graph, rv), self.y.astype(float)
        top, shape = ceiling_of(values.graph, rv), self.y.shape
        self.ceiling = np.full(shape, np.inf) if top is None else values.array(top, shape)
        self.work.normal = False
        self.stand_in = StandIn(values, self.work, *self.family(), burn_in=BURN_IN)

    def family(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """The rows' likelihood, and a first guess at each one's mean with its sd."""
        y, trials = self.counts, np.ones(len(self.y))
        if made_by(self.rv, pm.Binomial):
            trials = self.values.array(parameters(self.rv)[0], y.shape)
        centre = np.log((y + 0.5) / (trials - y + 0.5))
        return Logits(y, trials, np.zeros(len(y)), self.ceiling), centre, (1 + trials) ** -0.5

    def cost(self) -> float:
        return self.stand_in.cost()

    def enter(self, mean: np.ndarray) -> None:
        super().enter(mean)
        self.stand_in.fit.mean[:] = mean[0]
        if self.new_data:
            self.counts[:] = self.y

    def update(self, first: bool) -> None:
        if first or self.values.tuning:
            self.stand_in.open(self.new_data)

    def run(self, term: Term, move: Move) -> None:
        self.stand_in.run(term, move)

    def sweep(self, moves: list[tuple[Term, Move]]) -> None:
        self.stand_in.sweep(moves)


class Poisson(Logistic):
    def family(self) -> tuple[Any, np.ndarray, np.ndarray]:
        y = self.counts
        return Rates(y, self.ceiling), np.log(y + 0.5), (y + 1) ** -0.5


class NegativeBinomial(Poisson):
    """The logistic form, with y + alpha trials and the offset log(alpha)."""

    def family(self) -> tuple[Any, np.ndarray, np.ndarray]:
        alpha, p = map(source, parameters(self.rv))
        users = [] if alpha.ndim else [self.rv, p.owner.inputs[0].owner.inputs[0]]
        self._alpha = self.values.hyper(alpha, *users)
        trials, offset = np.zeros((2, len(self.y)))
        return Logits(self.counts, trials, offset, self.ceiling), *super().family()[1:]

    def _set(self, alpha: Any) -> None:
        rows = self.stand_in.rows
        np.add(rows.y, alpha, out=rows.trials)
        rows.offset[:] = np.log(alpha)

    def _log_density(self, t: float) -> float:
        (counts, repeats), fit, alpha = self._tally, self.stand_in.fit, np.exp(t)
        self._set(alpha)
        total = measure(self.stand_in.rows, fit.mean, fit.trial_error, fit.slopes)
        rising = repeats @ (gammaln(counts + alpha) - gammaln(alpha))
        return total + rising + log_prior(self._alpha, t, alpha)

    def enter(self, mean: np.ndarray) -> None:
        super().enter(mean)
        hyper = self._alpha
        if self.new_data:
            self._tally = np.unique(self.y, return_counts=True)
        # Around an untested mean the dispersion can fall so far that nothing pulls the mean back.
        if hyper.ndim == 1 and hyper[FREE] and not self.stand_in.burning_in():
            t, width = np.log(hyper[VALUE]), 20 / np.sqrt(len(self.y))
            hyper[VALUE] = np.exp(
                slice_sample.py_func(self.values.state, self._log_density, t, width)
            )
        self._set(hyper[..., VALUE])


WORKING = {
    pm.Normal: Normal,
    pm.StudentT: StudentT,
    pm.Bernoulli: Logistic,
    pm.Binomial: Logistic,
    pm.NegativeBinomial: NegativeBinomial,
    pm.Poisson: Poisson,
}
