"""Geweke's test of each move alone. benchmarks/sharpness.py plants an error in every one."""

import pytest
import single_moves
from fits import sampled
from single_moves import CASES, MODELS

from bnpreg.custom_steps.engine.values import Values

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.mark.parametrize("case", sampled(CASES, 8), ids="-".join)
def test_each_move_alone(case, monkeypatch):
    assert not single_moves.run(monkeypatch, case, chains=200, rounds=3).failures


def test_every_move_has_a_case():
    made = {move.name for name in MODELS for move in single_moves.prepared(name)[1].values.moves}
    assert made <= {name for case in CASES for name in case[1:]}


def heavier_rows(step, move, reverse):
    """The log likelihood is 10% too large."""
    step.family.work.weight[:] *= 1.1
    move.run(reverse)
    step.family.work.weight[:] /= 1.1


def harsher_test(step, move, reverse):
    """Metropolis's log ratio is 10% too large."""
    step.values.accept = lambda ratio: Values.accept(step.values, 1.1 * ratio)
    move.run(reverse)
    del step.values.accept


@pytest.mark.parametrize(
    ("case", "plant", "chains"),
    [
        pytest.param(("index", "spline"), heavier_rows, 4_000, marks=pytest.mark.long),
        (("nested", "effects"), heavier_rows, 1_500),
        (("poisson", "each group", "each group: walk"), harsher_test, 2_000),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, tuple) else "",
)
def test_an_error_of_a_tenth_is_caught(case, plant, chains, monkeypatch):
    assert single_moves.run(monkeypatch, case, plant, chains=chains, rounds=4).failures
