"""Find named columns in a pandas table, a Polars table or a mapping."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnpreg.models.data.columns import is_blank, listing, loosely


class Frame:
    """A user's table. Names are text, and a column is converted only when it is asked for."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            data = _from_mapping(data)
        if isinstance(data, pd.DataFrame):
            self.index = data.index
        elif _is_polars(data, "DataFrame"):
            self.index = pd.RangeIndex(len(data))
        else:
            mend = "data.collect()" if _is_polars(data, "LazyFrame") else "pd.DataFrame(...)"
            raise TypeError(
                "data must be a pandas or Polars DataFrame, or a mapping of columns, "
                f"not {type(data).__name__}. Pass {mend}."
            )
        self.data = data
        self.names = [str(name) for name in data.columns]

    def locate(
        self, names: Sequence[str], optional: Collection[str] = (), mend: str | None = None
    ) -> dict[str, int]:
        """Return each name's position. A name may differ from its column's in case or spacing."""
        positions = {}
        for name in names:
            found = [j for j, own in enumerate(self.names) if own == name]
            if len(found) > 1:
                raise ValueError(
                    f"The table has {len(found)} columns named {name!r}. Rename or drop the others."
                )
            if not found:
                # Where both "y" and "Y" are wanted, one may not stand in for the other.
                free = (j for j, own in enumerate(self.names) if own not in names)
                found = [j for j in free if loosely(self.names[j]) == loosely(name)]
            if len(found) > 1:
                raise ValueError(
                    f"Column {name!r} is ambiguous: the table has "
                    f"{listing([self.names[j] for j in found])}. Give the exact name."
                )
            if found:
                positions[name] = found[0]
            elif name not in optional:
                raise ValueError(f"The table has no column {name!r}. {self._hint(name, mend)}")
        return positions

    def column(self, position: int) -> pd.Series:
        if isinstance(self.data, pd.DataFrame):
            return self.data.iloc[:, position]
        return _from_polars(self.data.to_series(position))

    def empty_rows(self, candidates: np.ndarray) -> np.ndarray:
        """Narrow a mask to the rows with nothing in any column, as spreadsheets leave them."""
        empty = candidates.copy()
        for position in range(len(self.names)):
            if not empty.any():
                break
            cells = self.column(position).iloc[np.flatnonzero(empty)].astype(object)
            empty[empty] = cells.isna().to_numpy() | cells.map(is_blank).to_numpy(dtype=bool)
        return empty

    def _hint(self, name: str, mend: str | None) -> str:
        if name in [str(level) for level in self.index.names if level is not None]:
            return "It is in the index: pass data.reset_index()."
        if len(self.names) == 1 and any(mark in self.names[0] for mark in ";\t|,"):
            return f"Its only column is {self.names[0]!r}: read the file with the right sep=."
        spellings = {loosely(own): own for own in self.names}
        near = [spellings[key] for key in difflib.get_close_matches(loosely(name), spellings)]
        if near:
            return f"Did you mean {' or '.join(map(repr, near))}?"
        if "Unnamed: 1" in self.names:  # what pandas calls the blank cell beside a title
            return f"Its header is {listing(self.names)}: if that is a title, read with skiprows=."
        return mend or f"Choose from its columns: {listing(self.names, limit=20)}."


def names_in(argument: Any, known: Collection[str] = ()) -> tuple[str, ...]:
    """Read an argument that is None, a name or several names."""
    if argument is None:
        return ()
    if isinstance(argument, pd.Series | pd.DataFrame) or _is_polars(argument, "Series"):
        raise TypeError(
            f"Columns are given by name, not as a {type(argument).__name__}. "
            "Put the values in the table and pass their names."
        )
    if isinstance(argument, set | frozenset):  # a set's order changes between processes
        return tuple(sorted(map(str, argument)))
    # A tuple may be one of the `known` names, where the columns are a MultiIndex.
    single = isinstance(argument, str) or not isinstance(argument, Iterable)
    if single or (isinstance(argument, tuple) and str(argument) in known):
        return (str(argument),)
    return tuple(map(str, argument))


def _is_polars(data: Any, class_name: str) -> bool:
    """Polars is optional, so it is recognised without being imported."""
    return any(
        base.__module__.startswith("polars.") and base.__name__ == class_name
        for base in type(data).__mro__
    )


def _from_mapping(data: Mapping) -> pd.DataFrame:
    columns = {
        name: _from_polars(values) if _is_polars(values, "Series") else values
        for name, values in data.items()
    }
    lengths = {str(name): len(v) for name, v in columns.items() if pd.api.types.is_list_like(v)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns differ in length: {lengths}. Give each one value a row.")
    return pd.DataFrame(columns if lengths else [columns])


def _from_polars(series: Any) -> pd.Series:
    """Convert without `to_pandas`, which needs PyArrow and rounds long integers beside nulls."""
    dtype = type(series.dtype).__name__
    if dtype == "Enum":
        levels = series.dtype.categories.to_list()
        return pd.Series(pd.Categorical(series.to_numpy(), levels, ordered=True))
    if dtype == "Categorical":
        return pd.Series(pd.Categorical(series.to_numpy()))
    if series.dtype.is_nested() or dtype in ("Int128", "UInt128"):
        return pd.Series(series.to_list(), dtype=object)
    if series.dtype.is_integer():
        mask = series.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), mask))
    return pd.Series(series.to_numpy())
