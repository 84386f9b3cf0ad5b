"""Working likelihoods for PyMC's own distributions, where the mean enters them plainly."""

from typing import Any

import numpy as np
import pymc as pm
from scipy.special import gammaln

from bnpreg.custom_steps.engine.family import FamilyUpdater
from bnpreg.custom_steps.engine.surrogate import BURN_IN, Surrogate
from bnpreg.custom_steps.kernels.families import Logits, Rates, measure
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample
from bnpreg.models.families.links import ceiling_of
from bnpreg.models.graph import made_by, parameters, source


class NormalUpdater(FamilyUpdater):
    distributions: tuple = (pm.Normal,)

    def build(self) -> None:
        self._sd = self.values.array(parameters(self.rv)[-1], self.y.shape)

    def update(self, first: bool) -> None:
        self.work.weight[:] = self._sd**-2


class StudentTUpdater(NormalUpdater):
    """A normal whose precision has a gamma factor for each row."""

    distributions = (pm.StudentT,)

    def build(self) -> None:
        super().build()
        self._nu = self.values.array(parameters(self.rv)[0], self.y.shape)

    def own_cost(self) -> float:
        return 40.0

    def update(self, first: bool) -> None:
        rate = (self._nu * self._sd**2 + self.work.residual[0] ** 2) / 2
        self.work.weight[:] = self.values.rng.standard_gamma((self._nu + 1) / 2) / rate


class LogisticUpdater(FamilyUpdater):
    """It and its subclasses move against a surrogate."""

    distributions: tuple = (pm.Bernoulli, pm.Binomial)

    def build(self) -> None:
        values, self.counts = self.values, self.y.astype(float)
        top, shape = ceiling_of(values.graph, self.rv), self.y.shape
        self.ceiling = np.full(shape, np.inf) if top is None else values.array(top, shape)
        self.cap = self.ceiling.copy()  # as the kernels see it
        self.surrogate = Surrogate(values, self.work, *self.likelihood(), burn_in=BURN_IN)

    def likelihood(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """The rows' likelihood, and a first guess at each one's mean with its sd."""
        y, trials = self.counts, np.ones(len(self.y))
        if made_by(self.rv, pm.Binomial):
            trials = self.values.array(parameters(self.rv)[0], y.shape)
        centre = np.log((y + 0.5) / (trials - y + 0.5))
        return Logits(y, trials, np.zeros(len(y)), self.cap), centre, (1 + trials) ** -0.5

    def own_cost(self) -> float:
        return self.surrogate.cost()

    def refresh(self, mean: np.ndarray) -> None:
        self.surrogate.fit.mean[:] = mean[0]
        # Above its ceiling the likelihood is flat, and would trap a start that overshot.
        settling = self.values.tuning and self.surrogate.state.sweeps < 3 * BURN_IN
        self.cap[:] = np.inf if settling else self.ceiling
        if self.new_data:
            self.counts[:] = self.y

    def update(self, first: bool) -> None:
        if first or self.values.tuning:
            self.surrogate.open(self.new_data)


class PoissonUpdater(LogisticUpdater):
    distributions = (pm.Poisson,)

    def likelihood(self) -> tuple[Any, np.ndarray, np.ndarray]:
        y = self.counts
        return Rates(y, self.cap), np.log(y + 0.5), (y + 1) ** -0.5


class NegativeBinomialUpdater(PoissonUpdater):
    """The logistic form, with y + alpha trials and the offset log(alpha)."""

    distributions = (pm.NegativeBinomial,)

    def likelihood(self) -> tuple[Any, np.ndarray, np.ndarray]:
        alpha, p = map(source, parameters(self.rv))
        users = [] if alpha.ndim else [self.rv, p.owner.inputs[0].owner.inputs[0]]
        self._alpha = self.values.hyper(alpha, *users)
        self._move = self.values.move("dispersion", self._move_dispersion)
        trials, offset = np.zeros((2, len(self.y)))
        return Logits(self.counts, trials, offset, self.cap), *super().likelihood()[1:]

    def _set(self, alpha: Any) -> None:
        rows = self.surrogate.rows
        np.add(rows.y, alpha, out=rows.trials)
        rows.offset[:] = np.log(alpha)

    def _log_density(self, t: float) -> float:
        (counts, repeats), fit, alpha = self._tally, self.surrogate.fit, np.exp(t)
        self._set(alpha)
        total = measure(self.surrogate.rows, fit.mean, fit.trial_error, fit.slopes)
        rising = repeats @ (gammaln(counts + alpha) - gammaln(alpha))
        return total + rising + log_prior(self._alpha, t, alpha)

    def _move_dispersion(self, reverse: bool) -> None:
        t, width = np.log(self._alpha[VALUE]), 20 / np.sqrt(len(self.y))
        self._alpha[VALUE] = np.exp(
            slice_sample.py_func(self.values.state, self._log_density, t, width)
        )

    def refresh(self, mean: np.ndarray) -> None:
        super().refresh(mean)
        if self.new_data:
            self._tally = np.unique(self.y, return_counts=True)
        # Around an untested mean the dispersion can fall so far that nothing pulls the mean back.
        if self._alpha.ndim == 1 and self._alpha[FREE] and not self.surrogate.burning_in():
            self._move()
        self._set(self._alpha[..., VALUE])
