"""Which fold holds out each row, and which rows are held out together."""

from typing import Any

import numpy as np
import pandas as pd

from bnpreg.models.blocks import refuse_masked
from bnpreg.models.data.column_checks import refuse_missing, refuse_twins
from bnpreg.models.data.columns import read_column
from bnpreg.models.data.frames import Frame


def _labels(name: str, values: Any, index: pd.Index) -> pd.Categorical:
    """One label a row. A Series is matched by its index, since the model may have dropped rows."""
    if isinstance(values, pd.Series) and not values.index.equals(index):
        if not values.index.is_unique or not index.isin(values.index).all():
            raise ValueError(
                f"The rows of {name!r} cannot be matched to the model's by their index. "
                "Build the model from the same table, with a unique index."
            )
        values = values.reindex(index)
    refuse_masked(name, values)
    if len(values) != len(index):
        raise ValueError(f"{name} has {len(values):,} labels for {len(index):,} rows.")
    column = read_column(name, pd.Series(values), labels=True).observed()
    refuse_missing([column], np.ones(len(index), dtype=bool), "Every row needs a fold.")
    refuse_twins(column)
    return column.values


def groups_by(by: Any, data: Any, index: pd.Index) -> np.ndarray:
    """Each row's group in `data[by]`, as a code."""
    frame = Frame(data)
    try:
        [position] = frame.locate([str(by)]).values()
    except ValueError as error:
        raise ValueError(f"by={by!r}: {error} Or pass data= with that column.") from None
    return _labels(str(by), frame.column(position), index).codes.astype(int)


def held_whole(groups: np.ndarray, fold: pd.Categorical) -> bool:
    return bool((pd.Series(fold.codes).groupby(groups).nunique() == 1).all())


def _dealt(count: int, folds: int, shuffle: bool | None, rng: np.random.Generator) -> np.ndarray:
    if shuffle is not None:
        return (rng.permutation(count) if shuffle else np.arange(count)) % folds
    # Each run of `folds` neighbours goes one to a fold, in an order of its own: folds are balanced
    # along any sorting, yet follow no period in it. The seed is fixed so that models share folds.
    turns = np.tile(np.arange(folds), (-(-count // folds), 1))
    return np.random.default_rng(0).permuted(turns, axis=1).ravel()[:count]


def assign_folds(
    index: pd.Index,
    folds: Any,
    by: Any,
    groups: np.ndarray | None,
    shuffle: bool | None,
    rng: np.random.Generator,
) -> pd.Categorical:
    """Deal the rows, or their `groups` in `by`, to the folds, unless `folds` labels every row."""
    if np.ndim(folds):
        labels = _labels("folds", folds, index)
        if shuffle or not (groups is None or held_whole(groups, labels)):
            raise ValueError(
                "Fold labels already place every row: leave out by and shuffle, unless the labels "
                "keep each group of by whole."
            )
        if len(labels.categories) < 2:
            raise ValueError("folds has one label, which leaves no rows to fit. Give two or more.")
        return labels

    units, what = (
        (np.arange(len(index)), "rows") if groups is None else (groups, f"groups in {by!r}")
    )
    count = int(units.max(initial=-1)) + 1
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= count:
        raise ValueError(
            f"folds={folds!r} must be a whole number from 2 to the {count:,} {what}, "
            "or a label for each row."
        )
    return pd.Categorical(_dealt(count, int(folds), shuffle, rng)[units])
