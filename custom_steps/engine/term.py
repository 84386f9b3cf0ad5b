"""What the engine asks of a term."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.moves import Move
from bnpreg.custom_steps.engine.span import PriorScale, Span
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.engine.working import Working
from bnpreg.models.constants import has_imputed


class TermUpdater:
    """One summand of a predictor. `value` is its value at each row of `work`."""

    op: ClassVar[Any] = object  # that makes its graph
    value: Any = 0.0
    uses_blas = False
    suits_surrogate = True  # If not, a family that has an exact working likelihood uses that too.

    # Its linear part: coefficients with a normal prior, which other terms' may be drawn with.
    has_level = False  # whether the first is a constant that is added to every row of `work`
    moving_columns = False
    only_linear = False  # whether they are all it has, so that it waits for such a joint draw
    fixed_linear = False  # whether no move but a draw of those coefficients changes it
    scaled_by: Variable | None = None  # a variance that scales the prior of its variable `scaled`
    scaled: Variable

    def __init__(self, values: Values, work: Working, variable: Any, alone: bool) -> None:
        """`alone` says that nothing but the predictor reads the `variable`."""
        self.values, self.work, self.variable, self.alone = values, work, variable, alone
        self.imputed = variable is not None and has_imputed(variable)
        self.moves: list[Move] = []
        self.prior_moves: list[Move] = []  # which the likelihood cannot see
        self.closing_moves: list[Move] = []  # the same, once a draw; they may leave scratch stale

    @classmethod
    def match(cls, values: Values, work: Working, variable: Variable, alone: bool) -> bool:
        """Whether it can read this output of its `op`. It must have no side effects."""
        return True

    @classmethod
    def combine(cls, terms: list["TermUpdater"]) -> list["TermUpdater"]:
        """Updaters with no value of their own, for moves that a predictor's terms share."""
        return []

    def connect(self, terms: Sequence["TermUpdater"]) -> None:
        """Learn of the family's other terms, in all its predictors."""

    def move(self, name: str, run: Callable, state: Any = None, **options: Any) -> Move:
        """A move against this term's working likelihood."""
        run = run if self.work is self.work.root else partial(self.work.within, run)
        return self.values.move(name, run, state, **{"terms": [self]} | options)

    def surrogate_moves(self, stepwise: bool) -> list[Move]:
        """Its moves under a surrogate: with one correction for the sweep, or `stepwise`."""
        return self.moves

    def cost(self) -> float:
        """Of its moves, in rough nanoseconds a row."""
        return 0.0

    def reread(self) -> None:
        """Copy its rows' data again, since some are imputed."""

    def enter(self) -> None:
        """Draw its scratch at the start of a draw."""
        self.evaluate()

    def evaluate(self) -> None:
        """Compute `value` from the variables' arrays."""

    def start(self) -> None:
        """Give a new chain a start of its own, and keep the residual in step."""

    def explore(self) -> None:
        """Early in tuning, seek a better mode by any means, and keep the residual in step."""

    def watch(self, rows: np.ndarray) -> list[np.ndarray]:
        """Sets of identified quantities whose autocorrelation shows how well the term mixes."""
        return []

    def row_data(self) -> np.ndarray | None:
        """For a curve that can move on any rows alone: its data, with the rows last."""
        return None

    def columns(self) -> np.ndarray | None:
        """Those of its linear part, by rows."""
        return None

    def linear_prior(self, response: int) -> tuple[np.ndarray, np.ndarray]:
        """The curvature and slope of the log prior as the linear part's coefficients shift."""
        raise NotImplementedError

    def shift(self, response: int, amounts: np.ndarray) -> None:
        """Add to the first few coefficients. The caller keeps the residual in step."""
        raise NotImplementedError

    def span(self) -> Span | None:
        """All the coefficients with a normal prior, for another's move to carry along."""
        if (columns := self.columns()) is None:
            return None
        return Span(columns, *self.linear_prior(0), partial(self.shift, 0), self.scales())

    def scales(self) -> list[PriorScale]:
        """Those of its span."""
        return []

    def prior_rows(self) -> tuple[int, np.ndarray]:
        """How many rows its prior adds to the variance `scaled_by`, and their scatter matrix."""
        raise NotImplementedError


def spans_of(terms: Sequence[TermUpdater]) -> list[Span]:
    """Each over all the rows."""
    spans = ((term, span) for term in terms if (span := term.span()))
    return [span._replace(columns=term.work.spread(span.columns)) for term, span in spans]
