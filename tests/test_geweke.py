"""Every step leaves the joint distribution of parameters and data unchanged."""

from dataclasses import replace
from types import SimpleNamespace

import geweke
import numpy as np
import pytest
from fits import sampled
from pymc.step_methods.compound import flatten_steps
from small_models import TWO, index, surface, table

import bnpreg as bnp
from bnpreg.custom_steps.assignment import DefaultSteps
from bnpreg.custom_steps.engine.family import FamilyUpdater
from bnpreg.custom_steps.engine.surrogate import Surrogate
from bnpreg.custom_steps.families import dp_noise
from bnpreg.custom_steps.families.covariance import Covariance
from bnpreg.custom_steps.families.pymc import PoissonUpdater
from bnpreg.custom_steps.general import MirrorMetropolis
from bnpreg.custom_steps.paper.inverse_wishart import InverseWishartProposal
from bnpreg.custom_steps.terms import dp_effects, spline, surface_hamiltonian
from bnpreg.custom_steps.terms.single_knots import SingleKnots
from bnpreg.custom_steps.terms.surface_moves import SurfaceUpdater

pytestmark = pytest.mark.usefixtures("interpreted")

BOTH = ["school", "town"]
COMPONENTS = ["linear", "surface", "additive"]
NESTED = table(24, 6).assign(town=lambda rows: rows["school"].isin(["s0", "s1"]))
LONG = table(24).assign(c=lambda rows: rows["c"] ** 5)
FAST = {
    "index-long-tail": lambda: bent(degree=2),
    "index-long-tail-percentiles-binary": lambda: bent(placement="percentiles", outcome="binary"),
    "index-limited-variance": lambda: with_constants(
        index(heteroscedastic=True), log_variance_limit=0.3
    ),
    "index-poisson-ceiling": lambda: with_constants(index(outcome="poisson"), y_ceiling=0.6),
    "index-negative-binomial-ceiling": lambda: with_constants(
        index(outcome="negative_binomial", group="school"), y_ceiling=0.6
    ),
    "surface-long-tail": lambda: surface(data=LONG, gram_prior=["surface"], scales="sd"),
    "index": lambda: index(knots=12),
    "index-dp-groups": lambda: index(noise="dp", group="school", priors={"y_floor": 0.2}),
    "index-quadratic-skew-hetero": lambda: index(degree=2, noise="dp_skew", heteroscedastic=True),
    "index-cubic-binary": lambda: index(degree=3, outcome="binary", group=BOTH, effects="normal"),
    "index-percentiles-hetero": lambda: index(placement="percentiles", heteroscedastic=True),
    "index-one-covariate-count": lambda: index(x=["a"], outcome="count", noise="dp"),
    "index-ordinal-skew": lambda: index(outcome="ordinal", noise="dp_skew", group="school"),
    "index-censored": lambda: index(outcome="censored", noise="dp", heteroscedastic=True),
    "index-poisson": lambda: index(outcome="poisson", exposure="time", group="school"),
    "index-negative-binomial": lambda: index(
        outcome="negative_binomial", group="school", effects="normal"
    ),
    "index-mixture-groups": lambda: index(noise="dp", group=BOTH, effects="dp_mixture"),
    "index-mixture-binary": lambda: index(outcome="binary", group="school", effects="dp_mixture"),
    "surface-two-mixture": lambda: surface(
        y=TWO, group="school", effects="dp_mixture", scales="sd"
    ),
    "surface": lambda: surface(),
    "surface-two": lambda: surface(y=TWO, select_knots=True),
    "surface-two-dp-groups": lambda: surface(
        y=TWO, noise="dp", group="school", heteroscedastic=True, scales="sd"
    ),
    "surface-two-dp-floor": lambda: surface(
        y=TWO, noise="dp", scales="sd", priors={"y_floor": 0.3}
    ),
    "surface-two-gram": lambda: surface(
        y=TWO, gram_prior=COMPONENTS, select_knots=True, group="school", effects="normal"
    ),
    "surface-two-nested": lambda: surface(y=TWO, data=NESTED, group=BOTH, scales="sd"),
    "surface-authors": lambda: surface(authors_priors=True),
    "surface-censored-skew": lambda: surface(
        outcome="censored", noise="dp_skew", heteroscedastic=True, scales="sd"
    ),
    "surface-ordinal-fixed-knots": lambda: surface(
        outcome="ordinal", free_knots=False, select_knots=True, scales="sd", heteroscedastic=True
    ),
    "surface-poisson": lambda: surface(outcome="poisson", group="school", effects="normal"),
}


def with_constants(model, **constants):
    """The defaults put the bend and the bounds where tame priors would seldom reach them."""
    constants = model.spec.constants | {name: np.array(value) for name, value in constants.items()}
    return replace(model.spec, constants=constants).build(model.table)


def bent(**options):
    return with_constants(index(**options), link_bend=0.4)


