"""What the plots draw, against the trace and `predict`. Prior draws stand in for a posterior."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from matplotlib.text import Text
from scipy.special import ndtr
from scipy.stats import norm

import bnpreg as bnp
from bnpreg import marginal_effects, partial_dependence, plots, variable_importance
from bnpreg.models.dirichlet import log_weights
from bnpreg.models.terms.spline import MARGIN

# Each of these is invalid mathtext.
A, B, KIND, Y, Z, GROUP = (rf"_{name} $\nope{{$" for name in ("a", "b", "kind", "y", "z", "group"))
X = [A, KIND, B]
DRAWS = 12

plt.switch_backend("agg")


@pytest.fixture(autouse=True, scope="module")
def interpreted():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 60
    table = pd.DataFrame({A: rng.normal(50, 10, n), B: rng.gamma(3, size=n)})
    table[KIND] = rng.choice(["$^$", "$_$"], n)
    table[GROUP] = [rf"$\g{k}{{$" for k in rng.integers(5, size=n)]
    return table.assign(**{Y: table[A] / 10 + rng.normal(size=n), Z: rng.normal(size=n)})


def with_draws(model):
    names = [v.name for v in (*model.free_RVs, *model.deterministics)]
    prior = pm.sample_prior_predictive(DRAWS, model=model, var_names=names, random_seed=1)
    return model, trace(prior["prior"].to_dataset())


def trace(posterior, **groups):
    return xr.DataTree.from_dict({"posterior": posterior, **groups})


@pytest.fixture(scope="module")
def index(table):
    model = bnp.single_index(table, Y, X, group=GROUP, knots=6, noise_atoms=3, effects="dp")
    return with_draws(model)


@pytest.fixture(scope="module")
def surface(table):
    options = {"surface_knots": 3, "additive_knots": 2, "select_knots": True}
    return with_draws(bnp.surface(table, [Y, Z], X, **options))


@pytest.fixture(scope="module")
def binary(table):
    table = table.assign(**{Y: table[Y] > 5})
    return with_draws(bnp.single_index(table, Y, X, outcome="binary", knots=4, degree=1))


def fitted(fit, rows):
    return bnp.predict(*fit, rows[[c for c in rows if c not in (Y, Z)]])["expected"].values[0]


def ticks(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def one_draw(fit, draw):
    return fit[0], trace(fit[1]["posterior"].to_dataset().isel(draw=[draw]))


def signs(posterior):
    return np.sign((posterior["omega"] * posterior["direction"]).sum("covariate").values[0])


ONLY_INDEX = {"weights", "link", "link_knots", "knot_coefficients", "group_effects", "clusters"}
ONLY_SURFACE = {"surface_knots", "additive_knots"}


@pytest.mark.parametrize("name", sorted(set(plots.__all__) - {"plot_lpds", "plot_adaptation"}))
def test_plots_render_users_text_plainly_or_refuse_the_model(name, index, surface):
    for fit, refused in (index, ONLY_SURFACE), (surface, ONLY_INDEX):
        if name.removeprefix("plot_") in {*refused, "survival"}:
            with pytest.raises(ValueError, match=f"{name} needs"):
                getattr(plots, name)(*fit)
            continue
        axes = np.ravel(getattr(plots, name)(*fit))
        axes[0].figure.canvas.draw()
        assert all(ax.has_data() and ax.get_xlabel() for ax in axes)
        texts = [text for text in axes[0].figure.findobj(Text) if "$" in text.get_text()]
        assert not any(text.get_parse_math() for text in texts)


def test_weights_are_omega_by_name_on_the_given_axes(index):
    _, ax = plt.subplots()
    assert plots.plot_weights(*index, ax=ax) is ax
    omega = index[1]["posterior"]["omega"].mean(("chain", "draw"))
    np.testing.assert_allclose(ax.lines[0].get_xdata(), omega.sel(covariate=ticks(ax.yaxis)))


@pytest.mark.parametrize("sign", [1, -1])
def test_link_and_knots_follow_omega_whichever_way_the_direction_points(table, index, sign):
    draw = np.flatnonzero(signs(index[1]["posterior"]) == sign)[0]
    model, idata = fit = one_draw(index, draw)
    values = idata["posterior"].isel(chain=0, draw=0)
    ax = plots.plot_link(*fit)
    u, shown = ax.collections[1].get_offsets().T
    along = model.spec.schema.design(model.table) @ values["omega"].values
    assert np.corrcoef(u, along)[0, 1] == pytest.approx(1)
    curve, residuals = np.interp(u, *ax.lines[0].get_data()), table[Y] - fitted(fit, table)[0]
    np.testing.assert_allclose(shown - curve, residuals, atol=2e-3 * np.ptp(curve))

    places, chances = plots.plot_link_knots(*fit).lines[0].get_data()
    np.testing.assert_array_equal(chances, values["link_included"].values[::sign])
    # Less the drawn knots' terms, the drawn link must be a quadratic up to its straight tails.
    coefficients = plots.plot_knot_coefficients(*fit).lines[0].get_ydata()
    grid, link = ax.lines[0].get_data()
    curved = (grid > places.min() - MARGIN) & (grid < places.max() + MARGIN)
    link, gaps = link[curved], grid[curved, None] - places
    assert coefficients.any()
    np.testing.assert_allclose(np.diff(link - gaps * abs(gaps) @ coefficients, 3), 0, atol=1e-9)


def test_binary_results_are_probabilities(table, binary):
    model, idata = binary
    posterior = idata["posterior"].to_dataset().copy(deep=True)
    posterior["link_included"][:] = 0
    posterior["link_polynomial"][0] = np.column_stack([np.full(DRAWS, 0.3), signs(posterior)])
    fit = model, trace(posterior)
    ax = plots.plot_link(*fit)
    grid, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, ndtr(0.3 + grid))
    assert ax.get_ylabel() == f"P({Y} = True)"
    change = fitted(fit, table.assign(**{KIND: "$_$"})) - fitted(fit, table.assign(**{KIND: "$^$"}))
    assert marginal_effects(*fit, KIND)["mean"].item() == pytest.approx(change.mean())
    with pytest.raises(ValueError, match="binary outcome fixes its noise"):
        plots.plot_noise_density(*fit)


def test_knot_count_is_the_traces(surface):
    bars = plots.plot_knot_count(*surface).patches
    mean = sum(bar.get_center()[0] * bar.get_height() for bar in bars)
    assert mean == pytest.approx(surface[1]["posterior"]["mean_included"].values.sum() / DRAWS)


def test_groups_keep_their_names(index):
    posterior, ax = index[1]["posterior"], plots.plot_group_effects(*index)
    effects = posterior["group_effect"].mean(("chain", "draw")).sel(group_level=ticks(ax.xaxis))
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), np.sort(effects - effects.mean()))
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), effects - effects.mean())
    ax = plots.plot_clusters(*index)
    labels = posterior["group_label"].sel(group_level=ticks(ax.yaxis)).values[0]
    together = (labels[:, None] == labels[..., None]).mean(0)
    np.testing.assert_allclose(ax.images[0].get_array(), together)


def test_noise_density_is_the_mixture(index, surface):
    model, idata = one_draw(index, 0)
    values = idata["posterior"].isel(chain=0, draw=0)
    grid, density = plots.plot_noise_density(model, idata).lines[0].get_data()
    sds = np.sqrt(values["y_variances"].values + model.spec.constants["y_floor"])
    weights = np.exp(log_weights(values["y_sticks"].values, np))
    np.testing.assert_allclose(density, norm.pdf(grid[:, None], 0, sds) @ weights)
    variances = plots.plot_error_variances(model, idata).lines[0].get_ydata()
    assert np.isclose(variances[:, None], sds**2).any(1).all()

    grid, density = plots.plot_noise_density(*surface, response=Z).lines[0].get_data()
    sds = np.sqrt(surface[1]["posterior"]["y_variance"].values[0, :, 1, 1])
    np.testing.assert_allclose(density, norm.pdf(grid[:, None], 0, sds).mean(1))


def test_surface_spans_the_predictions_over_the_named_pair(table, surface):
    axes = plots.plot_surface(*surface, [B, A], response=Z, points=2)
    ends = [np.quantile(table[name], [0.01, 0.99]) for name in (B, A)]
    np.testing.assert_allclose([axes[0].get_xlim(), axes[0].get_ylim()], ends)
    corners = pd.MultiIndex.from_product(ends, names=[B, A]).to_frame(index=False)
    draws = fitted(surface, corners.assign(**{KIND: table[KIND].mode()[0]}))[..., 1]
    for ax, heights in zip(axes, (draws.mean(0), draws.std(0)), strict=True):
        contours = ax.collections[0]
        np.testing.assert_allclose([contours.zmin, contours.zmax], [heights.min(), heights.max()])


def test_included_knots_are_drawn_in_the_datas_units(surface):
    posterior = surface[1]["posterior"]
    included = posterior["mean_included"].values[0] == 1
    ax = plots.plot_surface_knots(*surface, [B, A])
    a, b = posterior["surface_locations"].values[0][included[:, :3]].T
    counts = np.histogram2d(a, b, 40, [ax.get_ylim(), ax.get_xlim()])[0]
    np.testing.assert_allclose(ax.collections[0].get_array() * DRAWS, counts)

    [ax] = plots.plot_additive_knots(*surface, B)
    heights, edges, _ = ax.patches[1].get_data()
    knots = posterior["additive_locations"].values[0, :, 1][included[:, 5:]]
    np.testing.assert_allclose(heights * np.diff(edges) * len(knots), np.histogram(knots, edges)[0])


def test_fixed_knots_are_drawn_and_absent_ones_refused(table):
    fit = with_draws(bnp.surface(table, Y, X, surface_knots=1, additive_knots=0, free_knots=False))
    knot = plots.plot_surface_knots(*fit).lines[0].get_xydata()
    np.testing.assert_allclose(knot, [table[[A, B]].mean()])
    with pytest.raises(ValueError, match="no additive knots"):
        plots.plot_additive_knots(*fit)
    with pytest.raises(ValueError, match="number of knots is fixed"):
        plots.plot_knot_count(*fit)


def test_dependence_plots_draw_the_chosen_responses_table(surface):
    curves = partial_dependence(*surface, [B, KIND]).query("response == @Z")
    axes = plots.plot_partial_dependence(*surface, [B, KIND], response=Z)
    np.testing.assert_allclose(np.hstack([ax.lines[0].get_ydata() for ax in axes]), curves["mean"])
    assert ticks(axes[1].xaxis) == ["$^$", "$_$"]
    importance = variable_importance(*surface, rows=60).query("response == @Z")
    ax = plots.plot_variable_importance(*surface, response=Z, rows=60)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), importance["mean"])
    assert ticks(ax.yaxis) == list(importance["covariate"])


def test_traces_run_through_the_warm_up(table, index):
    model, idata = index
    draws = idata["posterior"].to_dataset()
    accept = np.arange(DRAWS)[None] % 2.0
    stats = xr.Dataset({"sphere_accept": (("chain", "draw"), accept)})
    warm, kept = {"draw": slice(4)}, {"draw": slice(4, None)}
    split = trace(
        draws[kept],
        warmup_posterior=draws[warm],
        sample_stats=stats[kept],
        warmup_sample_stats=stats[warm],
    )
    iterations, totals = plots.plot_log_likelihood(model, split).lines[0].get_data()
    np.testing.assert_array_equal(iterations, np.arange(DRAWS) - 4)
    np.testing.assert_allclose(totals, bnp.predict(*index, table)["log_density"].sum("row")[0])
    [ax] = plots.plot_adaptation(model, split)
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), accept.cumsum() / (np.arange(DRAWS) + 1))
    with pytest.raises(ValueError, match="paper_steps"):
        plots.plot_adaptation(*index)


def test_lpds_has_a_line_for_each_setting():
    scores = pd.DataFrame(
        {"surface_knots": [8, 4, 8, 4], "free_knots": [True, True, False, False]}
    ).assign(lpds=[-1.0, -2, -3, -4])
    ax = plots.plot_lpds(scores)
    lines = {bars.get_label(): bars.lines[0].get_xydata().tolist() for bars in ax.containers}
    assert lines == {"free knots": [[4, -2], [8, -1]], "fixed knots": [[4, -4], [8, -3]]}
    with pytest.raises(ValueError, match="cross_validate_knots"):
        plots.plot_lpds(scores[["lpds"]])
