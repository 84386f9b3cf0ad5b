"""Default fits of groups that are hard to sample, against a known truth."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from fits import sample
from monte_carlo import Z

import bnpreg as bnp

pytestmark = [
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings("ignore::bnpreg.ConvergenceWarning"),  # of so short a run
]


def sites(rng, count, size):
    """Covariates a and b describe the site, and c the row."""
    site = np.arange(count * size) // size
    a, b = rng.normal(size=(2, count))[:, site]
    return pd.DataFrame({"site": site, "a": a, "b": b, "c": rng.normal(size=len(site))})


def assert_mixed(model, idata):
    assert bnp.diagnose(model, idata)["ess_bulk"].min() > 60


def test_groups_that_lie_a_hundred_standard_errors_apart():
    rng = np.random.default_rng(0)
    data = sites(rng, 100, 16)
    truth = np.sin(data["c"]) + 2.5 * rng.permutation(100)[data["site"]]
    data["y"] = truth + 0.1 * rng.normal(size=len(data))
    model = bnp.regression(data, "y", [bnp.Smooth("c", knots=10), bnp.Group("site")])
    assert_mixed(model, idata := sample(model, 200))
    found = bnp.predict_summary(model, idata, data[::16])
    assert np.abs((found["expected_mean"] - truth[::16]) / found["expected_sd"]).max() < Z
    assert found["expected_sd"].median() == pytest.approx(0.1 / 4, rel=0.15)


@pytest.mark.parametrize(
    "term",
    [
        bnp.Linear("a", "b", "c"),
        bnp.Index("a", "b", knots=10),
        bnp.Index("a", "b", "c", knots=10),
        bnp.Surface("a", "b", "c", surface_knots=4, additive_knots=1),
    ],
    ids=str,
)
def test_group_level_covariates_under_large_counts(term):
    rng = np.random.default_rng(0)
    data = sites(rng, 40, 10)
    log_rate = 5 + 0.4 * data["a"] + 0.3 * data["b"] + 0.3 * data["c"] * ("c" in term.columns)
    data["y"] = rng.poisson(np.exp(log_rate + 0.5 * rng.normal(size=40)[data["site"]]))
    model = bnp.regression(data, "y", [term, bnp.Group("site")], outcome="poisson")
    assert_mixed(model, idata := sample(model, 200))
    sd = bnp.summary(model, idata).groups.iloc[0]
    assert abs(sd["mean"] - 0.5) < Z * sd["sd"] < 0.5


def test_slopes_in_two_clusters_give_new_groups_two_clusters():
    rng = np.random.default_rng(0)
    data = sites(rng, 60, 12)
    slopes = np.resize([-2.0, 2.0], 60)[data["site"]]
    data["y"] = slopes * data["c"] + data["a"] + 0.3 * rng.normal(size=len(data))
    model = bnp.regression(data, "y", [bnp.Group("site", slopes=["c"])])
    new = pd.DataFrame({"site": 99, "c": [0.0, 1.0]})
    drawn = np.diff(bnp.predict(model, sample(model, 200), new, random_seed=0)["expected"]).ravel()
    assert np.mean(np.abs(np.abs(drawn) - 2) < 0.3) > 0.9
    assert np.mean(drawn > 0) == pytest.approx(0.5, abs=Z * 0.5 / 20)


def growth():
    rng = np.random.default_rng(0)
    data = sites(rng, 60, 12).assign(a=rng.normal(size=720))
    own = (rng.normal(size=(2, 60)) * [[1], [0.3]])[:, data["site"]]
    own -= own.mean(1, keepdims=True)
    return data.assign(y=data["a"] + (1 + own[1]) * data["c"] + own[0] + 0.5 * rng.normal(size=720))


def test_an_index_keeps_its_weights_beside_a_random_slope():
    model = bnp.single_index(growth(), "y", ["a", "c", bnp.Group("site", ["c"])], knots=10)
    weights = sample(model, 200)["posterior"]["omega"]
    assert np.all(abs(weights.mean(["chain", "draw"]) - 0.5**0.5) < 0.05)
    assert np.all(weights.std(["chain", "draw"]) < 0.05)


def test_plots_show_what_trades_with_a_mixtures_mean():
    terms = [bnp.Linear("a"), bnp.Smooth("c", knots=5), bnp.Group("site", ["c"])]
    model = bnp.regression(growth(), "y", terms, variance=[bnp.Group("site")])
    idata = sample(model, 200)
    x, y = bnp.plot_link(model, idata).collections[0].get_paths()[0].vertices.T
    assert np.abs(y - x)[np.abs(x) < 2].max() < 0.4
    peak = bnp.plot_noise_density(model, idata).collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(peak[np.abs(peak[:, 0]) < 1e-9, 1], 0.399 / 0.5, rtol=0.12)
    plt.close("all")
