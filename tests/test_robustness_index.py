"""The single-index model on awkward data, in other units and from bad starts."""

import logging
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims
import pytest
from fits import pupils

import bnpreg as bnp
from bnpreg.custom_steps.assignment import DefaultSteps
from bnpreg.models.terms.pilot import index_metric, pilot_direction, whitener

pytestmark = pytest.mark.usefixtures("interpreted")


def sample(model, draws=100, **options):
    defaults = {"tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "bnpreg": {"sweeps": 3}}
    return pm.sample(
        draws, model=model, progressbar=False, compute_convergence_checks=False,
        **defaults | options,
    )  # fmt: skip


def fit(x, y, chains=2, draws=100, **options):
    table = pd.DataFrame(x).add_prefix("x")
    model = bnp.single_index(table.assign(y=y), "y", list(table), knots=15, **options)
    return model, sample(model, draws, chains=chains)


def alignment(idata, x, weights):
    """For each chain, the correlation of its mean index with the true one."""
    omega = idata["posterior"]["omega"].mean("draw").values
    return np.corrcoef(x @ weights, omega @ (x / x.std(0)).T)[0, 1:]


def error(model, idata, truth):
    """The root mean squared error of the posterior mean at the training rows."""
    expected = bnp.predict(model, idata, model.table, draws=40)["expected"]
    return np.sqrt(np.mean((expected.mean(["chain", "draw"]).values - truth) ** 2))


@pytest.mark.parametrize("link", [np.square, np.cos, lambda u: np.cos(2 * u)])
def test_every_chain_finds_a_symmetric_link(link):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(300, 8)), np.array([2, -1, 0, 0, 2, 0, 0, 0]) / 3
    _, idata = fit(x, link(x @ weights) + rng.normal(0, 0.2, 300), chains=4)
    found = alignment(idata, x, weights)
    assert np.all(found * np.sign(found[0]) > 0.99)


def test_chains_start_further_apart_than_their_draws_end():
    model = bnp.single_index(pupils(400), "y", ["a", "b"], knots=5)
    options = {"tune": 30, "chains": 8, "discard_tuned_samples": False, "bnpreg": {"sweeps": 1}}
    idata = sample(model, 20, **options)
    first = idata["warmup_posterior"]["omega"].isel(draw=0, covariate=1)
    assert first.std() > idata["posterior"]["omega"].isel(covariate=1).std()


COVARIATES = {
    "skewed": lambda rng: rng.lognormal(size=(300, 3)),
    "zero-one": lambda rng: (rng.random((300, 3)) < [0.5, 0.3, 0.05]).astype(float),
    "nearly collinear": lambda rng: rng.normal(size=(300, 1)) + rng.normal(0, 1e-4, (300, 3)),
    "collinear": lambda rng: rng.normal(size=(300, 2)) @ [[1, 0, 1], [0, 1, 1]],
    "one": lambda rng: rng.normal(size=(300, 1)),
}


@pytest.mark.parametrize("kind", COVARIATES)
def test_awkward_covariates(kind):
    rng = np.random.default_rng(1)
    x = COVARIATES[kind](rng)
    weights = np.array([1.0, -0.5, 0.8])[: x.shape[1]]
    truth = np.tanh((x - x.mean(0)) @ weights / np.std(x @ weights))
    model, idata = fit(x, truth + rng.normal(0, 0.1, 300))
    np.testing.assert_allclose(np.linalg.norm(idata["posterior"]["omega"], axis=-1), 1)
    assert np.all(alignment(idata, x, weights) > 0.99)
    assert error(model, idata, truth) < 0.04


@pytest.mark.long
def test_starts_do_not_trap_chains_among_a_few_distinct_rows():
    """A link can pass through eight index values in any order, so each order is a mode."""
    rng, weights = np.random.default_rng(1), np.array([1.0, -0.5, 0.8])
    x = COVARIATES["zero-one"](rng)
    truth = np.tanh((x - x.mean(0)) @ weights / np.std(x @ weights))
    _, idata = fit(x, truth + rng.normal(0, 0.1, 300), chains=20, draws=1000)
    assert np.all(alignment(idata, x, weights) > 0.95)


