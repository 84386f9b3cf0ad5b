"""What the plots need to know of a model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bnpreg.models.families.layers import unweighted
from bnpreg.models.families.outcomes import CensoredRV, ContinuousRV
from bnpreg.models.families.transformed import TransformedRV
from bnpreg.models.graph import made_by
from bnpreg.models.scaling import BEND, NEVER, decompress
from bnpreg.structure import CurveBlock
from bnpreg.views import View

MOST_ROWS = 2_000


def position(argument: str, given: Any, names: Sequence[str]) -> int:
    """Which of `names` an argument picks; the first by default."""
    if given is not None and str(given) not in names:
        raise ValueError(f"{argument}={given!r} is unknown; choose from {list(names)}.")
    return 0 if given is None else names.index(str(given))


def chosen_term(term: Any, among: list[CurveBlock], caller: str, kind: str) -> CurveBlock:
    if not among:
        raise ValueError(
            f"{caller} needs {kind}, and this model has none. "
            "plot_partial_dependence and plot_surface draw any model."
        )
    return among[position("term", term, [curve.name for curve in among])]


def outcome_label(view: View, response: int = 0) -> str:
    """What the expected outcome is."""
    name, levels = view.responses[response], view.levels
    if all(type(level) in (int, float) for level in levels) and list(view.class_values) != [0, 1]:
        return name
    return f"P({name} = {levels[1]})" if len(levels) == 2 else f"{name} (class, from 0)"


def has_residuals(view: View) -> bool:
    """Whether the outcome is its predictor plus noise."""
    additive = made_by(rv := unweighted(view.rv), ContinuousRV, pm.Normal, pm.StudentT)
    return additive and not (view.discrete or made_by(rv, CensoredRV, TransformedRV))


def some_rows(table: pd.DataFrame, most: int = MOST_ROWS) -> pd.DataFrame:
    """The table, or the same random rows of it each time."""
    return table.iloc[np.sort(np.random.default_rng(0).permutation(len(table))[:most])]


def typical(
    view: View, posterior: xr.Dataset, table: pd.DataFrame, count: int
) -> tuple[xr.Dataset, pd.DataFrame]:
    """Group effects at their mean, and copies of a row of medians and commonest levels."""
    effects = (posterior[term.effects.name] for term in view.groups)
    rows = table.iloc[np.zeros(count, int)].copy()
    for column, values in table.items():
        rows[column] = values.median() if values.dtype == float else values.mode().iloc[0]
    return posterior.assign({e.name: 0 * e + e.mean(e.dims[2:3]) for e in effects}), rows


class CovariateAxis(NamedTuple):
    """How a term reads a covariate: standardised and, past `bend`, on a log scale."""

    covariate: str
    centre: float
    unit: float
    bend: float

    def original(self, places: Any) -> np.ndarray:
        return self.centre + self.unit * decompress(places, self.bend, np)


def scale_of(view: View, table: pd.DataFrame, places: np.ndarray) -> CovariateAxis | None:
    """The covariate that a term puts at these places in these rows, if it is one."""
    for name in (covariate.name for covariate in view.covariates):
        for bend in (NEVER, BEND) if table[name].dtype.kind in "fiub" else ():
            column, straight = table[name].to_numpy(float), decompress(places, bend, np)
            unit, centre = np.polyfit(straight, column, 1)
            if np.abs(centre + unit * straight - column).max() < 1e-7 * np.ptp(column):
                return CovariateAxis(name, centre, unit, bend)
    return None
