"""The Dirichlet processes: their clusters, their parameters and a prior for the concentration."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.special import digamma, gammaincinv, softmax

from bnpreg.evaluation import chunks
from bnpreg.evaluator import compiled, draws_of
from bnpreg.intervals import PROB, interval
from bnpreg.models.constants import floats
from bnpreg.models.dirichlet import log_weights
from bnpreg.models.families.outcomes import FAR, Latent
from bnpreg.models.graph import parameters, source
from bnpreg.models.limits import check_count
from bnpreg.new_groups import choose, population_of
from bnpreg.provenance import thinned
from bnpreg.quantities import log_density
from bnpreg.structure import GroupBlock, Process, processes
from bnpreg.views import View, opened


def allocations(view: View, posterior: xr.Dataset, table: pd.DataFrame) -> Iterator[np.ndarray]:
    """Draw each row's noise atom given its outcome: chain by draw by row, in chunks of rows."""
    z, atom = Latent(*map(source, parameters(view.layers.core))), pt.lscalar("atom")

    def outputs() -> list[Variable]:
        """With one atom and no sticks, the model's density is that atom's."""
        variances, locations = (
            v[atom][None] for v in pt.broadcast_arrays(z.variances, z.locations)
        )
        alone = z._replace(sticks=pt.zeros(0), variances=variances, locations=locations)
        core = type(view.layers.core.owner.op).rv_op(*alone)
        record = view.layers.record and view.layers.record._replace(entry=floats(-FAR))
        rv = view.layers._replace(core=core, record=record, weights=None).wrapped()
        density = log_density(view.model, rv, view.observed) + log_weights(z.sticks)[atom]
        return [view.restricted(density)]

    groups, rng = [] if view.obstacle else view.groups, np.random.default_rng(0)
    evaluator = compiled(view.model, (view.rv, "atom"), outputs, view.data, groups, [atom])
    count = 1 + draws_of(view.model, thinned(posterior, 1), z.sticks).shape[-1]
    ones = xr.ones_like(posterior["chain"] * posterior["draw"], int)
    each = (chunks(view, posterior.assign(atom=k * ones), table, evaluator) for k in range(count))
    for parts in zip(*each, strict=True):
        yield choose(softmax(np.stack([values for _, [values] in parts], -1), -1), rng)


def group_labels(model: pm.Model, posterior: xr.Dataset, term: GroupBlock) -> np.ndarray:
    """Each group's atom, by chain and draw. A mixture's trace lacks them, so they are drawn."""
    if term.labels is not None:
        return posterior[term.labels.name].values
    G, rng = population_of(model, posterior, term), np.random.default_rng(0)
    effects = posterior[term.effects.name].values
    labels = np.empty(effects.shape[:3], int)
    for at in np.ndindex(effects.shape[:2]):
        whiten = np.linalg.inv(G.root[at]).T
        own, atoms = effects[at].reshape(len(term.levels), -1) @ whiten, G.atoms[at] @ whiten
        logs = G.log_weights[at] - cdist(own, atoms, "sqeuclidean") / 2
        labels[at] = choose(softmax(logs, -1), rng)
    return labels


def parameters_of(model: pm.Model, posterior: xr.Dataset, dp: Process) -> dict[str, np.ndarray]:
    values = compiled(model, ("DP", dp.name), dp.parameters.values)(posterior)
    return dict(zip(dp.parameters, values, strict=True))


def occupied_atoms(labels: np.ndarray, atoms: int) -> np.ndarray:
    occupied = np.zeros((*labels.shape[:2], atoms), bool)
    np.put_along_axis(occupied, labels, True, -1)
    return occupied


def dp_summary(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    draws: int = 200,
    prob: float = PROB,
    var_name: str | None = None,
) -> pd.DataFrame:
    """Each DP's number of clusters, concentration and base measure, with intervals.

    The noise's base measure is InverseGamma(shape, rate), with Normal(0, spread) locations if it is
    skewed; a grouping's is Normal(0, base_sd), and sd is that of its effects' distribution. In a
    mixture, the share `within` of base_sd squared lies around an atom. Fixed parameters are left
    out. The trace lacks the clusters of rows, and of a mixture's groups: they are drawn for about
    `draws` draws.
    """
    (view, posterior), rows = (
        opened(model, idata, var_name=var_name),
        dict[tuple[str, str], pd.Series](),
    )
    labels: Iterable[np.ndarray]
    for dp in processes(model, view.rv):
        if isinstance(term := dp.owner, GroupBlock):
            title = f"{view.grouping(term)} effects{view.target(term)}"
            labels = [
                group_labels(model, thinned(posterior, draws if term.is_mixture else None), term)
            ]
        else:
            title, labels = "noise", allocations(view, thinned(posterior, draws), view.table)
        atoms = posterior[dp.sticks.name].shape[-1] + 1
        found = {"clusters": np.any([occupied_atoms(part, atoms) for part in labels], 0).sum(-1)}
        found |= parameters_of(model, posterior, dp)
        rows |= {(title, key): interval(value, prob).iloc[0] for key, value in found.items()}
    if not rows:
        raise ValueError(
            "This model has no Dirichlet process. Fit it with noise='dp', or with a group and "
            "effects='dp_mixture' or 'dp'."
        )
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
