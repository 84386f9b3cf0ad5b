"""`loo` and `predict_summary` against the same results computed all at once."""

import tracemalloc
import warnings

import arviz_stats as azs
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from fits import index_fit, index_model, ordinal_model, pupils, sample, surface_fit
from scipy import stats

import bnpreg as bnp
from bnpreg import evaluation


@pytest.mark.filterwarnings("ignore:.*Pareto")
def test_loo_in_chunks_equals_arviz(monkeypatch):
    monkeypatch.setattr(evaluation, "CHUNK", 50)
    model, idata = index_fit()
    whole = azs.loo(pm.compute_log_likelihood(idata.copy(), model=model, progressbar=False))
    ours = bnp.loo(model, idata)
    for name in ("elpd", "se", "p", "good_k", "n_samples", "n_data_points", "warning"):
        assert ours[name] == pytest.approx(whole[name])
    xr.testing.assert_allclose(ours.elpd_i, whole.elpd_i)
    xr.testing.assert_allclose(ours.pareto_k, whole.pareto_k)
    assert "log_likelihood" not in idata


def test_loo_warns_of_a_row_that_it_cannot_score():
    table = pupils()
    table.iloc[0, -1] += 200
    model = index_model(table)
    with pytest.warns(UserWarning, match="Pareto k is above .* cross_validate"):
        result = bnp.loo(model, sample(model))
    assert result.warning
    assert result.pareto_k.values.argmax() == 0


def test_a_high_k_that_cannot_move_the_score_raises_no_warning():
    model, idata = index_fit()
    idata = idata.isel(chain=[0, 0], draw=[0] * 500).copy(deep=True)
    jitter = np.random.default_rng(0).pareto(0.8, size=(2, 500)).clip(max=1e3)
    idata["posterior"]["link_polynomial"].values[..., 0] += 1e-4 * jitter
    with warnings.catch_warnings(action="error"):
        result = bnp.loo(model, idata)
    assert result.warning and result.pareto_k.max() > 0.7


@pytest.mark.usefixtures("interpreted")
def test_loo_of_a_hand_written_model_matches_the_closed_form():
    rng, n, draws = np.random.default_rng(0), 20, 1000
    y = rng.normal(size=n)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=y)
    mu = rng.normal(y.mean(), n**-0.5, (2, draws // 2))
    coords = {"chain": [0, 1], "draw": np.arange(draws // 2)}
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset({"mu": (list(coords), mu)}, coords)})
    exact = stats.norm.logpdf(y, (y.sum() - y) / (n - 1), np.sqrt(n / (n - 1)))
    error = stats.norm.logpdf(y, mu.reshape(-1, 1)).std(0) / np.sqrt(draws)
    assert np.all(np.abs(bnp.loo(model, idata).elpd_i.values - exact) < 5 * error)


@pytest.mark.filterwarnings("ignore")
def test_loo_does_not_score_rows_whose_density_is_nan():
    model, idata = index_fit()
    broken = idata.copy(deep=True)
    broken.posterior["link_polynomial"][0, 1] = np.nan
    assert np.isnan(bnp.loo(model, broken).elpd_i).all()


def test_loo_refuses_a_trace_of_other_data():
    with pytest.raises(ValueError, match="sampled on other data"):
        bnp.loo(index_model(pupils(seed=1)), index_fit()[1])


@pytest.mark.parametrize("fit", [index_fit, surface_fit])
def test_summary_describes_the_draws_of_predict(fit, monkeypatch):
    monkeypatch.setattr(evaluation, "CHUNK", 25)
    model, idata = fit()
    responses = list(model.spec.schema.responses)
    new = model.table.drop(columns=responses)
    summary = bnp.predict_summary(model, idata, new, prob=0.8, draws=40, random_seed=3)
    draws = bnp.predict(model, idata, new, draws=40, random_seed=3)
    if len(responses) > 1:
        summary, draws = summary[responses[1]], draws.sel(response=responses[1])
    pd.testing.assert_index_equal(summary.index, new.index)
    for name, values in draws.items():
        over = ["chain", "draw"]
        wanted = [values.mean(over), values.std(over), *values.quantile([0.1, 0.9], over)]
        np.testing.assert_allclose(summary.filter(like=name).T, wanted)


def test_summary_gives_class_probabilities():
    model = ordinal_model(top=15)
    summary = bnp.predict_summary(model, sample(model), model.table, random_seed=0)
    shares = summary[["probability[low]", "probability[mid]", "probability[high]"]]
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(shares @ np.arange(3), summary["expected_mean"], atol=1e-12)
    assert summary[["predicted_lower", "predicted_upper"]].isin([0, 1, 2]).all(axis=None)


def test_summary_never_holds_rows_by_draws(monkeypatch):
    monkeypatch.setattr(evaluation, "CHUNK", 200)
    (model, idata), new = index_fit(), pupils(10_000)
    assert bnp.predict_summary(model, idata, new.iloc[:0]).shape == (0, 10)
    bnp.predict_summary(model, idata, new.iloc[:1], draws=2)  # compiles
    tracemalloc.start()
    bnp.predict_summary(model, idata, new, draws=200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 200 * len(new) / 2


def test_summary_refuses_a_percentage():
    with pytest.raises(ValueError, match="prob=90 must lie between 0 and 1"):
        bnp.predict_summary(*index_fit(), pupils(), prob=90)


@pytest.mark.filterwarnings("ignore")
def test_a_row_that_is_certain_in_every_draw_scores_zero():
    x = np.linspace(-2, 2, 100)
    table = pd.DataFrame({"x": x, "y": np.maximum(30 * x + np.sin(50 * x) / 10, 0)})
    priors = {"link_slab": 1e-6}
    model = bnp.single_index(
        table, "y", ["x"], degree=1, censored=(0, None), noise="normal", priors=priors
    )
    result = bnp.loo(model, sample(model))
    np.testing.assert_allclose(result.elpd_i[:10], 0, atol=1e-15)
    assert (result.pareto_k[:10] == 0).all()
