"""Which new rows lie where the training rows say nothing."""

import numpy as np
import pandas as pd

from bnpreg.models.spec import Regression

SLACK = 1e-6  # in sds, so that a training row read again in single precision is still inside


def extrapolated(model: Regression, table: pd.DataFrame) -> np.ndarray:
    """Whether a covariate is outside its training range, or the row has more leverage than any.

    The second finds values that are each ordinary, and were never seen together.
    """
    known, new = (model.spec.schema.design(rows) for rows in (model.table, table))
    outside = ((new < known.min(0) - SLACK) | (new > known.max(0) + SLACK)).any(1)
    root = np.linalg.inv(
        np.linalg.cholesky(known.T @ known / len(known) + SLACK * np.eye(new.shape[1]))
    )
    largest, distances = (np.linalg.norm(rows @ root.T, axis=1) for rows in (known, new))
    return outside | (distances > largest.max() + SLACK**0.5)


def in_new_group(model: Regression, table: pd.DataFrame) -> np.ndarray:
    schema, flags = model.spec.schema, np.zeros(len(table), bool)
    for grouping in schema.groups:
        flags |= schema.codes(table, grouping.name)[0] >= len(grouping.levels)
    return flags
