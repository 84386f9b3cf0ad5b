"""Keeps `az.compare`, which pairs scores by position, from pairing those of different rows."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bnpreg.models.frames import Frame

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
class Rows:
    """Digests of the scored outcome, of the table's columns, and of the rows that share a score."""

    outcome: int | None
    columns: dict[str | None, tuple[int, int]]
    units: int | None

    @classmethod
    def of(cls, outcome: Any, table: Any = None, units: np.ndarray | None = None) -> "Rows":
        columns: dict[str | None, Any] = {}
        if table is not None:
            frame = Frame(table)
            columns = {name: frame.column(j) for j, name in enumerate(frame.names)}
            columns[None] = frame.index.to_flat_index()
        return cls(
            None if outcome is None else _digests(outcome)[0],
            {name: _digests(values) for name, values in columns.items()},
            None if units is None else _digests(units)[0],
        )

    def refuse_others(self, other: "Rows") -> None:
        if None not in (self.outcome, other.outcome) and self.outcome != other.outcome:
            raise ValueError(
                f"These scores are of different rows, or of outcomes on different scales. {MEND}"
            )
        for name in self.columns.keys() & other.columns.keys():
            (order, content), (other_order, other_content) = self.columns[name], other.columns[name]
            if content == other_content and order != other_order:
                raise ValueError(f"These scores have their rows in different orders. {MEND}")
        if self.units != other.units:
            raise ValueError(
                "These scores count different groups of rows as independent. "
                "Give each cross_validate the same by=."
            )


class Kind(str):
    """ArviZ's name for a kind of score. Comparing two of them also compares their rows.

    That comparison is the only one that `az.compare` makes between its results.
    """

    rows: Rows

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Kind):
            self.rows.refuse_others(other.rows)
        return str.__eq__(self, other)

    __hash__ = str.__hash__


class Paired:
    """For a subclass of ArviZ's results that has `rows`."""

    rows: Rows
    _kind: str

    @property
    def kind(self) -> str:
        kind = Kind(self._kind)
        kind.rows = self.rows
        return kind
