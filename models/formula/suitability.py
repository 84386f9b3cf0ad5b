"""Refuses zeros, a horizon, weights and gaps where the outcome or the terms cannot take them."""

from typing import Any

import numpy as np
import pandas as pd

from bnpreg.models.data.roles import OPEN_ENDS
from bnpreg.models.data.schema import Schema
from bnpreg.models.data.weights import refuse_lost_weights
from bnpreg.models.formula.arguments import Formula, every


def _check_zeros(schema: Schema, table: pd.DataFrame) -> None:
    name, y = schema.responses[0], schema.response(table)
    censored = np.isfinite(schema.censored).any() or schema.columns_of(*OPEN_ENDS, "event")
    if schema.family.labelled or censored or y.ndim > 1:
        raise ValueError(
            f"zeros= takes one count or amount that is not censored, and {name!r} is not one. "
            "Leave it out."
        )
    if y.all():
        raise ValueError(f"Column {name!r} has no zeros. Leave out zeros=.")
    if not schema.family.discrete and len(np.unique(y)) < 3:
        raise ValueError(f'Column {name!r} has one value beside zero. Pass outcome="binary".')


def refuse_unsuited(formula: Formula, schema: Schema, table: pd.DataFrame, horizon: Any) -> None:
    if "zeros" in formula:
        _check_zeros(schema, table)
    if horizon is not None and "event" not in schema.roles:
        raise ValueError('horizon= needs outcome="survival". Leave it out.')
    refuse_lost_weights(schema, table)
    for term in every(formula):
        if term.curve and term.by in (schema.imputed or ()):
            raise ValueError(
                f"Column {term.by!r} has gaps, and {term!r} needs its by in every row. Fill them "
                f"in or drop those rows, or give {term.by!r} as one of the term's columns."
            )
