"""Read a user's training table into a schema and a clean copy, or say what is wrong with it."""

import math
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bnpreg.models.data import column_checks as checks
from bnpreg.models.data import gaps
from bnpreg.models.data.censoring import censoring_limits
from bnpreg.models.data.columns import NUMERIC_KINDS, Column, listing, read_column
from bnpreg.models.data.far_values import refuse_far_values
from bnpreg.models.data.frames import Frame, names_in
from bnpreg.models.data.grouping import read_groupings
from bnpreg.models.data.roles import (
    OF_OUTCOME,
    OPEN_ENDS,
    WEIGHTS,
    Roles,
    check_roles,
    opened,
    read_role,
    refuse_uninformative,
)
from bnpreg.models.data.schema import Covariate, Schema, filled_rows
from bnpreg.models.families.outcome_type import OutcomeType
from bnpreg.models.families.registry import FAMILIES, family_of
from bnpreg.models.limits import check_coefficients

type Names = Hashable | Iterable[Hashable]

FEWEST_ROWS = 3
ALSO_IN_X = ("entry", "trials", *WEIGHTS)


def read_table(
    data: Any,
    y: Names,
    x: Names,
    *,
    group: Names | None = None,
    groupings: Sequence[Sequence[str]] = (),
    outcome: str = "continuous",
    censored: tuple[float | None, float | None] | None = None,
    exposure: Hashable | None = None,
    missing: str = "error",
    far_values: str = "error",
    recorded: Roles | None = None,
) -> tuple[Schema, pd.DataFrame]:
    """Validate a training table, and fix its levels and scaling.

    The arguments are a builder's. The clean table has the used columns alone, as float64, bool or
    Categorical, with the user's index and with the names that were asked for, as text. A response
    of classes is an ordered Categorical, so that a subset of the rows keeps every class.
    `groupings` follow those of `group`: each is a list of columns, from the outermost.
    `recorded` has the column of each role in `roles.py`. Where gaps are imputed, the table keeps
    them, and the rows that lack the outcome.
    """
    frame = Frame(data)
    given = {"y": y, "x": x, "group": group, "exposure": exposure}
    roles = {role: names_in(names, frame.names) for role, names in given.items()}
    groupings = [*([name] for name in roles["group"]), *groupings]
    # A column that is also a covariate is read and stored as one.
    labelled = (name for names in groupings for name in names if name not in roles["x"])
    roles["group"] = tuple(dict.fromkeys(labelled))
    limits, family = censoring_limits(censored), family_of(outcome, OutcomeType)
    _check_options(roles, family, limits, missing)
    check_roles(
        recorded := recorded or {}, family, len(roles["y"]), any(map(math.isfinite, limits))
    )
    roles |= {role: (name,) for role, name in recorded.items()}
    derived = roles["y"] if "lower" in recorded else ()
    positions = frame.locate([name for names in roles.values() for name in names], derived)
    _refuse_shared_columns(roles, positions)

    columns = {
        name: _read(role, name, frame.column(positions[name]), family)
        for role, names in reversed(roles.items())
        for name in names
        if name in positions
    }
    filled = filled_rows(frame, list(columns.values()))
    for name in (*roles["y"], *roles["x"]):
        if name not in derived and filled.any() and columns[name].missing.all():
            raise ValueError(
                f"Column {name!r} is missing in every row. Fill it in or leave it out."
            )
    columns = opened(columns, recorded, roles["y"][0])
    columns = {name: columns[name] for names in roles.values() for name in names}
    outcomes = [*roles["y"], *(recorded[role] for role in OF_OUTCOME if role in recorded)]
    if missing == "impute":
        keys = {name for names in groupings for name in names}.union(recorded.values())
        rows, scored = _rows_to_impute(columns, filled, outcomes, set(roles["x"]) - keys)
    else:
        rows = scored = _usable_rows(list(columns.values()), filled, missing)
    for role, names in roles.items():
        for name in names:
            column = columns[name] if rows.all() else columns[name].take(rows)
            columns[name] = _settle(role, column, family, scored[rows])
            numbers = _numbers(role, _known(columns[name])) if role not in recorded else None
            if numbers is not None:
                refuse_far_values(f"Column {name!r}", numbers, far_values, role == "y")
    refuse_uninformative({n: columns[n].take(scored[rows]) for n in recorded.values()}, recorded)

    covariates = [columns[name] for name in roles["x"]]
    width, widest = max(((_describe(c).width, c.name) for c in covariates), default=(0, ""))
    mend = f"Use fewer covariates or levels ({widest!r} has {width:,}), or pass it as group."
    check_coefficients(sum(_describe(column).width for column in covariates), "x", mend)
    moments = [pair for column in covariates for pair in _moments(_known(column))]
    response = columns[roles["y"][0]]
    schema = Schema(
        responses=roles["y"],
        outcome=outcome,
        levels=response.levels if response.is_labels else (),
        censored=limits,
        exposure=roles["exposure"][0] if roles["exposure"] else None,
        covariates=tuple(map(_describe, covariates)),
        groups=(),
        centre=tuple(mean for mean, _ in moments),
        scale=tuple(sd for _, sd in moments),
        roles=dict(recorded),
    )
    table = schema.assemble(columns, frame.index if rows.all() else frame.index[rows])
    fitted = table if scored[rows].all() else table[scored[rows]]
    schema = replace(schema, groups=read_groupings(fitted, groupings))
    return _with_gaps(schema, table) if missing == "impute" else (schema, table)


