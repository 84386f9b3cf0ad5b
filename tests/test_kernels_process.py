"""The Gaussian process's and the mixtures' fast algebra, against dense NumPy."""

import numpy as np
import pytest
import single_moves
from scipy import optimize, special, stats

from bnpreg.custom_steps.families import warping
from bnpreg.custom_steps.kernels.block_sds import BlockSd
from bnpreg.custom_steps.kernels.mixture_slopes import mixture_slopes
from bnpreg.custom_steps.kernels.slice import LOG_SQUARE, VALUE
from bnpreg.models.dirichlet import log_weights
from bnpreg.models.families.student import STICKS, locations, log_variances
from bnpreg.models.terms.gaussian_process import matern

pytestmark = pytest.mark.usefixtures("interpreted")


def differences(function, x):
    return optimize.approx_fprime(x, function, 1e-6)


def tuned_family(name):
    model, step = single_moves.prepared(name)
    step.setup_chain(np.random.default_rng(0), 5, 0)
    point = model.initial_point()
    for _ in range(5):
        point = step.step(point)[0]
    step.family.enter()
    return step.family


def test_the_evidence_is_the_dense_normal_density_and_has_its_gradient():
    term = tuned_family("student").mean.terms[0]
    term.collapse()

    def dense(position):
        term._density(position)
        X, noise = term.design.T, term.system.weight * term.system.noise[0, 0]
        V = term._variance * X @ np.linalg.solve(term.P, X.T) + np.diag(1 / noise)
        return stats.multivariate_normal.logpdf(term.response[0], X @ term.system.mean[:, 0], V)

    start = np.append(term._logs(), 0)
    positions = start + 0.3 * np.random.default_rng(0).standard_normal((4, len(start)))
    gaps = [dense(position) - term.gradient()[0] for position in positions]
    assert np.ptp(gaps) < 1e-6
    kernel = matern(term._ranks.T / term._lengths, term.knots / term._lengths, np)
    assert pytest.approx(kernel, abs=1e-9) == term.design[term.first :].T
    numeric = differences(lambda position: term._density(position)[0], start)
    assert term._density(start)[1] == pytest.approx(numeric, abs=2e-3)


@pytest.mark.parametrize("name", ["student", "fixed t"])
def test_the_transforms_gradient(name):
    family = tuned_family(name)
    move = family._warping
    family.release()
    move._prepare()
    size = len(move._coefficients) + 3 + len(move._variance.slope)
    position = 0.3 * np.random.default_rng(0).standard_normal(size)
    numeric = differences(lambda x: move._density(x)[0], position)
    assert move._density(position)[1] == pytest.approx(numeric, abs=2e-3)


def test_the_stand_in_for_a_fixed_scale_starts_from_its_own_density(monkeypatch):
    """From a fixed start its leapfrog error would bias the acceptance test."""
    move, starts = tuned_family("fixed t")._warping, []
    monkeypatch.setattr(
        warping, "trajectory", lambda *given: starts.append(move._split(given[-1])[1][0]) or -np.inf
    )
    for _ in range(100):
        move(False)
    assert stats.kstest(starts, "norm").pvalue > 0.001


def test_a_blocks_sd_has_the_dense_evidence():
    rng = np.random.default_rng(0)
    X, y, hyper = rng.normal(size=(20, 6)), 2 * rng.normal(size=20), np.zeros(7)
    hyper[VALUE], hyper[LOG_SQUARE] = 1, 0.5
    V = np.linalg.inv(X.T @ X + np.eye(6))
    target = BlockSd(hyper, np.column_stack([V, V @ X.T @ y]), 2, np.empty((4, 3)))

    def dense(t):
        scaled = X * np.exp(t * np.isin(range(6), [2, 3, 4]))
        return stats.multivariate_normal.logpdf(y, cov=scaled @ scaled.T + np.eye(20)) - t * t / 2

    for t in (-3, -0.5, 2):
        assert target(t) - target(0.0) == pytest.approx(dense(t) - dense(0), abs=1e-8)


def test_a_mixtures_density_and_slopes():
    rng = np.random.default_rng(0)
    (heights, locations, logs, *turns), errors = rng.normal(size=(6, 5)), 3 * rng.normal(size=700)

    def dense(shift=0.0, turn=0.0, tilt=0.0):
        gaps = errors[:, None] + shift - locations - turn * turns[1] - tilt * turns[2]
        squares = gaps**2 * np.exp(-logs - turn * turns[0])
        return special.logsumexp(heights - turn * turns[0] / 2 - squares / 2, 1)

    slopes = np.empty((3, len(errors)))
    total = mixture_slopes(heights, locations, np.exp(-logs), np.array(turns), errors, slopes)
    assert total == pytest.approx(dense().sum(), rel=1e-9)
    assert slopes[0] == pytest.approx((dense(1e-6) - dense(-1e-6)) / 2e-6, abs=1e-5)
    assert slopes[1] == pytest.approx((dense(0, 1e-6) - dense(0, -1e-6)) / 2e-6, abs=1e-5)
    assert slopes[2] == pytest.approx((dense(0, 0, 1e-6) - dense(0, 0, -1e-6)) / 2e-6, abs=1e-5)


@pytest.mark.parametrize("df", [2, 4, 10, 100])
def test_the_mixture_is_students_t(df):
    levels = np.array([0.001, 0.01, 0.05, 0.25])
    sds, weights = np.exp(log_variances(df)[0] / 2), np.exp(log_weights(STICKS, np))
    found = special.ndtr(stats.t.ppf(levels, df)[:, None] / sds) @ weights
    assert found == pytest.approx(levels, rel=0.05)


@pytest.mark.parametrize(("df", "skew"), [(3, -0.7), (8, 0.5)])
def test_with_skew_it_is_the_noncentral_t(df, skew):
    levels, logs = np.array([0.01, 0.05, 0.5, 0.95, 0.99]), log_variances(df)[0]
    gaps = stats.nct.ppf(levels, df, skew)[:, None] - skew - locations(logs, skew, np)
    found = special.ndtr(gaps / np.exp(logs / 2)) @ np.exp(log_weights(STICKS, np))
    assert special.logit(found) == pytest.approx(special.logit(levels), abs=0.05)
