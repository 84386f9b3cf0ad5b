"""Tuning's search among the modes of a direction."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bnpreg as bnp
from bnpreg.custom_steps.terms.direction_search import DirectionSearch

pytestmark = pytest.mark.usefixtures("interpreted")


def weights_of_dose(effects):
    """Each of three chains' mean weight on a dose of five levels, from a start at equal weights."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"dose": rng.integers(5, size=600), "a": rng.uniform(-1, 1, 600)})
    data["y"] = np.take(effects, data["dose"]) + 2 * data["a"] + 0.2 * rng.normal(size=600)
    idata = pm.sample(
        20, tune=30, chains=3, cores=1, model=bnp.single_index(data, "y", ["dose", "a"]),
        initvals={"direction": np.array([0.6, 0.8])}, random_seed=0, quiet=True,
        compute_convergence_checks=False,
    )  # fmt: skip
    return np.abs(idata["posterior"]["omega"].sel(covariate="dose")).mean("draw").values


def test_chains_find_the_link_that_passes_through_each_level(monkeypatch):
    """Only where the levels do not overlap in the index can one link fit these effects."""
    zigzag, apart = [0, 3, 2, 5, 4], np.sqrt(2 / (2 + 1 / 12))
    assert (weights_of_dose(zigzag) > apart).all()
    monkeypatch.setattr(DirectionSearch, "run", lambda self: False)
    assert (weights_of_dose(zigzag) < apart).any()


def test_chains_stay_with_a_straight_link_that_fits_as_well():
    true = np.sqrt(2 / (2 + 4 / 3))
    np.testing.assert_allclose(weights_of_dose(range(5)), true, atol=0.03)  # far from other modes
