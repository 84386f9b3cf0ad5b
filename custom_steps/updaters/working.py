"""The working likelihood, and the two kinds of updater that meet in it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.values import Values

# Updates part of a term and keeps the residual in step. Called with True, it runs its parts in
# reverse, so that a coin between the two calls is a reversible move.
type Move = Callable[[bool], None]


class Working:
    """Row i's residual is normal with precision weight[i] * noise. Arrays are responses by rows."""

    def __init__(self, responses: int, rows: int) -> None:
        self.latent, self.residual = np.zeros((2, responses, rows))
        self.weight, self.noise = np.ones(rows), np.eye(responses)
        self.corrected = False  # Whether each move must be reversible, to pass a Metropolis test.
        self.thorough = True  # Whether this sweep includes the moves that small models can ration.


class Term:
    """One summand of the mean. `value` is its value at each row, for one response or for all."""

    value: np.ndarray
    response: Any = 0  # which rows of the working arrays it adds to
    uses_blas = False

    def __init__(self, work: Working) -> None:
        self.work = work
        self.moves: list[Move] = []

    def cost(self) -> float:
        """Of its moves, in rough nanoseconds a row."""
        return 3.0

    def evaluate(self) -> None:
        """Compute `value` from the variables' arrays."""

    def start(self) -> None:
        """Give a new chain a start of its own, and keep the residual in step."""

    def tidy(self) -> None:
        """Update, after each sweep, what does not change `value`."""

    def finish(self) -> None:
        """The same, once a draw. It may leave the term's scratch stale."""

    def watch(self, rows: slice) -> np.ndarray:
        """Identified quantities whose autocorrelation shows how well the term mixes."""
        return np.empty(0)

    def level(self, response: int) -> tuple[float, float] | None:
        """The curvature and slope of the log prior as a constant is added, if the term has one."""
        return None

    def shift(self, response: int, amount: float) -> None:
        """Add that constant."""


class Likelihood:
    """Turns the outcome into the working likelihood, and updates the noise's own variables."""

    mean: Variable
    uses_blas = False
    cost = 5.0
    drag = 1.0  # how many times more sweeps its latent variables make a draw need

    def __init__(self, values: Values, rv: Variable) -> None:
        self.values, self.rv = values, rv
        self._observed = values.model.rvs_to_values[rv]
        self.y = values.constant(self._observed)
        self.work = Working(1 if self.y.ndim == 1 else self.y.shape[1], len(self.y))

    def attach(self, terms: list[Term]) -> None:
        """Learn of the mean's terms, some of which may share variables with the noise."""

    def enter(self, mean: np.ndarray) -> None:
        """Read the outcome, and set the residual around this mean."""
        self.y = self.values.constant(self._observed)
        if self.y.T.size != mean.size:
            raise ValueError(f"{self.rv.name} changed its number of rows; create the step again.")
        self.work.latent[:] = self.y.T
        np.subtract(self.work.latent, mean, out=self.work.residual)

    def start(self) -> None:
        """Give a new chain a start of its own."""

    def update(self, first: bool) -> None:
        """Draw the scratch, and the variables that the step owns. `first` follows `enter`."""

    def run(self, term: Term, move: Move) -> None:
        """Make one of a term's moves."""
        move(False)

    def balance(self, term: Term) -> None:
        """Trade the noise's own mean, if it has one, against the term's constant."""


def corrected(
    values: Values, term: Term, move: Move, log_error: Callable[[], float], error: float
) -> tuple[float, float]:
    """Make a move under a stand-in for the likelihood, and undo it unless Metropolis accepts.

    `log_error` is the log of the true likelihood over the stand-in, and `error` its present value.
    Return its new value, and the chance of acceptance.
    """
    arrays = [term.work.residual, *(array for _, array, _ in values.owned.values())]
    saved = [array.copy() for array in arrays]
    move(values.rng.random() < 0.5)
    new = log_error()
    chance = np.exp(min(new - error, 0)) if np.isfinite(new) else 0.0
    if values.rng.random() < chance:
        return new, chance
    for array, old in zip(arrays, saved, strict=True):
        array[...] = old
    term.evaluate()
    return error, chance
