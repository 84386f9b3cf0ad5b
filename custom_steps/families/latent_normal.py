"""Our own noise blocks: a response with a mean, a log variance, and normal or DP noise."""

import math
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.family import FamilyUpdater
from bnpreg.custom_steps.engine.surrogate import Surrogate
from bnpreg.custom_steps.engine.values import Values, snapshot
from bnpreg.custom_steps.engine.working import LocationScale, Working
from bnpreg.custom_steps.families.covariance import Covariance
from bnpreg.custom_steps.families.dp_noise import NoiseMixture
from bnpreg.custom_steps.families.student_noise import StudentNoise
from bnpreg.custom_steps.kernels import noise
from bnpreg.custom_steps.kernels.families import Variances
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.layers import NEVER, Adjusted
from bnpreg.models.bounds import Bounded
from bnpreg.models.constants import is_random
from bnpreg.models.families.layers import Layers
from bnpreg.models.families.outcomes import FAR, ContinuousRV, Latent, VectorRV
from bnpreg.models.families.student import StudentAtoms
from bnpreg.models.families.transformed import LogitRV, LogRV
from bnpreg.models.graph import made_by, parameters, source


def read_log_variance(values: Values, total: Variable, rv: Variable) -> tuple[float, Variable]:
    """Its limit, and the sum of terms within that."""
    if (
        made_by(total := source(total), Bounded)
        and is_random(total)
        and values.graph.only(total, rv)
    ):
        return float(total.owner.op.limit), total.owner.inputs[0]
    return np.inf, total


def is_powered(values: Values, layers: Layers) -> bool:
    """Whether rows have powers, and known normal responses, so that each power is a precision.

    A zero under a hurdle has the power 0. Beside a log variance it is better left unobserved,
    since an index can move with its variance function only where every power is 1.
    """
    z, kind = Latent(*parameters(layers.core)), type(layers.core.owner.op)
    if layers.weights is None and (layers.zeros is None or is_random(z.log_variance)):
        return False
    if layers.record or is_random(z.sticks) or values.constant(source(z.sticks)).size:
        return False
    if kind in (LogRV, LogitRV):
        return bool((np.abs(values.constant(source(z.limits))[:2]) >= FAR).all())
    return kind in (ContinuousRV, VectorRV)


def has_latents(values: Values, layers: Layers) -> bool:
    """Whether labels and latent responses make the likelihood normal."""
    entered = layers.record and layers.record.entry.ndim
    inflated = layers.zeros is not None and not layers.core.dtype.startswith("float")
    return not (entered or inflated) and (layers.weights is None or is_powered(values, layers))


