"""Summands that are linear in one normal variable, and those that the step only reads."""

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.scalar import Mul, Neg
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from scipy.linalg import cho_factor, cho_solve

from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.engine.working import Working
from bnpreg.models.constants import INTERPRETED, is_random
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.terms.linear import LinearCombination

MOST_SLOPES = 30  # of a user's own expression, whose columns are found one evaluation at a time


class Offset(TermUpdater):
    fixed_linear = True

    def __init__(self, values: Values, work: Working, variable: Variable, alone: bool) -> None:
        super().__init__(values, work.base, variable, alone)
        shape = work.base.residual.shape[::-1][: variable.ndim or 1]
        self._given, self._multiplier = values.array(variable, shape).T, work.multiplier

    def evaluate(self) -> None:
        self.value = self._given * self._multiplier


def _coefficients(values: Values, term: Variable) -> Variable | None:
    """The variable of which this term, and nothing else, is a linear function."""
    while term not in values.graph.free:
        node = term.owner
        random = [variable for variable in node.inputs if is_random(variable)] if node else []
        linear = source(term) is not term or made_by(
            term, Mul, Neg, Dot, DimShuffle, LinearCombination
        )
        linear = linear or (node and isinstance(getattr(node.op, "core_op", None), Dot))
        if not linear or len(random) != 1 or len(values.graph.users(random[0])) != 1:
            return None
        term = random[0]
    return term


class LinearUpdater(TermUpdater):
    """A `linear` block, an intercept, or a user's own slopes, which also keep their own step."""

    only_linear = fixed_linear = True

    @classmethod
    def match(cls, values: Values, work: Working, variable: Variable, alone: bool) -> bool:
        rv = _coefficients(values, variable) if alone and len(work.noise) == 1 else None
        if rv is None or rv not in values.allowed or rv.ndim > 1:
            return False
        fixed = made_by(rv, pm.MvNormal) and not is_random(parameters(rv)[1])
        few = (
            made_by(source(variable), LinearCombination)
            or np.size(values.point.get(rv.name, 0)) <= MOST_SLOPES
        )
        return few and values.graph.plain(rv, pm.MvNormal if fixed else pm.Normal)

    def __init__(self, values: Values, work: Working, variable: Variable, alone: bool) -> None:
        super().__init__(values, work.base, source(variable), alone)
        rv = _coefficients(values, variable)
        assert rv is not None
        self._slopes = values.array(rv).reshape(-1)
        values.own(rv)
        self._design = np.ones((len(self._slopes), len(self.work.weight)))
        self._rv, self._multiplier = rv, work.multiplier
        self.reread()
        self.has_level = rv.ndim == 0 and bool((self._design == 1).all())
        mean, spread = parameters(rv)
        self._mean, self._sd = values.array(mean, self._slopes.shape), None
        if made_by(rv, pm.Normal):
            self._sd = values.array(spread, self._slopes.shape)
        else:
            self._precision = cho_solve(
                cho_factor(values.constant(spread)), np.eye(len(self._slopes))
            )

    def reread(self) -> None:
        np.multiply(self._read_design(self._rv), self._multiplier, out=self._design)

    def _read_design(self, rv: Variable) -> np.ndarray:
        values, term, shape = self.values, self.variable, self.values.array(rv).shape
        if term is rv:
            return np.eye(len(self._slopes))
        if made_by(term, LinearCombination) and term.owner.inputs[2] is rv:
            return (values.rows(term.owner.inputs[0]) - values.constant(term.owner.inputs[1])).T
        if (term, rv) not in values.compiled:
            output = clone_replace(term, {rv: (given := rv.type())})
            values.compiled[term, rv] = pytensor.function([given], output, mode=INTERPRETED)
        units = np.eye(len(self._slopes))
        return np.array([values.compiled[term, rv](u.reshape(shape)).ravel() for u in units])

    def evaluate(self) -> None:
        self.value = np.einsum("j,ji->i", self._slopes, self._design)

    def watch(self, rows: np.ndarray) -> list[np.ndarray]:
        return [self._slopes.copy()]

    def columns(self) -> np.ndarray:
        return self._design

    def linear_prior(self, response: int) -> tuple[np.ndarray, np.ndarray]:
        precision = self._precision if self._sd is None else np.diag(self._sd**-2)
        return precision, precision @ (self._mean - self._slopes)

    def shift(self, response: int, amounts: np.ndarray) -> None:
        self._slopes += amounts
