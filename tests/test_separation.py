"""Classes that the covariates separate perfectly."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bnpreg as bnp
from bnpreg.custom_steps.engine.surrogate import Surrogate
from bnpreg.structure import behind, curves

pytestmark = pytest.mark.usefixtures("interpreted")

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"a": rng.normal(size=120), "b": rng.integers(2, size=120)})
DRAWS = 300


def size_of_the_link(y):
    model = bnp.single_index(DATA.assign(y=y), "y", ["a", "b"], outcome="binary")
    quiet = {"quiet": True, "compute_convergence_checks": False, "bnpreg": {"sweeps": 3}}
    idata = pm.sample(DRAWS, tune=100, model=model, chains=1, random_seed=0, **quiet)
    return idata.posterior["link_slab"].values


def test_the_links_size_mixes_only_with_the_moves_for_separation(monkeypatch):
    assert az.ess(size_of_the_link(DATA["b"])) > DRAWS / 10
    monkeypatch.setattr(Surrogate, "separated", lambda self: False)
    assert az.ess(size_of_the_link(DATA["b"])) < DRAWS / 20


def test_classes_that_overlap_do_without_them(monkeypatch):
    y = DATA["a"] + np.random.default_rng(1).normal(size=len(DATA)) > 0
    draws = size_of_the_link(y)
    monkeypatch.setattr(Surrogate, "separated", lambda self: False)
    assert np.array_equal(size_of_the_link(y), draws)


def test_the_advice_names_every_scale_of_a_process():
    model = bnp.regression(DATA.assign(y=DATA["b"]), "y", ["a", "b"], outcome="binary")
    names = {rv.name for rv in behind(model, *(curve.size for curve in curves(model)))}
    sds = {"amplitude", "slope_sd", "slope_sds", "wave_sd", "wave_sds"}
    assert names == {f"process_{name}" for name in sds}
