"""How the expected outcome depends on each covariate, on the data's scale.

That is a probability for a binary outcome, and the mean class for an ordinal one.
The mean of a "count" outcome under DP noise is slow to evaluate: there, lower `rows` and `draws`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bnpreg.evaluation import chunks, whole
from bnpreg.intervals import PROB, interval
from bnpreg.models.data.columns import plain_label
from bnpreg.models.data.schema import Covariate
from bnpreg.models.limits import check_count
from bnpreg.models.scaling import bulk
from bnpreg.sandwich import Sandwich
from bnpreg.views import View, opened

STEP = 1e-3  # of a central difference, in the covariate's sds
TAIL = 0.01  # of a covariate's values, left out at each end of a grid


def chosen_covariates(view: View, names: Any) -> list[Covariate]:
    """The covariates with this name or these names; all of them for None."""
    view.require_other_rows()
    if not view.covariates:
        raise ValueError("This model has no covariates. summary describes its groups and noise.")
    known = {covariate.name: covariate for covariate in view.covariates}
    names = known if names is None else names if pd.api.types.is_list_like(names) else [names]
    names = list(dict.fromkeys(map(str, names)))
    if not names or not set(names) <= set(known):
        raise ValueError(f"covariates={names} must name some of the model's: {list(known)}.")
    return [known[name] for name in names]


def values_of(view: View, covariate: Covariate, points: int) -> list[Any]:
    """A covariate's levels, its few distinct values, or an even grid over the bulk of them."""
    if covariate.kind != "numeric":
        return list(covariate.levels or (False, True))
    column = view.table[covariate.name].to_numpy()
    if len(distinct := np.unique(column)) <= check_count("points", points, 2):
        return distinct.tolist()
    low, high = np.quantile(column, [TAIL, 1 - TAIL])
    if low == high:
        low, high = distinct[[0, -1]]
    grid = np.linspace(low, high, points)
    return (grid if column.dtype.kind == "f" else np.unique(grid.round().astype(int))).tolist()


def expected(view: View, posterior: xr.Dataset, table: pd.DataFrame) -> np.ndarray:
    """E[y] as chain by draw by row by response."""
    [values] = whole(view, posterior, table, ["expected"])
    return values.reshape(*values.shape[:3], -1)


def _rough(view: View, posterior: xr.Dataset, table: pd.DataFrame) -> np.ndarray:
    """Each row's E[y], from a few draws and over all responses."""
    fitted = expected(view, posterior.isel(draw=[0, -1]), table).mean((0, 1))
    return (fitted / (view.outcome(view.table).std(0) if fitted.shape[1] > 1 else 1)).sum(-1)


class Sample(NamedTuple):
    """Rows of the training table, and the share of it that each stands for."""

    rows: np.ndarray
    shares: np.ndarray


def _stratified(scores: np.ndarray, most: int, weights: np.ndarray) -> Sample:
    """At most this many rows, whose weighted scores average as all the rows' do.

    Strata follow the sorted scores, and narrow as those grow, so a huge row stands for itself.
    """
    total, order = len(scores), np.argsort(scores)
    if total <= check_count("rows", most, 1):
        return Sample(np.arange(total), weights / weights.sum())
    distances = np.abs(scores[order] - np.median(scores))
    sizes = 1 + distances / (distances.mean() or 1.0)
    stratum = ((sizes.cumsum() - sizes / 2) * most / sizes.sum()).astype(int)
    strata = np.split(order, np.flatnonzero(np.diff(stratum)) + 1)
    strata = [own for own in strata if weights[own].any()]
    gaps = (scores[own] - np.average(scores[own], weights=weights[own]) for own in strata)
    rows = [own[np.abs(gap).argmin()] for own, gap in zip(strata, gaps, strict=True)]
    return Sample(np.array(rows), np.array([weights[own].sum() for own in strata]) / weights.sum())


def _averages(
    view: View, posterior: xr.Dataset, sample: Sample, name: str, values: Sequence[Any]
) -> np.ndarray:
    """The rows' mean E[y] with a column set to each value: chain by draw by value by response."""
    table = view.table.iloc[sample.rows]
    which, rows = np.divmod(np.arange(len(values) * len(table)), len(table))
    column = np.concatenate([np.broadcast_to(np.array(v, object), len(table)) for v in values])
    copies = view.assigned(table.iloc[rows], name, column)
    shape = posterior.sizes["chain"], posterior.sizes["draw"], len(values)
    totals = np.zeros((*shape, len(view.responses)))
    for chunk, [results] in chunks(view, posterior, copies, ["expected"]):
        present, starts = np.unique(which[chunk], return_index=True)
        weighted = results.reshape(*results.shape[:3], -1) * sample.shares[rows[chunk], None]
        totals[:, :, present] += np.add.reduceat(weighted, starts, axis=2)
    return totals