def _with_gaps(schema: Schema, table: pd.DataFrame) -> tuple[Schema, pd.DataFrame]:
    """A covariate that describes a group takes its value from any of the group's rows."""
    imputed = {}
    for name in (c.name for c in schema.covariates if table[c.name].hasnans):
        if grouping := gaps.holder(table[name], table, schema.groups):
            table[name] = gaps.shared_within(table[name], table, grouping)
        if table[name].hasnans:
            imputed[name] = grouping.name if grouping else None
    return replace(schema, imputed=imputed), table


def _check_options(
    roles: Mapping[str, Sequence[str]],
    family: OutcomeType,
    limits: tuple[float, float],
    missing: str,
) -> None:
    if missing not in ("error", "drop", "impute"):
        raise ValueError(f'missing={missing!r} is unknown. Choose "error", "drop" or "impute".')
    for role in ("y", "x"):
        if not roles[role] and not (role == "x" and roles["group"]):
            raise ValueError(f"{role} names no column. Give at least one.")
    outcome = family.name
    is_censored, responses = any(map(math.isfinite, limits)), listing(roles["y"])
    if len(roles["y"]) > 1 and (is_censored or family.discrete):
        option = "censored=" if is_censored else f'outcome="{outcome}"'
        raise ValueError(
            f"Several responses ({responses}) must be continuous and uncensored. "
            f"With {option}, fit one at a time."
        )
    if is_censored and family.discrete:
        raise ValueError(
            f"censored= needs a continuous outcome, but {responses} is {outcome}. Leave it out."
        )
    if len(roles["exposure"]) > 1:
        raise ValueError(f"exposure names {listing(roles['exposure'])}. Give one column.")
    if roles["exposure"] and not family.takes_exposure:
        takers = " or ".join(f'"{name}"' for name, f in FAMILIES.items() if f.takes_exposure)
        raise ValueError(
            f"exposure={roles['exposure'][0]!r} needs outcome={takers}, "
            f'not "{outcome}". Change the outcome, or give the column as a covariate.'
        )


def _refuse_shared_columns(
    roles: Mapping[str, Sequence[str]], positions: Mapping[str, int]
) -> None:
    used: dict[int, str] = {}
    for role, names in roles.items():
        for name in (name for name in names if name in positions):
            if (first := used.get(positions[name])) and not (first == "x" and role in ALSO_IN_X):
                where = f"twice in {role}" if first == role else f"in both {first} and {role}"
                raise ValueError(f"Column {name!r} is given {where}. Give it one role, once.")
            used[positions[name]] = role


