"""`diagnose` reports what is identified, and warns exactly when that has not mixed."""

import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
from fits import index_fit, index_model, pupils, sampled, surface_fit
from pymc.stats.convergence import run_convergence_checks

import bnpreg as bnp
from bnpreg.diagnostics import ConvergenceWarning


def sample(model, draws=20, **options):
    return pm.sample(
        draws, tune=20, chains=2, cores=1, model=model, random_seed=0, progressbar=False,
        compute_convergence_checks=False, bnpreg={"sweeps": 1}, **options,
    )  # fmt: skip


def short(model, idata):
    """The table of a run that is too short to pass."""
    with pytest.warns(ConvergenceWarning, match="have not mixed"):
        return bnp.diagnose(model, idata)


def kinds(table):
    return set(table.index.str.replace(r"\[.*", "", regex=True))


def test_a_healthy_run_is_quiet_and_agrees_with_arviz():
    model, idata = index_fit()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        table = bnp.diagnose(model, idata)
    assert kinds(table) == {
        "omega", "group_effect (centred)", "group_sd", "y_variance", "fitted", "log_likelihood",
        "intercept",
    }  # fmt: skip
    omega = table.loc[["omega[a]", "omega[b]"]]
    np.testing.assert_allclose(omega["r_hat"], az.rhat(idata, var_names="omega")["omega"])
    np.testing.assert_allclose(omega["ess_bulk"], az.ess(idata, var_names="omega")["omega"])
    expected = bnp.predict(model, idata, model.table.iloc[:1])["expected"]
    assert table.loc["fitted[0]", "mean"] == pytest.approx(expected.mean())


def test_chains_that_disagree_warn():
    model, idata = index_fit()
    idata = idata.copy(deep=True)
    idata["posterior"]["link_polynomial"].values[0, :, 0] += 2
    table = short(model, idata)
    assert table.loc["fitted[0]", "r_hat"] > 1.1 > table.loc["omega[a]", "r_hat"]


def test_a_variable_that_never_moves_warns():
    model, idata = index_fit()
    idata = idata.copy(deep=True)
    idata["posterior"]["y_variance"].values[:] = 9
    with pytest.warns(ConvergenceWarning, match="1 of .*y_variance"):
        bnp.diagnose(model, idata)


def shifted(posterior):
    posterior["link_polynomial"].values[0, :, 0] += 20


def drifting(posterior):
    posterior["y_variance"].values[:] = np.repeat(posterior["y_variance"].values[:, ::20], 20, 1)


def frozen(posterior):
    posterior["y_variance"].values[:] = 9


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (shifted, "several modes"),
        (drifting, r"slowly.*draws=\d+"),
        (frozen, "y_variance never moved"),
    ],
)
def test_the_advice_fits_the_cause(change, advice):
    model, idata = index_fit()
    change((idata := idata.copy(deep=True))["posterior"])
    with pytest.warns(ConvergenceWarning, match=advice):
        bnp.diagnose(model, idata)
    with pytest.warns(ConvergenceWarning, match="too short"):
        bnp.diagnose(model, idata.isel(draw=slice(50)))


def test_too_few_atoms_are_named_and_all_of_dp_summary_is_covered(interpreted):
    model = bnp.single_index(
        pupils(), "y", ["a", "b"], group="school", knots=5, effects="dp", effect_atoms=2
    )
    idata = sample(model, 200)
    with pytest.warns(ConvergenceWarning, match="DP of group has too few atoms"):
        table = bnp.diagnose(model, idata)
    prefixes = {"noise": "y", "school effects": "group"}
    shown = {f"{prefixes[dp]}_{name}" for dp, name in bnp.dp_summary(model, idata, draws=4).index}
    assert shown - {"group_clusters"} <= set(table.index.str.replace(" ", "_"))


@pytest.mark.parametrize("seed", sampled(range(4), 4))
def test_pymc_raises_no_alarm_on_a_healthy_fit(seed):
    model = bnp.single_index(pupils(300, seed), "y", ["a", "b"], group="school")
    idata = pm.sample(model=model, chains=2, cores=1, random_seed=seed, quiet=True)
    assert [w.message for w in run_convergence_checks(idata, model) if "rhat" in w.message] == []


