"""Our blocks inside a user's model: which step takes what, and Geweke's test of our steps.

PyMC's own steps are left out, so the variables that they would move stay at their prior draws.
"""

import geweke
import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.step_methods.compound import CompoundStep, flatten_steps
from small_models import ROWS, around, table

import bnpreg as bnp
from bnpreg.custom_steps.assignment import DefaultSteps
from bnpreg.models.parameters import is_ours

pytestmark = pytest.mark.usefixtures("interpreted")

DATA = table()
X = DATA[["a", "b", "c"]].to_numpy()
FAST = "CollapsedGibbs"


def link(name="g", x=X, kappa=1.5, **options):
    omega = bnp.VonMisesFisher(f"{name}_omega", np.arange(1.0, x.shape[1] + 1), kappa)
    tame = {"knots": 3, "slab": around(0.3), "polynomial": pm.Normal.dist([0.3, 0.3], 0.5)}
    return bnp.free_knot_spline(name, bnp.index(x, omega), degree=1, **tame | options)


def schools(**options):
    tame = {"atoms": 4, "sd": around(0.6), "concentration": pm.Gamma.dist(3, 2)}
    return bnp.dp_effects("school", DATA["school"], **tame | options)


def observed(name="y", column="continuous"):
    return pm.Data(f"{name}_observed", DATA[column].to_numpy())


def normal(mean, name="y", variance=None):
    variance = pm.InverseGamma.dist(4, 3) if variance is None else variance
    bnp.normal(name, mean, observed=observed(name), variance=variance)


def linear_term_offset_and_intercept():
    level, slope = pm.Normal("level", 0.5, 0.7), pm.Laplace("slope", 0, 0.5)
    normal(level + link() + schools() + slope * X[:, 2] + np.log(DATA["time"].to_numpy()))
    return {"level": f"{FAST}, NUTS", "slope": "NUTS"}


def slopes_under_a_poisson():
    slope, beta = pm.Normal("slope", 0.1, 0.2), pm.Normal("beta", [0.1, -0.1], [0.2, 0.3])
    mean = link() + slope * X[:, 2] + pm.math.dot(X[:, :2], beta)
    pm.Poisson("y", pm.math.exp(mean), observed=observed(column="count"))
    return dict.fromkeys(["slope", "beta"], f"{FAST}, NUTS")


def slopes_that_are_not_linear_or_not_alone():
    square, twice, plain = (pm.Normal(name, 0.2, 0.5) for name in ("square", "twice", "plain"))
    normal(link() + square * square * X[:, 0] + twice * X[:, 1] + twice * X[:, 2] + plain * X[:, 2])
    return {"square": "NUTS", "twice": "NUTS", "plain": f"{FAST}, NUTS"}


def two_indexes():
    normal(link("g", X[:, :2]) + link("h", X[:, 1:]))
    return {}


def index_and_surface():
    variance = pm.InverseGamma("variance", 4, 3)
    plate = bnp.thin_plate(
        "f",
        X[:, [0, 2]],
        variance=variance,
        surface_knots=2,
        additive_knots=0,
        scales="sd",
        linear_shrinkage=around(0.4),
        surface_shrinkage=around(0.03),
    )
    curve = bnp.free_knot_spline("h", X[:, 1], knots=2, slab=0.3, polynomial=pm.Normal.dist(0, 0.5))
    normal(link() + plate + curve, variance=variance)
    return {}


def own_hyperpriors():
    shared = pm.LogNormal("shared_sd", -1, 0.5)
    curve = link(kappa=pm.Gamma("kappa", 3, 2), slab=shared, inclusion=pm.Beta.dist(2, 2))
    mean = curve + schools(sd=shared, concentration=pm.Weibull.dist(2, 1.5))
    rate = pm.Gamma("rate", 4, pm.Gamma("rate_rate", 8, 4))
    bnp.dp_normal("y", mean, observed=observed(), atoms=3, shape=pm.Uniform.dist(2, 5), rate=rate)
    own = ["shared_sd", "kappa", "g_inclusion", "school_concentration", "y_shape", "rate"]
    return dict.fromkeys([*own, "rate_rate"], "NUTS")


def student_t():
    sigma = pm.LogNormal("sigma", -0.5, 0.3)
    pm.StudentT("y", nu=3, mu=link(), sigma=sigma, observed=observed())
    return {"sigma": "NUTS"}


def binomial():
    trials = np.arange(ROWS) % 5 + 6
    pm.Binomial("y", trials, logit_p=link() + schools(), observed=observed(column="count"))
    return {}


def dp_effects_in_a_regression():
    beta, sigma = pm.Normal("beta", 0, 0.5, shape=3), pm.LogNormal("sigma", -0.5, 0.3)
    pm.Normal("y", pm.Normal("level", 0, 1) + X @ beta + schools(), sigma, observed=observed())
    return {"level": f"{FAST}, NUTS", "beta": f"{FAST}, NUTS", "sigma": "NUTS"}


def our_steps(model):
    ours = [model.rvs_to_values[rv] for rv in model.free_RVs if is_ours(rv)]
    steps = flatten_steps(DefaultSteps(ours, model, sweeps=2))
    return CompoundStep([step for step in steps if type(step).__module__.startswith("bnpreg")])


