"""The collapsed surface, against dense algebra, autodiff and the authors' program."""

import json
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import linalg, special, stats
from small_models import TWO, surface

import bnpreg as bnp
from bnpreg.custom_steps.kernels import collapsed, plate, products
from bnpreg.custom_steps.kernels import surface_hamiltonian as hamiltonian
from bnpreg.custom_steps.kernels.arithmetic import BLOCK
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.knots import Knots, move_knot, trade_knots
from bnpreg.custom_steps.kernels.random import new_state
from bnpreg.custom_steps.paper.surface_densities import knot_density, set_knot, shrinkage_density
from bnpreg.models.terms.coefficients import prior_precision

REFERENCE = Path(__file__).parents[2] / "shared" / "data" / "surface_reference.json"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def dense_columns(z, lengths, knots):
    r = np.linalg.norm((z.T - knots[:, None]) / lengths, axis=-1)
    return special.xlogy(r**2, r)


@pytest.mark.parametrize(("axes", "rows"), [(1, 3), (2, BLOCK), (3, 2 * BLOCK + 5)])
def test_plate_columns_and_their_derivatives(rng, axes, rows):
    z, lengths = rng.normal(size=(axes, rows)), rng.gamma(3, size=axes)
    knots, out = rng.normal(size=(3, axes)), np.empty((3, rows))
    knots[0] = z[:, 1]  # on a row, where r^2 log r is zero only in the limit
    plate.plate_columns(z, lengths, knots, out)
    np.testing.assert_allclose(out, dense_columns(z, lengths, knots), atol=1e-12)
    for knot, column in zip(knots, out, strict=True):
        found, steps = np.empty((axes + 1, rows)), 1e-6 * np.eye(axes)
        plate.plate_derivatives(z, lengths, knot, found)
        change = dense_columns(z, lengths, knot + steps) - dense_columns(z, lengths, knot - steps)
        np.testing.assert_allclose(found, np.vstack([column, change / 2e-6]), atol=1e-6)


@pytest.mark.parametrize("rows", [1, BLOCK + 7])
@pytest.mark.parametrize(("a", "b"), [(0, 3), (1, 1), (4, 2), (5, 7), (9, 4)])
def test_cross(rng, rows, a, b):
    new, old, w = rng.normal(size=(a, rows)), rng.normal(size=(b, rows)), rng.gamma(2, size=rows)
    for other, within in ((old, products.APART), (new, 0), (np.vstack([old, new, old]), b)):
        dense = np.column_stack([new * w @ other.T, new**2 @ w])
        np.testing.assert_allclose(products.cross(new, other, w, within), dense, atol=1e-10)


@pytest.mark.parametrize(("count", "rows"), [(1, 1), (4, 16), (7, 43)])
def test_aligned_columns_are_mixed(rng, count, rows):
    columns, four = products.aligned(count, rows + 2), np.ones((4, rows))
    assert not columns.any()
    assert all(column.ctypes.data % 64 == 0 for column in columns)
    columns[:], mixing = rng.normal(size=columns.shape), rng.normal(size=(4, count))
    products.mix(np.pad(mixing, (0, 3)), columns, 2, rows, four)
    np.testing.assert_allclose(four, mixing @ columns[:, 2 : rows + 2], atol=1e-12)


def evidence(system, P, *prior):
    collapsed.set_gram(system, 0, len(system.gram))
    return collapsed.factor(system, P, *prior) + collapsed.constant(system, P)


@pytest.mark.skipif(not REFERENCE.exists(), reason="../shared/data is absent")
@pytest.mark.parametrize("number", range(10))
def test_the_marginal_likelihood_matches_the_authors_program(number):
    reference = json.loads(REFERENCE.read_text())
    case, z = reference["cases"][number], np.array(reference["x"]).T.copy()
    sigma, component = np.array(case["Sigma"]), np.repeat(np.arange(3), [3, 2, 2])
    system = collapsed.new_system(
        np.array(case["mu"]), component, np.ones(z.shape[1]), np.linalg.inv(sigma)
    )
    X, Y = np.split(system.columns[:, : z.shape[1]], [7])
    X[1:3], Y[:] = z, np.array(reference["Y"]).T[: len(sigma)]
    plate.plate_columns(z, np.ones(2), np.array(case["surface_knots"]), X[3:5])
    for j, knots in enumerate(case["additive_knots"]):
        plate.plate_columns(z[j : j + 1], np.ones(1), np.array([knots]), X[5 + j :])
    P = prior_precision(X @ X.T, component, np.array(case["P_types"]) == "X'X", np)
    found = evidence(system, P, sigma, np.array(case["lambda"]))
    assert found == pytest.approx(case["log_marginal_likelihood"], abs=1e-7)


