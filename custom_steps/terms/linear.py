"""Summands of the mean that belong to the user."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.scalar import Mul, Neg
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from scipy.linalg.lapack import dpotrf, dtrtrs

from bnpreg.custom_steps.engine.term import Term, Working
from bnpreg.custom_steps.engine.values import Values
from bnpreg.models.constants import INTERPRETED, is_random
from bnpreg.models.graph import made_by, parameters
from bnpreg.models.parameters import is_ours

MOST_SLOPES = 30


class Offset(Term):
    """A summand that the step reads and leaves alone."""

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        self.response = slice(None)
        self.value = values.array(term, work.residual.shape[::-1][: term.ndim or 1]).T


class Intercept(Term):
    """A user's scalar Normal intercept. Its own step samples it; ours trades levels with it."""

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        self.response, self.value = slice(None), values.array(term)
        self._mean, self._sd = (values.array(value) for value in parameters(term))
        values.own(term)

    def level(self, response: int) -> tuple[float, float]:
        return float(self._sd) ** -2, float(self._mean - self.value) / float(self._sd) ** 2

    def shift(self, response: int, amount: float) -> None:
        self.value += amount


def slopes_of(values: Values, term: Variable) -> Variable | None:
    """The user's Normal variable of which this term, and nothing else, is a linear function."""
    while term not in values.graph.free:
        node = term.owner
        random = [variable for variable in node.inputs if is_random(variable)] if node else []
        linear = made_by(term, Mul, Neg, Dot, DimShuffle) or (
            node and isinstance(getattr(node.op, "core_op", None), Dot)
        )
        if not linear or len(random) != 1 or len(values.graph.users(random[0])) != 1:
            return None
        term = random[0]
    if (
        term.ndim > 1
        or is_ours(term)
        or not (term in values.allowed and values.graph.plain(term, pm.Normal))
    ):
        return None
    return term if values.array(term).size <= MOST_SLOPES else None


class Slopes(Term):
    """A user's linear term. Its own step samples it, and ours draws it with a term's constant.

    Alone, the slope of a covariate that is not centred could only creep against that constant.
    """

    uses_blas = True

    def __init__(self, values: Values, work: Working, term: Variable, alone: bool) -> None:
        super().__init__(work)
        rv = slopes_of(values, term)
        assert rv is not None
        array, self._rng, self.partner = values.array(rv), values.rng, Term(work)
        if (term, rv) not in values.compiled:
            output = clone_replace(term, {rv: (given := rv.type())})
            values.compiled[term, rv] = pytensor.function([given], output, mode=INTERPRETED)
        self._slopes, self._design = array.reshape(-1), np.ones((array.size + 1, len(work.weight)))
        for column, unit in zip(self._design, np.eye(array.size), strict=False):
            column[:] = values.compiled[term, rv](unit.reshape(array.shape))
        self._mean, self._sd = (values.array(p, self._slopes.shape) for p in parameters(rv))
        self.moves = [self._move]
        values.own(rv)

    def cost(self) -> float:
        return len(self._design) ** 2 / 4 + 40_000 / len(self.work.weight)

    def evaluate(self) -> None:
        self.value = self._slopes @ self._design[:-1]

    def _move(self, backward: bool) -> None:
        level, residual = self.partner.level(0), self.work.residual[0]
        X, prior = self._design[: len(self._slopes) + bool(level)], self._sd**-2
        weighted, pull = X * self.work.weight, prior * (self._mean - self._slopes)
        if level:
            prior, pull = np.append(prior, level[0]), np.append(pull, level[1])
        root, singular = dpotrf(weighted @ X.T + np.diag(prior), lower=1)
        if singular:  # Collinear columns among very precise rows are left to their own step.
            return
        white = dtrtrs(root, weighted @ residual + pull, lower=1)[0]
        change = dtrtrs(root, white + self._rng.standard_normal(len(X)), lower=1, trans=1)[0]
        residual -= change @ X
        self._slopes += change[: len(self._slopes)]
        if level:
            self.partner.shift(0, change[-1])

    def move_carefully(self, stand_in: Any) -> None:
        stand_in.run(self, self._move, self.partner)

    def watch(self, rows: slice) -> list[np.ndarray]:
        return [self._slopes.copy()]
