"""The floor and the ceiling at which a censored outcome is recorded."""

import math
from typing import Any

import numpy as np


def censoring_limits(censored: Any) -> tuple[float, float]:
    """Read `censored=`, putting an infinity where there is no limit."""
    mend = "Give (lower, upper) with lower < upper, and None for no limit."
    try:
        lower, upper = (None, None) if censored is None else censored
        # By way of its text, a float32's 2.3 is the 2.3 that was meant.
        lower = -math.inf if lower is None else float(str(lower))
        upper = math.inf if upper is None else float(str(upper))
    except (TypeError, ValueError):
        raise ValueError(f"censored={censored!r} is not a pair of numbers. {mend}") from None
    if isinstance(censored, str) or not lower < upper:
        raise ValueError(f"censored={censored!r} is not an interval. {mend}")
    return lower, upper


def at_limits(y: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """The outcome, with each value that differs from a limit only by rounding put on that limit.

    That is rounding to six digits, as on the way through a file, unless the outcome varies only in
    later ones. It is also that of the shortest float that holds every value, whatever stores them.
    """
    y = y.astype(float, copy=False)
    for limit in filter(math.isfinite, limits):
        rounding = min(5e-6 * abs(limit), 1e-4 * np.ptp(y) if y.size else 0)
        same = np.abs(y - limit) <= max(4 * np.spacing(abs(limit)), rounding)
        with np.errstate(over="ignore"):
            for short in (np.float32, np.float16):
                if (y.astype(short) == y).all() and (y % 1).any():
                    same |= y == float(short(limit))
        y = np.where(same, limit, y)
    return y
