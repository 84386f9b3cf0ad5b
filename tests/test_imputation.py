"""Missing covariates: the step against the model's own density, and the answers against truths."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from test_records import fit

import bnpreg as bnp
from bnpreg.custom_steps import imputation
from bnpreg.custom_steps.assignment import DefaultSteps
from bnpreg.custom_steps.engine.step import compiled_logp
from bnpreg.custom_steps.fast import CollapsedGibbs
from bnpreg.models.families.links import mean_of
from bnpreg.models.graph import Graph

pytestmark = pytest.mark.usefixtures("interpreted")

LINEAR = [bnp.Linear("a", "size", "kind", "rich", "budget")]


def gappy(rows=60, seed=0, share=0.3):
    """High outcomes lose covariates. `budget` is the school's, and two schools lack it."""
    rng = np.random.default_rng(seed)
    a, other, noise = rng.standard_normal((3, rows))
    school = np.arange(rows) % 10
    kind = np.digitize(a + rng.standard_normal(rows), [-0.5, 0.6])
    table = pd.DataFrame({"a": a, "size": np.exp(0.5 * a + 0.6 * other), "school": school})
    table = table.assign(
        kind=np.array(list("pqr"))[kind], rich=other + rng.standard_normal(rows) > 0
    )
    table["budget"] = pd.Series(rng.standard_normal(10)[school]).where(school > 1)
    table["y"] = a - 0.5 * table["size"] + 0.7 * (kind == 2) + 0.6 * noise
    for column in ("a", "size", "kind", "rich", "budget"):
        lost = rng.random(rows) < 2 * share * special.expit(2 * table["y"] + 1)
        table[column] = table[column].astype(object).mask(lost)
    return table.assign(y=table["y"].mask(np.arange(rows) < 3))


def build(table, x=LINEAR, **options):
    return bnp.regression(table, "y", x, missing="impute", group="school", **options)


def worst_drift(model):
    """With the outcome's parameters held, a right step leaves the mean of each score at zero. For
    an indicator, that score is its value less its chance given all else."""
    point = model.initial_point() | {"linear_coefficients": np.array([1, -0.5, 0, 1.5, 1, 0.5])}
    point["y_variance_log__"] = np.log(np.array(0.3))
    step = CollapsedGibbs(observed=model["y"], model=model, compile_kwargs={"mode": "NUMBA"})
    step.setup_chain(np.random.default_rng(0), 0, 0)
    step.values.load(point)
    logp, equations, scores = compiled_logp(step.values), model.equations, []
    cells = [np.unique(column[column > 0])[:2] - 1 for column in equations.cells.T]
    for turn in range(4_200):
        step.imputation()
        point = step.values.point
        if turn < 200 or turn % 4:
            continue

        def at(name, j, value, point=point):
            changed = point[name].copy()
            changed[j] = value
            return logp(point | {name: changed})[0]

        def slope(name, j, point=point):
            return (at(name, j, point[name][j] + 1e-6) - at(name, j, point[name][j] - 1e-6)) / 2e-6

        own = [
            slope("covariate_coefficients", j)
            for j in range(0, len(point["covariate_coefficients"]), 3)
        ]
        own += [slope("covariate_variances_log__", j) for j in range(3)]
        for feature, numbers in enumerate(cells):
            for j in numbers:
                value = point["imputed"][j]
                if not equations.binary[feature]:  # Stein's identity, for the function x
                    own.append(np.tanh(value) * slope("imputed", j) + 1 - np.tanh(value) ** 2)
                elif (equations.first == feature).sum() == 1:
                    own.append(value - special.expit(at("imputed", j, 1) - at("imputed", j, 0)))
                elif equations.first[feature] == feature:
                    levels = special.softmax(
                        [at("imputed", [j, j + 1], v) for v in ([0, 0], [1, 0], [0, 1])]
                    )
                    own += list(point["imputed"][j : j + 2] - levels[1:])
        scores.append(own)
    batches = np.reshape(scores, (40, -1, len(own))).mean(1)
    return np.abs(batches.mean(0) / batches.std(0) * 40**0.5).max()


@pytest.mark.long
def test_the_step_keeps_the_model_s_density():
    assert worst_drift(build(gappy())) < 4.5


@pytest.mark.long
def test_that_check_finds_a_step_that_ignores_the_outcome(monkeypatch):
    right = imputation.Imputation._log_likelihoods
    monkeypatch.setattr(imputation.Imputation, "_log_likelihoods", lambda self: 0 * right(self))
    assert worst_drift(build(gappy())) > 4.5


