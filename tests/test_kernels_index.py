"""The spline, direction and mixture kernels, against dense NumPy versions."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import assert_follows, assert_frequencies, assert_mean
from scipy import special, stats

from bnpreg.custom_steps.engine.values import fixed
from bnpreg.custom_steps.kernels import (
    atom_moves,
    direction,
    effects,
    latent,
    mixture,
    noise,
    spline,
)
from bnpreg.custom_steps.kernels.random import new_state
from bnpreg.custom_steps.kernels.spline_hamiltonian import transpose
from bnpreg.models.terms.pilot import index_metric, whitener
from bnpreg.models.terms.spline import MARGIN


@pytest.fixture
def rng():
    return np.random.default_rng(0)


BENDS = [np.inf, 0.6]


def basis(u, knots, degree, bend=np.inf):
    """Past the margin, the tangent comes from a complex step."""
    w, knots = (
        np.where(abs(v) > bend, np.sign(v) * bend * (1 + np.log(abs(v) / min(bend, 9))), v)
        for v in (u, knots)
    )
    inside = w.clip(knots[0] - MARGIN, knots[-1] + MARGIN)
    z = (inside + 1e-30j)[:, None]
    X = np.hstack([z ** np.arange(degree + 1), np.sign(z.real - knots) * (z - knots) ** degree])
    X = X.real + X.imag * 1e30 * (w - inside)[:, None]
    X[:, 1] = u
    return X


def dense_value(curve, u, knots=None):
    X = basis(u, curve.knots if knots is None else knots, len(curve.polynomial) - 1, curve.bend)
    return X @ np.concatenate([curve.polynomial, curve.included * curve.coefficients])


def some_spline(rng, degree, rows=60, count=7, bend=np.inf):
    knots, u = np.sort(rng.normal(size=count)), 1.5 * rng.normal(size=rows)
    piece = np.searchsorted(knots, u).astype(np.uint32)
    included, polynomial = rng.integers(2, size=count), rng.normal(size=degree + 1)
    curve = spline.Curve(
        knots, included, rng.normal(size=count), polynomial, u, piece, 0 * u, bend, MARGIN
    )
    curve.value[:] = dense_value(curve, u)
    return curve


def locate(u, knots):
    piece = np.empty(len(u), np.uint32)
    spline.locate(u, *spline.grid(knots, len(u)), piece)
    return piece


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.floats() | st.floats(-9, 9), min_size=1, max_size=30),
    st.lists(st.floats(-8, 8), min_size=1, max_size=12),
)
def test_locate_counts_the_knots_below_any_float(u, knots):
    u, knots = np.array([*u, *knots, np.nan, np.inf, -np.inf]), np.sort(knots)
    np.testing.assert_array_equal(locate(u, knots), (knots < u[:, None]).sum(1))


@pytest.mark.parametrize("knots", [[np.nan] * 3, [-np.inf, 0, np.inf], [0, 1, np.nan]])
def test_locate_stays_in_bounds_when_the_knots_are_not_finite(knots):
    assert locate(np.array([-1, 0.5, 9, np.nan, np.inf]), np.array(knots, float)).max() <= 3


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("bend", BENDS)
def test_evaluate(rng, degree, bend):
    curve, slope = some_spline(rng, degree, bend=bend), np.empty(60)
    curve.value.fill(0)
    spline.evaluate(curve, spline.pieces(curve), slope)
    np.testing.assert_allclose(curve.value, dense_value(curve, curve.u), atol=1e-11)
    difference = dense_value(curve, curve.u + 1e-6) - dense_value(curve, curve.u - 1e-6)
    np.testing.assert_allclose(slope, difference / 2e-6, atol=1e-6)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("chosen", [[], [0, 3, 6], list(range(7))])
@pytest.mark.parametrize("bend", BENDS)
def test_gram(rng, degree, chosen, bend):
    curve = some_spline(rng, degree, bend=bend)
    residual, weight = rng.normal(size=60), rng.gamma(2, size=60)
    columns = [*range(degree + 1), *(degree + 1 + k for k in chosen)]
    X = np.column_stack(
        [basis(curve.u, curve.knots, degree, bend)[:, columns], residual + curve.value]
    )
    found = spline.gram(curve, np.array(chosen, np.int64), residual, weight)
    np.testing.assert_allclose(found[:, :-1], (X.T * weight) @ X[:, :-1], atol=1e-8)
    out = np.empty(len(columns))
    transpose(curve, np.array(chosen, np.int64), residual, out)
    np.testing.assert_allclose(out, residual @ X[:, :-1], atol=1e-9)


def test_a_precision_that_cannot_be_factored_changes_nothing(rng):
    curve, residual = some_spline(rng, 2), rng.normal(size=60)
    prior = spline.SplinePrior(np.zeros(3), np.ones(3), fixed(0.6), np.full(7, 0.5))
    before = [array.copy() for array in (*curve[:7], residual)]
    spline.update_spline(new_state(rng), curve, prior, residual, -np.ones(60), 7, True, False)
    np.testing.assert_equal([*curve[:7], residual], before)


@pytest.mark.parametrize("backward", [False, True])
def test_indicators_follow_their_enumerated_posterior(rng, backward):
    curve, weight = some_spline(rng, 1, rows=15, count=3), rng.gamma(4, size=15)
    y, X = 0.4 * abs(curve.u) + 0.5 * rng.normal(size=15), basis(curve.u, curve.knots, 1)
    chance = np.array([0.2, 0.5, 0.7])
    prior = spline.SplinePrior(np.array([0.3, -0.2]), np.array([1.0, 0.5]), fixed(0.6), chance)
    patterns = np.array(list(itertools.product([0, 1], repeat=3)))
    logs = []
    for on in patterns:
        covariance = X * np.r_[prior.sd**2, 0.36 * on] @ X.T + np.diag(1 / weight)
        evidence = stats.multivariate_normal(X[:, :2] @ prior.mean, covariance).logpdf(y)
        logs.append(evidence + stats.bernoulli(chance).logpmf(on).sum())
    state, residual, seen = new_state(rng), y - curve.value, []
    for _ in range(4_000):
        for _ in range(10):
            spline.update_spline(state, curve, prior, residual, weight, 2, True, backward)
        seen.append(curve.included @ [4, 2, 1])
    assert_frequencies(seen, special.softmax(logs))
    np.testing.assert_allclose(residual, y - dense_value(curve, curve.u), atol=1e-9)


def some_index(rng):
    x = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 3))
    x -= x.mean(0)
    metric, omega = index_metric(x), np.array([0.6, -0.48, 0.64])
    A = whitener(metric)
    index = direction.Axis(omega, x.T.copy(), A, np.linalg.inv(A), rng.normal(size=3))
    return index, x @ omega / np.sqrt(omega @ metric @ omega)


def test_place_with_moving_percentiles(rng):
    (index, u), curve, shares = some_index(rng), some_spline(rng, 2), np.arange(1, 8) / 8
    moving = direction.Moving(index.X, 59 * shares)
    direction.place(index, curve, moving, index.omega, np.empty(60))
    np.testing.assert_allclose(curve.value, dense_value(curve, u, np.quantile(u, shares)))


@pytest.mark.parametrize("heteroscedastic", [False, True])
def test_the_direction_conserves_energy_in_short_steps(rng, heteroscedastic):
    """Metropolis hides a wrong force, which then loses energy in proportion to the path."""
    (index, _), curve, state = some_index(rng), some_spline(rng, 3), new_state(rng)
    curve.coefficients[:] *= 0.02
    curve.polynomial[2:] *= 0.02
    weight, residual = rng.gamma(4, 0.25, size=60), rng.normal(size=60)
    varying = direction.Varying(
        0.3 * rng.normal(size=7),
        1.5,
        0.1 * rng.normal(size=60),
        0.4,
        0.8,
        rng.normal(size=60),
        weight,
    )
    direction.place(index, curve, None, index.omega, np.empty(60))
    y, start = residual + curve.value, index.omega.copy()
    for _ in range(20):
        chance, _ = direction.update_direction(
            state, curve, None, residual, weight, None, index,
            varying if heteroscedastic else None, 1e-4, 300,
        )  # fmt: skip
        assert chance > 1 - 1e-4
    assert np.linalg.norm(index.omega - start) > 0.01
    np.testing.assert_allclose(residual, y - dense_value(curve, curve.u), atol=1e-9)


def some_mixture(dimension=1.0):
    """The last two atoms are light, yet the only ones that reach an outlier."""
    sticks, locations = np.array([0.9, 6.5, 1.0]), np.array([0.0, 1.0, 4.0, -3.0])
    variances, hypers = np.array([0.3, 1.0, 2.0, 30.0]), [fixed(1.0) for _ in range(4)]
    mix = mixture.Mixture(
        sticks, locations, variances, np.zeros(4), *hypers, 0.1, dimension, True, True
    )
    v = np.append(1 - np.exp(-sticks), 1)
    return mix, v * np.cumprod([1, *(1 - v[:-1])])


def log_joint(mix, weights, value, precision=1.0):
    total = mix.floor + mix.variances
    fit = mix.dimension * np.log(total) + precision * (value - mix.locations) ** 2 / total
    return np.log(weights) - fit / 2


@pytest.mark.parametrize("dimension", [1.0, 3.0])
@pytest.mark.parametrize(("value", "precision"), [(0.4, 2.0), (4.5, 1.0), (-3.5, 1.0), (900, 9.0)])
def test_allocate(rng, dimension, value, precision):
    (mix, weights), ones, labels = some_mixture(dimension), np.ones(50_001), np.empty(50_001, int)
    np.testing.assert_allclose(np.exp(mixture.log_weights(mix.sticks)), weights)
    mixture.allocate(new_state(rng), mix, np.outer([value, precision], ones), None, labels)
    assert_frequencies(labels, special.softmax(log_joint(mix, weights, value, precision)))
    np.testing.assert_array_equal(mix.counts, np.bincount(labels, minlength=4))


def test_allocate_gives_a_valid_label_to_any_float(rng):
    values, labels = np.array([np.nan, np.inf, -np.inf, 1e308]), np.empty(4, int)
    mixture.allocate(
        new_state(rng), some_mixture()[0], np.array([values, np.ones(4)]), None, labels
    )
    assert set(labels) <= set(range(4))


def test_mixture_log_likelihood(rng):
    (mix, weights), values = some_mixture(), 3 * rng.normal(size=700)
    repeats = rng.gamma(2, size=700)
    dense = repeats @ special.logsumexp(log_joint(mix, weights, values[:, None]), axis=1)
    assert atom_moves.mixture_log_likelihood(mix, values, repeats) == pytest.approx(dense)


def test_log_mixtures_keep_their_digits_far_from_every_atom(rng):
    (mix, weights), precisions = some_mixture(), rng.gamma(2, size=40)
    values = rng.normal(size=40) * np.geomspace(1, 1e3, 40)
    logs = np.log(weights) - precisions[:, None] * (values[:, None] - mix.locations) ** 2 / 2
    found = mixture.log_mixtures(mix, values, precisions)
    np.testing.assert_allclose(found, special.logsumexp(logs, axis=1), rtol=1e-12, atol=1e-9)


def test_sticks_and_empty_atoms_given_the_counts(rng):
    mix, state, seen = some_mixture()[0], new_state(rng), []
    mix.counts[:], mix.concentration[0], mix.shape[0] = [3, 0, 2, 0], 0.7, 2.5
    for _ in range(5_000):
        mixture.redraw_unused(state, mix)
        seen.append([*mix.sticks, mix.locations[1], mix.variances[3]])
    *sticks, location, variance = np.array(seen).T
    for stick, own, beyond in zip(sticks, [3, 0, 2], [2, 2, 0], strict=True):
        assert_follows(np.exp(-stick), stats.beta(0.7 + beyond, 1 + own).cdf)
    assert_follows(location, stats.norm.cdf)
    assert_follows(variance, stats.invgamma(2.5).cdf)
    assert mix.locations[[0, 2]].tolist() == [0, 4]


def test_atom_moves_keep_the_prior_when_there_are_no_items(rng):
    """In a sweep the Gibbs updates that follow would mask most of an error in these moves."""
    mix, state, changes = some_mixture()[0], new_state(rng), []
    mix.concentration[1:4], mix.shape[0] = [1, 3, 2], 3  # free, and Gamma(3, 2)

    def summary():
        x = np.r_[mix.sticks, mix.locations, mix.variances, mix.concentration[0]]
        return np.tanh(np.r_[x, x**2])

    for _ in range(10_000):
        mix.concentration[0] = rng.gamma(3, 0.5)
        mix.sticks[:] = rng.exponential(1 / mix.concentration[0], 3)
        mix.locations[:], mix.variances[:] = rng.normal(size=4), 1 / rng.gamma(3, size=4)
        before = summary()
        atom_moves.move_atoms(state, mix, None, np.array([[0.0], [1.0], [0.0]]), 100)
        changes.append(summary() - before)
    assert np.std(changes, axis=0)[[0, 3, 7, 11]].min() > 0.05
    assert_mean(np.array(changes), 0)


@pytest.mark.parametrize("ends", [(-0.5, 1.0), (2.5, 3.0), (5.0, 60.0)])
@pytest.mark.parametrize("inflation", [1, 1e30, 1e33, 1e300])
def test_latent_responses_from_a_mixture(rng, ends, inflation):
    (mix, weights), ones = some_mixture(), np.ones(20_000)
    mix.variances[-1] *= inflation
    z, residual = np.zeros((2, 20_000))
    residual -= 0.3  # the mean is 0.3, and the noise is scaled by 1 / 0.8
    latent.draw_mixture_latent(
        new_state(rng), mix, ends[0] * ones, ends[1] * ones, z, residual, 0.8 * ones
    )
    law = stats.norm(0.3 + mix.locations / 0.8, np.sqrt(mix.floor + mix.variances) / 0.8)
    top, bottom = law.sf(np.array(ends)[:, None]) @ weights
    assert_follows(z, lambda x: (top - law.sf(x[:, None]) @ weights) / (top - bottom))
    np.testing.assert_allclose(z - residual, 0.3)


@pytest.mark.parametrize("floor", [0.0, 0.1, 2.0])
def test_an_atoms_variance_given_its_rows(rng, floor):
    mix = some_mixture()[0]._replace(floor=floor, free_locations=False)
    mix.counts[:], mix.shape[0], errors = [5, 0, 0, 0], 2.0, 0.6 * rng.normal(size=5)
    rows, state = noise.Errors(*np.ones((5, 5)), np.zeros(5, int), errors), new_state(rng)
    grid = np.geomspace(1e-3, 1e3, 20_000)
    fit = stats.norm(0, np.sqrt(floor + grid)).logpdf(errors[:, None]).sum(0)
    chances = special.softmax(fit + stats.invgamma(2).logpdf(grid) + np.log(grid))
    starts, ends = rng.choice(grid, 10_000, p=chances), []
    for start in starts:
        mix.variances[0] = start
        for _ in range(4):
            noise.update_atoms(state, mix, rows)
        ends.append(mix.variances[0])
    assert np.mean(ends != starts) > 0.9
    assert_follows(ends, lambda v: np.interp(v, grid, chances.cumsum()))


def test_groups_are_gathered_and_scattered(rng):
    codes, old = rng.integers(4, size=30).astype(np.uint32), rng.normal(size=4)
    y, weight = rng.normal(size=30), rng.gamma(2, size=30)
    groups = effects.Intercepts(codes, y - old[codes], weight, old, np.ones((3, 4)))
    effects.gather(groups)
    totals, weights = np.array([weight * y, weight]) @ np.eye(4)[codes]
    np.testing.assert_allclose(groups.items[:2], [totals / weights, weights])
    atoms, labels = rng.normal(size=3), np.array([2, 0, 2, 1])
    effects.scatter(groups, atoms, labels)
    np.testing.assert_allclose(groups.residual, y - atoms[labels][codes])
