"""Who uses each variable of a model, which decides what a step may integrate out."""

from collections import Counter, defaultdict
from typing import Any

import pymc as pm
from pymc.distributions.transforms import _default_transform
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import applys_between
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape


def made_by(variable: Variable, *kinds: Any) -> bool:
    """Whether the variable is the output of one of these ops, scalar ops or distributions."""
    op = variable.owner and variable.owner.op
    # A reduction has a scalar op too, but a sum over an axis is no sum of terms.
    return isinstance(op, kinds) or (isinstance(op, Elemwise) and isinstance(op.scalar_op, kinds))


def _transparent(op: Any) -> bool:
    adds_axes = isinstance(op, DimShuffle) and list(op.shuffle) == list(range(op.input_ndim))
    return adds_axes or isinstance(op, ViewOp | SpecifyShape)


def source(variable: Variable) -> Variable:
    """The variable behind any renaming and broadcasting axes."""
    while variable.owner and _transparent(variable.owner.op):
        variable = variable.owner.inputs[0]
    return variable


def parameters(rv: Variable) -> list[Variable]:
    """A random variable's parameters, as its op orders them."""
    node = source(rv).owner
    return list(node.op.dist_params(node))


class Graph:
    """The clients of every variable on which the model's density depends.

    Deterministics that nothing else uses are not part of it.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model, self.free = model, set(model.free_RVs)
        self.nodes = list(applys_between([], model.basic_RVs + model.potentials))
        self._clients: dict[Variable, list[Apply | None]] = defaultdict(list)
        for node in self.nodes:
            if not isinstance(node.op, Shape | Shape_i):
                for variable in node.inputs:
                    self._clients[variable].append(node)
        for potential in model.potentials:
            self._clients[potential].append(None)

    def users(self, variable: Variable) -> list[Apply | None]:
        """The nodes that read the variable under any name; None stands for a Potential."""
        found, pending = [], [source(variable)]
        while pending:
            for node in self._clients[pending.pop()]:
                if node is not None and _transparent(node.op):
                    pending.append(node.outputs[0])
                else:
                    found.append(node)
        return found

    def only(self, variable: Variable, *outputs: Variable) -> bool:
        """Whether the variable is read just by the nodes that make these outputs, once each."""
        return Counter(self.users(variable)) == Counter(source(out).owner for out in outputs)

    def plain(self, variable: Variable, *families: Any) -> bool:
        """Whether it is a free variable of one of these families, with the default transform."""
        rv = source(variable)
        if rv not in self.free or (families and not made_by(rv, *families)):
            return False
        return type(self.model.rvs_to_transforms[rv]) is type(_default_transform(rv.owner.op, rv))
