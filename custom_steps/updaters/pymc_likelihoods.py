"""Working likelihoods for PyMC's own distributions, where the mean enters them plainly."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.scalar import Exp, Log, Minimum, Sigmoid, Sub
from scipy.special import gammaln

from bnpreg.custom_steps.graph import Graph, made_by, parameters, source
from bnpreg.custom_steps.kernels.families import Logits, Rates, measure
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample
from bnpreg.custom_steps.updaters.stand_in import BURN_IN, StandIn
from bnpreg.custom_steps.updaters.working import Likelihood, Move, Term
from bnpreg.custom_steps.values import Values
from bnpreg.models.constants import is_random


def _inside(graph: Graph, variable: Variable, link: type, *users: Variable) -> Variable | None:
    """The argument of a function, if only `users` read the result."""
    variable = source(variable)
    return (
        variable.owner.inputs[0]
        if made_by(variable, link) and graph.only(variable, *users)
        else None
    )


def _log_rate(graph: Graph, rv: Variable) -> Variable | None:
    """The argument of exp in a count's mean."""
    if made_by(rv, pm.Poisson):
        return _inside(graph, parameters(rv)[0], Exp, rv)
    if made_by(rv, pm.NegativeBinomial):  # PyMC stores alpha and sigmoid(log(alpha) - log(mu)).
        alpha, p = parameters(rv)
        odds = _inside(graph, p, Sigmoid, rv)
        if odds is not None and made_by(odds, Sub) and graph.only(odds, p):
            same, mu = (_inside(graph, term, Log, odds) for term in odds.owner.inputs)
            if same is not None and mu is not None and source(same) is source(alpha):
                return _inside(graph, mu, Exp, odds.owner.inputs[1])
    return None


def ceiling_of(graph: Graph, rv: Variable) -> Variable | None:
    """The constant in a count's log rate of the form minimum(mean, constant)."""
    log_rate = _log_rate(graph, rv)
    if log_rate is None or not made_by(log_rate, Minimum) or len(graph.users(log_rate)) > 1:
        return None
    return None if is_random(ceiling := log_rate.owner.inputs[1]) else ceiling


def linear_predictor(graph: Graph, rv: Variable) -> Variable | None:
    """The mean of a PyMC likelihood on its link's scale, if it has a working likelihood."""
    if made_by(rv, pm.Normal):
        return parameters(rv)[0]
    if made_by(rv, pm.StudentT):
        return parameters(rv)[1]
    if made_by(rv, pm.Bernoulli, pm.Binomial):
        return _inside(graph, parameters(rv)[-1], Sigmoid, rv)
    log_rate = _log_rate(graph, rv)
    return (
        log_rate if log_rate is None or ceiling_of(graph, rv) is None else log_rate.owner.inputs[0]
    )


class Normal(Likelihood):
    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        self.mean = linear_predictor(values.graph, rv)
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
        self.mean, self.counts = linear_predictor(values.graph, rv), self.y.astype(float)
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
