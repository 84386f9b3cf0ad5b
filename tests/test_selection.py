"""An index with select=True."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from fits import sample
from pymc.step_methods.compound import flatten_steps
from test_contract import DATA, OUTCOMES

import bnpreg as bnp
from bnpreg.custom_steps.assignment import DefaultSteps
from bnpreg.custom_steps.kernels import selection

pytestmark = pytest.mark.usefixtures("interpreted")

NOISE = [f"noise{j}" for j in range(20)]
X = ["a", "kind", "b", "shade", *NOISE]


def table(signal=1.0, rows=200):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 22)), columns=["a", "b", *NOISE])
    data["kind"], data["shade"] = rng.choice(list("pqr"), (2, rows))
    u = data["a"] - 0.6 * data["b"] + (data["kind"] == "r")
    return data.assign(y=signal * (u + np.sin(u)) + 0.5 * rng.normal(size=rows))


@pytest.mark.filterwarnings("ignore::bnpreg.ConvergenceWarning")
def test_the_real_columns_are_found_and_the_fit_can_be_saved(tmp_path):
    data = table()
    model = bnp.single_index(data, "y", X, select=True, noise="normal", knots=10)
    idata = sample(model)
    found = bnp.summary(model, idata).selection["inclusion"]
    assert list(found.index) == X
    assert set(found.index[found > 0.5]) == {"a", "kind", "b"}
    weights = idata["posterior"]["omega"].to_series().unstack()
    assert ((weights["shade[q]"] == 0) == (weights["shade[r]"] == 0)).all()
    assert (weights["a"] > 0).all()
    np.testing.assert_allclose((weights**2).sum(axis=1), 1)
    assert np.isfinite(bnp.diagnose(model, idata)).all(axis=None)

    bnp.save(tmp_path / "fit.nc", model, idata)
    again = bnp.load(tmp_path / "fit.nc")
    assert bnp.summary(*again).selection["inclusion"].equals(found)
    assert bnp.lpds(*again, data) == pytest.approx(bnp.lpds(model, idata, data))


def test_an_outcome_of_noise_leaves_the_index_empty():
    model = bnp.single_index(data := table(0), "y", X, select=True, noise="normal", knots=10)
    idata = sample(model)
    assert bnp.summary(model, idata).selection["inclusion"].max() < 0.5
    assert np.isfinite(bnp.lpds(model, idata, data))


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_every_outcome_keeps_the_fast_step(outcome):
    term = bnp.Index("a", "b", "c", knots=5, select=True)
    model = bnp.regression(DATA, x=[term], **OUTCOMES[outcome])
    [step] = flatten_steps(DefaultSteps(model.value_vars, model))
    assert set(step.vars) == set(model.value_vars)
    assert not step.step(model.initial_point())[1][0]["breakdown"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": "yes"}, "select='yes'.*True or False"),
        ({"select": True, "placement": "percentiles"}, "select=True with placement"),
        ({"select": True, "direction": [1, 1]}, "select=True with a fixed direction"),
        ({"direction_inclusion": 0.1}, "needs select=True"),
        ({"select": True, "direction_inclusion": pm.Gamma.dist(2, 1)}, "is a probability"),
    ],
)
def test_options_that_cannot_go_together_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bnp.regression(DATA, "continuous", [bnp.Index("a", "b", **options)])


def test_the_proposal_is_a_newton_step_in_what_the_others_leave_of_a_column():
    rng, inside = np.random.default_rng(0), np.array([0, 1, 4])
    x, scores = rng.normal(size=(5, 5)) @ rng.normal(size=(5, 40)), rng.normal(size=40)
    shear = selection.regress(x @ x.T, inside, 2, 4)
    np.testing.assert_allclose(shear, np.linalg.lstsq(x[inside].T, x[2:4].T)[0].T)
    slopes = (x[2:4] - shear @ x[inside]) * scores
    root = np.linalg.cholesky(slopes @ slopes.T + np.eye(2))
    dense = np.vstack([root, np.linalg.solve(root, slopes.sum(1))])
    np.testing.assert_allclose(selection.newton(x, inside, 2, shear, scores), dense)
