"""Traces, rows and groups that are not the same are never taken to be."""

import signal
from functools import partial

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from fits import index_fit, index_model, pupils, sample
from scipy import stats
from scipy.special import logsumexp

import bnpreg as bnp
from bnpreg import held_out, joint_score
from bnpreg.models.dirichlet import log_weights
from bnpreg.pairing import RowDigests

pytestmark = pytest.mark.filterwarnings("ignore::bnpreg.ConvergenceWarning", "ignore:Pareto")
QUICK = {"draws": 30, "tune": 30, "cores": 1, "random_seed": 0, "progressbar": False}
TABLE = pupils()
OTHERS = {
    "a cell": lambda: index_model(TABLE.assign(a=TABLE["a"] + 1e-6 * (np.arange(120) == 7))),
    "the order": lambda: index_model(TABLE[::-1]),
    "the units": lambda: index_model(TABLE.assign(b=10 * TABLE["b"])),
    "the outcome": lambda: index_model(TABLE.assign(y=TABLE["y"] + 1)),
    "the groups": lambda: index_model(TABLE.assign(school=TABLE["school"].to_numpy()[::-1])),
    "an option": lambda: index_model(TABLE, placement="percentiles"),
    "a limit": lambda: index_model(TABLE, censored=(0, None)),
    "a prior": lambda: index_model(TABLE, priors={"link_slab": pm.HalfNormal.dist(1)}),
}


@pytest.mark.parametrize("other", OTHERS.values(), ids=OTHERS)
def test_every_function_refuses_another_models_trace(other, tmp_path):
    model, (_, idata) = other(), index_fit()
    calls = [partial(f, data=TABLE) for f in (bnp.predict, bnp.predict_summary, bnp.lpds)]
    calls += [bnp.loo, bnp.diagnose, bnp.dp_summary, partial(bnp.save, tmp_path / "fit.nc")]
    calls += [bnp.marginal_effects, bnp.partial_dependence, bnp.variable_importance]
    calls += [bnp.plot_link, bnp.plot_weights, bnp.plot_group_effects, bnp.plot_log_likelihood]
    for call in calls:
        with pytest.raises(ValueError, match="this model's own trace"):
            call(model, idata)


def by_hand(x=TABLE["a"], y=TABLE["y"], own=False, **options):
    with pm.Model() as model:
        g = bnp.free_knot_spline("g", x, **{"knots": 3} | options)
        bnp.normal("y", g + pm.Normal("own") if own else g, observed=y)
    return model


def test_a_hand_written_model_refuses_one_too(interpreted):
    idata = sample(by_hand(), 30)
    assert np.isfinite(bnp.loo(by_hand(), idata).elpd)
    for changes in [
        {"x": TABLE["b"]}, {"y": -TABLE["y"]}, {"knots": [-1, 0, 1]}, {"inclusion": 0.6},
        {"slab": pm.HalfNormal.dist(2)},
    ]:  # fmt: skip
        for call in (bnp.loo, bnp.diagnose):
            with pytest.raises(ValueError, match="this model's own trace"):
                call(by_hand(**changes), idata)
    with pytest.raises(ValueError, match=r"\['own'\], which the model lacks"):
        bnp.loo(by_hand(), sample(by_hand(own=True), 5))


@pytest.mark.parametrize(
    ("known", "asked"),
    [
        ("007", 7), ("S07", "S7"), ("12.0", "12"), (12, "1.2e1"), (0.1, np.float32(0.1)),
        ("1,5", 1.5), (b"Oslo", "Oslo"), ("Zürich", "Zurich"), ("St. Mary's", "St Marys"),
        ("north_east", "North-East"), ("2020-03-01 00:00:00", "2020-03-01"),
        ("1,000", 1000), ("2020-03-01T00:00:00Z", "2020-03-01"), ('"a"', "a"),
    ],
)  # fmt: skip
def test_a_known_group_in_another_spelling_is_refused(known, asked):
    for trained, new in [(known, asked), (asked, known)]:
        labels = pd.Series([trained, "other"] * 60, TABLE.index, object)
        schema = index_model(TABLE.assign(school=labels)).spec.schema
        with pytest.raises(ValueError, match="Column 'school' has"):
            schema.clean({"a": [0.0], "b": [0.0], "school": [new]})


