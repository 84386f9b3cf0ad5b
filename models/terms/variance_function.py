"""A smooth log variance that levels off outside the data."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from bnpreg.models.blocks import block
from bnpreg.models.bounds import bounded
from bnpreg.models.constants import as_data, evaluate, is_random, resolve, shared
from bnpreg.models.limits import check_count
from bnpreg.models.parameters import Parameter, coordinate, ours, parameter

ORDER = 6
SQUASH = 1.5  # makes u / sqrt(u^2 + SQUASH) nearly uniform on (-1, 1) for a standard normal u
# Column m holds the power coefficients of the Legendre polynomial of order m + 1, damped by
# its order. Each has mean zero under a uniform argument, which centres the log variance.
POLYNOMIALS = np.column_stack(
    [
        np.pad(np.polynomial.legendre.leg2poly(np.eye(m + 1)[m]), (0, ORDER - m))
        * np.sqrt(2 * m + 1)
        / m
        for m in range(1, ORDER + 1)
    ]
)


def squash(u: Any) -> Any:
    return u / (u**2 + SQUASH) ** 0.5


def basis(u: np.ndarray, orders: int = ORDER) -> np.ndarray:
    """Columns by orders by rows: the polynomials at each squashed column of u."""
    z = squash(u.T)
    powers = np.ones((len(z), ORDER + 1, len(u)))
    for power in range(ORDER):
        powers[:, power + 1] = powers[:, power] * z
    return POLYNOMIALS.T[:orders] @ powers


class LogVariance(SymbolicOp):
    """A sum over the columns of u of a centred polynomial in the squashed column."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        u, means, coefficients = inputs
        z, powers = squash(u), pt.dot(coefficients, pt.as_tensor(POLYNOMIALS.T)[: means.shape[1]])
        total = powers[:, ORDER]
        for power in reversed(range(ORDER)):
            total = total * z + powers[:, power]
        return [total.sum(1) - (means * coefficients).sum()]


def _robust_scaling(x: np.ndarray) -> np.ndarray:
    low, middle, high = np.quantile(x, [0.25, 0.5, 0.75], axis=0)
    return np.array([middle, np.maximum((high - low) / 1.349, x.std(0) / 4)])


@block
def variance_function(
    name: str, u: Any, *, orders: int = ORDER, sd: Parameter = None
) -> TensorVariable:
    """A log variance for the `log_variance` argument of `normal` and `dp_normal`.

    `u` is an index, a covariate, or a matrix of covariates whose effects add.
    Each has a polynomial of `orders` 1 to 6, and `sd` is the prior sd of the coefficients.
    """
    u = as_data(f"{name}_x", u, ndim=(1, 2))
    u = u[:, None] if u.ndim == 1 else u
    if check_count("orders", orders, 1) > ORDER:
        raise ValueError(f"{name} has orders={orders}, and the limit is {ORDER}. Lower it.")
    means = np.zeros((1, orders))
    if not is_random(u):
        middle, spread = resolve(f"{name}_scaling", lambda: _robust_scaling(evaluate(u)))
        if not spread.all():
            raise ValueError(f"A covariate of {name} is constant; remove it.")
        u = (u - shared(middle)) / shared(spread)
        means = resolve(f"{name}_means", lambda: basis(evaluate(u), orders).mean(-1))
    sd = parameter(f"{name}_sd", sd, lambda: pm.LogNormal.dist(np.log(0.3), 0.6))
    dims = coordinate(f"{name}_input", len(means)), coordinate(f"{name}_order", orders)
    coefficients = ours(pm.Normal(f"{name}_coefficients", 0, sd, dims=dims))
    return bounded(name, LogVariance()(u, shared(means), coefficients))
