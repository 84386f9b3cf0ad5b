"""The kernels for likelihoods that are not Gaussian, against SciPy and dense NumPy versions."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from test_kernels_index import basis, some_spline

from bnpreg.custom_steps.engine.values import fixed
from bnpreg.custom_steps.kernels import arithmetic, families, group_curves, spline, surrogate
from bnpreg.custom_steps.kernels.effects import Intercepts
from bnpreg.custom_steps.kernels.mixture import Profiles
from bnpreg.custom_steps.kernels.random import new_state
from bnpreg.custom_steps.kernels.spline_hamiltonian import transpose, update_coefficients

ROWS = 60
Y = np.arange(ROWS) % 3.0
ONES = np.ones(ROWS)
LOWER = np.where(Y > 0, Y - 1, -1e200)
FAMILIES = {
    "open": (
        families.Intervals(np.where(Y > 0, 0, -1e200), np.where(Y > 0, 1e200, 0), ONES, False),
        lambda mean: special.log_ndtr(np.where(Y > 0, mean, -mean)),
    ),
    "closed": (
        families.Intervals(LOWER, Y, ONES / 2, True),
        lambda mean: np.log(special.ndtr((Y - mean) / 2) - special.ndtr((LOWER - mean) / 2)),
    ),
    "exact": (families.Intervals(Y, Y, 2 * ONES, False), lambda m: stats.norm(m, 0.5).logpdf(Y)),
    "binomial": (
        families.Logits(Y, 4 * ONES, ONES, np.inf * ONES),
        lambda mean: stats.binom(4, special.expit(mean - 1)).logpmf(Y),
    ),
    "poisson": (
        families.Rates(Y, np.inf * ONES),
        lambda mean: stats.poisson(np.exp(mean)).logpmf(Y),
    ),
}
each_family = pytest.mark.parametrize("rows, dense", FAMILIES.values(), ids=FAMILIES)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted(rows, centre, mean, sd=0.3):
    fit = surrogate.Fit(*np.zeros((13, ROWS)))
    fit.centre[:], fit.above[:], fit.below[:], fit.mean[:] = centre, sd, sd, mean
    surrogate.refit(rows, fit, 0.0, True)
    surrogate.offer(fit)
    return fit


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.floats(-1e4, 1e4))
def test_an_open_interval_keeps_its_digits_in_both_tails(x):
    for ends in ((x, 1e200), (-1e200, -x)):
        for closed in (False, True):
            mass = families.interval(*ends, closed)[0]
            assert mass == pytest.approx(special.log_ndtr(-x), rel=1e-10, abs=1e-10)


@each_family
def test_log_likelihoods_and_slopes(rng, rows, dense):
    (a, b), (first, second, slopes) = 2 * rng.normal(size=(2, ROWS)), np.empty((3, ROWS))
    families.measure(rows, a, first, slopes)
    assert families.measure(rows, b, second, slopes) == pytest.approx(second.sum())
    np.testing.assert_allclose(second - first, dense(b) - dense(a), atol=1e-8)
    np.testing.assert_allclose(slopes, (dense(b + 1e-5) - dense(b - 1e-5)) / 2e-5, atol=1e-6)


@each_family
def test_the_ratio_is_the_likelihoods_less_the_surrogates(rng, rows, dense):
    centre, old, new = rng.normal(size=(3, ROWS))
    fit = fitted(rows, centre, old)
    fit.residual[:] = fit.latent - new
    gain, normal = (dense(new) - dense(old)).sum(), stats.norm(fit.response, fit.precision**-0.5)
    expected = gain - (normal.logpdf(new) - normal.logpdf(old)).sum(), gain
    assert surrogate.assess(rows, fit) == pytest.approx(expected)
    elsewhere = fitted(rows, centre, new)
    np.testing.assert_array_equal(elsewhere.response, fit.response)


def test_a_tied_move_always_passes_under_a_normal_likelihood(rng):
    (rows, _), (old, new) = FAMILIES["exact"], rng.normal(size=(2, ROWS))
    fit = fitted(rows, 0 * old, old)
    surrogate.tie(new_state(rng), rows, fit, 0.7)
    before = surrogate.log_tie(fit)
    fit.residual[:] = fit.latent - new
    gain = surrogate.assess(rows, fit)[1]
    assert abs(gain) > 1
    assert gain + surrogate.log_tie(fit) - before == pytest.approx(0, abs=1e-8)


@each_family
def test_a_groups_curve_follows_its_likelihood(rng, rows, dense):
    codes, effects, others = np.arange(ROWS) // 5, rng.normal(size=12), rng.normal(size=ROWS) / 3
    fit = fitted(rows, others, others + effects[codes])
    groups = Intercepts(
        codes.astype(np.uint32), fit.residual, fit.weight, effects, np.ones((3, 12))
    )
    curves = Profiles(np.ones(12), np.zeros((12, group_curves.NODES + 1, 4)), np.ones(12))
    group_curves.fit_groups(rows, fit, groups, curves, 1.0)
    atoms, found = rng.uniform(-0.6, 0.6, (2, 12)), np.empty((2, 12))
    for values, out in zip(atoms, found, strict=True):
        group_curves.log_fit(groups.items, curves, values, np.arange(12), out)
    exact = [np.bincount(codes, dense(others + values[codes])) for values in atoms]
    # A cubic's error is at most the fourth derivative times the spacing^4 / 384, here 0.004.
    np.testing.assert_allclose(found[1] - found[0], exact[1] - exact[0], atol=0.008)
    assert (found <= 0).all()
    found = [group_curves.group_logs(rows, fit, groups, values) for values in atoms]
    np.testing.assert_allclose(found[1] - found[0], exact[1] - exact[0], atol=1e-9)


def test_a_curve_has_its_wall_though_tuning_saw_the_group_far_from_it():
    codes, effects = np.arange(ROWS) // 20, np.array([-9.0, 0, 0])
    rows = families.Rates(Y * (codes > 0), np.inf * ONES)
    fit = fitted(rows, effects[codes], effects[codes])
    groups = Intercepts(codes.astype(np.uint32), fit.residual, fit.weight, effects, np.ones((3, 3)))
    curves = Profiles(np.ones(3), np.zeros((3, group_curves.NODES + 1, 4)), np.ones(3))
    group_curves.fit_groups(rows, fit, groups, curves, 1.0)
    found = np.empty((2, 3))
    for atoms, out in zip((effects, np.zeros(3)), found, strict=True):
        group_curves.log_fit(groups.items, curves, atoms, np.arange(3), out)
    # Twenty zero counts lose 20 at rate 1. The straight piece on the plain gains at most 6.
    assert 19 < found[0, 0] - found[1, 0] < 26


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_transpose(rng, degree):
    curve, values, out = some_spline(rng, degree), rng.normal(size=ROWS), np.empty(degree + 4)
    transpose(curve, np.array([0, 3, 6]), values, out)
    columns = [*range(degree + 1), *(degree + 1 + k for k in (0, 3, 6))]
    np.testing.assert_allclose(out, values @ basis(curve.u, curve.knots, degree)[:, columns])


def test_the_coefficients_conserve_energy_in_short_steps(rng):
    (rows, dense), curve = FAMILIES["open"], some_spline(rng, 2)
    prior = spline.SplinePrior(np.array([0.3, -0.2, 0]), np.ones(3), fixed(0.6), np.ones(7))
    before, fit = curve.value.copy(), fitted(rows, 0 * ONES, curve.value)
    chance = update_coefficients(new_state(rng), curve, prior, rows, fit, 0.001, 200)
    gain = (dense(curve.value) - dense(before)).sum()
    assert abs(gain) > 1 and chance > 1 - 1e-3


def test_a_running_sum_of_short_rows():
    """LLVM 22 gets this wrong if `add` is vectorised before it is inlined."""
    add = arithmetic.add

    def running_sum(count):
        rows = np.ones((count, 4))
        for k in range(1, count):
            add(rows[k], 1.0, rows[k - 1])
        return rows[-1]

    np.testing.assert_array_equal(numba.njit(running_sum)(51), 51)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_sums_of_the_columns_by_group(rng, degree):
    curve, weight, codes = some_spline(rng, degree), rng.random(ROWS), rng.integers(4, size=ROWS)
    found = spline.group_sums(curve, np.array([0, 3, 6]), codes, weight, 4)
    columns = [*range(degree + 1), *(degree + 1 + k for k in (0, 3, 6))]
    dense = np.eye(4)[codes].T * weight @ basis(curve.u, curve.knots, degree)[:, columns]
    np.testing.assert_allclose(found, dense)
