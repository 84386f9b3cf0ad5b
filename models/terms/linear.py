"""A linear term, with coefficients in the data's units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable
from scipy.stats import mode

from bnpreg.models.blocks import block
from bnpreg.models.constants import as_data, evaluate, is_random, resolve, shared, units
from bnpreg.models.data.far_values import refuse_far_values
from bnpreg.models.limits import check_coefficients
from bnpreg.models.parameters import Parameter, coordinate, parameter

WIDTH = 2.5  # the outcome's sds that a unit step along any principal axis of x may move it
COLLINEAR = 1e-10  # the least eigenvalue of the columns' correlations that is not rounding error


class LinearCombination(SymbolicOp):
    """(x - centre) @ coefficients."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        x, centre, coefficients = inputs
        return [(x - centre) @ coefficients]


def _root(name: str, x: np.ndarray, restraint: float) -> np.ndarray:
    """The Cholesky factor of the inverse of X'X / n + restraint D'HD, for centred columns.

    D has the indicators among them, and the diagonal H has the rows' leverages in those.
    """
    if constant := np.flatnonzero(np.ptp(x, axis=0) == 0).tolist():
        raise ValueError(f"Columns {constant} of x are constant; remove them from {name}.")
    sd = x.std(0)
    standard = (x - x.mean(0)) / sd
    sizes, axes = np.linalg.eigh(standard.T @ standard / len(x))
    if sizes[0] < COLLINEAR:
        columns = np.flatnonzero(np.abs(axes[:, 0]) > 1e-4).tolist()
        raise ValueError(f"Columns {columns} of x are collinear; remove one of them from {name}.")
    axes = axes / np.sqrt(sizes)
    if restraint:
        tied = mode(x).count >= len(x) / 2
        leverages = (np.linalg.qr(standard[:, tied]).Q ** 2).sum(1)
        D = standard[:, tied] @ axes[tied]
        root = np.linalg.cholesky(np.eye(len(axes)) + restraint * D.T * leverages @ D)
        axes = np.linalg.solve(root, axes.T).T
    upper = np.linalg.qr(axes.T, mode="r")
    return upper.T * np.sign(upper.diagonal()) / sd[:, None]


@block
def linear(
    name: str,
    x: Any,
    *,
    coefficients: Parameter = None,
    scale: float | None = None,
    contrast_sd: float = np.inf,
    labels: Sequence[str] | None = None,
    far_values: str = "error",
) -> TensorVariable:
    """A linear function of the columns of `x`, which is zero at their training means.

    The default prior of the `coefficients` is Zellner's, which no recoding of the columns
    changes. `scale` is the outcome's spread, which sets its width. That prior is wider the
    rarer a level is, and `contrast_sd` limits it there. `labels` name the columns.
    """
    x = as_data(f"{name}_x", x, ndim=(1, 2))
    x = x[:, None] if x.ndim == 1 else x
    if is_random(x):
        raise ValueError(f"x of {name} must be data, and this depends on a variable.")
    if not contrast_sd > 0:
        raise ValueError(f"contrast_sd={contrast_sd} of {name} must be a positive number.")
    values = evaluate(x)
    check_coefficients(values.shape[1], name, "Use fewer covariates or levels.")
    refuse_far_values("x", values, far_values)
    centre = resolve(f"{name}_centre", lambda: values.mean(0))
    if labels is not None and len(labels) != len(centre):
        raise ValueError(
            f"{name} has {len(labels)} labels for {len(centre)} columns. Give one each."
        )
    dim = coordinate(f"{name}_column", len(centre) if labels is None else list(labels))

    def default() -> TensorVariable:
        restraint = (WIDTH * (scale or 1.0) / contrast_sd) ** 2
        root = shared(WIDTH * resolve(f"{name}_root", lambda: _root(name, values, restraint)))
        return pm.MvNormal.dist(shared(0 * centre), chol=units(0.0, scale)[1] * root)

    slopes = parameter(f"{name}_coefficients", coefficients, default, (dim,), positive=False)
    term = LinearCombination()(x, shared(centre), slopes)
    numbered = [name] if len(centre) == 1 else [f"{name}[{j}]" for j in range(len(centre))]
    term.tag.labels = numbered if labels is None else list(map(str, labels))
    return term
