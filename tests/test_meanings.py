"""Inputs are read as they were meant, and each reported number is what its name says."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from fits import index_fit, index_model, pupils, sample
from hypothesis import example, given, settings
from hypothesis import strategies as st

import bnpreg as bnp
from bnpreg.dependence import _stratified
from bnpreg.models.data.table import read_table

pytestmark = pytest.mark.usefixtures("interpreted")
quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def assert_covers(draws, truth):
    draws = draws.stack(sample=("chain", "draw"))
    assert (abs(draws.median("sample") - truth) < 3 * draws.std("sample")).all()
    assert (abs(draws.median("sample") - truth) < 0.25 * abs(truth)).all()


def test_group_sd_is_that_between_groups():
    table, school = pupils(800), np.arange(800) % 80
    table = table.assign(school=school, y=table["a"] + 1.3 * (-1) ** school + table["b"])
    model = bnp.single_index(table, "y", "a", group="school", knots=3, noise="normal", effects="dp")
    idata = sample(model)
    assert_covers(idata["posterior"]["group_sd"], 1.3)
    summary = bnp.dp_summary(model, idata).loc["school effects", "mean"]
    assert summary["sd"] == pytest.approx(idata["posterior"]["group_sd"].mean())
    assert summary["base_sd"] > 1.2 * summary["sd"]


def test_group_sd_is_small_where_groups_are_alike_and_the_signal_is_strong():
    table = pupils(400).assign(
        school=np.arange(400) % 20, y=lambda rows: 20 * rows["a"] + rows["b"]
    )
    model = bnp.single_index(table, "y", "a", group="school", knots=3, noise="normal")
    assert sample(model)["posterior"]["group_sd"].mean() < 1 / np.sqrt(20)  # a group's own error


@pytest.mark.parametrize("size", [1e-4, 1])
def test_y_variance_is_the_residual_covariance_under_dp_noise(size):
    rng, table, covariance = np.random.default_rng(0), pupils(600), np.array([[1, 1.2], [1.2, 4]])
    errors = rng.multivariate_normal([0, 0], size * covariance, 600) * rng.choice([1, 3], (600, 1))
    table[["y", "z"]] = errors + table[["a", "a"]].to_numpy()
    model = bnp.surface(table, ["y", "z"], "a", surface_knots=0, noise="dp")
    assert_covers(sample(model)["posterior"]["y_variance"], np.cov(errors.T))


@pytest.mark.parametrize("labels", [[1, 2, 5], [-1, 0.5, 10], [3, 8]])
def test_numeric_ordinal_labels_keep_their_values(labels):
    table = pupils()
    table["y"] = pd.qcut(table["y"], len(labels), labels)
    model = index_model(table, outcome="ordinal")
    draws = bnp.predict(model, sample(model, 20), table, random_seed=0)
    assert set(np.unique(draws["predicted"])) == set(labels)
    np.testing.assert_allclose(draws["expected"], draws["probability"].values @ labels)
    assert draws["expected"].mean() == pytest.approx(np.mean(labels), abs=0.1 * np.ptp(labels))


@pytest.mark.parametrize(
    ("absent", "event"),
    [
        ("no", "Yes"),
        ("N", "y"),
        ("false", "TRUE"),
        ("not cured", "cured"),
        ("alive", "Dead"),
        ("not_cured", "cured"),
        ("NoDisease", "Disease"),
        ("noncancer", "cancer"),
        ("acute", "normal"),
        ("ACUTE", "NORMAL"),
    ],
)
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_the_event_does_not_depend_on_case_and_is_no_negation(absent, event, dtype):
    table = pupils(20).assign(y=[absent, event] * 10).astype({"y": dtype})
    assert read_table(table, "y", "a", outcome="binary")[0].levels == (absent, event)
    table["y"] = pd.Categorical(["Yes", "No"] * 10, ["Yes", "No"])
    assert read_table(table, "y", "a", outcome="binary")[0].levels == ("No", "Yes")
    table["y"] = pd.Categorical([absent, event] * 10, [event, absent], ordered=True)
    assert read_table(table, "y", "a", outcome="binary")[0].levels == (event, absent)


def test_a_two_valued_covariate_gets_its_contrast_and_the_event_is_named():
    table = pupils().assign(b=[2, 5] * 60, y=lambda rows: np.where(rows["y"] > 50, "up", "down"))
    model = index_model(table, outcome="binary")
    idata = sample(model, 20)
    [effect] = bnp.marginal_effects(model, idata, "b").to_dict("records")
    low, high = (bnp.predict(model, idata, table.assign(b=b))["expected"].mean() for b in (2, 5))
    assert effect["mean"] == pytest.approx(high - low)
    assert (effect["contrast"], effect["event"]) == ("5 - 2", "up")


@quick
@given(st.floats(0.1, 4), st.integers(0, 2**32))
def test_a_few_rows_average_as_all_do_however_skewed(sd, seed):
    scores = np.random.default_rng(seed).lognormal(0, sd, 5_000)
    rows, shares = _stratified(scores, 200, np.ones(len(scores)))
    assert len(rows) <= 200 and shares.sum() == pytest.approx(1)
    assert scores[rows] @ shares == pytest.approx(scores.mean(), rel=0.02)


@quick
@given(st.floats(30.01, 59.99), st.sampled_from(["float16", "float32", "Float32"]), st.booleans())
@example(32.984375, "float16", False)
def test_a_short_float_at_a_limit_is_censored(limit, dtype, widened):
    table = pupils().assign(y=lambda rows: (rows["y"] + 10).clip(upper=limit).astype(dtype))
    table = table.astype({"y": float}) if widened else table
    table.loc["pupil 0", "y"] = table["y"].dtype.type(20.5)
    schema, clean = read_table(table, "y", "a", censored=(None, limit), far_values="keep")
    assert ((clean["y"] == limit) == (table["y"] == table["y"].max())).all()
    assert (schema.clean(table)["y"] == clean["y"]).all()


def test_whole_numbers_beyond_a_limit_are_not_taken_for_a_short_float():
    table = pupils().assign(y=lambda rows: np.resize([20.0, 33.0], len(rows)))
    with pytest.raises(ValueError, match="above the upper censoring limit"):
        read_table(table, "y", "a", censored=(None, 32.99), far_values="keep")


def test_a_limit_that_a_file_has_rounded_is_censored():
    y = np.minimum(np.log(pupils()["y"]), np.log(55))
    table = pupils().assign(y=[float(f"{value:.6g}") for value in y])
    clean = read_table(table, "y", "a", censored=(None, np.log(55)))[1]
    assert ((clean["y"] == np.log(55)) == (y == np.log(55))).all()


@pytest.mark.parametrize("wrap", [np.asarray, lambda y: pm.Data("seen", y)])
def test_the_blocks_censor_a_short_float_too(wrap):
    with pm.Model() as model:
        bnp.normal("y", 2.3, observed=wrap(np.float32([1, 2, 2.3])), variance=1, censored=(0, 2.3))
    assert model.logp(sum=False)[0].eval()[-1] == pytest.approx(np.log(0.5), abs=1e-6)


@pytest.mark.parametrize(
    "use",
    [
        lambda v: bnp.free_knot_spline("g", v),
        lambda v: bnp.free_knot_spline("g", v.data, knots=v),
        lambda v: bnp.thin_plate("f", v[:, None]),
        lambda v: bnp.variance_function("v", v),
        lambda v: bnp.dp_effects("school", v.astype(int)),
        lambda v: bnp.normal("y", 0, observed=v),
        lambda v: index_fit()[0].set_data("y_observed", v),
        lambda v: bnp.single_index({"a": v, "y": v.data}, "y", "a"),
    ],
)
def test_a_masked_value_is_never_read(use):
    with pm.Model(), pytest.raises(ValueError, match=r"1 masked values|missing values in 'a': 1"):
        use(np.ma.masked_equal(np.arange(1.0, 21), 5))


def test_set_data_takes_the_datas_units():
    table = pupils().assign(a=lambda rows: 500 + 100 * rows["a"])
    model = bnp.single_index(table, "y", ["a", "b", "school"], knots=5, noise="normal")
    idata, new = sample(model, 20), table.head(3)
    idata["posterior"]["y_variance"].values[:] = 1e-20
    expected = bnp.predict(model, idata, new)["expected"]
    for values in (new[["school", "b", "a"]], model.spec.schema.matrix(model.table.head(3))):
        pm.set_data({"x": values}, model=model)
        draws = pm.sample_posterior_predictive(idata, model, predictions=True, progressbar=False)
        np.testing.assert_allclose(draws["predictions"]["y"], expected)


def test_dropped_rows_are_counted():
    table = pupils().assign(a=lambda rows: rows["a"].mask(np.arange(120) < 7))
    with pytest.warns(UserWarning, match=r"Dropped 7 of 120 rows, with missing values in 'a': 7\."):
        index_model(table, missing="drop")
