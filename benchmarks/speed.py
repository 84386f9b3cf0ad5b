"""Effective samples per CPU second, beside the peer of the same job."""

from typing import Any

import numpy as np

import bnpreg as bnp
import measure
from datasets import load
from outcome_problems import outcome_problem
from problems import index_problem, surface_problem

SURFACES = {
    "leverage": ({"surface_knots": 20, "additive_knots": 4, "scales": "sd"}, ["--maxdepth", 7]),
    "leverage_small": ({"surface_knots": 4, "additive_knots": 2, "scales": "sd"}, []),
    "bivariate": ({"surface_knots": 5, "additive_knots": 0, "scales": [1.0] * 10}, []),
}


def _beside(ours: dict, script: str, *arguments: Any) -> dict:
    [theirs] = measure.peer(f"peers/{script}", *arguments)
    speed = theirs["ess_min_per_cpu_s"]
    return ours | {
        "peer_ess_per_s": speed,
        "peer_rhat": theirs["rhat_max"],
        "ratio": ours["ess_per_s"] / speed,
    }


def fit_index(problem: Any, seed: int, paper: bool = False, **options: Any) -> dict:
    train = measure.table(problem.X, problem.y, problem.group)
    test = measure.table(problem.X_test, problem.y_test, problem.group_test)
    model = bnp.single_index(train, "y0", measure.columns(train, "x"), group="group", **options)
    idata, seconds = measure.sample(model, seed + 1, step=bnp.paper_steps(model) if paper else None)
    figures = measure.index_figures(model, idata, seconds, test) | measure.diagnosis(model, idata)
    if "outcome" not in options:
        figures["rmse"] = measure.rmse(model, idata, test, problem.mean_test)
    return figures


def index(name: str, seed: str) -> dict:
    shorter = ["--tune", 200, "--draws", 300] if name == "nation" else []
    return _beside(
        fit_index(index_problem(name, int(seed)), int(seed)),
        "index_nutpie.py",
        name,
        seed,
        *shorter,
    )


def index_paper(name: str) -> dict:
    return _beside(fit_index(index_problem(name), 0, paper=True), "index_literal.py", name, 0)


def outcome(kind: str, size: str = "district", effects: str = "dp") -> dict:
    problem = outcome_problem(kind, size)
    ours = fit_index(
        problem,
        0,
        outcome=problem.outcome,
        censored=problem.censored,
        noise="normal",
        effects=effects,
    )
    return _beside(ours, "outcome_nutpie.py", kind, 0, "--size", size, "--draws", 1000)


def surface_model(name: str) -> Any:
    if name == "bivariate":
        problem = surface_problem()
        data = measure.table(problem.X, problem.Y)
        return bnp.surface(data, ["y0", "y1"], measure.columns(data, "x"), **SURFACES[name][0])
    firms = load("leverage")
    x = firms.x if name == "leverage" else ["market2book", "profit"]
    return bnp.surface(firms.table, firms.y, x, **SURFACES[name][0])


def surface(name: str, seed: str = "1") -> dict:
    model = surface_model(name)
    idata, seconds = measure.sample(model, int(seed))
    ours = measure.surface_figures(model, idata, seconds) | measure.diagnosis(model, idata)
    return _beside(ours, "surface_nutpie.py", name, "--seed", seed, *SURFACES[name][1])


def surface_paper(name: str) -> dict:
    model = surface_model(name)
    idata, seconds = measure.sample(model, step=bnp.paper_steps(model))
    accepted = np.mean(idata.sample_stats["knot_accept"].values)
    return measure.surface_figures(model, idata, seconds) | {"knot_accept": accepted}
