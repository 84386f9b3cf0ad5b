"""`predict` for any rows: few or many, in unseen groups, and far outside the data."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pymc as pm
import pytest
from fits import index_fit, index_model, pupils, surface_fit
from monte_carlo import assert_follows, assert_frequencies
from scipy import stats

import bnpreg as bnp
from bnpreg import evaluation

NEW = pupils(7, seed=1).assign(school=["p", "new", "q", "other", "new", "u", "p"])


def sample(model):
    return pm.sample(
        10, tune=30, chains=1, model=model, random_seed=0, progressbar=False,
        compute_convergence_checks=False, bnpreg={"sweeps": 1},
    )  # fmt: skip


@pytest.mark.parametrize("rows", [0, 1, 2, 40])
@pytest.mark.parametrize("fit, last", [(index_fit, ()), (surface_fit, (2,))])
def test_any_number_of_rows(fit, last, rows):
    model, idata = fit()
    table = model.table.iloc[:rows]
    prediction = bnp.predict(model, idata, table, draws=6)
    assert list(prediction["row"].values) == list(table.index)
    assert prediction["predicted"].shape == (2, 3, rows, *last)
    whole = bnp.predict(model, idata, model.table, draws=6).isel(row=slice(rows))
    for name in ("expected", "log_density"):
        np.testing.assert_allclose(prediction[name], whole[name])


def test_a_row_does_not_depend_on_the_others_or_on_the_chunks(monkeypatch):
    whole = bnp.predict(*index_fit(), NEW, draws=20, random_seed=0)
    monkeypatch.setattr(evaluation, "CHUNK", 2)
    for rows in ([3], [6, 4, 3, 0], range(7)):
        part = bnp.predict(*index_fit(), NEW.iloc[rows], draws=20, random_seed=0)
        for name in ("expected", "log_density"):
            np.testing.assert_allclose(part[name], whole[name].isel(row=rows))


def test_the_density_and_the_draws_are_normal_about_the_expectation():
    model, idata = index_fit()
    prediction = bnp.predict(model, idata, NEW, random_seed=0)
    sd = np.sqrt(idata["posterior"]["y_variance"].values[..., None])
    law = stats.norm(prediction["expected"], sd)
    np.testing.assert_allclose(prediction["log_density"], law.logpdf(NEW["y"]))
    assert_follows(law.cdf(prediction["predicted"]).ravel(), "uniform")
    assert prediction.equals(bnp.predict(model, idata, NEW, random_seed=0))
    assert "log_density" not in bnp.predict(model, idata, NEW.drop(columns="y"), draws=2)


def new_effects(model, idata, labels):
    """The effects of these groups, by comparison with a known group at the same covariates."""
    table = pd.DataFrame({"a": 0.0, "b": 0.0, "school": ["p", *labels]})
    expected = bnp.predict(model, idata, table, random_seed=0)["expected"].values
    known = idata["posterior"]["group_effect"].sel(group_level=["p"]).values
    return expected[..., 1:] - expected[..., :1] + known


def test_an_unseen_group_draws_a_normal_effect_that_its_rows_share():
    model, idata = index_fit()
    effects = new_effects(model, idata, ["new", "other", "new"])
    np.testing.assert_allclose(effects[..., 0], effects[..., 2])
    standard = effects / idata["posterior"]["group_sd"].values[..., None]
    assert_follows(standard[..., 0].ravel(), "norm")
    assert_follows((standard[..., 0] - standard[..., 1]).ravel() / np.sqrt(2), "norm")


def test_an_unseen_group_draws_an_atom_by_its_weight(interpreted):
    model = bnp.single_index(
        pupils(), "y", ["a", "b"], group="school", knots=5, effects="dp", effect_atoms=4
    )
    idata = sample(model)
    idata["posterior"]["group_sticks"].values[:] = -np.log1p(-np.array([0.1, 0.5, 0.8]))
    effects = new_effects(model, idata, [f"new {j}" for j in range(300)])
    gaps = np.abs(effects[..., None] - idata["posterior"]["group_atoms"].values[:, :, None])
    np.testing.assert_allclose(gaps.min(-1), 0, atol=1e-9)
    assert_frequencies(gaps.argmin(-1).ravel(), [0.1, 0.45, 0.36, 0.09])


@pytest.mark.parametrize(
    "draws, kept", [(1, [0]), (7, [0, 125, 250, 375]), (10**6, list(range(500)))]
)
def test_draws_thins_each_chain_evenly(draws, kept):
    table = NEW.iloc[[0, 2]]
    thinned = bnp.predict(*index_fit(), table, draws=draws)["expected"]
    assert thinned.equals(bnp.predict(*index_fit(), table)["expected"].sel(draw=kept))


@pytest.mark.parametrize("draws", [0, -1, 2.5, "all"])
def test_bad_draws_are_refused(draws):
    with pytest.raises(ValueError, match=f"draws={draws!r}"):
        bnp.predict(*index_fit(), NEW, draws=draws)


def test_a_prediction_that_exceeds_the_memory_is_refused(monkeypatch):
    model, idata = index_fit()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1e6))
    with pytest.raises(MemoryError, match=r"120 rows needs 0.00288 GB.*Lower draws"):
        bnp.predict(model, idata, model.table)
    assert bnp.predict(model, idata, model.table, draws=100).nbytes < 1e6


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_link_continues_as_a_straight_line(degree, side, interpreted):
    model, far = index_model(pupils(), degree=degree), side * np.arange(10.0, 16)
    table = pd.DataFrame({"a": far, "b": far, "school": "p"})
    expected = bnp.predict(model, sample(model), table)["expected"].values
    assert np.abs(np.diff(expected)).min() > 1e-4
    np.testing.assert_allclose(np.diff(expected, 2), 0, atol=1e-7)


@pytest.mark.parametrize("builder", [bnp.single_index, bnp.surface])
def test_a_variance_function_levels_off(builder, interpreted):
    model = builder(pupils(), "y", ["a", "b"], noise="normal", heteroscedastic=True)
    idata = sample(model).isel(draw=[-1])
    table = pd.DataFrame({"a": [0, 1e3, 1e4], "b": [0, 1e3, 1e4]})
    table["y"] = bnp.predict(model, idata, table)["expected"].values.ravel()
    # At its own mean, a normal's log density is minus its log sd, and a constant.
    inside, far, further = bnp.predict(model, idata, table)["log_density"].values.ravel()
    assert further == pytest.approx(far, abs=1e-3)
    assert 1e-3 < abs(far - inside) < 3


def test_a_rate_far_outside_the_data_is_the_one_that_counts_are_drawn_from(interpreted):
    model = index_model(pupils(60).eval("y = floor(exp(y / 25))"), outcome="poisson")
    idata = sample(model)
    idata["posterior"]["link_polynomial"].values[..., 2] = 100
    table = pd.DataFrame({"a": [1e3], "b": [1e3], "school": "p"})
    prediction = bnp.predict(model, idata, table, random_seed=0)
    cap = 10 * (model.table["y"].max() + 0.5)
    np.testing.assert_allclose(prediction["expected"], cap)
    assert (abs(prediction["predicted"] - cap) < 5 * np.sqrt(cap)).all()


def test_a_missing_column_is_to_be_added():
    model, idata = index_fit()
    with pytest.raises(ValueError, match=r"no column 'school'.*add it.*new group"):
        bnp.predict(model, idata, model.table.drop(columns="school"))
