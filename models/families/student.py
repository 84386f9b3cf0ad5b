"""Student's t as a mixture of a few normals, whose tails keep every mean finite."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable

SCORES = np.linspace(-2.8, 4.2, 11)  # of the variance's quantiles; the last has 1 row in 24,000
_TAILS = np.cumsum(np.exp(-(SCORES[::-1] ** 2) / 2))[::-1]
STICKS = -np.diff(np.log(_TAILS))


def log_variances(df: Any) -> tuple[Any, Any]:
    """The logs of those quantiles of df / chi-square(df), and their slopes by log df.

    The series inverts the signed root of the log chi-square's deviance.
    """
    spread, shift = SCORES * (2 / df) ** 0.5, 2 / (3 * df)
    w = spread + shift
    return w + w**2 / 6 + w**3 / 36, -(1 + w / 3 + w**2 / 12) * (spread / 2 + shift)


class StudentVariances(SymbolicOp):
    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        return [pt.exp(log_variances(inputs[0])[0])]
