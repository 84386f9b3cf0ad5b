"""A binary, ordinal, count or censored outcome: an interval that holds each latent response.

The noise's variables need those responses. The mean's terms mix far better without them.
"""

from functools import partial
from itertools import product

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from bnpreg.custom_steps.engine.separation import STRIDES
from bnpreg.custom_steps.engine.surrogate import BURN_IN, Surrogate
from bnpreg.custom_steps.engine.values import Values, multiply, snapshot
from bnpreg.custom_steps.families.bounds import latent_bounds, read_gaps, read_record
from bnpreg.custom_steps.families.latent_normal import LatentNormal, has_latents, is_powered
from bnpreg.custom_steps.kernels import latent
from bnpreg.custom_steps.kernels.families import HALF_LOG_2PI, NARROW, Intervals, measure
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.models.constants import is_random
from bnpreg.models.families.layers import Layers
from bnpreg.models.families.ordinal import cutpoints_from
from bnpreg.models.families.outcomes import (
    FAR,
    CensoredRV,
    ContinuousRV,
    CountRV,
    Latent,
    OrdinalRV,
)
from bnpreg.models.families.transformed import TransformedRV
from bnpreg.models.graph import made_by, parameters

MOST_ROUNDS = 3


def _is_linear(values: Values, layers: Layers) -> bool:
    """Whether the noise is normal with one variance, and the rest is normal coefficients alone."""
    z = Latent(*parameters(layers.core))
    fixed = not any(map(is_random, (z.log_variance, z.variances, z.limits)))
    behind = values.graph.free.intersection(ancestors([z.mean]))
    return fixed and all(rv.ndim < 2 and made_by(rv, pm.Normal, pm.MvNormal) for rv in behind)


