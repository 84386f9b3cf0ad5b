"""The joint log density of rows in each draw, with new groups' effects integrated out.

A new group's rows share one unknown effect. A single draw of it would rarely suit them all, so it
is summed over a DP's atoms, or integrated on a grid that follows its normal posterior.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.sparse import coo_array, csgraph
from scipy.special import logsumexp, softmax

from bnpreg.evaluation import chunks, effect_names, population
from bnpreg.models.spec import Regression
from bnpreg.new_groups import Population
from bnpreg.provenance import thinned

# By the number of effects that a row lacks. Each one multiplies the work by about 40.
DRAWS = {0: None, 1: 500, 2: 50}
NODES = np.linspace(-5.5, 5.5, 12)  # in sds of the effect's posterior
MOST_GRIDS = 8

type LogLikelihood = Callable[[np.ndarray], np.ndarray]  # of each group's effect, in each draw
# The rows' log densities in chunks, given a posterior and each unknown's effects by its name.
type Densities = Callable[
    [xr.Dataset, dict[str, np.ndarray]], Iterable[tuple[slice, list[np.ndarray]]]
]


class NoJointScore(ValueError):
    """The new groups' effects cannot be integrated out."""


class Unknown(NamedTuple):
    """One effect of a grouping. `codes` numbers the rows' new groups, and is -1 for the known."""

    name: str
    codes: np.ndarray
    labels: Sequence[Any]  # of the new groups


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


def _integrate(effects: Population, groups: int, log_likelihood: LogLikelihood) -> np.ndarray:
    if effects.sd is not None:
        return _on_grid(effects.sd, groups, log_likelihood)
    assert effects.atoms is not None and effects.log_weights is not None
    atoms, weights = (
        np.moveaxis(a, -1, 0)[..., None] for a in (effects.atoms, effects.log_weights)
    )
    return logsumexp([log_likelihood(a * np.ones(groups)) for a in atoms] + weights, 0)


def _totals(values: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """Sums over the last axis by code."""
    indicators = coo_array(
        (np.ones(len(codes)), (np.arange(len(codes)), codes)), (len(codes), count)
    )
    return (values.reshape(-1, len(codes)) @ indicators).reshape(*values.shape[:-1], count)


class Part(NamedTuple):
    """Rows that share no new group with any others."""

    rows: int
    unknowns: list[Unknown]
    densities: Densities


def _outermost_first(unknowns: list[Unknown]) -> list[Unknown]:
    """From the grouping with the most rows in new groups, and the fewest such groups."""
    unknowns = sorted(unknowns, key=lambda u: ((u.codes < 0).sum(), len(u.labels)))
    if len(unknowns) == 2:
        outer, inner = (unknown.codes for unknown in unknowns)
        if (pd.Series(outer[inner >= 0]).groupby(inner[inner >= 0]).nunique() == 1).all():
            return unknowns
    elif len(unknowns) < 2:
        return unknowns
    raise NoJointScore(
        "A joint score integrates over at most two new effects in a row, of nested groups or "
        "two responses. These rows have crossed new groups, or more. Use the pointwise score."
    )


def _log_density(model: pm.Model, posterior: xr.Dataset, part: Part) -> np.ndarray:
    """Of all the part's rows, in each draw."""

    def within(holders: np.ndarray, given: dict[str, np.ndarray]) -> np.ndarray:
        """That of each holder's rows, given the outer effects and integrated over the rest."""
        count = holders.max() + 1
        if len(given) == len(part.unknowns):
            chunked = part.densities(posterior, given)
            return np.sum([_totals(values, holders[rows], count) for rows, [values] in chunked], 0)
        # A holder's rows in known groups stand as one more group, whose effect nothing reads.
        name, codes, labels = part.unknowns[len(given)]
        own = np.where(codes < 0, len(labels) + holders, codes)
        above = np.zeros(own.max() + 1, int)
        above[own] = holders
        effects = population(model, posterior, name)
        logs = _integrate(effects, len(above), lambda values: within(own, given | {name: values}))
        return _totals(logs, above, count)

    return within(np.zeros(part.rows, int), {})


def integrated(model: pm.Model, posterior: xr.Dataset, parts: Iterable[Part]) -> float:
    """The log of the posterior mean of the parts' joint density."""
    parts = [part._replace(unknowns=_outermost_first(part.unknowns)) for part in parts]
    posterior = thinned(posterior, DRAWS[max(len(part.unknowns) for part in parts)])
    totals = np.sum([_log_density(model, posterior, part) for part in parts], 0)
    return float(logsumexp(totals) - np.log(totals.size))


def _part(model: Regression, table: pd.DataFrame) -> Part:
    schema, unknowns = model.spec.schema, []
    for position, grouping in enumerate(schema.groups):
        codes, unseen = schema.codes(table, grouping.name)
        codes = np.maximum(codes - len(grouping.levels), -1)
        unknowns += [Unknown(n, codes, unseen) for n in effect_names(model, position) if unseen]
    numbers = {u.name: {label: j for j, label in enumerate(u.labels)} for u in unknowns}

    def densities(posterior: xr.Dataset, given: dict[str, np.ndarray]) -> Iterable:
        def effects(name: str, labels: Sequence[Any]) -> np.ndarray:
            return given[name][..., [numbers[name][label] for label in labels]]

        return chunks(model, posterior, table, ["log_density"], new_effects=effects)

    return Part(len(table), unknowns, densities)


def _apart(table: pd.DataFrame, unknowns: list[Unknown]) -> Iterator[pd.DataFrame]:
    """Sets of rows that share no new group, one for each set of columns that have new groups."""
    rows, new = pd.Series(range(len(table))), np.array([u.codes >= 0 for u in unknowns])
    firsts = np.array([rows.groupby(u.codes).transform("first") for u in unknowns])
    links = coo_array((np.ones(new.sum()), (np.nonzero(new)[1], firsts[new])), (len(rows),) * 2)
    linked = csgraph.connected_components(links, directed=False)[1]
    kinds = pd.DataFrame(new.T).groupby(linked).transform("any").to_numpy()
    return (table[(kinds == kind).all(1)] for kind in np.unique(kinds, axis=0))


def joint_score(model: Regression, posterior: xr.Dataset, table: pd.DataFrame) -> float:
    """Of a clean table's outcomes."""
    unknowns = _part(model, table).unknowns
    tables = _apart(table, unknowns) if unknowns else [table]
    return integrated(model, posterior, [_part(model, rows) for rows in tables])
