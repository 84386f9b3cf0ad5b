"""Which of a surface's knots move one at a time in a sweep, and how."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.knots import Knots, move_knot, trade_knots
from bnpreg.custom_steps.kernels.products import aligned
from bnpreg.custom_steps.terms.surface import CollapsedSurface
from bnpreg.custom_steps.terms.surface_hamiltonian import FEW_DIMENSIONS

TRIES = 4
NEARBY = 0.5, 0.15  # a knot's chance of a short step in a sweep, on a line and in more dimensions
SPARE_NUMBERS = 4e6  # at most, in the spare columns
BUDGET = 5e7  # rough nanoseconds, in a sweep that also moves the knots jointly


class Turn(NamedTuple):
    move: Callable[[], None]
    chance: float
    cost: float  # in rough nanoseconds


class SingleKnots:
    """For a P that does not move with the knots. `column_cost` is a new column's, a row."""

    def __init__(self, surface: CollapsedSurface, column_cost: float, rationed: bool) -> None:
        self._surface, rows, (q, d) = surface, len(surface.work.weight), surface.B.shape
        self._column, self._score = column_cost * rows, 15 * q * d + q * q * d**3 / 4
        sizes = [self._spares(knots) for knots in surface.free_sets]
        self._trial = aligned(max([TRIES, *sizes]), rows)
        turns = [turn for knots in surface.sets for turn in self._turns(knots)]
        self._moves = [turn.move for turn in turns]
        cost = sum(turn.chance * turn.cost for turn in turns)
        share = BUDGET / max(cost, BUDGET) if rationed else 1.0
        self._chances = share * np.array([turn.chance for turn in turns])
        self.cost = share * cost / rows

    def _spares(self, knots: Knots) -> int:
        """In fours, as `cross` works. Among many dimensions few spares are of use."""
        wanted = len(knots.positions) * (1 if len(knots.z) > FEW_DIMENSIONS else 2)
        return 4 * int(np.ceil(min(wanted, SPARE_NUMBERS / knots.z.shape[1]) / 4))

    def _turns(self, knots: Knots) -> Iterator[Turn]:
        surface, count = self._surface, len(knots.positions)
        free = surface.is_free(knots)
        if not (free or surface.selects):
            return
        log_odds = surface.log_odds[knots.first - surface.first :]
        shared = surface.values.state, surface.system, knots, log_odds
        step = bind(move_knot, *shared, self._trial[: TRIES * free], then=(0,))
        cost = 10_000 + free * TRIES * self._column + (TRIES + 4) * self._score
        for k in range(count):
            yield Turn(partial(step, k), NEARBY[len(knots.z) > 1] if free else 1.0, cost)
        if free:
            size = self._spares(knots)
            seen = int(np.clip(self._column / self._score, TRIES, size))
            cost = 1.2 * size * self._column + count * (5_000 + (seen + 4) * self._score)
            yield Turn(bind(trade_knots, *shared, self._trial[:size], seen), 1.0, cost)

    def run(self) -> None:
        rng = self._surface.values.rng
        for turn in rng.permutation(np.flatnonzero(rng.random(len(self._moves)) < self._chances)):
            self._moves[turn]()
