"""Checks the new values that a user gives for a hand-written model's `pm.Data`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnpreg.models.blocks import refuse_masked
from bnpreg.models.data.column_checks import refuse_missing, refuse_respelled
from bnpreg.models.data.columns import Label, listing, plain_label, read_column
from bnpreg.models.data.frames import Frame


def named_values(data: Any, known: Collection[str]) -> tuple[dict[str, Any], pd.Index | None]:
    """A mapping's values, or a table's `known` columns and its index."""
    if isinstance(data, Mapping):
        if unknown := [str(name) for name in data if str(name) not in known]:
            raise ValueError(
                f"data has {listing(unknown)}, which the model does not know. "
                f"It takes {listing(list(known), limit=20)}."
            )
        return {str(name): values for name, values in data.items()}, None
    frame = Frame(data)
    positions = frame.locate([name for name in known if name in frame.names])
    return {name: frame.column(j) for name, j in positions.items()}, frame.index


def numbers(name: str, given: Any, like: np.ndarray, per_row: bool = True) -> np.ndarray:
    """Finite numbers with the type of `like`, and its shape but for the first axis."""
    refuse_masked(name, given)
    try:
        values = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name!r} must be an array of numbers, as it was in training.") from None
    if values.ndim != like.ndim or values.shape[1:] != like.shape[1:]:
        mend = "Give it a first axis over the new rows." if per_row else "Keep that form."
        raise ValueError(f"{name!r} has the shape {values.shape}, and had {like.shape}. {mend}")
    if bad := np.count_nonzero(~np.isfinite(values)):
        raise ValueError(f"{name!r} has {bad:,} missing or infinite values; drop or fill them.")
    with np.errstate(invalid="ignore"):
        typed = values.astype(like.dtype)
    if like.dtype.kind != "f" and (typed != values).any():
        raise ValueError(
            f"{name!r} has {values[typed != values][0]:g}, which its type {like.dtype} cannot "
            "hold. Give such values as it had in training, or build the model with floats."
        )
    return typed


def coded(name: str, given: Any, levels: Sequence[Any]) -> tuple[np.ndarray, list[Label]]:
    """Each row's position among the labels that are returned, of which `levels` come first."""
    refuse_masked(name, given)
    if np.ndim(given) != 1:
        raise ValueError(f"{name!r} has the shape {np.shape(given)}. Give one label for each row.")
    column = read_column(name, pd.Series(given), labels=True).observed()
    refuse_missing([column], np.ones(len(given), bool), "A new label gives a new group.")
    refuse_respelled(column, known := [*map(plain_label, levels)])
    labels = list(dict.fromkeys([*known, *column.levels]))
    return column.positions(labels), labels