def some_system(rng, d):
    """Unequal weights, a prior mean, a full P for the linear part and a knot switched off."""
    sigma, component = np.eye(d) + 0.4, np.repeat(np.arange(3), [2, 3, 2])
    system = collapsed.new_system(
        rng.normal(size=(7, d)), component, rng.gamma(3, size=16), np.linalg.inv(0.7 * sigma)
    )
    system.columns[1:], system.active[3] = rng.normal(size=(6 + d, 16)), 0
    P, shrinkages = linalg.block_diag([[2, 0.5], [0.5, 1]], np.eye(5)), rng.gamma(2, size=(3, d))
    found = evidence(system, P, sigma, shrinkages)
    for row, root in zip(system.prior, np.sqrt(shrinkages), strict=True):
        np.testing.assert_allclose(row, np.linalg.inv(sigma * np.outer(root, root)))
    return system, P, found


def dense_posterior(system, P):
    """The log evidence, and the mean and covariance of B's rows laid end to end."""
    q, d = system.mean.shape
    prior = np.linalg.inv(
        sum(np.kron(P * (system.component == c), system.prior[c]) for c in range(3))
    )
    Z, y = np.kron(system.columns[:q].T * system.active, np.eye(d)), system.columns[q:].T.ravel()
    total = Z @ prior @ Z.T + np.kron(np.diag(1 / system.weight), np.linalg.inv(system.noise))
    gain, mean = prior @ Z.T @ np.linalg.inv(total), system.mean.ravel()
    logp = stats.multivariate_normal(Z @ mean, total).logpdf(y)
    return logp, mean + gain @ (y - Z @ mean), prior - gain @ Z @ prior


def assert_factor_is_exact(system, P):
    _, mean, covariance = dense_posterior(system, P)
    np.testing.assert_allclose(collapsed.solve(system, 0 * mean).ravel(), mean, atol=1e-9)
    root = np.array([collapsed.solve(system, e).ravel() - mean for e in np.eye(len(mean))])
    np.testing.assert_allclose(root.T @ root, covariance, atol=1e-9)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_factor(rng, d):
    system, P, found = some_system(rng, d)
    logp, _, covariance = dense_posterior(system, P)
    assert found == pytest.approx(logp, abs=1e-9)
    found = collapsed.posterior_covariance(system)[:, :-1]
    np.testing.assert_allclose(found, covariance, atol=1e-9)
    assert_factor_is_exact(system, P)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_columns_are_dropped_scored_and_appended_exactly(rng, d):
    system, P, _ = some_system(rng, d)
    for column, on in zip(rng.integers(2, 7, 12), rng.random(12) < 0.7, strict=True):
        new = rng.normal(size=(1, 16))
        crosses = products.cross(new, system.columns, system.weight, products.APART)
        collapsed.drop(system, column)
        present, absent = (
            collapsed.score(
                system, column, c[0, -1], collapsed.reduce(system, c), np.empty((d + 1, d))
            )
            for c in (crosses, 0 * crosses)
        )
        collapsed.append(system, crosses, bool(on))
        system.columns[column] = new
        assert_factor_is_exact(system, P)
        gram = system.columns * system.weight @ system.columns.T
        np.testing.assert_allclose(system.gram, gram, atol=1e-10)
        with_it, without = (
            dense_posterior(system._replace(active=active), P)[0]
            for active in (np.where(np.arange(7) == column, x, system.active) for x in (1, 0))
        )
        assert present - absent == pytest.approx(with_it - without, abs=1e-8)


