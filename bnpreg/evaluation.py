"""What a model says of any rows, in each posterior draw."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph.basic import Variable

from bnpreg.evaluator import Arrays, Evaluator, compiled, draws_of
from bnpreg.new_groups import drawn_effects
from bnpreg.provenance import thinned
from bnpreg.quantities import quantity
from bnpreg.views import View

CHUNK = 2_000  # rows at a time
SAMPLED_ROWS, REFERENCE_DRAWS = 2_000, 16


def of_rows(view: View, key: Any, outputs: Callable[[], Any]) -> Evaluator:
    """The evaluator of graphs that have a value for each row."""
    key, groups = (view.rv, bool(view.obstacle), key), [] if view.obstacle else view.groups
    inputs = view.data, groups, view.drawn
    return compiled(view.model, key, lambda: map(view.restricted, outputs()), *inputs)


def of_quantities(view: View, names: Sequence[str]) -> Evaluator:
    def outputs() -> list[Variable]:
        return [
            quantity(view.model, view.rv, name, view.class_values, view.observed) for name in names
        ]

    return of_rows(view, tuple(names), outputs)


def batches(view: View, table: pd.DataFrame, codes: Arrays) -> Iterator[tuple[slice, Arrays]]:
    """Each chunk of the rows with its data, among which are its `codes` for each group term."""
    size = len(view.table) if view.obstacle else CHUNK
    for start in range(0, len(table), size):
        rows = slice(start, min(start + size, len(table)))
        yield rows, view.values(table.iloc[rows]) | {term: codes[term][rows] for term in codes}


def chunks(
    view: View,
    posterior: xr.Dataset,
    table: pd.DataFrame,
    wanted: Sequence[str] | Evaluator,
    random_seed: Any = 0,
    given: Arrays | None = None,
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Quantities, as chain by draw by row, for each chunk of a clean table.

    Its missing cells and the effects of its unseen groups are drawn. `given` has any other data.
    """
    evaluator = wanted if isinstance(wanted, Evaluator) else of_quantities(view, wanted)
    rng, codes, unseen = np.random.default_rng(random_seed), {}, {}
    for term in evaluator.groups:
        codes[term], unseen[term] = view.codes(term, table)
    new = drawn_effects(view.model, posterior, unseen, int(rng.integers(2**62)))
    evaluator.seed(rng)
    for rows, data in batches(view, table, codes):
        yield rows, evaluator(view.completed(posterior, data, rng), data | (given or {}), new)


def whole(
    view: View, posterior: xr.Dataset, table: pd.DataFrame, wanted: Sequence[str] | Evaluator
) -> list[np.ndarray]:
    """The same, for all of a table that is small enough."""
    parts = (values for _, values in chunks(view, posterior, table, wanted))
    return [np.concatenate(part, 2) for part in zip(*parts, strict=True)]


def average(view: View, posterior: xr.Dataset, value: Variable, weights: Any = 1.0) -> np.ndarray:
    """A graph's weighted mean over the training rows, by chain and draw.

    Past `SAMPLED_ROWS`, it is a sample's mean, less that sample's error in a few draws. What is
    left of the error is about a fiftieth of the posterior sd of one row's value.
    """
    if not value.ndim or value.broadcastable[0]:
        return draws_of(view.model, posterior, value.squeeze())
    weights = weights * view.weights(view.table)
    evaluator, rows = of_rows(view, value, lambda: [value]), np.flatnonzero(weights)

    def mean(draws: xr.Dataset, rows: np.ndarray) -> np.ndarray:
        shares = weights[rows] / weights[rows].sum()
        parts = chunks(view, draws, view.table.iloc[rows], evaluator)
        return np.sum([np.moveaxis(values, 2, -1) @ shares[at] for at, [values] in parts], 0)

    if len(rows) <= SAMPLED_ROWS:
        return mean(posterior, rows)
    sample = np.random.default_rng(0).choice(rows, SAMPLED_ROWS, replace=False)
    few = thinned(posterior, REFERENCE_DRAWS)
    return mean(posterior, sample) + (mean(few, rows) - mean(few, sample)).mean((0, 1))
