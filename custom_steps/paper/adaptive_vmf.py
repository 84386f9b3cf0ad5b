"""Karabatsos's adaptive random-walk Metropolis step on the sphere."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.step import Stats, Step, compiled_logp, optional_count
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels import direction
from bnpreg.custom_steps.kernels.paper import walk_sphere
from bnpreg.custom_steps.registry import families
from bnpreg.custom_steps.terms.spline import SplineUpdater
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.families.links import only_in_variance
from bnpreg.models.graph import made_by

TARGET = 0.234
WORK = 400_000  # rows times covariates evaluated in a draw, where the conditional is cheap


class AdaptiveVonMisesFisher(Step):
    """Proposes a projected normal around each unit vector in `vars`.

    While tuning, Robbins-Monro steps of 10 / t on the proposal's log concentration bring the
    acceptance to 0.234. `proposals` is the number in a draw.
    """

    name = "adaptive_von_mises_fisher"
    stats_dtypes_shapes: Stats = {
        "sphere_accept": (np.float64, []),
        "sphere_concentration": (np.float64, []),
    }

    def __init__(self, vars: Any = None, *, proposals: int | None = None, **kwargs: Any) -> None:
        self._proposals = optional_count("proposals", proposals)
        super().__init__(vars, **kwargs)

    @classmethod
    def candidates(cls, model: pm.Model) -> list[Variable]:
        return [rv for rv in model.free_RVs if made_by(rv, VonMisesFisher)]

    def build(self, values: Values) -> None:
        self.require(self.candidates(self.model), "a bnpreg.VonMisesFisher variable")
        # A log variance has no working likelihood here, so its directions walk on the logp.
        given = set(values.allowed)
        values.allowed -= only_in_variance(self.model)
        self.links = [
            (family, family.mover(term, "sphere", partial(self._walk_link, term)))
            for family in families(values)
            for term in family.mean.terms
            if isinstance(term, SplineUpdater) and term.direction
        ]
        self.others = [rv for rv in self.model.free_RVs if rv in given - set(values.owned)]
        for rv in self.others:
            values.array(rv)
            values.own(rv)
            self.logp = compiled_logp(values)
        self.concentrations, self.draws = np.full(len(self.links) + len(self.others), 5.0), 0

    def start(self) -> None:
        for family, _ in self.links:
            family.start()

    def _walk_link(self, link: Any, reverse: bool) -> None:
        axis, varying, residual = link.index, link.direction.varying, link.work.residual[0]
        proposals = self._proposals or int(np.clip(WORK / axis.X.size, 2 * len(axis.omega), 200))
        shared = axis, link.spline, link.moving, varying and varying.release()
        response = residual + link.value
        target = direction.DirectionDensity(
            *shared, response, link.work.weight, np.empty(len(response))
        )
        concentration = self.concentrations[len(self._chances)]
        self._chances.append(
            walk_sphere(self.values.state, target, axis.omega, concentration, proposals)
        )
        link.evaluate()
        residual[:] = response - link.value

    def _walk_logp(self, rv: Variable, concentration: float) -> float:
        point, array = self.values.store(), self.values.array(rv)
        point[self.model.rvs_to_values[rv].name] = trial = array.copy()
        chances = []
        for row in np.ndindex(array.shape[:-1]):

            def target(omega: np.ndarray, row: tuple = row) -> float:
                trial[row] = omega
                return float(self.logp(point)[0])

            omega = array[row]
            proposals = self._proposals or 3 * len(omega)
            chances.append(
                walk_sphere.py_func(self.values.state, target, omega, concentration, proposals)
            )
            trial[row] = omega
        return float(np.mean(chances))

    def update(self) -> dict[str, Any]:
        chances = self._chances = list[float]()
        for family, move in self.links:
            family.enter()
            move()
        for rv in self.others:
            chances.append(self._walk_logp(rv, self.concentrations[len(chances)]))
        if self.tune:
            self.draws += 1
            self.concentrations *= np.exp(min(10 / self.draws, 3) * (TARGET - np.array(chances)))
            self.concentrations = self.concentrations.clip(1e-2, 1e8)
        return {
            "sphere_accept": np.mean(chances),
            "sphere_concentration": self.concentrations.mean(),
        }
