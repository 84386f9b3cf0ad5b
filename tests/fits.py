"""Small tables and fits that several test files share, so that few graphs are compiled."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bnpreg as bnp


def pupils(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, rows))
    school = rng.integers(6, size=rows)
    y = 50 + 10 * (np.tanh(a + b / 2) + rng.normal(0, 0.3, 6)[school] + 0.3 * noise)
    columns = {"a": a, "b": b, "school": np.array(list("pqrstu"))[school], "y": y}
    return pd.DataFrame(columns, index=[f"pupil {i}" for i in range(rows)])


def index_model(table, x=("a", "b"), **options):
    return bnp.single_index(
        table, "y", x, group="school", knots=5, noise="normal", effects="normal", **options
    )


def sample(model, draws=100):
    return pm.sample(
        draws, tune=100, chains=2, cores=1, model=model, random_seed=1, quiet=True,
        compute_convergence_checks=False,
    )  # fmt: skip


def from_prior(model, draws):
    """Prior draws in place of a posterior, where only the arithmetic on them is tested."""
    names = [v.name for v in (*model.free_RVs, *model.deterministics)]
    prior = pm.sample_prior_predictive(draws, model=model, var_names=names, random_seed=1)
    return xr.DataTree.from_dict({"posterior": prior["prior"].to_dataset()})


@cache
def index_fit():
    model = index_model(pupils())
    return model, sample(model, 500)


@cache
def surface_fit():
    """Two responses, a prior of the user's, and names that NetCDF could not hold."""
    table = pupils(40).rename(columns={"a": "a/é $", "b": 7})
    table["z/2"] = table["a/é $"] ** 2 + np.random.default_rng(1).normal(size=40)
    table["passed"], table["stream"] = table[7] > 0.3, pd.Categorical([3, 1, "top", 1] * 10)
    model = bnp.surface(
        table, ["y", "z/2"], ["a/é $", 7, "passed", "stream"], surface_knots=2, additive_knots=0,
        free_knots=False, scales="sd", priors={"mean_surface_shrinkage": pm.LogNormal.dist(1, 2)},
    )  # fmt: skip
    return model, sample(model, 20)


def ordinal_model(top=2):
    """Three classes, of which only the `top` highest rows have the last."""
    table = pupils(60)
    codes = (table["y"] > 50).astype(int) + (table["y"].rank(ascending=False) <= top)
    table["y"] = pd.Categorical.from_codes(codes, ["low", "mid", "high"], ordered=True)
    return index_model(table, outcome="ordinal")


def sampled(cases, every):
    """CI runs one case in `every`, and `-m long` the others."""
    marks = [[pytest.mark.long] * bool(j % every) for j in range(len(cases))]
    return [pytest.param(case, marks=own) for case, own in zip(cases, marks, strict=True)]
