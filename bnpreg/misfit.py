"""Whether a fit's expected outcomes have the data's mean, which noise of the wrong shape misses."""

import warnings

import numpy as np
import pymc as pm
import xarray as xr

from bnpreg.evaluation import whole
from bnpreg.models.families.outcomes import ContinuousRV, VectorRV
from bnpreg.models.graph import made_by
from bnpreg.provenance import thinned
from bnpreg.structure import latent_of
from bnpreg.views import View

ROWS, DRAWS = 2_000, 40
CHANCE = 3.5  # standard errors
IMMATERIAL = 0.03  # of the outcome's sd


class MisfitWarning(UserWarning):
    """The fitted means miss the data's."""


def _advice(view: View) -> str | None:
    """Why this likelihood's means may miss, and the mend. Least squares cannot miss."""
    if made_by(view.rv, pm.NegativeBinomial) and view.rv.ndim == 1:
        return (
            "A negative binomial suits the outcome badly. If that is an amount and mostly zero, "
            "try regression with outcome='continuous', which gives zero a probability."
        )
    z = latent_of(view.rv)
    if z is None or len(view.levels):
        return None
    mend = "noise='dp_skew', or transform=None with noise='normal'"
    if type(view.rv.owner.op) in (ContinuousRV, VectorRV):
        if not (z.variances.owner or z.log_variance.ndim):
            return None
        mend = "noise='normal'" + ", noise='dp_skew' or transform='learn'" * (view.rv.ndim == 1)
    elif view.discrete:
        mend = "noise='dp_skew' or outcome='negative_binomial'"
    return f"The noise has the wrong shape, as symmetric noise has on a skewed outcome. Try {mend}."


def check_means(view: View, posterior: xr.Dataset) -> None:
    if (advice := _advice(view)) is None:
        return
    table = view.table.iloc[np.sort(np.random.default_rng(0).permutation(len(view.table))[:ROWS])]
    [expected] = whole(view, thinned(posterior, DRAWS), table, ["expected"])
    y = view.outcome(table).reshape(len(table), -1)
    expected = expected.reshape(-1, *y.shape)
    errors = y - expected.mean(0)
    poisson = expected.mean((0, 1)) * made_by(view.rv, pm.NegativeBinomial)  # its least variance
    chance = np.sqrt(
        np.maximum(errors.var(0), poisson) / len(y) + expected.mean(1).var(0) / len(expected)
    )
    least = np.maximum(CHANCE * chance, IMMATERIAL * y.std(0))
    for j in np.flatnonzero(~(np.abs(errors.mean(0)) <= least)).tolist():
        warnings.warn(
            f"The fitted means of {view.responses[j]!r} average {expected[..., j].mean():.4g}, and "
            f"the data {y[:, j].mean():.4g}. {advice}",
            MisfitWarning,
            stacklevel=3,
        )
