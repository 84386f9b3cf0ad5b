"""Damien and Walker's (1998) slice sampler for the DP's error variances."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bnpreg.custom_steps.engine.step import Stats, Step
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.families.latent_normal import LatentNormal
from bnpreg.custom_steps.fast import Truncation
from bnpreg.custom_steps.kernels.mixture import rebreak
from bnpreg.custom_steps.kernels.noise import update_atoms, update_base
from bnpreg.custom_steps.kernels.paper import damien_walker
from bnpreg.custom_steps.registry import family_of
from bnpreg.models.families.outcomes import ContinuousRV, Latent
from bnpreg.models.graph import made_by, parameters

SCANS = 3


def mixture_variables(model: pm.Model) -> dict[Variable, list[Variable]]:
    """For each likelihood with DP noise: its sticks, its atoms and all that they depend on."""
    found = {}
    for rv in model.observed_RVs:
        if made_by(rv, ContinuousRV):
            z = Latent(*parameters(rv))
            above = set(ancestors([z.sticks, z.variances, z.locations]))
            found[rv] = [free for free in model.free_RVs if free in above]
    return {rv: variables for rv, variables in found.items() if variables}


class DamienWalkerSlice(Step):
    """Slice-samples each row's variance, and then updates the atoms, sticks and hyperparameters.

    The rows' variances are summed out of the graph, so they are drawn on entry and then dropped.
    Naming any of a DP's variables in `vars` takes all whose priors it recognises.
    """

    name = "damien_walker_slice"
    stats_dtypes_shapes: Stats = {
        "rows_moved": (np.float64, []),
        "variance_clusters": (np.int64, []),
        "warning": (pm.stats.convergence.SamplerWarning, None),
    }

    @classmethod
    def candidates(cls, model: pm.Model) -> list[Variable]:
        return [rv for rvs in mixture_variables(model).values() for rv in rvs]

    def build(self, values: Values) -> None:
        self.require(self.candidates(self.model), "the variables of a dp_normal likelihood")
        chosen = {
            y: rvs
            for y, rvs in mixture_variables(self.model).items()
            if values.allowed.intersection(rvs)
        }
        values.allowed = {rv for rvs in chosen.values() for rv in rvs}
        found = [family_of(values, rv) for rv in chosen]
        self.noises = [f for f in found if isinstance(f, LatentNormal) and f.dp and f.dp.owned]
        self.truncation = Truncation(values)

    def update(self) -> dict[str, Any]:
        state, moved, clusters = self.values.state, [], 0
        for family in self.noises:
            assert family.dp is not None
            family.dp.owned, mixture, rows = False, family.dp.mixture, family.rows
            family.enter()  # which now only draws the rows' atoms
            for _ in range(SCANS):
                moved.append(damien_walker(state, mixture, rows.standard, rows.labels))
                update_atoms(state, mixture, rows)
                update_base(state, mixture)
                rebreak(state, mixture, rows.labels)
            clusters += int(np.count_nonzero(mixture.counts))
        warning = None if self.tune else self.truncation.check(self._lengths[1])
        return {"rows_moved": np.mean(moved), "variance_clusters": clusters, "warning": warning}
