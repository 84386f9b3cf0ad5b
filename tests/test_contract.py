"""One contract for every registered term, outcome type and noise, at the default priors."""

import itertools
from functools import partial

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytest
from fits import sampled
from monte_carlo import assert_mean
from pymc.step_methods.compound import flatten_steps
from small_models import TWO, table

import bnpreg as bnp
from bnpreg.custom_steps.assignment import DefaultSteps
from bnpreg.models.families.registry import FAMILIES
from bnpreg.models.formula.registry import TERMS
from bnpreg.views.builder import row_data

pytestmark = pytest.mark.usefixtures("interpreted")

DATA, DRAWS = table(30).assign(arm=["old", "old", "new"] * 10, trials=8), 30
# Each takes the term's keywords. A newly registered term or outcome type needs a line here.
EXAMPLES = {
    "Linear": partial(bnp.Linear, "a", "c"),
    "Smooth": partial(bnp.Smooth, "a", knots=5),
    "Index": partial(bnp.Index, "a", "c", knots=5),
    "Surface": partial(bnp.Surface, "a", "c", surface_knots=3, additive_knots=1),
    "GaussianProcess": partial(bnp.GaussianProcess, "a", "c", knots=3, waves=2),
    "Group": partial(bnp.Group, "town", ["a"]),
    "Polynomials": partial(TERMS["Polynomials"], "a", "c"),
}
OUTCOMES = {
    "continuous": {"y": "continuous"},
    "censored": {"y": "censored", "censored": (-0.3, 1.0)},
    "learned": {"y": "continuous", "transform": "learn"},
    "log": {"y": "time", "transform": "log"},
    "several": {"y": TWO},
    "ordinal": {"y": "ordinal", "outcome": "ordinal"},
    "count": {"y": "count", "outcome": "count"},
    "binary": {"y": "binary", "outcome": "binary"},
    "poisson": {"y": "count", "outcome": "poisson", "exposure": "time"},
    "negative_binomial": {"y": "count", "outcome": "negative_binomial"},
    "binomial": {"y": "count", "outcome": "binomial", "trials": "trials"},
    "survival": {"y": "time", "outcome": "survival", "event": "binary"},
}
NOISES = {
    "normal": {"noise": "normal"},
    "dp": {"noise": "dp"},
    "student": {"noise": "student"},
    "skew": {"noise": "dp_skew"},
    "hetero": {"noise": "normal", "heteroscedastic": True},
    "dp+hetero": {"noise": "dp", "heteroscedastic": True},
}
BY = {"by level": {"by": "arm"}, "by number": {"by": "b"}}
MEANS = [kind for kind in TERMS if kind != "Polynomials"]
MULTIPLIED = [kind for kind in MEANS if kind != "Group"]
CASES = [
    *itertools.product(MEANS, ["mean"], ["normal"], OUTCOMES),
    *itertools.product(MEANS, ["mean"], [*NOISES][1:], ["continuous"]),
    *itertools.product(["Linear"], ["mean"], [*NOISES][1:], [*OUTCOMES][1:]),
    *itertools.product(MULTIPLIED, BY, ["normal"], ["several", "ordinal", "poisson"]),
    *itertools.product(MULTIPLIED, BY, ["dp+hetero"], ["continuous"]),
    *itertools.product(TERMS, ["variance"], ["normal"], ["several", "ordinal", "poisson"]),
    *itertools.product(TERMS, ["variance"], ["skew"], ["continuous"]),
]


def build(kind, place, noise, outcome, /, own=None, **options):
    """A term beside the schools' effects, in the mean or in the log variance."""
    term = EXAMPLES[kind](**BY.get(place, {}), **own or {})
    terms = {"x": [bnp.Linear("b")], "variance": [term]} if place == "variance" else {"x": [term]}
    options = terms | NOISES[noise] | OUTCOMES[outcome] | options
    return bnp.regression(DATA, group="school", **options)


def refusal(kind, place, noise, outcome):
    """What the error must say, for a combination that makes no sense."""
    if outcome == "several" and noise == "skew":
        return "Skewed DP noise takes one response"
    if FAMILIES[OUTCOMES[outcome].get("outcome", "continuous")].free_noise:
        return None
    if place == "variance":
        return f"{outcome}.*variance="
    if noise != "normal":
        return f"{outcome}.*{'heteroscedastic' if 'hetero' in noise else '(DP|Student) noise'}"
    return None


def test_everything_that_is_registered_has_an_example():
    assert set(EXAMPLES) == set(TERMS)
    assert set(FAMILIES) <= set(OUTCOMES)
    assert {case[0] for case in FITTED} == set(TERMS)
    assert {case[3] for case in FITTED} == set(OUTCOMES)


@pytest.mark.parametrize("case", sampled(CASES, 5), ids="-".join)
def test_every_combination_has_one_fast_step_or_is_refused_by_name(case):
    if message := refusal(*case):
        with pytest.raises(ValueError, match=message):
            build(*case)
        return
    model = build(*case)
    [step] = flatten_steps(DefaultSteps(model.value_vars, model))
    assert set(step.vars) == set(model.value_vars)


def test_a_single_index_takes_one_response():
    with pytest.raises(ValueError, match="single_index takes one response"):
        bnp.single_index(DATA, TWO, ["a", "c"])


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        ("count", {"censored": (0, 6)}, "censored= needs a continuous outcome"),
        ("several", {"censored": (-9, 9)}, "Several responses.*censored"),
        ("several", {"outcome": "count"}, "Several responses.*count"),
        ("continuous", {"exposure": "time"}, "exposure='time' needs"),
        ("continuous", {"noise": "laplace"}, "noise='laplace' is unknown"),
        ("continuous", {"priors": {"y_shape": 2}}, "y_shape"),
    ],
)
def test_options_that_do_not_apply_are_refused_by_name(outcome, options, message):
    with pytest.raises(ValueError, match=message):
        build("Surface", "mean", "normal", outcome, **options)