@pytest.mark.parametrize(("d", "spares", "seen"), [(1, 2, 2), (1, 9, 4), (2, 5, 5)])
def test_columns_and_factor_follow_the_knots_that_move(rng, d, spares, seen):
    system, P, _ = some_system(rng, d)
    (positions, centres), z = rng.normal(size=(2, 3, 2)), rng.normal(size=(2, 16))
    knots = Knots(positions, centres, np.eye(2), np.eye(2), z, np.ones(2), 2)
    system.columns[2:5], system.active[3] = dense_columns(z, 1, positions), 1
    evidence(system, P, np.eye(d), np.ones((3, d)))
    shared = new_state(rng), system, knots, np.array([np.inf, 0, 1]), np.empty((spares, 16))
    visited = set()
    for k in rng.integers(3, size=15):
        trade_knots(*shared, seen)
        visited.update(positions[:, 0])
        move_knot(*shared, k)
        np.testing.assert_allclose(system.columns[2:5], dense_columns(z, 1, positions), atol=1e-10)
        gram = system.columns * system.weight @ system.columns.T
        np.testing.assert_allclose(system.gram, gram, atol=1e-9)
        assert_factor_is_exact(system, P)
    assert len(visited) > 20


@pytest.mark.parametrize("trading", [True, False])
def test_two_knots_on_a_line_have_the_posterior_of_a_grid(rng, trading):
    """The data move them far from their priors, which Geweke's small tables cannot."""
    z, centres, root = rng.normal(size=(1, 16)), np.array([[-0.8], [0.6]]), np.full((1, 1), 0.7)
    system = collapsed.new_system(np.full((3, 1), 0.1), np.array([0, 1, 1]), np.ones(16), np.eye(1))
    knots = Knots(centres.copy(), centres, root, 1 / root, z, np.ones(1), 1)
    system.columns[3] = 2 * np.sin(2 * z[0])

    def log_posterior(positions):
        system.columns[1:3] = dense_columns(z, 1, positions)
        prior = stats.norm(centres, 0.7).logpdf(positions).sum()
        return prior + evidence(system, np.eye(3), np.eye(1), np.ones((3, 1)))

    def features(x):
        return np.column_stack([x, x**2, x.prod(1)])

    grid = np.dstack(np.meshgrid(*[np.linspace(-4, 4, 61)] * 2)).reshape(-1, 2)
    exact = special.softmax([log_posterior(point[:, None]) for point in grid]) @ features(grid)
    log_posterior(centres)
    shared = new_state(rng), system, knots, np.full(2, np.inf), np.empty((6, 16))
    moves = (
        [bind(trade_knots, *shared, 4)]
        if trading
        else [bind(move_knot, *shared, k) for k in (0, 1)]
    )
    draws = np.empty((100_000, 2))
    for draw in draws:
        for move in moves:
            move()
        draw[:] = knots.positions[:, 0]
    batches = features(draws).reshape(50, -1, 5).mean(1)
    assert np.all(np.abs(batches.mean(0) - exact) < 4 * stats.sem(batches))


def collapsed_by_autodiff(model, point):
    """The gradients of the model's own logp once B is integrated out."""
    B, logp = model.rvs_to_values[model["mean_coefficients"]], model.logp()
    names = [value.name for value in model.value_vars]
    function = pytensor.function(model.value_vars, pt.grad(logp, model.value_vars))

    def at(b):
        slopes = function(*[(point | {B.name: b})[name] for name in names])
        return dict(zip(names, slopes, strict=True))

    zero = 0 * point[B.name]
    units = np.eye(zero.size).reshape(-1, *zero.shape)
    slope = at(zero)[B.name].ravel()
    covariance = np.linalg.inv([slope - at(unit)[B.name].ravel() for unit in units])
    mode, root = covariance @ slope, np.linalg.cholesky(covariance)
    # Fisher's identity. Gradients are quadratic in B, so these points give their exact mean.
    offsets = np.sqrt(zero.size) * np.vstack([root.T, -root.T])
    slopes = [at((mode + offset).reshape(zero.shape)) for offset in offsets]
    return {name: np.mean([s[name] for s in slopes], axis=0) for name in names}


