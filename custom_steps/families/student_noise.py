"""The moves of Student noise, whose atoms follow its degrees of freedom."""

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import recognise
from bnpreg.custom_steps.engine.moves import StepSize
from bnpreg.custom_steps.engine.values import Values, multiply, snapshot
from bnpreg.custom_steps.kernels import noise
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.mixture import allocate, log_heights
from bnpreg.custom_steps.kernels.mixture_slopes import mixture_slopes
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.models.families.outcomes import Latent
from bnpreg.models.families.student import log_variances
from bnpreg.models.graph import parameters, source


class StudentNoise:
    """It stands where a `NoiseMixture` would, and has no atoms of its own to move."""

    skew = owned = False

    def __init__(
        self, values: Values, rv: Variable, rows: noise.Errors, items: np.ndarray, dimension: int
    ) -> None:
        z, self._values, self._rows = Latent(*parameters(rv)), values, rows
        atoms = source(z.variances)
        self.df = values.hyper(atoms.owner.inputs[0], *[atoms] * values.graph.only(atoms, rv))
        mixture = recognise(values, (z.sticks, rv), None, None, 0.0, dimension)[0]
        self.mixture = mixture._replace(free_variances=True)
        self._allocate = bind(allocate, values.state, self.mixture, items, None, rows.labels)
        self._step, self._scratch = StepSize(0.5, 0.44), np.zeros((2, len(rows.root)))
        self._move = values.move("degrees of freedom", self._move_df, self._step)
        self.place()

    def place(self) -> np.ndarray:
        """Set the atoms from the degrees of freedom, and return their logs' slopes by its log."""
        logs, slopes = log_variances(self.df[VALUE])
        np.exp(logs, out=self.mixture.variances)
        return slopes

    def _log_likelihood(self) -> float:
        turns, mix = self.place(), self.mixture
        atoms = log_heights(mix), mix.locations, 1 / mix.variances, turns
        return mixture_slopes(*atoms, self._rows.standard, self._scratch)

    def _move_df(self, reverse: bool) -> None:
        """By Metropolis, with the labels summed out."""
        values, restore, before = self._values, snapshot(self.df), self._log_likelihood()
        ratio = multiply(self.df, self._step.scale * values.rng.standard_normal())
        accepted = values.accept(ratio + self._log_likelihood() - before)
        values.learn(self._step, float(accepted))
        if not accepted:
            restore()

    def update(self, first: bool, thorough: bool) -> None:
        if self.df[FREE]:
            self._move()
        self.place()
        self._allocate()
        noise.adopt_labels(self.mixture, self._rows)

    def watch(self) -> list[np.ndarray]:
        return [np.log(self.df[:1])]
