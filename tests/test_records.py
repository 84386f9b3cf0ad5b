"""Times, limits by row, zeros, trials and weights, against closed forms and known truths."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from arviz_stats.base import array_stats
from fits import from_prior
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import Z
from record_models import CASES, curved, linear, rows
from scipy import integrate, special, stats

import bnpreg as bnp
from bnpreg.custom_steps.kernels.families import measure
from bnpreg.custom_steps.kernels.layers import Mixed, log_rising
from bnpreg.models.families.links import likelihoods
from bnpreg.plots.survival import kaplan_meier

pytestmark = [pytest.mark.usefixtures("interpreted"), pytest.mark.filterwarnings("ignore:Pareto")]

ROWS, AB = 300, [bnp.Linear("a", "b")]
SURVIVAL = {"outcome": "survival", "event": "died"}


def patients(seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.standard_normal((3, ROWS))
    y = 1 + 0.5 * a - 0.3 * b + 0.7 * noise
    end = rng.uniform(1, 10, ROWS)
    columns = {"a": a, "b": b, "y": y, "time": np.minimum(np.exp(y), end), "died": np.exp(y) < end}
    return pd.DataFrame(
        columns | {"w": rng.integers(4, size=ROWS), "count": rng.poisson(np.exp(y))}
    )


def fit(model, draws=400, **options):
    quiet = {"quiet": True, "compute_convergence_checks": False, "random_seed": 0}
    return pm.sample(draws, tune=150, model=model, chains=1, **quiet, **options)


def assert_same_posterior(one, other, names):
    """In mean and in spread, to within both chains' Monte Carlo error."""
    for name in names:
        both = [
            own.posterior[name].values.reshape(1, own.posterior.sizes["draw"], -1).T
            for own in (one, other)
        ]
        both = [own.transpose(0, 2, 1) for own in both]
        centre = both[0].mean((1, 2), keepdims=True)
        for first, second in (both, [np.abs(own - centre) for own in both]):
            errors = [array_stats.mcse(own) for own in (first, second)]
            assert np.all(
                np.abs(first.mean((1, 2)) - second.mean((1, 2))) < Z * np.hypot(*errors)
            ), name


@pytest.mark.parametrize("by_variance", [False, True])
def test_the_summed_kernel_is_the_dense_mixture(by_variance):
    rng = np.random.default_rng(0)
    lower, mean, log_variance = rng.normal(size=(3, 30))
    upper, entry = lower + np.resize([0, 0.7, 1e200], 30), lower - rng.exponential(size=30)
    weights, locations, sds = np.array([[0.7, 0.3], [0.2, -0.5], [0.8, 2.0]])

    def dense(mean, log_variance):
        sd = np.exp(log_variance / 2)[:, None] / 1.3
        law = stats.norm(mean[:, None] + sd * locations, sd * sds)
        mass = (law.sf(lower[:, None]) - law.sf(upper[:, None])) @ weights
        own = np.where(lower < upper, mass, law.pdf(lower[:, None]) @ weights)
        return np.log(own / (law.sf(entry[:, None]) @ weights))

    atoms, (logs, slopes) = np.array([np.log(weights), locations, 1 / sds]), np.zeros((2, 30))
    given = mean, log_variance, 12.0, np.array([1.3]), atoms, np.zeros((3, 30)), by_variance
    measure(Mixed(lower, upper, entry, *given), log_variance if by_variance else mean, logs, slopes)
    np.testing.assert_allclose(logs, dense(mean, log_variance), atol=1e-9)
    step = 1e-6 * np.eye(2)[int(by_variance)]
    rise = dense(mean + step[0], log_variance + step[1]) - dense(
        mean - step[0], log_variance - step[1]
    )
    np.testing.assert_allclose(slopes, rise / 2e-6, atol=1e-6)


@settings(derandomize=True, deadline=None)
@given(st.floats(-20, 14), st.integers(0, 10_000))
def test_a_rising_factorial_and_its_slope(log_x, count):
    x = np.exp(log_x)
    value, slope = log_rising(x, float(count))
    assert value == pytest.approx(np.log(x + np.arange(count)).sum(), abs=1e-6)
    assert slope == pytest.approx((1 / (x + np.arange(count))).sum(), abs=1e-6, rel=1e-6)


