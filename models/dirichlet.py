"""Truncated stick-breaking.

The state is each stick's -log(1 - v), which is Exponential(concentration) when v is
Beta(1, concentration). Weights far below the smallest float then keep a finite log.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Discrete
from pytensor.tensor import TensorVariable

from bnpreg.models.distributions import BlockRV, random
from bnpreg.models.limits import MOST_ATOMS
from bnpreg.models.parameters import Parameter, coordinate, ours, parameter


def log_weights(sticks: Any, xp: Any = pt) -> Any:
    """The atoms' log weights from the sticks on the last axis; `xp` is pytensor or numpy."""
    zero = xp.zeros_like(sticks.sum(-1, keepdims=True))
    before = xp.concatenate([zero, xp.cumsum(sticks, axis=-1)], axis=-1)
    return xp.concatenate([xp.log(-xp.expm1(-sticks)), zero], axis=-1) - before


def flat(sticks: TensorVariable) -> TensorVariable:
    """A vector parameter without the leading unit axes that broadcasting gave it."""
    return sticks.dimshuffle(sticks.ndim - 1)


def draw_labels(rng: Any, size: tuple, sticks: TensorVariable) -> tuple[Any, TensorVariable]:
    rng, depth = random("exponential", rng, size)
    return rng, (depth[..., None] > pt.cumsum(sticks, axis=-1)).sum(-1)


class StickLabelsRV(BlockRV):
    name = "stick_labels"
    extended_signature = "[rng],[size],(k)->[rng],()"
    _print_name = ("StickLabels", "\\operatorname{StickLabels}")

    @classmethod
    def draw(cls, rng: Any, size: tuple, *parameters: Any) -> tuple[Any, TensorVariable]:
        return draw_labels(rng, size, *parameters)


class StickLabels(Discrete):
    """Which atom each group takes, given the sticks."""

    rv_type = StickLabelsRV
    rv_op = StickLabelsRV.rv_op

    @classmethod
    def dist(cls, sticks: TensorVariable, **kwargs: Any) -> TensorVariable:
        return super().dist([sticks], **kwargs)

    def support_point(rv: Any, *arguments: Any) -> TensorVariable:
        return pt.zeros_like(rv)

    def logp(value: Any, sticks: Any) -> TensorVariable:
        inside = pt.clip(value, 0, sticks.shape[-1])
        return pt.where(pt.eq(value, inside), log_weights(flat(sticks))[inside], -np.inf)


def stick_breaking(
    name: str, atoms: int, concentration: Parameter, mean: float
) -> tuple[TensorVariable, str]:
    """Add a concentration of this prior `mean`, and sticks. Return those and the atoms' dim."""
    if not isinstance(atoms, int | np.integer) or atoms < 2:
        raise ValueError(f"{name} has atoms={atoms!r}; a DP needs a whole number, 2 or more.")
    if atoms > MOST_ATOMS:
        raise ValueError(f"{name} has atoms={atoms:,}, and the limit is {MOST_ATOMS:,}. Lower it.")
    alpha = parameter(f"{name}_concentration", concentration, lambda: pm.Gamma.dist(2, 2 / mean))
    sticks = pm.Exponential(f"{name}_sticks", alpha, dims=coordinate(f"{name}_stick", atoms - 1))
    return ours(sticks), coordinate(f"{name}_atom", atoms)


def mixture_variance(sticks: Any, variances: Any, locations: Any) -> TensorVariable:
    weights = pt.exp(log_weights(pt.as_tensor(sticks)))
    return (weights * (variances + (locations - (weights * locations).sum()) ** 2)).sum()
