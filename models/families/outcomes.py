"""What is observed of a latent response whose noise is a mixture of normals.

Row i's latent response is mean_i + sqrt(variance * exp(log_variance_i)) * e_i, where e_i is
Normal(locations[k], floor + variances[k]) with the stick-breaking weight of atom k. Normal
noise is the case of one atom. Both the atom and the latent response are summed out of the logp.
"""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.tensor import TensorVariable

from bnpreg.models.dirichlet import draw_labels, flat, log_weights
from bnpreg.models.distributions import BlockRV, half_log_det, random

FAR = 1e200  # an open end; infinity would make gradients NaN
NEGLIGIBLE = 1e-6
EXACT_COUNTS = 12
HALF_LOG_2PI = 0.5 * np.log(2 * np.pi)


class Latent(NamedTuple):
    mean: Any
    log_variance: Any
    variance: Any
    sticks: Any
    variances: Any
    locations: Any
    floor: Any
    limits: Any  # what turns the latent response into the outcome

    def atoms(self) -> tuple[Any, Any]:
        """Every row's mean and sd under every atom."""
        sd = pt.sqrt(self.variance * pt.exp(self.log_variance))[..., None]
        spread = pt.sqrt(self.floor[..., None] + self.variances)
        return self.mean[..., None] + sd * self.locations, sd * spread

    def heavy(self) -> tuple[Any, Any, Any]:
        """The weights, means and sds of the atoms that matter to an expectation."""
        weights = pt.exp(log_weights(flat(self.sticks)))
        kept = pt.nonzero(weights > NEGLIGIBLE)[0]
        variances, locations = pt.broadcast_arrays(flat(self.variances), flat(self.locations))
        few = self._replace(variances=variances[kept], locations=locations[kept])
        return weights[kept] / weights[kept].sum(), *few.atoms()

    def log_mix(self, log_values: Any) -> TensorVariable:
        return pt.logsumexp(log_values + log_weights(self.sticks), axis=-1)

    def log_density(self, value: Any) -> TensorVariable:
        log_sd = (pt.log(self.variance) + self.log_variance) / 2
        gap = ((value - self.mean) * pt.exp(-log_sd))[..., None] - self.locations
        spread = self.floor[..., None] + self.variances
        return self.log_mix(-(gap**2) / (2 * spread) - pt.log(spread) / 2) - log_sd - HALF_LOG_2PI

    def log_mass(self, lower: Any, upper: Any) -> TensorVariable:
        """Log probability of an interval, reflected into the left tail to keep its digits."""
        mean, sd = self.atoms()
        a = pt.clip(lower[..., None] - mean, -2e6 * sd, 1e6 * sd) / sd
        b = pt.clip(upper[..., None] - mean, -1e6 * sd, 2e6 * sd) / sd
        top = normal_lcdf(0, 1, pt.minimum(b, -a))
        bottom = normal_lcdf(0, 1, pt.minimum(a, -b))
        return self.log_mix(top + pt.log1mexp(pt.minimum(bottom - top, -1e-300)))


def cdf(z: Any) -> TensorVariable:
    return pt.erfc(-z / np.sqrt(2)) / 2


def excess(mean: Any, sd: Any, limit: Any) -> TensorVariable:
    """E max(z - limit, 0) for a normal z."""
    t = pt.maximum(mean - limit, -40 * sd) / sd
    return sd * (t * cdf(t) + pt.exp(-(t**2) / 2 - HALF_LOG_2PI))


def exponential_area(mean: Any, sd: Any, limit: Any) -> TensorVariable:
    """E exp(min(z, limit)) for a normal z, which is the integral of exp(t) P(z > t) up to there."""
    capped = pt.minimum(sd, 1e3)
    below = mean + capped**2 / 2 + normal_lcdf(0, 1, (limit - mean) / capped - capped)
    return pt.exp(limit) * cdf((mean - limit) / capped) + pt.exp(below)


