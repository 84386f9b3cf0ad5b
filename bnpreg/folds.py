"""Which fold holds out each row."""

from typing import Any

import numpy as np
import pandas as pd

from bnpreg.models.column_checks import refuse_missing, refuse_twins
from bnpreg.models.columns import read_column
from bnpreg.models.frames import Frame


def _labels(name: str, values: Any, index: pd.Index) -> pd.Categorical:
    """One label a row. A Series is matched by its index, since the model may have dropped rows."""
    if isinstance(values, pd.Series) and not values.index.equals(index):
        if not values.index.is_unique or not index.isin(values.index).all():
            raise ValueError(
                f"The rows of {name!r} cannot be matched to the model's by their index. "
                "Build the model from the same table, with a unique index."
            )
        values = values.reindex(index)
    if len(values) != len(index):
        raise ValueError(f"{name} has {len(values):,} labels for {len(index):,} rows.")
    column = read_column(name, pd.Series(values), labels=True).observed()
    refuse_missing([column], np.ones(len(index), dtype=bool), "Every row needs a fold.")
    refuse_twins(column)
    return column.values


def assign_folds(
    index: pd.Index, folds: Any, by: Any, data: Any, rng: np.random.Generator | None
) -> pd.Categorical:
    """Deal the rows, or the groups in `data[by]`, to the folds in turn; `rng` shuffles them."""
    if np.ndim(folds):
        if by is not None or rng is not None:
            raise ValueError("Fold labels already place every row: leave out by and shuffle.")
        labels = _labels("folds", folds, index)
        if len(labels.categories) < 2:
            raise ValueError("folds has one label, which leaves no rows to fit. Give two or more.")
        return labels

    units, what = np.arange(len(index)), "rows"
    if by is not None:
        frame = Frame(data)
        try:
            [position] = frame.locate([str(by)]).values()
        except ValueError as error:
            raise ValueError(f"by={by!r}: {error} Or pass data= with that column.") from None
        units = _labels(str(by), frame.column(position), index).codes.astype(int)
        what = f"groups in {by!r}"
    count = units.max(initial=-1) + 1
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= count:
        raise ValueError(
            f"folds={folds!r} must be a whole number from 2 to the {count:,} {what}, "
            "or a label for each row."
        )
    return pd.Categorical((units if rng is None else rng.permutation(count)[units]) % folds)