class LatentNormal(FamilyUpdater):
    @classmethod
    def match(cls, values: Values, layers: Layers) -> bool:
        exact = type(layers.core.owner.op) in (ContinuousRV, VectorRV) and not layers.record
        return exact and has_latents(values, layers)

    def build(self) -> None:
        values, work, (d, n) = self.values, self.work, self.work.residual.shape
        z = self.z = Latent(*parameters(self.rv))
        items, self._several = np.ones((2, n)), self.y.ndim == 2
        scratch = np.ones(n), np.zeros(n), np.ones(n), np.zeros(n, np.int64)
        self.rows = noise.Errors(work.residual[0], work.weight, *scratch, items[0])
        self._standardise, self.uses_blas = bind(noise.standardise, self.rows), self._several
        kind: Any = StudentNoise if made_by(source(z.variances), StudentAtoms) else NoiseMixture
        self.dp = (
            kind(values, self.rv, self.rows, items, d) if values.array(z.sticks).size else None
        )
        self.powered = is_powered(values, self.layers)
        self._add_log_variance(z.log_variance)
        skew = bool(self.dp and self.dp.skew)
        free = not self.dp or self.dp.follows_scale
        self.covariance = Covariance(values, z.variance, self.rv, self.terms, free)
        if self.covariance.free and not (self._several or self.covariance.terms):
            work.rescale = self._rescale
        self._move_covariance = values.move("variance", self._update_covariance)
        self._trade = values.move("variance against the atoms", self._trade_with_atoms)
        self._translations = [values.move("noise translation", self._trade_with_mean)] * skew
        if self.log_variance:
            self._translations += [
                values.move("variance translation", self._trade_with_log_variance)
            ]

    def _add_log_variance(self, total: Any) -> None:
        self.log_variance, self.log_variances = None, np.zeros(len(self.y))
        self.limit, total = read_log_variance(self.values, total, self.rv)
        if not is_random(total):
            self._stretch = np.exp(-0.5 * self.values.constant(total))
            return
        work, rows = Working(1, len(self.y)), self.rows
        self.log_variance = self.predictor("log_variance", total, work)
        precision = np.ones(len(self.y)) if self.powered else rows.precision
        own = rows.location, precision, float(len(self.work.noise)), self.limit
        likelihood: Any = Variances(np.zeros(len(self.y)), *own)
        self._variances = likelihood
        if self.powered:
            likelihood = Adjusted(likelihood, np.full(len(self.y), NEVER), rows.precision)
        self.log_variances = Surrogate(self.values, work, likelihood, 0.0, 0.3).fit.mean
        if not (self._several or self.powered):
            own_rows = rows.location, rows.precision, self.log_variances, self.limit
            work.location_scale = LocationScale(*own_rows, self.root, self.release, self.restore)

    def own_cost(self) -> float:
        own = 5 + 20 * bool(self.dp)
        if self.log_variance and self.log_variance.moving:
            return own + 20 + self.log_variance.work.surrogate.cost()
        return own

    def entry_cost(self) -> float:
        return 15 + 45 * bool(self.dp)

    def root(self) -> float:
        """One over the noise's overall sd. With several responses `work.noise` holds the scale."""
        return 1.0 if self._several else self.covariance.matrix[0, 0] ** -0.5

    def scale(self) -> Covariance | NoiseMixture | None:
        """What carries the noise's overall scale, if this step may change it."""
        if self.covariance.free:
            return self.covariance
        return self.dp if self.dp and self.dp.owned else None

    def multiply_noise(self, log_factor: float) -> float:
        """Multiply its variance through `scale`, and return the change in the log prior."""
        rows, scale, factor = self.rows, self.scale(), np.exp(log_factor)
        assert scale is not None
        self.release()
        ratio = scale.multiply(log_factor)
        if scale is self.dp:
            rows.precision[:] /= factor
            rows.location[:] *= factor**0.5
        self.restore(evaluate=False)
        return ratio

    def _set_roots(self) -> None:
        if self.log_variance:
            self._stretch = np.exp(-0.5 * self.log_variances.clip(-self.limit, self.limit))
        np.multiply(self._stretch, self.root(), out=self.rows.root)

    def release(self) -> None:
        """Let the residual hold each row's whole error, until `restore`."""
        self.rows.residual[:] += self.rows.location / self.rows.root

    def restore(self, evaluate: bool = True) -> None:
        rows = self.rows
        if evaluate and self.log_variance:
            self.log_variances[:] = self.log_variance.evaluate()[0]
        self._set_roots()
        rows.residual[:] -= rows.location / rows.root
        rows.weight[:] = rows.precision * rows.root**2

    def standardise(self) -> None:
        if self._several:
            residual = self.work.residual
            squares = np.einsum("ji,ji->i", self.work.noise @ residual, residual)
            self.rows.standard[:] = np.sqrt(np.abs(squares)) * self.rows.root
        else:
            self._standardise()

    def refresh(self, mean: np.ndarray) -> None:
        if self.log_variance:
            self.log_variances[:] = self.log_variance.evaluate(True)[0]
        if self.dp:
            self.dp.place()
        self._set_roots()
        self.rows.location.fill(0)
        np.square(self.rows.root, out=self.rows.weight)
        if self.powered:
            if self.new_data:
                self.rows.precision[:] = self.own_power()
                self.work.count = self.rows.precision.sum()
            self.rows.weight[:] *= self.rows.precision
        if self._several:
            self.work.noise[:] = np.linalg.inv(self.covariance.matrix)

    def disperse(self) -> None:
        """A prior's mode may lie further from the errors' variance than a slice can step."""
        if self.covariance.free and not self._several:
            self.covariance.matrix[:] = np.mean(self.work.residual**2) or 1.0

    def before_labels(self, first: bool) -> None:
        """Any moves that sum out the rows' atoms, which are drawn next."""

    def update(self, first: bool) -> None:
        self.before_labels(first)
        if self.dp:
            self.standardise()
            self.dp.update(first, self.work.thorough)
        if self.covariance.free:
            self._move_covariance()
            if self._several and self.dp and self.dp.owned:
                self._trade()
        if self.log_variance and self.log_variance.moving:
            self.standardise()
            np.multiply(
                self.rows.standard, self.root() / self.rows.root, out=self._variances.errors
            )
            self.log_variance.work.surrogate.open(True)
            self.log_variance.sweep()
            self.release()
            self.restore(evaluate=False)

    def _update_covariance(self, reverse: bool) -> None:
        work, matrix, root = self.work, self.covariance.matrix, self.root()
        scatter, restore = (
            (work.residual * work.weight) @ work.residual.T / root**2,
            snapshot(matrix),
        )
        self.covariance.update(work.count, scatter)
        if self._several:
            work.noise[:] = np.linalg.inv(matrix)
        elif not self._follow(2 * math.log(root / self.root()), None):
            restore()

    def _rescale(self, log_factor: float, ratio: float) -> bool:
        restore = snapshot(self.covariance.matrix)
        if not (passed := self._follow(log_factor, ratio + self.covariance.multiply(log_factor))):
            restore()
        return passed

    def _follow(self, log_factor: float, ratio: float | None) -> bool:
        """Test a factor on the variance that leaves the atoms' locations in place, and apply it.

        `ratio` is the rest of Metropolis's, or None for a draw that needs no test of its own.
        """
        if self.dp and self.dp.skew:
            if not self.dp.hold_locations(log_factor, ratio or 0.0):
                return False
        elif ratio is not None and not self.values.accept(ratio):
            return False
        self.rows.root[:] *= math.exp(-log_factor / 2)
        self.rows.weight[:] *= math.exp(-log_factor)
        return True

    def _trade_with_atoms(self, reverse: bool) -> None:
        """Multiply a covariance and divide the DP's variances by a factor that only priors see."""
        assert self.dp is not None
        restore = self.values.snapshot()
        t = 2 * self.values.rng.standard_normal() / self.covariance.stiffness() ** 0.5
        if not self.values.accept(self.covariance.multiply(t) + self.dp.multiply(-t)):
            return restore()
        self.rows.precision[:] *= np.exp(t)
        self.rows.weight[:] *= np.exp(t)
        self.work.noise[:] *= np.exp(-t)

    def _trade_with_mean(self, reverse: bool) -> None:
        if self.dp and self.dp.owned and (term := self.mean.level()):
            self.settle_latents()
            self.dp.translate(term)

    def _trade_with_log_variance(self, reverse: bool) -> None:
        """Trade the noise's scale with a constant in the log variance, proposed from its prior."""
        term = self.log_variance and self.log_variance.level()
        scale = self.scale()
        if not (term and scale):
            return
        (curvature, slopes), restore = term.linear_prior(0), self.values.snapshot()
        noise = self.values.rng.standard_normal(1) * curvature[0, 0] ** 0.5
        amount = (slopes[0] + noise) / curvature[0, 0]
        inside = np.abs([self.log_variances, self.log_variances + amount]).max() < self.limit
        if self.values.accept(scale.multiply(-amount[0])) and inside:
            term.shift(0, amount)
        else:
            restore()

    def watch(self) -> list[np.ndarray]:
        return self.dp.watch() if self.dp else []

    def settle_latents(self) -> None:
        """Make the working likelihood the normal one of the rows' atoms."""

    def finish(self) -> None:
        super().finish()
        for move in self._translations:
            move()
