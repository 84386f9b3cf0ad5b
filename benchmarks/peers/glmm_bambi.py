"""Accuracy peers from Bambi: generalised linear mixed models, with five systematic folds.

    python -B glmm_bambi.py [case ...]        (no names: every case)

Prints one JSON line per case. A row's fold is its position mod 5. lpd is the mean held-out log
predictive density per row, with the effect of a group that the training folds lack integrated over
its normal distribution. Priors and links are Bambi's defaults. cpu_s covers all five folds.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, log_expit, logsumexp

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from datasets import load

# case: (data set, family)
CASES = {
    "contraception": ("contraception", "bernoulli"),
    "soup": ("soup", "cumulative"),
    "grouseticks_poisson": ("grouseticks", "poisson"),
    "grouseticks_negative_binomial": ("grouseticks", "negativebinomial"),
    "pisa_censored": ("pisa", "gaussian"),
}
FOLDS = 5
REPLICATES = 20  # new effects drawn for each posterior draw


def prepare(name: str, family: str) -> tuple[pd.DataFrame, str]:
    """Return columns y, x0, ..., g0, ... and a formula. Covariates are dummy-coded and scaled."""
    data = load(name)
    X = pd.get_dummies(data.table[data.x], drop_first=True, dtype=float)
    table = ((X - X.mean()) / X.std()).set_axis([f"x{j}" for j in range(X.shape[1])], axis=1)
    terms, response, y = list(table.columns), "y", data.table[data.y]
    for j, group in enumerate(data.group or []):
        table[f"g{j}"] = data.table[group].astype(str)
        terms.append(f"(1|g{j})")
    table["y"] = pd.factorize(y, sort=True)[0] if family in ("bernoulli", "cumulative") else y
    if family == "cumulative":
        table["grade"], response = pd.Categorical(table.y, ordered=True), "grade"
    if family == "gaussian":
        table["status"], response = np.where(y == y.max(), "right", "none"), "censored(y, status)"
    return table, f"{response} ~ {' + '.join(terms)}"


def linear_predictor(draws: Any, rows: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Return a (rows, draws) array, with fresh effects for unseen groups."""
    X = rows.filter(regex=r"^x\d")
    eta = X.to_numpy() @ np.array([draws[name].values for name in X.columns])
    if "Intercept" in draws:
        eta += draws["Intercept"].values
    for group in rows.filter(regex=r"^g\d").columns:
        effects = draws[f"1|{group}"].transpose(..., "sample")
        known = effects.indexes[effects.dims[0]].get_indexer(rows[group])
        fresh = draws[f"1|{group}_sigma"].values * rng.standard_normal(eta.shape)
        eta += np.where(known[:, None] >= 0, effects.values[known], fresh)
    return eta


def log_density(family: str, draws: Any, rows: pd.DataFrame, eta: np.ndarray) -> np.ndarray:
    y = rows.y.to_numpy()[:, None]
    if family == "bernoulli":
        return log_expit((2 * y - 1) * eta)
    if family == "cumulative":
        inner = draws["threshold"].transpose(..., "sample").values
        cutpoints = np.pad(inner, [(1, 1), (0, 0)], constant_values=(-np.inf, np.inf))
        return np.log(expit(cutpoints[y[:, 0] + 1] - eta) - expit(cutpoints[y[:, 0]] - eta))
    if family == "poisson":
        return stats.poisson.logpmf(y, np.exp(eta))
    if family == "negativebinomial":
        size = draws["alpha"].values
        return stats.nbinom.logpmf(y, size, size / (size + np.exp(eta)))
    sd, capped = draws["sigma"].values, (rows.status == "right").to_numpy()[:, None]
    return np.where(capped, stats.norm.logsf(y, eta, sd), stats.norm.logpdf(y, eta, sd))


def fit(train: pd.DataFrame, formula: str, family: str, **options: int) -> tuple[bmb.Model, Any]:
    model = bmb.Model(formula, train, family=family)
    return model, model.fit(
        inference_method="nutpie", chains=2, cores=1, progressbar=False, **options
    )


def score(case: str, tune: int, draws: int) -> dict[str, Any]:
    name, family = CASES[case]
    table, formula = prepare(name, family)
    lpd, rhats, start = np.empty(len(table)), [], time.process_time()
    for fold in range(FOLDS):
        held = np.arange(len(table)) % FOLDS == fold
        trace = fit(table[~held], formula, family, tune=tune, draws=draws, random_seed=fold)[1]
        posterior = trace.posterior.to_dataset()
        rhats.append(max(float(rhat.max()) for rhat in az.rhat(posterior).data_vars.values()))
        stacked, rng = posterior.stack(sample=("chain", "draw")), np.random.default_rng(fold)
        etas = (linear_predictor(stacked, table[held], rng) for _ in range(REPLICATES))
        logp = np.hstack([log_density(family, stacked, table[held], eta) for eta in etas])
        lpd[held] = logsumexp(logp, axis=1) - np.log(logp.shape[1])
    return {
        "peer": "glmm_bambi",
        "case": case,
        "rows": len(table),
        "lpd": round(lpd.mean(), 4),
        "se": round(stats.sem(lpd), 4),
        "rhat_max": round(max(rhats), 3),
        "cpu_s": round(time.process_time() - start, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--tune", type=int, default=500)
    parser.add_argument("--draws", type=int, default=500)
    args = parser.parse_args()
    for case in args.cases or CASES:
        print(json.dumps(score(case, args.tune, args.draws)), flush=True)


if __name__ == "__main__":
    main()
