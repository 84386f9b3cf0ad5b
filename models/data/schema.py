"""What a training table fixes for good: roles, levels and scaling. New rows are read through it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bnpreg.models.data import column_checks as checks
from bnpreg.models.data import gaps
from bnpreg.models.data.censoring import at_limits, censoring_limits
from bnpreg.models.data.columns import Column, Label, listing, read_column
from bnpreg.models.data.frames import Frame
from bnpreg.models.data.grouping import Grouping
from bnpreg.models.data.roles import (
    OF_OUTCOME,
    OPEN_ENDS,
    OPTIONAL,
    WEIGHTS,
    check_rows,
    opened,
    read_role,
)
from bnpreg.models.families.outcome_type import OutcomeType
from bnpreg.models.families.registry import FAMILIES


@dataclass(frozen=True)
class Covariate:
    """A user's column: numeric, boolean or categorical. The first level is the reference."""

    name: str
    kind: str
    levels: tuple[Label, ...] = ()

    @property
    def width(self) -> int:
        """The number of design columns that it fills."""
        return len(self.levels) - 1 if self.kind == "categorical" else 1


@dataclass(frozen=True)
class Schema:
    """How a table's columns become arrays. `centre` and `scale` have one entry per feature."""

    responses: tuple[str, ...]
    outcome: str
    levels: tuple[Label, ...]
    censored: tuple[float, float]
    exposure: str | None
    covariates: tuple[Covariate, ...]
    groups: tuple[Grouping, ...]
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    rounded_limits: bool = True  # whether a value that is a rounded limit counts as censored
    roles: dict[str, str] = field(default_factory=dict)  # the column of each in `roles.py`
    # If gaps are imputed: the covariates with any, each with any grouping that holds it.
    imputed: dict[str, str | None] | None = None

    @property
    def family(self) -> OutcomeType:
        return FAMILIES[self.outcome]

    @property
    def free_noise(self) -> bool:
        """Whether the noise has a variance to learn, which two classes cannot show."""
        return self.family.free_noise and len(self.levels) != 2

    @property
    def features(self) -> tuple[str, ...]:
        """Unique names of the design's columns."""
        taken = {covariate.name for covariate in self.covariates}
        names = []
        for covariate in self.covariates:
            if covariate.kind != "categorical":
                names.append(covariate.name)
            for level in covariate.levels[1:]:
                name = f"{covariate.name}[{level}]"
                while name in taken:
                    name += "'"
                taken.add(name)
                names.append(name)
        return tuple(names)

    @property
    def numeric(self) -> tuple[bool, ...]:
        """Whether each feature is a measurement rather than a 0/1 indicator."""
        return tuple(c.kind == "numeric" for c in self.covariates for _ in range(c.width))

    def covariate(self, name: str) -> Covariate:
        return next(covariate for covariate in self.covariates if covariate.name == name)

    def positions(self, columns: Iterable[str]) -> list[int]:
        """Where the features of these covariates are, in the order given."""
        ends = np.cumsum([c.width for c in self.covariates]).tolist()
        spans = {c.name: range(e - c.width, e) for c, e in zip(self.covariates, ends, strict=True)}
        return [position for name in columns for position in spans[name]]

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON data, in which an absent censoring limit is None."""
        limits = [limit if math.isfinite(limit) else None for limit in self.censored]
        # A saved trace holds a digest of this, which fields that it does not use must not change.
        unused = ["roles"] * (not self.roles) + ["imputed"] * (self.imputed is None)
        return {k: v for k, v in asdict(self).items() if k not in unused} | {"censored": limits}

    def columns_of(self, *roles: str) -> list[str]:
        return [self.roles[role] for role in roles if role in self.roles]

    @property
    def outcome_columns(self) -> list[str]:
        """Those that a row needs for a score."""
        return [*self.responses, *self.columns_of(*OF_OUTCOME)]

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Schema":
        return _restored(
            cls,
            {"rounded_limits": False, **fields},
            censored=censoring_limits(fields["censored"]),
            covariates=[_restored(Covariate, own) for own in fields["covariates"]],
            groups=[_restored(Grouping, own) for own in fields["groups"]],
        )

    def clean(self, data: Any, *, checked: bool = False) -> pd.DataFrame:
        """Validate new rows and return the used columns, with plain dtypes.

        The outcome is kept only if every response is present and not wholly missing. Rows that
        were `checked` in one table with the training rows spell their groups as those do.
        """
        frame = Frame(data)
        categorical = {c.name: c.levels for c in self.covariates if c.kind == "categorical"}
        if self.levels:
            categorical[self.responses[0]] = self.levels
        names = [*self.responses, *(c.name for c in self.covariates)]
        groups = {n: own for g in self.groups for n, own in g.labels.items() if n not in names}
        names += groups
        names += [self.exposure] if self.exposure is not None else []
        roles = {name: role for role, name in self.roles.items() if name not in names}
        mend = "The model uses it, so add it." + " A new label gives a new group." * bool(groups)
        outcome = self.outcome_columns
        found = frame.locate([*names, *roles], [*outcome, *self.columns_of(*OPTIONAL)], mend)
        columns = {
            name: read_role(roles[name], name, frame.column(j))
            if name in roles
            else read_column(name, frame.column(j), labels=name in categorical or name in groups)
            for name, j in found.items()
        }
        rows = filled_rows(frame, list(columns.values()))
        columns = opened(columns, self.roles, *self.responses[:1])
        if any(
            name not in columns or (rows.any() and columns[name].missing.all()) for name in outcome
        ):
            columns = {name: c for name, c in columns.items() if name not in outcome}
        mend = "Fill them in, or drop those rows with dropna()."
        if any(columns[name].missing[rows].any() for name in outcome if name in columns):
            mend += " Predictions do not need the outcome: you may drop its column instead."
        imputable = self.imputable
        needed = [c for name, c in columns.items() if name not in imputable]
        checks.refuse_missing(needed, rows, mend)

        for name, column in columns.items():
            column = column if rows.all() else column.take(rows)
            if name in groups:
                column = column.observed()
                checks.refuse_respelled(column, () if checked else groups[name])
            elif name in categorical:
                column = _with_known_levels(column, categorical[name])
            else:
                column = checks.as_numbers(column, "It was numeric when the model was fitted.")
            if roles.get(name) not in OPEN_ENDS:
                checks.refuse_infinite(column)
            columns[name] = column
        return self.assemble(columns, frame.index[rows] if not rows.all() else frame.index)

    def assemble(self, columns: Mapping[str, Column], index: pd.Index) -> pd.DataFrame:
        """Check each complete column's values against its role, and make the cleaned table."""
        columns = dict(columns)
        for name in self.responses:
            if name in columns and self.levels:
                columns[name] = replace(columns[name], values=columns[name].values.as_ordered())
            elif name in columns:
                if self.rounded_limits:
                    values = at_limits(columns[name].values, self.censored)
                    columns[name] = replace(columns[name], values=values)
                checks.check_limits(columns[name], self.censored)
                self.family.check(columns[name])
        if self.exposure is not None:
            checks.check_exposure(columns[self.exposure])
        check_rows(columns, self.roles, *self.responses[:1])
        for name in (c.name for c in self.covariates if c.kind == "boolean"):
            values = columns[name].values
            wrong, mend = np.abs(values - 0.5) > 0.5, "It was boolean when the model was fitted."
            wrong |= values % 1 > 0
            checks.refuse_values(columns[name], wrong, "neither True nor False", mend)
            if not columns[name].missing.any():
                columns[name] = replace(columns[name], values=values == 1)
        table = pd.DataFrame({name: column.values for name, column in columns.items()}, copy=False)
        table.index = index
        return table

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        """Return the (rows, features) matrix in the data's units, with 0/1 indicators."""
        by_feature = np.empty((len(self.centre), len(table)))
        start = 0
        for covariate in self.covariates:
            block = by_feature[start : start + covariate.width]
            if covariate.kind == "categorical":
                codes = _known_codes(table, covariate.name, covariate.levels)
                block[:] = codes == np.arange(1, len(covariate.levels))[:, None]
                block[:, codes < 0] = np.nan
            else:
                block[:] = table[covariate.name].to_numpy()
            start += covariate.width
        return np.ascontiguousarray(by_feature.T)

    @property
    def imputable(self) -> set[str]:
        """The covariates that may have gaps. One that also says a row's group or limits may not."""
        others = {name for grouping in self.groups for name in grouping.columns}
        names = {c.name for c in self.covariates if self.imputed is not None}
        return names - others - {*self.roles.values()}

    def holder(self, name: str) -> Grouping | None:
        """The grouping that an imputed covariate describes."""
        return next((g for g in self.groups if g.name == (self.imputed or {}).get(name)), None)

    def cells(self, table: pd.DataFrame, name: str) -> np.ndarray:
        return gaps.cells_of(table[name], table, self.holder(name))

    def filled(self, table: pd.DataFrame) -> pd.DataFrame:
        """The training table, with provisional values in its gaps."""
        table = table.copy(deep=False)
        for name in self.imputed or ():
            table[name] = gaps.provisional(table[name], self.cells(table, name))
        return table

    def weights(self, table: pd.DataFrame) -> np.ndarray:
        """What each row counts for in a sum. Sampling weights that are not zero average 1."""
        name = next((name for name in self.columns_of(*WEIGHTS) if name in table), None)
        weights = np.ones(len(table)) if name is None else table[name].to_numpy(float)
        scaled = "sampling_weights" in self.roles and (weights > 0).any()
        return weights / weights[weights > 0].mean() if scaled else weights

    def design(self, table: pd.DataFrame) -> np.ndarray:
        """Return that matrix, standardised as the training table was."""
        matrix = self.matrix(table)
        matrix -= self.centre
        matrix /= self.scale
        return matrix

    @property
    def numbered(self) -> bool:
        """Whether the outcome is ordinal, with numbers as its labels."""
        numbers = not any(isinstance(level, str | bool) for level in self.levels)
        return numbers and self.family.graded

    @property
    def class_values(self) -> np.ndarray:
        """What each class counts for in a mean: an ordinal one's own number, or else its rank."""
        return np.array(self.levels if self.numbered else range(len(self.levels)))

    def has_outcome(self, table: pd.DataFrame) -> bool:
        return all(name in table.columns for name in self.outcome_columns)

    def response(self, table: pd.DataFrame) -> np.ndarray:
        """Return values, counts or class codes: (rows,), or (rows, responses) for several."""
        if not self.has_outcome(table):
            raise ValueError(
                f"The table lacks the outcome: add values for {listing(self.responses, limit=20)}."
            )
        if self.levels:
            return _known_codes(table, self.responses[0], self.levels)
        dtype = np.int64 if self.family.discrete else np.float64
        values = np.array(table[list(self.responses)], dtype=dtype, order="C")
        return values[:, 0] if len(self.responses) == 1 else values

    def outcome_values(self, table: pd.DataFrame) -> np.ndarray:
        """Return the response on the scale of its predictions."""
        response = self.response(table)
        return self.class_values[response] if self.levels else response

    def codes(self, table: pd.DataFrame, name: str) -> tuple[np.ndarray, tuple[Label, ...]]:
        """Return each row's group, and the unseen labels, which are numbered after the known."""
        grouping = {group.name: group for group in self.groups}[str(name)]
        levels, column = grouping.levels, grouping.read(table)
        unseen = _unseen(column, levels)
        return column.positions(levels + unseen), unseen

    def all_codes(self, table: pd.DataFrame) -> list[np.ndarray]:
        """Return each row's group, in each grouping."""
        return [self.codes(table, grouping.name)[0] for grouping in self.groups]

    def log_exposure(self, table: pd.DataFrame) -> np.ndarray:
        if self.exposure is None:
            return np.zeros(len(table))
        return np.log(table[self.exposure].to_numpy(dtype=np.float64))


