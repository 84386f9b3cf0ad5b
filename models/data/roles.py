"""The columns that say how each row's outcome was recorded, and what the row counts for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bnpreg.models.data import column_checks as checks
from bnpreg.models.data.columns import Column, listing, loosely, read_column
from bnpreg.models.data.frames import Frame, names_in
from bnpreg.models.families.outcome_type import OutcomeType

type Roles = Mapping[str, str]  # a column's name by its role

# What a gap in such a column means.
OPEN_ENDS = {"floor": -np.inf, "ceiling": np.inf, "lower": -np.inf, "upper": np.inf}
OF_OUTCOME = ("event", "lower", "upper")  # without which new rows have no outcome
WEIGHTS = ("weights", "sampling_weights")
OPTIONAL = (*OF_OUTCOME, "entry", *WEIGHTS)  # in new rows
EVENTS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y", "event", "observed", "uncensored"], 1.0),
    **dict.fromkeys(["dead", "died", "death", "deceased", "failed", "failure"], 1.0),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n", "none", "noevent", "censored"], 0.0),
    **dict.fromkeys(["alive", "living", "survived"], 0.0),
}


def _is_name(end: Any, frame: Frame) -> bool:
    """A limit may be a number, even as text."""
    return isinstance(end, str) and (end in frame.names or not checks.is_number(end))


def named_roles(frame: Frame, censored: Any, interval: Any, **given: Any) -> tuple[Roles, Any]:
    """From a builder's arguments. Also return `censored`, with None in place of each name."""
    if isinstance(censored, tuple | list) and len(censored) == 2:
        ends = zip(("floor", "ceiling"), censored, strict=True)
        given |= {role: end for role, end in ends if _is_name(end, frame)}
        censored = tuple(None if _is_name(end, frame) else end for end in censored)
    if interval is not None:
        if len(names := names_in(interval)) != 2:
            raise ValueError(f"interval={interval!r} must name two columns: (lower, upper).")
        given |= dict(zip(("lower", "upper"), names, strict=True))
    found = {role: names_in(name, frame.names) for role, name in given.items() if name is not None}
    if wrong := [role for role, names in found.items() if len(names) != 1]:
        raise ValueError(f"{wrong[0]} must be the name of one column. Put its values in the table.")
    return {role: names[0] for role, names in found.items()}, censored


def check_roles(roles: Roles, family: OutcomeType, responses: int, censored: bool) -> None:
    """Refuse those that the outcome lacks or cannot take."""
    outcome = f'outcome="{family.name}"'
    for role, taker in {"event": "survival", "entry": "survival", "trials": "binomial"}.items():
        if role in family.needs and role not in roles:
            raise ValueError(f"{outcome} needs {role}=, the name of a column. Add it.")
        if role in roles and family.name != taker:
            raise ValueError(f'{role}={roles[role]!r} needs outcome="{taker}", not {outcome}.')
    kinds = [censored or "floor" in roles or "ceiling" in roles, "lower" in roles, "event" in roles]
    if sum(kinds) > 1:
        raise ValueError("censored=, interval= and event= each say what is censored. Give one.")
    if any(kinds) and (family.discrete or responses > 1):
        raise ValueError(
            "censored=, interval= and event= need one continuous response. Fit one at a time."
        )
    if all(role in roles for role in WEIGHTS):
        raise ValueError("Give weights= for repeated rows or sampling_weights= for a survey.")


def _events(column: Column) -> Column:
    """As 0 and 1. Codes such as 1 and 2 mean opposite things to different programs."""
    column = column.observed()
    if unknown := [level for level in column.levels if loosely(level) not in EVENTS]:
        raise ValueError(
            f"Column {column.name!r} has the codes {listing(column.levels)}, which do not say "
            "where the event happened. Pass a column that is true there, as "
            f"data[{column.name!r}] == {unknown[-1]!r} would be if that code is the event."
        )
    values = np.array([*(EVENTS[loosely(level)] for level in column.levels), np.nan])
    return Column(column.name, "float", values[column.values.codes])


def read_role(role: str, name: str, series: Any) -> Column:
    if role == "event":
        return _events(read_column(name, series, labels=True))
    return checks.as_numbers(read_column(name, series))


def opened(columns: Mapping[str, Column], roles: Roles, response: str = "") -> dict[str, Column]:
    """With infinities for open ends. Under an interval, the response is a point within it."""
    columns = dict(columns)
    for role, end in OPEN_ENDS.items():
        if (own := columns.get(roles.get(role, ""))) is not None:
            columns[own.name] = replace(own, values=np.where(own.missing, end, own.values))
    if all(roles.get(role) in columns for role in ("lower", "upper")):
        lower, upper = (columns[roles[role]] for role in ("lower", "upper"))
        given = columns[response].values if response in columns else np.nan * lower.values
        unknown = np.isinf(lower.values) & np.isinf(upper.values)
        low, high = (np.where(unknown, given, own.values) for own in (lower, upper))
        point = np.where(np.isinf(low), high, low) / 2 + np.where(np.isinf(high), low, high) / 2
        columns[lower.name], columns[upper.name] = (
            replace(lower, values=low),
            replace(upper, values=high),
        )
        columns[response] = Column(response, "float", np.where(np.isnan(given), point, given))
    return columns


def check_rows(columns: Mapping[str, Column], roles: Roles, response: str = "") -> None:
    """Check those columns that are present, against each other and the response."""
    own = {
        role: columns[name] for role, name in {**roles, "y": response}.items() if name in columns
    }
    mend = "Correct or drop those rows."
    for role in own.keys() & {"entry", "trials", *WEIGHTS}:
        checks.refuse_values(own[role], own[role].values < 0, "negative", mend)
    if "trials" in own:
        checks.refuse_values(own["trials"], own["trials"].values % 1 > 0, "fractional", mend)
    ordered = [("floor", "ceiling"), ("lower", "upper"), ("floor", "y"), ("lower", "y")]
    ordered += [("y", "ceiling"), ("y", "upper"), ("y", "trials"), ("entry", "y")]
    for low, high in (pair for pair in ordered if own.keys() >= set(pair)):
        strict = low == "entry"
        wrong = (np.greater_equal if strict else np.greater)(own[low].values, own[high].values)
        cause = f"{'at or ' * strict}above {own[high].name!r}"
        checks.refuse_values(own[low], wrong, cause, mend)


def refuse_uninformative(columns: Mapping[str, Column], roles: Roles) -> None:
    """Of the training rows."""
    causes = dict.fromkeys(WEIGHTS, "is zero in every row") | {"event": "has no events"}
    counted = np.prod([columns[roles[role]].values for role in WEIGHTS if role in roles], 0)
    for role in filter(roles.__contains__, causes):
        if not (columns[roles[role]].values * counted).any():
            raise ValueError(
                f"Column {roles[role]!r} {causes[role]}, so there is nothing to fit. Check how it "
                "is coded, and how the rows were chosen."
            )
