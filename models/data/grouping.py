"""Which group each row is in, by one column of labels or by several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnpreg.models.data.column_checks import refuse_constant
from bnpreg.models.data.columns import Column, Label, read_column


@dataclass(frozen=True)
class Grouping:
    """Where labels repeat, `parts` has each column and its labels, from the outermost."""

    name: str
    levels: tuple[Label, ...]
    parts: tuple[tuple[str, tuple[Label, ...]], ...] = ()

    @property
    def labels(self) -> dict[str, tuple[Label, ...]]:
        """The training labels of each of its columns."""
        return dict(self.parts) or {self.name: self.levels}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.labels)

    def read(self, table: pd.DataFrame) -> Column:
        """The groups of a clean table's rows."""
        return _joined(self.name, _labels(table, self.columns))


def _labels(table: pd.DataFrame, names: Sequence[str]) -> list[Column]:
    return [read_column(name, table[name], labels=True).observed() for name in names]


def _joined(name: str, columns: Sequence[Column]) -> Column:
    """A label for each combination, such as "north/3". Escapes keep different ones different."""
    if len(columns) == 1:
        return columns[0]
    codes = np.zeros(len(columns[0].values), np.int64)
    for column in columns:
        pairs = codes * len(column.levels) + column.values.codes
        _, rows, codes = np.unique(pairs, return_index=True, return_inverse=True)
    texts = [
        [str(label).replace("\\", "\\\\").replace("/", "\\/") for label in column.values[rows]]
        for column in columns
    ]
    levels = pd.Index(["/".join(parts) for parts in zip(*texts, strict=True)])
    return Column(name, "text", pd.Categorical.from_codes(codes, levels))


def read_groupings(table: pd.DataFrame, wanted: Sequence[Sequence[str]]) -> tuple[Grouping, ...]:
    """Each is called by its innermost column, or by all of them if another has that too."""
    groupings, innermost = [], [names[-1] for names in wanted]
    for names in wanted:
        name = names[-1] if innermost.count(names[-1]) == 1 else "/".join(names)
        groups = _joined(name, columns := _labels(table, names))
        refuse_constant(groups, "A group column needs more than one level: leave it out of group.")
        parts = tuple((column.name, column.levels) for column in columns if len(names) > 1)
        groupings.append(Grouping(name, groups.levels, parts))
    return tuple(groupings)
