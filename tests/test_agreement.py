"""Through `pm.sample`, different samplers reach one posterior, or a known one."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from monte_carlo import Z
from small_models import TWO, index, surface, table

import bnpreg as bnp

DATA = table(40, groups=5)
X, Y = DATA[["a", "b", "c"]].to_numpy(), DATA["continuous"].to_numpy()
SCHOOL = DATA["school"].factorize()[0]


def sample(model, draws=1_500, seed=0, **options):
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    return pm.sample(
        draws, tune=300, chains=2, cores=1, model=model, random_seed=seed, **quiet, **options
    )


def estimate(draws):
    """Each element's mean and its Monte Carlo variance. The draws lead with chain and draw."""
    draws = np.asarray(draws, float).reshape(*draws.shape[:2], -1)
    ess = az.ess(xr.DataArray(draws, dims=["chain", "draw", "element"], name="x"), method="mean")
    ess = np.asarray(ess["x"] if isinstance(ess, xr.Dataset | xr.DataTree) else ess)
    assert ess.min() > 100, "with so few effective draws any two samplers would agree"
    return draws.mean((0, 1)), draws.var((0, 1)) / ess


def assert_agree(first, second):
    """In centre and in spread, through a bounded function, so that heavy tails do no harm."""
    for name in first:
        a, b = np.asarray(first[name]), np.asarray(second[name])
        both = np.concatenate([a, b], axis=1)
        a, b = (np.tanh((x - both.mean((0, 1))) / both.std((0, 1))) for x in (a, b))
        for power in (1, 2):
            (mean, error), (other, other_error) = estimate(a**power), estimate(b**power)
            z = (mean - other) / np.sqrt(error + other_error)
            assert np.abs(z).max() < Z, (name, power, z)


def assert_moments(draws, mean, variance):
    for values, exact in ((draws, mean), ((draws - mean) ** 2, variance)):
        found, error = estimate(values)
        assert np.all(np.abs(found - exact) < Z * np.sqrt(error)), (found, exact)


def quantities(model, idata, names):
    expected = bnp.predict(model, idata, DATA[:5], random_seed=0)["expected"]
    return {name: idata["posterior"][name] for name in names} | {"expected": expected}


@pytest.mark.long
def test_the_papers_steps_and_the_fast_ones_agree_on_an_index(interpreted):
    model = index(data=DATA, noise="dp", group="school", placement="percentiles")
    names = ["omega", "direction", "link_slab", "y_concentration", "y_rate", "group_sd"]
    found = []
    for seed, step in enumerate([None, bnp.paper_steps(model)]):
        idata = sample(model, seed=seed, step=step)
        knots = idata["posterior"]["link_included"].sum("link_knot")
        found.append(quantities(model, idata, names) | {"knots": knots})
    assert_agree(*found)
    assert idata["sample_stats"]["sphere_accept"].mean() == pytest.approx(0.234, abs=0.06)


@pytest.mark.long
def test_newton_t_and_the_fast_steps_agree_on_a_surface(interpreted):
    model = surface(data=DATA, y=TWO, scales="sd")
    names = ["y_variance", "mean_surface_shrinkage", "mean_surface_knots", "mean_additive_knots"]
    fast = sample(model, 800, bnpreg={"sweeps": 2})
    paper = sample(model, 1_200, seed=1, step=bnp.paper_steps(model))
    assert_agree(quantities(model, fast, names), quantities(model, paper, names))