@pytest.mark.parametrize("seed", range(5))
def test_the_pilot_does_not_bend_through_the_effects_of_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    cells = np.column_stack([np.eye(3)[np.arange(40) % 3, 1:], rng.normal(size=40)])
    y = np.repeat(cells @ [1.0, -1.0, -0.5] + rng.normal(size=40), 10) + rng.normal(0, 0.1, 400)
    x = np.repeat(cells - cells.mean(0), 10, axis=0)
    A = whitener(index_metric(x))
    found = x @ A @ pilot_direction(x, A, y, rng)
    assert np.corrcoef(found, x @ np.linalg.lstsq(x, y)[0])[0, 1] > 0.999


@pytest.mark.parametrize(("groups", "level"), [(150, 2.0), (600, -1.0)])
@pytest.mark.parametrize("effects", ["dp", "dp_mixture"])
def test_widely_spread_groups_of_counts_keep_moving(groups, level, effects):
    """The errors of so many interpolated likelihoods add up, and fail any joint test."""
    rng, group = np.random.default_rng(5), np.arange(1800) % groups
    x, effect = rng.normal(size=(2, 1800)), rng.normal(level, 2, groups)
    y = rng.poisson(np.exp(np.tanh(x.sum(0)) + effect[group]))
    data = pd.DataFrame({"a": x[0], "b": x[1], "group": group, "y": y})
    model = bnp.single_index(
        data, "y", ["a", "b"], group="group", outcome="poisson", effects=effects
    )
    idata = pm.sample(40, model=model, chains=1, random_seed=1, bnpreg={"sweeps": 3}, quiet=True)
    found = idata.posterior["group_effect"].values[0]
    assert np.mean(np.abs(np.diff(found.std(1))) > 1e-9) > 0.6


def test_the_sticks_move_under_a_pressed_truncation():
    rng, group = np.random.default_rng(0), np.arange(600) % 60
    x = rng.normal(size=600)
    y = x + rng.normal(0, 2, 60)[group] + rng.normal(0, 0.05, 600)
    data, priors = pd.DataFrame({"x": x, "y": y, "group": group}), {"group_concentration": 7}
    idata = sample(bnp.single_index(data, "y", ["x"], group="group", priors=priors), chains=1)
    totals = idata.posterior["group_sticks"].values[0].sum(1)
    assert np.mean(np.abs(np.diff(totals)) > 1e-6) > 0.9


def test_more_covariates_than_rows():
    rng = np.random.default_rng(2)
    factor = rng.normal(size=140)
    x = factor[:, None] + rng.normal(size=(140, 60))
    model, idata = fit(x[:40], factor[:40] + rng.normal(0, 0.1, 40))
    new = bnp.predict(model, idata, pd.DataFrame(x[40:]).add_prefix("x"), draws=40)["expected"]
    assert np.corrcoef(new.mean(["chain", "draw"]), factor[40:])[0, 1] > 0.9


@pytest.mark.parametrize("effects", ["dp", "normal"])
def test_groups_of_one_row(effects):
    rng = np.random.default_rng(3)
    group = np.r_[np.repeat(np.arange(10), 15), np.arange(10, 40)]
    x, effect = rng.normal(size=(180, 2)), rng.choice([-1.0, 1.0], 40)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "group": group})
    table["y"] = np.tanh(x.sum(1)) + effect[group] + rng.normal(0, 0.2, 180)
    model = bnp.single_index(table, "y", ["a", "b"], group="group", knots=10, effects=effects)
    found = sample(model)["posterior"]["group_effect"].mean(["chain", "draw"]).values
    assert np.corrcoef(found[10:], effect[10:])[0, 1] > 0.95


BUILDERS = {
    "index": lambda table: bnp.single_index(table, "y", ["a", "b"], group="school"),
    "surface": lambda table: bnp.surface(table, "y", ["a", "b"], group="school"),
}


