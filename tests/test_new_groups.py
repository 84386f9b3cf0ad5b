"""Groups that the training rows lack, under every kind of effects, against closed forms."""

from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fits import from_prior, pupils
from monte_carlo import assert_follows
from scipy import stats
from scipy.special import logsumexp, softmax

import bnpreg as bnp
from bnpreg.joint_score import NoJointScore
from bnpreg.models.dirichlet import log_weights
from bnpreg.models.terms.population import Population
from bnpreg.quadrature import integrate

pytestmark = pytest.mark.usefixtures("interpreted")
plt.switch_backend("agg")
TABLE = pupils(60).assign(a=lambda rows: rows["a"] + 2, town=lambda rows: rows["school"] < "s")
NEW = TABLE.head(12).assign(school=[*"xyz"] * 4)


def fit(*terms, y="y", draws=1, variance=None, **values):
    """A trace that repeats one draw, in which the mean is the groups' effects alone."""
    model = bnp.regression(TABLE, y, list(terms), noise="normal", variance=variance)
    posterior = from_prior(model, 1)["posterior"].to_dataset()
    zeros = [name for name in posterior if name.startswith(("linear", "intercept"))]
    for name, value in (dict.fromkeys(zeros, 0) | values).items():
        posterior[name].values[:] = value
    posterior = posterior.isel(draw=[0] * draws).assign_coords(draw=np.arange(draws))
    return model, xr.DataTree.from_dict({"posterior": posterior})


def mixture(idata, name="group", slope=False):
    """G's weights, atoms and covariance within an atom, from the trace's own variables."""
    draw = idata["posterior"].isel(chain=0, draw=0)
    root = np.diag(np.atleast_1d(draw[f"{name}_base_sd"]))
    if slope:
        r = 2 * draw[f"{name}_partials"].item() - 1
        root = (
            [[1, -np.clip(0, TABLE["a"].min(), None)], [0, 1]]
            @ root
            @ [[1, 0], [r, np.sqrt(1 - r**2)]]
        )
    if f"{name}_sticks" not in draw:
        return np.ones(1), np.zeros((1, len(root))), root @ root.T
    within, atoms = draw[f"{name}_within"].item(), draw[f"{name}_standard_atoms"].values
    weights = np.exp(log_weights(draw[f"{name}_sticks"].values, np))
    atoms = np.sqrt(1 - within) * atoms.reshape(len(weights), -1) @ root.T
    return weights, atoms, within * root @ root.T


def mixed(column="school", **options):
    return bnp.Group(column, effects="dp_mixture", atoms=3, **options)


@pytest.mark.parametrize("group", [bnp.Group("school", "a", effects="normal"), mixed(slopes="a")])
def test_a_new_group_draws_its_intercept_and_slope_from_g(group):
    model, idata = fit(group, draws=10)
    rows = pd.DataFrame({"a": [0, 1] * 200, "school": np.repeat(np.arange(200), 2)})
    ends = bnp.predict(model, idata, rows, random_seed=0)["expected"].values.reshape(-1, 2)
    weights, atoms, within = mixture(idata, slope=True)
    for row in ([1, 0], [-1, 1], [3, -2]):
        along = np.array([[1, 1], [0, 1]]) @ row
        law = stats.norm(atoms @ along, np.sqrt(along @ within @ along))
        assert_follows(law.cdf((ends @ row)[:, None]) @ weights, "uniform")


def test_a_new_group_draws_its_own_log_variance():
    variance = [bnp.Group("town", effects="normal", name="spread")]
    values = {"y_variance": 1, "spread_sd": 0.7}
    model, idata = fit(bnp.Linear("a"), variance=variance, draws=400, **values)
    rows = pd.DataFrame({"a": 0.0, "town": ["new", "new", "other"], "y": 0.0})
    logs = -2 * bnp.predict(model, idata, rows, random_seed=0)["log_density"].values[0]
    np.testing.assert_array_equal(logs[:, 0], logs[:, 1])
    assert_follows((logs[:, 1:].ravel() - np.log(2 * np.pi)) / 0.7, "norm")
    assert bnp.predict_summary(model, idata, rows, draws=2)["new_group"].all()