def _tidy(view: View, draws: np.ndarray, prob: float, **keys: Sequence[Any]) -> pd.DataFrame:
    """Summarise chain by draw by item by response, with `keys` describing the items."""
    items = pd.DataFrame({name: pd.Series(key, dtype=object) for name, key in keys.items()})
    responses = pd.DataFrame({"response": view.responses})
    table = items.merge(responses, how="cross").join(interval(draws, prob))
    return table.assign(event=str(view.levels[1])) if list(view.class_values) == [0, 1] else table


def partial_dependence(
    model: pm.Model,
    idata: xr.DataTree,
    covariates: Any = None,
    *,
    points: int = 20,
    rows: int = 200,
    draws: int = 200,
    prob: float = PROB,
    var_name: str | None = None,
) -> pd.DataFrame:
    """The expected outcome with one covariate set to each value, averaged over training rows.

    A numeric covariate takes `points` values from its 1st to its 99th percentile. At most `rows`
    rows and about `draws` draws are used; the interval does not include the error of leaving rows
    out. The columns are covariate, value, response, mean, lower and upper.
    """
    (view, posterior), parts = opened(model, idata, draws, var_name), []
    sandwich = Sandwich(view, posterior)
    for covariate in chosen_covariates(view, covariates):
        name, values = covariate.name, values_of(view, covariate, points)
        middle = view.assigned(view.table, name, values[len(values) // 2])
        sample = _stratified(_rough(view, posterior, middle), rows, view.weights(view.table))
        curve = _averages(view, posterior, sample, name, values)
        parts.append(
            _tidy(
                view, sandwich.of_outcome(curve), prob, covariate=[name] * len(values), value=values
            )
        )
    return pd.concat(parts, ignore_index=True)


def marginal_effects(
    model: pm.Model,
    idata: xr.DataTree,
    covariates: Any = None,
    *,
    rows: int = 2_000,
    draws: int = 400,
    prob: float = PROB,
    var_name: str | None = None,
) -> pd.DataFrame:
    """Each covariate's effect on the expected outcome, averaged over at most `rows` training rows.

    A numeric covariate has its slope, per unit. One with categories or just two values has the
    difference of each from the first. The columns are covariate, contrast, response, mean, lower
    and upper and, for a binary outcome, the event whose probability they describe.
    """
    (view, posterior), parts = opened(model, idata, draws, var_name), []
    sandwich = Sandwich(view, posterior)
    for covariate in chosen_covariates(view, covariates):
        name, column = covariate.name, view.table[covariate.name]
        if covariate.kind == "numeric" and column.nunique() > 2:
            # A hand-written model's integers can move by no less than one.
            step = STEP * bulk(column.to_numpy())[1] if column.dtype.kind == "f" else 2.0
            contrasts = ["slope"]
            settings = [column.to_numpy() - step / 2, column.to_numpy() + step / 2]
        else:
            levels = values_of(view, covariate, 2)
            first, *others = map(plain_label, levels)
            step, contrasts = 1.0, [f"{level} - {first}" for level in others]
            settings = [np.full(len(column), level, object) for level in levels]
        before, after = (
            _rough(view, posterior, view.assigned(view.table, name, s)) for s in settings[:2]
        )
        sample = _stratified(after - before, rows, view.weights(view.table))
        means = _averages(view, posterior, sample, name, [s[sample.rows] for s in settings])
        effects, names = (means[:, :, 1:] - means[:, :, :1]) / step, [name] * len(contrasts)
        parts.append(_tidy(view, sandwich(effects), prob, covariate=names, contrast=contrasts))
    return pd.concat(parts, ignore_index=True)


def variable_importance(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    rows: int = 2_000,
    draws: int = 200,
    prob: float = PROB,
    var_name: str | None = None,
) -> pd.DataFrame:
    """How far the expected outcome moves when one covariate is shuffled, largest first.

    It is the root of half the mean squared change over `rows` pairs of training rows (Jansen's
    total effect), in the outcome's units. For a linear term that is |slope| times the covariate's
    sd. The columns are covariate, response, mean, lower and upper.
    """
    view, posterior = opened(model, idata, draws, var_name)
    rng, total = np.random.default_rng(0), len(view.table)
    picks = np.resize(rng.permutation(total), max(check_count("rows", rows, 2), total))
    order, weights = rng.permutation(picks), view.weights(view.table)
    table, donors = view.table.iloc[picks], view.table.iloc[order]
    weights = weights[picks] * weights[order]
    names, sizes = [covariate.name for covariate in chosen_covariates(view, None)], []
    usual = (_rough if total > rows else expected)(view, posterior, table)
    for name in names:
        shuffled = view.assigned(table, name, donors[name])
        if total > rows:
            some, shares = _stratified(
                (_rough(view, posterior, shuffled) - usual) ** 2, rows, weights
            )
            before, after = (expected(view, posterior, t.iloc[some]) for t in (table, shuffled))
        else:
            shares, before, after = (
                weights / weights.sum(),
                usual,
                expected(view, posterior, shuffled),
            )
        sizes.append(np.sqrt(shares @ (after - before) ** 2 / 2))
    summary = _tidy(view, np.stack(sizes, 2), prob, covariate=names)
    return summary.sort_values(["response", "mean"], ascending=[True, False], ignore_index=True)
