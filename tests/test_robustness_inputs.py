"""Bad tables, options and priors are refused by name, before anything is compiled."""

import numpy as np
import pymc as pm
import pytest
from fits import pupils
from pytensor.link.basic import JITLinker
from pytensor.link.c.basic import CLinker

import bnpreg as bnp

BUILDERS = [bnp.single_index, bnp.surface]


@pytest.fixture(autouse=True)
def nothing_compiles(monkeypatch):
    def fail(*args, **kwargs):
        pytest.fail("A graph was compiled.")

    for linker in (JITLinker, CLinker):
        monkeypatch.setattr(linker, "make_thunk", fail)


def build(builder, changes=None, **options):
    table = pupils(40).assign(**changes or {})
    return builder(table, **{"y": "y", "x": ["a", "b"], "group": "school"} | options)


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize(
    "changes, message",
    [
        ({"a": np.r_[np.nan, np.arange(39) / 7]}, "missing values in 'a'"),
        ({"y": np.r_[np.inf, np.arange(39) / 7]}, "'y' is infinite"),
        ({"b": 2.5}, "'b' is constant"),
        ({"y": 2.5}, "'y' is constant"),
    ],
)
def test_bad_columns(builder, changes, message):
    with pytest.raises(ValueError, match=message):
        build(builder, changes)


SHARED = [
    ({"x": ["a", "c"]}, "no column 'c'"),
    ({"noise": "laplace"}, "noise='laplace'"),
    ({"effects": "fixed"}, "effects='fixed'"),
    ({"cutpoints": "free"}, "cutpoints='free'"),
    ({"heteroscedastic": "no"}, "heteroscedastic='no'"),
    ({"effect_atoms": 1}, "atoms=1"),
    ({"noise": "dp", "noise_atoms": 2.5}, "atoms=2.5"),
    ({"priors": {"group_sds": 1}}, "group_sds.*takes.*group_sd"),
    ({"priors": [("group_sd", 1)]}, "priors"),
    ({"priors": {"group_sd": -1}}, "group_sd.*positive"),
    ({"priors": {"group_sd": np.nan}}, "group_sd"),
    ({"priors": {"group_sd": "wide"}}, "group_sd"),
    ({"priors": {"group_sd": [1, 2]}}, "group_sd.*shape"),
    ({"priors": {"group_sd": pm.HalfNormal}}, "group_sd"),
    ({"priors": {"group_sd": pm.Normal.dist()}}, "group_sd is positive"),
    ({"priors": {"group_sd": pm.Uniform.dist(-1, 1)}}, "group_sd is positive"),
    ({"priors": {"group_sd": pm.Gamma.dist(-1, 1)}}, "group_sd.*parameters"),
    ({"priors": {"group_sd": pm.HalfNormal.dist([1, 2])}}, "group_sd.*shape"),
    ({"priors": {"group_sd": pm.HalfNormal.dist(pm.HalfNormal.dist())}}, "group_sd.*fixed"),
    ({"noise": "dp", "priors": {"y_floor": -1}}, "floor"),
    ({"noise": "dp", "priors": {"y_floor": np.nan}}, "floor"),
    ({"noise": "dp", "priors": {"y_floor": pm.HalfNormal.dist()}}, "floor"),
]
INDEX = [
    ({"knots": 0}, "knots=0"),
    ({"knots": 10**5}, "limit"),
    ({"degree": 4}, "degree=4"),
    ({"degree": 2.0}, "degree=2.0"),
    ({"placement": "even"}, "placement='even'"),
    ({"priors": {"link_inclusion": 1.5}}, "link_inclusion.*probability"),
    ({"priors": {"link_inclusion": [0.5, 0.5]}}, "link_inclusion.*shape"),
    ({"priors": {"link_inclusion": pm.Gamma.dist(2, 1)}}, "link_inclusion.*probability"),
    ({"priors": {"direction": [1, 0, 0]}}, "direction.*shape"),
    ({"priors": {"direction": [0, 0]}}, "direction"),
    ({"priors": {"direction": bnp.VonMisesFisher.dist([1, 0, 0])}}, "direction.*shape"),
]
SURFACE = [
    ({"surface_knots": -1}, "surface_knots=-1"),
    ({"additive_knots": 1.5}, "additive_knots=1.5"),
    ({"free_knots": "no"}, "free_knots='no'"),
    ({"scales": "unit"}, "scales='unit'"),
    ({"scales": [1.0]}, r"scales=\[1.0\]"),
    ({"scales": [1.0, -2.0]}, r"scales=\[1.0, -2.0\]"),
    ({"scales": [1.0, np.inf]}, r"scales=\[1.0, inf\]"),
    ({"gram_prior": "all"}, "gram_prior"),
    ({"priors": {"mean_knot_covariance": -1}}, "knot_covariance"),
    ({"priors": {"mean_knot_covariance": np.eye(3)}}, "knot_covariance"),
    ({"priors": {"mean_knot_covariance": pm.HalfNormal.dist()}}, "knot_covariance"),
    ({"priors": {"mean_prior_mean": pm.Normal.dist()}}, "prior_mean"),
    ({"y": ["y", "b"], "x": "a", "priors": {"y_variance": [[1, 2], [2, 1]]}}, "y_variance"),
    ({"y": ["y", "b"], "x": "a", "priors": {"y_variance": 1}}, "y_variance"),
    ({"y": ["y", "b"], "x": "a", "priors": {"y_variance": pm.Gamma.dist(2, 1)}}, "y_variance"),
]
CASES = [
    pytest.param(builder, *case, id=f"{builder.__name__}-{case[1]}")
    for builder, own in zip(BUILDERS, (INDEX, SURFACE), strict=True)
    for case in SHARED + own
]


@pytest.mark.parametrize("builder, options, message", CASES)
def test_bad_options_and_priors(builder, options, message):
    with pytest.raises(ValueError, match=message):
        build(builder, **options)


@pytest.mark.parametrize("builder", BUILDERS)
def test_an_unseen_category(builder):
    model = build(builder, x=["a", "school"], group=None)
    with pytest.raises(ValueError, match=r"'school'.*'elsewhere'"):
        model.spec.schema.clean(pupils(3).assign(school="elsewhere"))
