"""Reduce a column of any dtype to numbers or to labels."""

import datetime
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

type Label = bool | int | float | str

NUMERIC_KINDS = ("boolean", "integer", "float")
_INFERRED_KINDS = {
    "boolean": "boolean",
    "integer": "integer",
    **dict.fromkeys(["floating", "mixed-integer-float", "decimal", "empty"], "float"),
    **dict.fromkeys(["date", "datetime", "datetime64", "time", "period"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64"], "date"),
}
# Space between two digits is kept: "1 11" and "11 1" are different classes of different schools.
_SPACING = re.compile(r"(?<!\d) | (?!\d)")
_INVISIBLE = re.compile(r"[\x00\u00ad\u200b\u2060\ufeff]")
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")

_BYTES = re.compile(r"""^b(['"])(.*)\1$""")
_MIDNIGHT = re.compile(r"[ T]00:00(:00(\.0+)?)?(Z|\+00:00)?$")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_NUMERAL = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d\d?)?", re.ASCII | re.IGNORECASE)
_PUNCTUATION = re.compile(r"[.,'’_/]|(?<=\w)[-–](?=\w)")
_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")


@dataclass(frozen=True)
class Column:
    """Float64 values with NaN where missing, or a Categorical of plain labels.

    `kind` is how the user stored it: boolean, integer, float, text, category or date.
    """

    name: str
    kind: str
    values: Any

    @property
    def is_labels(self) -> bool:
        return isinstance(self.values, pd.Categorical)

    @property
    def missing(self) -> np.ndarray:
        return np.asarray(pd.isna(self.values))

    @property
    def levels(self) -> tuple[Label, ...]:
        return tuple(self.values.categories.tolist())

    def take(self, keep: np.ndarray) -> "Column":
        return replace(self, values=self.values[keep])

    def observed(self) -> "Column":
        """Drop the levels that no row has."""
        return replace(self, values=self.values.remove_unused_categories())

    def positions(self, levels: Sequence[Label]) -> np.ndarray:
        """Return each row's position among `levels`, or -1."""
        return _recode(self.values.codes, self.levels, levels)

    def with_levels(self, levels: Sequence[Label]) -> "Column":
        values = _categorical(self.positions(levels), levels, self.values.ordered)
        return replace(self, values=values)


def read_column(name: str, series: pd.Series, *, labels: bool = False) -> Column:
    """Read numbers as numbers, unless `labels` is set, and anything else as labels."""
    kind = _kind(name, series)
    if labels and kind == "float":
        _refuse_rounded_labels(name, series)
    if kind in NUMERIC_KINDS and not labels:
        if series.dtype == object:
            series = series.where(series.notna(), np.nan)
        return Column(name, kind, series.to_numpy(dtype=np.float64, na_value=np.nan, copy=True))

    if kind == "category" and isinstance(series.dtype, pd.CategoricalDtype):
        codes, distinct = series.cat.codes.to_numpy(), series.cat.categories
        ordered = bool(series.cat.ordered)
    elif kind == "category":
        encoded = series.array.__arrow_array__().combine_chunks()  # type: ignore[attr-defined]
        codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
        distinct, ordered = encoded.dictionary.to_pandas(), encoded.type.ordered
    else:
        (codes, distinct), ordered = pd.factorize(series), False
    found = [None if is_blank(value) else plain_label(value) for value in distinct.tolist()]
    levels = [label for label in dict.fromkeys(found) if label is not None]
    if kind != "category":
        levels.sort(key=lambda label: (isinstance(label, str), label))
    return Column(name, kind, _categorical(_recode(codes, found, levels), levels, ordered))


def plain_label(value: Any) -> Label:
    """Return a value that JSON holds exactly. 1.0 becomes 1, so that dtypes do not split groups."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real | Decimal):
        number: Any = value
        return int(number) if math.isfinite(number) and number == int(number) else float(number)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())  # libraries differ on whether a day is a date or a midnight
    return str(value)


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def loosely(label: Label) -> str:
    """Return one key for spellings that differ in case, spacing, Unicode form or a full stop."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", str(label))).casefold()
    return _FULL_STOP.sub("", _SPACING.sub("", " ".join(text.split())))


def roughly(label: Label) -> str:
    """Return one key for a label as other programs and other typists might write it.

    Beyond `loosely`, it ignores bytes, quotes, accents, punctuation and how a number is written.
    """
    text = _MIDNIGHT.sub("", _BYTES.sub(r"\2", str(label)).strip(" \t'\""))
    text = text.replace(",", "") if _THOUSANDS.fullmatch(text) else text
    if _NUMERAL.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        return f"{number.normalize():f}" if number == number.to_integral() else f"{number:.6e}"
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return _ZEROS.sub("", loosely(_PUNCTUATION.sub(" ", "".join(letters))))


def _refuse_rounded_labels(name: str, series: pd.Series) -> None:
    dtype: Any = getattr(series.dtype, "numpy_dtype", series.dtype)
    if digits := {"float32": 24, "float64": 53}.get(str(dtype)):
        sizes = np.abs(series.dropna().to_numpy(np.float64))
        if (sizes[np.isfinite(sizes)] > 2.0**digits).any():
            raise ValueError(
                f"Column {name!r} has labels too long for {dtype}, which rounds different ones to "
                "the same number. Read the column as integers or as text."
            )


def listing(values: Sequence[Any], limit: int = 5) -> str:
    shown = ", ".join(map(repr, values[:limit]))
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def _kind(name: str, series: pd.Series) -> str:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype) or str(dtype).startswith("dictionary<"):
        return "category"
    if isinstance(dtype, pd.SparseDtype):
        dtype = dtype.subtype
    by_code = {"b": "boolean", "i": "integer", "u": "integer", "f": "float", "M": "date"}
    if dtype.kind in by_code:
        return by_code[dtype.kind]
    if isinstance(dtype, pd.StringDtype):
        return "text"
    cells = series.dropna().astype(object)
    inferred = pd.api.types.infer_dtype(cells)
    if inferred in _INFERRED_KINDS:
        return _INFERRED_KINDS[inferred]
    types = {str} if inferred == "string" else set(map(type, cells))
    if all(issubclass(cell, Real | Decimal | np.bool_) for cell in types):
        return "float"
    for cell in types:
        if cell.__hash__ is None or issubclass(cell, complex | np.complexfloating):
            raise ValueError(
                f"Column {name!r} holds values of type {cell.__name__}. "
                "Each cell must be one real number or one label: split it into columns."
            )
    return "text"


def _recode(codes: np.ndarray, old: Sequence[Label | None], new: Sequence[Label]) -> np.ndarray:
    position: dict[Label | None, int] = {label: j for j, label in enumerate(new)}
    # The last entry serves the code -1, which marks a missing value.
    return np.array([*(position.get(label, -1) for label in old), -1], dtype=np.int64)[codes]


def _categorical(codes: np.ndarray, levels: Sequence[Label], ordered: bool) -> pd.Categorical:
    mixed = len(set(map(type, levels))) > 1  # pandas would turn 1 beside 2.5 into 1.0
    categories = pd.Index(list(levels), dtype=object if mixed else None)
    return pd.Categorical.from_codes(codes, categories, ordered=ordered)
