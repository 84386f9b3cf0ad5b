"""The joint log density of rows in each draw, with new groups' effects integrated out.

A new group's rows share one unknown effect. A single draw of it would rarely suit them all, so it
is integrated out. Where there are two, one integral lies inside the other.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.sparse import coo_array, csgraph
from scipy.special import logsumexp

from bnpreg.evaluation import batches, of_quantities
from bnpreg.evaluator import Arrays, NewEffects
from bnpreg.new_groups import population_of
from bnpreg.provenance import thinned
from bnpreg.quadrature import integrate
from bnpreg.views import View

# By the number of effects that a row lacks. Each one multiplies the work by about 40.
DRAWS = {0: None, 1: 500, 2: 50}
MEND = "Use the pointwise score."

type Density = Callable[[xr.Dataset, NewEffects], Iterable[tuple[slice, np.ndarray]]]  # in chunks
# Sets up the log density of some rows, given each term's codes for them.
type Densities = Callable[[np.ndarray, Arrays], Density]


class NoJointScore(ValueError):
    """The new groups' effects cannot be integrated out."""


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


def _depth(new: Arrays) -> int:
    return sum(len(term.columns) for term in new)


def _unknowns(new: Arrays, rows: np.ndarray) -> Arrays:
    """These rows' new groups, numbered afresh, from the term with the outermost groups."""
    new = {
        term: np.unique(np.append(new[term][rows], -1), return_inverse=True)[1][:-1] - 1
        for term in new
    }
    order = sorted(new, key=lambda term: ((new[term] < 0).sum(), new[term].max()))
    new = {term: new[term] for term in order if new[term].max() >= 0}
    if _depth(new) > 2:
        lacking = ", ".join(f"{term.name} ({', '.join(term.columns)})" for term in new)
        raise NoJointScore(
            "A joint score integrates over at most two new effects in a row: of nested groups, "
            f"of two responses, or an intercept and a slope. These rows lack {lacking}. {MEND}"
        )
    if len(new) == 2:
        outer, inner = new.values()
        if (pd.Series(outer[inner >= 0]).groupby(inner[inner >= 0]).nunique() > 1).any():
            names = " and ".join(term.name for term in new)
            raise NoJointScore(f"These rows have crossed new groups, of {names}. {MEND}")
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
        logs = integrate(G, len(above), lambda values: within(own, given | {term: values}))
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
    posterior = thinned(posterior, DRAWS[max(_depth(unknowns) for _, unknowns in parts)])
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
        if any(np.isnan(data.get("x", 0)).any() for _, data in ready):
            raise NoJointScore(f"A joint score needs rows with no missing covariates. {MEND}")
        powers = view.weights(table)[rows]
        return lambda draws, new: (
            (at, powers[at] * evaluator(view.completed(draws, data, None), data, new)[0])
            for at, data in ready
        )

    codes = {term: view.codes(term, table)[0] for term in evaluator.groups}
    return integrated(view.model, posterior, len(table), codes, densities)
