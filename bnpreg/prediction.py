"""Predictions and predictive scores for the rows of a table."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import logsumexp

from bnpreg.evaluation import chunks
from bnpreg.joint_score import joint_score
from bnpreg.models.limits import check_memory
from bnpreg.sandwich import Sandwich
from bnpreg.views import View, opened


def row_labels(table: pd.DataFrame) -> pd.Index:
    return table.index.to_flat_index().rename("row")


def predict(
    model: pm.Model,
    idata: xr.DataTree,
    data: Any,
    *,
    draws: int | None = None,
    random_seed: Any = None,
    var_name: str | None = None,
) -> xr.Dataset:
    """Posterior draws for each row of `data`, over chain, draw, row and, if several, response.

    `expected` is the mean of y given the covariates and groups, and `predicted` a draw of y.
    Numeric ordinal classes keep their values, other classes count from 0, and each has a
    `probability`. `log_density` comes
    when `data` has the outcome. An unseen group gets a new effect in each draw. `draws` thins
    the posterior to about that many.
    """
    view, posterior = opened(model, idata, draws, var_name)
    table = view.read(data)
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], "row": row_labels(table)}
    last: dict[str, Any] = {"response": list(view.responses)} if view.rv.ndim > 1 else {}
    extra = {"expected": last, "predicted": last}
    if view.levels:
        extra["probability"] = {"class": list(view.levels)}
    if view.has_outcome(table):
        extra["log_density"] = {}

    lead = posterior.sizes["chain"], posterior.sizes["draw"], len(table)
    shapes = {name: lead + tuple(map(len, dims.values())) for name, dims in extra.items()}
    check_memory(
        sum(np.prod(shape, dtype=float) for shape in shapes.values()),
        f"Predicting {len(table):,} rows",
        "Lower draws, or use predict_summary or lpds, which work in chunks.",
    )
    whole = view.discrete and not (view.class_values % 1).any()
    arrays = {
        n: np.empty(s, int if whole and n == "predicted" else float) for n, s in shapes.items()
    }
    sandwich = Sandwich(view, posterior)
    for rows, (expected, *rest) in chunks(view, posterior, table, list(arrays), random_seed):
        values = [sandwich.of_outcome(expected), *rest]
        for array, value in zip(arrays.values(), values, strict=True):
            array[:, :, rows] = value
    return xr.Dataset(
        {n: xr.DataArray(arrays[n], coords | dims, [*coords, *dims]) for n, dims in extra.items()}
    )


def pointwise_scores(view: View, posterior: xr.Dataset, table: pd.DataFrame) -> np.ndarray:
    """Each row's log predictive density."""
    scores, draws = np.empty(len(table)), posterior.sizes["chain"] * posterior.sizes["draw"]
    for rows, [log_density] in chunks(view, posterior, table, ["log_density"]):
        scores[rows] = logsumexp(log_density, axis=(0, 1)) - np.log(draws)
    if (impossible := np.isneginf(scores)).any():
        warnings.warn(
            f"{impossible.sum():,} rows have an outcome that the model rules out, such as "
            f"{view.outcome(table)[impossible][0]} in {', '.join(view.responses)}, so the score is "
            "-inf. It lies beyond a spike at the end of the training range, or outside the "
            "transform's domain. Correct those rows, or fit with some like them.",
            stacklevel=3,
        )
    return scores


def lpds(
    model: pm.Model,
    idata: xr.DataTree,
    data: Any,
    *,
    joint: bool = False,
    var_name: str | None = None,
) -> float:
    """The log predictive density score of `data`: summed over rows, or the paper's `joint` one."""
    view, posterior = opened(model, idata, var_name=var_name)
    table = view.read(data)
    if not view.has_outcome(table):
        raise ValueError(f"A score needs the outcome: add {view.outcome_columns} to the data.")
    if joint and len(table):
        return joint_score(view, posterior, table)
    return float(pointwise_scores(view, posterior, table) @ view.weights(table))
