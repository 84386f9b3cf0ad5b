"""The joint log density of rows in each draw, with new groups' effects integrated out.

A new group's rows share one unknown effect. A single draw of it would rarely suit them all, so it
is summed over a DP's atoms, or integrated on a grid that follows its normal posterior.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.sparse import coo_array, csgraph
from scipy.special import logsumexp, softmax

from bnpreg.evaluation import batches, of_quantities
from bnpreg.evaluator import Arrays, NewEffects
from bnpreg.models.terms.population import Population
from bnpreg.new_groups import population_of
from bnpreg.provenance import thinned
from bnpreg.views import View

# By the number of effects that a row lacks. Each one multiplies the work by about 40.
DRAWS = {0: None, 1: 500, 2: 50}
NODES = np.linspace(-5.5, 5.5, 12)  # in sds of the effect's posterior
MOST_GRIDS = 8

type LogLikelihood = Callable[[np.ndarray], np.ndarray]  # of each group's effect, in each draw
type Density = Callable[[xr.Dataset, NewEffects], Iterable[tuple[slice, np.ndarray]]]  # in chunks
# Sets up the log density of some rows, given each term's codes for them.
type Densities = Callable[[np.ndarray, Arrays], Density]


class NoJointScore(ValueError):
    """The new groups' effects cannot be integrated out."""


def _on_grid(sd: np.ndarray, groups: int, log_likelihood: LogLikelihood) -> np.ndarray:
    """The trapezoid rule, on a grid that moves to the peak and takes its width until it fits."""
    prior = sd[..., None] * np.ones(groups)
    centre, width, step = 0 * prior, prior, NODES[1] - NODES[0]
    for _ in range(MOST_GRIDS):
        nodes = centre + width * NODES[:, None, None, None]
        logs = np.stack([log_likelihood(node) - (node / prior) ** 2 / 2 for node in nodes])
        total = logsumexp(logs, 0) + np.log(step * width / prior / np.sqrt(2 * np.pi))
        shares = softmax(logs, 0)
        mean = np.tensordot(NODES, shares, 1)
        spread = np.sqrt(np.maximum(np.tensordot(NODES**2, shares, 1) - mean**2, 0))
        if np.all((abs(mean) < 1) & (spread > 0.6) & (spread < 1.4)):
            break
        # A peak between two nodes, or past the last, shows in the parabola through the highest.
        top = logs.argmax(0).clip(1, len(NODES) - 2)
        left, middle, right = (np.take_along_axis(logs, top[None] + j, 0)[0] for j in (-1, 0, 1))
        bend = np.maximum(2 * middle - left - right, 0.1)
        vertex = NODES[top] + step * ((right - left) / (2 * bend)).clip(-len(NODES), len(NODES))
        sharp = spread < 0.6
        centre = centre + width * np.where(sharp, vertex, mean)
        width = width * np.where(sharp, np.maximum(step / np.sqrt(bend), spread), spread)
    return total


def _integrate(G: Population, groups: int, log_likelihood: LogLikelihood) -> np.ndarray:
    if G.root.any():
        return _on_grid(G.root[..., 0, 0], groups, log_likelihood)
    atoms, weights = (np.moveaxis(a, -1, 0)[..., None] for a in (G.atoms[..., 0], G.log_weights))
    return logsumexp([log_likelihood(a * np.ones(groups)) for a in atoms] + weights, 0)