def default_steps(model, sweeps=2):
    return DefaultSteps(model.value_vars, model, sweeps=sweeps)


def chains(model):
    """A surface's step costs several times an index's."""
    return 250 if model.spec.builder == "surface" else 1000


def kinds(step):
    return {type(part).__name__ for part in flatten_steps(step)}


def long_but(cases, *quick):
    return [pytest.param(name, marks=[pytest.mark.long] * (name not in quick)) for name in cases]


QUICK = (
    *("index", "index-quadratic-skew-hetero", "index-censored", "index-poisson"),
    *("index-mixture-groups", "surface", "surface-two-dp-groups"),
)


@pytest.mark.parametrize("name", long_but(FAST, *QUICK))
def test_fast_steps(name):
    model = FAST[name]()
    step = default_steps(model)
    assert kinds(step) == {"CollapsedGibbs"}
    assert set(step.vars) == set(model.value_vars)
    geweke.check(model, step, chains=chains(model), rounds=6)


@pytest.mark.parametrize("outcome", ["continuous", "ordinal"])
@pytest.mark.long
def test_moves_on_the_summary_in_later_sweeps(outcome, monkeypatch):
    """Only a draw of many sweeps repeats them, so they are forced here."""
    monkeypatch.setattr(dp_noise, "SUMMARY_PERIOD", 1)
    model = index(noise="dp_skew", outcome=outcome)
    geweke.check(model, default_steps(model, sweeps=3), rounds=4)


@pytest.mark.parametrize("collapsed", [False, True])
@pytest.mark.long
def test_repeated_rounds_of_the_dp_effects(collapsed, monkeypatch):
    """Only tables of thousands of rows take several rounds in a sweep, so they are forced here."""
    monkeypatch.setattr(dp_effects, "ROUND_ROWS", (8, 0))
    monkeypatch.setattr(
        dp_effects, "PassRate", lambda: SimpleNamespace(share=collapsed, learn=float)
    )
    model = index(data=table(24, 12), group=BOTH, effect_atoms=6)
    geweke.check(model, default_steps(model, sweeps=1), chains=500)


def test_each_response_has_its_nested_move():
    [step] = flatten_steps(default_steps(FAST["surface-two-nested"]()))
    assert sum(move.name == "nested dp effects" for move in step.values.moves) == 2


def with_own_masses(monkeypatch):
    """Knots get their own masses only among many covariates, so they are forced here."""
    monkeypatch.setattr(surface_hamiltonian, "FEW_DIMENSIONS", 0)
    monkeypatch.setattr(surface_hamiltonian, "DISTANCE", (3.0, 3.0))
    monkeypatch.setattr(SurfaceUpdater, "_move_knots", lambda *_: None)
    return surface(y=TWO, surface_knots=3, additive_knots=0)


def test_knots_with_their_own_masses(monkeypatch):
    model = with_own_masses(monkeypatch)
    geweke.check(model, default_steps(model), chains=500, rounds=6)


PAPER = {
    "index": (
        lambda: index(noise="dp", group="school", placement="percentiles"),
        {"AdaptiveVonMisesFisher", "BivariateSlice", "DamienWalkerSlice"},
    ),
    "surface": (lambda: surface(scales="sd"), {"NewtonT", "InverseWishartProposal"}),
    "surface-two": (lambda: surface(y=TWO), {"NewtonT", "InverseWishartProposal"}),
}


@pytest.mark.parametrize("name", PAPER)
def test_paper_steps(name):
    build, expected = PAPER[name]
    model = build()
    step = bnp.paper_steps(model)
    assert expected <= kinds(step)
    assert set(step.vars) == set(model.value_vars)
    geweke.check(model, step, chains=chains(model), rounds=4)


ALONE = {
    "sphere-hetero": (
        bnp.AdaptiveVonMisesFisher,
        {"proposals": 6},
        lambda: index(noise="dp_skew", heteroscedastic=True, degree=2),
    ),
    "sphere-poisson": (
        bnp.AdaptiveVonMisesFisher,
        {"proposals": 6},
        lambda: index(outcome="poisson"),
    ),
    "pairs-ordinal": (bnp.BivariateSlice, {"scans": 2}, lambda: index(outcome="ordinal", degree=3)),
    "variances-skew": (
        bnp.DamienWalkerSlice,
        {},
        lambda: index(outcome="censored", noise="dp_skew", priors={"y_floor": 0.2}),
    ),
    "variances-two": (bnp.DamienWalkerSlice, {}, lambda: surface(y=TWO, noise="dp")),
    "newton-three-steps": (
        bnp.NewtonT,
        {"steps": 3},
        lambda: surface(outcome="binary", select_knots=True, additive_knots=0),
    ),
    "newton-gram": (
        bnp.NewtonT,
        {},
        lambda: surface(gram_prior=COMPONENTS, surface_knots=1, additive_knots=0),
    ),
    "covariance-dp": (
        InverseWishartProposal,
        {},
        lambda: surface(y=TWO, noise="dp", heteroscedastic=True),
    ),
    "mirror": (MirrorMetropolis, {}, lambda: index(degree=2, heteroscedastic=True)),
}


