"""A long tail is fitted, a code is refused, and rows far from the data stay sane."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from fits import index_fit, pupils, sample
from hypothesis import given, settings
from hypothesis import strategies as st

import bnpreg as bnp
from bnpreg.custom_steps.engine.predictor import Predictor
from bnpreg.custom_steps.kernels import arithmetic
from bnpreg.models.data.far_values import far_value
from bnpreg.models.scaling import compress, decompress
from bnpreg.models.terms import linear
from bnpreg.models.terms.pilot import index_metric, pilot_direction, whitener

BUILDERS = {
    "index": lambda *given, **options: bnp.single_index(*given, noise="normal", **options),
    "surface": lambda *given, **options: bnp.surface(*given, surface_knots=8, **options),
}
each_builder = pytest.mark.parametrize("builder", BUILDERS.values(), ids=BUILDERS)
quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)
LINKS = {"linear": lambda u: u, "levelling": lambda u: 4 * u / (3 + np.abs(u))}


def firms(link, seed, rows=400):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"sales": rng.lognormal(0, 2.5, rows), "age": rng.normal(size=rows)})
    truth = link(table["sales"] + 0.5 * table["age"])
    return table.assign(y=truth + 0.3 * rng.normal(size=rows)), truth


@each_builder
@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_a_long_tailed_covariate_is_fitted(builder, link, interpreted):
    (train, _), (new, truth) = firms(link, 0), firms(link, 1)
    model = builder(train, "y", ["sales", "age"])
    idata = sample(model, 50)
    summary = bnp.predict_summary(model, idata, new, draws=40, random_seed=0)
    assert not idata["sample_stats"]["breakdown"].any()
    errors = (summary["expected_mean"] - truth)[~summary["extrapolated"]]
    assert np.sqrt(np.mean(errors**2)) < 0.15  # half the noise's sd


def test_the_blocks_fit_a_long_tail_too(interpreted):
    train, truth = firms(LINKS["levelling"], 0)
    with pm.Model() as model:
        u = bnp.index(train[["sales", "age"]].to_numpy(), bnp.VonMisesFisher("w", [1, 1]))
        g = pm.Deterministic("fit", bnp.free_knot_spline("g", u))
        bnp.normal("y", g, observed=train["y"].to_numpy())
    fitted = sample(model, 50)["posterior"]["fit"].mean(("chain", "draw"))
    assert np.sqrt(np.mean((fitted.values - truth) ** 2)) < 0.15


def test_knots_are_reported_in_the_units_of_a_long_tailed_covariate(interpreted):
    train, _ = firms(LINKS["linear"], 0)
    priors = {"mean_knot_covariance": 1e-12}
    model = bnp.surface(train, "y", ["sales", "age"], additive_knots=4, priors=priors)
    found = pm.draw(model["additive_locations"], random_seed=0)
    wanted = train[["sales", "age"]].quantile((np.arange(4) + 0.5) / 4).T
    np.testing.assert_allclose(found, wanted, rtol=1e-2, atol=1e-3)


@quick
@given(st.floats(-1e12, 1e12), st.floats(0.1, 10))
def test_compression_is_odd_and_can_be_undone(z, bend):
    w = compress(z, bend, np)
    assert w == -compress(-z, bend, np) and (abs(z) > bend or w == z)
    assert decompress(w, bend, np) == pytest.approx(z, rel=1e-9)


@settings(quick, max_examples=40)
@given(st.integers(0, 2**32))
def test_the_pilot_survives_clumps_ties_and_tails(seed):
    rng = np.random.default_rng(seed)
    flag, size = rng.random(200) < rng.uniform(0.03, 0.5), rng.lognormal(0, rng.uniform(0, 8), 200)
    x = np.column_stack([flag, ~flag, size, flag * size + rng.normal(size=200)])
    x = (x - x.mean(0)) / x.std(0)
    v = pilot_direction(x, whitener(index_metric(x)), x[:, rng.integers(4)], rng)
    assert np.linalg.norm(v) == pytest.approx(1)


def test_a_matrix_that_is_not_positive_has_no_factor():
    assert np.isnan(arithmetic.cholesky(np.array([[1.0, 2], [2, 1]]), 2))


@pytest.mark.parametrize("fault", [np.nan, FloatingPointError, np.linalg.LinAlgError])
def test_a_draw_that_cannot_be_computed_is_rejected_and_reported(fault, monkeypatch):
    (model, _), rng = index_fit(), np.random.default_rng(0)

    def finish(predictor):
        if rng.random() < 0.1:
            if not isinstance(fault, float):
                raise fault
            predictor.terms[0].spline.coefficients[0] = fault

    monkeypatch.setattr(Predictor, "finish", finish)
    idata = sample(model)
    assert all(np.isfinite(draws).all() for draws in idata["posterior"].values())
    repeated = np.diff(idata["posterior"]["y_variance"]) == 0
    assert repeated.any() and (repeated == idata["sample_stats"]["breakdown"][:, 1:]).all()
    with pytest.warns(bnp.ConvergenceWarning, match="could not be computed"):
        bnp.diagnose(model, idata)


def spending(zeros):
    table = pupils(300)
    return table.assign(y=np.exp(table["y"] / 10).mask(np.arange(300) < 300 * zeros, 0))


def test_a_spike_under_a_variance_function_is_refused_and_its_mend_works(interpreted):
    options = {"noise": "dp_skew", "heteroscedastic": True}
    with pytest.raises(ValueError, match=r"'y' are tied at 0.*censored="):
        bnp.single_index(spending(0.2), "y", ["a", "b"], **options)
    idata = sample(bnp.single_index(spending(0.2), "y", ["a", "b"], censored=(0, None), **options))
    assert not idata["sample_stats"]["breakdown"].any()


def test_a_variance_cannot_vanish_on_rows_that_are_all_alike(interpreted):
    table = pupils(200).assign(y=lambda rows: np.maximum(rows["a"], 0) * rows["y"])
    model = bnp.single_index(table, "y", ["a", "b"], noise="normal", heteroscedastic=True)
    idata = sample(model)
    assert not idata["sample_stats"]["breakdown"].any()
    assert np.isfinite(bnp.lpds(model, idata.isel(draw=slice(5)), table))


def test_a_dispersion_does_not_collapse_among_zeros_and_huge_counts(interpreted):
    rng = np.random.default_rng(0)
    table = pupils(300).assign(y=(rng.lognormal(7, 1, 300) * (rng.random(300) < 0.2)).round())
    model = bnp.surface(table, "y", ["a", "b"], outcome="negative_binomial", surface_knots=8)
    idata = pm.sample(10, tune=40, chains=4, cores=1, model=model, random_seed=0, quiet=True)
    assert (abs(np.log(idata["posterior"]["y_dispersion"] / 0.025)) < 1).all()


def debts():
    """Mostly zero, with a mean that no covariate moves, and three levels of a few rows each."""
    rng = np.random.default_rng(0)
    amounts = (rng.lognormal(7, 0.7, 600) * (rng.random(600) < 0.2)).round()
    status = np.repeat(["divorced", "married", "separated", "widowed"], [4, 572, 14, 10])
    amounts[[0, -1]] = 1000
    return pd.DataFrame({"y": amounts, "a": rng.normal(size=600), "status": status})


@pytest.mark.parametrize("term", [bnp.Linear, partial(bnp.Surface, surface_knots=4)])
def test_no_level_and_no_chain_settles_above_the_cap_on_a_rate(term, interpreted):
    table = debts()
    model = bnp.regression(table, "y", [term("a", "status")], outcome="negative_binomial")
    idata = pm.sample(40, tune=60, chains=4, cores=1, model=model, random_seed=0, quiet=True)
    rows = table.drop_duplicates("status").assign(a=0.0)
    rates = bnp.predict(model, idata, rows, random_seed=0)["expected"].median("draw")
    # The cap is over 100 times the mean, and the prior sd of a contrast is a factor of 12.
    assert (abs(np.log(rates / table["y"].mean())) < 2.5).all()


@quick
@given(st.integers(1, 20), st.floats(0.5, 5), st.floats(1, 5), st.integers(0, 2**32))
def test_contrast_sd_limits_the_prior_of_a_rare_level(rare, limit, scale, seed):
    x = np.random.default_rng(seed).lognormal(size=(200, 3))
    x[:, 0] = np.arange(200) < rare
    centred, restraint = x - x.mean(0), (linear.WIDTH * scale / limit) ** 2
    root, precision = linear._root("x", x, restraint), centred.T @ centred / 200
    precision[0, 0] += restraint * (centred[:, 0] ** 4).sum() / (centred[:, 0] ** 2).sum()
    np.testing.assert_allclose(root, np.linalg.cholesky(np.linalg.inv(precision)), atol=1e-9)
    assert linear.WIDTH * scale * root[0, 0] < limit / (1 - rare / 200) ** 1.5


def test_a_negative_binomial_is_centred_on_the_pooled_rate():
    table = debts().assign(time=lambda rows: np.exp(2 * rows["a"]))
    model = bnp.surface(table, "y", "a", outcome="negative_binomial", exposure="time")
    pooled = np.log(table["y"].sum() / table["time"].sum())
    assert model.spec.constants["units"][0] == pytest.approx(pooled, abs=1e-4)


@pytest.mark.parametrize(("y", "rate", "misses"), [(0, 0.01, False), (2, 2, False), (2, 4, True)])
def test_diagnose_checks_a_negative_binomials_means(y, rate, misses, interpreted):
    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("level", np.log(rate), 0.001))
        pm.NegativeBinomial("y", mu=mean, alpha=5, observed=pm.Data("counts", [y] * 200))
    idata = sample(model, 20)
    with warnings.catch_warnings(record=True, action="always") as caught:
        bnp.diagnose(model, idata)
    assert any(warning.category is bnp.MisfitWarning for warning in caught) == misses


TAILS = {
    "normal": lambda rng, n: rng.normal(50, 10, n),
    "rating": lambda rng, n: rng.integers(1, 6, n).astype(float),
    "counts": lambda rng, n: rng.negative_binomial(0.2, 0.05, n).astype(float),
    "log-normal": lambda rng, n: rng.lognormal(0, 3, n),
    "pareto": lambda rng, n: rng.pareto(0.6, n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "mostly zero": lambda rng, n: rng.lognormal(3, 2, n) * (rng.random(n) < 0.2),
}


@quick
@given(st.sampled_from(list(TAILS)), st.integers(100, 3_000), st.integers(0, 2**32))
def test_a_tail_is_not_a_code(kind, rows, seed):
    assert far_value(TAILS[kind](np.random.default_rng(seed), rows)) is None


@quick
@given(
    st.sampled_from(["normal", "rating"]),
    st.sampled_from(
        [999, 9999, -99, -999, 998, 999.9, 8888, 1e6, -32768, 12345, 99999999, 999999.99, 900]
    ),
    st.integers(1, 40),
    st.integers(0, 2**32),
)
def test_a_code_is_found(kind, code, count, seed):
    values = TAILS[kind](np.random.default_rng(seed), 400)
    values[:count] = code
    assert far_value(values) == code


@pytest.mark.parametrize("codes", [[994, 999], [995, 996, 997, 998, 999], [999, 9990, 9999], [1e8]])
def test_a_family_of_codes_is_found_in_any_share_of_rows(codes):
    ages = np.random.default_rng(0).integers(18, 65, 500).astype(float)
    ages[:150] = np.resize(codes, 150)
    assert far_value(ages) == codes[-1]


def test_a_short_exposure_lifts_the_cap_only_by_a_count_that_proves_a_high_rate():
    def cap(count):
        table = pupils(40).assign(y=[count, *[1, 2, 3] * 13], time=[1e-4, *[1] * 39])
        options = {"outcome": "poisson", "exposure": "time", "far_values": "keep"}
        return np.exp(bnp.single_index(table, "y", "a", **options).spec.constants["y_ceiling"])

    assert cap(0) == pytest.approx(35)
    assert cap(20) > 20 / 1e-4


@each_builder
@pytest.mark.parametrize(
    ("column", "outcome"), [("a", "continuous"), ("y", "count"), ("y", "ordinal")]
)
def test_a_code_is_refused_by_name_unless_it_is_kept(builder, column, outcome):
    table = pupils().assign(y=lambda rows: (rows["y"] / 10).round())
    table.loc[table.index[:40], column] = [998, 999] * 20
    with pytest.raises(ValueError, match=f"Column '{column}' has the value 999 in 20 of 120 rows"):
        builder(table, "y", ["a", "b"], outcome=outcome)
    kept = builder(table, "y", ["a", "b"], outcome=outcome, far_values="keep")
    assert kept.table[column].max() == 999


@pytest.mark.parametrize(
    "block",
    [
        lambda v: bnp.free_knot_spline("g", v),
        lambda v: bnp.thin_plate("f", v[:, None]),
        lambda v: bnp.index(pm.Data("X", v[:, None]), bnp.VonMisesFisher("w", [1])),
        lambda v: bnp.dp_normal("y", 0, observed=v),
    ],
)
def test_the_blocks_refuse_a_code(block):
    with pm.Model(), pytest.raises(ValueError, match="value 9999 in 1 of 121 rows"):
        block(np.append(pupils()["a"], 9999))


@each_builder
@pytest.mark.parametrize("outcome", ["continuous", "count", "poisson", "negative_binomial"])
def test_far_rows_are_flagged_and_stay_sane(builder, outcome, interpreted):
    table, rng = pupils(200), np.random.default_rng(0)
    table["y"] = rng.poisson(np.exp(1 + np.tanh(table["a"])))
    table["b"] = table["a"] + 0.1 * table["b"]
    model = builder(table, "y", ["a", "b"], outcome=outcome)
    new = {"a": [0, 10, -50, 1e9, 2], "b": [0, 10, 0, 0, -2]}
    summary = bnp.predict_summary(model, sample(model, 50), new, random_seed=0)
    assert list(summary["extrapolated"]) == [False, True, True, True, True]
    # A continuous outcome may follow a straight line, which crosses its range in about two sds.
    most = (
        (1 + np.abs(new["a"]) + np.abs(np.subtract(new["a"], new["b"])) * 10)
        if outcome == "continuous"
        else 11
    )
    assert (summary["expected_mean"].abs() < most * table["y"].max()).all()


def test_no_training_row_is_flagged():
    model, idata = index_fit()
    rows = model.table.astype({"a": "float32"}).assign(school=["p", "new"] * 60)
    summary = bnp.predict_summary(model, idata, rows, draws=2)
    assert not summary["extrapolated"].any()
    assert list(summary["new_group"]) == [False, True] * 60
