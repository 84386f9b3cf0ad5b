"""Moves for a predictor that separates the outcomes.

Most rows' likelihoods are then flat, and the rest are walls, which no normal surrogate fits. The
prior decides how far the coefficients range between the walls, so its scales must move with them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bnpreg.custom_steps.engine.hamiltonian import Metric, trajectory
from bnpreg.custom_steps.engine.span import Span, joined
from bnpreg.custom_steps.engine.term import TermUpdater, spans_of
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels.families import measure

LENGTH = 2.5  # of a trajectory, in posterior sds
NUDGE = 1e-4  # of the likelihood's scale, for a difference
WORTH = 2  # times the cost of the rest of a sweep
STRIDES = 0.1, 0.4, 1.5  # the sds of successive proposals for a log factor


@dataclass
class Walls(Metric):
    """What tuning learns beside the step."""

    weight: Any = 0.0  # each row's usual curvature, in units of the likelihood's scale
    share: float = 1.0  # of the sweeps that have the moves
    cost: float = 0.0


class Separation:
    def __init__(self, values: Values, work: Working, terms: Sequence[TermUpdater]) -> None:
        self._values, self._work, self._terms, self._walls = values, work, terms, Walls(LENGTH)
        self._surrogate, (self._logs, self._slopes) = (
            work.surrogate,
            np.zeros((2, len(work.weight))),
        )
        self._moves = (
            values.move("between walls", self._glide, self._walls),
            values.move("stretch", self._stretch),
        )

    def _plan(self, size: int) -> None:
        """Among many groups, only some sweeps can afford these moves."""
        walls, rows = self._walls, len(self._logs)
        full = 1e6 + size**3 / 10 + (200 + size * (10 + size / 20)) * rows
        rest = (self._surrogate.cost() + sum(term.cost() for term in self._terms)) * rows
        walls.share = min(WORTH * rest / full, 1)
        walls.cost = walls.share * full

    def cost(self) -> float:
        """Of a sweep, in rough nanoseconds."""
        return self._walls.cost

    def sweep(self) -> None:
        for move in self._moves * bool(self._values.rng.random() < self._walls.share):
            move()
            for term in self._terms:
                term.evaluate()

    def _measure(self, change: Any) -> float:
        """The log likelihood after a change in the predictor."""
        surrogate = self._surrogate
        return measure(surrogate.rows, surrogate.fit.mean + change, self._logs, self._slopes)

    def _shift(self, span: Span, amounts: np.ndarray) -> None:
        span.shift(amounts)
        self._work.residual -= amounts @ span.columns
        self._surrogate.adopt()

    def _glide(self, reverse: bool) -> None:
        """Hamiltonian Monte Carlo on all the coefficients."""
        values, walls, scale = self._values, self._walls, self._surrogate.scale
        span = joined(spans_of(self._terms), len(self._logs))
        if values.tuning or not walls.seen:
            self._measure(NUDGE * scale)
            beyond = self._slopes.copy()
            self._measure(0.0)
            curvature = np.maximum(self._slopes - beyond, 0) * scale / NUDGE
            walls.weight += (curvature - walls.weight) * 3 / (3 + walls.seen)
            self._plan(len(span.slope))
            walls.seen += 1

        def density(amounts: np.ndarray) -> tuple[float, np.ndarray]:
            logp, pull = self._measure(amounts @ span.columns), span.curvature @ amounts
            slope = span.columns @ self._slopes + span.slope - pull
            return logp + amounts @ (span.slope - pull / 2), slope

        mass = span.curvature + (span.columns * walls.weight / scale**2) @ span.columns.T
        amounts = np.zeros(len(mass))
        if len(mass) and values.accept(trajectory(values, walls, mass, density, amounts)):
            self._shift(span, amounts)

    def _stretch(self, reverse: bool) -> None:
        """Multiply a term's coefficients about their prior means, with their priors' scales: all
        together, and then those of each scale."""
        values = self._values
        for span in (span for span in spans_of(self._terms) if span.scales):
            gaps, loose = -np.linalg.solve(span.curvature, span.slope), np.ones(len(span.slope))
            for scale in span.scales:
                loose[scale.which] = 0
            sets = [(slice(None), span.scales), *((own.which, [own]) for own in span.scales)]
            amounts, present = np.zeros(len(gaps)), self._measure(0.0)
            for which, scales in sets:
                for stride in STRIDES:
                    t, restore = stride * values.rng.standard_normal(), values.snapshot()
                    now, more = gaps + amounts, np.zeros(len(gaps))
                    more[which] = np.expm1(t) * now[which]
                    ratio = sum(scale.multiply(t) for scale in scales) + t * loose[which].sum()
                    ratio -= (more * loose) @ span.curvature @ (now + more / 2)
                    proposed = self._measure((amounts + more) @ span.columns)
                    if values.accept(ratio + proposed - present):
                        amounts, present = amounts + more, proposed
                    else:
                        restore()
            self._shift(span, amounts)
