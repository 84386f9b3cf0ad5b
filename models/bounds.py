"""The limit on a log variance, which on tied outcomes would otherwise fall without end."""

from typing import Any

import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from pytensor.scalar import Add
from pytensor.tensor import TensorVariable

from bnpreg.models.constants import resolve
from bnpreg.models.graph import made_by

LIMIT = 12.0


class Bounded(SymbolicOp):
    """A sum of terms, held within plus or minus `limit`."""

    __props__ = ("limit",)
    inline = True
    limit: float

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        return [pt.clip(inputs[0], -self.limit, self.limit)]


def unbounded(total: TensorVariable) -> TensorVariable:
    """A sum without the limits of its parts, under which they could not move with each other."""
    if made_by(total, Bounded):
        return total.owner.inputs[0]
    parts = [unbounded(part) for part in total.owner.inputs] if made_by(total, Add) else []
    return pt.add(*parts) if parts and parts != total.owner.inputs else total


def bounded(name: str, *terms: TensorVariable) -> TensorVariable:
    """The sum of the terms, under one limit in place of any that they have."""
    first, *others = (unbounded(t) for t in terms)
    return Bounded(limit=float(resolve(f"{name}_limit", lambda: LIMIT)))(sum(others, start=first))
