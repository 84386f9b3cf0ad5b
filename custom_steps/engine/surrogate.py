"""Moves under a likelihood that is not normal: a normal surrogate proposes, Metropolis corrects.

Tuning fits the surrogate where each row's predictor has been. If it fits well, a whole sweep takes
one correction. If not, sweeps go stepwise: each move takes its own, and terms may turn to moves on
the exact likelihood.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bnpreg.custom_steps.engine.moves import Move, PassRate
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.surrogate import Fit, assess, keep, log_tie, offer, refit, tie

BURN_IN = 30  # sweeps; far from the posterior, a surrogate that follows the chain would stall it
FLAT = 0.02  # a row's precision, over that of the likelihood's scale


@dataclass
class Seen:
    """Where tuning has seen each row's predictor, how often whole sweeps pass, and the share of
    rows whose likelihood is flat there."""

    centre: np.ndarray
    above: np.ndarray
    below: np.ndarray
    sweeps: int = 0
    passes: PassRate = field(default_factory=PassRate)
    flat: PassRate = field(default_factory=lambda: PassRate(0.0))


class Surrogate:
    def __init__(
        self, values: Values, work: Working, rows: Any, centre: Any, sd: Any, burn_in: int = 0
    ) -> None:
        """The first `burn_in` sweeps of tuning go uncorrected, on the surrogate around `centre`."""
        self._values, self._random, self.rows = values, values.rng.random, rows
        self._burn_in, self._begun, work.surrogate = burn_in, False, self
        work.approximate = True
        self.fit = fit = Fit._make(
            [*np.zeros((10, len(work.weight))), work.latent[0], work.residual[0], work.weight]
        )
        fit.centre[:], fit.above[:], fit.below[:] = centre, sd, sd
        self.state = Seen(fit.centre, fit.above, fit.below)
        self.scale = 1.0  # of the predictor, over which a row's likelihood changes its shape
        self._refit, self._offer = bind(refit, rows, fit, then=(0.0, True)), bind(offer, fit)
        self._assess, self._keep = bind(assess, rows, fit), bind(keep, fit)
        self._tie = bind(tie, values.state, rows, fit, then=(1.0,))
        self._log_tie = bind(log_tie, fit)

    def burning_in(self) -> bool:
        return self._values.tuning and self.state.sweeps < self._burn_in

    def open(self, changed: bool) -> None:
        """Make it the working likelihood at `fit.mean`, fitted anew if the rows have changed."""
        self.state.sweeps += self._values.tuning
        adapting, fit = self._values.tuning and not self.burning_in(), self.fit
        gain = adapting * 3 / (3 + max(self.state.sweeps - self._burn_in, 1))
        self._refit(gain, changed or adapting)
        self._offer()
        if adapting:
            self.state.flat.learn(np.mean(fit.precision * self.scale**2 < FLAT))
        if self.burning_in():  # Added noise keeps a poor start from bending to a few heavy rows.
            noise = np.mean(fit.residual**2) * 0.5 ** max(self.state.sweeps - BURN_IN / 2, 0)
            fit.weight[:] = 1 / (1 / fit.weight + noise)

    def _stepwise(self) -> float:
        """The share of sweeps that correct each move."""
        return min(0.03 + (2.5 * (1 - self.state.passes.share)) ** 3, 1)

    def separated(self) -> bool:
        """Whether many rows are predicted beyond doubt, and sweeps fail for it."""
        return self.state.flat.share > 1 / 3 > self.state.passes.share

    def cost(self) -> float:
        """Of a sweep's corrections, in rough nanoseconds a row."""
        rows = len(self.fit.mean)
        return 8 + 30_000 / rows + self._stepwise() * (250 + 600_000 / rows)

    def sweep(self, terms: Sequence[TermUpdater]) -> None:
        # The first sweep compiles the stepwise moves, and tuning needs whole ones to measure.
        share = min(self._stepwise(), 0.7 if self._values.tuning else 0.97) if self._begun else 1
        stepwise = not self.burning_in() and self._random() < share
        moves = [move for term in terms for move in term.surrogate_moves(stepwise)]

        def all_moves() -> None:
            reverse = self._random() < 0.5
            for move in moves[:: -1 if reverse else 1]:
                move(reverse)

        if stepwise:
            self._begun = True
            for move in moves:
                move() if move.exact else self.correct(move)
        elif self.burning_in():
            all_moves()
            self.adopt()
        else:
            self._values.learn(self.state.passes, self.test(terms, all_moves))

    def adopt(self) -> None:
        """Follow a move that needs no correction."""
        self._assess()
        self._keep()

    def correct(self, move: Move) -> None:
        """The worse the surrogate serves this move, the more often the true slopes guide it."""
        passes, reach = move.correction.passes, move.correction.reach
        reverse = self._random() < 0.5

        def plain() -> None:
            move(reverse)

        def guided() -> float:
            self._tie(np.exp(self._values.rng.standard_normal()) / reach.scale)
            before = self._log_tie()
            move(reverse)
            return -before

        if self.burning_in():
            plain()
            self.adopt()
        elif self._random() < min(max(passes.share, 0.1), 0.8):
            self._values.learn(passes, self.test(move.terms, plain))
        else:
            self._values.learn(reach, self.test(move.terms, guided, self._log_tie))

    def test(
        self,
        terms: Sequence[TermUpdater],
        propose: Callable[[], float | None],
        after: Callable[[], float] = float,
    ) -> float:
        """Undo a proposal unless Metropolis accepts, and return the chance that it would.

        A proposal that is not reversible under the surrogate returns its own log ratio, less the
        likelihood's part, and less what `after` gives once the rows are measured.
        """
        restore = self._values.snapshot()
        own, (error, gain) = propose(), self._assess()
        ratio = error if own is None else own + gain + after()
        if self._values.accept(ratio):
            self._keep()
        else:
            restore()
            for term in terms:
                term.evaluate()
        self._offer()
        return math.exp(min(ratio, 0)) if math.isfinite(ratio) else 0.0
