"""Moves under a likelihood that is not Gaussian: a normal stand-in proposes, Metropolis corrects.

Tuning fits the stand-in where each row's mean has been. If it fits well, a whole sweep takes one
test. If not, each move takes its own, and terms turn to moves that suit the exact likelihood.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bnpreg.custom_steps.engine.step import Passes, Tuned
from bnpreg.custom_steps.engine.term import Move, Term, Working
from bnpreg.custom_steps.engine.values import Values, snapshot
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.surrogate import Fit, assess, keep, log_tie, offer, refit, tie

BURN_IN = 30  # sweeps; far from the posterior, a stand-in that follows the chain would stall it


class StandIn:
    def __init__(
        self, values: Values, work: Working, rows: Any, centre: Any, sd: Any, burn_in: int = 0
    ) -> None:
        """The first `burn_in` sweeps of tuning go untested, on the stand-in around `centre`."""
        self._values, self._random, self.rows = values, values.rng.random, rows
        self._burn_in, self._sweeps, self._whole = burn_in, 0, Passes(values)
        self._tuned: dict = defaultdict(lambda: (Passes(values), Tuned(values, 1.0, 0.5, 10.0)))
        self.fit = fit = Fit._make(
            [*np.zeros((10, len(work.weight))), work.latent[0], work.residual[0], work.weight]
        )
        fit.centre[:], fit.above[:], fit.below[:], work.corrected = centre, sd, sd, True
        self._begun = False
        self.scale = 1.0  # of the mean, over which a row's likelihood changes its shape
        self._refit, self._offer = bind(refit, rows, fit, then=(0.0, True)), bind(offer, fit)
        self._assess, self._keep = bind(assess, rows, fit), bind(keep, fit)
        self._tie = bind(tie, values.state, rows, fit, then=(1.0,))
        self._log_tie = bind(log_tie, fit)

    def burning_in(self) -> bool:
        return self._values.tuning and self._sweeps < self._burn_in

    def open(self, changed: bool) -> None:
        """Make the stand-in the working likelihood at `fit.mean`, anew if the rows have changed."""
        self._sweeps += self._values.tuning
        adapting, fit = self._values.tuning and not self.burning_in(), self.fit
        self._refit(adapting * 3 / (3 + max(self._sweeps - self._burn_in, 1)), changed or adapting)
        self._offer()
        if self.burning_in():  # Added noise keeps a poor start from bending to a few heavy rows.
            noise = np.mean(fit.residual**2) * 0.5 ** max(self._sweeps - BURN_IN / 2, 0)
            fit.weight[:] = 1 / (1 / fit.weight + noise)

    def _careful(self) -> float:
        """The share of sweeps that test each move."""
        return min(0.03 + (2.5 * (1 - self._whole.share)) ** 3, 1)

    def cost(self) -> float:
        """Of a sweep's tests, in rough nanoseconds a row."""
        rows = len(self.fit.mean)
        return 8 + 30_000 / rows + self._careful() * (250 + 600_000 / rows)

    def sweep(self, moves: Sequence[tuple[Term, Move]]) -> None:
        terms = list(dict.fromkeys(term for term, _ in moves))

        def all_moves() -> None:
            backward = self._random() < 0.5
            for _, move in moves[:: -1 if backward else 1]:
                move(backward)

        if self.burning_in():
            all_moves()
            self.adopt()
        # The first sweep compiles the careful moves, and tuning needs whole ones to measure.
        elif not self._begun or self._random() < min(
            self._careful(), 0.7 if self._values.tuning else 0.97
        ):
            self._begun = True
            for term in terms:
                term.move_carefully(self)
        else:
            self._whole.record(self.test(terms, all_moves))

    def adopt(self) -> None:
        """Follow a move that needs no test."""
        self._assess()
        self._keep()

    def run(self, term: Term, move: Move, *others: Term) -> None:
        """Make a move of `term`, which may change `others` too, and test it.

        The worse the stand-in serves this move, the more often the true slopes guide it instead.
        """
        passes, reach = self._tuned[term, getattr(move, "__name__", None)]
        terms, backward = [term, *others], self._random() < 0.5
        if self.burning_in():
            move(backward)
            return self.adopt()
        if self._random() < min(max(passes.share, 0.1), 0.8):
            passes.record(self.test(terms, lambda: move(backward)))
            return

        def propose() -> float:
            self._tie(np.exp(self._values.rng.standard_normal()) / reach.scale)
            before = self._log_tie()
            move(backward)
            return -before

        reach.record(self.test(terms, propose, self._log_tie))

    def test(
        self,
        terms: Sequence[Term],
        propose: Callable[[], float | None],
        after: Callable[[], float] = float,
    ) -> float:
        """Undo a proposal unless Metropolis accepts, and return the chance that it would.

        A proposal that is not reversible under the stand-in returns its own log ratio, less the
        likelihood's part, and less what `after` gives once the rows are measured.
        """
        restore = snapshot(*[array for _, array, _ in self._values.owned.values()])
        own, (error, gain) = propose(), self._assess()
        ratio = error if own is None else own + gain + after()
        chance = math.exp(min(ratio, 0)) if math.isfinite(ratio) else 0.0
        if self._random() < chance:
            self._keep()
        else:
            restore()
            for term in terms:
                term.evaluate()
        self._offer()
        return chance
