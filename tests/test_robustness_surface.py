"""The surface model on degenerate geometry: a right fit or a clear error, never NaN."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import small_models

import bnpreg as bnp

pytestmark = pytest.mark.usefixtures("interpreted")
NOISE = 0.1


def firms(rows=100, **columns):
    """A curved mean, which the best plane misses by about 0.5."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-1.5, 1.5, (rows, 2)), columns=["a", "b"]).assign(**columns)
    table["truth"] = np.cos(1.5 * table["a"].clip(-2, 2)) + table["b"] / 2
    return table.assign(y=table["truth"] + rng.normal(0, NOISE, rows))


def build(table, y="y", x=("a", "b"), **options):
    return bnp.surface(table, y, list(x), **{"surface_knots": 4, "additive_knots": 2} | options)


def expected(model, table, tune=50, **options):
    """The posterior mean at the rows, from a trace that must be finite throughout."""
    idata = pm.sample(
        100, tune=tune, chains=1, model=model, random_seed=0, progressbar=False,
        compute_convergence_checks=False, bnpreg={"sweeps": 1}, **options,
    )  # fmt: skip
    prediction = bnp.predict(model, idata, table, draws=25)
    for values in (*idata["posterior"].data_vars.values(), *prediction.data_vars.values()):
        assert np.isfinite(values).all(), values.name
    return prediction["expected"].mean(["chain", "draw"]).values


def assert_recovers(model, table, within=0.7 * NOISE, **options):
    error = expected(model, table, **options) - table["truth"]
    assert np.sqrt(np.mean(error**2)) < within


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [0, 0, 0, 0]], ids=["apart", "coinciding"])
@pytest.mark.parametrize("gram_prior", [(), ("linear", "surface", "additive")], ids=["I", "X'X"])
def test_knots_that_start_on_data_rows(rows, gram_prior):
    """Without tuning, the chain starts exactly where it is told to."""
    table = firms()
    model = build(table, gram_prior=gram_prior)
    knots = model["x"].get_value()[rows]
    start = {"mean_surface_knots": knots, "mean_additive_knots": knots[:2].T}
    assert_recovers(model, table, tune=0, initvals=start)


def test_duplicate_rows():
    table = pd.concat([firms(50)] * 3)
    assert_recovers(build(table), table)


@pytest.mark.parametrize(
    "values, options",
    [([-1.0, 0.3], {}), ([-1.0, 0.2, 1.5], {}), ([-1.0, 0.3], {"free_knots": False})],
    ids=["two", "three", "two, fixed knots"],
)
def test_a_covariate_with_few_values(values, options):
    table = firms(120, a=np.resize(values, 120))
    assert_recovers(build(table, **options), table)


@pytest.mark.parametrize("options", [{}, {"noise": "dp"}, {"authors_priors": True}], ids=str)
def test_perfectly_correlated_responses(options):
    table = firms().eval("z = 3 - 2 * y")
    y, z = expected(build(table, ["y", "z"], **options), table).T
    np.testing.assert_allclose(z, 3 - 2 * y, atol=NOISE / 2)
    assert np.std(y - table["truth"]) < NOISE


@pytest.mark.parametrize("options", [{}, {"gram_prior": "surface"}], ids=str)
def test_more_knots_than_rows(options):
    table = firms(15)
    assert_recovers(build(table, surface_knots=20, **options), table, within=2 * NOISE)


@pytest.mark.parametrize("heteroscedastic", [False, True])
def test_a_covariate_thirteen_sds_out(heteroscedastic):
    table = firms(200, a=lambda table: np.r_[40, table["a"][1:]])
    model = build(table, heteroscedastic=heteroscedastic)
    assert model["x"].get_value()[0, 0] > 13
    assert_recovers(model, table)


def test_only_categorical_covariates_give_the_additive_fit():
    table = firms(120, kind=np.resize(list("pqr"), 120), listed=lambda table: table["a"] > 0)
    table["y"] += table["kind"].map({"p": 0, "q": 4, "r": -3}) + 2 * table["listed"]
    X = np.column_stack([pd.get_dummies(table["kind"]), table["listed"]]).astype(float)
    found = expected(bnp.surface(table, "y", ["kind", "listed"]), table)
    np.testing.assert_allclose(found, X @ np.linalg.lstsq(X, table["y"])[0], atol=0.1)
    with pytest.raises(ValueError, match="no numeric covariate"):
        build(table, x=["kind", "listed"])


@pytest.mark.parametrize(
    "surface, additive, free_knots", [(16, 0, True), (0, 4, True), (4, 4, False)]
)
def test_either_kind_of_knot_alone_and_fixed_knots(surface, additive, free_knots):
    table = firms()
    model = build(table, surface_knots=surface, additive_knots=additive, free_knots=free_knots)
    assert any(rv.name.endswith("_knots") for rv in model.free_RVs) == free_knots
    assert_recovers(model, table)


def test_no_knots_give_least_squares():
    table = firms()
    X = np.column_stack([np.ones(100), table[["a", "b"]]])
    found = expected(build(table, surface_knots=0, additive_knots=0), table)
    np.testing.assert_allclose(found, X @ np.linalg.lstsq(X, table["y"])[0], atol=0.1)


def test_a_hand_written_model_of_two_responses_takes_each_ones_units():
    rng, level, unit = np.random.default_rng(0), np.array([5e4, -3.0]), np.array([20.0, 0.01])
    x, school = rng.normal(size=(80, 2)), np.arange(80) % 8
    with pm.Model() as model:
        covariance = bnp.InverseWishart("covariance", 4, np.diag(unit**2))
        mean = bnp.thin_plate("f", x, variance=covariance, surface_knots=2, additive_knots=0)
        effects = bnp.by_response([bnp.normal_effects(name, school) for name in "ab"])
        y = level + unit * rng.normal(size=(80, 2))
        bnp.normal("y", mean + effects, variance=covariance, observed=y)
    start = model.initial_point()
    np.testing.assert_allclose(start["f_coefficients"][0], y.mean(0))
    np.testing.assert_allclose(np.exp([start["a_sd_log__"], start["b_sd_log__"]]), y.std(0))


def test_a_list_of_one_number_fixes_every_element():
    def draws(wrap):
        priors = {"mean_lengths": wrap(1.5), "mean_surface_shrinkage": wrap(0.5)}
        model = small_models.surface(x="abc", y=small_models.TWO, priors=priors)
        options = {"chains": 1, "random_seed": 0, "compute_convergence_checks": False}
        return pm.sample(5, tune=5, model=model, quiet=True, **options).posterior

    assert draws(lambda number: [number])["mean_coefficients"].equals(
        draws(float)["mean_coefficients"]
    )


@pytest.mark.parametrize("kind", [pm.LogNormal, pm.Data])
def test_a_variable_of_the_wrong_length_is_refused(kind):
    x = small_models.table()[["a", "b", "c"]].to_numpy()
    with pm.Model(), pytest.raises(ValueError, match=r"f_lengths .* \(2,\), and needs \(3,\)"):
        bnp.thin_plate("f", x, lengths=kind("lengths", np.ones(2)))
