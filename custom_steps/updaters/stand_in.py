"""Moves under a likelihood that is not Gaussian: a normal stand-in proposes, Metropolis corrects.

Tuning fits the stand-in where each row's mean has been. If it fits well, a whole sweep takes one
test. If not, each move takes its own, tethered to the present state until enough pass, and
terms turn to moves that suit the exact likelihood.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bnpreg.custom_steps.base import Tuned
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.stand_in import Fit, assess, keep, offer, refit
from bnpreg.custom_steps.updaters.working import Move, Term, Working
from bnpreg.custom_steps.values import Values

ACCEPTANCE = 0.45
SHORT_MOVES = 0.05  # the share that is tethered tightly, so that no state is a trap


class StandIn:
    def __init__(self, values: Values, work: Working, rows: Any, centre: Any, sd: Any) -> None:
        self._values, self._random, self.rows, self._seen = values, values.rng.random, rows, 0
        self.fit = fit = Fit(
            *np.zeros((9, len(work.weight))), work.latent[0], work.residual[0], work.weight
        )
        fit.centre[:], fit.variance[:] = centre, sd**2
        self._refit = bind(refit, rows, fit, then=(0.0, True))
        self._assess, self._keep = bind(assess, rows, fit), bind(keep, fit)
        self._offer = bind(offer, values.state, fit, then=(0.0,))
        self._reach: dict[tuple, Tuned] = {}
        self._rejections, work.corrected = 0.3, True
        self._tests = 0
        self.scale = 1.0  # of the mean, over which a row's likelihood changes its shape

    def open(self, changed: bool) -> None:
        """Make the stand-in the working likelihood at `fit.mean`, anew if the rows have changed."""
        tuning = self._values.tuning
        self._seen += tuning
        self._refit(3 / (3 + self._seen) * tuning, changed or tuning)
        self._offer(0.0)

    def _careful(self) -> float:
        """The share of sweeps that test each move."""
        return min(0.03 + (2.5 * self._rejections) ** 3, 1)

    def cost(self) -> float:
        """Of a sweep's tests, in rough nanoseconds a row."""
        rows = len(self.fit.mean)
        return 8 + 30_000 / rows + self._careful() * (250 + 600_000 / rows)

    def sweep(self, moves: Sequence[tuple[Term, Move]]) -> None:
        terms = list(dict.fromkeys(term for term, _ in moves))
        # While tuning, enough sweeps must go whole to measure how often they pass.
        if self._random() < min(self._careful(), 0.5 if self._values.tuning else 0.97):
            for term in terms:
                term.move_carefully(self)
            return

        def all_moves() -> None:
            backward = self._random() < 0.5
            for _, move in moves[:: -1 if backward else 1]:
                move(backward)

        chance = self.test(terms, all_moves)
        if self._values.tuning:
            self._tests += 1
            self._rejections += (1 - chance - self._rejections) * 4 / (3 + self._tests)

    def run(self, term: Term, move: Move) -> None:
        key = term, getattr(move, "__name__", None)
        if key not in self._reach:
            self._reach[key] = Tuned(self._values, 1.0, ACCEPTANCE, largest=2.0)
        reach, short = self._reach[key], self._random() < SHORT_MOVES
        self._offer(1 / (min(reach.scale, 1) * (0.01 ** self._random() if short else 1)) - 1)
        chance = self.test([term], lambda: move(self._random() < 0.5))
        self._offer(0.0)
        if not short:
            reach.record(chance)

    def test(self, terms: Sequence[Term], propose: Callable[[], float | None]) -> float:
        """Undo a proposal unless Metropolis accepts, and return the chance that it would.

        A proposal that is not reversible under the working likelihood returns its own log ratio,
        less the likelihood's part.
        """
        arrays = [array for _, array, _ in self._values.owned.values()]
        saved = [array.copy() for array in arrays]
        own, ratio = propose(), self._assess()
        ratio = ratio[0] if own is None else own + ratio[1]
        chance = math.exp(min(ratio, 0)) if math.isfinite(ratio) else 0.0
        if self._random() < chance:
            self._keep()
            return chance
        for array, old in zip(arrays, saved, strict=True):
            array[...] = old
        for term in terms:
            term.evaluate()
        self._offer(0.0)
        return chance
