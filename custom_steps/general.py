"""Steps for our variables where no working likelihood reaches them."""

from typing import Any

import numpy as np

from bnpreg.custom_steps.engine.step import Stats, Step, compiled_logp
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.mixture import log_weights, rebreak
from bnpreg.custom_steps.terms.dp_effects import dp_effects
from bnpreg.custom_steps.terms.mirror import mirrors
from bnpreg.models.dirichlet import StickLabels
from bnpreg.models.graph import made_by, parameters
from bnpreg.models.terms.effects import AtomOf

ROUNDS = 2


class LabelMetropolis(Step):
    """Proposes each group's label from the DP's weights, and accepts on the model's logp.

    Where only the effects read the atoms, it also reorders them and redraws the sticks.
    """

    name = "label_metropolis"
    stats_dtypes_shapes: Stats = {"label_accept": (np.float64, [])}

    def build(self, values: Values) -> None:
        self.blocks = []
        for rv in self.model.free_RVs:
            if rv in values.allowed and made_by(rv, StickLabels):
                effect = next(
                    (
                        n.outputs[0]
                        for n in values.graph.users(rv)
                        if n and isinstance(n.op, AtomOf)
                    ),
                    None,
                )
                mixture = None if effect is None else dp_effects(values, effect, True)[0]
                self.blocks.append((rv, values.array(rv), values.array(parameters(rv)[0]), mixture))
                values.own(rv)
                self.logp = compiled_logp(values)

    def update(self) -> dict[str, Any]:
        rng, accepted = self.values.rng, []
        for rv, labels, sticks, mixture in self.blocks:
            point = self.values.store() | {self.model.rvs_to_values[rv].name: labels}
            current, weights = float(self.logp(point)[0]), log_weights(sticks)
            proposals = np.searchsorted(
                np.cumsum(sticks), rng.exponential(size=ROUNDS * len(labels))
            )
            for turn, new in enumerate(proposals):
                group = turn % len(labels)
                if (old := labels[group]) != new:
                    labels[group] = new
                    proposed = float(self.logp(point)[0])
                    accepted.append(
                        proposed - current + weights[old] - weights[new] > -rng.exponential()
                    )
                    labels[group], current = (new, proposed) if accepted[-1] else (old, current)
            if mixture:
                mixture.counts[:] = np.bincount(labels, minlength=len(mixture.counts))
                rebreak(self.values.state, mixture, labels)
        return {"label_accept": np.mean(accepted or [1.0])}


class MirrorMetropolis(Step):
    """Flips each index together with the splines and variance functions of it."""

    name = "mirror_metropolis"
    uses_blas = False
    default_tune_steps = 0
    stats_dtypes_shapes: Stats = {"mirrored": (np.int64, [])}

    def build(self, values: Values) -> None:
        self.mirrors = mirrors(values)

    def update(self) -> dict[str, Any]:
        return {"mirrored": sum(mirror() for mirror in self.mirrors)}