@pytest.mark.parametrize(
    "terms",
    [
        [bnp.Linear("a", "kind"), bnp.Smooth("size"), bnp.Group("rich2", slopes=["a"])],
        [bnp.Index("a", "size", "kind", select=True)],
        [bnp.Surface("a", "size", "budget")],
        [bnp.GaussianProcess("a", "size", "kind")],
    ],
)
def test_every_term_follows_the_imputed_cells(terms):
    model = build(gappy().assign(rich2=np.arange(60) % 4), terms, noise="normal", transform=None)
    [step] = DefaultSteps(model.value_vars, model, sweeps=2).methods
    point = model.initial_point()
    for _ in range(3):
        point = step.step(point)[0]
    [mean] = model.replace_rvs_by_values([mean_of(Graph(model), model["y"])])
    mean = model.compile_fn(mean, inputs=model.value_vars, on_unused_input="ignore")
    step.family.finish, step.mirrors = lambda: None, []  # which may leave the residual stale
    point, work = step.step(point)[0], step.family.work
    np.testing.assert_allclose(work.latent[0] - work.residual[0], mean(point), atol=1e-7)


def test_slopes_are_right_and_new_rows_are_drawn_without_their_outcomes(tmp_path):
    table = gappy(500)
    model = build(table)
    assert len(model.table) == 497
    assert model.spec.schema.imputed["budget"] == "school"
    assert model.table.groupby("school")["budget"].count().isin([0, 49, 50]).all()
    bnp.save(tmp_path / "fit.nc", model, fit(model, 200))
    model, idata = bnp.load(tmp_path / "fit.nc")
    found = bnp.summary(model, idata).coefficients[1:]
    assert np.all(np.abs(found["mean"] - [1, -0.5, 0, 0.7, 0, 0]) < 3 * found["sd"])
    effect = bnp.marginal_effects(model, idata, "a", draws=200)["mean"].item()
    assert effect == pytest.approx(found["mean"]["a"])

    new = pd.DataFrame(
        {"a": [1, np.nan], "size": 3.0, "kind": "r", "rich": True, "budget": np.nan, "school": 5}
    )
    blind, told = (
        bnp.predict(model, idata, t, random_seed=0)["expected"] for t in (new, new.assign(y=9.0))
    )
    np.testing.assert_allclose(blind, told)
    known, unknown = blind.std(("chain", "draw")).values
    assert unknown > 3 * known
    assert abs(blind.mean(("chain", "draw")).diff("row").item()) < 0.5  # as its size and kind imply


def test_a_covariate_that_training_rows_all_have_may_be_missing_in_new_ones():
    table = gappy(300, share=0).dropna(subset="y")
    model = build(table, [bnp.Linear("a", "size")])
    new = pd.DataFrame({"a": np.nan, "size": [0.3, 3.0], "school": 4})
    slope, level = np.polyfit(np.log(table["size"].astype(float)), table["a"].astype(float), 1)
    both = pd.concat([new, new.assign(a=level + slope * np.log(new["size"]))])
    found = bnp.predict_summary(model, fit(model), both, random_seed=0)
    mean, sd = found["expected_mean"].to_numpy(), found["expected_sd"].to_numpy()
    assert np.all(np.abs(mean[:2] - mean[2:]) < 4.5 * sd[:2] / 200**0.5)


@pytest.mark.parametrize("kind", ["weights", "sampling_weights"])
def test_a_heavy_row_s_cells_do_not_overfit_its_outcome(kind):
    rng = np.random.default_rng(0)
    x, z, noise = rng.standard_normal((3, 400))
    table = pd.DataFrame({"x": x, "z": z, "y": x + z + noise, "w": np.resize([1, 1, 1, 9], 400)})
    table["x"] = table["x"].mask(rng.random(400) < 0.5)
    model = bnp.regression(table, "y", [bnp.Linear("x", "z")], missing="impute", **{kind: "w"})
    sd = bnp.summary(model, fit(model, 200)).noise.loc["sd", "mean"]
    known = table["x"].notna()
    assert sd == pytest.approx(
        np.average(noise[known] ** 2, weights=table["w"][known]) ** 0.5, abs=0.08
    )


def test_a_zero_in_a_covariate_that_is_modelled_on_a_log_scale_is_harmless():
    table = gappy(200).assign(size=lambda own: own["size"].fillna(1.0))
    model = build(table, [bnp.Linear("a", "size")])
    assert model.equations.logged.any()
    new = pd.DataFrame({"a": np.nan, "size": [0, table["size"].min()], "school": 4})
    found = bnp.predict_summary(model, fit(model, 100), new, random_seed=0)["expected_mean"]
    assert abs(found.diff()[1]) < 0.5
