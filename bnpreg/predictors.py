"""An observed variable's predictors, each as a sum of terms."""

from collections.abc import Iterator
from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.scalar import Add, Mul, Neg, Sub
from pytensor.tensor.basic import Alloc

from bnpreg.models.bounds import Bounded
from bnpreg.models.constants import floats, is_random
from bnpreg.models.families.links import mean_of
from bnpreg.models.graph import Graph, made_by, source
from bnpreg.models.terms.effects import Columns


class Addend(NamedTuple):
    value: Variable
    by: Variable  # the data or the number that multiplies it
    response: int | None  # None where it is shared by all, or has a column for each


def addends(
    total: Variable, by: Variable | None = None, response: int | None = None
) -> Iterator[Addend]:
    total, by = source(total), floats(1.0) if by is None else by
    inputs = total.owner.inputs if total.owner else []
    if made_by(total, Add, Bounded):
        for term in inputs:
            yield from addends(term, by, response)
    elif made_by(total, Alloc):
        yield from addends(inputs[0], by, response)
    elif made_by(total, Sub, Neg):
        yield from addends(inputs[0], by, response) if len(inputs) > 1 else ()
        yield from addends(inputs[-1], -by, response)
    elif made_by(total, Columns):
        for j, term in enumerate(inputs):
            yield from addends(term, by, j)
    elif made_by(total, Mul) and sum(random := [*map(is_random, inputs)]) == 1:
        factors = [source(v) for v, drawn in zip(inputs, random, strict=True) if not drawn]
        yield from addends(inputs[random.index(True)], pt.mul(by, *factors), response)
    else:
        yield Addend(total, by, response)


def predictor_of(model: pm.Model, rv: Variable) -> Variable | None:
    """The sum behind the observed variable's mean, on the scale of its link."""
    return mean_of(Graph(model), rv)
