"""Everything after sampling, for models written with blocks and with PyMC's own likelihoods."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from fits import from_prior, sample
from monte_carlo import assert_follows, assert_mean
from scipy import stats
from scipy.special import expit

import bnpreg as bnp
from bnpreg import evaluation, plots

pytestmark = pytest.mark.usefixtures("interpreted")
plt.switch_backend("agg")
RNG, N = np.random.default_rng(0), 30
X, DOSE, CODE = RNG.normal(size=(N, 2)), RNG.gamma(3, size=N), np.arange(N) % 4
Y, SCHOOL = X[:, 0] + RNG.normal(size=N), np.array([*"pqrs"])[CODE]
DATA = {"X": X, "dose": DOSE, "school_group": SCHOOL, "y": Y}
NEW = {"X": X[:3] + 1, "dose": [0.0, 1, 2], "school_group": ["q", "p", "q"]}


def line(data=DATA, sd=1.0):
    with pm.Model(coords={"column": ["a", "b"]}) as model:
        x, dose = pm.Data("X", data["X"], dims=("row", "column")), pm.Data("dose", data["dose"])
        mean = x @ pm.Normal("beta", dims="column") + pm.Normal("effect", 0, sd) * dose
        mean += pm.Normal("level") + bnp.normal_effects("school", data["school_group"], sd=2.0)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=data["y"])
    return model


@cache
def line_fit():
    return (model := line()), from_prior(model, 200)


def line_mean(x, dose, schools):
    p = line_fit()[1]["posterior"].isel(chain=0)
    mean = p["beta"].values @ np.transpose(x) + np.outer(p["effect"], dose)
    return mean + p["level"].values[:, None] + p["school_effect"].sel(school_level=schools).values


def test_predictions_are_the_models_and_leave_its_data_alone(monkeypatch):
    monkeypatch.setattr(evaluation, "CHUNK", 2)
    (model, idata), y = line_fit(), [0.5, -1, 2]
    found = bnp.predict(model, idata, NEW | {"y": y}, random_seed=0).isel(chain=0)
    law = stats.norm(line_mean(*NEW.values()), idata["posterior"]["sigma"].values.T)
    np.testing.assert_allclose(found["expected"], law.mean())
    np.testing.assert_allclose(found["log_density"], law.logpdf(y))
    assert_follows(law.cdf(found["predicted"]).ravel(), "uniform")
    assert bnp.lpds(model, idata, NEW | {"y": y}) == pytest.approx(np.log(law.pdf(y).mean(0)).sum())
    assert "log_density" not in bnp.predict(model, idata, NEW, draws=1)
    np.testing.assert_array_equal(model["X"].get_value(), X)


def test_a_table_gives_a_matrix_by_its_columns_and_keeps_its_index():
    table = pd.DataFrame(NEW["X"], [*"uvw"], ["a", "b"]).assign(dose=NEW["dose"], spare=None)
    table = table.assign(school_group=NEW["school_group"]).iloc[:, ::-1]
    found = bnp.predict_summary(*line_fit(), table)
    np.testing.assert_allclose(found["expected_mean"], line_mean(*NEW.values()).mean(0))
    assert list(found.index) == [*"uvw"] and found["extrapolated"].iloc[0]
    by_name = bnp.predict_summary(*line_fit(), NEW | {"X": table[["b", "a"]]})
    np.testing.assert_allclose(by_name["expected_mean"], found["expected_mean"])


def test_a_new_label_is_a_new_group_in_draws_and_in_the_joint_score():
    (model, idata), new = line_fit(), NEW | {"school_group": ["new", "other", "new"]}
    known = line_mean(NEW["X"], NEW["dose"], ["p"] * 3)
    bare = known - idata["posterior"]["school_effect"].values[0, :, :1]
    effects = bnp.predict(model, idata, new, random_seed=0)["expected"].values[0] - bare
    np.testing.assert_allclose(effects[:, 0], effects[:, 2])
    assert_follows(effects[:, :2].ravel() / 2, "norm")
    assert bnp.predict_summary(model, idata, new, draws=2)["new_group"].all()
    noise = idata["posterior"]["sigma"].values[0, 0] ** 2 * np.eye(3)
    law = stats.multivariate_normal(bare[0], noise + 4 * np.equal.outer([0, 1, 0], [0, 1, 0]))
    found = bnp.lpds(model, idata.isel(draw=[0]), new | {"y": [0, 1, 2]}, joint=True)
    assert found == pytest.approx(law.logpdf([0, 1, 2]), abs=0.01)


def test_effects_and_the_summary_are_the_coefficients():
    model, idata = line_fit()
    p = idata["posterior"].mean(("chain", "draw"))
    slopes = [*p["beta"].values, p["effect"].item()]
    effects = bnp.marginal_effects(model, idata).set_index("covariate")["mean"]
    assert effects.to_dict() == pytest.approx(dict(zip(["a", "b", "dose"], slopes, strict=True)))
    curve = bnp.partial_dependence(model, idata, "b", points=2)
    np.testing.assert_allclose(np.diff(curve["mean"]) / np.ptp(curve["value"]), slopes[1])
    importance = bnp.variable_importance(model, idata).set_index("covariate")["mean"]
    size = abs(idata["posterior"]["effect"].values).mean() * DOSE.std()
    assert importance["dose"] == pytest.approx(size, rel=0.08)
    found = bnp.summary(model, idata)
    assert list(found.coefficients.index) == ["intercept", "beta[a]", "beta[b]", "effect"]
    np.testing.assert_allclose(found.coefficients["mean"], [p["level"], *slopes])
    assert found.noise.loc["sd", "mean"] == pytest.approx(p["sigma"].item())
    assert found.groups.loc[("school", "sd(intercept)"), "mean"] == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dose": None}, "lacks 'dose'"),
        ({"X": None, "a": [0, 0, 0]}, "lacks 'X', or its columns 'b'"),
        ({"Dose": [0, 0, 0]}, "'Dose', which the model does not know"),
        ({"X": X[0]}, r"'X' has the shape \(2,\), and had \(30, 2\)"),
        ({"dose": [1.0, 2]}, "one number of rows.*'dose': 2"),
        ({"dose": [1, np.nan, np.inf]}, "'dose' has 2 missing or infinite"),
        ({"dose": [*"abc"]}, "'dose' must be an array of numbers"),
        ({"dose": np.ma.masked_equal([1, 2, 3], 2)}, "1 masked"),
        ({"school_group": ["p", None, "q"]}, "missing values in 'school_group'"),
        ({"school_group": ["P", "q", "q"]}, "'P'"),
    ],
)
def test_bad_data_are_named(changes, message):
    data = {name: values for name, values in (NEW | changes).items() if values is not None}
    with pytest.raises(ValueError, match=message):
        bnp.predict(*line_fit(), data)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda: pm.Normal("b") * DOSE, "array of 30 rows that is not in pm.Data"),
        (lambda: pm.Normal("u", shape=N), "'u' has a value for each row"),
        (lambda: pm.Normal("b") * ((d := pm.Data("d", DOSE)) - d.mean()), "on the other rows"),
    ],
)
def test_a_graph_tied_to_its_rows_is_summarised_and_refuses_others(term, message):
    with pm.Model() as model:
        bnp.normal("y", bnp.linear("f", X, labels=["a", "b"]) + term(), observed=Y)
    idata = from_prior(model, 3)
    with pytest.raises(ValueError, match=message):
        bnp.predict(model, idata, {"f_x": X})
    with pytest.raises(ValueError, match=message):
        bnp.marginal_effects(model, idata)
    found = bnp.summary(model, idata).coefficients["mean"]
    assert found["a"] == pytest.approx(idata["posterior"]["f_coefficients"][..., 0].mean())
    totals = bnp.plot_log_likelihood(model, idata).lines[0].get_ydata()
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    np.testing.assert_allclose(totals, idata["log_likelihood"]["y"].values[0].sum(-1))


def test_a_users_own_indexing_takes_only_its_codes_and_integers_stay_whole():
    with pm.Model() as model:
        mean = pm.Normal("a", shape=4)[pm.Data("code", CODE)] * pm.Data("gain", 1.0)
        bnp.normal("y", mean + pm.Normal("b") * pm.Data("age", np.arange(N)), observed=Y)
    p = (idata := from_prior(model, 1))["posterior"].isel(chain=0, draw=0)
    found = bnp.predict(model, idata, {"code": [3], "age": [2], "gain": 5})["expected"]
    assert found.item() == pytest.approx(5 * p["a"][3] + 2 * p["b"])
    effects = bnp.marginal_effects(model, idata)["mean"]
    np.testing.assert_allclose(effects, [*(p["a"].values[1:] - p["a"].values[0]), p["b"]])
    with pytest.raises(ValueError, match=r"index 4 is out of bounds.*blocks of effects"):
        bnp.predict(model, idata, {"code": [0, 4, 1], "age": [2, 2, 2]})
    with pytest.raises(ValueError, match=r"'age' has 2\.5, which its type"):
        bnp.predict(model, idata, {"code": [0], "age": [2.5]})


LIKELIHOODS = {
    "poisson": (lambda m: pm.Poisson("y", pm.math.exp(m), observed=CODE), np.exp),
    "bernoulli": (
        lambda m: pm.Bernoulli("y", logit_p=m, observed=pm.Data("seen", CODE % 2)),
        expit,
    ),
    "gamma": (lambda m: pm.Gamma("y", 3, 3 / pm.math.exp(m), observed=DOSE), np.exp),
    "probit": (lambda m: bnp.normal("y", m, observed=CODE % 2, outcome="binary"), stats.norm.cdf),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_other_likelihoods_have_their_means_and_coefficients(name):
    observe, inverse = LIKELIHOODS[name]
    with pm.Model() as model:
        effects = bnp.normal_effects("g", pm.Data("code", CODE), sd=0.3)
        observe(bnp.linear("f", DOSE, coefficients=pm.Normal.dist(0, 0.2)) + effects)
    p = (idata := from_prior(model, 300))["posterior"].isel(chain=0)
    found = bnp.predict(model, idata, {"f_x": [1.0, 4], "code": [2, 70]}, random_seed=0)
    mean = inverse(p["f_coefficients"][:, 0] * (1 - DOSE.mean()) + p["g_effect"][:, 2])
    np.testing.assert_allclose(found["expected"][0, :, 0], mean)
    assert_mean((found["predicted"] - found["expected"]).values[0], 0)
    slope = bnp.summary(model, idata).coefficients.loc["f", "mean"]
    assert slope == pytest.approx(p["f_coefficients"].mean())


def test_var_name_chooses_a_likelihood_which_may_read_another():
    with pm.Model() as model:
        first = pm.Normal(
            "dose", pm.Normal("a") * pm.Data("x", X[:, 0]), observed=pm.Data("given", DOSE)
        )
        pm.Normal("y", pm.Normal("b") * first, observed=Y)
    p = (idata := from_prior(model, 2))["posterior"]
    with pytest.raises(ValueError, match=r"observes \['dose', 'y'\].*var_name="):
        bnp.predict(model, idata, {"x": [2.0]})
    for name, data, slope in [("dose", "x", "a"), ("y", "given", "b")]:
        found = bnp.predict(model, idata, {data: [2.0]}, var_name=name)["expected"]
        np.testing.assert_allclose(found[..., 0], 2 * p[slope])


@cache
def blocks_fit():
    with pm.Model(coords={"covariate": ["a", "b"], "input": ["c", "d"]}) as model:
        omega = bnp.VonMisesFisher("omega", mu=np.ones(2), dims="covariate")
        mean = bnp.free_knot_spline("g", bnp.index(X, omega), knots=4)
        Z = pm.Data("Z", X[::-1] ** 2, dims=("row", "input"))
        mean += bnp.thin_plate("f", Z, surface_knots=2, additive_knots=1)
        mean += bnp.dp_mixture_effects("school", SCHOOL, slopes=DOSE, labels=["dose"], atoms=3)
        bnp.dp_normal("y", mean, observed=Y, atoms=3)
    return model, from_prior(model, 6)


@pytest.mark.parametrize(
    "name", sorted(set(plots.__all__) - {"plot_lpds", "plot_adaptation", "plot_survival"})
)
def test_every_plot_draws_a_model_of_blocks(name):
    axes = np.ravel(getattr(plots, name)(*blocks_fit()))
    assert all(ax.has_data() and ax.get_xlabel() for ax in axes)
    plt.close("all")


def test_the_link_of_a_hand_written_index_passes_through_the_fit():
    model, idata = blocks_fit()
    assert set(bnp.dp_summary(model, idata).index.levels[0]) == {"noise", "school effects"}
    data = {"omega_x": X, "Z": X[::-1] ** 2, "school_group": SCHOOL, "school_slopes": DOSE}
    ax = bnp.plot_link(model, one := idata.isel(draw=[0]))
    u, shown = ax.collections[1].get_offsets().T
    curve, fitted = np.interp(u, *ax.lines[0].get_data()), bnp.predict(model, one, data)["expected"]
    np.testing.assert_allclose(shown - curve, Y - fitted.values[0, 0], atol=2e-3 * np.ptp(curve))
    plt.close("all")


def test_a_saved_fit_is_rebuilt_by_its_function_and_by_no_other(tmp_path):
    (model, idata), path = line_fit(), tmp_path / "fit.nc"
    bnp.save(path, model, idata)
    for build in (lambda: line(), lambda data: line(data)):
        loaded, trace = bnp.load(path, build=build)
        xr.testing.assert_identical(trace, idata)
        assert bnp.lpds(loaded, trace, DATA) == bnp.lpds(model, idata, DATA)
    with pytest.raises(ValueError, match=r"hand-written.*load\(path, build=function\)"):
        bnp.load(path)
    with pytest.raises(TypeError, match="build must be a function"):
        bnp.load(path, build=model)
    for build, message in [
        (lambda: line(sd=2.0), "density of effect differs"),
        (lambda: line(DATA | {"y": -Y}), "density of y differs"),
        (lambda: blocks_fit()[0], "not make the model.*trace lacks"),
    ]:
        with pytest.raises(ValueError, match=message):
            bnp.load(path, build=build)
    bnp.save(path, *blocks_fit())
    assert bnp.load(path, build=lambda: blocks_fit()[0])[0] is blocks_fit()[0]


def test_a_sum_over_columns_is_sampled_and_reported_as_a_linear_term():
    with pm.Model() as model:
        mean = (pm.Data("X", X) * pm.Normal("b", 0, 100, shape=2)).sum(1)
        effects = bnp.normal_effects("g", CODE, sd=1e-3)
        bnp.normal("y", mean + effects, observed=Y, variance=1e-4)
    found = bnp.summary(model, sample(model, 20)).coefficients["mean"]
    np.testing.assert_allclose(found[["b[0]", "b[1]"]], np.linalg.lstsq(X, Y)[0], atol=0.01)


def test_a_density_that_pymc_derives_reads_the_trace_and_no_fresh_draws():
    with pm.Model() as model:
        mean = pm.Normal("level") + bnp.normal_effects("g", CODE)
        pm.Censored("y", pm.Normal.dist(mean), lower=0, upper=None, observed=Y.clip(0))
    p = (idata := from_prior(model, 1))["posterior"].isel(chain=0, draw=0)
    law = stats.norm(p["level"].item() + p["g_effect"].values[[3, 1]])
    found = bnp.lpds(model, idata, {"g_group": [3, 1], "y": [0, 0.5]})
    assert found == pytest.approx(law.logcdf(0)[0] + law.logpdf(0.5)[1])
    with pytest.raises(ValueError, match="no mean for the distribution of y"):
        bnp.predict(model, idata, {"g_group": [3]})
