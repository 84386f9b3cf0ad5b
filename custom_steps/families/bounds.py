"""The interval that holds each row's latent response."""

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.family import FamilyUpdater
from bnpreg.custom_steps.engine.values import Values
from bnpreg.models.families.layers import Record
from bnpreg.models.families.ordinal import Cutpoints
from bnpreg.models.families.outcomes import FAR
from bnpreg.models.graph import made_by, source


def read_gaps(values: Values, limits: Variable, rv: Variable) -> np.ndarray | None:
    """Those between an ordinal outcome's cutpoints, if it has any to learn."""
    if not made_by(limits := source(limits), Cutpoints):
        return None
    return values.hyper(limits.owner.inputs[0], *[limits] * values.graph.only(limits, rv))


def read_record(family: FamilyUpdater) -> Record | None:
    record = family.layers.record
    return record and Record._make(map(family.values.constant, record))


def latent_bounds(family: FamilyUpdater, limits: np.ndarray) -> np.ndarray:
    """A zero under a hurdle says nothing of the response, so its interval is the whole line."""
    op, y, record = family.rv.owner.op, family.y, read_record(family)
    bounds = np.array(record.bounds(op, y, limits, np) if record else op.bounds(y, limits, np))
    return np.where(y == 0, [[-FAR], [FAR]], bounds) if family.hurdle else bounds
