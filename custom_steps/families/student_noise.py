"""The moves of Student noise, whose atoms follow its degrees of freedom and its skew."""

import math

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import recognise
from bnpreg.custom_steps.engine.values import Values, snapshot
from bnpreg.custom_steps.engine.walks import RandomWalks
from bnpreg.custom_steps.families.student_shape import StudentParameters
from bnpreg.custom_steps.kernels import noise
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.mixture import allocate, log_heights
from bnpreg.custom_steps.kernels.mixture_slopes import mixture_slopes
from bnpreg.models.families.outcomes import Latent
from bnpreg.models.graph import parameters


class StudentNoise(StudentParameters):
    """It stands where a `NoiseMixture` would, and has no atoms of its own to move."""

    owned = False

    def __init__(
        self, values: Values, rv: Variable, rows: noise.Errors, items: np.ndarray, dimension: int
    ) -> None:
        super().__init__(values, rv)
        sticks, self._values, self._rows = Latent(*parameters(rv)).sticks, values, rows
        mixture = recognise(values, (sticks, rv), None, None, 0.0, dimension)[0]
        self.mixture = mixture._replace(free_variances=True, free_locations=self.skew)
        self._allocate = bind(allocate, values.state, self.mixture, items, None, rows.labels)
        self._scratch = np.zeros((3, len(rows.root)))
        self._walks = RandomWalks(values, self.proposals, self._log_likelihood)
        self.place()

    def place(self) -> np.ndarray:
        """Set the atoms, and return their slopes for `mixture_slopes`."""
        self.mixture.variances[:], self.mixture.locations[:], slopes = self.atoms()
        return slopes

    def _log_likelihood(self) -> float:
        turns, mix = self.place(), self.mixture
        atoms = log_heights(mix), mix.locations, 1 / mix.variances, turns
        return mixture_slopes(*atoms, self._rows.standard, self._scratch)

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
        self._walks()
        self.place()
        self._allocate()
        noise.adopt_labels(self.mixture, self._rows)