def test_a_survival_time_is_log_normal_in_every_quantity():
    data = patients()[:20].assign(entered=lambda own: own["time"] / 3)
    model = bnp.regression(data, "time", AB, entry="entered", horizon=6, noise="normal", **SURVIVAL)
    idata = fit(model, 1)
    draw = idata.posterior.isel(chain=0, draw=0)
    x = data[["a", "b"]].to_numpy()
    mean = draw["intercept"].item() + (x - x.mean(0)) @ draw["linear_coefficients"].values
    law = stats.lognorm(draw["y_variance"].item() ** 0.5, scale=np.exp(mean))
    logs = np.where(data["died"], law.logpdf(data["time"]), law.logsf(data["time"]))
    assert bnp.lpds(model, idata, data) == pytest.approx(np.sum(logs - law.logsf(data["entered"])))
    found = bnp.predict_summary(model, idata, data[["a", "b"]], above=[0, 2], quantiles=0.1)
    np.testing.assert_allclose(found["expected_mean"], integrate.quad_vec(law.sf, 0, 6)[0], 1e-6)
    np.testing.assert_allclose(found[["above[0]", "above[2]"]].T, law.sf([[0], [2]]), atol=1e-9)
    np.testing.assert_allclose(law.cdf(found["quantile[0.1]"]), 0.1, atol=1e-3)


@pytest.mark.parametrize(
    "name", ["hurdle", "inflated-count", "inflated-linear", "binomial", "limits-dp"]
)
def test_means_chances_and_quantiles_are_those_of_the_draws(name):
    model = CASES[name]()
    idata = from_prior(model, 2).isel(draw=np.arange(600) % 2)
    data = model.table[:4]
    y = bnp.predict(model, idata, data, random_seed=0)["predicted"].values[0]
    found = bnp.predict_summary(model, idata.isel(draw=[0, 1]), data, above=0.5, quantiles=0.8)
    assert np.all(np.abs(y.mean(0) - found["expected_mean"]) <= Z * y.std(0) / 600**0.5 + 0.01)
    error, quantile = Z * 0.5 / 600**0.5, found["quantile[0.8]"].to_numpy()
    np.testing.assert_allclose((y > 0.5).mean(0), found["above[0.5]"], atol=error)
    assert np.all((y <= quantile).mean(0) > 0.8 - error)
    assert np.all((y < quantile - 1e-3).mean(0) < 0.8 + error)


@pytest.mark.parametrize(
    ("y", "options", "scale"),
    [
        ("y", {}, "y_variance"),
        ("y", {"noise": "student"}, "y_scale"),
        ("time", SURVIVAL | {"noise": "normal"}, "y_variance"),
        ("count", {"outcome": "negative_binomial", "zeros": []}, "y_dispersion"),
    ],
)
def test_whole_weights_give_the_posterior_of_repeated_rows(y, options, scale):
    data = patients()
    repeated = data.loc[data.index.repeat(data["w"])]
    models = (
        bnp.regression(data, y, AB, weights="w", **options),
        bnp.regression(repeated, y, AB, **options),
    )
    fits = [*map(fit, models)]
    assert_same_posterior(*fits, ["linear_coefficients", scale])
    assert bnp.lpds(models[0], fits[0], data) == pytest.approx(
        bnp.lpds(models[0], fits[0], repeated.assign(w=1))
    )
    one, other = map(bnp.loo, models, fits)
    np.testing.assert_allclose([one.elpd, one.se], [other.elpd, other.se], atol=1.5)


