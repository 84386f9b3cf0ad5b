"""The priors that the models need and PyMC lacks."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import LogNormal, PositiveContinuous
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.distributions.transforms import CholeskyCovTransform, _default_transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from bnpreg.models.constants import floats

# Wood's sampler accepts over half its proposals, so one of this many always passes.
PROPOSALS = 64


class BlockRV(SymbolicRandomVariable):
    """A random variable with one generator, defined by the graph in `draw`."""

    @classmethod
    def draw(cls, rng: Any, size: tuple, *parameters: Any) -> tuple[Any, TensorVariable]:
        raise NotImplementedError

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None) -> TensorVariable:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        inner = [value.type() for value in (rng, size, *parameters)]
        batch = inner[1]
        if rv_size_is_none(size):
            batch = implicit_size_from_params(*inner[2:], ndims_params=cls.ndims_params)
        outputs = cls.draw(inner[0], tuple(batch), *inner[2:])
        return cls(inputs=inner, outputs=list(outputs))(rng, size, *parameters)


def random(name: str, rng: Any, size: tuple, *parameters: Any) -> tuple[Any, TensorVariable]:
    """The next generator state and a draw from one of PyTensor's distributions."""
    return getattr(pt.random, name)(*parameters, size=size, rng=rng, return_next_rng=True)


class WalledLogNormalRV(BlockRV):
    name = "walled_log_normal"
    extended_signature = "[rng],[size],(),(),()->[rng],()"
    _print_name = ("WalledLogNormal", "\\operatorname{WalledLogNormal}")

    @classmethod
    def draw(cls, rng: Any, size: tuple, *parameters: Any) -> tuple[Any, TensorVariable]:
        return random("lognormal", rng, size, *parameters[:2])


class WalledLogNormal(PositiveContinuous):
    """A log-normal density times exp(-wall * median / x), which no likelihood can push to zero.

    The wall must lie so far out that it takes next to no mass: draws and the constant ignore it.
    """

    rv_type = WalledLogNormalRV
    rv_op = WalledLogNormalRV.rv_op

    @classmethod
    def dist(cls, mu: Any, sigma: Any, wall: Any, **kwargs: Any) -> TensorVariable:
        return super().dist([floats(mu), floats(sigma), floats(wall)], **kwargs)

    def support_point(rv: Any, size: Any, mu: Any, sigma: Any, wall: Any) -> TensorVariable:
        return pt.full_like(rv, pt.exp(mu + sigma**2 / 2))

    def logp(value: Any, mu: Any, sigma: Any, wall: Any) -> TensorVariable:
        return LogNormal.logp(value, mu, sigma) - wall * pt.exp(mu) / value


def _unit(vector: TensorVariable) -> TensorVariable:
    return vector / pt.sqrt(pt.maximum((vector**2).sum(-1, keepdims=True), 1e-300))


class VonMisesFisherRV(BlockRV):
    name = "von_mises_fisher"
    extended_signature = "[rng],[size],(p),()->[rng],(p)"
    _print_name = ("VonMisesFisher", "\\operatorname{VonMisesFisher}")

    @classmethod
    def draw(cls, rng: Any, size: tuple, *parameters: Any) -> tuple[Any, TensorVariable]:
        """Wood (1994): the cosine to the mean by rejection, then a uniform tangent."""
        mu, kappa = _unit(parameters[0]), parameters[1][..., None]
        p = mu.shape[-1]
        free = pt.maximum(p - 1, 1)
        b = free / (2 * kappa + pt.sqrt(4 * kappa**2 + free**2))
        peak = (1 - b) / (1 + b)
        rng, z = random("beta", rng, (*size, PROPOSALS), free / 2, free / 2)
        rng, u = random("uniform", rng, (*size, PROPOSALS))
        rng, noise = random("normal", rng, (*size, p))
        w = (1 - (1 + b) * z) / (1 - (1 - b) * z)
        passes = kappa * (w - peak) + free * pt.log((1 - peak * w) / (1 - peak**2)) >= pt.log(u)
        first = passes & pt.eq(pt.cumsum(passes.astype("int64"), axis=-1), 1)
        sign = pt.where(u[..., :1] < pt.sigmoid(2 * kappa), 1.0, -1.0)
        cosine = pt.where(p > 1, (w * first).sum(-1, keepdims=True), sign)
        tangent = _unit(noise - (noise * mu).sum(-1, keepdims=True) * mu)
        return rng, cosine * mu + pt.sqrt(1 - cosine**2) * tangent


