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
    core = view.layers.core
    if made_by(core, pm.NegativeBinomial) and core.ndim == 1:
        return (
            "A negative binomial suits the outcome badly. If that is an amount and often zero, "
            "try outcome='continuous' with zeros=True."
        )
    z = latent_of(view.rv)
    if z is None or len(view.levels) or view.layers.record:  # whose outcomes have no known mean
        return None
    mend = "noise='dp_skew', or transform=None with noise='normal'"
    if type(core.owner.op) in (ContinuousRV, VectorRV):
        if not (z.variances.owner or z.log_variance.ndim):
            return None
        mend = "noise='normal'" + ", noise='dp_skew' or transform='learn'" * (view.rv.ndim == 1)
    elif view.discrete:
        mend = "noise='dp_skew' or outcome='negative_binomial'"
    return f"The noise has the wrong shape, as symmetric noise has on a skewed outcome. Try {mend}."


def check_means(view: View, posterior: xr.Dataset) -> None:
    if (advice := _advice(view)) is None:
        return
    rows = np.sort(np.random.default_rng(0).permutation(len(view.table))[:ROWS])
    table, shares = view.table.iloc[rows], view.weights(view.table)[rows]
    [expected] = whole(view, thinned(posterior, DRAWS), table, ["expected"])
    y, shares = view.outcome(table).reshape(len(table), -1), shares / shares.sum()
    expected = expected.reshape(-1, *y.shape)
    errors, means = y - expected.mean(0), shares @ expected
    poisson = means.mean(0) * made_by(view.layers.core, pm.NegativeBinomial)  # its least variance
    chance = np.sqrt(
        np.maximum(errors.var(0), poisson) * (shares @ shares) + means.var(0) / len(means)
    )
    least = np.maximum(CHANCE * chance, IMMATERIAL * y.std(0))
    for j in np.flatnonzero(~(np.abs(shares @ errors) <= least)).tolist():
        warnings.warn(
            f"The fitted means of {view.responses[j]!r} average {means[:, j].mean():.4g}, and "
            f"the data {shares @ y[:, j]:.4g}. {advice}",
            MisfitWarning,
            stacklevel=3,
        )
