"""Transforms of the outcome, and the noise that the builders choose, against known truths."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special

import bnpreg as bnp
from bnpreg.models.families.student import log_variances
from bnpreg.models.families.transformed import WarpedRV
from bnpreg.models.families.warps import nodes_of, spikes, warp_of

pytestmark = [
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings("ignore::bnpreg.ConvergenceWarning"),
]

ROWS, X = 600, ["a", "b", "c"]
rng = np.random.default_rng(0)
DATA = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=X)
u, e = (DATA["a"] + 0.5 * DATA["b"]).to_numpy() / 1.25**0.5, rng.normal(size=ROWS)
link = np.sin(1.5 * u) + u
BRACKETS = np.array([0, 1, 6, 15, 25, 35, 45, 55, 65, 75, 90, 110, 130, 150]) / 100
SHARES = np.array([1, 1, 2, 6, 24, 10, 8, 8, 8, 8, 10, 7, 3, 4]) / 100
# Each outcome, and its true mean.
OUTCOMES = {
    "symmetric": (link + 0.3 * rng.standard_t(4, ROWS), link),
    "log-normal": (np.exp(10 + 0.5 * u + 0.8 * e), np.exp(10.32 + 0.5 * u)),
    "additive skew": (3 * link + rng.exponential(size=ROWS), 3 * link + 1),
    "floor": (np.maximum(u + e, 0), u * special.ndtr(u) + np.exp(-u * u / 2) / (2 * np.pi) ** 0.5),
    "zeros": ((5 + link + 0.3 * e) * (rng.random(ROWS) > 0.25), 0.75 * (5 + link)),
    "heaped": (np.select([u + e < 1.2, np.abs(u + e - 1.8) < 0.3], [0, 1.8], u + e), None),
    "counts": (rng.poisson(rng.gamma(1.2, 6 * np.exp(0.2 * u))), 7.2 * np.exp(0.2 * u)),
    "coarse": (np.round(u + e).clip(-2, 2), None),
    "share": (special.expit(u + e), None),
    "inner spike": (np.where(np.abs(u + e) < 0.4, 0, u + e), None),
    "one-sided": (link + 0.3 * (e - 1.5) * (3 / rng.chisquare(3, ROWS)) ** 0.5, link - 0.622),
    "brackets": (
        BRACKETS[np.searchsorted(np.cumsum(SHARES), special.ndtr(0.5 * u + 0.87 * e))],
        None,
    ),
    "few counts": (np.exp(2 + 0.5 * u - 0.2 * rng.exponential(size=ROWS) ** 1.5).astype(int), None),
}


def build(outcome, builder=bnp.regression, /, x=X, **options):
    return builder(DATA.assign(y=OUTCOMES[outcome][0]), "y", x, **options)


def fit(model, draws=100):
    quiet = {"quiet": True, "compute_convergence_checks": False, "bnpreg": {"sweeps": 1}}
    return pm.sample(draws, tune=80, model=model, chains=1, random_seed=0, **quiet)


def test_an_outcome_that_the_covariates_fix_keeps_its_means():
    exact = DATA[:60].assign(y=lambda rows: 70 + 4 * rows["a"] - 9 * rows["b"])
    model = bnp.regression(exact, "y", X)
    idata = fit(model, 150)
    assert not idata.sample_stats["breakdown"].any()
    assert idata.posterior["y_scale"].min() > 1e-11 * exact["y"].var()
    means = bnp.predict_summary(model, idata, exact, draws=20)["expected_mean"]
    np.testing.assert_allclose(means, exact["y"], atol=0.01 * exact["y"].std())


@pytest.mark.parametrize(
    ("builder", "outcome", "options", "taken"),
    [
        (bnp.regression, "symmetric", {}, ("learn", "student", True)),
        (bnp.regression, "symmetric", {"transform": None}, (None, "student", True)),
        (bnp.regression, "symmetric", {"heteroscedastic": False}, ("learn", "student", False)),
        (bnp.regression, "log-normal", {"transform": None}, (None, "normal", True)),
        (bnp.regression, "log-normal", {"x": ["a", bnp.Linear("b")]}, (None, "normal", False)),
        (bnp.regression, "coarse", {}, (None, "normal", False)),
        (bnp.regression, "zeros", {}, ("learn", "dp_skew", False)),
        (bnp.regression, "heaped", {}, ("learn", "normal", False)),
        (bnp.regression, "log-normal", {"transform": "log"}, ("log", "normal", True)),
        (bnp.surface, "counts", {"outcome": "count"}, (None, "dp_skew", False)),
        (bnp.regression, "brackets", {}, ("learn", "normal", True)),
        (bnp.surface, "log-normal", {}, (None, "normal", False)),
        (bnp.single_index, "symmetric", {}, (None, "dp", False)),
        (bnp.single_index, "log-normal", {}, ("learn", "student", False)),
        (bnp.single_index, "log-normal", {"noise": "dp"}, (None, "dp", False)),
        (bnp.single_index, "log-normal", {"priors": {"y_shape": 3}}, (None, "dp", False)),
        (bnp.single_index, "log-normal", {"x": ["a", bnp.Linear("b")]}, (None, "dp_skew", False)),
        (bnp.single_index, "additive skew", {}, (None, "dp_skew", False)),
        (bnp.single_index, "floor", {}, ("learn", "student", False)),
    ],
)
def test_the_defaults_follow_the_outcome_and_yield_to_the_user(builder, outcome, options, taken):
    spec = build(outcome, builder, **options).spec
    varying = bool(spec.terms["log_variance"])
    assert (spec.options["transform"], spec.options["noise"], varying) == taken


@pytest.mark.filterwarnings("error::bnpreg.MisfitWarning")
@pytest.mark.parametrize(
    ("builder", "outcome"),
    [
        (bnp.regression, "log-normal"),
        pytest.param(bnp.regression, "floor", marks=pytest.mark.long),
        pytest.param(bnp.regression, "zeros", marks=pytest.mark.long),
        (bnp.single_index, "log-normal"),
        (bnp.single_index, "additive skew"),
    ],
)
def test_under_defaults_expected_is_the_mean(builder, outcome):
    (y, truth), idata = OUTCOMES[outcome], fit(model := build(outcome, builder))
    summary = bnp.predict_summary(model, idata, DATA, random_seed=0)
    assert summary["expected_mean"].mean() == pytest.approx(y.mean(), abs=3 * y.std() / ROWS**0.5)
    covered = (summary["expected_lower"] <= truth) & (truth <= summary["expected_upper"])
    assert covered.mean() > 0.65
    bnp.diagnose(model, idata)


@pytest.mark.parametrize(("priors", "right"), [({}, True), ({"y_skew": 0}, False)])
def test_a_t_needs_its_skew_for_the_mean_of_one_sided_outliers(priors, right):
    options = {"noise": "student", "transform": None, "priors": priors}
    idata = fit(model := build("one-sided", bnp.single_index, **options))
    y, truth = OUTCOMES["one-sided"]
    miss = bnp.predict(model, idata, DATA)["expected"].mean() - truth.mean()
    assert (abs(miss) < 3 * (y - truth).std() / ROWS**0.5) == right


@pytest.mark.parametrize(
    ("builder", "outcome", "options"),
    [(bnp.regression, "brackets", {}), (bnp.single_index, "few counts", {"outcome": "count"})],
)
def test_heaps_and_counts_keep_their_mean(builder, outcome, options):
    y, idata = OUTCOMES[outcome][0], fit(model := build(outcome, builder, **options))
    assert model.spec.options["noise"] not in ("student", "dp")
    expected = bnp.predict(model, idata, DATA)["expected"].mean().item()
    assert expected == pytest.approx(y.mean(), abs=3 * y.std() / ROWS**0.5)


def test_a_t_has_at_least_one_degree_of_freedom():
    assert np.array_equal(log_variances(0.2)[0], log_variances(1.0)[0])
    with pytest.raises(ValueError, match="y_df must be at least 1"):
        build("symmetric", priors={"y_df": 0.5})


def test_diagnose_warns_when_the_means_miss():
    model = build("log-normal", bnp.single_index, noise="dp")
    with pytest.warns(bnp.MisfitWarning, match="fitted means of 'y'"):
        bnp.diagnose(model, fit(model, 30))


@pytest.mark.parametrize(
    ("outcome", "options", "point"),
    [
        ("log-normal", {"transform": "log", "noise": "student"}, None),
        ("share", {"transform": "logit", "noise": "normal"}, None),
        ("floor", {"transform": "learn", "noise": "student"}, 0.0),
        ("inner spike", {"transform": "learn", "noise": "normal"}, 0.0),
    ],
)
def test_the_density_sums_to_one_and_agrees_with_the_mean_and_the_draws(outcome, options, point):
    model, y = build(outcome, x=[bnp.Linear("a")], **options), OUTCOMES[outcome][0]
    idata = fit(model, 1)
    grid = {"log": np.geomspace(1, 1e8, 4_000), "logit": special.expit(np.linspace(-12, 12, 4_000))}
    grid = grid.get(options["transform"], np.linspace(-9 * (y.min() < 0) + 1e-9, 12, 4_000))
    rows = pd.DataFrame({"a": 0.5, "y": np.append(grid, point or y.min() * (point is None))})
    found = bnp.predict(model, idata, rows, random_seed=0).squeeze()
    density, [mass] = np.split(np.exp(found["log_density"].values), [-1])
    mass, draws = mass * (point is not None), found["predicted"].values
    assert integrate.trapezoid(density, grid) + mass == pytest.approx(1, abs=3e-3)
    expected = found["expected"].values[0]
    assert integrate.trapezoid(grid * density, grid) == pytest.approx(expected, rel=0.01)
    assert draws.mean() == pytest.approx(expected, abs=4 * draws.std() / len(draws) ** 0.5)
    assert (draws == point).mean() == pytest.approx(mass, abs=2 / len(draws) ** 0.5)
    assert draws.min() >= 0 or y.min() < 0


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(12, 400), st.integers(0, 3), st.floats(0, 0.6))
def test_a_learned_transform_rises_whatever_the_ties(seed, rows, digits, zeros):
    rng = np.random.default_rng(seed)
    y = np.round(10 * rng.standard_t(2, rows), digits) * (rng.random(rows) > zeros)
    warp = warp_of(y, nodes_of(y, np.setdiff1d(spikes(y), [y.min(), y.max()])))
    heights = warp.heights(rng.normal(size=warp.basis.shape[1]), np)
    limits = np.concatenate([[-np.inf, np.inf], warp.nodes, heights])
    h, jump, log_slope = WarpedRV.forward(np.unique(y), limits, np)
    assert (h[1:] > (h + jump)[:-1]).all()
    assert np.isfinite(log_slope).all()


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        ("floor", {"transform": "log"}, "Column 'y' has .* needs values above 0.*learn"),
        ("log-normal", {"transform": "logit"}, "above 0 and below 1"),
        ("share", {"transform": "sqrt"}, "transform='sqrt' is unknown"),
        ("coarse", {"transform": "learn", "outcome": "ordinal"}, "one continuous response"),
    ],
)
def test_a_transform_that_does_not_suit_is_refused(outcome, options, message):
    with pytest.raises(ValueError, match=message):
        build(outcome, **options)


def test_every_fold_has_the_whole_tables_spikes():
    """Alone, the first has too few zeros for a spike, and the second has no value below them."""
    y = np.concatenate([[-0.5], np.zeros(62), np.exp(e[63:])])
    model = bnp.regression(DATA.assign(y=y), "y", X, noise="normal")
    for rows in slice(30, None), slice(1, None):
        fold = model.spec.refit(model.table.iloc[rows])
        scores = fold.compile_logp(fold["y"], sum=False)(fold.initial_point())
        nodes = fold.spec.constants["y_warp_nodes"]
        assert np.isfinite(scores).all()
        assert nodes[:3].tolist() == [-0.5, 0, 0]


def test_a_score_beyond_a_floor_is_explained():
    model = build("floor", x=[bnp.Linear("a")], transform="learn")
    with pytest.warns(UserWarning, match="1 rows .* such as -0.01 in y"):
        assert bnp.lpds(model, fit(model, 2), {"a": [0.0], "y": [-0.01]}) == -np.inf