@pytest.mark.parametrize("builder", BUILDERS)
def test_the_defaults_give_the_same_fit_in_any_units(builder):
    """Rounding errors grow along a chain, so short ones are compared, draw for draw."""

    def expected(factor, offset):
        table = pupils(60)
        table[["a", "y"]] = (table[["a", "y"]] + offset) * factor
        table["b"] = (table["b"] - offset) / factor
        model = BUILDERS[builder](table)
        idata = sample(model, 3, tune=2, bnpreg={"sweeps": 1})
        return bnp.predict(model, idata, table)["expected"] / factor - offset

    plain = expected(1, 0)
    np.testing.assert_allclose(expected(1e6, 1000), plain, atol=1e-3)
    np.testing.assert_allclose(expected(1e-6, -300), plain, atol=1e-3)


def hand_written(factor, offset):
    rng = np.random.default_rng(4)
    table, treated = pupils(200), rng.integers(2, size=200)
    y = (table["y"].to_numpy() + 8 * treated + offset) * factor
    with pm.Model(coords={"covariate": ["a", "b"]}) as model:
        omega = bnp.VonMisesFisher("omega", mu=[1, 1], kappa=1, dims="covariate")
        g = bnp.free_knot_spline("g", bnp.index(table[["a", "b"]].to_numpy(), omega))
        school = bnp.dp_effects("school", table["school"])
        effect = pm.Normal("effect", 0, 10 * factor)
        bnp.dp_normal("y", g + school + effect * treated, observed=y)
    return model


