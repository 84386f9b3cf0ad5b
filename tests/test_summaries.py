"""Summaries against a linear truth, and against closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy.special import softmax
from scipy.stats import norm

import bnpreg as bnp
from bnpreg import (
    concentration_prior,
    dp_summary,
    marginal_effects,
    partial_dependence,
    variable_importance,
)
from bnpreg.clusters import allocations
from bnpreg.models.dirichlet import log_weights
from bnpreg.provenance import posterior_of
from bnpreg.views.builder import BuilderView

X = ["up", "kind", "idle", "flag", "down"]
SLOPES = {"up": 0.02, "idle": 0.0, "down": -3.0}


@pytest.fixture(autouse=True)
def interpreted():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 300
    table = pd.DataFrame(
        {
            "up": rng.normal(500, 100, n),
            "kind": pd.Categorical(rng.choice([10, 20, 30], n)),
            "idle": rng.normal(size=n),
            "flag": rng.random(n) < 0.4,
            "down": rng.normal(1, 0.3, n),
            "school": rng.integers(10, size=n),
        },
        index=rng.integers(50, size=n),
    )
    mean = table[list(SLOPES)] @ pd.Series(SLOPES) + (table["kind"] == 30) - 0.5 * table["flag"]
    return table.assign(y=mean + 2 * (table["school"] % 2) + rng.normal(0, 0.1, n))


def fit(table, x):
    model = bnp.single_index(table, "y", x, group="school", degree=1, noise_atoms=25, effects="dp")
    options = {"progressbar": False, "compute_convergence_checks": False}
    return model, pm.sample(50, tune=100, chains=2, cores=1, model=model, random_seed=0, **options)


@pytest.fixture(scope="module")
def linear(table):
    return fit(table, X)


def test_marginal_effects_recover_slopes_and_contrasts(linear):
    effects = marginal_effects(*linear)
    assert list(effects["covariate"]) == ["up", "kind", "kind", "idle", "flag", "down"]
    assert list(effects["contrast"][1:5]) == ["20 - 10", "30 - 10", "slope", "True - False"]
    widths = effects["upper"] - effects["lower"]
    assert (abs(effects["mean"] - [0.02, 0, 1, 0, -0.5, -3]) < widths).all()
    assert (widths < [0.001, 0.1, 0.1, 0.05, 0.1, 0.15]).all()


@pytest.mark.parametrize("order", [X, X[::-1]])
def test_partial_dependence_picks_the_named_column(table, linear, order):
    curves = partial_dependence(*(linear if order == X else fit(table, order)), list(SLOPES))
    for name, slope in SLOPES.items():
        curve = curves[curves["covariate"] == name]
        truth = table["y"].mean() + slope * (curve["value"].astype(float) - table[name].mean())
        np.testing.assert_allclose(curve["mean"], truth, atol=0.08)


def test_partial_dependence_is_the_average_prediction(table, linear):
    curve = partial_dependence(*linear, "up", points=9, rows=len(table), prob=0.5)
    for _, row in curve.iloc[[0, 6, 8]].iterrows():
        rows = table.drop(columns="y").assign(up=row["value"])
        draws = bnp.predict(*linear, rows)["expected"].mean("row").values
        wanted = [draws.mean(), *np.quantile(draws, [0.25, 0.75])]
        np.testing.assert_allclose(row[["mean", "lower", "upper"]].astype(float), wanted)


def test_importance_of_a_linear_term_is_its_sd(table, linear):
    importance = variable_importance(*linear, draws=20).set_index("covariate")["mean"]
    assert list(importance.index) == ["up", "down", "kind", "flag", "idle"]
    for name, slope in SLOPES.items():
        assert importance[name] == pytest.approx(abs(slope) * table[name].std(), rel=0.06, abs=0.02)


def test_dp_summary_counts_clusters_and_reports_the_trace(linear):
    summary, posterior = dp_summary(*linear, draws=20), linear[1].posterior
    assert list(summary.loc["noise"].index) == ["clusters", "concentration", "shape", "rate"]
    assert summary.loc[("noise", "rate"), "mean"] == pytest.approx(
        posterior["y_rate"].values.mean()
    )
    counts = [len(set(labels)) for labels in posterior["group_label"].values.reshape(-1, 10)]
    clusters = summary.loc["school effects"]
    assert clusters.loc["clusters", "mean"] == pytest.approx(np.mean(counts))
    assert clusters.loc["clusters", "lower"] == 2


def test_allocations_follow_their_conditional(table, linear):
    model, idata = linear
    posterior = posterior_of(model, idata).isel(chain=[0], draw=[0] * 100)
    variances, weights = np.full(25, 1.0), np.array([0.5, 0.3, 0.2])
    variances[:3] = 0.002, 0.01, 0.05
    posterior["y_variances"][:] = variances
    posterior["y_sticks"][:] = [np.log(2), np.log(2.5), *[50] * 22]
    np.testing.assert_allclose(
        np.exp(log_weights(posterior["y_sticks"][0, 0].values, np))[:3], weights
    )
    trace = xr.DataTree.from_dict({"posterior": posterior})
    mean = bnp.predict(model, trace, table.drop(columns="y"), draws=1)["expected"].values[0, 0]
    sds = np.sqrt(variances[:3] + model.spec.constants["y_floor"])
    chances = softmax(norm.logpdf((table["y"].values - mean)[:, None], 0, sds) + np.log(weights), 1)

    [labels] = allocations(BuilderView(model), posterior, model.table)
    shares = (labels[0, ..., None] == np.arange(3)).mean(0)
    assert np.abs(shares - chances).mean() < 0.04
    np.testing.assert_allclose(shares.mean(0), chances.mean(0), atol=0.012)
    assert list(dp_summary(model, trace, draws=10).loc["noise"].loc["clusters"]) == [3, 3, 3]


@pytest.mark.parametrize(("clusters", "n"), [(1.2, 10), (5, 130), (12, 2_000)])
def test_concentration_prior_gives_the_expected_clusters(table, clusters, n):
    prior = concentration_prior(clusters, n)
    alpha = pm.draw(prior, 4_000, random_seed=0)[:, None]
    counts = (alpha / (alpha + np.arange(n))).sum(1)
    assert counts.mean() == pytest.approx(clusters, abs=4 * counts.std() / np.sqrt(len(counts)))
    model = bnp.single_index(table, "y", X, group="school", priors={"group_concentration": prior})
    density = pm.logp(model["group_concentration"], 0.7).eval()
    assert density == pytest.approx(pm.logp(prior, 0.7).eval())


def test_bad_requests_are_named(linear):
    with pytest.raises(ValueError, match="between 1 and n=10"):
        concentration_prior(10, 10)
    with pytest.raises(ValueError, match=r"\['school'\] must name"):
        partial_dependence(*linear, "school")
    with pytest.raises(ValueError, match="prob=90"):
        marginal_effects(*linear, "flag", prob=90)
    with pytest.raises(TypeError, match=r"model must be a pm\.Model"):
        variable_importance(linear[1], linear[1])
