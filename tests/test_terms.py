"""Terms in the builders: the graphs that they make, their names, and what is refused."""

import json
import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.graph.replace import graph_replace
from scipy import stats

import bnpreg as bnp
from bnpreg import Group, Index, Linear, Smooth, Surface
from bnpreg.models.constants import evaluate, floats
from bnpreg.models.data.schema import Schema
from bnpreg.models.families.outcomes import Latent
from bnpreg.models.formula.registry import TERMS
from bnpreg.models.graph import parameters
from bnpreg.models.spec import Spec, row_values

pytestmark = pytest.mark.usefixtures("interpreted")
N = 72
quick = settings(max_examples=8, derandomize=True, deadline=None, database=None)


def pupils():
    rng, turn = np.random.default_rng(0), np.arange(N)
    a, b, c, noise, other = rng.normal(size=(5, N))
    return pd.DataFrame(
        {
            "y": 50 + 3 * a + np.sin(2 * b) + noise,
            "z": other,
            "a": 10 + 2 * a,
            "b": b,
            "c": c,
            "dose": rng.uniform(0, 200, N),
            "arm": np.array(["new", "old", "sham"])[turn % 3],
            "girl": turn % 2 == 0,
            "district": np.array(["north", "south"])[turn // 36],
            "school": turn // 6,
            "room": turn // 6 % 6,
            "size": np.sqrt(turn // 6),
            "pupil": turn,
        }
    )


DATA = pupils()


def build(*x, data=DATA, y="y", **options):
    return bnp.regression(data, y, list(x), **{"effects": "normal"} | options)


def free(model):
    return [rv.name for rv in model.free_RVs]


def prior_draw(model):
    return dict(zip(free(model), pm.draw(model.free_RVs, random_seed=1), strict=True))


def at(model, point, variable):
    values = {model[name]: floats(value).astype(model[name].dtype) for name, value in point.items()}
    return evaluate(graph_replace(variable, values, strict=False))


def latent(model):
    return Latent(*parameters(model["y"]))


def test_the_density_is_that_of_a_mixed_model_with_a_log_linear_variance():
    model = build(
        Linear("arm"), Linear("a", by="girl"), Linear("b", by="dose"), Group("school", ["c"]),
        variance=[Linear("a"), Group("school")],
    )  # fmt: skip
    assert model.coords["linear_column"] == (
        *("arm[old]", "arm[sham]", "a:girl[False]", "a:girl[True]", "b:dose", "c"),
    )
    d, p = DATA, prior_draw(model)
    X = np.column_stack(
        [d.arm == "old", d.arm == "sham", d.a * ~d.girl, d.a * d.girl, d.b * d.dose, d.c]
    )
    effects = p["group_effect"][d.school]
    mean = p["intercept"] + (X - X.mean(0)) @ p["linear_coefficients"]
    mean += effects[:, 0] + effects[:, 1] * d.c.to_numpy()
    log_variance = p["log_variance_linear_coefficients"] * (d.a - d.a.mean()).to_numpy()
    log_variance += p["log_variance_group_effect"][d.school]
    expected = stats.norm.logpdf(d.y, mean, np.sqrt(p["y_variance"] * np.exp(log_variance)))
    assert_allclose(at(model, p, pm.logp(model["y"], d.y.to_numpy(), warn_rvs=False)), expected)


def test_a_category_by_a_category_has_its_contrasts_in_each_level():
    model = build(Linear("girl"), Linear("district", by="girl"))
    labels = "girl", "district[south]:girl[False]", "district[south]:girl[True]"
    assert model.coords["linear_column"] == labels


@pytest.mark.parametrize(
    "term",
    [Smooth("a", knots=4), Index("a", "b", knots=4), Surface("a", "b", surface_knots=3)],
    ids=repr,
)
def test_each_level_has_the_curve_that_its_rows_alone_would_have(term):
    whole, rows = build(term.changed(by="arm"), noise="dp"), (DATA.arm == "old").to_numpy()
    alone, point = build(term, data=DATA[rows], noise="dp"), prior_draw(whole)
    own = {}
    for name in free(alone):
        if not name.startswith("y_"):
            own[name] = point[f"{term.prefix}_by2_{name.removeprefix(term.prefix + '_')}"]
    if "direction" in own:  # whose weights are in sds over all of a table's rows
        own["direction"] = own["direction"] * alone.spec.schema.scale / whole.spec.schema.scale[:2]
    mean = at(whole, point, latent(whole).mean) - point["intercept"]
    assert_allclose(mean[rows], at(alone, own, latent(alone).mean), rtol=1e-6)


@quick
@given(st.integers(-8, 8))
def test_a_number_multiplies_a_curve_alike_in_any_units(power):
    model = build(Smooth("a", by="dose", knots=3), data=DATA.assign(dose=DATA.dose * 10.0**power))
    [_, curve] = model.summands
    assert_allclose(evaluate(curve.multiplier), DATA.dose / np.sqrt(np.mean(DATA.dose**2)))


def test_one_constant_carries_the_outcomes_centre():
    def centre(model, name):
        return evaluate(parameters(model[name])[0]).ravel()[0]

    model = build(Smooth("c", by="arm"), Smooth("a"), Smooth("b"), variance=Smooth("a"))
    names = "smooth_by1", "smooth2", "smooth3", "log_variance_smooth"
    assert_allclose([centre(model, f"{n}_polynomial") for n in names], [0, DATA.y.mean(), 0, 0])
    assert "intercept" not in model
    assert centre(build(Group("school")), "intercept") == pytest.approx(DATA.y.mean())


def test_short_forms_build_the_same_model():
    short = bnp.single_index(DATA, "y", ["a", "b"], group="school", knots=5)
    group = Group("school", effects=short.spec.options["effects"])
    long = build(Index("a", "b", knots=5), group, noise="dp")
    assert free(short) == free(long)
    point = prior_draw(short)
    assert_array_equal(at(short, point, latent(short).mean), at(long, point, latent(long).mean))


def test_names_in_the_trace():
    model = bnp.single_index(
        DATA, "y",
        ["a", "b", Linear("girl", coefficients=pm.Normal.dist(1, 2)), Linear("arm"),
         Index("c", "dose", "a"), Group("room", name="floor")],
        group="district", variance=["a", Group("room")], effects="normal", knots=3,
        priors={"link2_slab": 1.0, "floor_sd": 2.0},
    )  # fmt: skip
    assert [block.name for block in model.summands] == [
        *("link", "group", "linear2", "linear", "link2", "floor"),
        *("log_variance", "log_variance_group2"),
    ]
    assert {"omega", "link2_omega", "link_slab", "group2_code"} <= set(model.named_vars)
    assert not {"link2_slab", "floor_sd"} & set(model.named_vars)
    assert model.coords["link2_covariate"] == ("c", "dose", "a")
    assert len(model.coords["link2_knot"]) == 3
    assert [evaluate(p).item() for p in parameters(model["linear2_coefficients"])] == [1, 2]


def test_several_responses_share_the_first_surface_and_have_the_rest_each():
    model = build(bnp.Surface("a"), Linear("b"), Smooth("c", by="girl", knots=2), y=["y", "z"])
    assert [(block.name, block.response) for block in model.summands] == [
        *(("mean", None), ("linear_1", 0), ("linear_2", 1)),
        *(("smooth_1_by1", 0), ("smooth_2_by1", 1), ("smooth_1_by2", 0), ("smooth_2_by2", 1)),
    ]
    assert pm.draw(model["y"], random_seed=0).shape == (N, 2)


def test_a_random_slope_gets_a_mean_only_where_no_term_has_its_column():
    model = build(Smooth("a"), Group("school", slopes=["a", "b"]))
    assert model.coords["linear_column"] == ("b",)
    assert model.coords["group_column"] == ("intercept", "a", "b")


def test_the_default_variance_reads_an_index_and_the_other_covariates():
    model = build(Index("a", "b", knots=3), Linear("c", "girl"), heteroscedastic=True)
    assert [len(model.coords[f"log_variance{j}_input"]) for j in ("", 2)] == [1, 2]


def test_labels_that_repeat_are_different_groups():
    model = build(Group("district"), Group("room", within="district"))
    schema = model.spec.schema
    assert schema.groups[1].levels[5:7] == ("north/5", "south/0")
    assert_array_equal(schema.codes(model.table, "room")[0], DATA.school)
    schema = Schema.from_dict(json.loads(json.dumps(schema.to_dict())))
    assert schema == model.spec.schema
    new = schema.clean({"district": ["south", "west", "north"], "room": [1.0, 1.0, 9.0]})
    codes, unseen = schema.codes(new, "room")
    assert (list(codes), unseen) == ([7, 13, 12], ("north/9", "west/1"))
    with pytest.raises(ValueError, match=r"'district'.*case or spacing"):
        schema.clean({"district": ["North"], "room": [1]})
    assert len(model.spec.refit(model.table[6:]).coords["group2_level"]) == 11


def test_nesting_carries_through_and_a_column_may_group_twice():
    groups = build(
        Group("girl", within="room"), Group("room", within="district")
    ).spec.schema.groups
    assert [(g.columns, len(g.levels)) for g in groups] == [
        (("district", "room", "girl"), 24),
        (("district", "room"), 12),
    ]
    groups = build(Group("room"), Group("room", within="district")).spec.schema.groups
    assert [(g.name, len(g.levels)) for g in groups] == [("room", 6), ("district/room", 12)]


@settings(quick, max_examples=30)
@given(st.lists(st.tuples(*[st.text("a/\\", min_size=1, max_size=3)] * 2), min_size=2, unique=True))
def test_different_pairs_have_different_labels(pairs):
    outer, inner = zip(*pairs * 2, strict=True)
    data = {"y": np.sin(np.arange(len(outer))), "outer": outer, "inner": inner}
    model = build(Group("inner", within="outer"), data=data, far_values="keep")
    assert len(set(model.coords["group_level"])) == len(pairs)


def test_a_column_may_be_a_number_and_a_group():
    model = build(Linear("school"), Group("school"))
    schema = model.spec.schema
    new = row_values(schema, schema.clean({"school": [3, 40]}))
    assert (new["x"].tolist(), new["group_code"].tolist()) == ([[3], [40]], [3, 12])


def test_messy_tables_give_the_clean_model():
    def terms(a, other):
        return Linear(a, by="girl"), Smooth("b", by="arm", knots=3), Group("school", [other])

    clean = build(*terms("a", "a"))
    point = prior_draw(clean)
    for model in (
        build(*terms("A", " a "), data=pl.from_pandas(DATA).cast({"arm": pl.Categorical})),
        build(*terms("a", "a"), data=DATA.convert_dtypes().rename(columns={"arm": "Arm "})),
    ):
        assert_allclose(at(model, point, latent(model).mean), at(clean, point, latent(clean).mean))


EXAMPLES = [
    Linear("a", "b", by="arm", coefficients=pm.Normal.dist(0, 2)),
    Smooth(7, knots=np.array([-1.0, 1.0]), name="age"),
    Index(["a", "b"], placement="percentiles"),
    Surface("a", gram_prior=("linear",), scales=[2.0]),
    Group("room", "a", within="district", effects="normal", sd=1.5),
]


@pytest.mark.parametrize("term", EXAMPLES, ids=repr)
def test_a_term_is_a_frozen_value_that_json_holds(term):
    stored = json.loads(json.dumps(term.to_dict()))
    for twin in (TERMS[stored["kind"]].from_dict(stored), pickle.loads(pickle.dumps(term))):
        assert twin == term
        assert hash(twin) == hash(term)
    with pytest.raises(FrozenInstanceError):
        term.by = "b"


def test_a_spec_rebuilds_the_same_curves_on_other_rows():
    model = build(Smooth("a", by="arm", knots=3), Smooth("b", by="dose", knots=3), Linear("c"))
    spec, point = model.spec, prior_draw(model)
    options = json.loads(json.dumps(spec.options))
    again = Spec(spec.builder, spec.schema, options, spec.priors, spec.constants)
    again = again.build(model.table[:20])
    assert_allclose(at(again, point, latent(again).mean), at(model, point, latent(model).mean)[:20])


def test_a_spec_without_terms_has_bare_names():
    spec = bnp.single_index(DATA, "y", ["a", "arm"], group=["school", "girl"]).spec
    options = {key: value for key, value in spec.options.items() if key != "terms"}
    assert replace(spec, options=options).terms == spec.terms


def test_without_drops_columns_from_every_term():
    model = build(
        Surface("a", "c", scales=[2.0, 3.0]), Linear("girl"), Linear("b", "a", by="dose"),
        Smooth("size", by="girl"), Group("room", ["c"], correlation=2), variance=[Smooth("c")],
        priors={"log_variance_smooth_slab": 1},
    )  # fmt: skip
    spec = model.spec.without(["c", "girl", "dose"])
    assert list(map(repr, spec.terms["mean"])) == [
        *("Surface('a')", "Linear('b')", "Smooth('size')", "Group('room')"),
    ]
    assert spec.terms["mean"][0].options == {"scales": [2.0]}
    refitted = spec.refit(model.table[:60])
    assert refitted.spec.schema.features == ("a", "b", "size")
    assert [block.name for block in refitted.summands] == ["mean", "linear", "smooth", "group"]


def test_an_option_reaches_every_term_that_takes_it():
    model = build(Smooth("a", knots=3), Index("b", "c"), Linear("dose"), variance=Smooth("b"))
    coords = model.spec.with_options({"knots": 7}).refit(model.table).coords
    assert [len(coords[f"{n}_knot"]) for n in ("smooth", "link", "log_variance_smooth")] == [7] * 3


TABLE = DATA.assign(
    total=DATA.a + 2 * DATA.b,
    name=DATA.school.map("s{}".format),
    rare=np.where(DATA.pupil < 3, "few", "many"),
    treated=DATA.b * (DATA.arm != "sham"),
)
REFUSED = [
    ([Linear("a"), Linear("a")], r"Linear\('a'\) and Linear\('a'\) are the same term"),
    ([Linear("a", "b"), Linear("a")], r"Linear\('a'\).*Linear\('a', 'b'\).*slope in 'a'.*Keep"),
    ([Linear("a"), Linear("a", by="arm")], r"Linear\('a', by='arm'\).*from Linear\('a'\)"),
    ([Linear("a"), Smooth("a")], r"Smooth\('a'\).*Linear\('a'\).*slope in 'a'"),
    (["a", "arm", Linear("arm")], r"Linear\('arm'\).*GaussianProcess\('a', 'arm'\).*'arm\[old\]'"),
    ([Smooth("a", by="dose"), Linear("dose")], r"by='dose'\).*Linear\('dose'\).*'dose'"),
    ([Index("a", "b"), Linear("a", "b")], r"Index\('a', 'b'\).*Linear\('a', 'b'\)"),
    ([Index("a", "b"), Index("b", "a")], "the same term"),
    ([Linear("a", "b", "total")], "'total' is collinear with 'a', 'b'.*Remove one"),
    ([Linear("a"), Smooth("b"), Linear("total")], r"Linear\('a'\) and Smooth\('b'\).*collinear"),
    ([Linear("a", "a")], "'a' is given twice"),
    ([Smooth("a", by="A")], "no column 'A'|given twice"),
    ([Group("pupil", ["a"])], r"Group\('pupil'.*Linear\('a'\).*one row.*out of slopes"),
    ([Smooth("size"), Group("school", "size")], r"Smooth\('size'\).*constant within every"),
    ([Linear("name"), Group("name")], r"Group\('name'\).*Linear\('name'\).*Keep one"),
    ([Linear("name"), Group("district")], r"Group\('district'\).*Linear\('name'\)"),
    (["a", "name", Group("name")], r"Group\('name'\).*GaussianProcess\('a', 'name'\)"),
    ([Linear("a", by="name"), Group("school", "a")], r"Group.*Linear\('a', by='name'\)"),
    ([Group("school"), Group("school", "a")], "the same term.*all the slopes"),
    ([Group("school", within="school")], "'school' is given twice"),
    ([Group("school", "a", effects="dp")], "intercepts alone.*dp_mixture"),
    ([Group("school", concentration=1)], "effects='normal' has no concentration"),
    ([Smooth("a", name="f"), Linear("b", name="f")], r"Smooth.*Linear.*both named 'f'"),
    ([Smooth("a", by="rare")], "too few rows where 'rare' is 'few': 3.*Merge"),
    ([Linear("treated", by="arm")], "where 'arm' is 'sham': 'treated' is constant"),
    ([Smooth("arm")], r"'arm' is categorical. Use Linear\('arm'\)"),
    ([Linear("y")], "'y' is given in both y and x"),
    ([Linear("ag")], "no column 'ag'"),
    ([], "x names no column"),
]


@pytest.mark.parametrize("x, message", REFUSED, ids=[str(case[0]) for case in REFUSED])
def test_terms_that_cannot_be_identified_are_refused_by_name(x, message):
    with pytest.raises(ValueError, match=message):
        build(*x, data=TABLE)


@pytest.mark.parametrize(
    "x",
    [
        [Index("a", "b"), Linear("a")],
        [Smooth("a"), Smooth("a", by="girl")],
        [Smooth("a"), Surface("a", "b")],
        [Linear("arm"), Smooth("a", by="arm")],
        [Smooth("a"), Linear("a", by="dose"), Linear("dose")],
        [Surface("a", "b", "total"), Linear("c")],
        [Linear("size", "district"), Group("school")],
    ],
    ids=str,
)
def test_terms_that_only_resemble_those_are_built(x):
    assert np.isfinite(pm.draw(build(*x, data=TABLE)["y"], random_seed=0)).all()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: Linear(), "names no column"),
        (lambda: Smooth("a", "b"), "takes one column"),
        (lambda: Smooth("a", knot=3), "no option 'knot'; it takes knots"),
        (lambda: Smooth("a", by=["arm", "girl"]), "must be one column"),
        (lambda: Smooth(DATA.a), "by name"),
        (lambda: Smooth("a", name="a b"), "name='a b'"),
        (lambda: Group(["school", "room"]), "one column"),
        (lambda: Group("school", effects="fixed"), "effects='fixed'"),
        (lambda: build(Smooth("a", slab=1), priors={"smooth_slab": 2}), "Give it once"),
        (lambda: build("a", variance=["a"], heteroscedastic=True), "Give one of them"),
        (lambda: build("a", variance=["a", Linear("a")]), r"Linear\('a'\).*variance function"),
        (lambda: build(Group("school"), heteroscedastic=True), "needs a covariate"),
        (lambda: build("a", y="girl", outcome="binary", variance="a"), "binary.*variance="),
        (lambda: build("a", knots=3), "regression has no option 'knots'.*to the term"),
        (lambda: build("a", group=Linear("b")), "Put Linear"),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("term, limit", [(Smooth, 30), (Linear, 100)])
def test_too_many_levels_are_refused(term, limit):
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=3000), "a": rng.normal(size=3000)}
    data["k"] = pd.Categorical(np.arange(3000) % 300)
    with pytest.raises(ValueError, match=f"300 levels in 'k', and the limit is {limit}.*Group"):
        build(term("a", by="k"), data=data)


