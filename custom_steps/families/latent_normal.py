"""The working likelihood of our own noise blocks: a response with normal or DP noise."""

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import recognise
from bnpreg.custom_steps.engine.term import Likelihood, Term
from bnpreg.custom_steps.engine.values import Values, snapshot
from bnpreg.custom_steps.families.covariance import Covariance
from bnpreg.custom_steps.kernels import noise
from bnpreg.custom_steps.kernels.atom_moves import move_atoms, summarise, summary_error
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.mixture import allocate, rebreak
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.terms.dp_effects import normal_level
from bnpreg.custom_steps.terms.spline import Link
from bnpreg.custom_steps.terms.surface import Surface
from bnpreg.custom_steps.terms.variance_function import VarianceFunction
from bnpreg.models.bounds import Bounded
from bnpreg.models.constants import is_random
from bnpreg.models.families.outcomes import Latent
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.terms.variance_function import LogVariance

SUMMARY_PERIOD = 6  # in updates of the mixture, so that a chain that needs more sweeps gets more


def summary_moves(rows: int) -> int:
    """Given the labels, the sticks and the concentration hardly move, so these must renew them.

    More rows allow shorter moves, until most of the clusters that they can tell apart are found.
    """
    return int(np.interp(rows, [0, 2_000, 100_000], [120, 400, 4_000]))


