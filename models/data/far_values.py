"""Tells a code for a missing answer, or a slip of the keys, from the end of a long tail.

Either would ruin the fit of every other row. A tail leads up to its largest value; they do not.
"""

import re

import numpy as np

from bnpreg.models.scaling import robust_sd

# 99, 998, 9999.9, 888, 7777, and the -9 of surveys.
_CODE = re.compile(r"-?(9+[6-9]|8+8|7+7)(\.9+)?|-[789]")
CODE_RATIO = 3.0  # how many times as far from the median as the next value such a number must be
# Any other number, at the least. A covariate's long-tail scale keeps a nearer one harmless.
OUTCOME_RATIO, COVARIATE_RATIO = 10.0, 100.0
# Under a Pareto tail of index xi, that ratio's log is xi times a standard exponential.
SURPRISE = 11.0
NEAR = 0.95  # of a code's size, from where a number is of its family, as 994 is of 999's
TAIL, MOST_VALUES, MOST_SHARE = 20, 10, 0.1


def _like_a_code(value: float) -> bool:
    return any(_CODE.fullmatch(f"{value:.{digits}g}") for digits in (7, 15))  # float32, float64


def _code(values: np.ndarray, distinct: np.ndarray, side: int) -> float | None:
    """The last value on one side, if it is written as a code, and lies with its like past a gap."""
    values, distinct = side * values, side * distinct[::side]
    for count in range(1, min(MOST_VALUES, len(distinct) - 2) + 1):
        value = distinct[-count]
        if not (
            _like_a_code(side * value) or (count > 1 and value >= NEAR * distinct[-count + 1] > 0)
        ):
            return None
        rest = values[values < value]
        middle = np.median(rest)
        if value - middle > CODE_RATIO * max(rest.max() - middle, robust_sd(rest)):
            return side * distinct[-1]
    return None


def _isolated(values: np.ndarray, ratio: float) -> float | None:
    """The furthest value, if a few lie beyond a gap that the tail before them cannot explain."""
    distances = np.abs(values / 2 - np.median(values) / 2)
    logs = np.sort(np.log(distances[distances > 0]))[::-1]
    firsts = np.flatnonzero(np.diff(logs, prepend=np.inf))  # of each distinct distance
    for count in range(1, min(MOST_VALUES, len(firsts) - 2) + 1):
        far, measured = firsts[count], len(firsts) - count >= TAIL / 2
        # Hill's estimate. Among a few distinct values, ties would make any tail look light.
        tail = (logs[far:] if measured else logs[firsts[count:]])[: TAIL + 1]
        index = ((tail - tail[-1]).sum() + 1) / (len(tail) + 3)
        apart = logs[far - 1] - logs[far] > max(np.log(ratio), SURPRISE * index)
        # Many rows at each of a few values are a design, as of doses.
        if apart and (far <= MOST_SHARE * len(values) or (measured and count == 1)):
            return values[distances.argmax()]
    return None


def far_value(values: np.ndarray, outcome: bool = True) -> float | None:
    """A value that stands apart from the others as a code does, if there is one."""
    distinct = np.unique(values)
    if len(distinct) < 3:
        return None
    ratio = OUTCOME_RATIO if outcome else COVARIATE_RATIO
    return _code(values, distinct, 1) or _code(values, distinct, -1) or _isolated(values, ratio)


def refuse_far_values(label: str, values: np.ndarray, choice: str, outcome: bool = False) -> None:
    """Check a vector, or each column of a matrix, unless the user's `choice` is to keep them."""
    if choice not in ("error", "keep"):
        raise ValueError(f'far_values={choice!r} is unknown. Choose "error" or "keep".')
    for j, column in enumerate(values.reshape(len(values), -1).T if choice == "error" else []):
        if (value := far_value(column, outcome)) is not None:
            where = f"Column {j} of {label}" if values.ndim > 1 else label
            raise ValueError(
                f"{where} has the value {value:.12g} in {np.sum(column == value):,} of "
                f"{len(column):,} rows, far from the others, whose median is "
                f"{np.median(column[column != value]):.4g}. It would distort their fit. If it "
                "is a code or a slip, correct it or make it NaN and drop those rows. If it is "
                'real, take logs of the column, or pass far_values="keep".'
            )
