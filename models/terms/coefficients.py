"""Li and Villani's prior on the coefficients B."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pytensor.tensor import TensorVariable

from bnpreg.models.constants import resolve, shared
from bnpreg.models.distributions import BlockRV, half_log_det, random
from bnpreg.models.parameters import Parameter, parameter

COMPONENTS = ("linear", "surface", "additive")
SHRINKAGE_SD = 3  # of its log, for a part that may shrink away
GRAM_RIDGE = 1e-9  # relative to the diagonal; keeps X'X invertible when columns coincide


def prior_precision(gram: Any, component: Any, uses_gram: Any, xp: Any = pt) -> Any:
    """The block-diagonal P: X'X for the components that use it, and I for the others."""
    eye, block = xp.eye(gram.shape[0]), abs(component[:, None] - component) < 1
    return xp.where(uses_gram[component][:, None], block * gram * (1 + GRAM_RIDGE * eye), eye)


def shrinkages(
    name: str, given: Sequence[Parameter], sizes: Sequence[int], uses_gram: Any, rows: int, dim: str
) -> list[TensorVariable]:
    """A shrinkage for each component and response.

    The linear part must stay nearly free: if it could shrink away, knots would stand in for it.
    """
    medians = resolve(f"{name}_shrinkage_medians", lambda: np.where(uses_gram, rows, [300, 1, 1]))
    priors = [
        partial(pm.LogNormal.dist, shared(np.log(m)), sd)
        for m, sd in zip(medians, (0.5, SHRINKAGE_SD, SHRINKAGE_SD), strict=True)
    ]
    return [
        parameter(f"{name}_{part}_shrinkage", own if size else 1.0, prior, (dim,))
        for part, own, size, prior in zip(COMPONENTS, given, sizes, priors, strict=True)
    ]


def _coefficient_sd(component: Any, *shrinkages: Any) -> TensorVariable:
    return pt.sqrt(pt.stack(shrinkages))[component]


class CoefficientsRV(BlockRV):
    name = "coefficients"
    extended_signature = "[rng],[size],(q,d),(d,d),(q,q),(q),(d),(d),(d)->[rng],(q,d)"
    _print_name = ("Coefficients", "\\operatorname{Coefficients}")

    @classmethod
    def draw(cls, rng: Any, size: tuple, *parameters: Any) -> tuple[Any, TensorVariable]:
        mean, covariance, precision, *scaling = parameters
        rng, noise = random("normal", rng, (*size, *mean.shape))
        rows = pt.linalg.solve_triangular(pt.linalg.cholesky(precision).T, noise, lower=False)
        return rng, mean + rows @ pt.linalg.cholesky(covariance).T * _coefficient_sd(*scaling)


class Coefficients(Continuous):
    """vec B_i ~ N(vec mean_i, L_i^(1/2) Sigma L_i^(1/2) kron inv(P_i)), L_i = diag(shrinkage_i)."""

    rv_type = CoefficientsRV
    rv_op = CoefficientsRV.rv_op

    @classmethod
    def dist(cls, *parameters: Any, **kwargs: Any) -> TensorVariable:
        return super().dist(list(parameters), **kwargs)

    def support_point(rv: Any, *parameters: Any) -> TensorVariable:
        return pt.full_like(rv, parameters[-7])

    def logp(value: Any, mean: Any, covariance: Any, precision: Any, *scaling: Any) -> Any:
        (q, d), sd = mean.shape, _coefficient_sd(*scaling)
        row_root, root = pt.linalg.cholesky(precision), pt.linalg.cholesky(covariance)
        white = pt.linalg.solve_triangular(root, ((value - mean) / sd).T @ row_root, lower=True)
        log_det = d * half_log_det(row_root) - q * half_log_det(root) - pt.log(sd).sum()
        return log_det - (white**2).sum() / 2 - q * d / 2 * np.log(2 * np.pi)