@pytest.mark.long
@pytest.mark.parametrize(
    ("build", "names"),
    [
        (
            lambda **o: linear("continuous", 30, variance="c", **o),
            ["y_variance", "log_variance_sd"],
        ),
        (lambda **o: linear("ordinal", 30, outcome="ordinal", **o), ["y_variance", "y_gaps"]),
        (
            lambda **o: curved("cost", 30, noise="student", zeros=[], **o),
            ["y_df", "zeros_intercept"],
        ),
        (
            lambda **o: linear("count", 30, outcome="binomial", trials="trials", zeros=[], **o),
            ["y_dispersion"],
        ),
    ],
)
def test_fractional_weights_agree_with_nuts(build, names):
    model = build(weights="time")
    assert set(bnp.explain_steps(model)["step"]) == {"CollapsedGibbs"}
    nuts = pm.NUTS(model.value_vars, model=model, compile_kwargs={"mode": "NUMBA"})
    fits = fit(model, 4_000), fit(model, 4_000, step=nuts)
    assert_same_posterior(*fits, ["intercept", "linear_coefficients", *names])


def test_a_survey_has_weighted_averages_and_the_jackknife_s_errors():
    data = patients().assign(
        w=lambda own: np.exp(own["a"] / 2), y=lambda own: own["y"] * (1 + (own["b"] > 0))
    )
    model = bnp.regression(data, "y", AB, sampling_weights="w")
    idata = fit(model, 2_000)
    X, y, w = np.column_stack([np.ones(ROWS), data[["a", "b"]]]), data["y"].values, data["w"].values
    each = [np.linalg.solve(X.T * own @ X, X.T @ (own * y)) for own in w * (1 - np.eye(ROWS))]
    found = bnp.summary(model, idata).coefficients
    np.testing.assert_allclose(found["sd"], np.std(each, 0) * ROWS**0.5, rtol=0.12)
    np.testing.assert_allclose(found["mean"], np.mean(each, 0), atol=0.02)
    curve = bnp.partial_dependence(model, idata, "b", points=2, rows=50)
    level = np.average(X[:, :2], 0, w) @ found["mean"][:2]
    np.testing.assert_allclose(
        curve["mean"], level + curve["value"].astype(float) * found["mean"]["b"], atol=0.03
    )


def test_a_hurdle_recovers_both_parts_and_survives_a_file(tmp_path):
    data, rng = patients(), np.random.default_rng(1)
    data["cost"] = np.exp(data["y"]) * (rng.random(ROWS) > special.expit(data["a"] - 1))
    model = bnp.regression(data, "cost", AB, zeros=True)
    bnp.save(tmp_path / "fit.nc", model, idata := fit(model))
    found = bnp.summary(*bnp.load(tmp_path / "fit.nc")).coefficients
    assert list(found.index[3:]) == ["zeros: intercept", "zeros: a", "zeros: b"]
    assert np.all(np.abs(found["mean"] - [1, 0.5, -0.3, -1, 1, 0]) < 3 * found["sd"])
    assert found.equals(bnp.summary(model, idata).coefficients)


def test_the_blocks_take_the_fast_steps():
    data = patients()
    with pm.Model() as model:
        mean = bnp.linear("x", data[["a", "b"]]) + bnp.free_knot_spline("f", data["y"], knots=3)
        odds = bnp.linear("odds", data["a"])
        bnp.likelihood(
            "n",
            pm.Poisson.dist(pt.exp(mean)),
            observed=data["count"],
            zeros=odds,
            weights=data["w"],
        )
        late = bnp.linear("late", data["a"])
        bnp.student("t", late, observed=data["time"], outcome="survival", event=data["died"])
    assert set(bnp.explain_steps(model)["step"]) == {"CollapsedGibbs"}


def test_kaplan_meier_counts_a_row_from_its_entry():
    time, event, entry = np.array([[1, 2, 3, 4, 4], [1, 0, 1, 1, 0], [0, 0, 0, 1, 3.5]])
    times, survival = kaplan_meier(time, event, entry, np.array([1, 1, 2, 1, 1.0]))
    np.testing.assert_allclose([times, survival], [[1, 2, 3, 4], [3 / 4, 3 / 4, 1 / 4, 1 / 8]])


def test_the_survival_plot_follows_kaplan_meier():
    data = patients().assign(arm=lambda own: np.where(own["a"] > 0, "$x^", "y"))
    model = bnp.regression(data, "time", [*AB, bnp.Linear("arm")], **SURVIVAL)
    lines = bnp.plot_survival(model, fit(model, 20), by="arm").lines
    for curve, steps in (lines[:2], lines[2:]):
        np.testing.assert_allclose(
            np.interp(3, *curve.get_data()), np.interp(3, *steps.get_data()), atol=0.1
        )