class LatentIntervals(LatentNormal):
    distributions: tuple = (ContinuousRV,)

    @classmethod
    def match(cls, values: Values, layers: Layers) -> bool:
        if not (made_by(layers.core, *cls.distributions) and has_latents(values, layers)):
            return False
        coarse = (
            made_by(layers.core, CensoredRV, OrdinalRV, CountRV, TransformedRV) or layers.record
        )
        if (layers.record or made_by(layers.core, CountRV)) and _is_linear(values, layers):
            return False  # A joint move of the summed likelihood is faster.
        return bool(coarse or (layers.zeros is not None and not is_powered(values, layers)))

    def build(self) -> None:
        super().build()
        self._gaps: np.ndarray | None = None
        self.read_limits()
        self._bounds, self._cut = np.zeros((2, len(self.y))), np.empty(0)
        self._family = Intervals._make([*np.zeros((3, len(self.y))), self.closed()])
        self._surrogate: Surrogate | None = None
        self._sweeps = self._in_draw = 0
        self._free_gaps = self._gaps is not None and bool(self._gaps[0, FREE])
        self._noisy = bool(
            self.dp or self.covariance.free or self.log_variance or self.moves_limits()
        )
        self._move_cutpoints = self.values.move("cutpoints", self._update_cutpoints)
        self._move_walls = self.values.move("walls", self._update_walls)
        self.set_bounds()
        self.work.approximate = not self._exact.all()

    def read_limits(self) -> None:
        self._gaps = read_gaps(self.values, self.z.limits, self.rv)
        if self._gaps is None:
            self._limits = self.values.array(self.z.limits)

    def closed(self) -> bool:
        """Whether an interval can have two finite ends."""
        rv, rows = self.rv, read_record(self)
        if rows:
            return bool(
                np.any((rows.lower > -FAR) & (rows.lower < rows.upper) & (rows.upper < FAR))
            )
        return made_by(rv, CountRV) or (made_by(rv, OrdinalRV) and self._ends().size > 1)

    def moves_limits(self) -> bool:
        return self._free_gaps

    def set_bounds(self) -> None:
        ends = self._ends()
        if self.new_data or not np.array_equal(ends, self._cut):
            self._bounds[:], self._cut = latent_bounds(self, ends), ends.copy()
            if self.powered and self.hurdle:  # A zero's power is next to none, so any value serves.
                self._bounds[:, self.y == 0] = 0
            self._exact = self._bounds[0] == self._bounds[1]

    def own_cost(self) -> float:
        return (
            super().own_cost()
            + 15 * self._noisy
            + (self._surrogate.cost() if self._surrogate else 15)
        )

    def _ends(self) -> np.ndarray:
        return self._limits if self._gaps is None else cutpoints_from(self._gaps[:, VALUE], np)

    def refresh(self, mean: np.ndarray) -> None:
        super().refresh(mean)
        self.set_bounds()
        rows, work = self.rows, self.work
        work.latent[:] = np.where(self._exact, self._bounds[0], mean)
        np.subtract(work.latent, mean, out=work.residual)
        work.surrogate = None
        if self.dp:
            latent.draw_mixture_latent(
                self.values.state,
                self.dp.mixture,
                *self._bounds,
                work.latent[0],
                rows.residual,
                rows.root,
            )

    def _summed_now(self) -> bool:
        """Whether the terms move without the latent responses in this sweep."""
        burning_in = self.values.tuning and self._sweeps <= BURN_IN
        alternates = self._sweeps % 2 and not all(t.suits_surrogate for t in self.mean.terms)
        return self.summed and not (burning_in or alternates or self._exact.all())

    def _rounds(self, summed: bool) -> int:
        """How often this sweep draws the latent responses, and the noise given them."""
        if not summed:
            return 1
        if self.dp:  # A DP given latents is slow, and cheap beside stepwise sweeps.
            return min(1 + int(self._surrogate.cost() / 250 if self._surrogate else 0), MOST_ROUNDS)
        return self._noisy and self._in_draw % 2 == 0

    def update(self, first: bool) -> None:
        self._sweeps, self._in_draw = self._sweeps + 1, 0 if first else self._in_draw + 1
        summed = self._summed_now()
        for again in range(self._rounds(summed)):
            entering = first and not again
            if not (entering and self.dp):  # which `enter` has drawn
                self.settle_latents()
            super().update(entering)
            if self._free_gaps:
                self._move_cutpoints()
        if summed and not self.work.surrogate:
            if self._surrogate and self._surrogate.separated() and self._noisy:
                self._move_walls()
            # A fit to earlier noise would tie the kernel to the chain's past.
            self._sum_out(self._noisy or self.new_data)
        elif summed and self._surrogate and self.values.tuning:
            self._surrogate.open(False)

    def settle_latents(self) -> None:
        rows, work = self.rows, self.work
        if surrogate := work.surrogate:
            rows.weight[:], work.surrogate = rows.precision * rows.root**2, None
            work.latent[0] = surrogate.fit.mean + rows.location / rows.root
            rows.residual.fill(0)
        latent.draw_latent(
            self.values.state, *self._bounds, work.latent[0], rows.residual, rows.weight
        )

    def _update_cutpoints(self, reverse: bool) -> None:
        given = self.y.astype(np.int64, copy=False), *self._bounds, self.work.latent[0]
        rows, self._cut = self.rows, np.empty(0)
        latent.update_cutpoints(self.values.state, self._gaps, *given, rows.residual, rows.weight)

    def _update_walls(self, reverse: bool) -> None:
        """Move the noise's scale and the cutpoints with the latent responses summed out.

        Where the classes lie far apart, those would hold both nearly still.
        """
        values, rows = self.values, self.rows
        moved = rows.root, rows.location, rows.precision, rows.weight, rows.residual
        gaps = self._gaps if self._gaps is not None and self._free_gaps else ()
        proposals = [self.multiply_noise] * bool(self.scale()) + [
            partial(multiply, g) for g in gaps
        ]
        present = self._log_likelihood()
        for propose, stride in product(proposals, STRIDES):
            restores = values.snapshot(), snapshot(*moved)
            ratio = propose(stride * values.rng.standard_normal())
            if values.accept(ratio + (proposed := self._log_likelihood()) - present):
                present = proposed
            else:
                for restore in restores:
                    restore()
        self.set_bounds()

    def _log_likelihood(self) -> float:
        self.set_bounds()
        mean, (lower, upper, root, _) = self._set_family(), self._family
        total = measure(self._family, mean, *np.empty((2, len(mean))))
        narrow = (upper - lower) * root < NARROW  # whose constants the kernel leaves out
        widths = np.where(self._exact, 1, upper - lower)[narrow] * root[narrow]
        return total + np.sum(np.log(widths) - HALF_LOG_2PI)

    def _set_family(self) -> np.ndarray:
        """Give it the rows' atoms, and return the mean."""
        rows, work, family = self.rows, self.work, self._family
        shift = rows.location / rows.root if self.dp and self.dp.skew else 0.0
        np.subtract(self._bounds[0], shift, out=family.lower)
        np.subtract(self._bounds[1], shift, out=family.upper)
        np.sqrt(rows.weight, out=family.root)
        return work.latent[0] - rows.residual - shift

    def _sum_out(self, changed: bool) -> None:
        """Sum the latent responses out, given the rows' atoms."""
        work, family, mean = self.work, self._family, self._set_family()
        if self._surrogate is None:
            self._surrogate = Surrogate(self.values, work, family, mean, 0.3 / family.root)
            changed = True
        self._surrogate.fit.mean[:], work.surrogate = mean, self._surrogate
        self._surrogate.scale = len(mean) / family.root.sum()
        self._surrogate.open(changed)

    def watch(self) -> list[np.ndarray]:
        return super().watch() + [np.array(self._ends()[1:-1])] * self._free_gaps