class LatentNormal(Likelihood):
    def __init__(self, values: Values, rv: Variable) -> None:
        super().__init__(values, rv)
        z = self.z = Latent(*parameters(rv))
        work, self.mean = self.work, z.mean
        d, n = work.residual.shape
        self._items, self._several = np.ones((2, n)), self.y.ndim == 2
        self.rows = noise.Rows(
            work.residual[0],
            work.weight,
            np.ones(n),
            np.zeros(n),
            np.ones(n),
            np.zeros(n, np.int64),
            self._items[0],
        )
        self._standardise, self._updates = bind(noise.standardise, self.rows), 0
        self.mixture, self.owns_mixture, self.name = None, False, source(z.variances).name
        if is_random(z.variances):
            locations = (z.locations, rv) if is_random(z.locations) else None
            floor = float(values.constant(source(z.floor)))
            self.mixture, self.owns_mixture = recognise(
                values, (z.sticks, rv), locations, (z.variances, rv), floor, d
            )
            self._bind_mixture()

    def _bind_mixture(self) -> None:
        state, mixture, rows = self.values.state, self.mixture, self.rows
        self._allocate = bind(allocate, state, mixture, self._items, None, rows.labels)
        if not self.owns_mixture:
            return
        items, self._summary_moves = np.ones((3, 1)), summary_moves(len(rows.root))
        self._move_atoms = bind(move_atoms, state, mixture, None, then=(items, 0))
        self._summary_error = bind(summary_error, mixture, *self._items, then=(items,))
        self._given_labels = bind(noise.update_mixture, state, mixture, rows, then=(True,))
        self._rebreak = bind(rebreak, state, mixture, rows.labels[:0])

    def attach(self, terms: list[Term]) -> None:
        values, z = self.values, self.z
        surfaces = [term for term in terms if isinstance(term, Surface)]
        skew = self.mixture is not None and self.mixture.free_locations
        self.covariance = Covariance(values, z.variance, self.rv, surfaces, not skew)
        self.function, term = None, source(z.log_variance)
        if made_by(term, Bounded) and made_by(term := term.owner.inputs[0], LogVariance):
            self.function = VarianceFunction(
                values, self, term, [t for t in terms if isinstance(t, Link)]
            )
            if self.function.link and self.function.alone and not self._several:
                self.function.link.own_direction(self.function, term)
        else:
            self._log_variance = values.array(z.log_variance)
        self.uses_blas = bool(self._several or self.function)

    def cost(self) -> float:
        return 5 + 20 * bool(self.mixture) + 80 * bool(self.function)

    def root(self) -> float:
        """One over the noise's overall sd. With several responses `work.noise` holds the scale."""
        return 1.0 if self._several else self.covariance.matrix[0, 0] ** -0.5

    def rescale(self, log_variance: np.ndarray, released: bool = False) -> None:
        """Change the rows' variances. If `released`, the residual holds the whole error."""
        rows = self.rows
        if not released:
            rows.residual[:] += rows.location / rows.root
        rows.root[:] = self.root() * np.exp(-log_variance / 2)
        rows.residual[:] -= rows.location / rows.root
        rows.weight[:] = rows.precision * rows.root**2

    def standardise(self) -> None:
        if self._several:
            residual = self.work.residual
            squares = np.einsum("ji,ji->i", self.work.noise @ residual, residual)
            self.rows.standard[:] = np.sqrt(np.abs(squares)) * self.rows.root
        else:
            self._standardise()

    def enter(self, mean: np.ndarray) -> None:
        super().enter(mean)
        rows, work = self.rows, self.work
        rows.root[:] = self.root() * np.exp(
            -0.5 * (self.function.evaluate() if self.function else self._log_variance)
        )
        if self.mixture:
            rows.location.fill(0)
        else:
            np.square(rows.root, out=rows.weight)
        if self._several:
            work.noise[:] = np.linalg.inv(self.covariance.matrix)

    def start(self) -> None:
        """A prior's mode may lie further from the errors' variance than a slice can step."""
        if self.covariance.free and not self._several:
            self.covariance.matrix[:] = np.mean(self.work.residual**2) or 1.0

    def update(self, first: bool) -> None:
        if self.mixture:
            self._update_mixture(first)
        if self.covariance.free:
            self._update_covariance()
        if self.function:
            self.function.update()

    def _update_mixture(self, first: bool) -> None:
        self.standardise()
        self._updates = 0 if first else self._updates + 1
        if self.owns_mixture and self._updates % SUMMARY_PERIOD == 0:
            self._move_on_summary()
        self._allocate()
        if not self.owns_mixture:
            noise.adopt_labels(self.mixture, self.rows)
            return
        self._given_labels(self.work.thorough)
        if self.work.thorough:
            self._rebreak()

    def _move_on_summary(self) -> None:
        """Move the atoms on a histogram of the errors, and correct with the exact likelihood.

        This is a surrogate transition (Liu 2001): any number of moves for two passes over the rows.
        """
        mixture = self.mixture
        assert mixture is not None
        restore = snapshot(
            mixture.sticks, mixture.locations, mixture.variances, mixture.concentration
        )
        items = summarise(self.rows.standard, mixture.free_locations)
        before = self._summary_error(items)
        self._move_atoms(items, self._summary_moves)
        gain = self._summary_error(items) - before
        if not (before > -np.inf and gain > -self.values.rng.exponential()):
            restore()

    def _update_covariance(self) -> None:
        rows, work, covariance = self.rows, self.work, self.covariance
        root = self.root()
        covariance.update(
            len(work.weight), (work.residual * work.weight) @ work.residual.T / root**2
        )
        if not self._several:
            rows.root[:] *= self.root() / root
            rows.weight[:] *= (self.root() / root) ** 2
            return
        if self.mixture and self.owns_mixture:
            factor = covariance.trade(self.mixture)
            rows.precision[:] *= factor
            rows.weight[:] *= factor
        work.noise[:] = np.linalg.inv(covariance.matrix)

    def watch(self) -> list[np.ndarray]:
        """Given their labels, narrow atoms at a skewed density's edge pin the mean, and it them."""
        if not (self.mixture and self.mixture.free_locations):
            return []
        precision = self.rows.precision
        return [np.log([precision.mean(), self.mixture.rate[VALUE]])]

    def balance(self, term: Term) -> None:
        """Shift the occupied locations against the term's constant, by Gibbs."""
        mixture, rows, other = self.mixture, self.rows, term.level(0)
        if not (mixture and other and self.owns_mixture and mixture.free_locations):
            return
        sd = 1 / rows.root
        typical, own = (
            sd.mean(),
            normal_level(mixture.locations[mixture.counts > 0], mixture.spread),
        )
        change = sd - typical  # of the rows' means, which is zero unless their variances differ
        precision = own[0] + typical**2 * other[0] + rows.weight @ change**2
        slope = own[1] - typical * other[1] + (rows.weight * change) @ rows.residual
        amount = (slope + self.values.rng.standard_normal() * precision**0.5) / precision
        mixture.locations[mixture.counts > 0] += amount
        rows.location[:] += amount
        rows.residual[:] -= amount * change
        term.shift(0, -amount * typical)
