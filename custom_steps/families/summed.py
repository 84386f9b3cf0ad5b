"""What the families share whose rows' likelihood is one kernel, with no latent variable."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bnpreg.custom_steps.engine.family import FamilyUpdater
from bnpreg.custom_steps.engine.joint import JointMove, all_linear
from bnpreg.custom_steps.engine.surrogate import BURN_IN, Surrogate
from bnpreg.custom_steps.engine.walks import Proposal
from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.layers import NEVER, Adjusted, with_zeros

SETTLED = BURN_IN + 10  # sweeps of tuning, from which a joint move can take over


class Summed(FamilyUpdater):
    """Its terms move against a surrogate or, if all are linear, jointly with its scalars."""

    rows: Any  # the kernel, without weights or zeros
    surrogate: Surrogate
    _joint: JointMove | None = None

    def adjusted(self, rows: Any) -> Any:
        """A kernel, under any weights and inflation."""
        if self.zeros and not self.hurdle:
            return Adjusted(rows, self.zeros.odds, self.power)
        weighted = self.layers.weights is not None
        return Adjusted(rows, np.full(len(self.y), NEVER), self.power) if weighted else rows

    def inflate(self) -> None:
        """Move any inflation's terms, given the counts' own likelihood."""
        if self.zeros and not self.hurdle:
            fit = self.surrogate.fit
            measure(self.rows, fit.mean, fit.trial_error, fit.slopes)
            self.zeros.inflate(fit.trial_error)

    def prepare(self) -> float:
        """Bring the kernel up to date with the scalars, and return what it leaves out."""
        return 0.0

    def join(self, scalars: Mapping[str, Proposal]) -> None:
        """Set up the joint move, if it suits."""
        if "log_variance" in self.predictors or not all_linear([*self.predictors.values()]):
            return
        logs, rows = np.zeros(len(self.y)), self.rows if self.zeros else self.surrogate.rows
        kernel = bind(measure, rows, then=(logs, logs, logs))

        def log_likelihood(values: np.ndarray, slopes: np.ndarray) -> float:
            constant = self.prepare()
            total = kernel(values[0], logs, slopes[0])
            if self.zeros:
                zero = self.zeros.rows.zero
                total = with_zeros(zero, self.power, self.hurdle, values[1], logs, slopes)
            return constant + total

        self._joint = JointMove(self.values, [*self.predictors.values()], scalars, log_likelihood)
        self.full_sweeps = self.uses_blas = True

    def joined(self) -> bool:
        """Whether the joint move makes this sweep. Only a step that owns whole sweeps has it."""
        settled = self.surrogate.state.sweeps >= SETTLED or not self.values.tuning
        return bool(self._joint and self.summed and settled)

    def kernel_cost(self) -> float:
        """Of one evaluation, in rough nanoseconds a row."""
        return 15.0

    def own_cost(self) -> float:
        if self._joint:
            return self._joint.cost() * (self.kernel_cost() + 40_000 / len(self.y))
        return self.surrogate.cost()

    def sweep(self, first: bool, last: bool, thorough: bool) -> None:
        if not (self._joint and self.joined()):
            return super().sweep(first, last, thorough)
        self.surrogate.state.sweeps += self.values.tuning
        self._joint.move()
