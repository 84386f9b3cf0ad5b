"""Working likelihoods for PyMC's own distributions, where the mean enters them plainly."""

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.scalar import Exp, Log, Minimum, Sigmoid, Sub
from scipy.special import gammaln

from bnpreg.custom_steps.base import Tuned
from bnpreg.custom_steps.graph import Graph, made_by, parameters, source
from bnpreg.custom_steps.kernels.latent import draw_logistic
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample
from bnpreg.custom_steps.updaters.working import Likelihood, Move, Term, corrected
from bnpreg.custom_steps.values import Values
from bnpreg.models.regression import LARGEST_LOG_RATE


def _inside(graph: Graph, variable: Variable, link: type, *users: Variable) -> Variable | None:
    """The argument of a function, if only `users` read the result."""
    variable = source(variable)
    return (
        variable.owner.inputs[0]
        if made_by(variable, link) and graph.only(variable, *users)
        else None
    )


def _log_rate(graph: Graph, rate: Variable, user: Variable) -> Variable | None:
    """The argument of exp, behind the builders' cap, which no posterior comes near."""
    mean = _inside(graph, rate, Exp, user)
    if mean is None or not made_by(mean, Minimum) or not graph.only(mean, rate):
        return mean
    inner, cap = mean.owner.inputs
    return inner if np.all(getattr(source(cap), "data", 0) >= LARGEST_LOG_RATE) else mean


def linear_predictor(graph: Graph, rv: Variable) -> Variable | None:
    """The mean of a PyMC likelihood on its link's scale, if it has a working likelihood."""
    if made_by(rv, pm.Normal):
        return parameters(rv)[0]
    if made_by(rv, pm.StudentT):
        return parameters(rv)[1]
    if made_by(rv, pm.Bernoulli, pm.Binomial):
        return _inside(graph, parameters(rv)[-1], Sigmoid, rv)
    if made_by(rv, pm.Poisson):
        return _log_rate(graph, parameters(rv)[0], rv)
    if made_by(rv, pm.NegativeBinomial):  # PyMC stores alpha and sigmoid(log(alpha) - log(mu)).
        alpha, p = parameters(rv)
        odds = _inside(graph, p, Sigmoid, rv)
        if odds is not None and made_by(odds, Sub) and graph.only(odds, p):
            same, mu = (_inside(graph, term, Log, odds) for term in odds.owner.inputs)
            if same is not None and mu is not None and source(same) is source(alpha):
                return _log_rate(graph, mu, odds.owner.inputs[1])
    return None


class Normal(Likelihood):
    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        self.mean = linear_predictor(values.graph, rv)
        self._sd = values.array(parameters(rv)[-1], self.y.shape)

    def update(self, first: bool) -> None:
        self.work.weight[:] = self._sd**-2


class StudentT(Normal):
    """A normal whose precision has a gamma factor for each row."""

    cost = 40.0

    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        self._nu = values.array(parameters(rv)[0], self.y.shape)

    def update(self, first: bool) -> None:
        rate = (self._nu * self._sd**2 + self.work.residual[0] ** 2) / 2
        self.work.weight[:] = self.values.rng.standard_gamma((self._nu + 1) / 2) / rate


class Logistic(Likelihood):
    """exp(y psi) / (1 + exp(psi))^trials with psi = mean - offset, by Polya-gamma weights."""

    cost, drag, uses_blas = 150.0, 6.0, True

    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        self.mean = linear_predictor(values.graph, rv)
        self.trials, self.offset = np.ones(len(self.y)), np.zeros(len(self.y))
        if made_by(rv, pm.Binomial):
            self.trials = values.array(parameters(rv)[0], self.y.shape)

    def predictor(self) -> np.ndarray:
        return self.work.latent[0] - self.work.residual[0]

    def update(self, first: bool) -> None:
        work, y = self.work, self.y.astype(float)
        draw_logistic(
            self.values.state,
            y,
            self.trials,
            self.offset,
            work.latent[0],
            work.residual[0],
            work.weight,
        )


class NegativeBinomial(Logistic):
    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        alpha, p = map(source, parameters(rv))
        self._alpha = values.hyper(
            alpha, *([] if alpha.ndim else [rv, p.owner.inputs[0].owner.inputs[0]])
        )

    def update(self, first: bool) -> None:
        hyper, y = self._alpha, self.y
        if first:
            self._counts = np.unique(y, return_counts=True)
        if hyper.ndim == 1 and hyper[FREE]:
            mu, (counts, repeats) = np.exp(self.predictor()), self._counts

            def log_density(t: float) -> float:  # with the weights integrated out
                alpha = np.exp(t)
                rising = repeats @ (gammaln(counts + alpha) - gammaln(alpha) - counts * t)
                return log_prior(hyper, t, alpha) + rising - (y + alpha) @ np.log1p(mu / alpha)

            width = 8 / np.sqrt(len(y))
            t = slice_sample.py_func(self.values.state, log_density, np.log(hyper[VALUE]), width)
            hyper[VALUE] = np.exp(t)
        self.trials[:], self.offset[:] = y + hyper[..., VALUE], np.log(hyper[..., VALUE])
        super().update(first)


class Poisson(Logistic):
    """A logistic stand-in with the Poisson's slope at a reference mean, corrected by Metropolis.

    Calibrated data augmentation (Duan, Johndrow and Dunson 2018). The reference and the stand-in's
    flatness adapt while tuning: a flatter one takes longer steps, and is accepted less often.
    """

    cost = 250.0

    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        self._flatness = Tuned(values, 0.05, 0.75, largest=0.5)
        self.work.corrected = True
        self._reference, self._sweeps = self.y + 0.5, 0

    def update(self, first: bool) -> None:
        if self.values.tuning and self._sweeps:
            latest = np.exp(np.minimum(self.predictor(), np.log(self.y.max() + 1) + 2))
            self._reference += (latest - self._reference) * 8 / (7 + self._sweeps)
        self._sweeps += 1
        size = 1 + self._reference / self._flatness.scale
        self.trials[:], self.offset[:] = size + self._reference, np.log(size)
        super().update(first)
        self._error = self._log_error()

    def _log_error(self) -> float:
        """The log of the Poisson likelihood over its stand-in."""
        mu = np.exp(np.minimum(self.predictor(), 300))
        return self.trials @ np.log1p(mu * np.exp(-self.offset)) - mu.sum()

    def run(self, term: Term, move: Move) -> None:
        self._error, chance = corrected(self.values, term, move, self._log_error, self._error)
        self._flatness.record(chance)


WORKING = {
    pm.Normal: Normal,
    pm.StudentT: StudentT,
    pm.Bernoulli: Logistic,
    pm.Binomial: Logistic,
    pm.NegativeBinomial: NegativeBinomial,
    pm.Poisson: Poisson,
}
