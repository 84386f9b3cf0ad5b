"""R-hat and effective sample sizes of the quantities that the model identifies."""

import warnings
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from arviz_stats.base import array_stats

from bnpreg.advice import advice
from bnpreg.clusters import group_labels, occupied_atoms, parameters_of
from bnpreg.coefficients import coefficients
from bnpreg.custom_steps.engine.thinning import evenly
from bnpreg.directions import oriented, unsettled
from bnpreg.evaluation import of_rows, whole
from bnpreg.evaluator import Evaluator
from bnpreg.misfit import check_means
from bnpreg.models.constants import evaluate, is_random
from bnpreg.models.dirichlet import log_weights
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.families.links import dispersion_of, mean_of
from bnpreg.models.families.warps import WarpLimits
from bnpreg.models.graph import Graph, made_by
from bnpreg.models.parameters import is_ours
from bnpreg.models.spec import Regression
from bnpreg.new_groups import spreads_of
from bnpreg.provenance import posterior_of
from bnpreg.quantities import quantity
from bnpreg.structure import (
    GroupBlock,
    behind,
    group_terms,
    latent_of,
    noise_variance,
    processes,
    traced,
)
from bnpreg.views import View, view_of

R_HAT, ESS = 1.01, 400
FITTED_ROWS, LIKELIHOOD_ROWS, MOST_GROUPS = 100, 2_000, 2_000

type Named = Iterator[tuple[str, xr.DataArray]]


class ConvergenceWarning(UserWarning):
    """The chains have not mixed."""


def _labelled(values: np.ndarray, rows: np.ndarray | pd.Index | None = None) -> xr.DataArray:
    dims = ("chain", "draw", "row", "response")[: values.ndim]
    return xr.DataArray(values, {} if rows is None else {"row": rows}, dims)


def _fitted(view: View, posterior: xr.Dataset) -> Named:
    """Coefficients, the mean and log variance at evenly spaced rows, and the log likelihood."""
    # A coefficient that is fixed cannot mix.
    yield from ((key, _labelled(v)) for key, v in coefficients(view, posterior) if np.ptp(v))
    model, rv, total, graphs = view.model, view.rv, len(view.table), {}
    if (mean := mean_of(Graph(model), rv)) is not None and mean.ndim and not mean.broadcastable[0]:
        graphs["fitted"] = quantity(model, rv, "latent")
    if (z := latent_of(rv)) and z.log_variance.ndim and is_random(z.log_variance):
        graphs["log_variance"] = z.log_variance + pt.log(noise_variance(z).ravel()[0])
    if (odds := view.layers.zeros) is not None and odds.ndim and is_random(odds):
        graphs["zeros"] = odds
    if graphs:
        rows, evaluator = evenly(total, FITTED_ROWS), of_rows(view, "fitted", graphs.values)
        values = whole(view, posterior, view.table.iloc[rows], evaluator)
        yield from ((key, _labelled(v, rows)) for key, v in zip(graphs, values, strict=True))
    table = view.table.iloc[evenly(total, LIKELIHOOD_ROWS)]
    [log_density] = whole(view, posterior, table, ["log_density"])
    part = f" of {len(table):,} rows" * (len(table) < total)
    yield f"log_likelihood{part}", _labelled(log_density.sum(-1))


def _likelihoods(model: pm.Model, posterior: xr.Dataset) -> Named:
    for rv in model.observed_RVs:
        suffix = "" if isinstance(model, Regression) and rv.name == "y" else f" {rv.name}"
        for name, draws in _fitted(view_of(model, posterior, rv), posterior):
            yield name + suffix, draws


def _variables(model: pm.Model, posterior: xr.Dataset) -> Named:
    for rv in model.free_RVs:
        if made_by(rv, VonMisesFisher) and posterior[rv.name].shape[-1] > 1:
            if (weights := unsettled(oriented(model, posterior, rv)[0])).size:
                yield str(weights.name), weights
        elif not is_ours(rv):
            yield rv.name, posterior[rv.name]


def _groups(model: pm.Model, posterior: xr.Dataset) -> Named:
    for term in group_terms(model):
        effects = posterior[term.effects.name]
        some = effects[:, :, evenly(len(term.levels), MOST_GROUPS)]
        # The coefficients take up whatever the effects have in common.
        yield f"{effects.name} (centred)", some - effects.mean(effects.dims[2])
        for columns, values in spreads_of(model, posterior, term).items():
            which = f"[{', '.join(columns)}]" * (len(term.columns) > 1)
            if len(columns) > 1:
                yield f"{term.name}_correlation{which}", _labelled(values)
            elif not term.has_fixed_sd:
                yield f"{term.name}_sd{which}", _labelled(values)