class ContinuousRV(BlockRV):
    """The latent response itself. Subclasses observe only an interval that holds it."""

    name = "continuous"
    extended_signature = "[rng],[size],(),(),(),(s),(k),(l),(),(c)->[rng],()"
    _print_name = ("NormalMixture", "\\operatorname{NormalMixture}")

    @classmethod
    def draw(cls, rng: Any, size: tuple, *parameters: Any) -> tuple[Any, TensorVariable]:
        z = Latent(*parameters)
        rng, label = draw_labels(rng, size, z.sticks)
        rng, noise = random("normal", rng, size)
        variances, locations = pt.broadcast_arrays(flat(z.variances), flat(z.locations))
        error = locations[label] + pt.sqrt(z.floor + variances[label]) * noise
        latent = z.mean + pt.sqrt(z.variance * pt.exp(z.log_variance)) * error
        return rng, cls.observe(latent, flat(z.limits))

    @staticmethod
    def observe(latent: Any, limits: Any) -> TensorVariable:
        return latent

    @staticmethod
    def bounds(y: Any, limits: Any, xp: Any = pt) -> tuple[Any, Any]:
        """The interval that holds the latent response; `xp` is pytensor or numpy."""
        return y, y

    @classmethod
    def threshold(cls, y: Any, limits: Any, xp: Any = pt) -> Any:
        """The latent response above which the outcome exceeds y, for any y."""
        return y

    @classmethod
    def above(cls, y: Any, z: Latent) -> TensorVariable:
        """The probability that each row's outcome exceeds its y."""
        weights, mean, sd = z.heavy()
        return cdf((mean - cls.threshold(y, flat(z.limits))[..., None]) / sd) @ weights

    @classmethod
    def clipped_mean(cls, z: Latent, floor: Any, ceiling: Any) -> TensorVariable:
        """Of a continuous outcome, held between limits that may differ by row."""
        (weights, mean, sd), floor, ceiling = z.heavy(), floor[..., None], ceiling[..., None]
        return (mean + excess(-mean, sd, -floor) - excess(mean, sd, ceiling)) @ weights

    @classmethod
    def logp(cls, value: Any, z: Latent) -> TensorVariable:
        return z.log_density(value)

    @classmethod
    def expected(cls, z: Latent) -> TensorVariable:
        shift = (z.locations * pt.exp(log_weights(z.sticks))).sum(-1)
        return z.mean + shift * pt.sqrt(z.variance * pt.exp(z.log_variance))


class CensoredRV(ContinuousRV):
    """`limits` are a floor and a ceiling."""

    name = "censored"

    @staticmethod
    def observe(latent: Any, limits: Any) -> TensorVariable:
        return pt.clip(latent, limits[0], limits[1])

    @staticmethod
    def bounds(y: Any, limits: Any, xp: Any = pt) -> tuple[Any, Any]:
        return xp.where(y <= limits[0], -FAR, y), xp.where(y >= limits[1], FAR, y)

    @classmethod
    def logp(cls, value: Any, z: Latent) -> TensorVariable:
        limits = flat(z.limits)
        side = pt.where(value >= limits[1], 1.0, -1.0)[..., None]
        mean, sd = z.atoms()
        beyond = z.log_mix(normal_lcdf(0, 1, side * (mean - value[..., None]) / sd))
        density = pt.where((value > limits[0]) & (value < limits[1]), z.log_density(value), beyond)
        return pt.where((value < limits[0]) | (value > limits[1]), -np.inf, density)

    @classmethod
    def expected(cls, z: Latent) -> TensorVariable:
        return cls.clipped_mean(z, flat(z.limits)[0], flat(z.limits)[1])

    @classmethod
    def threshold(cls, y: Any, limits: Any, xp: Any = pt) -> Any:
        return xp.where(y < limits[0], -FAR, xp.where(y >= limits[1], FAR, y))


class OrdinalRV(ContinuousRV):
    """`limits` are the cutpoints between classes 0, 1, ...; a binary outcome has one."""

    name = "ordinal"

    @staticmethod
    def observe(latent: Any, limits: Any) -> TensorVariable:
        return (latent[..., None] > limits).sum(-1)

    @staticmethod
    def bounds(y: Any, limits: Any, xp: Any = pt) -> tuple[Any, Any]:
        edges = xp.concatenate([np.array([-FAR]), limits, np.array([FAR])])
        return edges[y], edges[y + 1]

    @classmethod
    def threshold(cls, y: Any, limits: Any, xp: Any = pt) -> Any:
        below = xp.clip(xp.floor(y), -1, limits.shape[0]).astype("int64")
        return cls.bounds(below, limits, xp)[1]

    @classmethod
    def logp(cls, value: Any, z: Latent) -> TensorVariable:
        inside = pt.clip(value, 0, z.limits.shape[-1])
        mass = z.log_mass(*cls.bounds(inside, flat(z.limits)))
        return pt.where(pt.eq(value, inside), mass, -np.inf)

    @classmethod
    def exceedance(cls, z: Latent) -> TensorVariable:
        """Rows by cutpoints: the probability of lying above each."""
        weights, mean, sd = z.heavy()
        return (cdf((mean - flat(z.limits)[:, None, None]) / sd) * weights).sum(-1).T

    @classmethod
    def expected(cls, z: Latent) -> TensorVariable:
        return cls.exceedance(z).sum(-1)


