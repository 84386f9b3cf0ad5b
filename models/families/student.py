"""Student's noncentral t as a mixture of a few normals, whose tails keep every mean finite."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from scipy.special import chdtri, ndtr

LEAST_DF = 1.0  # With heavier tails, the scale could shrink onto a minority of tied outcomes.
SCORES = np.linspace(-2.8, 4.2, 11)  # of the variance's quantiles; the last has 1 row in 24,000
_TAILS = np.cumsum(np.exp(-(SCORES[::-1] ** 2) / 2))[::-1]
STICKS = -np.diff(np.log(_TAILS))
_POWERS = np.arange(1, 4)


def _cubics() -> np.ndarray:
    """Fit the logs of those quantiles of df / chi-square(df) by powers of its rough log sd."""
    spread = np.linspace(0.05, (2 / LEAST_DF) ** 0.5, 30)[:, None]
    df = 2 / spread**2
    return np.linalg.lstsq(spread**_POWERS, np.log(df / chdtri(df, ndtr(SCORES))))[0]


_CUBICS = _cubics()


def log_variances(df: Any, xp: Any = np) -> tuple[Any, Any]:
    """The atoms' log variances, and their slopes by log df."""
    powers = (2 / xp.maximum(df, LEAST_DF)) ** (_POWERS / 2)
    return powers @ _CUBICS, (powers * -_POWERS / 2) @ _CUBICS * (df > LEAST_DF)


def locations(logs: Any, skew: Any, xp: Any) -> Any:
    """An error is sd * (skew + a standard normal) - skew, so skew hardly moves the bulk."""
    return skew * xp.expm1(logs / 2)


class StudentAtoms(SymbolicOp):
    """The atoms' variances and locations, from the degrees of freedom and the skew."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        logs = log_variances(inputs[0], pt)[0]
        return [pt.exp(logs), locations(logs, inputs[1], pt)]
