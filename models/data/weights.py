"""The power to which each training row's likelihood is raised."""

import numpy as np
import pandas as pd

from bnpreg.models.data.schema import Schema


def powers(schema: Schema, table: pd.DataFrame) -> np.ndarray:
    """Frequency weights as they are. Sampling weights average 1 in each of the finest groups,
    which would otherwise seem to have more rows or fewer than they do."""
    weights = schema.weights(table)
    if "sampling_weights" not in schema.roles:
        return weights
    codes = max(schema.all_codes(table), key=np.max, default=np.zeros(len(table), int))
    sizes, totals = np.bincount(codes, weights > 0), np.bincount(codes, weights)
    return weights * sizes[codes] / np.where(weights > 0, totals[codes], 1)


def refuse_lost_weights(schema: Schema, table: pd.DataFrame) -> None:
    name = schema.roles.get("sampling_weights")
    if name and np.ptp(schema.weights(table)) and np.allclose(powers(schema, table), 1):
        raise ValueError(
            f"Column {name!r} is constant within groups, and sampling weights are scaled within "
            "groups, so they would do nothing. Leave out the groups or the weights, or fit one "
            "row for each group."
        )
