"""Default fits beside other tools, on the tables of `table_problems.py`.

python benchmarks/tables.py OUT.jsonl                        regression and the peers, folds 0 and 1
python benchmarks/tables.py OUT.jsonl --tools surface        or single_index, or peers
python benchmarks/tables.py OUT.jsonl --tables friedman --folds 0
python benchmarks/tables.py OUT.jsonl --report               compare what OUT.jsonl holds

A run skips the fits that OUT.jsonl has.
"""

import argparse
import json
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import gmean

import bnpreg as bnp
import measure
import table_problems
from table_problems import BINARY, TABLES

BUILDERS = ["regression", "single_index", "surface"]
POINTS = 5  # of the midpoint rule over a recorded interval


def score(builder: str, name: str, fold: int) -> dict:
    train, test, y, x = table_problems.split(name, fold)
    model = getattr(bnp, builder)(train, y, x, outcome="binary" if name in BINARY else "continuous")
    idata, seconds = measure.sample(model)
    with warnings.catch_warnings(record=True, action="always") as caught:
        checks = bnp.diagnose(model, idata)
    found = {
        "cpu_seconds": seconds,
        "peak_gb": measure.peak_gb(),
        "quiet": not {bnp.ConvergenceWarning, bnp.MisfitWarning} & {w.category for w in caught},
        "r_hat": checks["r_hat"].max(),
        "ess": checks["ess_bulk"].min(),
        "slowest": checks["ess_bulk"].idxmin(),
        "sweeps": int(idata.sample_stats["sweeps"].max()),
    }
    if name in BINARY:
        return found | {"log_score": bnp.lpds(model, idata, test) / len(test)}
    held = test[y].to_numpy()
    (low, high), shares = table_problems.intervals(train[y], held), np.arange(0.5, POINTS) / POINTS
    inside = (test.assign(**{y: low + share * (high - low)}) for share in shares)
    densities = np.array([bnp.predict(model, idata, at, draws=500)["log_density"] for at in inside])
    scores = logsumexp(densities, (0, 1, 2)) - np.log(densities[..., 0].size)
    draws = bnp.predict(model, idata, test[x], random_seed=0).stack(draws=("chain", "draw"))
    mean = draws["expected"].values.mean(1)
    return found | table_problems.figures(held, mean, draws["predicted"].values, scores)


def run(out: Path, names: list[str], folds: list[int], tools: list[str]) -> None:
    out.touch()
    for fold, name, tool in product(folds, names, tools):
        rows = map(json.loads, out.read_text().splitlines())
        done = {row["tool"] for row in rows if (row["table"], row["fold"]) == (name, fold)}
        if tool == "peers":
            new = [] if done - {*BUILDERS} else measure.peer("peers/tables.py", name, fold)
        else:
            own = {"table": name, "fold": fold, "tool": tool}
            new = [] if tool in done else [own | score(tool, name, fold)]
        with out.open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in new)


def report(out: Path) -> None:
    rows = pd.read_json(out, lines=True).set_index(["table", "fold"])
    peers = rows[~rows["tool"].isin(BUILDERS)]
    best = peers.groupby(["table", "fold"]).agg({"log_score": "max", "rmse": "min", "crps": "min"})
    for tool, own in rows.groupby("tool"):
        own["log_score"] -= best["log_score"]
        own[["rmse", "crps"]] /= best[["rmse", "crps"]]
        if tool in BUILDERS:
            print(own.drop(columns=["rows", "peak_gb"]).round(3).to_string())
        for names in TABLES, BINARY:
            if len(some := own[own.index.isin(names, level="table")]):
                print(
                    f"{tool}, {len(some)} fits: score, median {some['log_score'].median():+.3f} "
                    f"and least {some['log_score'].min():+.3f}; RMSE {gmean(some['rmse']):.3f}; "
                    f"CRPS {gmean(some['crps']):.3f}; "
                    f"cover {np.average(some['cover'], weights=some['rows']):.3f}; "
                    f"quiet {some['quiet'].sum():.0f}; {some['cpu_seconds'].median():.0f} s"
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tables", nargs="+", default=[*TABLES, *BINARY])
    parser.add_argument("--folds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--tools", nargs="+", default=["regression", "peers"])
    parser.add_argument("--report", action="store_true")
    given = parser.parse_args()
    report(given.out) if given.report else run(given.out, given.tables, given.folds, given.tools)