@pytest.mark.parametrize(("known", "new"), [("1-11", "11-1"), ("A+", "A-"), (10, 100), (-1, 1)])
def test_a_label_that_only_resembles_one_is_new(known, new):
    schema = index_model(TABLE.assign(school=[known, "other"] * 60)).spec.schema
    assert schema.codes(schema.clean({"a": [0], "b": [0], "school": [new]}), "school")[1] == (new,)


def test_labels_that_a_float_has_rounded_are_refused():
    with pytest.raises(ValueError, match="'school' has labels too long for float32"):
        index_model(TABLE.assign(school=np.float32(20_000_000 + np.arange(120) % 9)))


@pytest.mark.parametrize("block", [bnp.normal_effects, bnp.dp_effects])
@pytest.mark.parametrize("code", [-1, 3])
def test_a_group_code_out_of_range_raises(block, code):
    with pm.Model():
        effects = block("school", pm.Data("code", [0, 1, 2]))
        pm.set_data({"code": [0, code]})
    with pytest.raises(ValueError, match="group code is negative or past the last"):
        pm.draw(effects, mode="FAST_COMPILE" if block is bnp.dp_effects else None)


def test_compare_refuses_other_rows_and_takes_the_same():
    def loo(table, x=("a", "b")):
        model = index_model(table, x)
        return bnp.loo(model, sample(model, 30))

    model, idata = index_fit()
    own, plain = bnp.loo(model, idata), idata.copy()
    pm.compute_log_likelihood(plain, model=model, progressbar=False)
    same = {"own": own, "renamed": loo(TABLE.reset_index()), "arviz": az.loo(plain, pointwise=True)}
    assert len(az.compare(same)) == 3
    for table in (TABLE.sort_values("a").reset_index(), TABLE.assign(y=np.log(TABLE["y"]))):
        with pytest.raises(ValueError, match="different rows"):
            az.compare({"own": own, "other": loo(table)})
    tied = TABLE.assign(y=(TABLE["y"] / 5).round()).sort_values("y")
    with pytest.raises(ValueError, match="different orders"):
        az.compare({"one": loo(tied), "other": loo(tied.sort_values(["y", "a"]))})


def test_rows_with_tied_outcomes_are_told_apart_by_the_rest_of_the_table():
    table = TABLE.assign(y=np.arange(120) >= 100).sample(frac=1, random_state=0).sort_values("y")

    def refuse(one, other):
        RowDigests.of(one["y"].to_numpy(int), one).refuse_others(
            RowDigests.of(other["y"].to_numpy(int), other)
        )

    refuse(table, table.reset_index(drop=True))
    refuse(table, table.assign(a=np.exp(table["a"])))
    for columns in (["y", "a"], ["y"]):
        with pytest.raises(ValueError, match="different rows"):
            refuse(table[columns][10:], table[columns].drop(table.index[50:60]))


@pytest.mark.long
def test_grouped_folds_count_groups():
    model = index_fit()[0]
    by_name = bnp.cross_validate(model, folds=2, by="school", **QUICK)
    by_labels = bnp.cross_validate(model, folds=TABLE["school"] < "s", **QUICK)
    totals = [result.pointwise.groupby(TABLE["school"]).sum() for result in (by_name, by_labels)]
    np.testing.assert_allclose(by_name.elpd_i, totals[0])
    assert by_labels.se == pytest.approx(np.sqrt(6 * np.var(totals[1])))
    dse = az.compare({"a": by_name, "b": by_labels}, round_to="none")["dse"].max()
    assert dse == pytest.approx(np.sqrt(6 * np.var(totals[0] - totals[1])))
    with pytest.raises(ValueError, match="the same by="):
        az.compare({"groups": by_name, "rows": bnp.cross_validate(model, folds=2, **QUICK)})


@pytest.mark.parametrize("block", [bnp.normal_effects, partial(bnp.dp_effects, atoms=5)])
def test_a_functions_unseen_groups_are_integrated_out_too(block, interpreted, monkeypatch):
    def build(table):
        with pm.Model(coords={"school": [*"pqrstu"]}) as model:
            effects = block("g", table["school"], sd=30.0, dims="school")
            bnp.normal("y", 50 + effects, observed=table["y"], variance=50.0)
        return model

    traces, right = [], held_out._sample
    monkeypatch.setattr(held_out, "_sample", lambda *a: traces.append(right(*a)) or traces[-1])
    result = bnp.cross_validate(build, data=TABLE, folds=TABLE["school"] < "s", **QUICK)
    schools = [rows["y"].to_numpy() - 50 for name, rows in TABLE.groupby("school") if name >= "s"]
    if "g_atoms" in (posterior := traces[0]["posterior"]):
        atoms, weights = posterior["g_atoms"].values, log_weights(posterior["g_sticks"].values, np)
        logs = (stats.norm(atoms[..., None], 50**0.5).logpdf(y).sum(-1) for y in schools)
        exact = logsumexp(sum(logsumexp(weights + log, -1) for log in logs), b=1 / 60)
    else:
        exact = sum(
            stats.multivariate_normal(cov=900 + 50 * np.eye(len(y))).logpdf(y) for y in schools
        )
    assert result.folds["joint_lpds"].iloc[0] == pytest.approx(exact, abs=0.01)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("press", [partial(signal.raise_signal, signal.SIGINT), interrupt])
