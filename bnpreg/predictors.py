"""An observed variable's predictors, each as a sum of terms."""

from collections.abc import Iterator
from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Add, Mul, Neg, Sub
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum

from bnpreg.models.bounds import Bounded
from bnpreg.models.constants import floats, is_random
from bnpreg.models.families.links import mean_of
from bnpreg.models.graph import Graph, made_by, parameters, source
from bnpreg.models.terms.effects import Columns, Effects
from bnpreg.models.terms.gaussian_process import KernelSurface
from bnpreg.models.terms.linear import LinearCombination
from bnpreg.models.terms.spline import Spline
from bnpreg.models.terms.thin_plate import ThinPlate

TERMS = Effects, KernelSurface, LinearCombination, Spline, ThinPlate


class Addend(NamedTuple):
    value: Variable
    by: Variable  # the data or the number that multiplies it
    response: int | None  # None where it is common to all, or has a column for each
    shared: bool  # by all the rows, as an intercept is

    def data(self, model: pm.Model) -> list[Variable]:
        """The named data in its multiplier."""
        return [v for v in ancestors([self.by]) if v in model.data_vars and v.ndim]


def _multiplies(factor: Variable) -> bool:
    """Whether it is a fixed number, or data with a number for each row."""
    by_row = source(factor).ndim == 1 and not factor.broadcastable[0]
    return (by_row or not source(factor).ndim) and not is_random(factor)


def addends(total: Variable, outer: Addend | None = None) -> Iterator[Addend]:
    """The terms of a sum, with any multiplier of it carried down to each."""
    own = outer or Addend(total, floats(1.0), None, False)
    shared = own.shared or not total.ndim or total.broadcastable[0]
    own = own._replace(value=(total := source(total)), shared=shared)
    inputs = total.owner.inputs if total.owner else []
    if made_by(total, Add, Bounded, Alloc):
        for term in inputs[: None if made_by(total, Add) else 1]:
            yield from addends(term, own)
    elif made_by(total, Sub, Neg):
        yield from addends(inputs[0], own) if len(inputs) > 1 else ()
        yield from addends(inputs[-1], own._replace(by=-own.by))
    elif made_by(total, Columns):
        for j, term in enumerate(inputs):
            yield from addends(term, own._replace(response=j))
    elif made_by(total, Mul) and len(rest := [v for v in inputs if not _multiplies(v)]) == 1:
        factors = map(source, filter(_multiplies, inputs))
        yield from addends(rest[0], own._replace(by=pt.mul(own.by, *factors)))
    else:
        yield own


def factors_of(value: Variable) -> tuple[Variable, Variable] | None:
    """X and beta, where the value is X @ beta or (X * beta).sum(1) for data X and a vector beta."""
    if not made_by(value, DimShuffle, Sum) or not (node := value.owner.inputs[0].owner):
        return None
    if made_by(value, Sum):
        product = made_by(node.outputs[0], Mul) and value.owner.op.axis == (1,)
    else:
        product = isinstance(getattr(node.op, "core_op", node.op), Dot)
    if not product or sorted(map(is_random, node.inputs)) != [False, True]:
        return None
    X, beta = sorted(node.inputs, key=is_random)
    by_column = source(beta).ndim == 1 and (beta.broadcastable[0] or not made_by(value, Sum))
    return (X, source(beta)) if by_column and X.ndim == 2 and not any(X.broadcastable) else None


def predictor_of(model: pm.Model, rv: Variable) -> Variable | None:
    """The sum behind an observed variable's link or, failing that, its one sum of our terms."""
    if (mean := mean_of(Graph(model), rv)) is not None:
        return mean
    used = [
        v for v in ancestors(parameters(rv), model.free_RVs) if isinstance(v, pt.TensorVariable)
    ]
    sums = [v for v in used if any(made_by(term.value, *TERMS) for term in addends(v))]
    inner = {v for total in sums for v in ancestors(total.owner.inputs, model.free_RVs)}
    outer = [total for total in sums if total not in inner]
    return outer[0] if len(outer) == rv.ndim == 1 else None
