"""Default runs of every builder, outcome, noise model and step set, on the tables of `varied`."""

from typing import Any

import numpy as np
import pymc as pm

import bnpreg as bnp
import measure
from outcome_problems import outcome_problem
from problems import index_problem
from varied import surfaces

# variant: the builders' options
OPTIONS: dict[str, dict] = {
    "plain": {},
    "normal": {"noise": "normal", "effects": "normal"},
    "dp": {"noise": "dp"},
    "skew": {"noise": "dp_skew"},
    "varying": {"heteroscedastic": True},
    "percentiles": {"placement": "percentiles"},
    "selected": {"select_knots": True},
    "fixed": {"free_knots": False},
    "paper": {},
    "three": {},
}


def _run(model: pm.Model, paper: bool = False) -> dict:
    watch, step = measure.Stopwatch(), bnp.paper_steps(model) if paper else None
    idata, seconds = watch("wall", measure.sample, model, 11, step=step)
    figures = measure.diagnosis(model, idata)
    return watch | figures | {"ess_per_s": figures["diagnose_ess"] / seconds}


def _problem(name: str, variant: str) -> tuple[Any, dict]:
    if variant in OPTIONS:
        return index_problem(name), OPTIONS[variant]
    problem = outcome_problem(variant, name)
    return problem, {"outcome": problem.outcome, "censored": problem.censored}


def index(name: str, variant: str) -> dict:
    problem, options = _problem(name, variant)
    data = measure.table(problem.X, problem.y, problem.group)
    model = bnp.single_index(data, "y0", measure.columns(data, "x"), group="group", **options)
    return _run(model, variant == "paper")


def surface(name: str, variant: str) -> dict:
    problem, options = _problem(name, variant)
    y = problem.y
    if variant in OPTIONS:
        mean, rng = surfaces(problem.X, 3 if variant == "three" else 1), np.random.default_rng(3)
        y = mean + rng.permuted(np.broadcast_to((y - problem.mean)[:, None], mean.shape), axis=0)
    data = measure.table(problem.X, y, problem.group)
    y, x = (measure.columns(data, prefix) for prefix in "yx")
    return _run(bnp.surface(data, y, x, group="group", **options), variant == "paper")


def own(name: str, variant: str) -> dict:
    """Hand-written models: a term of the user's, or our blocks under PyMC's likelihoods."""
    problem = outcome_problem("binary", name) if variant == "logit" else index_problem(name)
    X, y, treated = problem.X, problem.y, np.arange(len(problem.y)) % 2
    with pm.Model() as model:
        omega = bnp.VonMisesFisher("omega", mu=np.ones(X.shape[1]), kappa=1)
        mean = bnp.free_knot_spline("g", bnp.index(X, omega))
        mean += bnp.dp_effects("group", problem.group)
        if variant == "logit":
            pm.Bernoulli("y", logit_p=mean, observed=y)
        elif variant == "student":
            pm.StudentT("y", nu=8, mu=mean, sigma=pm.HalfNormal("sigma", 2), observed=y)
        else:
            bnp.dp_normal("y", mean + pm.Normal("effect") * treated, observed=y + treated / 2)
    return _run(model)
