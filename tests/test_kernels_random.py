"""Random variates and elementary functions, against NumPy and SciPy."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import assert_follows, assert_frequencies
from scipy import special, stats

from bnpreg.custom_steps.engine.values import SCALE_PRIORS
from bnpreg.custom_steps.families.covariance import draw_inverse_wishart
from bnpreg.custom_steps.kernels import arithmetic, families, random
from bnpreg.custom_steps.kernels.slice import log_prior, slice_sample, update_scale

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.fixture
def state():
    return random.new_state(np.random.default_rng(0))


def draws(kernel, *arguments, count=20_000):
    return np.array([kernel(*arguments) for _ in range(count)])


def test_bits_are_those_of_sfc64():
    generator = np.random.SFC64(7)
    state = generator.state["state"]["state"].copy()
    assert [random.bits(state) for _ in range(500)] == generator.random_raw(500).tolist()


def test_uniform_and_exponential(state):
    assert_follows(draws(random.uniform, state), stats.uniform.cdf)
    assert_follows(draws(random.exponential, state), stats.expon.cdf)


def test_normal_in_its_body_and_beyond_the_ziggurat(state):
    x = draws(random.normal, state, count=1_000_000)
    edges = np.concatenate([[-4, -random.TAIL], np.linspace(-3, 3, 31), [random.TAIL, 4]])
    assert_frequencies(np.searchsorted(edges, x), np.diff([0, *stats.norm.cdf(edges), 1]))
    assert_follows(np.abs(x[np.abs(x) > random.TAIL]), stats.truncnorm(random.TAIL, np.inf).cdf)


@pytest.mark.parametrize("shape", [0.05, 0.7, 1.0, 3.5, 1e4])
def test_gamma(state, shape):
    assert_follows(draws(random.gamma, state, shape), stats.gamma(shape).cdf)


@pytest.mark.parametrize(
    "ends",
    [
        (-0.5, 0.9),
        (-1.0, 3.0),
        (0.2, 1e200),
        (0.8, 2.5),
        (3.0, 3.2),
        (30.0, 1e200),
        (-1e200, -8.0),
        (-1e200, 1e200),
    ],
)
def test_truncated_normal_and_the_mass_of_its_interval(state, ends):
    low, high = np.clip(ends, -100, 100)
    assert_follows(draws(random.truncated_normal, state, *ends), stats.truncnorm(low, high).cdf)
    inside = np.clip(0, low, high)
    mass = stats.norm.logpdf(inside) - stats.truncnorm(low, high).logpdf(inside)
    expected = mass, stats.truncnorm(low, high).mean()
    assert families.interval(*ends, True) == pytest.approx(expected, abs=1e-9)


@quick
@given(st.floats(-1e12, 1e12), st.floats(0, 1e12))
def test_truncated_normal_stays_in_any_interval(low, width):
    state = random.new_state(np.random.default_rng(0))
    assert low <= random.truncated_normal(state, low, low + width) <= low + width


def test_choose_gives_no_weight_to_nan(state):
    logs = np.array([900.0, np.nan, 901.0, -np.inf, 898.0])
    chosen = np.array([random.choose(state, logs.copy()) for _ in range(20_000)])
    assert_frequencies(chosen, special.softmax(np.where(np.isnan(logs), -np.inf, logs)))
    assert random.choose(state, np.full(3, np.nan)) in range(3)


def test_accept(state):
    assert_frequencies(draws(random.accept, state, np.log(0.3)), [0.7, 0.3])
    assert not random.accept(state, np.nan)


def test_every_permutation_is_as_likely(state):
    orders, labels = np.unique(draws(random.permutation, state, 4), axis=0, return_inverse=True)
    assert (np.sort(orders) == np.arange(4)).all()
    assert_frequencies(labels, np.full(24, 1 / 24))


def test_inverse_wishart_draws():
    rng, scale, a = np.random.default_rng(0), np.array([[2, 0.8], [0.8, 1.0]]), np.array([1, -2])
    sigma = draws(draw_inverse_wishart, rng, 4.5, scale, count=5_000)
    assert_follows(sigma @ a @ a, stats.invgamma(3.5 / 2, scale=a @ scale @ a / 2).cdf)


@pytest.mark.parametrize(
    ("family", "parameters", "law"),
    [
        (pm.Gamma, (2.5, 0.4), stats.gamma(2.5, scale=0.4)),
        (pm.Exponential, (3.0,), stats.expon(scale=3)),
        (pm.InverseGamma, (3.0, 2.0), stats.invgamma(3, scale=2)),
        (pm.LogNormal, (0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5))),
        (pm.HalfNormal, (0.0, 1.5), stats.halfnorm(scale=1.5)),
    ],
)
def test_each_recognised_prior_and_its_slice_update(state, family, parameters, law):
    hyper = np.array([1, 1, *SCALE_PRIORS[family](*parameters)], float)
    x = law.rvs(5_000, random_state=0)
    gap = [log_prior(hyper, np.log(v), v) - law.logpdf(v) - np.log(v) for v in x[:20]]
    assert np.ptp(gap) < 1e-10
    for i, start in enumerate(x):
        hyper[0] = start
        update_scale(state, hyper, 0.0, 0.0, 0.0, 0.0)
        assert hyper[0] != start
        x[i] = hyper[0]
    assert_follows(x, law.cdf)


def test_slice_sampling_takes_nan_as_outside_the_support(state):
    def density(x):
        return -x if x > 0 else np.nan

    starts = np.random.default_rng(0).exponential(size=5_000)
    assert_follows([slice_sample.py_func(state, density, x, 0.3) for x in starts], stats.expon.cdf)


@quick
@given(st.floats(-700, 700))
def test_exp_to_eleven_digits(x):
    assert arithmetic.exp(x) == pytest.approx(np.exp(x), rel=1e-11, abs=0)


@quick
@given(st.floats(1e-300, 1e300))
def test_log_to_thirteen_digits(x):
    assert arithmetic.log(x) == pytest.approx(np.log(x), rel=1e-13, abs=0)


def test_exp_is_clipped():
    assert arithmetic.exp(-np.inf) == arithmetic.exp(-700.0) > 0
    assert arithmetic.exp(np.inf) == arithmetic.exp(700.0) < np.inf


@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (5, 4 * arithmetic.BLOCK + 3)])
def test_combine(shape):
    rng = np.random.default_rng(0)
    rows, weights, out = rng.normal(size=shape), rng.normal(size=shape[0]), np.ones(shape[1])
    arithmetic.combine(rows, weights, out)
    np.testing.assert_allclose(out, weights @ rows, atol=1e-13)


@pytest.mark.parametrize("scale", [1e-60, 1.0, 1e60])
def test_cholesky_with_right_hand_sides(scale):
    rng = np.random.default_rng(0)
    half, sides = rng.normal(size=(15, 30)), rng.normal(size=(2, 15))
    A = np.vstack([scale * half @ half.T, sides])
    L = np.linalg.cholesky(A[:15])
    assert arithmetic.cholesky(A, 15) == pytest.approx(np.log(L.diagonal()).sum())
    np.testing.assert_allclose(np.tril(A[:15]), L, rtol=1e-9)
    np.testing.assert_allclose(A[15:], np.linalg.solve(L, sides.T).T, rtol=1e-9)
