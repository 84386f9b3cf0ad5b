"""Five-fold scores on real data, where a row's fold is its position mod 5."""

from typing import Any

import numpy as np

import bnpreg as bnp
import measure
from datasets import load

FLEXIBLE = {"noise": "dp_skew", "heteroscedastic": True}
PAPER = {"surface_knots": 20, "additive_knots": 4, "scales": "sd"}
# case: (table, builder, options)
CASES: dict[str, tuple[str, Any, dict]] = {
    "bdf": ("bdf", bnp.single_index, {}),
    "pisa": ("pisa", bnp.single_index, {}),
    "pisa_censored": ("pisa", bnp.single_index, {}),
    "contraception": ("contraception", bnp.single_index, {"outcome": "binary"}),
    "soup": ("soup", bnp.single_index, {"outcome": "ordinal"}),
    "grouseticks_count": ("grouseticks", bnp.single_index, {"outcome": "count"}),
    "grouseticks_poisson": ("grouseticks", bnp.single_index, {"outcome": "poisson"}),
    "grouseticks_negative_binomial": (
        "grouseticks",
        bnp.single_index,
        {"outcome": "negative_binomial"},
    ),
    "concrete": ("concrete", bnp.surface, {}),
    "leverage": ("leverage", bnp.surface, {}),
    "leverage_regression": ("leverage", bnp.regression, {}),
    "leverage_free": ("leverage", bnp.surface, PAPER),
    "leverage_fixed": ("leverage", bnp.surface, PAPER | {"free_knots": False}),
    "leverage_flexible": ("leverage", bnp.surface, FLEXIBLE),
}
# A score averages over draws, so it needs far fewer than a default fit of a surface takes.
SHORT = {"chains": 2, "draws": 150, "bnpreg": {"sweeps": 1}}


def score(case: str) -> dict:
    name, builder, options = CASES[case]
    data = load(name)
    if case == "pisa_censored":
        options = {"censored": (None, data.table[data.y].max())}
    model = builder(data.table, data.y, data.x, group=data.group, **options)
    keywords = SHORT if name == "leverage" else {"chains": 2 if name == "concrete" else 1}
    result = bnp.cross_validate(
        model, shuffle=False, cores=1, random_seed=1, progressbar=False, **keywords
    )
    error = np.asarray(result.expected).ravel() - model.spec.schema.response(model.table)
    figures = {
        "per_row": result.elpd / len(error),
        "lpds": result.lpds,
        "rmse": np.sqrt(np.mean(error**2)),
    }
    if builder is bnp.single_index:
        figures |= measure.diagnosis(model, measure.sample(model)[0])
    return figures


def mgcv(name: str) -> dict:
    best = max(
        (fit for fit in measure.peer("peers/real_data_mgcv.py", name) if "lpd" in fit),
        key=lambda fit: fit["lpd"],
    )
    return {"model": best["model"], "per_row": best["lpd"], "rmse": best["rmse"]}


def bambi(case: str) -> dict:
    [fit] = measure.peer("peers/glmm_bambi.py", case, "--tune", 1000, "--draws", 1000)
    return {"per_row": fit["lpd"], "rhat_max": fit["rhat_max"]}