@pytest.mark.parametrize(
    "codes", [(0, 1), (0.0, 1.0), ("Alive", " dead "), ("NO", "yes"), ("censored", "event")]
)
def test_events_are_read_however_they_are_coded(codes):
    data = patients()
    model = bnp.regression(
        data.assign(died=np.array(codes)[data["died"] * 1]), "time", AB, **SURVIVAL
    )
    np.testing.assert_array_equal(model["row_event"].get_value(), data["died"])


def _one(column, value):
    return {column: lambda own: own[column].mask(own.index == 3, value)}


TRIALS = {"outcome": "binomial", "trials": "trials"}
TIMES = SURVIVAL | {"entry": "entered"}


@pytest.mark.parametrize(
    ("y", "options", "changes", "message"),
    [
        ("duration", TIMES, _one("duration", 0), "'duration' is zero or negative"),
        ("duration", TIMES, _one("entered", 50), "'entered' is at or above 'duration'"),
        ("duration", TIMES, {"died": False}, "'died' has no events"),
        ("duration", TIMES | {"weights": "w"}, {"died": [1, 0] * 6, "w": [0, 1] * 6}, "no events"),
        ("duration", TIMES, {"died": [1, 2] * 6}, "'died' has the codes 1, 2"),
        ("duration", TIMES, {"died": ["A", "D"] * 6}, "'died' has the codes"),
        ("duration", {"outcome": "survival"}, {}, "needs event="),
        ("duration", {"event": "died"}, {}, 'needs outcome="survival"'),
        ("count", TRIALS, {"trials": 2}, "'count' is above 'trials'"),
        ("count", TRIALS, _one("trials", 7.5), "'trials' is fractional"),
        ("count", {"weights": "time"}, _one("time", -1), "'time' is negative"),
        ("count", {"weights": "time"}, {"time": 0}, "'time' is zero in every row"),
        (
            "count",
            {"sampling_weights": "time", "group": "school"},
            {"time": [1, 2] * 6},
            "'time' is constant within",
        ),
        (None, {"interval": ("lower", "upper")}, _one("lower", 9), "'lower' is above 'upper'"),
        ("continuous", {"censored": ("floor", None)}, _one("floor", 9), "'floor' is above"),
        ("duration", {"zeros": True}, {}, "'duration' has no zeros"),
        ("count", {"missing": "impute"}, {"a": np.nan}, "'a' is missing in every row"),
    ],
)
def test_bad_records_are_refused_by_name(y, options, changes, message):
    with pytest.raises(ValueError, match=message):
        bnp.regression(rows().assign(**changes), y, AB, **options)


def test_rows_of_no_sampling_weight_count_for_nothing_in_a_score():
    model = bnp.regression(data := patients(), "y", AB, sampling_weights="w")
    idata = from_prior(model, 3)
    assert bnp.lpds(model, idata, data) == pytest.approx(
        bnp.lpds(model, idata, data.query("w > 0"))
    )


def test_folds_part_the_copies_of_a_row():
    data, quick = patients()[:40], {"draws": 20, "tune": 20, "chains": 1, "cores": 1, "folds": 2}
    models = (
        bnp.regression(data, "y", AB, weights="w"),
        bnp.regression(data.loc[data.index.repeat(data["w"])], "y", AB),
    )
    one, other = (
        bnp.cross_validate(model, random_seed=0, progressbar=False, **quick) for model in models
    )
    np.testing.assert_allclose(one.pointwise, other.pointwise, atol=1e-6)


@pytest.mark.parametrize(("noise", "fast"), [("normal", True), ("student", False)])
def test_several_responses_take_weights(noise, fast):
    model = bnp.regression(patients(), ["y", "time"], AB, weights="w", noise=noise)
    assert (model["y"] in likelihoods(model)) == fast
    plain = bnp.regression(model.table, ["y", "time"], AB, noise=noise)
    point = model.initial_point()
    [logs], [own] = (m.compile_logp(m["y"], sum=False)(point) for m in (plain, model))
    np.testing.assert_allclose(own, logs * model.table["w"])