def _totals(values: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """Sums over the last axis by code."""
    indicators = coo_array(
        (np.ones(len(codes)), (np.arange(len(codes)), codes)), (len(codes), count)
    )
    return (values.reshape(-1, len(codes)) @ indicators).reshape(*values.shape[:-1], count)


def _apart(new: Arrays, count: int) -> Iterator[np.ndarray]:
    """Sets of rows that share no new group, one for each set of terms that have new groups."""
    if not new:
        return iter([np.arange(count)])
    rows, is_new = pd.Series(range(count)), np.array([codes >= 0 for codes in new.values()])
    firsts = np.array([rows.groupby(codes).transform("first") for codes in new.values()])
    pairs = np.nonzero(is_new)[1], firsts[is_new]
    links = coo_array((np.ones(is_new.sum()), pairs), (count, count))
    linked = csgraph.connected_components(links, directed=False)[1]
    kinds = pd.DataFrame(is_new.T).groupby(linked).transform("any").to_numpy()
    return (np.flatnonzero((kinds == kind).all(1)) for kind in np.unique(kinds, axis=0))


def _unknowns(new: Arrays, rows: np.ndarray) -> Arrays:
    """These rows' new groups, numbered afresh, from the term with the outermost groups."""
    new = {
        term: np.unique(np.append(new[term][rows], -1), return_inverse=True)[1][:-1] - 1
        for term in new
    }
    order = sorted(new, key=lambda term: ((new[term] < 0).sum(), new[term].max()))
    new = {term: new[term] for term in order if new[term].max() >= 0}
    nested = len(new) < 2
    if len(new) == 2:
        outer, inner = new.values()
        nested = bool(
            (pd.Series(outer[inner >= 0]).groupby(inner[inner >= 0]).nunique() == 1).all()
        )
    if not nested:
        raise NoJointScore(
            "A joint score integrates over at most two new effects in a row, of nested groups or "
            "two responses. These rows have crossed new groups, or more. Use the pointwise score."
        )
    return new


def _log_density(
    model: pm.Model, posterior: xr.Dataset, rows: int, new: Arrays, density: Density
) -> np.ndarray:
    """Of rows that share no new group with any others, in each draw."""
    populations = [(term, population_of(model, posterior, term)) for term in new]

    def within(holders: np.ndarray, given: Arrays) -> np.ndarray:
        """That of each holder's rows, given the outer effects and integrated over the rest."""
        count = holders.max() + 1
        if len(given) == len(new):
            chunked = density(posterior, lambda term, numbers: given[term][:, :, numbers])
            return np.sum([_totals(values, holders[rows], count) for rows, values in chunked], 0)
        # A holder's rows in known groups stand as one more group, whose effect nothing reads.
        term, G = populations[len(given)]
        own = np.where(new[term] < 0, new[term].max() + 1 + holders, new[term])
        above = np.zeros(own.max() + 1, int)
        above[own] = holders
        logs = _integrate(G, len(above), lambda values: within(own, given | {term: values}))
        return _totals(logs, above, count)

    return within(np.zeros(rows, int), {})


def integrated(
    model: pm.Model, posterior: xr.Dataset, count: int, codes: Arrays, densities: Densities
) -> float:
    """The log of the posterior mean of `count` rows' joint density.

    `codes` has their groups for each term. Those past the term's last are new.
    """
    new = {term: np.maximum(codes[term] - len(term.levels), -1) for term in codes}
    parts = [(rows, _unknowns(new, rows)) for rows in _apart(new, count)]
    posterior = thinned(posterior, DRAWS[max(len(unknowns) for _, unknowns in parts)])
    totals = np.zeros(())
    for rows, unknowns in parts:
        own = {term: codes[term][rows] for term in codes}
        own |= {t: np.where(n < 0, own[t], n + len(t.levels)) for t, n in unknowns.items()}
        totals = totals + _log_density(model, posterior, len(rows), unknowns, densities(rows, own))
    return float(logsumexp(totals) - np.log(totals.size))


def joint_score(view: View, posterior: xr.Dataset, table: pd.DataFrame) -> float:
    """Of a clean table's outcomes."""
    evaluator = of_quantities(view, ["log_density"])

    def densities(rows: np.ndarray, codes: Arrays) -> Density:
        ready = list(batches(view, table.iloc[rows], codes))
        return lambda draws, new: ((at, evaluator(draws, data, new)[0]) for at, data in ready)

    codes = {term: view.codes(term, table)[0] for term in evaluator.groups}
    return integrated(view.model, posterior, len(table), codes, densities)
