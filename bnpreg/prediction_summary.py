"""Means and intervals of predictions, a chunk of rows at a time."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bnpreg.evaluation import chunks
from bnpreg.exceedance import chances_above, numbers, quantile_of
from bnpreg.extrapolation import extrapolated, in_new_group
from bnpreg.intervals import check_prob
from bnpreg.sandwich import Sandwich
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
    quantiles: Any = None,
    above: Any = None,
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

    `quantiles=[0.5]` adds `quantile[0.5]`, and `above=[5]` adds `above[5]`, the probability that y
    exceeds 5. Both come from the predictive CDF, and for a survival time give medians and curves.
    """
    check_prob(prob)
    shares, levels = numbers("quantiles", quantiles, 0, 1), numbers("above", above)
    view, posterior = opened(model, idata, draws, var_name)
    table = view.read(data)
    names = [*QUANTITIES, "probability"] if view.levels else QUANTITIES
    columns = [f"{quantity}_{statistic}" for quantity in QUANTITIES for statistic in STATISTICS]
    columns += [f"probability[{level}]" for level in view.levels]
    columns += [f"quantile[{share:.15g}]" for share in shares]
    columns += [f"above[{level:.15g}]" for level in levels]
    if view.levels:
        levels = (np.searchsorted(view.class_values, levels, "right") - 1.0).tolist()
    sandwich = Sandwich(view, posterior)

    summary = np.empty((len(table), len(view.responses) * len(columns)))
    for rows, (expected, predicted, *classes) in chunks(view, posterior, table, names, random_seed):
        parts = [
            *_statistics(sandwich.of_outcome(expected), prob),
            *_statistics(predicted, prob, view.discrete),
        ]
        parts += [share for probability in classes for share in probability.mean((0, 1)).T]
        own, shape = table.iloc[rows], (expected.shape[2], len(view.responses))
        parts += [quantile_of(view, posterior, own, predicted, share) for share in shares]
        for level in levels:
            parts.append(chances_above(view, posterior, own, np.full(shape, level)).mean((0, 1)))
        summary[rows] = np.stack([part.reshape(shape) for part in parts], -1).reshape(
            summary[rows].shape
        )
    flags = {"extrapolated": extrapolated(view, table), "new_group": in_new_group(view, table)}
    tables = [
        pd.DataFrame(part, table.index, columns).assign(**flags)
        for part in np.split(summary, len(view.responses), axis=1)
    ]
    return tables[0] if len(tables) == 1 else pd.concat(tables, axis=1, keys=view.responses)