def assert_steps(model, exceptions):
    """Each variable has the fast step, unless it is among the exceptions."""
    explained = bnp.explain_steps(model)
    taken = {name: set(steps.split(", ")) for name, steps in explained["step"].items()}
    assert taken == {name: set(exceptions.get(name, FAST).split(", ")) for name in taken}
    return explained["why"]


@pytest.mark.parametrize(
    "build",
    [
        linear_term_offset_and_intercept,
        slopes_under_a_poisson,
        slopes_that_are_not_linear_or_not_alone,
        two_indexes,
        index_and_surface,
        own_hyperpriors,
        student_t,
        binomial,
        dp_effects_in_a_regression,
    ],
)
def test_our_terms_keep_their_fast_steps(build):
    with pm.Model() as model:
        exceptions = build()
    assert_steps(model, exceptions)
    geweke.check(model, our_steps(model), chains=500)


ON_LOGP = {
    "g_omega": "AdaptiveVonMisesFisher, MirrorMetropolis",
    "g_included": "BivariateSlice, MirrorMetropolis",
    "g_coefficients": "BivariateSlice, NUTS, MirrorMetropolis",
    "g_polynomial": "BivariateSlice, NUTS, MirrorMetropolis",
}


def check_on_logp(model, sampled=None):
    """These steps call the model's logp too often for it to be interpreted."""
    with pytensor.config.change_flags(mode="NUMBA"):
        step = our_steps(sampled or model)
    geweke.check(model, step, chains=600, rounds=5, sampled=sampled)


def test_a_spline_under_a_gamma_likelihood():
    with pm.Model() as model:
        mean = pm.math.exp(link(slab=0.3))
        pm.Gamma("y", alpha=3, beta=3 / mean, observed=observed(column="time"))
    why = assert_steps(model, ON_LOGP)
    assert why["g_omega"] == "y has no Gaussian working likelihood"
    check_on_logp(model)


def test_two_likelihoods_that_share_a_term():
    with pm.Model() as model:
        effects = schools(sd=0.8, concentration=1.5)
        normal(link(slab=0.3) + effects)
        pm.Poisson("z", pm.math.exp(effects), observed=observed("z", "count"))
    exceptions = dict.fromkeys(["school_atoms", "school_sticks"], "LabelMetropolis, NUTS")
    why = assert_steps(model, exceptions | {"school_label": "LabelMetropolis"})
    assert why["school_label"] == "it is shared by the likelihoods y, z"
    check_on_logp(model)


def test_a_potential_is_never_ignored():
    """The Potential is the density of further data, so a twin model can simulate from it."""

    def build(potential):
        with pm.Model() as model:
            normal(link(slab=0.3))
            mean = pm.math.concatenate([model["g_omega"], 2 * model["g_coefficients"]])
            z = pm.Data("z_observed", np.zeros(6))
            if potential:
                pm.Potential("pull", -2 * ((z - mean) ** 2).sum())
            else:
                pm.Normal("z", mean, 0.5, observed=z)
        return model

    model = build(potential=True)
    why = assert_steps(model, {name: steps.rsplit(",", 1)[0] for name, steps in ON_LOGP.items()})
    assert why["g_omega"] == why["g_coefficients"] == "a Potential depends on it"
    check_on_logp(build(potential=False), model)


def test_a_sum_with_a_variance_function_keeps_the_fast_steps():
    with pm.Model() as model:
        log_variance = bnp.variance_function("h", X[:, 0]) + schools()
        variance = pm.InverseGamma.dist(4, 3)
        bnp.normal("y", link(), observed=observed(), variance=variance, log_variance=log_variance)
    assert_steps(model, {})
    geweke.check(model, our_steps(model), chains=300, rounds=4)


def test_an_expression_for_each_response_is_an_offset():
    with pm.Model() as model:
        own = [bnp.normal_effects(name, DATA["school"], sd=around(0.6)) for name in "uv"]
        mean = bnp.by_response(own) + [1.0, 2.0] * pm.Normal("a", shape=2)
        y = pm.Data("y_observed", DATA[["continuous", "second"]].to_numpy())
        bnp.normal("y", mean, observed=y, variance=np.eye(2))
    assert_steps(model, {"a": "NUTS"})
    geweke.check(model, our_steps(model), chains=300, rounds=4)


@pytest.mark.parametrize(
    "fixed",
    [{"y_variances": [0.05, 0.1]}, {"y_locations": [-1.0, 2.0]}, {"u_sticks": [0.5]}],
    ids=lambda fixed: next(iter(fixed)),
)
def test_a_part_of_a_dp_that_is_fixed_still_counts(fixed):
    with pm.Model() as whole:
        mean = link() + bnp.dp_mixture_effects("u", DATA["school"], atoms=2, sd=around(0.6))
        base = {"shape": 3.0, "rate": 2.0, "spread": 0.7, "floor": 0.0}
        bnp.dp_normal("y", mean, observed=observed(), atoms=2, skew=True, **base)
    model = pm.do(whole, {name: np.array(value) for name, value in fixed.items()})
    geweke.check(model, our_steps(model), chains=300, rounds=4)
