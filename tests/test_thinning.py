"""The choice of sweeps in a draw, on chains whose autocorrelation is known."""

import weakref
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bnpreg as bnp
from bnpreg.custom_steps.engine.thinning import MOST, PATIENCE, Thinning, autocorrelation_time
from bnpreg.custom_steps.fast import BULKY, CollapsedGibbs
from bnpreg.custom_steps.terms.direction import Direction

CHEAP, COSTLY = 2e5, 1e7  # nanoseconds a sweep


def choices(cost, time):
    """The sweeps in each tuning draw of AR(1) chains, whose time in sweeps is `time(draw)`."""
    rng, state = np.random.default_rng(0), np.zeros(100)
    family = SimpleNamespace(
        work=SimpleNamespace(weight=np.ones(500), noise=np.eye(1), approximate=True),
        values=None,
        full_sweeps=False,
        terms=[],
        cost=lambda: cost,
        entry_cost=lambda: 15,
        watch=lambda: [state.copy()],
    )
    thinning, taken = Thinning(family, 300, None), []
    for draw in range(300):
        kept = ((time(draw) - 1) / (time(draw) + 1)) ** thinning.sweeps
        state[:] = kept * state + (1 - kept**2) ** 0.5 * rng.standard_normal(100)
        thinning.record()
        taken.append(thinning.sweeps)
    return taken


def test_a_fast_chain_keeps_the_fewest_sweeps():
    assert set(choices(COSTLY, lambda draw: 2)) == {4}


@pytest.mark.parametrize("cost", [CHEAP, COSTLY])
def test_a_slow_chain_gets_enough_sweeps_for_diagnose(cost):
    assert 30 / 3 <= choices(cost, lambda draw: 30)[-1] <= 2 * 30


def test_a_costly_chain_gives_back_what_its_burn_in_took():
    taken = choices(COSTLY, lambda draw: 60 if draw < 105 else 3)
    assert taken[-1] <= max(taken) / 2


def test_a_costly_chain_that_cannot_converge_gets_no_extra_time():
    taken = choices(COSTLY / 2, lambda draw: 5_000)
    assert max(taken) == MOST
    assert taken[-1] == round(PATIENCE / (COSTLY / 2))


def test_independent_directions_are_watched_as_independent():
    rng, index = np.random.default_rng(0), SimpleNamespace()
    direction, watched = SimpleNamespace(_index=index, _side=np.ones(3)), []
    for _ in range(1_000):
        index.omega = rng.normal([1, 0, 0], 0.8) * rng.choice([-1, 1])
        watched.append(Direction.watch(direction))
    assert autocorrelation_time(np.array(watched)).max() < 1.5


def test_a_new_chain_frees_a_large_models_scratch():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((BULKY, 2)), columns=["x", "y"])
    model = bnp.regression(data, "y", [bnp.Linear("x")])
    step = CollapsedGibbs(model=model, observed=model["y"])
    old = weakref.ref(step.family)
    step.setup_chain(rng, 1, 1)
    assert old() is None
