"""The mistakes a column can hold. Each error names the column, the cause and the mend."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bnpreg.models.data.columns import Column, Label, listing, loosely, plain_label, roughly

# Accounts write a negative number as (1.5) or 1.5-.
_NUMBER = re.compile(r"[-+−(]?[$€£]?[-+−(]?[.,]?\d[\d.,']*(e[-+]?\d+)?[%$€£]?[-)]?")
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d{4}|\d\d))([ T]\d\d?:.*)?")
_NO_VALUE = {"na", "n/a", "n.a", "#n/a", "nan", "null", "none", "missing", "-", "--", ".", "?"}
_ID_WORDS = {"id", "uid", "identifier", "rowid", "rowname", "rownames", "row", "unnamed"}
_FEWEST_ID_ROWS = 10  # in fewer rows, real covariates are often all distinct
_SAMPLE = 1_000  # labels enough to tell what a text column holds


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip().lower())) or text.strip("+- ").lower() == "inf"


def as_numbers(column: Column, mend: str = "Convert it to numbers.") -> Column:
    """Return a column of numbers, which may have been stored as categories."""
    if not column.is_labels:
        return column
    column = column.observed()
    text = [level for level in column.levels if isinstance(level, str)]
    if text:
        refuse_dates(column)
        refuse_numbers_as_text(column)
        raise ValueError(
            f"Column {column.name!r} must be numeric but holds text: {listing(text)}. {mend}"
        )
    values = np.array([*column.levels, np.nan], dtype=np.float64)[column.values.codes]
    return replace(column, values=values)


def refuse_dates(column: Column) -> None:
    sample = column.levels[:_SAMPLE]
    if column.kind == "date" or (sample and all(_DATE.fullmatch(str(v).strip()) for v in sample)):
        raise ValueError(
            f"Column {column.name!r} holds dates or times: {listing(sample[:2])}. Convert it to a "
            "number, such as days since the start, or to a category, such as the month."
        )


def refuse_numbers_as_text(column: Column, otherwise: str = "") -> None:
    levels = column.levels
    sample = levels[:: max(1, len(levels) // _SAMPLE)]
    numbers = [v for v in sample if _NUMBER.fullmatch("".join(str(v).lower().split()))]
    others = [v for v in sample if v not in numbers]
    only_gaps = all(loosely(v) in _NO_VALUE for v in others)
    # A few numerals among labels, as in 0, 1, 2 and "3+", are categories.
    if not numbers or not (only_gaps or len(numbers) >= max(10, 4 * len(others))):
        return
    text = [v for v in numbers if isinstance(v, str)]
    if commas := [v for v in text if "," in v]:
        cause = f"decimal commas or thousands separators, as in {commas[0]!r}"
        mend = 'Read the file with decimal="," or thousands=","'
    elif others:
        cause = f"entries that are not numbers: {listing(others)}"
        mend = "Correct them, or read the file with na_values=[...]"
    elif spaced := [v for v in text if v.split() != [v]]:
        cause = f"stray spaces, as in {spaced[0]!r}"
        mend = "Remove the spaces and convert it with pd.to_numeric"
    else:
        example = next((v for v in text if not re.fullmatch(r"-?[0-9.]+", v)), text[0])
        cause = f"entries such as {example!r}"
        mend = "Remove any units, write negatives as -1, and convert it with pd.to_numeric"
    raise ValueError(
        f"Column {column.name!r} holds numbers read as text, with {cause}. {mend}.{otherwise}"
    )


def refuse_identifier(column: Column) -> None:
    """Floats are never refused: that is the way out, and how a cleaned table stores integers."""
    if column.kind not in ("integer", "text", "category"):
        return
    values = column.values[~column.missing]
    n = len(values)
    if n < _FEWEST_ID_ROWS:
        return
    if column.is_labels:
        distinct = len(column.observed().levels)
        # A few rows taken from a larger table are often distinct, but leave most levels unused.
        sparse = column.kind == "category" and (n < 50 or 2 * distinct < len(column.levels))
        if distinct >= 0.9 * n and not sparse:
            raise ValueError(
                f"Column {column.name!r} looks like an ID: it has {distinct:,} distinct labels in "
                f"{n:,} rows. Leave it out of x."
            )
        return
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", column.name)
    named = any(word.lower() in _ID_WORDS or word.endswith("ID") for word in words)
    named |= loosely(column.name) == "index"  # alone, since a price index is a measurement
    counts_rows = values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    if counts_rows or (named and bool(np.diff(np.sort(values)).all())):
        raise ValueError(
            f"Column {column.name!r} looks like an ID or a row number: every row has its own "
            "integer. Leave it out of x or, if it is a measurement, convert it with astype(float)."
        )


def refuse_twins(column: Column, known: Sequence[Label] = ()) -> None:
    """Refuse two spellings of one label, within the column or between it and `known`."""
    labels = dict.fromkeys([*known, *column.levels])
    if not any(isinstance(label, str) for label in labels):
        return
    numbers = {label: label for label in labels if not isinstance(label, str)}
    spellings: dict[str, Label] = {}
    for label in labels:
        twin = spellings.setdefault(loosely(label), label)
        if numbers and isinstance(label, str) and re.fullmatch(r"\s*-?\d+(\.\d*)?\s*", label):
            twin = numbers.get(float(label), twin)
        if twin != label:
            cause = "type: one is text, the other is not"
            if isinstance(twin, str) and isinstance(label, str):
                cause = "case or spacing"
                if len({"".join(v.casefold().split()) for v in (twin, label)}) > 1:
                    cause = f"a full stop or in Unicode form ({twin!a} and {label!a})"
            where = " (counting those it was fitted on)" if known else ""
            raise ValueError(
                f"Column {column.name!r} has labels{where} {twin!r} and {label!r}, which differ "
                f"only in {cause}. Write them alike, or rename one if they are not the same."
            )


def refuse_respelled(column: Column, known: Sequence[Label]) -> None:
    """Refuse a label that is not `known`, and looks like another way to write one that is."""
    refuse_twins(column, known)
    unseen = set(column.levels).difference(known)
    spellings = {roughly(label): label for label in known} if unseen else {}
    for label in (label for label in column.levels if label in unseen):
        if (twin := spellings.get(roughly(label))) is not None:
            raise ValueError(
                f"Column {column.name!r} has the new label {label!r}, which looks like the known "
                f"{twin!r} in another spelling or type. Write it as in training or, if it really "
                "is new, rename it."
            )


def refuse_missing(columns: Sequence[Column], rows: np.ndarray, mend: str) -> None:
    """Refuse missing values among the rows of a mask."""
    masks = {column.name: column.missing & rows for column in columns}
    counts = [f"{name!r}: {mask.sum():,}" for name, mask in masks.items() if mask.any()]
    if counts:
        incomplete = np.logical_or.reduce(list(masks.values())).sum()
        raise ValueError(
            f"{incomplete:,} of {rows.sum():,} rows are incomplete, with missing values in "
            f"{', '.join(counts)}. {mend}"
        )


def refuse_infinite(column: Column) -> None:
    if column.is_labels:
        count = np.count_nonzero(column.positions([-math.inf, math.inf]) >= 0)
    else:
        count = np.count_nonzero(np.isinf(column.values))
    if count:
        raise ValueError(
            f"Column {column.name!r} is infinite in {_rows(count)}. "
            "Correct those values or drop their rows."
        )


def refuse_constant(column: Column, mend: str) -> None:
    if not len(column.values):
        raise ValueError(f"Column {column.name!r} is missing wherever the outcome is known. {mend}")
    if column.is_labels:
        constant = len(column.observed().levels) < 2
    else:
        low, high = column.values.min(), column.values.max()
        # Standardising would blow rounding error, as in 0.1 + 0.2 against 0.3, up into a signal.
        constant = high <= low + 2 * np.spacing(abs(low))
    if constant:
        value = column.values[0]
        value = bool(value) if column.kind == "boolean" else plain_label(value)
        raise ValueError(f"Column {column.name!r} is constant: every row is {value!r}. {mend}")


def refuse_values(column: Column, wrong: np.ndarray, cause: str, mend: str) -> None:
    if wrong.any():
        example = float(column.values[wrong.argmax()])
        raise ValueError(
            f"Column {column.name!r} is {cause} in {_rows(wrong.sum())}, as in {example!r}. {mend}"
        )


def check_limits(column: Column, censored: tuple[float, float]) -> None:
    y, (lower, upper) = column.values, censored
    mend = "A censored value is recorded at its limit: correct censored=, or clip the column."
    refuse_values(column, y < lower, f"below the lower censoring limit {lower!r}", mend)
    refuse_values(column, y > upper, f"above the upper censoring limit {upper!r}", mend)


def check_exposure(column: Column) -> None:
    mend = "An exposure must be positive, and is not on the log scale: correct or drop those rows."
    refuse_values(column, column.values <= 0, "zero or negative", mend)


def _rows(count: int | np.integer) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
