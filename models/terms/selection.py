"""An index's direction with some of its covariates switched off."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from bnpreg.models.parameters import Parameter, coordinate
from bnpreg.models.terms.spline import EMPTY, inclusion_indicators


class Selected(SymbolicOp):
    """The included columns' weights at length 1, or all zero. Weight j is of column `owner[j]`."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        direction, included, owner = inputs
        kept = direction * included[owner]
        return [kept / pt.sqrt((kept**2).sum() + EMPTY)]


def selected(
    name: str, direction: TensorVariable, widths: Mapping[str, int], inclusion: Parameter
) -> TensorVariable:
    """Give each column, which has so many adjacent weights, the chance `inclusion` of keeping them.

    That chance is uniform by default. So is the number of columns then, and each further column
    of noise raises the evidence that any needs.
    """
    column = coordinate(f"{name}_column", list(widths))
    included = inclusion_indicators(name, inclusion, pm.Beta.dist(1, 1), column)
    owner = np.repeat(np.arange(len(widths)), list(widths.values()))
    return Selected()(direction, included, pt.constant(owner))
