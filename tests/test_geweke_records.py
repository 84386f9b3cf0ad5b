"""The steps of limits by row, zeros, trials and entry keep the joint distribution."""

import geweke
import numpy as np
import pytest
from record_models import CASES, joint_of
from test_geweke import default_steps, kinds, long_but

from bnpreg.custom_steps.engine.zeros import Zeros
from bnpreg.custom_steps.families import marginal
from bnpreg.custom_steps.families.pymc import NegativeBinomialUpdater

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.mark.parametrize("name", long_but(CASES, "inflated-linear", "limits-linear"))
def test_fast_steps(name):
    model = CASES[name]()
    step = default_steps(model)
    assert kinds(step) == {"CollapsedGibbs"}
    assert set(step.vars) == set(model.value_vars)
    geweke.check(model, step, rounds=6, joint=joint_of(model))


def every_zero_is_extra(monkeypatch):
    inflate = Zeros.inflate
    monkeypatch.setattr(Zeros, "inflate", lambda self, rest: inflate(self, rest - 100))
    return "inflated-count"


def dispersion_without_its_constant(monkeypatch):
    monkeypatch.setattr(NegativeBinomialUpdater, "log_constant", lambda *_: 0.0)
    return "inflated-linear"


def entry_is_ignored(monkeypatch):
    read = marginal.read_record
    monkeypatch.setattr(marginal, "read_record", lambda own: read(own)._replace(entry=np.zeros(1)))
    return "entry"


@pytest.mark.long
@pytest.mark.parametrize(
    "plant", [every_zero_is_extra, dispersion_without_its_constant, entry_is_ignored]
)
def test_the_harness_finds_a_planted_error(plant, monkeypatch):
    model = CASES[plant(monkeypatch)]()
    assert geweke.run(model, default_steps(model), chains=330, joint=joint_of(model)).failures