# Every term, place, noise and outcome appears at least once.
FITTED = [
    ("Index", "mean", "dp", "continuous", {"own": {"placement": "percentiles"}, "effects": "dp"}),
    ("Index", "mean", "hetero", "censored", {"effects": "normal"}),
    ("Smooth", "by level", "skew", "count", {}),
    ("Index", "by number", "normal", "binary", {}),
    ("Group", "mean", "normal", "negative_binomial", {}),
    ("Surface", "mean", "normal", "continuous", {"own": {"gram_prior": ["linear", "surface"]}}),
    ("Surface", "by level", "dp", "ordinal", {"own": {"select_knots": True}}),
    ("Linear", "by level", "normal", "poisson", {"effects": "normal"}),
    ("Surface", "mean", "dp+hetero", "several", {}),
    ("Surface", "by level", "normal", "several", {}),
    ("GaussianProcess", "mean", "student", "learned", {}),
    ("Linear", "mean", "normal", "log", {}),
    ("Linear", "mean", "normal", "binomial", {"zeros": [bnp.Linear("b")]}),
    ("Smooth", "mean", "student", "survival", {"horizon": np.inf}),
    ("Polynomials", "variance", "normal", "several", {}),
    ("Smooth", "variance", "dp", "continuous", {}),
    ("Group", "variance", "normal", "continuous", {}),
]


def sample(model):
    return pm.sample(
        DRAWS,
        tune=20,
        chains=2,
        cores=1,
        model=model,
        random_seed=0,
        progressbar=False,
        compute_convergence_checks=False,
        bnpreg={"sweeps": 1},
    )


@pytest.fixture(scope="module", params=FITTED, ids=lambda case: "-".join(case[:4]))
def fit(request):
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        model = build(*request.param[:4], **request.param[4])
        idata = sample(model)
        pm.compute_log_likelihood(idata, model=model, progressbar=False)
        return model, idata, bnp.predict(model, idata, DATA, random_seed=0)


def test_the_prior_predictive_has_the_shape_and_type_of_the_data(fit):
    model, idata, _ = fit
    y = pm.sample_prior_predictive(5, model=model, random_seed=0)["prior_predictive"]["y"]
    assert y.shape == (1, 5, *idata["observed_data"]["y"].shape)
    assert y.dtype.kind == idata["observed_data"]["y"].dtype.kind
    assert np.isfinite(y).all()


def test_predict_agrees_with_itself_and_with_the_log_likelihood(fit):
    _, idata, prediction = fit
    assert all(np.isfinite(array).all() for array in prediction.data_vars.values())
    np.testing.assert_allclose(prediction["log_density"], idata["log_likelihood"]["y"])
    error = (prediction["predicted"] - prediction["expected"]).values
    assert_mean(error.reshape(-1, *error.shape[3:]), 0)
    if "probability" in prediction:
        chances = prediction["probability"].values
        np.testing.assert_allclose(chances.sum(-1), 1)
        np.testing.assert_allclose(chances @ np.arange(chances.shape[-1]), prediction["expected"])


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # so few draws have a wide tail
def test_loo_has_one_score_a_row(fit):
    model, idata, _ = fit
    loo = az.loo(idata, pointwise=True)
    assert loo.elpd_i.shape == (len(DATA),)
    assert -np.inf < loo.elpd < bnp.lpds(model, idata, DATA)


def test_a_pickled_model_gives_the_same_draws(fit):
    model, idata, _ = fit
    assert sample(cloudpickle.loads(cloudpickle.dumps(model)))["posterior"].equals(
        idata["posterior"]
    )


def test_set_data_keeps_the_training_scaling_and_knots(fit):
    model, idata, _ = fit
    rows, model = [21, 3, 8], cloudpickle.loads(cloudpickle.dumps(model))
    new = {data.name: data.get_value()[rows] for data in row_data(model)}
    pm.set_data(new, model=model, coords={"row": rows})
    options = {"model": model, "progressbar": False}
    y = pm.sample_posterior_predictive(idata, random_seed=0, **options)["posterior_predictive"]["y"]
    assert y.shape[:3] == (2, DRAWS, 3)
    error = y.values - fit[2]["expected"].values[:, :, rows]
    assert_mean(error.reshape(-1, *error.shape[3:]), 0)
    again = pm.compute_log_likelihood(idata, extend_inferencedata=False, **options)["y"]
    np.testing.assert_allclose(again, idata["log_likelihood"]["y"].values[:, :, rows])


def test_set_data_predicts_new_rows_of_a_hand_written_model():
    x, codes, rows = DATA[["a", "c"]].to_numpy(), DATA["school"].factorize()[0], [21, 3, 8]
    with pm.Model():
        shown, school = pm.Data("x", x), pm.Data("code", codes)
        u = bnp.index(shown, bnp.VonMisesFisher("omega", [1, 1]))
        g = bnp.free_knot_spline("g", u, knots=5, placement="percentiles")
        f = bnp.thin_plate("f", shown, surface_knots=3)
        mean = pm.Deterministic("mean", g + f + bnp.dp_effects("school", school))
        bnp.normal("y", mean, observed=DATA["continuous"].to_numpy())
        idata = sample(None)
        pm.set_data({"x": x[rows], "code": codes[rows]})
        new = pm.sample_posterior_predictive(
            idata, var_names=["mean", "y"], predictions=True, random_seed=0, progressbar=False
        )["predictions"]
    np.testing.assert_allclose(new["mean"], idata["posterior"]["mean"][..., rows], atol=1e-9)
    assert new["y"].shape == (2, DRAWS, 3)
