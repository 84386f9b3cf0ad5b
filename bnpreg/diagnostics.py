"""R-hat and effective sample sizes of the quantities that the model identifies."""

import warnings
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats

from bnpreg.advice import advice
from bnpreg.clusters import PARAMETERS, occupied_atoms
from bnpreg.evaluation import Evaluator, arrays_of, chunks, quantity
from bnpreg.models.constants import evaluate
from bnpreg.models.dirichlet import StickLabels, log_weights
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.families.links import mean_of
from bnpreg.models.families.outcomes import ContinuousRV, Latent
from bnpreg.models.graph import Graph, made_by, parameters, source
from bnpreg.models.parameters import is_ours
from bnpreg.models.spec import Regression
from bnpreg.models.terms.effects import Effects
from bnpreg.provenance import posterior_of

R_HAT, ESS = 1.01, 400
FITTED_ROWS, LIKELIHOOD_ROWS = 100, 2_000
IDENTIFIED = tuple(f"_{name}" for name in ("variance", "dispersion", "cutpoints", *PARAMETERS))

type Named = Iterator[tuple[str, xr.DataArray]]


class ConvergenceWarning(UserWarning):
    """The chains have not mixed."""


def _evenly(total: int, most: int) -> np.ndarray:
    return np.arange(min(total, most)) * total // min(total, most)


def _labelled(values: np.ndarray, rows: np.ndarray | pd.Index | None = None) -> xr.DataArray:
    dims = ("chain", "draw", "row", "response")[: values.ndim]
    return xr.DataArray(values, {} if rows is None else {"row": rows}, dims)


def _fitted(model: pm.Model, posterior: xr.Dataset) -> Named:
    """The mean at evenly spaced training rows, and the log likelihood."""
    if isinstance(model, Regression):
        table = model.table.iloc[_evenly(len(model.table), LIKELIHOOD_ROWS)]
        [(_, [log_density])] = chunks(model, posterior, table, ["log_density"])
        rows = _evenly(len(model.table), FITTED_ROWS)
        [(_, [fitted])] = chunks(model, posterior, model.table.iloc[rows], ["latent"])
        yield "fitted", _labelled(fitted, rows)
        part = f" of {len(table):,} rows" * (len(table) < len(model.table))
        yield f"log_likelihood{part}", _labelled(log_density.sum(-1))
    else:
        yield from _fitted_by_hand(model, posterior)


def _fitted_by_hand(model: pm.Model, posterior: xr.Dataset) -> Named:
    """The same for each observed variable of a hand-written model."""
    for rv in model.observed_RVs:
        outputs, rows = [quantity(model, rv, "log_density").sum()], None
        mean = None if mean_of(Graph(model), rv) is None else quantity(model, rv, "latent")
        if mean is not None and mean.ndim and not mean.broadcastable[0]:
            rows = _evenly(len(evaluate(model.rvs_to_values[rv])), FITTED_ROWS)
            outputs.append(mean[rows])
        total, *fitted = Evaluator(model, outputs)({}, arrays_of(posterior))
        yield from ((f"fitted {rv.name}", _labelled(values, rows)) for values in fitted)
        yield f"log_likelihood {rv.name}", _labelled(total)


def _oriented(direction: xr.DataArray) -> xr.DataArray:
    """A direction with every draw on one side of their principal axis: the side most are on."""
    flat = direction.values.reshape(-1, direction.shape[-1])
    side = np.sign(direction.values @ np.linalg.eigh(flat.T @ flat)[1][:, -1])
    return direction * side[..., None] * np.copysign(1, side.mean())


def _variables(model: pm.Model, posterior: xr.Dataset) -> Named:
    for rv in model.free_RVs:
        if made_by(rv, VonMisesFisher) and posterior[rv.name].shape[-1] > 1:
            signed = isinstance(model, Regression) and "omega" in posterior
            yield (
                ("omega", posterior["omega"])
                if signed
                else (rv.name, _oriented(posterior[rv.name]))
            )
    for node in Graph(model).nodes:
        # The intercept takes up whatever the effects have in common.
        if (
            type(node.op) is Effects
            and (name := source(node.inputs[1]).name or node.inputs[1].name) in posterior
        ):
            effects = posterior[name]
            yield f"{name} (centred)", effects - effects.mean(effects.dims[-1])
    for variable in (*model.free_RVs, *model.deterministics):
        own = variable in model.free_RVs and not is_ours(variable)
        ours = variable.name.endswith(IDENTIFIED)
        if (own or ours) and variable.name in posterior:
            inner = variable.name.endswith("_cutpoints") and not own  # the outer two are fixed
            yield (
                variable.name,
                posterior[variable.name][..., 1:-1] if inner else posterior[variable.name],
            )


def _clusters(model: pm.Model, posterior: xr.Dataset) -> Named:
    """Each DP's number of clusters. The noise's atoms are drawn as occupied by their weights."""
    for rv in model.basic_RVs:
        if made_by(rv, StickLabels):
            atoms = posterior[source(parameters(rv)[0]).name].shape[-1] + 1
            counts = occupied_atoms(posterior[rv.name].values, atoms).sum(-1)
            if np.ptp(counts):
                yield f"{rv.name.removesuffix('_label')} clusters", _labelled(counts)
        elif made_by(rv, ContinuousRV) and (name := source(Latent(*parameters(rv)).sticks).name):
            weights = np.exp(log_weights(posterior[name].values, np))
            rows = len(evaluate(model.rvs_to_values[rv]))
            used = np.random.default_rng(0).random(weights.shape) > (1 - weights) ** rows
            if np.ptp(counts := used.sum(-1)):
                yield f"{rv.name} clusters", _labelled(counts)


def diagnose(model: pm.Model, idata: xr.DataTree) -> pd.DataFrame:
    """R-hat and effective sample sizes for what the model identifies, with a warning if unmixed.

    That is omega, the group effects about their mean and their sd, the fitted mean at 100 rows, the
    log likelihood, the noise's own parameters, all that `dp_summary` shows, and your own variables.
    Atoms, labels and knots can trade places without changing the fit, so they are left out. The
    warning names the likely cause and its mend.
    """
    posterior, tables = posterior_of(model, idata), []
    flat: dict[str, np.ndarray] = {}
    for name, draws in chain(
        *(part(model, posterior) for part in (_variables, _clusters, _fitted))
    ):
        axes = [draws[dim].values for dim in draws.dims[2:]]
        labels = (
            [f"{name}[{', '.join(map(str, at))}]" for at in pd.MultiIndex.from_product(axes)]
            if axes
            else [name]
        )
        values = draws.values.reshape(*draws.shape[:2], -1).transpose(2, 0, 1).astype(float)
        tables.append(_summary(values, labels))
        flat |= dict(zip(labels, values, strict=True))
    table = pd.concat(tables).rename_axis("quantity")

    bad = table[~((table["r_hat"] <= R_HAT) & (table["ess_bulk"] >= ESS))]
    if len(bad):
        worst = bad["ess_bulk"].fillna(0).idxmin()
        alone = np.array([flat[name] for name in bad.index])[:, :, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            bad = bad.assign(own_ess=array_stats.ess(alone, method="bulk").min(1))
        warnings.warn(
            f"{len(bad)} of {len(table)} quantities have not mixed (R-hat above {R_HAT} or ESS "
            f"below {ESS}). The largest R-hat is {table['r_hat'].max():.3f}, and {worst} has ESS "
            f"{bad['ess_bulk'].min():.0f}. {advice(model, idata, bad, ESS)}",
            ConvergenceWarning,
            stacklevel=2,
        )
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