def _read(role: str, name: str, series: pd.Series, family: OutcomeType) -> Column:
    """Read a column as its role needs, refusing one that holds the wrong sort of thing."""
    if role not in ("y", "x", "group", "exposure"):
        return read_role(role, name, series)
    if role == "group" or (role == "y" and family.labelled):
        return read_column(name, series, labels=True)
    column = read_column(name, series)
    if role == "y":
        return checks.as_numbers(column, 'For classes, pass outcome="binary" or "ordinal".')
    if role == "exposure":
        return checks.as_numbers(column)
    if column.kind in ("text", "date"):
        checks.refuse_dates(column)
        checks.refuse_numbers_as_text(column, ' If they are labels, use astype("category").')
    checks.refuse_identifier(column)
    return column


def _rows_to_impute(
    columns: Mapping[str, Column], filled: np.ndarray, outcomes: Sequence[str], covariates: set[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows to keep, and of those that have the outcome."""
    lacking = np.array([columns[name].missing for name in outcomes])
    scored, mend = filled & ~lacking.all(0), "Only covariates are imputed: fill these in, or drop "
    needed = [column for name, column in columns.items() if name not in covariates]
    checks.refuse_missing(needed, scored, f"{mend}their rows.")
    groups = [column for column in needed if column.is_labels and column.name not in outcomes]
    checks.refuse_missing(groups, filled, f"{mend}their rows.")
    return filled, _usable_rows(needed, scored, "impute")


def _known(column: Column) -> Column:
    return column.take(~gone) if (gone := column.missing).any() else column


def _usable_rows(columns: Sequence[Column], filled: np.ndarray, missing: str) -> np.ndarray:
    if missing == "error":
        mend = 'Fill them in, or pass missing="drop". For covariates, there is "impute" too.'
        checks.refuse_missing(columns, filled, mend)
    rows = filled & ~np.logical_or.reduce([column.missing for column in columns])
    if rows.sum() < FEWEST_ROWS:
        if rows.sum() < filled.sum():
            mend = f"That leaves too few rows: at least {FEWEST_ROWS} are needed. Fill them in."
            checks.refuse_missing(columns, filled, mend)
        raise ValueError(
            f"The table has too few rows: {rows.sum()}. At least {FEWEST_ROWS} are needed."
        )
    if dropped := filled.sum() - rows.sum():
        counts = ((column.name, (column.missing & filled).sum()) for column in columns)
        warnings.warn(
            f"Dropped {dropped:,} of {filled.sum():,} rows, with missing values in "
            f"{', '.join(f'{name!r}: {count:,}' for name, count in counts if count)}.",
            stacklevel=6,
        )
    return rows


def _settle(role: str, column: Column, family: OutcomeType, scored: np.ndarray) -> Column:
    """Fix a column's levels, refusing one whose `scored` rows nothing can be learned from."""
    if role not in OPEN_ENDS:
        checks.refuse_infinite(column)
    if column.is_labels:
        if not (role == "y" and family.graded):
            column = column.observed()
        checks.refuse_twins(column)
    mends = {
        "y": "There is nothing to explain: check the column and how the rows were chosen.",
        "x": "Leave it out of x.",
    }
    if role in mends:
        checks.refuse_constant(_known(column if scored.all() else column.take(scored)), mends[role])
    return family.settle(column) if role == "y" else column


def _numbers(role: str, column: Column) -> np.ndarray | None:
    """The column's values, where the model takes them as quantities."""
    if not column.is_labels:
        return column.values
    ordinal = role == "y" and column.kind in NUMERIC_KINDS
    return checks.as_numbers(column).values if ordinal else None


def _describe(column: Column) -> Covariate:
    if column.is_labels:
        return Covariate(column.name, "categorical", column.levels)
    return Covariate(column.name, "boolean" if column.kind == "boolean" else "numeric")


def _moments(column: Column) -> list[tuple[float, float]]:
    """Return the mean and standard deviation of each of a covariate's features."""
    if column.is_labels:
        shares = np.bincount(column.values.codes)[1:] / len(column.values)
        return [(share, math.sqrt(share * (1 - share))) for share in shares.tolist()]
    # Within [-1, 1], sums lose nothing to an offset and squares neither overflow nor underflow.
    low, high = column.values.min() / 2, column.values.max() / 2
    middle, radius = high + low, high - low
    unit = (column.values - middle) / radius
    return [(float(middle + radius * unit.mean()), float(radius * unit.std()))]
