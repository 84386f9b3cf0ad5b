"""The distribution G of groups' effects, as a mixture of normals with one covariance."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.tensor import TensorVariable

from bnpreg.models.dirichlet import draw_labels, flat, log_weights
from bnpreg.models.distributions import BlockRV, half_log_det, random


class Population(NamedTuple):
    """An effect is an atom, plus `root` times a standard normal vector."""

    log_weights: Any
    atoms: Any  # atoms by columns: the intercept, and then any slopes
    root: Any

    def mean(self) -> TensorVariable:
        return (pt.exp(self.log_weights)[:, None] * self.atoms).sum(0)

    def covariance(self) -> TensorVariable:
        gaps = (self.atoms - self.mean()) * pt.exp(self.log_weights / 2)[:, None]
        spread = pt.concatenate([gaps, self.root.T])
        return (spread[:, :, None] * spread[:, None]).sum(0)


class Prior(NamedTuple):
    """G in the terms of its prior, under which an effect has mean zero and covariance L L'.

    The share `within` of that lies around an atom. L describes the intercept at `centre`, and
    the atoms are standard normal. Normal effects have one atom at zero, and the share 1.
    """

    sd: Any
    partials: Any  # partial correlations, moved to (0, 1), row by row below the diagonal
    centre: Any
    within: Any
    sticks: Any
    atoms: Any

    def _factor(self) -> TensorVariable:
        if self.centre.type.shape[-1] == 1:
            return self.sd.reshape((1, 1))
        order = pt.arange(self.centre.shape[-1])
        row, below = order[:, None], order[:, None] > order
        partials = (2 * flat(self.partials)[below * (row * (row - 1) // 2 + order)] - 1) * below
        spent = pt.log1p(-(partials**2)) / 2
        left = pt.exp(pt.cumsum(spent, axis=1) - spent)
        return flat(self.sd)[:, None] * (partials + pt.eq(row, order)) * left

    def _shifted(self, effects: Any, sign: float) -> TensorVariable:
        """Effects whose intercept has moved from zero to `centre`, or back."""
        centre = flat(self.centre)
        first = pt.eq(pt.arange(centre.shape[0]), 0)
        return effects + sign * first * (effects * centre).sum(-1, keepdims=True)

    def _atoms(self) -> TensorVariable:
        atoms = self.atoms.reshape((self.sticks.shape[-1] + 1, self.centre.shape[-1]))
        return pt.sqrt(1 - self.within.squeeze()) * atoms

    def population(self) -> Population:
        root = self._shifted(self._factor().T, -1).T
        atoms = (self._atoms()[:, None] * root).sum(-1)
        weights = log_weights(flat(self.sticks))
        return Population(weights, atoms, pt.sqrt(self.within.squeeze()) * root)

    def logp(self, effects: Any) -> TensorVariable:
        """Of groups by columns, with their labels summed out."""
        factor, within, columns = self._factor(), self.within.squeeze(), effects.shape[-1]
        white = pt.linalg.solve_triangular(factor, self._shifted(effects, 1).T, lower=True).T
        squares = ((white[:, None] - self._atoms()) ** 2).sum(-1)
        mixed = pt.logsumexp(log_weights(flat(self.sticks)) - squares / (2 * within), axis=-1)
        return mixed - columns / 2 * pt.log(2 * np.pi * within) - half_log_det(factor)


class GroupVectorRV(BlockRV):
    """Each group's intercept and slopes. The parameters are a `Prior`."""

    name = "group_effects"
    extended_signature = "[rng],[size],(q),(c),(q),(),(s),(k,q)->[rng],(q)"
    _print_name = ("GroupEffects", "\\operatorname{GroupEffects}")

    @classmethod
    def draw(cls, rng: Any, size: tuple, *parameters: Any) -> tuple[Any, TensorVariable]:
        prior = Prior(*parameters)
        _, atoms, root = prior.population()
        rng, labels = draw_labels(rng, size, flat(prior.sticks))
        rng, noise = random("normal", rng, (*size, prior.centre.shape[-1]))
        effects = atoms[labels] + (noise[..., None, :] * root).sum(-1)
        return rng, effects if cls.ndim_supp else effects[..., 0]


class GroupScalarRV(GroupVectorRV):
    """Each group's intercept alone."""

    extended_signature = "[rng],[size],(),(c),(q),(),(s),(k)->[rng],()"


@_logprob.register(GroupVectorRV)
def _effects_logp(op: GroupVectorRV, values: Any, *inputs: Any, **kwargs: Any) -> TensorVariable:
    return Prior(*inputs[2:]).logp(values[0] if op.ndim_supp else values[0][:, None])


@_support_point.register(GroupVectorRV)
def _effects_support_point(op: GroupVectorRV, rv: Any, *inputs: Any) -> TensorVariable:
    return pt.zeros_like(rv)
