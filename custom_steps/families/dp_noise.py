"""The moves of DP noise."""

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import recognise
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values, multiply, snapshot
from bnpreg.custom_steps.families.student_shape import StudentShape
from bnpreg.custom_steps.kernels import noise
from bnpreg.custom_steps.kernels.atom_moves import move_atoms, summarise, summary_error
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.mixture import allocate, rebreak
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.models.constants import is_random
from bnpreg.models.families.outcomes import Latent
from bnpreg.models.graph import parameters, source

SUMMARY_PERIOD = 6  # in updates of the mixture, so that a chain that needs more sweeps gets more


def summary_moves(rows: int) -> int:
    """Given the labels, the sticks and the concentration hardly move, so these must renew them.

    More rows allow shorter moves, until most of the clusters that they can tell apart are found.
    """
    return int(np.interp(rows, [0, 2_000, 100_000], [120, 400, 4_000]))


class NoiseMixture:
    """`items` has the rows' standardised errors above a row of ones."""

    def __init__(
        self, values: Values, rv: Variable, rows: noise.Errors, items: np.ndarray, dimension: int
    ) -> None:
        z, state, self._values, self._rows = Latent(*parameters(rv)), values.state, values, rows
        self.student = StudentShape()
        placed = is_random(z.locations) or values.constant(z.locations).any()
        locations = (z.locations, rv) if placed else None
        floor, self.skew = float(values.constant(source(z.floor))), bool(locations)
        self.follows_scale = not self.skew
        mixture, self.owned = recognise(
            values, (z.sticks, rv), locations, (z.variances, rv), floor, dimension
        )
        self.mixture, self._allocate = (
            mixture,
            bind(allocate, state, mixture, items, None, rows.labels),
        )
        if not self.owned:
            return
        summary, self._updates = np.ones((3, 1)), 0
        self._move_atoms = bind(move_atoms, state, mixture, None, then=(summary, 0))
        self._summary_error = bind(summary_error, mixture, *items, then=(summary,))
        self._summary_moves = summary_moves(len(rows.root))
        self._update = bind(noise.update_mixture, state, mixture, rows, then=(True,))
        self._rebreak = bind(rebreak, state, mixture, rows.labels[:0])
        self._on_summary = values.move("noise on a summary", self._move_on_summary)
        self._given_labels = values.move("noise atoms", self._move_given_labels)

    def place(self) -> np.ndarray:
        """Its atoms are variables, and follow no degrees of freedom."""
        return np.zeros((3, len(self.mixture.variances)))

    def update(self, first: bool, thorough: bool) -> None:
        """Draw each row's atom, and give the row its precision and location."""
        if self.owned:
            self._updates, self._thorough = 0 if first else self._updates + 1, thorough
            if self._updates % SUMMARY_PERIOD == 0:
                self._on_summary()
        self._allocate()
        if not (self.owned and self._given_labels()):
            noise.adopt_labels(self.mixture, self._rows)

    def _move_given_labels(self, reverse: bool) -> bool:
        self._update(self._thorough)
        if self._thorough:
            self._rebreak()
        return True

    def _move_on_summary(self, reverse: bool) -> None:
        """Move the atoms on a histogram of the errors, and correct with the exact likelihood.

        This is a surrogate transition (Liu 2001): any number of moves for two passes over the rows.
        """
        mix = self.mixture
        restore = snapshot(mix.sticks, mix.locations, mix.variances, mix.concentration)
        items = summarise(self._rows.standard, self.skew)
        before = self._summary_error(items)
        self._move_atoms(items, self._summary_moves)
        if not (before > -np.inf and self._values.accept(self._summary_error(items) - before)):
            restore()

    def multiply(self, log_factor: float) -> float:
        """Scale every atom's variance, floor included, and any free scale of the base measure.

        Return the change in the log prior, with the Jacobian.
        """
        mix, factor = self.mixture, np.exp(log_factor)

        def log_prior() -> float:
            rate, spread, variances = mix.rate[VALUE], mix.spread[VALUE], mix.variances
            each = (
                mix.shape[VALUE] * np.log(rate / variances) - np.log(variances) - rate / variances
            )
            return np.sum(each - self.skew * (np.log(spread) + (mix.locations / spread) ** 2 / 2))

        ratio = len(mix.variances) * (1 + self.skew / 2) * log_factor - log_prior()
        mix.variances[:] = mix.variances * factor + mix.floor * np.expm1(log_factor)
        mix.locations[:] *= factor**0.5
        for hyper, power in ((mix.rate, 1), (mix.spread, 0.5)):
            ratio += multiply(hyper, power * log_factor) if hyper[FREE] else 0
        return ratio + log_prior() if mix.variances.min() > 0 else -np.inf

    def translate(self, term: TermUpdater) -> None:
        """Shift the occupied locations against the term's constant, by Gibbs."""
        mix, rows, (curvature, slopes) = self.mixture, self._rows, term.linear_prior(0)
        sd, own = 1 / rows.root, mix.locations[mix.counts > 0] / mix.spread[VALUE]
        typical = sd.mean()
        change = sd - typical  # of the rows' means, which is zero unless their variances differ
        precision = (
            len(own) / mix.spread[VALUE] ** 2
            + typical**2 * curvature[0, 0]
            + rows.weight @ change**2
        )
        slope = (
            (rows.weight * change) @ rows.residual
            - own.sum() / mix.spread[VALUE]
            - typical * slopes[0]
        )
        amount = (slope + self._values.rng.standard_normal(1) * precision**0.5) / precision
        mix.locations[mix.counts > 0] += amount
        term.shift(0, -amount * typical)

    def watch(self) -> list[np.ndarray]:
        """The hyperparameters and the number of clusters. With skew, the rows' precision too:
        given their labels, narrow atoms at the density's edge pin the mean, and it them."""
        mix = self.mixture
        hypers = [own[VALUE] for own in (mix.concentration, mix.shape, mix.rate) if own[FREE]]
        scales = np.log([*hypers, *[self._rows.precision.mean()] * self.skew])
        return [np.append(scales, np.count_nonzero(mix.counts))]
