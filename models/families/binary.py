"""A binary outcome, under a probit link."""

import re
from typing import Any

import numpy as np
from scipy.special import ndtri

from bnpreg.models.constants import floats
from bnpreg.models.data.columns import Column, listing, loosely
from bnpreg.models.families.outcome_type import LatentOutcome, Limits, Recorded
from bnpreg.models.families.outcomes import OrdinalRV

_NEGATION = re.compile(r"\s*(?i:no|n|not|non|none|never|false)(?![^\W_A-Z]|(?<=[A-Z])[A-Z])")


def _negates(label: str, other: str) -> bool:
    """As "no", "not_cured" and "NoDisease" do anything, and "noncancer" does "cancer"."""
    prefixed = loosely(label) in (prefix + loosely(other) for prefix in ("no", "not", "non"))
    return prefixed or bool(_NEGATION.match(label))


class BinaryOutcome(LatentOutcome):
    def settle(self, column: Column) -> Column:
        """Order two labels, unless the user has: a negation first, or else whatever their case."""
        if (count := len(column.levels)) > 2:
            raise ValueError(
                f"Column {column.name!r} has {count:,} classes ({listing(column.levels)}), but "
                '"binary" takes two. Merge some, or pass outcome="ordinal".'
            )
        levels = [level for level in column.levels if isinstance(level, str)]
        if len(levels) < 2 or column.values.ordered:
            return column
        first, second = sorted(levels, key=loosely) if levels == sorted(levels) else levels
        swapped = _negates(second, first) and not _negates(first, second)
        return column.with_levels([second, first] if swapped else [first, second])

    def rough(self, y: np.ndarray, cutpoints: str, trials: Any = None) -> np.ndarray:
        rate = (y.sum() + 0.5) / (len(y) + 1)
        return ndtri(rate) + (y - rate) / np.sqrt(rate * (1 - rate))

    def limits(self, record: Recorded) -> Limits:
        if (last := record.y.max()) > 1:
            raise ValueError(f"{record.name} has class {last:g}, but only 2 are allowed.")
        return OrdinalRV, floats([0.0])


BINARY = BinaryOutcome("binary", "latent", labelled=True, free_noise=False)
