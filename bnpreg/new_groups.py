"""The distribution G of a term's effects, from which groups that the training rows lack draw."""

import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bnpreg.evaluator import NewEffects, compiled
from bnpreg.models.terms.effects import population
from bnpreg.models.terms.population import Population
from bnpreg.structure import GroupBlock


def population_of(model: pm.Model, posterior: xr.Dataset, term: GroupBlock) -> Population:
    """G, as arrays that lead with chain and draw."""
    return Population(*compiled(model, ("G", term), lambda: population(term.effects))(posterior))


def spreads_of(
    model: pm.Model, posterior: xr.Dataset, term: GroupBlock
) -> dict[tuple[str, ...], np.ndarray]:
    """G's sd for each column, and then its correlation for each pair of columns."""
    [C] = compiled(model, ("covariance", term), lambda: [term.covariance()])(posterior)
    sds, named = np.sqrt(np.diagonal(C, axis1=2, axis2=3)), list(enumerate(term.columns))
    found: dict[tuple[str, ...], np.ndarray] = {(name,): sds[..., j] for j, name in named}
    for (i, one), (j, other) in combinations(named, 2):
        found[one, other] = C[..., i, j] / (sds[..., i] * sds[..., j])
    return found


def choose(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a position on the last axis."""
    return (rng.random((*chances.shape[:-1], 1)) > chances.cumsum(-1)[..., :-1]).sum(-1)


def drawn_effects(
    model: pm.Model, posterior: xr.Dataset, labels: Mapping[GroupBlock, Sequence[Any]], seed: int
) -> NewEffects:
    """A new group's effects depend on its label and the seed, and not on the other groups."""
    populations = cache(lambda term: population_of(model, posterior, term))

    def draw(term: GroupBlock, numbers: np.ndarray) -> np.ndarray:
        log_weights, atoms, root = populations(term)
        weights, effects = np.exp(log_weights), []
        for number in numbers:
            key = zlib.crc32(f"{term.name} {labels[term][number]}".encode(errors="replace"))
            rng = np.random.default_rng([seed, key])
            noise = (root * rng.standard_normal(root[..., :1, :].shape)).sum(-1)
            atom = np.take_along_axis(atoms, choose(weights, rng)[..., None, None], 2)
            effects.append(atom[:, :, 0] + noise)
        return np.stack(effects, 2)

    return draw
