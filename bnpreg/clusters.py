"""The Dirichlet processes: their clusters, their parameters and a prior for the concentration."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable
from scipy.optimize import brentq
from scipy.special import digamma, gammaincinv, softmax

from bnpreg.evaluation import builder_model, chunks, effect_names
from bnpreg.intervals import PROB, interval
from bnpreg.models.dirichlet import log_weights
from bnpreg.models.limits import check_count
from bnpreg.models.spec import Regression
from bnpreg.provenance import posterior_of

PARAMETERS = ("concentration", "shape", "rate", "spread", "sd", "base_sd")


def allocations(
    model: Regression, posterior: xr.Dataset, table: pd.DataFrame
) -> Iterator[np.ndarray]:
    """Draw each row's noise atom given its outcome: chain by draw by row, in chunks of rows."""
    rng, prior = np.random.default_rng(0), log_weights(posterior["y_sticks"].values, np)
    # With one atom and no sticks, the model's density is that atom's.
    atoms = [posterior.isel(y_atom=[k], y_stick=[]) for k in range(prior.shape[-1])]
    for parts in zip(*(chunks(model, a, table, ["log_density"]) for a in atoms), strict=True):
        chances = softmax(np.stack([v for _, [v] in parts], -1) + prior[:, :, None], axis=-1)
        yield (rng.random((*chances.shape[:-1], 1)) > chances.cumsum(-1)[..., :-1]).sum(-1)


def occupied_atoms(labels: np.ndarray, atoms: int) -> np.ndarray:
    occupied = np.zeros((*labels.shape[:2], atoms), bool)
    np.put_along_axis(occupied, labels, True, -1)
    return occupied


def dp_summary(
    model: Regression, idata: xr.DataTree, *, draws: int = 200, prob: float = PROB
) -> pd.DataFrame:
    """Each DP's number of clusters, concentration and base measure, with intervals.

    The noise's base measure is InverseGamma(shape, rate), with Normal(0, spread) locations if it is
    skewed; a grouping's is Normal(0, base_sd), and sd is that of its effects' distribution. Fixed
    parameters are left out. The trace does not hold
    the rows' clusters, so they are drawn for about `draws` draws.
    """
    schema = builder_model(model, "dp_summary").spec.schema
    posterior, found = posterior_of(model, idata), []
    if "y_sticks" in posterior:
        labels = allocations(model, posterior_of(model, idata, draws), model.table)
        occupied = [occupied_atoms(chunk, posterior.sizes["y_atom"]) for chunk in labels]
        found.append(("noise", "y", np.any(occupied, 0)))
    for position, grouping in enumerate(schema.groups):
        for name, response in zip(effect_names(model, position), schema.responses, strict=True):
            if f"{name}_label" in posterior:
                title = f"{grouping.name} effects" + f" on {response}" * (len(schema.responses) > 1)
                atoms = posterior.sizes[f"{name}_atom"]
                found.append(
                    (title, name, occupied_atoms(posterior[f"{name}_label"].values, atoms))
                )
    if not found:
        raise ValueError(
            "This model has no Dirichlet process. Fit it with noise='dp', or with a group and "
            "effects='dp'."
        )
    rows = {}
    for title, name, used in found:
        rows[title, "clusters"] = interval(used.sum(-1), prob).iloc[0]
        for key in PARAMETERS:
            if f"{name}_{key}" in posterior:
                rows[title, key] = interval(posterior[f"{name}_{key}"].values, prob).iloc[0]
    return pd.DataFrame(rows).T.rename_axis(["process", "quantity"])


def concentration_prior(expected_clusters: float, n: int, *, shape: float = 2.0) -> TensorVariable:
    """A gamma prior on a DP's concentration, under which `n` items form this many clusters.

    `n` counts the rows for "y_concentration" and the groups for "group_concentration" in `priors=`.
    A larger `shape` is a firmer prior. The DP needs several times as many atoms as clusters.
    """
    if not 1 < expected_clusters < check_count("n", n, 2):
        raise ValueError(f"expected_clusters={expected_clusters} must lie between 1 and n={n}.")
    if not 0 < shape < np.inf:
        raise ValueError(f"shape={shape} must be a positive number.")
    quantiles = gammaincinv(shape, (np.arange(4_000) + 0.5) / 4_000)

    def excess(log_rate: float) -> float:
        # Item i starts a cluster with probability alpha / (alpha + i - 1). The digammas' difference
        # loses its digits above the cap, where every item is alone anyway.
        alpha = np.minimum(quantiles * np.exp(-log_rate), 1e6 * n)
        return 1 + np.mean(alpha * (digamma(alpha + n) - digamma(alpha + 1))) - expected_clusters

    return pm.Gamma.dist(np.float64(shape), np.exp(brentq(excess, -200, 200)))