@pytest.mark.parametrize("options", [{"gram_prior": "linear"}, {"y": TWO, "heteroscedastic": True}])
def test_knot_and_shrinkage_gradients_match_autodiff(interpreted, rng, options):
    model = surface(priors={"mean_prior_mean": 0.2}, **options)
    point = {n: v + 0.3 * rng.normal(size=v.shape) for n, v in model.initial_point().items()}
    slopes = collapsed_by_autodiff(model, point)
    step = bnp.NewtonT(model=model)
    [(family, term, _)] = step.surfaces
    step.values.load(point)
    family.enter()
    term.collapse()

    found = []
    for knots in term.free_sets:
        for k, position in enumerate(knots.positions.copy()):
            collapsed.drop(term.system, knots.first + k)
            density = knot_density(term, knots, k)
            _, gradient, precision = density(position)
            shifts = 1e-5 * np.eye(len(position))
            change = [density(position + s)[0] - density(position - s)[0] for s in shifts]
            np.testing.assert_allclose(gradient, np.divide(change, 2e-5), atol=1e-6)
            assert np.linalg.eigvalsh(precision).min() > 0
            set_knot(term, knots, k, position)
            found.extend(gradient)
    exact = np.r_[slopes["mean_surface_knots"].ravel(), slopes["mean_additive_knots"].ravel()]
    np.testing.assert_allclose(found, exact, atol=1e-7)
    for part, name in enumerate(["linear", "surface", "additive"]):
        key = f"mean_{name}_shrinkage_log__"
        gradient = shrinkage_density(term, part, point[key])[1]
        np.testing.assert_allclose(gradient, slopes[key], atol=1e-7)


@pytest.mark.parametrize("d", [1, 3])
def test_the_force_is_the_gradient_of_what_a_trajectory_conserves(rng, d):
    """With the density of the knots' masses, which depends on B's posterior mean."""
    system, P, _ = some_system(rng, d)
    root = np.array([[1.2, 0], [0.4, 0.8]])
    positions, centres = rng.normal(size=(2, 3, 2))
    z = rng.normal(size=(2, 16))
    knots = Knots(positions, centres, root, np.linalg.inv(root), z, np.ones(2), 2)
    hypers = np.column_stack([np.ones((3 * d + 2, 2)), rng.gamma(2, 0.1, (3 * d + 2, 5))])
    target = hamiltonian.Geometry(system, P, np.eye(d) + 0.4, knots, hypers)
    by_knot, by_axis = rng.normal(size=(2, 3)), rng.gamma(2, size=(3, 2))
    masses = hamiltonian.Masses(np.array([0.1, 2]), *by_knot, *by_axis, np.ones(1), root)

    def at(x):
        positions.flat, hypers[:, 0], force = x[:6], np.exp(x[6:]), np.empty(len(x))
        evidence = hamiltonian.place(target)
        return evidence + hamiltonian.force(new_state(rng), target, masses, False, force), force

    x = rng.normal(size=6 + len(hypers)) / 2
    change = [at(x + shift)[0] - at(x - shift)[0] for shift in 1e-5 * np.eye(len(x))]
    np.testing.assert_allclose(at(x)[1], np.divide(change, 2e-5), atol=1e-6)


@pytest.mark.parametrize(("axes", "rows"), [(1, 3), (5, BLOCK), (8, 2 * BLOCK + 5)])
def test_a_gradient_is_carried_from_the_columns_to_the_geometry(rng, axes, rows):
    z, w, mixing = rng.normal(size=(axes, rows)), rng.gamma(2, size=rows), rng.normal(size=(3, 6))
    x, columns = rng.normal(size=(4, axes)), rng.normal(size=(6, rows))  # knots, then log lengths
    x[0] = z[:, 1]
    plate.plate_columns(z, np.exp(x[3]), x[:3], columns[2:])

    def total(x):
        return np.sum(mixing @ columns * w * dense_columns(z, np.exp(x[3]), x[:3]))

    change = [total(x + s) - total(x - s) for s in 1e-6 * np.eye(x.size).reshape(-1, *x.shape)]
    found = plate.plate_pull(z, np.exp(x[3]), x[:3], columns, 2, w, mixing)
    np.testing.assert_allclose(found.ravel(), np.divide(change, 2e-6), rtol=1e-6, atol=1e-6)