@pytest.mark.parametrize("name", sampled(ALONE, 2))
def test_each_step_alone(name):
    kind, options, build = ALONE[name]
    model = build()
    step = kind(model=model, **options)
    assert step.vars
    # A mirror leaves the even powers as they are.
    every = kind is not MirrorMetropolis
    geweke.check(model, step, chains=chains(model), rounds=3, every_element=every)


def _wrap(monkeypatch, owner, name, wrong):
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: wrong(right, *arguments))


def forgotten_prior(monkeypatch):
    def wrong(right, self):
        right(self)
        self.index.pull.fill(0)

    _wrap(monkeypatch, spline.SplineUpdater, "evaluate", wrong)
    return index()


def stale_data(monkeypatch):
    def wrong(right, self):
        data = self.values.model["y_observed"]
        fresh = data.get_value()
        data.set_value(self.y)
        right(self)
        data.set_value(fresh)

    _wrap(monkeypatch, FamilyUpdater, "enter", wrong)
    return index()


def miscounted_rows(monkeypatch):
    _wrap(monkeypatch, Covariance, "update", lambda right, self, n, S: right(self, n + 1, S))
    return index()


def uncorrected_surrogate(monkeypatch):
    always(monkeypatch, stepwise=False)
    monkeypatch.setattr(Surrogate, "test", lambda self, terms, propose, *_: (propose(), 1.0)[1])
    return index(outcome="poisson")


def ignored_bend(monkeypatch):
    monkeypatch.setattr(spline, "NEVER", 0.0)
    return bent(degree=2)


def ignored_ceiling(monkeypatch):
    _wrap(
        monkeypatch,
        PoissonUpdater,
        "likelihood",
        lambda right, self: (self.ceiling.fill(30), right(self))[1],
    )
    return FAST["index-poisson-ceiling"]()


def spares_from_a_wider_prior(monkeypatch):
    def wrong(right, self, knots):
        knots.root[:] *= 1.3
        return right(self, knots)

    _wrap(monkeypatch, SingleKnots, "_turns", wrong)
    return surface(surface_knots=0, additive_knots=2)


@pytest.mark.parametrize(
    "plant",
    sampled(
        [
            forgotten_prior,
            stale_data,
            miscounted_rows,
            uncorrected_surrogate,
            ignored_bend,
            ignored_ceiling,
            spares_from_a_wider_prior,
        ],
        4,
    ),
)
def test_the_harness_finds_a_planted_error(plant, monkeypatch):
    model = plant(monkeypatch)
    assert geweke.run(model, default_steps(model)).failures


def test_the_harness_finds_a_variable_that_never_moves(monkeypatch):
    monkeypatch.setattr(Covariance, "update", lambda *_: None)
    model = index()
    result = geweke.run(model, default_steps(model), chains=50, rounds=2)
    assert result.stuck == ["y_variance_log__"]


STEPWISE = {
    "binary": {"outcome": "binary", "group": "school", "degree": 2},
    "ordinal-dp": {
        "outcome": "ordinal",
        "group": "school",
        "noise": "dp_skew",
        "effects": "normal",
    },
    "censored-hetero": {"outcome": "censored", "heteroscedastic": True},
    "poisson": {"outcome": "poisson", "group": "school"},
}


def always(monkeypatch, stepwise):
    """Tuning chooses how often sweeps test each move, so each kind of sweep is forced here."""
    monkeypatch.setattr(Surrogate, "_stepwise", lambda self: float(stepwise))


@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize("name", long_but(STEPWISE, "poisson"))
def test_each_kind_of_sweep_against_a_surrogate(name, stepwise, monkeypatch):
    always(monkeypatch, stepwise)
    model = index(**STEPWISE[name])
    geweke.check(model, default_steps(model), chains=500, rounds=5)


@pytest.mark.parametrize(
    "term", [bnp.Index("b", "c", knots=3), bnp.Surface("b", surface_knots=2)], ids=str
)
def test_the_papers_steps_move_a_curve_in_the_log_variance(term):
    model = bnp.regression(table(), "continuous", [bnp.Linear("a")], variance=[term])
    step, points = bnp.paper_steps(model), [model.initial_point()]
    step.setup_chain(np.random.default_rng(0), 0, 12)
    for _ in range(12):
        points.append(step.step(points[-1])[0])
    sizes = {
        name: np.array([np.sort(np.abs(p[name]).ravel()) for p in points]) for name in points[0]
    }
    assert [name for name, drawn in sizes.items() if not np.ptp(drawn, axis=0).any()] == []
