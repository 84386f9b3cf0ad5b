"""The power to which each training row's likelihood is raised."""

import numpy as np
import pandas as pd

from bnpreg.models.data.schema import Schema

MOST_COPIES = 1_000_000  # rows that a table with frequency weights may be written out to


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


def copies(schema: Schema, table: pd.DataFrame) -> np.ndarray | None:
    """Each row's position, as often as whole frequency weights say, if they are not too many."""
    weights = np.nan_to_num(schema.weights(table), nan=1.0)
    if "weights" not in schema.roles or (weights % 1).any() or weights.sum() > MOST_COPIES:
        return None
    return np.repeat(np.arange(len(table)), weights.astype(int))


def written_out(schema: Schema, table: pd.DataFrame, why: str) -> pd.DataFrame:
    """The table with a row for each unit of its frequency weights."""
    name = schema.roles["weights"]
    if (rows := copies(schema, table)) is None or name in (c.name for c in schema.covariates):
        raise ValueError(
            f"{why}, so column {name!r} must be whole numbers that sum to at most "
            f"{MOST_COPIES:,}, and no covariate. For a survey, pass sampling_weights=."
        )
    return table.iloc[rows].assign(**{name: 1.0})


def score_terms(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Terms with the rows' weighted total, whose spread shows its error and not the weights'."""
    if (weights == 1).all():
        return scores
    mean = np.nansum(weights * scores) / weights.sum()
    return weights * (scores - mean) + mean * weights.mean()