@pytest.mark.parametrize("factor, offset", [(1e4, 500), (1e-4, -50)])
@pytest.mark.long
def test_a_hand_written_model_gives_the_same_fit_in_any_units(factor, offset):
    posterior = sample(hand_written(factor, offset), 600, tune=100, chains=1)["posterior"]
    effect, omega = posterior["effect"] / factor, posterior["omega"].values
    # Noise of sd 3 leaves a difference between two halves of 200 rows an sd of 0.42.
    assert effect.mean() == pytest.approx(8, abs=1.3)
    assert effect.std() == pytest.approx(0.42, rel=0.3)
    assert np.mean(omega[..., 1] / omega[..., 0]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("noise", ["dp", "dp_skew"])
@pytest.mark.parametrize("builder", [bnp.single_index, bnp.surface])
def test_an_outcome_that_is_half_zeros_is_refused_by_its_tie(builder, noise):
    table = pupils(100)
    table["y"] = np.maximum(table["y"] - table["y"].median(), 0)
    with pytest.raises(ValueError, match=r"50 of the 100 values of column 'y' are tied at 0.*cens"):
        builder(table, "y", ["a", "b"], noise=noise)
    assert "y_variances" in builder(table, "y", ["a", "b"], noise=noise, censored=(0, None))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_seed_gives_the_same_draws_in_other_processes(method):
    model = bnp.single_index(pupils(60), "y", ["a", "b"], group="school", knots=5)
    options = {"draws": 10, "tune": 30, "bnpreg": {}}
    alone, apart = sample(model, **options), sample(model, cores=2, mp_ctx=method, **options)
    assert alone["posterior"].equals(apart["posterior"])


@pytest.mark.parametrize("atoms, pressed", [(2, True), (40, False)])
def test_a_tight_truncation_is_reported(atoms, pressed, caplog):
    model = bnp.single_index(pupils(), "y", ["a", "b"], group="school", knots=5, effect_atoms=atoms)
    with caplog.at_level(logging.WARNING):
        sample(model)
    assert ("presses against the DP truncation of group" in caplog.text) == pressed


BAD_STARTS = [
    {"direction": [np.nan, 1.0]},
    {"direction": [3.0, 4.0]},
    {"direction": [0.0, 0.0]},
    {"group_label": [0, 0, 0, 0, 0, 40]},
    {"group_label": [0, 0, 0, 0, 0, -(10**9)]},
    {"link_included": [0, 1, 7, 0, 0]},
    {"link_polynomial": [np.inf, 0.0, 0.0]},
    {"y_rate": np.nan},
    {"y_rate": -1.0},
]


@pytest.mark.parametrize("tune", [0, 5])
@pytest.mark.parametrize("start", BAD_STARTS, ids=str)
def test_a_bad_start_is_refused_by_name(start, tune):
    model = bnp.single_index(pupils(60), "y", ["a", "b"], group="school", knots=5, effects="dp")
    [(name, value)] = start.items()
    with (
        np.errstate(all="ignore"),
        pytest.raises((ValueError, pm.exceptions.SamplingError), match=name),
    ):
        sample(model, 5, tune=tune, initvals={name: np.array(value)})


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize(
    "name, value",
    [("x", np.nan), ("x", np.inf), ("y_observed", np.nan), ("group_code", 6), ("group_code", -1)],
)
def test_bad_values_in_set_data_are_refused(builder, name, value):
    model = BUILDERS[builder](pupils(60))
    values = model[name].get_value()
    values[3] = value
    with pytest.raises(ValueError, match=name):
        pm.set_data({name: values}, model=model)


@pytest.mark.parametrize(
    "name, value, message",
    [
        ("omega_x", np.nan, "not finite"),
        ("y_observed", np.nan, "not finite"),
        ("school_group", 6, "0..5"),
    ],
)
def test_bad_values_in_a_hand_written_models_data_stop_the_sampler(name, value, message):
    model = hand_written(1, 0)
    values = model[name].get_value()
    values[3] = value
    pm.set_data({name: values}, model=model)
    with pytest.raises(ValueError, match=message):
        sample(model, 5, tune=5)


def test_a_fixed_direction_is_scaled_to_unit_length():
    model = bnp.single_index(pupils(60), "y", ["a", "b"], priors={"direction": [4, 3]})
    np.testing.assert_allclose(model["omega"].eval(), [0.8, 0.6])


@pytest.mark.parametrize("builder", BUILDERS)
def test_posterior_prediction_after_set_data_does_not_warn(builder):
    model = BUILDERS[builder](pupils(60))
    idata = sample(model, 20, tune=20, bnpreg={"sweeps": 1})
    new = {name: model[name].get_value()[:4] for name in ("x", "group_code", "y_observed")}
    pm.set_data(new, model=model, coords={"row": range(4)})
    with warnings.catch_warnings():
        warnings.simplefilter("error", pm.exceptions.ImplicitFreezeWarning)
        drawn = pm.sample_posterior_predictive(idata, model=model, random_seed=0, progressbar=False)
    mean = drawn["posterior_predictive"]["y"].mean(["chain", "draw"])
    np.testing.assert_allclose(mean, new["y_observed"], atol=9)  # three sds of the noise


@pytest.mark.parametrize("sweeps", [-1, 0, 1.5])
def test_a_number_of_sweeps_that_would_freeze_the_chain_is_refused(sweeps):
    with pytest.raises(ValueError, match="sweeps"):
        sample(bnp.single_index(pupils(60), "y", ["a", "b"]), 5, tune=5, bnpreg={"sweeps": sweeps})


def test_a_variable_of_pymc_dims_is_read_from_the_point():
    rng = np.random.default_rng(0)
    x, dose = rng.normal(size=(2, 200))
    with pm.Model() as model:
        slope = pymc.dims.Normal("slope", 0, 3).values
        y = np.sin(x) + 2 * dose + 0.2 * rng.normal(size=200)
        bnp.normal("y", bnp.free_knot_spline("g", x, knots=8) + slope * dose, observed=y)
    step = DefaultSteps([v for v in model.value_vars if v.name != "slope"], model)
    point = model.initial_point() | {"slope": np.array(2.0)}
    for _ in range(30):
        point = step.step(point)[0]
    # The log variance of 200 errors has a standard error of 0.1.
    assert point["y_variance_log__"] == pytest.approx(np.log(0.04), abs=0.6)
