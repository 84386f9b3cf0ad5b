"""Working likelihoods for PyMC's own distributions, where the mean enters them plainly."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.special import gammaln

from bnpreg.custom_steps.engine.family import FamilyUpdater
from bnpreg.custom_steps.engine.surrogate import BURN_IN, Surrogate
from bnpreg.custom_steps.engine.values import multiply
from bnpreg.custom_steps.engine.walks import Proposal
from bnpreg.custom_steps.engine.working import FAINT
from bnpreg.custom_steps.families.summed import Summed
from bnpreg.custom_steps.kernels.families import Logits, Rates, measure
from bnpreg.custom_steps.kernels.layers import BetaLogits, set_total
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample
from bnpreg.models.families.links import ceiling_of
from bnpreg.models.graph import made_by, parameters, source


class NormalUpdater(FamilyUpdater):
    distributions: tuple = (pm.Normal,)

    def build(self) -> None:
        self._sd = self.values.array(parameters(self.rv)[-1], self.y.shape)

    def update(self, first: bool) -> None:
        self.work.weight[:] = self.own_power() * self._sd**-2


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
        shape = self.own_power() * (self._nu + 1) / 2  # A power of a t is a t.
        self.work.weight[:] = np.maximum(self.values.rng.standard_gamma(shape), FAINT) / rate


class LogisticUpdater(Summed):
    distributions: tuple = (pm.Bernoulli, pm.Binomial)

    def build(self) -> None:
        values, self.counts = self.values, self.y.astype(float)
        top, shape = ceiling_of(values.graph, self.rv), self.y.shape
        self.ceiling = np.full(shape, np.inf) if top is None else values.array(top, shape)
        self.cap = self.ceiling.copy()  # as the kernels see it
        self.rows, centre, sd = self.likelihood()
        self.surrogate = Surrogate(values, self.work, self.adjusted(self.rows), centre, sd, BURN_IN)
        self.join(self.scalars())

    def scalars(self) -> dict[str, Proposal]:
        return {}

    def likelihood(self) -> tuple[Any, np.ndarray, np.ndarray]:
        """The rows' likelihood, and a first guess at each one's mean with its sd."""
        y, trials = self.counts, np.ones(len(self.y))
        if made_by(self.rv, pm.Binomial):
            trials = self.values.array(parameters(self.rv)[0], y.shape)
        centre = np.log((y + 0.5) / (trials - y + 0.5))
        return Logits(y, trials, np.zeros(len(y)), self.cap), centre, (1 + trials) ** -0.5

    def refresh(self, mean: np.ndarray) -> None:
        self.surrogate.fit.mean[:] = mean[0]
        # Above its ceiling the likelihood is flat, and would trap a start that overshot.
        settling = self.values.tuning and self.surrogate.state.sweeps < 3 * BURN_IN
        self.cap[:] = np.inf if settling else self.ceiling
        if self.new_data:
            self.counts[:] = self.y

    def update(self, first: bool) -> None:
        if self.joined():
            return
        if not self.surrogate.burning_in():
            self.inflate()
        if first or self.values.tuning or self.zeros:
            self.surrogate.open(self.new_data or bool(self.zeros))


class PoissonUpdater(LogisticUpdater):
    distributions = (pm.Poisson,)

    def likelihood(self) -> tuple[Any, np.ndarray, np.ndarray]:
        y = self.counts
        return Rates(y, self.cap), np.log(y + 0.5), (y + 1) ** -0.5


class DispersedUpdater(LogisticUpdater):
    """For a count with a dispersion, which a slice moves once a draw."""

    def own_dispersion(self, dispersion: Variable, *users: Variable) -> None:
        self._dispersion = self.values.hyper(dispersion, *[] if dispersion.ndim else users)
        self._move = self.values.move("dispersion", self._move_dispersion)

    def set_dispersion(self, dispersion: Any) -> None:
        raise NotImplementedError

    def log_constant(self, dispersion: float) -> float:
        """What the rows' kernel leaves out."""
        return 0.0

    def scalars(self) -> dict[str, Proposal]:
        free = self._dispersion.ndim == 1 and self._dispersion[FREE]
        return {"dispersion": partial(multiply, self._dispersion)} if free else {}

    def prepare(self) -> float:
        self.set_dispersion(value := self._dispersion[..., VALUE])
        return 0.0 if value.ndim else self.log_constant(float(value))

    def _log_density(self, t: float) -> float:
        fit, value = self.surrogate.fit, np.exp(t)
        self.set_dispersion(value)
        total = measure(self.surrogate.rows, fit.mean, fit.trial_error, fit.slopes)
        return total + self.log_constant(value) + log_prior(self._dispersion, t, value)

    def _move_dispersion(self, reverse: bool) -> None:
        t, width = np.log(self._dispersion[VALUE]), 20 / np.sqrt(len(self.y))
        self._dispersion[VALUE] = np.exp(
            slice_sample.py_func(self.values.state, self._log_density, t, width)
        )

    def refresh(self, mean: np.ndarray) -> None:
        super().refresh(mean)
        # Around an untested mean the dispersion can fall so far that nothing pulls the mean back.
        if self.scalars() and not (self.surrogate.burning_in() or self.joined()):
            self._move()
        self.set_dispersion(self._dispersion[..., VALUE])


class NegativeBinomialUpdater(DispersedUpdater):
    """The logistic form, with y + alpha trials and the offset log(alpha)."""

    distributions = (pm.NegativeBinomial,)

    def likelihood(self) -> tuple[Any, np.ndarray, np.ndarray]:
        (alpha, p), y = map(source, parameters(self.rv)), self.counts
        self.own_dispersion(alpha, self.rv, p.owner.inputs[0].owner.inputs[0])
        return Logits(y, 0 * y, 0 * y, self.cap), np.log(y + 0.5), (y + 1) ** -0.5

    def set_dispersion(self, dispersion: Any) -> None:
        np.add(self.rows.y, dispersion, out=self.rows.trials)
        self.rows.offset[:] = np.log(dispersion)

    def log_constant(self, dispersion: float) -> float:
        return self._repeats @ (gammaln(self._distinct + dispersion) - gammaln(dispersion))

    def refresh(self, mean: np.ndarray) -> None:
        if self.new_data:
            self._distinct, which = np.unique(self.y, return_inverse=True)
            self._repeats = np.bincount(which, self.power)
        super().refresh(mean)


class BetaBinomialUpdater(DispersedUpdater):
    distributions = (pm.BetaBinomial,)

    def likelihood(self) -> tuple[Any, np.ndarray, np.ndarray]:
        (trials, alpha, _), y = parameters(self.rv), self.counts
        self.own_dispersion(source(source(alpha).owner.inputs[1]), alpha)
        trials = self.values.array(trials, y.shape)
        rows = BetaLogits(y, trials, np.ones(1), np.zeros(len(y)))
        return rows, np.log((y + 0.5) / (trials - y + 0.5)), (1 + trials) ** -0.5

    def set_dispersion(self, dispersion: Any) -> None:
        set_total(self.rows, float(dispersion))
