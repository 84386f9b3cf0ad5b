"""Summands of the mean that belong to the user."""

from pytensor.graph.basic import Variable

from bnpreg.custom_steps.graph import parameters
from bnpreg.custom_steps.updaters.working import Term, Working
from bnpreg.custom_steps.values import Values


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