def test_ctrl_c_stops_cross_validation(press, request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, usual))
    draws = []

    def callback(**_):
        draws.append(None)
        if len(draws) == 40:
            press()

    with pytest.raises(KeyboardInterrupt):
        bnp.cross_validate(index_fit()[0], folds=2, callback=callback, **QUICK)
    assert len(draws) == 40


def one_draw(model, **values):
    posterior = sample(model, 1)["posterior"].to_dataset().isel(chain=[0])
    for name, value in values.items():
        posterior[name].values[:] = value
    return xr.DataTree.from_dict({"posterior": posterior})


def errors_of(model, trace, new):
    """Of the rows, from the mean without any effects."""
    trace = trace.copy(deep=True)
    for name in [name for name in trace["posterior"] if name.endswith("_effect")]:
        trace["posterior"][name].values[:] = 0
    known = new.assign(**{g.name: g.levels[0] for g in model.spec.schema.groups})
    return new["y"].to_numpy() - bnp.predict(model, trace, known)["expected"].values[0, 0]


@pytest.mark.parametrize("sd", [0.01, 3, 500])
def test_the_joint_score_integrates_normal_effects(sd, monkeypatch):
    monkeypatch.setattr("bnpreg.evaluation.CHUNK", 25)
    model, new = index_fit()[0], pupils(40, 1).replace({"school": {"p": "x", "q": "y", "r": "z"}})
    trace = one_draw(model, group_sd=sd, y_variance=4, group_effect=0)
    school = new["school"].to_numpy(str)
    shared = (school[:, None] == school) & (school > "u")
    exact = stats.multivariate_normal(cov=4 * np.eye(40) + sd**2 * shared)
    found = bnp.lpds(model, trace, new, joint=True)
    assert found == pytest.approx(exact.logpdf(errors_of(model, trace, new)), abs=0.01)


def test_the_joint_score_sums_over_a_dps_atoms(interpreted):
    model = bnp.single_index(
        TABLE, "y", "a", group="school", knots=3, noise="normal", effects="dp", effect_atoms=4
    )
    trace, new = one_draw(model, y_variance=9), pupils(30, 1).assign(school=[*"xyz"] * 10)
    draw = trace["posterior"].isel(chain=0, draw=0)
    logs = stats.norm(draw["group_atoms"], 3).logpdf(errors_of(model, trace, new)[:, None])
    by_school = logs.reshape(10, 3, 4).sum(0) + log_weights(draw["group_sticks"].values, np)
    assert bnp.lpds(model, trace, new, joint=True) == pytest.approx(logsumexp(by_school, 1).sum())


def test_the_joint_score_takes_nested_groups_and_refuses_crossed_ones(interpreted):
    table = TABLE.assign(town=TABLE["school"] < "s")
    options = {"knots": 3, "noise": "normal", "effects": "normal"}
    model = bnp.single_index(table, "y", "a", group=["school", "town"], **options)
    trace = one_draw(model, group_sd=2, group2_sd=5, y_variance=4, group_effect=0, group2_effect=0)
    school, town = np.array([*"vvwwxxppyyqq"]), np.array([*"AAAAAAAA", *[True] * 4], object)
    new = pupils(12, 1).assign(school=school, town=town)
    covariance = 4 * np.eye(12) + 4 * ((school[:, None] == school) & (school > "u"))
    covariance += 25 * np.outer(town == "A", town == "A")
    exact = stats.multivariate_normal(cov=covariance).logpdf(errors_of(model, trace, new))
    assert bnp.lpds(model, trace, new, joint=True) == pytest.approx(exact, abs=0.01)
    with pytest.raises(joint_score.NoJointScore, match="crossed"):
        bnp.lpds(model, trace, new.assign(school=[*"vw"] * 6, town=[*"AAB"] * 4), joint=True)
