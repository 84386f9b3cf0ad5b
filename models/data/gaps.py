"""The missing cells of covariates that are imputed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bnpreg.models.data.grouping import Grouping

FEWEST_REPEATS = 10  # of a group's value, to show that a covariate is the group's
GOLDEN = (5**0.5 - 1) / 2


def _codes(grouping: Grouping, table: pd.DataFrame) -> np.ndarray:
    return grouping.read(table).values.codes


def holder(
    column: pd.Series, table: pd.DataFrame, groupings: Sequence[Grouping]
) -> Grouping | None:
    """The coarsest grouping within which a covariate is constant, where it is known."""
    for grouping in sorted(groupings, key=lambda own: len(own.levels)):
        groups = column.groupby(_codes(grouping, table))
        repeated = groups.first()[groups.count() > 1]
        repeats = column.count() - groups.first().count()
        if groups.nunique().max() == 1 and repeats >= FEWEST_REPEATS and repeated.nunique() > 1:
            return grouping
    return None


def shared_within(column: pd.Series, table: pd.DataFrame, grouping: Grouping) -> pd.Series:
    """A group's covariate, with its gaps filled from the group's other rows."""
    known = column.groupby(_codes(grouping, table)).transform("first")
    return column.where(column.notna(), known.array)


def cells_of(column: pd.Series, table: pd.DataFrame, grouping: Grouping | None) -> np.ndarray:
    """For each row, which unknown it holds, counting from 1. A group shares one."""
    missing, numbers = column.isna().to_numpy(), np.zeros(len(column), int)
    owners = _codes(grouping, table)[missing] if grouping else np.flatnonzero(missing)
    numbers[missing] = 1 + np.unique(owners, return_inverse=True)[1]
    return numbers


def provisional(column: pd.Series, cells: np.ndarray) -> pd.Series:
    """With each unknown at a known value, evenly over their quantiles, to set scales and knots."""
    known = column.dropna().sort_values().array
    picks = known[(cells * GOLDEN % 1 * len(known)).astype(int)]
    return column.where(cells == 0, picks)