def test_one_chain_is_compared_half_against_half():
    model, idata = index_fit()
    idata = idata.isel(chain=[0], draw=slice(301)).copy(deep=True)
    assert short(model, idata)["r_hat"].max() < 1.1
    idata["posterior"]["y_variance"].values[:, 150:] *= 2
    assert short(model, idata).loc["y_variance", "r_hat"] > 1.5


@pytest.mark.parametrize("draws", [1, 3])
def test_too_few_draws_for_a_diagnosis_warn(draws):
    model, idata = index_fit()
    assert short(model, idata.isel(chain=[0], draw=slice(draws)))["r_hat"].isna().all()


def test_several_responses(interpreted):
    table = short(*surface_fit())
    assert kinds(table) == {
        "y_variance",
        "fitted",
        "log_likelihood",
        "y: intercept",
        "z/2: intercept",
    }
    assert table.index.str.startswith("fitted").sum() == 2 * 40


OUTCOMES = {
    "binary": (lambda y: y > 50, set()),
    "ordinal": (lambda y: np.digitize(y, [42, 47, 53, 58]), {"y_variance", "y_cutpoints"}),
    "count": (lambda y: np.exp(y / 25).round(), {"y_variance"}),
    "poisson": (lambda y: np.exp(y / 25).round(), set()),
    "negative_binomial": (lambda y: np.exp(y / 25).round(), {"y_dispersion"}),
    "continuous": (lambda y: y.clip(45), {"y_variance"}),
}


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_every_outcome(outcome, interpreted):
    observe, own = OUTCOMES[outcome]
    rows = pupils(60).assign(y=lambda table: observe(table["y"]))
    censored = (45, None) if outcome == "continuous" else None
    model = index_model(rows, outcome=outcome, censored=censored)
    idata = sample(model)
    table = short(model, idata)
    shared = {
        "intercept",
        "omega",
        "group_effect (centred)",
        "group_sd",
        "fitted",
        "log_likelihood",
    }
    assert kinds(table) == shared | own
    assert np.isfinite(table).all(axis=None)
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    total = idata["log_likelihood"]["y"].sum("row").mean()
    assert table.loc["log_likelihood", "mean"] == pytest.approx(total)


def test_a_hand_written_model_has_its_own_variables_and_no_sign(interpreted):
    rows = pupils(60)
    with pm.Model(coords={"covariate": ["a", "b"]}) as model:
        omega = bnp.VonMisesFisher("w", mu=[1, 1], dims="covariate")
        g = bnp.free_knot_spline("g", bnp.index(rows[["a", "b"]].to_numpy(), omega), knots=5)
        mean = g + bnp.dp_effects("school", rows["school"]) + pm.Normal("own") * (rows["a"] > 0)
        bnp.dp_normal("score", mean, observed=rows["y"])
    idata = sample(model)
    table = short(model, idata)
    assert kinds(table) == {
        "w", "school_effect (centred)", "own", "own score", "intercept score",
        "fitted score", "log_likelihood score",
        "school_concentration", "school_base_sd", "school_sd", "school clusters",
        "score_concentration", "score_shape", "score_rate", "score clusters",
    }  # fmt: skip
    idata["posterior"]["w"].values[0] *= -1
    assert short(model, idata).loc["w[a]", "r_hat"] == pytest.approx(table.loc["w[a]", "r_hat"])


@pytest.mark.parametrize("observed", [[0.3, 1.2], 0.3, None], ids=["vector", "scalar", "none"])
def test_a_model_with_none_of_our_blocks(observed, interpreted):
    with pm.Model() as model:
        level = pm.Normal("level")
        if observed is not None:
            pm.Normal("y", level, observed=observed)
    draws = np.random.default_rng(0).normal(size=(2, 400))
    table = bnp.diagnose(model, az.from_dict({"posterior": {"level": draws}}))
    own = ["level", "log_likelihood y"][: 1 + (observed is not None)]
    assert list(table.index.drop("intercept y", errors="ignore")) == own
    assert table.loc["level", "mean"] == pytest.approx(draws.mean())
