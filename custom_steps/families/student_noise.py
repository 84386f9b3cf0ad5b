"""The moves of Student noise, whose atoms follow its degrees of freedom and its skew."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import recognise
from bnpreg.custom_steps.engine.moves import Move, StepSize
from bnpreg.custom_steps.engine.values import Values, multiply, snapshot
from bnpreg.custom_steps.families.student_shape import StudentShape
from bnpreg.custom_steps.kernels import noise
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.mixture import allocate, log_heights
from bnpreg.custom_steps.kernels.mixture_slopes import mixture_slopes
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.models.families.outcomes import Latent
from bnpreg.models.families.student import locations, log_variances
from bnpreg.models.graph import parameters, source


class StudentNoise:
    """It stands where a `NoiseMixture` would, and has no atoms of its own to move."""

    owned = False
    _present: float  # the log likelihood, during its moves

    def __init__(
        self, values: Values, rv: Variable, rows: noise.Errors, items: np.ndarray, dimension: int
    ) -> None:
        z, self._values, self._rows = Latent(*parameters(rv)), values, rows
        atoms = source(z.variances)
        df, skew = atoms.owner.inputs[:2]
        self.skew, alone = source(z.locations).owner is atoms.owner, values.graph.only(atoms, rv)
        alone = alone and (not self.skew or values.graph.only(source(z.locations), rv))
        self.df, self.noncentrality = values.hyper(df, *[atoms] * alone), values.array(skew)
        mixture = recognise(values, (z.sticks, rv), None, None, 0.0, dimension)[0]
        self.mixture = mixture._replace(free_variances=True, free_locations=self.skew)
        self._allocate = bind(allocate, values.state, self.mixture, items, None, rows.labels)
        self._scratch, self._moves = np.zeros((3, len(rows.root))), list[Move]()
        self.student = shape = StudentShape()
        if self.df[FREE]:
            shape.df = self.df
            self._add_move("degrees of freedom", self.df, partial(multiply, self.df))
        if free := self.skew and alone and values.can_own(skew, atoms, family=pm.Normal):
            values.own(skew)
            shape.skew = self.noncentrality
            shape.skew_prior = [values.array(value) for value in parameters(source(skew))]
            self._add_move("skew", self.noncentrality, self._shift_skew)
        self.follows_scale = free or not self.skew
        self._free = np.array([self.df[FREE], self.df[FREE], free])[:, None]
        self.place()

    def place(self) -> np.ndarray:
        """Set the atoms. Return their slopes by a free log df and skew, for `mixture_slopes`."""
        (logs, turns), mix = log_variances(self.df[VALUE]), self.mixture
        np.exp(logs, out=mix.variances)
        tilts = locations(logs, 1.0, np)
        np.multiply(tilts, self.noncentrality, out=mix.locations)
        return self._free * [turns, (mix.locations + self.noncentrality) * turns / 2, tilts]

    def _log_likelihood(self) -> float:
        turns, mix = self.place(), self.mixture
        atoms = log_heights(mix), mix.locations, 1 / mix.variances, turns
        return mixture_slopes(*atoms, self._rows.standard, self._scratch)

    def _shift_skew(self, amount: float) -> float:
        """Return the change in its log prior."""
        mean, sd = self.student.skew_prior
        self.noncentrality += amount
        return -amount * (self.noncentrality - mean - amount / 2) / sd**2

    def _add_move(self, name: str, array: np.ndarray, propose: Callable[[float], float]) -> None:
        """By Metropolis, with the labels summed out."""
        values, step = self._values, StepSize(0.5, 0.44)

        def run(reverse: bool) -> None:
            restore, ratio = snapshot(array), propose(step.scale * values.rng.standard_normal())
            proposed = self._log_likelihood()
            if accepted := values.accept(ratio + proposed - self._present):
                self._present = proposed
            else:
                restore()
            values.learn(step, float(accepted))

        self._moves.append(values.move(name, run, step))

    def hold_locations(self, log_factor: float, ratio: float) -> bool:
        """Test a factor on the noise's variance, against which the skew then shrinks."""
        restore, shrink = snapshot(self.noncentrality), math.exp(-log_factor / 2)
        ratio += self._shift_skew((shrink - 1) * float(self.noncentrality)) - log_factor / 2
        if not (accepted := self._values.accept(ratio)):
            restore()
        else:
            self._rows.location[:] *= shrink
        return accepted

    def update(self, first: bool, thorough: bool) -> None:
        self._present = self._log_likelihood() if self._moves else 0.0
        for move in self._moves:
            move()
        self.place()
        self._allocate()
        noise.adopt_labels(self.mixture, self._rows)

    def watch(self) -> list[np.ndarray]:
        return [np.append(np.log(self.df[VALUE]), self.noncentrality)]
