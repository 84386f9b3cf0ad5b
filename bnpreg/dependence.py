"""How the expected outcome depends on each covariate, on the data's scale.

That is a probability for a binary outcome, and the mean class, counted from 0, for an ordinal one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnpreg.evaluation import builder_model, chunks, posterior_of
from bnpreg.intervals import PROB, interval
from bnpreg.models.regression import Regression
from bnpreg.models.schema import Covariate
from bnpreg.models.spline import check_count

STEP = 1e-3  # of a central difference, in the covariate's sds
TAIL = 0.01  # of a covariate's values, left out at each end of a grid


def chosen_covariates(model: Regression, names: Any) -> list[Covariate]:
    """The covariates with this name or these names; all of them for None."""
    known = {covariate.name: covariate for covariate in model.spec.schema.covariates}
    names = known if names is None else names if pd.api.types.is_list_like(names) else [names]
    names = list(dict.fromkeys(map(str, names)))
    if not names or not set(names) <= set(known):
        raise ValueError(f"covariates={names} must name some of the model's: {list(known)}.")
    return [known[name] for name in names]


def values_of(model: Regression, covariate: Covariate, points: int) -> list[Any]:
    """A covariate's levels, its few distinct values, or an even grid over the bulk of them."""
    if covariate.kind != "numeric":
        return list(covariate.levels or (False, True))
    column = model.table[covariate.name].to_numpy()
    if len(distinct := np.unique(column)) <= check_count("points", points, 2):
        return distinct.tolist()
    low, high = np.quantile(column, [TAIL, 1 - TAIL])
    return np.linspace(*((low, high) if low < high else distinct[[0, -1]]), points).tolist()


def expected(model: Regression, posterior: xr.Dataset, table: pd.DataFrame) -> np.ndarray:
    """E[y] as chain by draw by row by response."""
    values = np.concatenate([v for _, [v] in chunks(model, posterior, table, ["expected"])], 2)
    return values.reshape(*values.shape[:3], -1)


def _sample(model: Regression, posterior: xr.Dataset, rows: int) -> pd.DataFrame:
    """Training rows evenly spread over the fitted values, so that a few average like them all."""
    table = model.table
    if len(table) <= check_count("rows", rows, 2):
        return table
    fitted = expected(model, posterior.isel(draw=[0, -1]), table).mean((0, 1))
    order = np.argsort((fitted / model.spec.constants["units"][1]).sum(-1))
    return table.iloc[order[((np.arange(rows) + 0.5) * len(table) / rows).astype(int)]]


def _averages(
    model: Regression, posterior: xr.Dataset, table: pd.DataFrame, name: str, values: Sequence[Any]
) -> np.ndarray:
    """The rows' mean E[y] with a column set to each value: chain by draw by value by response."""
    copies = table.iloc[np.tile(np.arange(len(table)), len(values))].copy()
    copies[name] = np.concatenate(
        [np.broadcast_to(np.array(v, object), len(table)) for v in values]
    )
    results = expected(model, posterior, copies.infer_objects())
    return results.reshape(*results.shape[:2], len(values), len(table), -1).mean(3)


def _tidy(model: Regression, draws: np.ndarray, prob: float, **keys: Sequence[Any]) -> pd.DataFrame:
    """Summarise chain by draw by item by response, with `keys` describing the items."""
    items = pd.DataFrame({name: pd.Series(key, dtype=object) for name, key in keys.items()})
    responses = pd.DataFrame({"response": model.spec.schema.responses})
    return items.merge(responses, how="cross").join(interval(draws, prob))


def partial_dependence(
    model: Regression,
    idata: xr.DataTree,
    covariates: Any = None,
    *,
    points: int = 20,
    rows: int = 100,
    draws: int = 200,
    prob: float = PROB,
) -> pd.DataFrame:
    """The expected outcome with one covariate set to each value, averaged over training rows.

    A numeric covariate takes `points` values from its 1st to its 99th percentile. At most `rows`
    rows and about `draws` draws are used; the interval does not include the error of leaving rows
    out. The columns are covariate, value, response, mean, lower and upper.
    """
    chosen = chosen_covariates(builder_model(model, "partial_dependence"), covariates)
    posterior = posterior_of(model, idata, draws)
    table, parts = _sample(model, posterior, rows), []
    for covariate in chosen:
        values = values_of(model, covariate, points)
        curve = _averages(model, posterior, table, covariate.name, values)
        names = [covariate.name] * len(values)
        parts.append(_tidy(model, curve, prob, covariate=names, value=values))
    return pd.concat(parts, ignore_index=True)


def marginal_effects(
    model: Regression,
    idata: xr.DataTree,
    covariates: Any = None,
    *,
    rows: int = 1_000,
    draws: int = 400,
    prob: float = PROB,
) -> pd.DataFrame:
    """Each covariate's effect on the expected outcome, averaged over at most `rows` training rows.

    A numeric covariate has its slope, per unit. A categorical or boolean one has the difference of
    each level from the first. The columns are covariate, contrast, response, mean, lower and upper.
    """
    chosen = chosen_covariates(builder_model(model, "marginal_effects"), covariates)
    posterior = posterior_of(model, idata, draws)
    table, parts = _sample(model, posterior, rows), []
    for covariate in chosen:
        name = covariate.name
        if covariate.kind == "numeric":
            column, step = table[name].to_numpy(), STEP * model.table[name].std()
            ends = _averages(model, posterior, table, name, [column - step, column + step])
            effects, contrasts = np.diff(ends, axis=2) / (2 * step), ["slope"]
        else:
            first, *others = levels = values_of(model, covariate, 2)
            means = _averages(model, posterior, table, name, levels)
            effects = means[:, :, 1:] - means[:, :, :1]
            contrasts = [f"{level} - {first}" for level in others]
        names = [name] * len(contrasts)
        parts.append(_tidy(model, effects, prob, covariate=names, contrast=contrasts))
    return pd.concat(parts, ignore_index=True)


def variable_importance(
    model: Regression,
    idata: xr.DataTree,
    *,
    rows: int = 1_000,
    draws: int = 200,
    prob: float = PROB,
) -> pd.DataFrame:
    """How far the expected outcome moves when one covariate is shuffled, largest first.

    It is the root of half the mean squared change over `rows` pairs of training rows (Jansen's
    total effect), in the outcome's units. For a linear term that is |slope| times the covariate's
    sd. The columns are covariate, response, mean, lower and upper.
    """
    posterior = posterior_of(builder_model(model, "variable_importance"), idata, draws)
    rng, total = np.random.default_rng(0), len(model.table)
    picks = np.resize(rng.permutation(total), check_count("rows", rows, 2))
    table, donors = model.table.iloc[picks], model.table.iloc[rng.permutation(picks)]
    before, sizes = expected(model, posterior, table), []
    names = [covariate.name for covariate in model.spec.schema.covariates]
    for name in names:
        shuffled = table.copy()
        shuffled[name] = donors[name].array
        sizes.append(np.sqrt(((expected(model, posterior, shuffled) - before) ** 2).mean(2) / 2))
    summary = _tidy(model, np.stack(sizes, 2), prob, covariate=names)
    return summary.sort_values(["response", "mean"], ascending=[True, False], ignore_index=True)
