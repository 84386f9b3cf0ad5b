"""The joint log density of rows in each draw, with new groups' effects integrated out.

A new group's rows share one unknown effect. A single draw of it would rarely suit them all, so it
is summed over a DP's atoms, or integrated on a grid that follows its normal posterior.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import coo_array, csgraph
from scipy.special import logsumexp, softmax

from bnpreg.evaluation import chunks, effect_names, population
from bnpreg.models.regression import Regression
from bnpreg.new_groups import Population
from bnpreg.provenance import thinned

# By the number of effects that a row lacks. Each one multiplies the work by about 40.
DRAWS = {0: None, 1: 500, 2: 50}
NODES = np.linspace(-5.5, 5.5, 12)  # in sds of the effect's posterior
MOST_GRIDS = 8

type LogLikelihood = Callable[[np.ndarray], np.ndarray]  # of each group's effect, in each draw


class NoJointScore(ValueError):
    """The new groups' effects cannot be integrated out."""


class Unknown(NamedTuple):
    """One effect of a grouping column. `codes` numbers the new groups, and is -1 for the known."""

    name: str
    codes: np.ndarray
    numbers: dict[Any, int]  # of the new groups' labels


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


def _unknowns(model: Regression, table: pd.DataFrame) -> list[Unknown]:
    """From the grouping with the most rows in new groups, and the fewest such groups."""
    schema, found = model.spec.schema, []
    for position, grouping in enumerate(schema.groups):
        codes, unseen = schema.codes(table, grouping.name)
        codes = np.maximum(codes - len(grouping.levels), -1)
        numbers = {label: number for number, label in enumerate(unseen)}
        found += [Unknown(name, codes, numbers) for name in effect_names(model, position) if unseen]
    return sorted(found, key=lambda unknown: ((unknown.codes < 0).sum(), unknown.codes.max()))


def _parts(model: Regression, table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Sets of rows that share no new group, each with the columns that it has new groups in."""
    unknowns, rows = _unknowns(model, table), np.arange(len(table))
    if not unknowns:
        yield table
        return
    new = np.array([unknown.codes >= 0 for unknown in unknowns])
    firsts = [pd.Series(rows).groupby(u.codes).transform("first").to_numpy() for u in unknowns]
    links = coo_array(
        (np.ones(new.sum()), (np.nonzero(new)[1], np.array(firsts)[new])), (len(rows),) * 2
    )
    linked = csgraph.connected_components(links, directed=False)[1]
    kinds = pd.DataFrame(new.T).groupby(linked).transform("any").to_numpy()
    for kind in np.unique(kinds, axis=0):
        yield table[(kinds == kind).all(1)]


def _nested(
    model: Regression,
    posterior: xr.Dataset,
    table: pd.DataFrame,
    unknowns: list[Unknown],
    given: dict[str, tuple[Unknown, np.ndarray]],
    holders: np.ndarray,
) -> np.ndarray:
    """The log density of the rows of each holder, given some new effects and over the others."""
    count = holders.max() + 1

    def new_effects(name: str, labels: Sequence[Any]) -> np.ndarray:
        unknown, effects = given[name]
        return effects[..., [unknown.numbers[label] for label in labels]]

    if not unknowns:
        parts = chunks(model, posterior, table, ["log_density"], new_effects=new_effects)
        return np.sum([_totals(values, holders[rows], count) for rows, [values] in parts], 0)
    # A holder's rows in known groups stand as one more group, whose effect nothing reads.
    (name, codes, _), groups = unknowns[0], unknowns[0].codes.max() + 1
    own = np.where(codes < 0, groups + holders, codes)
    above = np.zeros(own.max() + 1, int)
    above[own] = holders

    def log_likelihood(effects: np.ndarray) -> np.ndarray:
        more = given | {name: (unknowns[0], effects)}
        return _nested(model, posterior, table, unknowns[1:], more, own)

    logs = _integrate(population(model, posterior, name), len(above), log_likelihood)
    return _totals(logs, above, count)


def _check(unknowns: list[Unknown]) -> None:
    crossed = (
        len(unknowns) == 2
        and (
            pd.Series(unknowns[0].codes)
            .groupby(unknowns[1].codes)
            .nunique()
            .drop(-1, errors="ignore")
            > 1
        ).any()
    )
    if crossed or len(unknowns) not in DRAWS:
        raise NoJointScore(
            "A joint score integrates over at most two new effects in a row, of nested groups or "
            "two responses. These rows have crossed new groups, or more. Use the pointwise score."
        )


def joint_score(model: Regression, posterior: xr.Dataset, table: pd.DataFrame) -> float:
    """The log of the posterior mean of the joint density of a clean table's outcomes."""
    parts = [(part, _unknowns(model, part)) for part in _parts(model, table)]
    for _, unknowns in parts:
        _check(unknowns)
    posterior = thinned(posterior, DRAWS[max(len(unknowns) for _, unknowns in parts)])
    totals = np.sum(
        [
            _nested(model, posterior, p, unknowns, {}, np.zeros(len(p), int))
            for p, unknowns in parts
        ],
        0,
    )
    return float(logsumexp(totals) - np.log(totals.size))