def filled_rows(frame: Frame, columns: Sequence[Column]) -> np.ndarray:
    """Return a mask without the wholly empty rows. In a lone column a gap is a missing value."""
    if len(frame.names) == 1:
        return np.ones(len(frame.index), dtype=bool)
    return ~frame.empty_rows(np.logical_and.reduce([column.missing for column in columns]))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _restored[T](cls: type[T], fields: Mapping[str, Any], **changes: Any) -> T:
    return cls(**{name: _tuples(value) for name, value in {**fields, **changes}.items()})


def _unseen(column: Column, levels: Sequence[Label]) -> tuple[Label, ...]:
    known = set(levels)
    return tuple(level for level in column.levels if level not in known)


def _with_known_levels(column: Column, levels: Sequence[Label]) -> Column:
    column = column.observed()
    if unseen := _unseen(column, levels):
        checks.refuse_respelled(column, levels)
        raise ValueError(
            f"Column {column.name!r} has unseen categories: {listing(unseen)}. The model knows "
            f"{listing(levels, limit=10)}. Recode or drop those rows, or refit with them."
        )
    return column.with_levels(levels)


def _known_codes(table: pd.DataFrame, name: str, levels: Sequence[Label]) -> np.ndarray:
    column = _with_known_levels(read_column(name, table[name], labels=True), levels)
    return column.values.codes.astype(np.int64)
