"""PSIS leave-one-out cross-validation, a chunk of rows at a time."""

import warnings
from dataclasses import dataclass

import arviz_stats as azs
import numpy as np
import pymc as pm
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from bnpreg.evaluation import chunks
from bnpreg.models.constants import evaluate
from bnpreg.models.data.weights import copies, powers, score_terms
from bnpreg.models.spec import Regression
from bnpreg.pairing import CheckedRows, RowDigests
from bnpreg.provenance import posterior_of
from bnpreg.views import opened

# What leaving out costs a row with a high Pareto k, and all such rows, before that deserves a
# warning. Below 4, ArviZ itself calls a difference in elpd too small to matter.
ROW, TOTAL = 1.0, 4.0
FAINT = 1e-3  # a power that ArviZ can still smooth


@dataclass(kw_only=True, repr=False)
class LeaveOneOut(CheckedRows, ELPDDataLOO):
    """ArviZ's result, which `az.compare` refuses to set against one of other rows."""

    rows: RowDigests


def _relative_efficiency(posterior: xr.Dataset) -> float:
    """ArviZ's choice: the mean ESS per draw over everything in the posterior."""
    if posterior.sizes["chain"] == 1:
        return 1.0
    ess = np.hstack([v.values.ravel() for v in azs.ess(posterior, method="mean").values()])
    return float(np.nanmean(ess)) / (posterior.sizes["chain"] * posterior.sizes["draw"])


def loo(model: pm.Model, idata: xr.DataTree, *, var_name: str | None = None) -> ELPDDataLOO:
    """What `az.loo` gives after `pm.compute_log_likelihood`, ready for `az.compare`.

    A builder's model is scored in chunks, so its result has no `log_weights`, which are rows by
    draws. For a hand-written model with several likelihoods, `var_name` chooses one.
    """
    if not isinstance(model, Regression) or var_name not in (None, "y"):
        tree = xr.DataTree.from_dict({"posterior": posterior_of(model, idata)})
        names = None if var_name is None else [var_name]
        pm.compute_log_likelihood(tree, model=model, var_names=names, progressbar=False)
        result = azs.loo(tree, pointwise=True, var_name=var_name)
        observed = model.rvs_to_values[model[var_name] if var_name else model.observed_RVs[0]]
        return LeaveOneOut(**vars(result), rows=RowDigests.of(evaluate(observed)))

    view, posterior = opened(model, idata)
    efficiency, rows = _relative_efficiency(posterior), np.arange(len(view.table))
    elpd, pareto_k, p = (xr.DataArray(np.empty(len(rows)), {"row": rows}, name="y") for _ in "123")
    # Of a row that stands for several, one is left out. A survey's row is left out whole.
    weights = view.weights(view.table)
    left_out = powers(model.spec.schema, model.table) if view.surveyed else np.minimum(weights, 1)
    left_out = np.maximum(left_out, FAINT)
    for chunk, [values] in chunks(view, posterior, view.table, ["log_density"]):
        # A row that every draw predicts alike needs no weights, and ArviZ would refuse it.
        elpd[chunk], pareto_k[chunk], p[chunk] = values[0, 0], 0.0, 0.0
        varied = ~(np.ptp(values, axis=(0, 1)) <= 1e-15)  # A NaN must reach ArviZ, not pass as 0.
        if varied.any():
            at = rows[chunk][varied]
            log_likelihood = xr.DataArray(values[..., varied], dims=("chain", "draw", "row"))
            dims = ["chain", "draw"]
            smoothed = (log_likelihood * left_out[at]).azstats.psislw(dims, r_eff=efficiency)
            elpd[at], pareto_k[at], p[at] = log_likelihood.azstats.loo(
                sample_dims=dims, log_weights=smoothed[0], pareto_k=smoothed[1]
            )
    if (units := copies(model.spec.schema, model.table)) is not None:
        rows = np.arange(len(units))
        elpd, pareto_k, p = (own[units].assign_coords(row=rows) for own in (elpd, pareto_k, p))
    else:
        elpd, p = elpd.copy(data=score_terms(elpd.values, weights)), p * weights

    draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    good_k = min(1 - 1 / np.log10(draws), 0.7)
    doubtful = p.values[pareto_k > good_k]
    if (unreliable := len(doubtful)) and not (doubtful.max() < ROW and doubtful.sum() < TOTAL):
        warnings.warn(
            f"Pareto k is above {good_k:.2f} for {unreliable:,} of {len(rows):,} rows, so their "
            "scores are unreliable. Use cross_validate, which refits the model.",
            stacklevel=2,
        )
    total, se, parameters, _ = elpd.azstats.loo_summary(p)
    return LeaveOneOut(
        rows=RowDigests.of(view.outcome(view.table), model.table),
        elpd=total,
        se=se,
        p=parameters,
        n_samples=draws,
        n_data_points=len(rows),
        scale="log",
        warning=bool(unreliable),
        good_k=good_k,
        elpd_i=elpd,
        pareto_k=pareto_k,
    )
