"""K-fold cross-validation: its folds, its scores, its executors and its guards."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import arviz_stats as azs
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from fits import index_fit, index_model, ordinal_model, pupils, surface_fit
from scipy import stats

import bnpreg as bnp
from bnpreg import held_out
from bnpreg.folds import assign_folds, groups_by

pytestmark = pytest.mark.filterwarnings("ignore::bnpreg.ConvergenceWarning")
QUICK = {"folds": 2, "draws": 40, "tune": 40, "cores": 1, "random_seed": 0, "progressbar": False}
QUICK["shuffle"] = False


@cache
def two_folds():
    return bnp.cross_validate(index_fit()[0], **QUICK)


def dealt(table, folds, by=None, shuffle=None, seed=0, data=None):
    groups = by and groups_by(by, data, table.index)
    return assign_folds(table.index, folds, by, groups, shuffle, np.random.default_rng(seed))


def test_rows_and_groups_are_dealt_in_turn():
    table = pupils(40)
    assert list(dealt(table, 3, shuffle=False)) == list(np.arange(40) % 3)
    first, again, other = (dealt(table, 4, shuffle=True, seed=seed) for seed in (0, 0, 1))
    assert list(np.arange(40) % 4) != list(first) == list(again) != list(other)
    assert list(first.value_counts()) == [10] * 4

    kept = table.iloc[:3:-1]  # as when the model has dropped incomplete rows
    fold = pd.Series(dealt(kept, 3, "school", data=table), kept.index)
    assert (fold.groupby(kept["school"]).nunique() == 1).all()
    assert fold.nunique() == 3
    assert list(dealt(kept, table["school"])) == list(kept["school"])


@pytest.mark.parametrize("period", [2, 4, 5, 10, 12, 20])
def test_default_folds_are_balanced_fixed_and_follow_no_period(period):
    table = pupils(20 * period)
    fold, (year, firm) = dealt(table, 5).codes, np.divmod(np.arange(len(table)), period)
    assert list(fold) == list(dealt(table, 5, seed=1))
    assert (np.sort(fold.reshape(-1, 5)) == np.arange(5)).all()
    assert pd.Series(fold).groupby(firm).nunique().min() >= 4
    assert period < 4 or pd.Series(fold).groupby(year).nunique().min() > 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"folds": 1}, "from 2 to the 120 rows"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": 7, "by": "school"}, "6 groups in 'school'"),
        ({"by": "district"}, "no column 'district'.*pass data="),
        ({"folds": [0, 1]}, "2 labels for 120 rows"),
        ({"folds": [0] * 120}, "one label"),
        ({"folds": [0, 1, None] * 40}, "Every row needs a fold"),
        ({"folds": [0, 1] * 60, "by": "school"}, "leave out by"),
        ({"folds": pd.Series([0, 1] * 60)}, "cannot be matched"),
    ],
)
def test_wrong_folds_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        bnp.cross_validate(index_fit()[0], **keywords)


@pytest.mark.filterwarnings("ignore:.*Pareto", "ignore:Comparing LOO")
@pytest.mark.long
def test_k_fold_and_loo_agree_within_their_error():
    model, idata = index_fit()
    k_fold = bnp.cross_validate(model, **QUICK | {"folds": 6, "draws": 300, "tune": 100})
    loo = bnp.loo(model, idata)
    xr.testing.assert_equal(k_fold.elpd_i["row"], loo.elpd_i["row"])
    table = azs.compare({"k-fold": k_fold, "loo": loo}, round_to="none")
    assert -table["elpd_diff"].min() < 3 * table["dse"].max() < loo.se
    assert azs.compare({"six": k_fold, "two": two_folds()})["weight"].sum() == pytest.approx(1)


def test_a_fold_is_scored_by_a_model_of_the_other_rows_alone():
    table, result = pupils(), two_folds()
    model, test = index_model(table.iloc[::2]), table.iloc[1::2]
    seed = np.random.default_rng(0).integers(2**62, size=2).tolist()[1]
    idata = pm.sample(40, tune=40, model=model, cores=1, random_seed=seed, quiet=True)
    assert result.folds["elpd"][1] == pytest.approx(bnp.lpds(model, idata, test))
    assert result.folds["joint_lpds"][1] == pytest.approx(bnp.lpds(model, idata, test, joint=True))
    expected = bnp.predict_summary(model, idata, test)["expected_mean"]
    np.testing.assert_allclose(result.expected[test.index], expected)
    assert result.lpds == pytest.approx(result.folds["elpd"].mean())
    assert result.joint_lpds == pytest.approx(result.folds["joint_lpds"].mean())


def test_unseen_groups_score_worse_than_seen_ones():
    result = bnp.cross_validate(index_fit()[0], by="school", **QUICK)
    assert (result.fold.groupby(pupils()["school"]).nunique() == 1).all()
    assert result.elpd < two_folds().elpd


def test_a_seed_gives_the_same_scores_in_processes_and_threads(capsys):
    model, wanted = index_fit()[0], two_folds().elpd_i
    forked = bnp.cross_validate(model, **QUICK | {"cores": 2, "progressbar": True})
    xr.testing.assert_equal(forked.elpd_i, wanted)
    assert "2/2" in capsys.readouterr().out
    with ThreadPoolExecutor(2) as executor:
        xr.testing.assert_equal(
            bnp.cross_validate(model, executor=executor, **QUICK).elpd_i, wanted
        )


def test_a_seed_gives_the_same_scores_on_dask():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, distributed.Client(cluster) as client:
        result = bnp.cross_validate(index_fit()[0], executor=client.get_executor(), **QUICK)
    xr.testing.assert_equal(result.elpd_i, two_folds().elpd_i)


def test_a_failed_fold_is_named_and_the_others_are_kept():
    table = pupils()
    labels = np.where(table["school"] == "p", "small", "large")  # one school is too few to fit
    with pytest.warns(RuntimeWarning, match="fold 'large': ValueError: Column 'school'"):
        result = bnp.cross_validate(index_model(table), **QUICK | {"folds": labels})
    np.testing.assert_array_equal(np.isfinite(result.pointwise), labels == "small")
    assert result.folds["error"].notna().to_dict() == {"large": True, "small": False}
    assert result.warning
    assert np.isnan([result.elpd, result.lpds, result.joint_lpds]).all()


def test_folds_that_did_not_mix_are_named(monkeypatch):
    def apart(model, options, sample=held_out._sample):
        idata = sample(model, options)
        idata["posterior"]["link_polynomial"].values[0, :, 0] += 10
        return idata

    monkeypatch.setattr(held_out, "_sample", apart)
    with pytest.warns(bnp.ConvergenceWarning, match="not mixed in fold 0 .* fold 1"):
        assert bnp.cross_validate(index_fit()[0], **QUICK).warning


def test_values_too_rare_for_a_fold_are_scored_and_reported():
    table = pupils().assign(flag=np.arange(120) == 0, kind=["x", "x", "z", "z", "x", "x"] * 20)
    table.loc["pupil 2", "kind"] = "rare"
    with pytest.warns(UserWarning, match="(?s)fold 0: 'flag' is constant.*'rare' in 'kind'.*'x'"):
        result = bnp.cross_validate(index_model(table, ["a", "flag", "kind"]), **QUICK)
    assert np.isfinite(result.elpd_i).all()


def test_a_class_missing_from_the_training_rows_is_unlikely_but_possible():
    model = ordinal_model(top=1)
    scores = bnp.cross_validate(model, **QUICK).elpd_i.values
    assert np.isfinite(scores).all()
    assert scores[model.table["y"] == "high"].item() < np.median(scores)


@pytest.mark.long
def test_several_responses_have_a_mean_each():
    model = surface_fit()[0]
    result = bnp.cross_validate(model, **QUICK | {"shuffle": True})
    assert list(result.expected.columns) == ["y", "z/2"]
    assert (result.expected - model.table[["y", "z/2"]]).std()["y"] < model.table["y"].std()


def test_a_grid_scores_each_point_as_cross_validate_does():
    model = index_fit()[0]
    grid = bnp.cross_validate_knots(model, knots=np.array([3, 5]), **QUICK)
    assert list(grid.columns) == ["knots", "elpd", "se", "lpds", "joint_lpds"]
    assert list(grid.iloc[1]) == [5, *(two_folds()[name] for name in grid.columns[1:])]
    assert grid["elpd"][0] != grid["elpd"][1]
    with pytest.raises(ValueError, match="Give values to try for knots"):
        bnp.cross_validate_knots(model, surface_knots=[3])


def test_a_model_that_cannot_be_rebuilt_is_refused():
    with index_model(pupils()) as model:
        pm.Potential("penalty", -model["group_sd"])
    with pytest.raises(ValueError, match=r"gained \['penalty'\].*cross_validate\(build"):
        bnp.cross_validate(model)
    with pytest.raises(TypeError, match=r"cross_validate\(build"):
        bnp.cross_validate(pm.Model(), data=pupils())


def spline_model(table):
    with pm.Model() as model:
        mean = bnp.free_knot_spline("g", table["a"].to_numpy(), knots=3)
        bnp.normal("y", mean, observed=table["y"].to_numpy())
    return model


def mean_model(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=np.asarray(y))
    return model


@pytest.mark.usefixtures("interpreted")
def test_a_hand_written_model_matches_the_closed_form():
    y, draws = np.random.default_rng(0).normal(1, 1, 12), 1000
    keywords = QUICK | {"draws": draws // 2, "step": lambda model: pm.Slice(model=model)}
    result = bnp.cross_validate(
        lambda t: mean_model(t["y"]), data=pl.DataFrame({"y": y}), **keywords
    )
    test, mean, variance = y[::2], y[1::2].sum() / 7, 1 / 7
    joint = stats.multivariate_normal.logpdf(test, np.full(6, mean), np.eye(6) + variance)
    exact = stats.norm.logpdf(test, mean, np.sqrt(1 + variance))

    mu = np.random.default_rng(1).normal(mean, np.sqrt(variance), (10_000, 1))
    density = stats.norm.pdf(test, mu)
    error = stats.variation(np.column_stack([density, density.prod(1)])) / np.sqrt(draws / 2)
    gaps = [*(result.elpd_i.values[::2] - exact), result.folds["joint_lpds"][0] - joint]
    assert np.all(np.abs(gaps) < 4 * error)
    assert np.all(np.abs(result.expected[::2] - mean) < 4 * np.sqrt(2 / draws))


@pytest.mark.usefixtures("interpreted")
def test_our_blocks_keep_the_training_scaling_in_a_hand_written_model():
    table = pupils()
    result = bnp.cross_validate(spline_model, data=table, **QUICK)
    assert result.elpd > stats.norm.logpdf(table["y"], table["y"].mean(), table["y"].std()).sum()
    assert (result.expected - table["y"]).std() < 0.8 * table["y"].std()


def school_model(table):
    with pm.Model() as model:
        bnp.normal("y", bnp.normal_effects("school", table["school"]), observed=table["y"])
    return model


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    ("build", "by", "message"),
    [
        (lambda t: mean_model(stats.zscore(t["a"])), None, "likelihood changes.*scales"),
        (lambda t: mean_model(np.sort(t["a"])), None, "likelihood changes.*sorts"),
        (lambda t: mean_model(t["a"][1:]), None, "one value for each row"),
        (school_model, "school", r"shapes of \['school_effect'\].*unseen group"),
    ],
)
def test_a_function_that_depends_on_the_held_out_rows_is_refused(build, by, message):
    keywords = QUICK | {"step": lambda model: pm.Slice(model=model)}
    with pytest.raises(ValueError, match=message):
        bnp.cross_validate(build, data=pupils(30), by=by, **keywords)
