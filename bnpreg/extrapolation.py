"""Which new rows lie where the training rows say nothing."""

import numpy as np
import pandas as pd

from bnpreg.views import View

SLACK = 1e-6  # in sds, so that a training row read again in single precision is still inside


def extrapolated(view: View, table: pd.DataFrame) -> np.ndarray:
    """Whether a covariate is outside its training range, or the row has more leverage than any.

    The second finds values that are each ordinary, and were never seen together.
    """
    known, new = (view.design(rows) for rows in (view.table, table))
    new = np.where(np.isnan(new), known.mean(0), new)
    outside = ((new < known.min(0) - SLACK) | (new > known.max(0) + SLACK)).any(1)
    root = np.linalg.inv(
        np.linalg.cholesky(known.T @ known / len(known) + SLACK * np.eye(new.shape[1]))
    )
    largest, distances = (np.linalg.norm(rows @ root.T, axis=1) for rows in (known, new))
    return outside | (distances > largest.max() + SLACK**0.5)


def in_new_group(view: View, table: pd.DataFrame) -> np.ndarray:
    flags = np.zeros(len(table), bool)
    for term in view.groups:
        flags |= view.codes(term, table)[0] >= len(term.levels)
    return flags
