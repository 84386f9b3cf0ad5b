"""Keeps `az.compare`, which pairs scores by position, from pairing those of different rows."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bnpreg.models.data.frames import Frame

DISTINCT = 0.9  # share of the outcomes, past which few rows could trade places unseen
MEND = "Fit every model to one table, in one order, and drop incomplete rows beforehand."


def _digests(values: Any) -> tuple[int, int]:
    """Of the values in their order, and in any order. Numbers compare in single precision."""
    series = pd.Series(np.ravel(values) if isinstance(values, np.ndarray) else values)
    if pd.api.types.is_numeric_dtype(series):
        with np.errstate(over="ignore"):
            series = series.astype("float32")
    elif series.dtype == object:  # whose cells may be lists
        series = series.astype(str)
    hashes = pd.util.hash_pandas_object(series, index=False).to_numpy()
    return zlib.crc32(hashes.tobytes()), zlib.crc32(np.sort(hashes).tobytes())


@dataclass(frozen=True)
class RowDigests:
    """Digests of the scored outcome, of the table, and of the rows that share a score."""

    outcome: int | None
    distinct: bool  # whether the outcome alone tells the rows apart
    index: int | None  # None if it only counts the rows
    columns: dict[str, tuple[int, int]]
    units: int | None

    @classmethod
    def of(cls, outcome: Any, table: Any = None, units: np.ndarray | None = None) -> "RowDigests":
        index, columns = None, {}
        if table is not None:
            frame = Frame(table)
            columns = {name: _digests(frame.column(j)) for j, name in enumerate(frame.names)}
            if not frame.index.equals(pd.RangeIndex(len(frame.index))):
                index = _digests(frame.index.to_flat_index())[0]
        return cls(
            None if outcome is None else _digests(outcome)[0],
            outcome is not None and len(np.unique(outcome)) > DISTINCT * np.size(outcome),
            index,
            columns,
            None if units is None else _digests(units)[0],
        )

    def _same_table(self, other: "RowDigests") -> bool:
        """A column may have been transformed, and an index reset, but hardly both at once."""
        shared = [
            (own, other.columns[name])
            for name, own in self.columns.items()
            if name in other.columns
        ]
        if any(one[1] == two[1] and one[0] != two[0] for one, two in shared):
            return False
        if self.index == other.index:
            return True
        labelled = None not in (self.index, other.index)
        return all(one == two for one, two in shared) and (len(shared) > 1 or not labelled)

    def refuse_others(self, other: "RowDigests") -> None:
        known = None not in (self.outcome, other.outcome)
        if known and self.outcome != other.outcome:
            raise ValueError(
                f"These scores are of different rows, or of outcomes on different scales. {MEND}"
            )
        if not ((known and self.distinct) or self._same_table(other)):
            raise ValueError(f"These scores are of different rows, or in different orders. {MEND}")
        if self.units != other.units:
            raise ValueError(
                "These scores count different groups of rows as independent. "
                "Give each cross_validate the same by=."
            )


class Kind(str):
    """ArviZ's name for a kind of score. Comparing two of them also compares their rows.

    That comparison is the only one that `az.compare` makes between its results.
    """

    rows: RowDigests

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Kind):
            self.rows.refuse_others(other.rows)
        return str.__eq__(self, other)

    __hash__ = str.__hash__


class CheckedRows:
    """For a subclass of ArviZ's results that has `rows`."""

    rows: RowDigests
    _kind: str

    @property
    def kind(self) -> str:
        kind = Kind(self._kind)
        kind.rows = self.rows
        return kind