def test_dropped_rows_are_reported_at_the_users_line():
    gaps = DATA.assign(district=DATA.district.mask(DATA.pupil == 0))
    with pytest.warns(UserWarning, match=r"Dropped 1 of 72.*'district'") as caught:
        build(Group("room", within="district"), data=gaps, missing="drop")
    assert caught[0].filename == __file__


def test_on_a_skewed_outcome_the_defaults_estimate_the_mean():
    rng = np.random.default_rng(0)
    a, k = rng.uniform(size=400), rng.integers(2, size=400)
    y = (1 + 2 * a + 3 * a * k) * rng.exponential(size=400)
    model = build(Linear("k"), Linear("a", by="k"), data={"y": y, "a": a, "k": k == 1})
    idata = pm.sample(500, tune=100, chains=1, model=model, random_seed=0, quiet=True)
    X = np.column_stack([np.ones(400), k, a * (1 - k), a * k])
    fit, [squares], *_ = np.linalg.lstsq(X, y)
    se = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / 396)[1:]
    slopes = idata["posterior"]["linear_coefficients"].values[0]
    assert_allclose((slopes.mean(0) - fit[1:]) / se, 0, atol=0.2)
    assert_allclose(slopes.std(0), se, rtol=0.15)
    assert bnp.predict(model, idata, model.table)["expected"].mean() == pytest.approx(
        y.mean(), 0.02
    )


@pytest.mark.parametrize(("outcome", "knots"), [("binary", 57), ("continuous", 200)])
def test_only_an_exact_outcome_earns_a_process_the_most_knots(outcome, knots):
    """Rounding to two even classes leaves a third of the variance: 2 * sqrt(400 * 2) is 57."""
    data = pd.DataFrame({"a": np.random.default_rng(0).random(400), "b": np.arange(400) % 2})
    data["y"] = data["b"] + data["a"] * (outcome == "continuous")
    model = bnp.regression(data, "y", ["a", "b"], outcome=outcome)
    assert len(model.spec.constants["process_knots"]) == knots


def test_group_effects_are_neither_signal_nor_noise_to_a_processs_knots():
    rng, g = np.random.default_rng(0), np.arange(400) % 8
    data = pd.DataFrame({"a": rng.normal(size=400), "g": g})
    data["y"] = data["a"] + 0.5 * rng.normal(size=400) + rng.normal(size=8)[g]
    model = bnp.regression(data, "y", ["a"], group="g", transform=None)
    assert len(model.spec.constants["process_knots"]) == pytest.approx(2 * 1600**0.5, rel=0.15)
