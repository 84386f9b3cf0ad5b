"""After sampling, for a builder's model of many terms. Prior draws stand in for a posterior."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fits import from_prior, pupils

import bnpreg as bnp
from bnpreg import plots

pytestmark = pytest.mark.usefixtures("interpreted")
plt.switch_backend("agg")
RNG = np.random.default_rng(1)
TABLE = pupils(60).assign(
    **{name: RNG.normal(10, 2, 60) for name in "cdetz"},
    arm=[*"ABB"] * 20,
    room=[1, 1, 2, 2] * 15,
    long=RNG.lognormal(0, 2, 60),
)
SURFACE = {"surface_knots": 2, "additive_knots": 1}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@cache
def fit(kind="one"):
    terms = [
        bnp.Linear("arm"),
        bnp.Linear("z", by="arm"),
        bnp.Smooth("t", by="arm", knots=3),
        bnp.Index("a", "b", knots=3),
        bnp.Index("c", "z", knots=3, name="second"),
        bnp.Surface("d", "long", **SURFACE),
        bnp.Smooth("e", by="b", knots=3, name="scaled"),
        bnp.Group("school", slopes="z", atoms=3),
        bnp.Group("room", within="school", effects="normal"),
    ]
    variance = [bnp.Smooth("z", knots=3, name="spread"), bnp.Group("school", atoms=3, name="wide")]
    options = {"variance": variance, "noise": "dp", "noise_atoms": 3, "far_values": "keep"}
    model = bnp.regression(
        TABLE.eval("w = a * b"), "y" if kind == "one" else ["y", "w"], terms, **options
    )
    return model, from_prior(model, 4)


def one_draw():
    return fit()[0], fit()[1].isel(draw=[0])


def expected(table, both=None):
    return bnp.predict(*both or one_draw(), table)["expected"].values[0, 0]


@pytest.mark.parametrize("kind", ["one", pytest.param("two", marks=pytest.mark.long)])
def test_every_function_takes_it_and_a_file_gives_it_back(kind, tmp_path):
    model, idata = fit(kind)
    for name in sorted(set(plots.__all__) - {"plot_lpds", "plot_adaptation", "plot_survival"}):
        assert all(ax.has_data() for ax in np.ravel(getattr(plots, name)(model, idata)))
        plt.close("all")
    with pytest.warns(bnp.ConvergenceWarning):
        assert np.isfinite(bnp.diagnose(model, idata)["mean"]).all()
    assert np.isfinite(bnp.dp_summary(model, idata)).all(axis=None)
    bnp.save(tmp_path / "fit.nc", model, idata)
    loaded, new = bnp.load(tmp_path / "fit.nc"), model.table.assign(school=[*"px"] * 30)
    xr.testing.assert_identical(*(bnp.predict(*f, new, random_seed=0) for f in (fit(kind), loaded)))
    assert str(bnp.summary(*loaded)) == str(bnp.summary(model, idata))


def test_effects_follow_a_column_through_all_its_terms():
    effects = bnp.marginal_effects(*one_draw(), ["z", "b", "arm"])["mean"]
    for name, found in zip("zb", effects, strict=False):
        up, down = (expected(TABLE.assign(**{name: TABLE[name] + step})) for step in (1e-5, -1e-5))
        assert found == pytest.approx((up - down).mean() / 2e-5, rel=1e-4)
    A, B = (expected(TABLE.assign(arm=arm)).mean() for arm in "AB")
    assert effects.iloc[2] == pytest.approx(B - A)
    curve = bnp.partial_dependence(*one_draw(), "z", points=2)
    np.testing.assert_allclose(
        curve["mean"], [expected(TABLE.assign(z=z)).mean() for z in curve["value"]]
    )


def test_a_levels_smooth_is_drawn_over_its_rows_in_the_datas_units():
    ax, rows = bnp.plot_link(*one_draw(), term="smooth_by2"), TABLE[TABLE["arm"] == "B"]
    t, shown = ax.collections[1].get_offsets().T
    np.testing.assert_allclose(t, rows["t"])
    grid, curve = ax.lines[0].get_data()
    for j in (0, 100, -1):
        assert curve[j] == pytest.approx(expected(rows.assign(t=grid[j])).mean())
    residuals = rows["y"] - expected(rows)
    np.testing.assert_allclose(
        shown - np.interp(t, grid, curve), residuals, atol=2e-3 * np.ptp(curve)
    )
    assert ax.get_xlabel() == "t (arm = B)"


def test_term_chooses_among_indexes_splines_and_groups():
    model, idata = fit()
    ax = bnp.plot_weights(model, idata, term="second")
    omega = idata["posterior"]["second_omega"].mean(("chain", "draw")).to_series()
    names = [text.get_text() for text in ax.get_yticklabels()]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), omega[names])
    chances = bnp.plot_link_knots(model, idata, term="spread").lines[0].get_ydata()
    np.testing.assert_allclose(
        chances, idata["posterior"]["spread_included"].mean(("chain", "draw"))
    )
    assert bnp.plot_group_effects(model, idata, term="wide").get_ylabel().endswith("log variance")
    with pytest.raises(ValueError, match=r"term='third' is unknown.*\['link', 'second'\]"):
        bnp.plot_weights(model, idata, term="third")
    for term in ("scaled", "spread"):
        with pytest.raises(ValueError, match=f"added to the mean, and '{term}'"):
            bnp.plot_link(model, idata, term=term)


def test_a_surfaces_knots_lie_along_its_own_columns_beside_a_long_tail():
    [locations] = (v for name, v in fit()[1]["posterior"].items() if "additive_loc" in name)
    axes = bnp.plot_additive_knots(*fit())
    assert [ax.get_xlabel() for ax in axes] == ["d", "long"]
    for ax, knots in zip(axes, locations.values[0].transpose(1, 0, 2), strict=True):
        heights, edges, _ = ax.patches[1].get_data()
        np.testing.assert_allclose(heights * np.diff(edges) * 4, np.histogram(knots, edges)[0])
    with pytest.raises(ValueError, match=r"\['t'\] are not among this term's"):
        bnp.plot_surface_knots(*fit(), ["d", "t"])


def test_a_model_of_groups_alone_predicts_and_has_no_effects():
    model = bnp.regression(TABLE, "y", [bnp.Group("school", effects="normal")], noise="normal")
    p = (idata := from_prior(model, 2))["posterior"].mean(("chain", "draw"))
    found = bnp.predict_summary(model, idata, pd.DataFrame({"school": ["p", "x"]}))
    assert found["expected_mean"][0] == pytest.approx(
        (p["intercept"] + p["group_effect"][0]).item()
    )
    assert list(found["new_group"]) == [False, True] and not found["extrapolated"].any()
    for call in (bnp.marginal_effects, bnp.variable_importance, bnp.plot_surface):
        with pytest.raises(ValueError, match="no covariates"):
            call(model, idata)