@pytest.mark.parametrize("within", [1e-4, 0.3, 0.99])
@pytest.mark.parametrize("slope", [False, True])
def test_the_joint_score_of_a_mixture_is_exact_under_normal_noise(within, slope):
    values = {"y_variance": 30, "group_within": within, "group_base_sd": [40, 5][: 1 + slope]}
    model, idata = fit(mixed(slopes=["a"] * slope), **values)
    (weights, atoms, C), exact = mixture(idata, slope=slope), 0
    for _, rows in NEW.groupby("school"):
        Z = np.column_stack([np.ones(4), rows["a"]])[:, : 1 + slope]
        law = stats.multivariate_normal(cov=Z @ C @ Z.T + 30 * np.eye(4))
        exact += logsumexp(law.logpdf(rows["y"].to_numpy() - atoms @ Z.T), b=weights)
    assert bnp.lpds(model, idata, NEW, joint=True) == pytest.approx(exact, abs=0.01)


def test_the_joint_score_takes_nested_mixtures():
    model, idata = fit(mixed(), mixed("town"), y_variance=30, group_base_sd=9, group2_base_sd=40)
    rows, logs = NEW.head(6).assign(school=[*"xy"] * 3, town="new"), []
    (w, atoms, C), (v, towns, D) = mixture(idata), mixture(idata, "group2")
    law = stats.multivariate_normal(cov=30 * np.eye(6) + D + C * np.tile(np.eye(2), (3, 3)))
    for t, i, j in product(range(3), repeat=3):
        mean = towns[t] + np.tile(atoms[[i, j], 0], 3)
        logs.append(np.log(v[t] * w[i] * w[j]) + law.logpdf(rows["y"] - mean))
    assert bnp.lpds(model, idata, rows, joint=True) == pytest.approx(logsumexp(logs), abs=0.01)


def test_the_joint_score_takes_a_mixture_for_each_of_two_responses():
    noise = np.array([[30, 3], [3, 2.0]])
    model, idata = fit(mixed(), y=["y", "b"], y_variance=noise, group_1_base_sd=40)
    rows, logs = NEW.head(3).assign(school="x"), []
    (w, first, C), (v, second, D) = mixture(idata, "group_1"), mixture(idata, "group_2")
    shared = np.kron(np.ones((3, 3)), np.diag([C.item(), D.item()]))
    law = stats.multivariate_normal(cov=np.kron(np.eye(3), noise) + shared)
    for i, j in product(range(3), repeat=2):
        errors = rows[["y", "b"]].to_numpy() - [first[i, 0], second[j, 0]]
        logs.append(np.log(w[i] * v[j]) + law.logpdf(errors.ravel()))
    assert bnp.lpds(model, idata, rows, joint=True) == pytest.approx(logsumexp(logs), abs=0.01)


def test_two_new_slopes_are_refused_by_name():
    with pytest.raises(NoJointScore, match=r"lack group \(intercept, a, b\).*pointwise"):
        bnp.lpds(*fit(mixed(slopes=["a", "b"])), NEW, joint=True)


LIKELIHOODS = {
    "no events": lambda b: -20 * np.exp(b),
    "few events": lambda b: 3 * b - np.exp(b),
    "many events": lambda b: 900 * (b - 1) - 900 * np.expm1(b - 1),
    "all successes": lambda b: 8 * stats.norm.logcdf(b),
    "heavy tails": lambda b: stats.t(4, 1, 0.5).logpdf(b) + stats.t(4, 1.6, 0.5).logpdf(b),
}


@pytest.mark.parametrize("sd", [0.05, 0.5, 2, 6])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_quadrature_matches_a_fine_grid_on_other_likelihoods(name, sd):
    weights, means = np.array([0.6, 0.3, 0.09, 0.01]), np.array([0.9, -2, 1.7, -3.5])
    grid = np.linspace(-30, 30, 60_001)
    prior = stats.norm(means, sd).pdf(grid[:, None]) @ weights
    exact = np.log(np.exp(LIKELIHOODS[name](grid)) @ prior * 1e-3)
    G = Population(np.log([[weights]]), means.reshape(1, 1, -1, 1), np.full((1, 1, 1, 1), sd))
    found = integrate(G, 1, lambda effects: LIKELIHOODS[name](effects[..., 0]))
    assert found.item() == pytest.approx(exact, abs=0.1)