def _noise(model: pm.Model, posterior: xr.Dataset) -> Named:
    for rv in model.observed_RVs:
        if (dispersion := dispersion_of(rv)) is not None:
            yield from ((v.name, posterior[v.name]) for v in behind(model, dispersion))
        elif z := latent_of(rv):
            if (cutpoints := traced(model, z.limits)) is not None:
                yield cutpoints.name, posterior[cutpoints.name][..., 1:-1]  # The ends are fixed.
            elif made_by(z.limits, WarpLimits):
                yield from ((v.name, posterior[v.name]) for v in behind(model, z.limits))
            if not is_random(z.sticks):
                own = behind(model, z.variance, z.variances)
                yield from ((v.name, posterior[v.name]) for v in own)
            elif (scale := traced(model, z.variance)) is not None:  # which trades with the atoms
                [values] = Evaluator(model, [noise_variance(z)])(posterior)
                yield f"{rv.name}_variance", posterior[scale.name].copy(data=values)


def _processes(model: pm.Model, posterior: xr.Dataset) -> Named:
    """What `dp_summary` shows. The noise's atoms are drawn as occupied by their weights."""
    for dp in processes(model):
        if isinstance(dp.owner, GroupBlock) and dp.owner.is_mixture:
            continue  # Many of its settings give one G, so the data cannot tell them apart.
        weights = np.exp(log_weights(posterior[dp.sticks.name].values, np))
        if isinstance(dp.owner, GroupBlock):
            used = occupied_atoms(group_labels(model, posterior, dp.owner), weights.shape[-1])
        else:
            rows = len(evaluate(model.rvs_to_values[dp.owner]))
            used = np.random.default_rng(0).random(weights.shape) > (1 - weights) ** rows
        if np.ptp(counts := used.sum(-1)):
            yield f"{dp.name} clusters", _labelled(counts)
        for key, values in parameters_of(model, posterior, dp).items():
            yield f"{dp.name}_{key}", _labelled(values)


def diagnose(model: pm.Model, idata: xr.DataTree) -> pd.DataFrame:
    """R-hat and effective sample sizes for what the model identifies, with a warning if unmixed.

    That is the coefficients that `summary` reports, each index's weights, the sds and correlations
    between groups, the effects of up to 2,000 groups about their mean, the fitted mean and log
    variance at 100 rows, the log likelihood, the noise's own parameters, and your own variables.
    It is also what `dp_summary` shows, but for a mixture of effects: like atoms, labels and knots,
    its parameters can change without changing the fit. The warning names the likely cause and its
    mend. A `MisfitWarning` says that the fitted means miss the data's.
    """
    posterior, tables = posterior_of(model, idata), []
    parts, flat, seen = (_variables, _groups, _noise, _processes, _likelihoods), [], set()
    for name, draws in chain(*(part(model, posterior) for part in parts)):
        if (key := (name, draws.values.ravel()[:2].astype("float32").tobytes())) in seen:
            continue  # One quantity may be reached in two ways.
        seen.add(key)
        axes = [draws[dim].values for dim in draws.dims[2:]]
        labels = (
            [f"{name}[{', '.join(map(str, at))}]" for at in pd.MultiIndex.from_product(axes)]
            if axes
            else [name]
        )
        values = draws.values.reshape(*draws.shape[:2], -1).transpose(2, 0, 1).astype(float)
        tables.append(_summary(values, labels))
        flat += list(values)
    table = pd.concat(tables).rename_axis("quantity")

    unmixed = np.flatnonzero(~((table["r_hat"] <= R_HAT) & (table["ess_bulk"] >= ESS)))
    if len(bad := table.iloc[unmixed]):
        worst = bad["ess_bulk"].fillna(0).idxmin()
        alone = np.array([flat[j] for j in unmixed])[:, :, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            bad = bad.assign(own_ess=array_stats.ess(alone, method="bulk").min(1))
        warnings.warn(
            f"{len(bad)} of {len(table)} quantities have not mixed (R-hat above {R_HAT} or ESS "
            f"below {ESS}). The largest R-hat is {table['r_hat'].max():.3f}, and {worst} has ESS "
            f"{bad['ess_bulk'].min():.0f}. {advice(model, idata, bad, ESS)}",
            ConvergenceWarning,
            stacklevel=2,
        )
    for rv in model.observed_RVs:
        check_means(view_of(model, posterior, rv), posterior)
    return table


def _summary(values: np.ndarray, labels: list[str]) -> pd.DataFrame:
    """For quantities by chains by draws. One chain is compared with itself, half against half."""
    half = values.shape[2] // 2
    chains = (
        values if values.shape[1] > 1 else values[..., : 2 * half].reshape(len(values), 2, half)
    )
    with np.errstate(divide="ignore", invalid="ignore"):  # a stuck chain gives NaN, which warns
        columns = {
            "mean": values.mean((1, 2)),
            "sd": values.std((1, 2)),
            "ess_bulk": array_stats.ess(values, method="bulk"),
            "r_hat": array_stats.rhat(chains),
        }
    return pd.DataFrame(columns, labels)
