"""The default step: one for each likelihood, looping over the updaters of all that it can own."""

import gc
import math
from typing import Any

import numpy as np
from pymc.stats.convergence import SamplerWarning, WarningType
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.step import Stats, Step, optional_count
from bnpreg.custom_steps.engine.thinning import Thinning
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.imputation import Imputation
from bnpreg.custom_steps.registry import family_of
from bnpreg.custom_steps.terms.mirror import mirrors
from bnpreg.models.covariates import ImputedRV
from bnpreg.models.graph import made_by

LAST_WEIGHT = 0.01
BULKY = 10_000  # rows, from which the last chain's scratch is worth a pause to free
EXPLORING = 5, 10, 15  # tuning draws: once the noise has settled, and before thinning measures


class Truncation:
    """Warns, at a chain's last draw, of a DP whose last atom holds real weight."""

    def __init__(self, values: Values) -> None:
        self._sticks, self._weights, self._seen = (
            values.sticks,
            dict.fromkeys(values.sticks, 0.0),
            0,
        )

    def check(self, draws: int) -> SamplerWarning | None:
        self._seen += 1
        for name, sticks in self._sticks.items():
            self._weights[name] += math.exp(-sticks.sum())
        if self._seen != draws:
            return None
        pressed = [
            f"{name} ({weight / draws:.0%} of the weight is on its last atom)"
            for name, weight in self._weights.items()
            if weight / draws > LAST_WEIGHT
        ]
        message = (
            f"The fit presses against the DP truncation of {' and '.join(pressed)}. "
            "Raise noise_atoms or effect_atoms (atoms, for a block)."
        )
        return SamplerWarning(WarningType.BAD_PARAMS, message, "warn") if pressed else None


class CollapsedGibbs(Step):
    """Sweeps over the noise and the mean's terms of one observed variable.

    `sweeps` fixes the number of sweeps in a draw; by default tuning chooses it.
    """

    name = "collapsed_gibbs"
    stats_dtypes_shapes: Stats = {"sweeps": (np.int64, [])}

    def __init__(
        self, vars: Any = None, *, observed: Variable, sweeps: int | None = None, **kwargs: Any
    ) -> None:
        self._observed, self._sweeps = observed, optional_count("sweeps", sweeps)
        super().__init__(vars, **kwargs)

    def build(self, values: Values) -> None:
        self.family = family_of(values, self._observed)
        self.family.summed = True
        self.uses_blas = self.family.uses_blas
        cells = [rv for rv in values.allowed if made_by(rv, ImputedRV)]
        self.imputation = Imputation(values, *cells) if cells else None
        if self.imputation:
            self.uses_blas = self.family.full_sweeps = True
            self.family.other_cost = self.imputation.cost()
        values.allowed = set(values.owned)
        self.mirrors, self.truncation = mirrors(values), Truncation(values)
        # Updates whose cost is fixed would dominate the sweeps of a small model.
        self._ration = int(np.clip(1.2e5 / self.family.cost(), 1, 6))
        self.thinning = Thinning(self.family, self._lengths[0], self._sweeps)
        self._tuned, self.default_tune_steps = 0, self.thinning.tuning_draws()
        if len(self.family.y) >= BULKY:
            gc.collect()  # Updaters and their moves refer to each other.

    def start(self) -> None:
        self.family.start()

    def update(self) -> dict[str, Any]:
        family, sweeps = self.family, self.thinning.sweeps
        for sweep in range(sweeps):
            if self.imputation:
                if sweep:
                    family.finish()
                self.imputation()
            if first := not sweep or bool(self.imputation):
                family.enter()
            last = sweep == sweeps - 1 or bool(self.imputation)
            family.sweep(first, last, (sweeps - 1 - sweep) % self._ration == 0)
        if self.tune:
            self.thinning.record()
            self._tuned += 1
            for term in family.terms if self._tuned in EXPLORING else ():
                term.work.within(term.explore)
        family.finish()
        for mirror in self.mirrors:
            mirror()
        return {
            "sweeps": sweeps,
            "warning": None if self.tune else self.truncation.check(self._lengths[1]),
        }