def test_a_mixtures_clusters_are_drawn_from_their_responsibilities():
    model, idata = fit(mixed(slopes="a"), draws=1_000, group_within=0.5)
    weights, atoms, C = mixture(idata, slope=True)
    effects = idata["posterior"]["group_effect"][0, 0]
    ax = bnp.plot_clusters(model, idata)
    effects = effects.sel(group_level=[text.get_text() for text in ax.get_yticklabels()]).values
    logs = stats.multivariate_normal(cov=C).logpdf(effects[:, None] - atoms)
    chances = softmax(logs + np.log(weights), 1)
    together = np.where(np.eye(6), 1, chances @ chances.T)
    np.testing.assert_allclose(ax.images[0].get_array(), together, atol=4 * 0.5 / np.sqrt(1_000))

    table = bnp.dp_summary(model, idata, draws=1_000).loc["school effects", "mean"]
    assert table["clusters"] == pytest.approx((1 - np.prod(1 - chances, 0)).sum(), abs=0.1)
    assert table["within"] == 0.5
    sds = np.sqrt(np.diag(np.cov(atoms.T, aweights=weights, ddof=0) + C))
    np.testing.assert_allclose(table[["sd[intercept]", "sd[a]"]], sds)

    ax = bnp.plot_group_effects(model, idata, slope="a")
    np.testing.assert_allclose(
        ax.lines[-1].get_ydata(), np.sort(effects[:, 1] - effects[:, 1].mean())
    )
    assert ax.get_ylabel() == "slope of a on y"
    plt.close("all")


def test_diagnose_covers_g_and_not_what_merely_parametrises_it():
    variance = [bnp.Group("town", effects="normal", name="spread")]
    model = bnp.regression(TABLE, "y", [mixed(slopes="a")], noise="normal", variance=variance)
    with pytest.warns(bnp.ConvergenceWarning):
        table = bnp.diagnose(model, idata := from_prior(model, 20))
    assert set(table.index.str.replace(r"\[.*", "", regex=True)) == {
        "group_effect (centred)", "group_sd", "group_correlation", "spread_effect (centred)",
        "spread_sd", "y_variance", "fitted", "log_variance", "log_likelihood", "intercept", "a",
    }  # fmt: skip
    posterior = idata["posterior"].mean(("chain", "draw"))
    assert table.loc["group_sd[a]", "mean"] == pytest.approx(posterior["group_sd"][1])
    correlation = table.loc["group_correlation[intercept, a]", "mean"]
    assert correlation == pytest.approx(posterior["group_correlation"][0, 1])


def test_a_far_atom_gains_nothing_from_a_heavy_tail():
    rng = np.random.default_rng(0)
    atoms, root = rng.normal(size=(10, 2)) * [1.5, 0.5], np.array([[0.2, 0], [0.03, 0.07]])
    Z = np.stack([np.ones((12, 30)), rng.normal(1, size=(12, 30))], -1)

    def draw(count):
        return rng.choice(atoms, count) + rng.normal(size=(count, 2)) @ root.T

    y = (Z * draw(12)[:, None]).sum(-1) + rng.standard_t(4, (12, 30)) / 2

    def log_likelihood(effects):
        return -2.5 * np.log1p((y - (Z * effects[..., None, :]).sum(-1)) ** 2).sum(-1)

    values = np.exp(log_likelihood(draw(10_000)[:, None]))
    G = Population(np.full((1, 1, 10), np.log(0.1)), atoms[None, None], root[None, None])
    gaps = integrate(G, 12, log_likelihood)[0, 0] - np.log(values.mean(0))
    assert (abs(gaps) < 0.06 + 4 * stats.variation(values) / np.sqrt(len(values))).all()
