"""Each move alone, on data that say enough to show a small error in it."""

from functools import cache

import geweke
import numpy as np
import pymc as pm
from small_models import TWO, around, index, surface, table

import bnpreg as bnp
from bnpreg.custom_steps.assignment import DefaultSteps
from bnpreg.custom_steps.engine import separation
from bnpreg.custom_steps.engine.moves import Move
from bnpreg.custom_steps.engine.surrogate import Surrogate
from bnpreg.custom_steps.terms import gaussian_process, group_level
from bnpreg.models.parameters import ours

DATA = table(48, 8).assign(town=lambda rows: rows["school"].isin(["s0", "s1", "s2"]))
REPEATED = DATA.assign(**table(8)[["a", "b", "c"]].iloc[[*range(8)] * 6].to_dict("list"))
QUIET = {"y_variance": pm.InverseGamma.dist(6, 0.8)}
X = DATA[["a", "c"]].to_numpy()


def groups(name="school", slopes=X[:, 1], mixed=True, sd=0.5):
    options = {"slopes": slopes, "sd": around(sd, 0.4), "correlation": 2.0}
    if not mixed:
        return bnp.normal_effects(name, DATA[name], **options)
    shape = {"concentration": pm.Gamma.dist(3, 2), "within": pm.Beta.dist(2, 2)}
    return bnp.dp_mixture_effects(name, DATA[name], atoms=4, **shape, **options)


def line(name="line", sd=0.4):
    prior = pm.MvNormal.dist([0.1, 0.0], sd**2 * np.array([[1, 0.5], [0.5, 1]]))
    return ours(pm.Normal(f"{name}_level", 0.2, sd)) + bnp.linear(name, X, coefficients=prior)


def curve(name, column="a"):
    prior = pm.Normal.dist([0.1, 0.1], 0.4)
    options = {"knots": 3, "degree": 1, "slab": around(0.2), "polynomial": prior}
    return bnp.free_knot_spline(name, DATA[column].to_numpy(), **options)


def selected(priors=None, **options):
    """Two correlated columns, and one with two weights."""
    data = DATA.assign(kind=np.resize(list("pqr"), len(DATA)))
    priors = priors or QUIET | {"direction_inclusion": pm.Beta.dist(2, 1.5)}
    direction = bnp.VonMisesFisher.dist([1.0, 2, 3, -2], 2.5)
    priors = priors | {"direction": direction}
    return index(["a", "kind", "b"], data, priors, select=True, **options)


def by_hand(mean, log_variance=None, counts=False, y=None, **noise):
    with pm.Model() as model:
        y = DATA["count" if counts else "continuous"].to_numpy() if y is None else y
        observed = pm.Data("y_observed", y)
        if counts:
            pm.Poisson("y", pm.math.exp(1 + mean()), observed=observed)
        else:
            noise = noise or {"variance": QUIET["y_variance"]}
            block = (
                bnp.dp_normal if "rate" in noise else bnp.student if "df" in noise else bnp.normal
            )
            block(
                "y",
                mean(),
                observed=observed,
                log_variance=log_variance and log_variance(),
                **noise,
            )
    return model


DP = {"atoms": 4, "shape": around(3, 0.4), "rate": pm.Gamma.dist(5, 5), "floor": 0.1}
SIZES = {
    "length": around(0.6, 0.4),
    "lengths": around(1, 0.4),
    "amplitude": around(0.7, 0.4),
    "slope_sd": around(0.3, 0.4),
    "slope_sds": around(1, 0.6),
    "wave_sd": around(0.3, 0.4),
    "wave_sds": around(1, 0.6),
    "decay": around(1, 0.3),
}


def process(x=X, **sizes):
    options = {"knots": 4, "waves": 2, "centre": 0.2, "scale": 0.5}
    return bnp.gaussian_process("process", x, **options, **SIZES | sizes)


def varying():
    return bnp.variance_function("spread", X, orders=2, sd=around(0.3))


