"""Means and intervals of predictions, a chunk of rows at a time."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bnpreg.evaluation import chunks
from bnpreg.extrapolation import extrapolated, in_new_group
from bnpreg.intervals import check_prob
from bnpreg.views import opened

QUANTITIES = ("expected", "predicted")
STATISTICS = ("mean", "sd", "lower", "upper")


def _statistics(draws: np.ndarray, prob: float, discrete: bool = False) -> list[np.ndarray]:
    # The interval of a class or a count ends on values that it can take.
    method: Any = "inverted_cdf" if discrete else "linear"
    ends = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=(0, 1), method=method)
    return [draws.mean((0, 1)), draws.std((0, 1)), *ends]


def predict_summary(
    model: pm.Model,
    idata: xr.DataTree,
    data: Any,
    *,
    prob: float = 0.9,
    draws: int | None = None,
    random_seed: Any = None,
    var_name: str | None = None,
) -> pd.DataFrame:
    """A row of summaries of `predict`'s draws for each row of `data`, however many there are.

    The columns are `expected_mean`, `expected_sd`, `expected_lower`, `expected_upper`, and the
    same for `predicted`; the intervals are equal-tailed and hold `prob`. Binary and ordinal
    outcomes add `probability[label]` for each class. `extrapolated` marks a row beyond the training
    covariates, and `new_group` one with an unseen group. With several responses,
    `summary[response]` has those columns.
    """
    check_prob(prob)
    view, posterior = opened(model, idata, draws, var_name)
    table = view.read(data)
    names = [*QUANTITIES, "probability"] if view.levels else QUANTITIES
    columns = [f"{quantity}_{statistic}" for quantity in QUANTITIES for statistic in STATISTICS]
    columns += [f"probability[{level}]" for level in view.levels]

    summary = np.empty((len(table), len(view.responses) * len(columns)))
    for rows, (expected, predicted, *classes) in chunks(view, posterior, table, names, random_seed):
        parts = [
            *_statistics(expected, prob),
            *_statistics(predicted, prob, view.discrete),
        ]
        parts += [share for probability in classes for share in probability.mean((0, 1)).T]
        summary[rows] = np.stack(parts, -1).reshape(summary[rows].shape)
    flags = {"extrapolated": extrapolated(view, table), "new_group": in_new_group(view, table)}
    tables = [
        pd.DataFrame(part, table.index, columns).assign(**flags)
        for part in np.split(summary, len(view.responses), axis=1)
    ]
    return tables[0] if len(tables) == 1 else pd.concat(tables, axis=1, keys=view.responses)
