"""A binary, ordinal, count or censored outcome: an interval that holds each latent response.

The noise's variables need those responses. The mean's terms mix far better without them.
"""

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.surrogate import BURN_IN, StandIn
from bnpreg.custom_steps.engine.term import Move, Term
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.families.latent_normal import LatentNormal
from bnpreg.custom_steps.kernels import latent
from bnpreg.custom_steps.kernels.families import Intervals
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.custom_steps.terms.spline import Link
from bnpreg.custom_steps.terms.surface import Surface
from bnpreg.models.families.noise import Cutpoints, cutpoints_from
from bnpreg.models.families.outcomes import CensoredRV, CountRV
from bnpreg.models.graph import made_by, source

MOST_ROUNDS = 3


class LatentIntervals(LatentNormal):
    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        self.work.normal = False
        self._gaps, limits = None, source(self.z.limits)
        if made_by(limits, Cutpoints):
            users = [limits] if values.graph.only(limits, rv) else []
            self._gaps = values.hyper(limits.owner.inputs[0], *users)
        else:
            self._limits = values.array(limits)
        self._bounds, self._cut = np.zeros((2, len(self.y))), np.empty(0)
        closed = made_by(rv, CountRV) or (not made_by(rv, CensoredRV) and self._ends().size > 1)
        self._family = Intervals._make([*np.zeros((3, len(self.y))), closed])
        self._stand_in: StandIn | None = None
        self._sweeps = self._in_draw = 0

    def cost(self) -> float:
        return super().cost() + 15 * self._noisy + (self._stand_in.cost() if self._stand_in else 15)

    def _ends(self) -> np.ndarray:
        return self._limits if self._gaps is None else cutpoints_from(self._gaps[:, VALUE], np)

    def attach(self, terms: list[Term]) -> None:
        super().attach(terms)
        # A stand-in fits a surface's many knots less well, and cannot follow a variance function.
        self._alternates = any(
            isinstance(t, Surface) or (isinstance(t, Link) and t.varying) for t in terms
        )
        self._free_gaps = self._gaps is not None and bool(self._gaps[0, FREE])
        self._noisy = bool(self.mixture or self.covariance.free or self.function or self._free_gaps)

    def enter(self, mean: np.ndarray) -> None:
        super().enter(mean)
        rows, work, ends = self.rows, self.work, self._ends()
        if self.new_data or not np.array_equal(ends, self._cut):
            self._bounds[:], self._cut = self.rv.owner.op.bounds(self.y, ends, np), ends.copy()
        if not made_by(self.rv, CensoredRV):  # A huge count would round the mean away.
            work.latent[:], work.residual[:] = mean, 0
        work.corrected = False
        if self.mixture:
            latent.draw_mixture_latent(
                self.values.state,
                self.mixture,
                *self._bounds,
                work.latent[0],
                rows.residual,
                rows.root,
            )

    def _summed_now(self) -> bool:
        """Whether the terms move without the latent responses in this sweep."""
        burning_in = self.values.tuning and self._sweeps <= BURN_IN
        return self.summed and not burning_in and not (self._alternates and self._sweeps % 2)

    def _rounds(self, summed: bool) -> int:
        """How often this sweep draws the latent responses, and the noise given them."""
        if not summed:
            return 1
        if self.mixture:  # A DP given latents is slow, and cheap beside careful moves.
            return min(1 + int(self._stand_in.cost() / 250 if self._stand_in else 0), MOST_ROUNDS)
        return self._noisy and self._in_draw % 2 == 0

    def update(self, first: bool) -> None:
        self._sweeps, self._in_draw = self._sweeps + 1, 0 if first else self._in_draw + 1
        summed = self._summed_now()
        for again in range(self._rounds(summed)):
            entering = first and not again
            if not (entering and self.mixture):  # which `enter` has drawn
                self._draw_latents()
            super().update(entering)
            self._update_cutpoints()
        if summed and not self.work.corrected:
            # A fit to earlier noise would tie the kernel to the chain's past.
            self._sum_out(self._noisy or self.new_data)
        elif summed and self._stand_in and self.values.tuning:
            self._stand_in.open(False)

    def _draw_latents(self) -> None:
        rows, work = self.rows, self.work
        if work.corrected and self._stand_in:
            rows.weight[:], work.corrected = rows.precision * rows.root**2, False
            work.latent[0] = self._stand_in.fit.mean + rows.location / rows.root
            rows.residual.fill(0)
        latent.draw_latent(
            self.values.state, *self._bounds, work.latent[0], rows.residual, rows.weight
        )

    def _update_cutpoints(self) -> None:
        if self._free_gaps:
            rows, y = self.rows, self.y.astype(np.int64, copy=False)
            latent.update_cutpoints(
                self.values.state,
                self._gaps,
                y,
                *self._bounds,
                self.work.latent[0],
                rows.residual,
                rows.weight,
            )
            self._cut = np.empty(0)

    def _sum_out(self, changed: bool) -> None:
        """Sum the latent responses out, given the rows' atoms."""
        rows, work, family = self.rows, self.work, self._family
        shift = rows.location / rows.root if self.mixture and self.mixture.free_locations else 0.0
        np.subtract(self._bounds[0], shift, out=family.lower)
        np.subtract(self._bounds[1], shift, out=family.upper)
        np.sqrt(rows.weight, out=family.root)
        mean = work.latent[0] - rows.residual - shift
        if self._stand_in is None:
            self._stand_in = StandIn(self.values, work, family, mean, 0.3 / family.root)
            changed = True
        self._stand_in.fit.mean[:], work.corrected = mean, True
        self._stand_in.scale = len(mean) / family.root.sum()
        self._stand_in.open(changed)

    def sweep(self, moves: list[tuple[Term, Move]]) -> None:
        if self.work.corrected and self._stand_in:
            self._stand_in.sweep(
                [(term, move) for term, move in moves if move in term.mean_moves()]
            )
        else:
            super().sweep(moves)

    def watch(self) -> list[np.ndarray]:
        return super().watch() + [np.array(self._ends()[1:-1])] * self._free_gaps

    def balance(self, term: Term) -> None:
        if self.mixture and self.mixture.free_locations:
            self._draw_latents()
            super().balance(term)