class VonMisesFisher(Continuous):
    """A unit vector, with density proportional to exp(kappa mu'x) on the sphere.

    `mu` is scaled to length 1. `kappa=0` is the uniform distribution.
    """

    rv_type = VonMisesFisherRV
    rv_op = VonMisesFisherRV.rv_op

    @classmethod
    def dist(cls, mu: Any, kappa: Any = 1.0, **kwargs: Any) -> TensorVariable:
        if not isinstance(mu, TensorVariable) and not (np.ndim(mu) and np.any(mu)):
            raise ValueError("mu must be a vector that is not all zero; for uniform, set kappa=0.")
        return super().dist([floats(mu), floats(kappa)], **kwargs)

    def support_point(rv: Any, *arguments: Any) -> TensorVariable:
        return pt.full_like(rv, _unit(arguments[-2]))

    def logp(value: Any, mu: Any, kappa: Any) -> TensorVariable:
        # The mean of exp(kappa mu'x) over the sphere is 0F1(; p/2; kappa^2/4). Its series, summed
        # around the largest term, stays finite where the Bessel function underflows.
        half = mu.shape[-1] / 2
        largest = (pt.sqrt(half**2 + kappa**2) - half) / 2
        reach = (8 * pt.sqrt(largest.max()) + 20).astype("int64")
        m = pt.maximum(largest.astype("int64") - reach, 0)[..., None] + pt.arange(2 * reach)
        power = 2 * m * pt.log(pt.maximum(kappa, 1e-300) / 2)[..., None]
        series = pt.logsumexp(power - pt.gammaln(m + 1.0) - pt.gammaln(half + m), axis=-1)
        density = kappa * (_unit(mu) * value).sum(-1) - series - np.log(2) - half * np.log(np.pi)
        on_sphere = abs((value**2).sum(-1) - 1) < 1e-6
        return check_parameters(pt.where(on_sphere, density, -np.inf), kappa >= 0, msg="kappa >= 0")


class InverseWishartRV(BlockRV):
    name = "inverse_wishart"
    extended_signature = "[rng],[size],(),(d,d)->[rng],(d,d)"
    _print_name = ("InverseWishart", "\\operatorname{InverseWishart}")

    @classmethod
    def draw(cls, rng: Any, size: tuple, *parameters: Any) -> tuple[Any, TensorVariable]:
        """Bartlett's decomposition of the inverse."""
        nu, scale = parameters
        d = scale.shape[-1]
        rng, squares = random("chisquare", rng, (*size, d), nu[..., None] - pt.arange(d))
        rng, below = random("normal", rng, (*size, d, d))
        bartlett = below * pt.tri(d, k=-1) + pt.eye(d) * pt.sqrt(squares)[..., None]
        root = pt.linalg.solve_triangular(bartlett, pt.linalg.cholesky(scale).mT, lower=True)
        return rng, root.mT @ root


class InverseWishart(Continuous):
    """A covariance matrix with `nu` degrees of freedom and mean scale / (nu - d - 1)."""

    rv_type = InverseWishartRV
    rv_op = InverseWishartRV.rv_op

    @classmethod
    def dist(cls, nu: Any, scale: Any, **kwargs: Any) -> TensorVariable:
        return super().dist([floats(nu), floats(scale)], **kwargs)

    def support_point(rv: Any, *arguments: Any) -> TensorVariable:
        nu, scale = arguments[-2:]
        return pt.full_like(rv, scale / nu[..., None, None])

    def logp(value: Any, nu: Any, scale: Any) -> TensorVariable:
        d = scale.shape[-1]
        root, scale_root = pt.linalg.cholesky(value), pt.linalg.cholesky(scale)
        density = (
            nu * half_log_det(scale_root)
            - (nu + d + 1) * half_log_det(root)
            - (pt.linalg.solve_triangular(root, scale_root, lower=True) ** 2).sum((-2, -1)) / 2
            - nu * d / 2 * np.log(2)
            - d * (d - 1) / 4 * np.log(np.pi)
            - pt.gammaln((nu[..., None] - pt.arange(d)) / 2).sum(-1)
        )
        return check_parameters(density, nu > d - 1, msg="nu > d - 1")


@_default_transform.register(InverseWishartRV)
def _covariance_transform(op: Any, rv: TensorVariable) -> CholeskyCovTransform:
    return CholeskyCovTransform(rv.type.shape[-1] or rv.owner.inputs[-1].shape[-1])


def half_log_det(root: TensorVariable) -> TensorVariable:
    """Half the log determinant of a matrix, from its Cholesky factor."""
    return pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum(-1)
