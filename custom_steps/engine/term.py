"""The working likelihood, and the two kinds of updater that meet in it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.values import Values

# Updates part of a term and keeps the residual in step. Called with True, it runs its parts in
# reverse, so that a coin between the two calls is a reversible move.
type Move = Callable[[bool], None]


class Working:
    """Row i's residual is normal with precision weight[i] * noise. Arrays are responses by rows."""

    def __init__(self, responses: int, rows: int) -> None:
        self.latent, self.residual = np.zeros((2, responses, rows))
        self.weight, self.noise = np.ones(rows), np.eye(responses)
        self.normal = True  # Whether the outcome is, or a stand-in takes its place at times.
        self.corrected = False  # Whether each move must be reversible, to pass a Metropolis test.
        self.cost = 0.0  # of a sweep, in rough nanoseconds, before any tuning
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

    def mean_moves(self) -> list[Move]:
        """The moves that change nothing but the mean, as a stand-in for the likelihood assumes."""
        return self.moves

    def move_carefully(self, stand_in: Any) -> None:
        """Make the moves under a likelihood that its normal stand-in fits poorly."""
        for move in self.moves:
            stand_in.run(self, move)

    def tidy(self) -> None:
        """Update, after each sweep, what does not change `value`."""

    def finish(self) -> None:
        """The same, once a draw. It may leave the term's scratch stale."""

    def watch(self, rows: slice) -> list[np.ndarray]:
        """Sets of identified quantities whose autocorrelation shows how well the term mixes."""
        return []

    def level(self, response: int) -> tuple[float, float] | None:
        """The curvature and slope of the log prior as a constant is added, if the term has one."""
        return None

    def shift(self, response: int, amount: float) -> None:
        """Add that constant."""


class Likelihood:
    """Turns the outcome into the working likelihood, and updates the noise's own variables."""

    mean: Variable
    uses_blas = False
    summed = False  # whether the terms may move with the latent responses summed out

    def __init__(self, values: Values, rv: Variable) -> None:
        self.values, self.rv = values, rv
        self._observed = values.model.rvs_to_values[rv]
        self.y = values.constant(self._observed)
        self.new_data = self._entered = False
        self.work = Working(1 if self.y.ndim == 1 else self.y.shape[1], len(self.y))

    def cost(self) -> float:
        """Of its part in a sweep, in rough nanoseconds a row."""
        return 5.0

    def attach(self, terms: list[Term]) -> None:
        """Learn of the mean's terms, some of which may share variables with the noise."""

    def enter(self, mean: np.ndarray) -> None:
        """Read the outcome, and set the residual around this mean."""
        y = self.values.constant(self._observed)
        self.new_data = not (self._entered and y.shape == self.y.shape and (y == self.y).all())
        if self.new_data:
            self.y, self._entered = y.copy(), True
        if self.y.T.size != mean.size:
            raise ValueError(f"{self.rv.name} changed its number of rows; create the step again.")
        self.work.latent[:] = self.y.T
        np.subtract(self.work.latent, mean, out=self.work.residual)

    def start(self) -> None:
        """Give a new chain a start of its own."""

    def update(self, first: bool) -> None:
        """Draw the scratch, and the variables that the step owns. `first` follows `enter`."""

    def run(self, term: Term, move: Move) -> None:
        """Make a single move."""
        move(False)

    def sweep(self, moves: list[tuple[Term, Move]]) -> None:
        for _, move in moves:
            move(False)

    def watch(self) -> list[np.ndarray]:
        """As for a term."""
        return []

    def balance(self, term: Term) -> None:
        """Trade the noise's own mean, if it has one, against the term's constant."""