T = {"df": around(4, 0.5), "variance": QUIET["y_variance"]}
LEARN = {"transform": "learn", "warp": pm.Normal.dist(0.1, 0.4)}
SPIKED = np.where(np.abs(DATA["continuous"] - 0.3) < 0.3, 0.3, DATA["continuous"].clip(lower=-0.3))
MODELS = {
    "process": lambda: by_hand(process),
    "collinear": lambda: by_hand(
        lambda: process(DATA[["a", "b"]].to_numpy(), lengths=pm.LogNormal.dist([-1.5, -0.5], 0.7))
    ),
    "student": lambda: by_hand(process, varying, **T, **LEARN),
    "fixed t": lambda: by_hand(line, df=3.0, skew=0.4, variance=0.2, **LEARN),
    "spiked": lambda: by_hand(
        lambda: curve("f") + line(), y=SPIKED, variance=T["variance"], **LEARN
    ),
    "dp transform": lambda: by_hand(groups, skew=True, spread=around(0.5), **DP, **LEARN),
    "skewed t": lambda: by_hand(process, **T | {"skew": pm.Normal.dist(0.5, 1)}),
    "separated": lambda: by_hand(
        lambda: process(amplitude=around(6, 0.6)) + line(),
        y=DATA["binary"].to_numpy(),
        outcome="binary",
    ),
    "separated surface": lambda: surface(data=DATA, outcome="ordinal", priors=QUIET),
    "separated counts": lambda: index(data=DATA, outcome="count", noise="dp_skew"),
    "index": lambda: index(data=DATA, priors=QUIET, degree=2),
    "repeated": lambda: index(data=REPEATED, priors=QUIET, group="school", effects="dp_mixture"),
    "partly repeated": lambda: index(
        data=REPEATED.assign(b=DATA["b"], d=DATA["c"]),
        x="abcd",
        priors=QUIET,
        group="school",
        effects="dp_mixture",
    ),
    "selected": selected,
    "selected and varying": lambda: selected(heteroscedastic=True),
    "selected counts": lambda: selected(
        {"direction_inclusion": [0.3, 0.5, 0.8]}, outcome="poisson"
    ),
    "varying": lambda: index(data=DATA, heteroscedastic=True, priors=QUIET),
    "skew": lambda: index(data=DATA, noise="dp_skew"),
    "ordinal": lambda: index(data=DATA, outcome="ordinal", priors=QUIET),
    "counts": lambda: index(data=DATA, outcome="negative_binomial", group="school"),
    "nested dp": lambda: index(data=DATA, group=["school", "town"], priors=QUIET),
    "surface": lambda: surface(data=DATA, priors=QUIET),
    "surface and groups": lambda: surface(
        data=REPEATED.assign(c=DATA["c"]),
        priors=QUIET,
        group="school",
        effects="normal",
        select_knots=True,
        gram_prior=["linear"],
    ),
    "two and lines": lambda: surface(["a", bnp.Linear("c")], data=DATA, y=TWO, scales="sd"),
    "gram": lambda: surface(data=DATA, gram_prior=["surface"], additive_knots=0, priors=QUIET),
    "two": lambda: surface(data=DATA, y=TWO, noise="dp", scales="sd", priors={"y_floor": 0.1}),
    "nested": lambda: by_hand(lambda: line() + groups() + groups("town", mixed=False)),
    "mixture alone": lambda: by_hand(
        lambda: bnp.dp_mixture_effects("school", DATA["school"], sd=0.8, within=0.1, atoms=5)
    ),
    "poisson": lambda: by_hand(lambda: line(sd=0.15) + groups(sd=0.2), counts=True),
    "multiplied": lambda: by_hand(
        lambda: (
            curve("f") * (X[:, 1] > 1) - curve("g", "b") / X[:, 1] + groups(slopes=None) * X[:, 0]
        )
    ),
    "variance": lambda: by_hand(line, lambda: curve("h") + groups(slopes=None, mixed=False)),
    "dp variance": lambda: by_hand(
        line, lambda: groups(slopes=None), skew=True, spread=around(0.5), **DP
    ),
}
SEPARATION = {"between walls", "stretch", "walls"}
# A model, then any moves that hold the one under test, and then that one.
CASES = [
    ("process", "process"),
    ("process", "process", "process: sizes"),
    ("process", "process", "process: sds"),
    ("process", "process: common sds"),
    ("collinear", "process", "process: swap"),
    ("student", "process", "process: sizes"),
    ("student", "degrees of freedom"),
    ("student", "transform"),
    ("skewed t", "skew"),
    ("skewed t", "variance"),
    ("skewed t", "process", "process: sizes"),
    ("separated", "between walls"),
    ("separated", "stretch"),
    ("separated surface", "stretch"),
    ("separated surface", "walls"),
    ("separated counts", "walls"),
    ("counts", "between walls"),
    ("counts", "stretch"),
    ("fixed t", "transform"),
    ("spiked", "transform"),
    ("dp transform", "transform"),
    ("index", "spline"),
    ("index", "direction"),
    ("index", "variance"),
    ("index", "mirror"),
    ("selected", "selection"),
    ("selected", "first column"),
    ("selected", "idle weights"),
    ("selected", "direction"),
    ("selected", "mirror"),
    ("selected and varying", "selection"),
    ("selected counts", "selection"),
    ("selected counts", "direction"),
    ("repeated", "translation"),
    ("repeated", "effects", "effects: population"),
    ("repeated", "between groups", "spline"),
    ("repeated", "between groups", "direction"),
    ("partly repeated", "group-level weights"),
    ("varying", "direction"),
    ("varying", "effects"),
    ("varying", "variance function's sd"),
    ("skew", "noise on a summary"),
    ("skew", "noise atoms"),
    ("skew", "noise translation"),
    ("ordinal", "cutpoints"),
    ("counts", "dispersion"),
    ("counts", "spline"),
    ("counts", "coefficients"),
    ("counts", "direction"),
    ("counts", "dp profiles"),
    ("counts", "dp atoms singly"),
    ("nested dp", "dp effects"),
    ("nested dp", "nested dp effects"),
    ("surface", "surface"),
    ("surface", "surface", "surface: jointly"),
    ("surface", "surface", "surface: knots"),
    ("surface", "shrinkages given B"),
    ("surface", "knots' names"),
    ("surface and groups", "effects"),
    ("two and lines", "effects"),
    ("gram", "surface", "surface: lengths"),
    ("two", "variance"),
    ("two", "variance against the atoms"),
    ("nested", "effects"),
    ("nested", "effects", "effects: population"),
    ("mixture alone", "effects", "effects: population"),
    ("poisson", "effects", "effects: population"),
    ("poisson", "each group", "each group: walk"),
    ("poisson", "each group", "each group: from the prior"),
    ("poisson", "each group", "each group: clusters"),
    ("poisson", "population given effects"),
    ("poisson", "effects' scale"),
    ("poisson", "dense columns"),
    ("multiplied", "spline"),
    ("multiplied", "effects", "effects: population"),
    ("variance", "spline"),
    ("variance", "effects", "effects: population"),
    ("variance", "each group", "each group: walk"),
    ("variance", "variance translation"),
    ("dp variance", "variance translation"),
]


@cache
def prepared(name):
    model = MODELS[name]()
    [step] = DefaultSteps(model.value_vars, model, sweeps=1).methods
    return model, step


@cache
def joint_of(name):
    return geweke.Joint(prepared(name)[0], 0)


def run(patch, case, plant=None, **options):
    """Geweke's test with every other move switched off, and the names of the moves that ran.

    `plant(step, move, reverse)` runs in place of the move under test.
    """
    (model, step), names, ran = prepared(case[0]), case[1:], set()

    def call(move, reverse=False):
        if move.name not in names:
            return None
        ran.add(move.name)
        return plant(step, move, reverse) if plant and move.name == names[-1] else move.run(reverse)

    patch.setattr(Move, "__call__", call)
    patch.setattr(gaussian_process, "SHARE", 1.0)
    patch.setattr(group_level, "WORTH", 1)
    patch.setattr(Surrogate, "_stepwise", lambda self: 1.0)
    patch.setattr(Surrogate, "separated", lambda self: case[-1] in SEPARATION)
    patch.setattr(separation, "WORTH", np.inf)
    result = geweke.run(model, step, joint=joint_of(case[0]), every_element=False, **options)
    assert ran == set(names)
    assert len(result.stuck) < len(step.vars)
    return result