@pytest.mark.long
def test_both_agree_with_nuts_on_a_continuous_model_written_without_our_blocks():
    knots, centred = np.array([-0.7, 0.2, 1.0]), X - X.mean(0)
    covariance = np.cov(X.T, bias=True)
    metric = (covariance + 3 / 40 * np.diag(covariance.diagonal())) / (1 + 3 / 40)
    with pm.Model() as plain:
        free = pm.Normal("free", shape=3)
        pm.Potential("away_from_zero", 4 * pt.log(free @ free))  # leaves its direction uniform
        omega = pm.Deterministic("omega", free / pt.sqrt(free @ free))
        pm.Potential("von_mises_fisher", 5 * omega[0])
        u = centred @ omega / pt.sqrt(omega @ metric @ omega)
        trend = pm.Normal("g_polynomial", [0, 0.5, 0], 0.3)
        slab, sd = pm.LogNormal("g_slab", -2.5, 0.5), pm.LogNormal("school_sd", -1, 0.5)
        beta = pm.Deterministic("g_coefficients", slab * pm.Normal("white", shape=3))
        effect = pm.Deterministic("school_effect", sd * pm.Normal("white_effect", shape=5))
        inside = pt.clip(u, -1.2, 1.5)  # Beyond these, the link follows its tangent.
        gap = inside[:, None] - knots
        level = trend[0] + trend[1] * inside + trend[2] * inside**2 + gap * abs(gap) @ beta
        slope = trend[1] + 2 * trend[2] * inside + 2 * abs(gap) @ beta
        mean = level + slope * (u - inside) + effect[SCHOOL]
        pm.Normal("y", mean, pt.sqrt(pm.InverseGamma("y_variance", 4, 3)), observed=Y)
    nuts = sample(plain, nuts_sampler="pymc", target_accept=0.9)["posterior"]

    with pm.Model() as model, pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        g = bnp.free_knot_spline(
            "g",
            bnp.index(X, bnp.VonMisesFisher("omega", [1, 0, 0], 5)),
            knots=knots,
            degree=2,
            inclusion=1,
            slab=pm.LogNormal.dist(-2.5, 0.5),
            polynomial=pm.Normal.dist([0, 0.5, 0], 0.3),
        )
        school = bnp.normal_effects("school", SCHOOL, sd=pm.LogNormal.dist(-1, 0.5))
        bnp.normal("y", g + school, observed=Y, variance=pm.InverseGamma.dist(4, 3))
        for step in (None, bnp.paper_steps(model)):
            ours = sample(model, step=step)["posterior"]
            assert_agree({rv.name: ours[rv.name] for rv in model.free_RVs}, nuts)


def test_a_users_terms_and_potential_beside_ours_give_the_closed_form():
    knots, offset = np.array([-0.5, 0.5]), np.log(DATA["time"].to_numpy())
    with pm.Model() as model:
        level, slope = pm.Normal("level", 0, 1), pm.Normal("slope", 0, 1)
        g = bnp.free_knot_spline(
            "g",
            X[:, 0],
            knots=knots,
            degree=1,
            inclusion=1,
            slab=0.5,
            polynomial=pm.Normal.dist(0, 1),
        )
        school = bnp.normal_effects("school", SCHOOL, sd=0.5)
        pm.Potential("pull", -3 * (slope - 1) ** 2 / 2)
        bnp.normal("y", level + slope * X[:, 1] + g + school + offset, observed=Y, variance=0.8)
    posterior = sample(model)["posterior"]
    names = ["level", "slope", "g_polynomial", "g_coefficients", "school_effect"]
    draws = np.concatenate([np.atleast_3d(posterior[name]) for name in names], axis=-1)

    u, ones = (X[:, 0] - X[:, 0].mean()) / X[:, 0].std(), np.ones(len(Y))
    design = np.column_stack([ones, X[:, 1], ones, u, abs(u[:, None] - knots), np.eye(5)[SCHOOL]])
    covariance = np.linalg.inv(design.T @ design / 0.8 + np.diag([1, 1 + 3, 1, 1, *[4] * 7]))
    mean = covariance @ (design.T @ (Y - offset) / 0.8 + 3 * np.eye(11)[1])
    assert_moments(draws, mean, covariance.diagonal())


def test_newton_t_on_a_users_model_gives_the_closed_form():
    """Ten values make two blocks, and the rates are skewed, so the reverse density matters."""
    counts, shape, rate = np.array([0, 1, 2, 3, 5, 9, 30]), 2.0, 0.5
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rates", shape, rate, shape=7), observed=counts)
        pm.Normal("y", X @ pm.Normal("beta", 0, 2, shape=3), 1, observed=Y)
    posterior = sample(model, step=bnp.NewtonT(model=model))["posterior"]
    shape, rate = shape + counts, rate + 1
    assert_moments(posterior["rates"].values, shape / rate, shape / rate**2)
    covariance = np.linalg.inv(X.T @ X + np.eye(3) / 4)
    assert_moments(posterior["beta"].values, covariance @ X.T @ Y, covariance.diagonal())