class CountRV(ContinuousRV):
    """Count c holds (a(c - 1), a(c)], where a is log(1 + c) up to `limits[0]`, then its tangent.

    The tangent keeps the mean finite under any noise. A limit of 0 gives the slides' (c - 1, c].
    """

    name = "count"

    @staticmethod
    def edge(count: Any, reach: Any, xp: Any = pt) -> Any:
        return xp.log1p(xp.minimum(count, reach)) + xp.maximum(count - reach, 0) / (1 + reach)

    @staticmethod
    def observe(latent: Any, limits: Any) -> TensorVariable:
        bend = pt.log1p(limits[0])
        count = pt.expm1(pt.clip(latent, 0, bend)) + pt.maximum(latent - bend, 0) * (1 + limits[0])
        return pt.ceil(pt.minimum(count, 2.0**53)).astype("int64")

    @staticmethod
    def bounds(y: Any, limits: Any, xp: Any = pt) -> tuple[Any, Any]:
        lower = CountRV.edge(xp.maximum(y - 1, 0), limits[0], xp)
        return xp.where(y > 0, lower, -FAR), CountRV.edge(y, limits[0], xp)

    @classmethod
    def threshold(cls, y: Any, limits: Any, xp: Any = pt) -> Any:
        return xp.where(y < 0, -FAR, cls.edge(xp.maximum(xp.floor(y), 0), limits[0], xp))

    @classmethod
    def logp(cls, value: Any, z: Latent) -> TensorVariable:
        mass = z.log_mass(*cls.bounds(pt.maximum(value, 0), flat(z.limits)))
        return pt.where(value >= 0, mass, -np.inf)

    @classmethod
    def expected(cls, z: Latent) -> TensorVariable:
        """The sum of P(y > c): term by term for small c, and then by the midpoint integral."""
        (weights, mean, sd), reach = z.heavy(), flat(z.limits)[0]
        edges = cls.edge(np.arange(float(EXACT_COUNTS)), reach)
        head = cdf((mean - edges[:, None, None]) / sd).sum(0)
        start = cls.edge(EXACT_COUNTS - 0.5, reach)
        bend = pt.maximum(pt.log1p(reach), start)
        curved = exponential_area(mean, sd, bend) - exponential_area(mean, sd, start)
        tail = curved + (1 + reach) * excess(mean, sd, bend)
        return (head + tail) @ weights


class VectorRV(ContinuousRV):
    """Several continuous responses: `variance` is their covariance, which the atoms scale."""

    name = "vector"
    extended_signature = "[rng],[size],(d),(),(d,d),(s),(k),(l),(),(c)->[rng],(d)"

    @classmethod
    def draw(cls, rng: Any, size: tuple, *parameters: Any) -> tuple[Any, TensorVariable]:
        z = Latent(*parameters)
        rng, label = draw_labels(rng, size, z.sticks)
        rng, noise = random("normal", rng, (*size, z.mean.shape[-1]))
        sd = pt.sqrt((z.floor + flat(z.variances)[label]) * pt.exp(z.log_variance))
        return rng, z.mean + sd[..., None] * (noise @ pt.linalg.cholesky(z.variance).T)

    @classmethod
    def logp(cls, value: Any, z: Latent) -> TensorVariable:
        root, d = pt.linalg.cholesky(z.variance), value.shape[-1]
        white = pt.linalg.solve_triangular(root, (value - z.mean).T, lower=True)
        distance = (white**2).sum(0) * pt.exp(-z.log_variance)
        spread = z.floor[..., None] + z.variances
        mixture = z.log_mix(-distance[..., None] / (2 * spread) - d * pt.log(spread) / 2)
        return mixture - d * (z.log_variance / 2 + HALF_LOG_2PI) - half_log_det(root)

    @classmethod
    def expected(cls, z: Latent) -> TensorVariable:
        return z.mean

    @classmethod
    def above(cls, y: Any, z: Latent) -> TensorVariable:
        """For each response alone."""
        variance = pt.diag(z.variance)
        margins = z._replace(variance=variance, log_variance=z.log_variance[..., None])
        return ContinuousRV.above(y, margins)


@_logprob.register(ContinuousRV)
def _outcome_logp(op: ContinuousRV, values: Any, *inputs: Any, **kwargs: Any) -> TensorVariable:
    return op.logp(values[0], Latent(*inputs[2:]))


@_support_point.register(ContinuousRV)
def _outcome_support_point(op: ContinuousRV, rv: Any, *inputs: Any) -> TensorVariable:
    z = Latent(*inputs[2:])
    return pt.full_like(rv, op.observe(z.mean, flat(z.limits)))
