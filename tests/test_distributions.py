"""Each distribution's logp against SciPy or a closed form, and its draws against that logp."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from monte_carlo import assert_follows, assert_frequencies, assert_mean
from pymc.logprob.utils import ParameterValueError
from scipy import integrate, linalg, special, stats

import bnpreg as bnp
from bnpreg.models.constants import floats
from bnpreg.models.dirichlet import StickLabels, log_weights
from bnpreg.models.families import outcomes
from bnpreg.models.families.outcomes import FAR, Latent
from bnpreg.models.terms.coefficients import Coefficients

pytestmark = pytest.mark.usefixtures("interpreted")


def logp(rv, value):
    return pm.logp(rv, np.asarray(value)).eval()


def draw(rv):
    return pm.draw(rv, random_seed=0)


def unit_vectors(count, p):
    x = np.random.default_rng(p).normal(size=(count, p))
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@pytest.mark.parametrize(("p", "kappa"), [(2, 0.3), (3, 1.0), (7, 40.0), (3, 1e6), (200, 3e3)])
def test_von_mises_fisher_logp(p, kappa):
    mu, *x = unit_vectors(4, p)
    found = logp(bnp.VonMisesFisher.dist(3 * mu, kappa), [mu, *x])
    np.testing.assert_allclose(found, stats.vonmises_fisher(mu, kappa).logpdf([mu, *x]), rtol=1e-8)


@pytest.mark.parametrize("p", [1, 2, 3, 1000])
def test_von_mises_fisher_without_concentration_is_uniform(p):
    mu, x = unit_vectors(2, p)
    area = np.log(2) + p / 2 * np.log(np.pi) - special.gammaln(p / 2)
    assert logp(bnp.VonMisesFisher.dist(mu, 0.0), x) == pytest.approx(-area)


def test_von_mises_fisher_where_the_bessel_function_underflows():
    mu, x = unit_vectors(2, 1000)
    tilt = logp(bnp.VonMisesFisher.dist(mu, 2.0), x) - logp(bnp.VonMisesFisher.dist(mu, 0.0), x)
    assert tilt == pytest.approx(2 * mu @ x - np.log(special.hyp0f1(500, 1.0)), abs=1e-9)


def test_von_mises_fisher_on_one_axis_is_a_coin():
    rv, chance = bnp.VonMisesFisher.dist([-2.0], 0.4, size=10_000), special.expit(0.8)
    np.testing.assert_allclose(
        np.exp(logp(bnp.VonMisesFisher.dist([-2.0], 0.4), [[-1.0], [1.0]])), [chance, 1 - chance]
    )
    x = draw(rv)[:, 0]
    assert set(x) == {-1, 1}
    assert_frequencies(x > 0, [chance, 1 - chance])


@pytest.mark.parametrize(("p", "kappa"), [(2, 1.5), (3, 0.0), (5, 8.0), (300, 50.0), (4, 1e6)])
def test_von_mises_fisher_draws(p, kappa):
    mu, other = unit_vectors(2, p)
    x = draw(bnp.VonMisesFisher.dist(2 * mu, kappa, size=4_000))
    np.testing.assert_allclose(np.linalg.norm(x, axis=1), 1)
    angle = np.linspace(1e-9, np.pi - 1e-9, 400_000)
    density = special.softmax(kappa * np.cos(angle) + (p - 2) * np.log(np.sin(angle)))
    assert_follows(np.arccos(x @ mu), lambda a: np.interp(a, angle, density.cumsum()))
    assert_mean(x @ (other - other @ mu * mu), 0)


def test_von_mises_fisher_outside_its_support():
    assert logp(bnp.VonMisesFisher.dist([1, 0], 1), [0.5, 0.5]) == -np.inf
    with pytest.raises(ParameterValueError):
        logp(bnp.VonMisesFisher.dist([1, 0], -1), [1.0, 0.0])
    with pytest.raises(ValueError, match="kappa=0"):
        bnp.VonMisesFisher.dist([0, 0])


@pytest.mark.parametrize(("d", "nu"), [(1, 0.7), (2, 3.5), (4, 9.2)])
def test_inverse_wishart(d, nu):
    scale, a = np.eye(d) * np.arange(1, d + 1) + 0.6, unit_vectors(1, d)[0]
    sigma = draw(bnp.InverseWishart.dist(nu, scale, size=3_000))
    np.testing.assert_allclose(
        logp(bnp.InverseWishart.dist(nu, scale), sigma[:5]),
        [stats.invwishart(nu, scale).logpdf(s) for s in sigma[:5]],
    )
    assert_follows(sigma @ a @ a, stats.invgamma((nu - d + 1) / 2, scale=a @ scale @ a / 2).cdf)
    precision = np.linalg.inv(sigma) @ a @ a
    assert_follows(precision, stats.chi2(nu, scale=a @ np.linalg.solve(scale, a)).cdf)


def test_the_coefficients_prior_is_the_papers_kronecker_product():
    rng, component = np.random.default_rng(0), np.array([0, 0, 1, 1, 2])
    mean, shrinkages = rng.normal(size=(5, 2)), rng.gamma(2, size=(3, 2))
    sigma = np.array([[1.5, -0.7], [-0.7, 0.8]])
    blocks = [np.array([[2, 1.2], [1.2, 1]]), np.eye(2), np.array([[3.0]])]
    given = mean, sigma, linalg.block_diag(*blocks), component, *shrinkages
    covariance = linalg.block_diag(
        *(
            np.kron(np.linalg.inv(P), sigma * np.outer(own, own) ** 0.5)
            for P, own in zip(blocks, shrinkages, strict=True)
        )
    )
    B = draw(Coefficients.dist(*map(pt.constant, given), size=5_000))
    exact = stats.multivariate_normal(mean.ravel(), covariance).logpdf(B[0].ravel())
    assert logp(Coefficients.dist(*map(pt.constant, given)), B[0]) == pytest.approx(exact)
    gap = (B - mean).reshape(-1, 10)
    assert_mean(gap, 0)
    assert_mean(gap[:, :, None] * gap[:, None], covariance)


STICKS, WEIGHTS = -np.log([0.5, 0.4]), np.array([0.5, 0.3, 0.2])


def test_stick_labels():
    masses = np.exp(logp(StickLabels.dist(floats(STICKS)), np.arange(-1, 4)))
    np.testing.assert_allclose(masses, [0, *WEIGHTS, 0])
    assert_frequencies(draw(StickLabels.dist(floats(STICKS), size=20_000)), WEIGHTS)


def test_weights_below_the_smallest_float_keep_their_logs():
    logs = log_weights(np.array([1e-300, 2000.0, 2000.0]), np)
    np.testing.assert_allclose(logs, [np.log(1e-300), 0, -2000, -4000], atol=1e-200)


NOISES = {
    "normal": ([], [1.0], [0.0], 0.0),
    "dp": (STICKS, [0.2, 1.0, 2.0], [0.0], 0.1),
    "dp_skew": (STICKS, [0.2, 1.0, 2.0], [-0.5, 0.2, 1.5], 0.1),
}
CUTS = np.array([0.0, 0.4, 2.0])
COUNTS = np.arange(3_000)
# The kind, its limits, and the upper end of each class's interval.
DISCRETE = {
    "binary": (outcomes.OrdinalRV, [0.0], [0.0, np.inf]),
    "ordinal": (outcomes.OrdinalRV, CUTS, [*CUTS, np.inf]),
    "unit count": (outcomes.CountRV, [0.0], COUNTS),
    "short count": (
        outcomes.CountRV,
        [5.0],
        np.where(COUNTS < 5, np.log1p(COUNTS), np.log(6) + (COUNTS - 5) / 6),
    ),
    "long count": (
        outcomes.CountRV,
        [60.0],
        np.where(COUNTS < 60, np.log1p(COUNTS), np.log(61) + (COUNTS - 60) / 61),
    ),
}


def latent(noise, limits, mean):
    return Latent(*map(floats, (mean, 0.3, 0.8, *NOISES[noise], limits)))


def atoms(noise, mean):
    """The latent response's law under each atom, and the atoms' weights."""
    sticks, variances, locations, floor = NOISES[noise]
    sd = np.sqrt(0.8 * np.exp(0.3))
    law = stats.norm(mean + sd * np.array(locations), sd * np.sqrt(floor + np.array(variances)))
    return law, WEIGHTS if len(sticks) else np.ones(1)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("limits", [None, (-0.2, 1.5), (-FAR, 0.5), (1.0, FAR)])
def test_continuous_and_censored_outcomes(noise, limits):
    kind = outcomes.CensoredRV if limits else outcomes.ContinuousRV
    z, (law, weights) = latent(noise, limits or [0.0], [0.6]), atoms(noise, 0.6)
    low, high = np.clip(limits or (-FAR, FAR), -20, 20)
    grid = np.linspace(low + 1e-10, high - 1e-10, 4_001)
    density = np.exp(kind.logp(floats(grid), z).eval())
    np.testing.assert_allclose(density, law.pdf(grid[:, None]) @ weights)
    ends = np.exp(kind.logp(floats([low, high]), z).eval())
    np.testing.assert_allclose(ends, [law.cdf(low) @ weights, law.sf(high) @ weights], atol=1e-15)
    assert integrate.simpson(density, x=grid) + ends.sum() == pytest.approx(1)
    expected = integrate.simpson(grid * density, x=grid) + ends @ [low, high]
    assert kind.expected(z).eval() == pytest.approx([expected])

    y = draw(kind.rv_op(*latent(noise, limits or [0.0], np.full(20_000, 0.6))))
    edges = np.linspace(max(low, -3), min(high, 4) - 1e-9, 12)
    chances = np.diff([0, *law.cdf(edges[:, None]) @ weights, 1])
    assert_frequencies(np.searchsorted(edges, y), chances)
    assert_mean(y, expected)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("outcome", DISCRETE)
def test_discrete_outcomes(noise, outcome):
    (kind, limits, tops), (law, weights) = DISCRETE[outcome], atoms(noise, 1.6)
    z, classes = latent(noise, limits, [1.6]), np.arange(len(tops))
    masses = np.exp(kind.logp(pt.constant(classes), z).eval())
    exact = np.diff(law.cdf(np.array(tops)[:, None]) @ weights, prepend=0)
    np.testing.assert_allclose(masses, exact, atol=1e-12)
    assert masses.sum() == pytest.approx(1)
    # A count's mean takes its tail from the midpoint rule.
    tolerance = 1e-3 if kind is outcomes.CountRV else 1e-9
    assert kind.expected(z).eval() == pytest.approx([classes @ masses], rel=tolerance)
    y = draw(kind.rv_op(*latent(noise, limits, np.full(20_000, 1.6))))
    assert_frequencies(y, masses)
    assert_mean(y, classes @ masses)


@pytest.mark.parametrize("noise", ["normal", "dp_skew"])
@pytest.mark.parametrize(
    ("kind", "limits", "value", "interval"),
    [
        (outcomes.CensoredRV, [-1.0, 1.0], 1.0, (1, np.inf)),
        (outcomes.CensoredRV, [-1.0, 1.0], -1.0, (-np.inf, -1)),
        (outcomes.OrdinalRV, [0.0], 1, (0, np.inf)),
        (outcomes.OrdinalRV, CUTS, 1, (0, 0.4)),
        (outcomes.CountRV, [9.0], 0, (-np.inf, 0)),
        (outcomes.CountRV, [9.0], 3, np.log([3, 4])),
    ],
)
def test_log_likelihoods_and_their_slopes_thirty_sd_out(noise, kind, limits, value, interval):
    mean = pt.vector()
    found = kind.logp(pt.constant(np.full(2, value)), latent(noise, limits, mean))
    (above, weights), below = atoms(noise, 60.0), atoms(noise, -60.0)[0]
    exact = [
        special.logsumexp(near + np.log(-np.expm1(far - near)), b=weights)
        for near, far in (
            (above.logcdf(interval[1]), above.logcdf(interval[0])),
            (below.logsf(interval[0]), below.logsf(interval[1])),
        )
    ]
    values, slopes = pt.stack([found, pt.grad(found.sum(), mean)]).eval({mean: [60.0, -60.0]})
    np.testing.assert_allclose(values, exact, rtol=1e-9, atol=1e-12)
    assert np.isfinite(slopes).all()


@pytest.mark.parametrize(
    ("kind", "limits", "values"),
    [
        (outcomes.CensoredRV, [-1.0, 1.0], [-1.1, 1.1]),
        (outcomes.OrdinalRV, CUTS, [-1, 4]),
        (outcomes.CountRV, [9.0], [-1]),
    ],
)
def test_impossible_outcomes(kind, limits, values):
    assert np.isneginf(kind.logp(pt.constant(values), latent("dp", limits, [0.0])).eval()).all()


@pytest.mark.parametrize("noise", ["normal", "dp"])
def test_several_responses(noise):
    sigma, mean = np.array([[1.5, -0.7], [-0.7, 0.8]]), np.array([1.0, -2.0])
    z = latent(noise, [0.0], np.tile(mean, (10_000, 1)))._replace(variance=floats(sigma))
    law, weights = atoms(noise, 0.0)
    scales, rv = law.var() / 0.8, outcomes.VectorRV.rv_op(*z)
    y = draw(rv)
    exact = weights @ [stats.multivariate_normal(mean, s * sigma).pdf(y) for s in scales]
    np.testing.assert_allclose(logp(rv, y), np.log(exact))
    distance = ((y - mean) @ np.linalg.inv(sigma) * (y - mean)).sum(1)
    assert_follows(distance, lambda x: stats.chi2(2).cdf(x[:, None] / scales) @ weights)
    assert_mean(y, outcomes.VectorRV.expected(z).eval()[0])
