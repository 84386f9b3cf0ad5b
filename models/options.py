"""The options of builders and terms, checked and put in types that JSON holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

CHOICES = {
    "noise": ("dp", "dp_skew", "normal", "student"),
    "effects": ("dp_mixture", "dp", "normal"),
    "cutpoints": ("learn", "fixed"),
}
SWITCHES = ("heteroscedastic", "free_knots", "select_knots", "authors_priors")


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    plain = {}
    for name, value in options.items():
        if name in SWITCHES and value not in (True, False):
            raise ValueError(f"{name}={value!r} must be True or False.")
        if name in CHOICES and value not in CHOICES[name]:
            raise ValueError(f"{name}={value!r} is unknown; choose from {CHOICES[name]}.")
        array = np.asarray(sorted(value) if isinstance(value, set | frozenset) else value)
        if value is not None and array.dtype.kind not in "biufU":
            raise ValueError(f"{name}={value!r} must be given as numbers or text.")
        plain[name] = array.tolist()
    return plain
