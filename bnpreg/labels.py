"""Labels and indexes as JSON-safe data, read back without evaluating anything."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_READERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *parts: parts,
    "interval": pd.Interval,
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
}


def encode_label(label: Any) -> Any:
    """A label of any other type becomes its text."""
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    if label is None or label is pd.NA or label is pd.NaT:
        return None
    if isinstance(label, bool | int | float | str):
        return label
    if isinstance(label, tuple):
        return ["tuple", *map(encode_label, label)]
    if isinstance(label, pd.Interval):
        return ["interval", encode_label(label.left), encode_label(label.right), label.closed]
    if isinstance(label, datetime.date):
        return ["timestamp" if isinstance(label, datetime.datetime) else "date", label.isoformat()]
    return str(label)


def decode_label(stored: Any) -> Any:
    if isinstance(stored, list):
        return _READERS[stored[0]](*map(decode_label, stored[1:]))
    return stored


def encode_index(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.MultiIndex):
        return {"levels": [encode_index(index.get_level_values(j)) for j in range(index.nlevels)]}
    stored = {"name": encode_label(index.name)}
    if isinstance(index, pd.RangeIndex):
        return stored | {"range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.CategoricalIndex):
        categories, ordered = encode_index(index.categories), bool(index.dtype.ordered)  # type: ignore[union-attr]
        return stored | {
            "categories": categories,
            "ordered": ordered,
            "codes": index.codes.tolist(),
        }
    # Arrow's dtypes would make the file depend on PyArrow, and not all can be read from their name.
    dtype = None if isinstance(index.dtype, pd.ArrowDtype) else str(index.dtype)
    return stored | {"dtype": dtype, "labels": [encode_label(label) for label in index]}


def decode_index(stored: dict[str, Any]) -> pd.Index:
    if "levels" in stored:
        return pd.MultiIndex.from_arrays([decode_index(level) for level in stored["levels"]])
    name = decode_label(stored["name"])
    if "range" in stored:
        return pd.RangeIndex(*stored["range"]).rename(name)
    if "codes" in stored:
        categories = decode_index(stored["categories"])
        values = pd.Categorical.from_codes(stored["codes"], categories, stored["ordered"])
        return pd.CategoricalIndex(values, name=name)
    labels = [decode_label(label) for label in stored["labels"]]
    return pd.Index(labels, dtype=stored["dtype"], name=name, tupleize_cols=False)
