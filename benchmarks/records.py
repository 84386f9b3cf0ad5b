"""Survival, zeros, trials, weights and gaps, beside the usual regressions and nutpie.

python benchmarks/records.py scores [PROBLEM ...]    five folds' log scores; --curved for bare names
python benchmarks/records.py speed [PROBLEM ...]     the least ESS a second
python benchmarks/records.py coverage [weights|gaps|both]  slopes over 100 simulated tables
python benchmarks/records.py coefficients | replicates | pisa
"""

import argparse
import json
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import bnpreg as bnp
from datasets import DATA
from measure import diagnosis, mixing, peer, sample
from peers.records_likelihood import fit
from record_problems import problem

TIMES = ["log-normal", "Weibull", "log-logistic"]
COUNTS = ["negative binomial", "inflated negative binomial"]
PEERS = {"gbsg": TIMES, "rotterdam": TIMES, "spending": ["two-part log-normal"]}
PEERS |= {"visits": COUNTS, "contacts": COUNTS}
# The options under which our model is the peer's.
SAME_JOB: dict[str, dict[str, Any]] = {
    "gbsg": {"noise": "normal"},
    "rotterdam": {"noise": "normal"},
    "spending": {"noise": "normal"},
    "visits": {"outcome": "negative_binomial", "zeros": True},
    "cbpp": {"effects": "normal"},
    "tallied": {},
    "surveyed": {},
}
GLMER = [-1.3983, -0.9919, -1.1282, -1.5797]  # cbpp's coefficients, as lme4 gives them
SHORT = {"draws": 250, "tune": 150}  # for a score or an interval, of which there are many
SLOPES = {"a": 1.0, "b": -0.5, "kind[yes]": 0.7}

type Rows = Iterator[dict[str, Any]]


def _peer_fit(own: Any, name: str, train: np.ndarray) -> tuple:
    event = own.table.get(own.options.get("event"))
    return fit(name, own.design().to_numpy(), own.table[own.y].to_numpy(), event, train)


def scores(names: list[str], curved: bool = False) -> Rows:
    for name in names or PEERS:
        own = problem(name)
        folds = np.arange(len(own.table)) % 5
        variants = {"bnpreg": {}} | (
            {"bnpreg, zeros": {"zeros": True}} if PEERS[name] is COUNTS else {}
        )
        totals = dict.fromkeys([*variants, *PEERS[name]], 0.0)
        for held in folds == np.arange(5)[:, None]:
            for key, options in variants.items():
                model = own.model(~held, not curved, **options)
                totals[key] += bnp.lpds(model, sample(model, **SHORT)[0], own.table[held])
            for key in PEERS[name]:
                totals[key] += _peer_fit(own, key, ~held)[0][held].sum()
        yield {"problem": name} | {key: total / len(folds) for key, total in totals.items()}


def coefficients(names: list[str]) -> Rows:
    for name in names or ["gbsg", "rotterdam", "cbpp"]:
        own = problem(name)
        model = own.model(**{} if name == "cbpp" else SAME_JOB[name])
        ours = bnp.summary(model, idata := sample(model)[0]).coefficients
        if name == "cbpp":
            theirs, errors = GLMER, ours["sd"]
        else:
            _, theirs, errors = _peer_fit(own, "log-normal", np.ones(len(own.table), bool))
        gap = np.abs((ours["mean"] - theirs) / errors).max()
        yield {"problem": name, "largest gap in standard errors": gap} | diagnosis(model, idata)


def replicates(names: list[str]) -> Rows:
    """The share of zeros and the mean in the data, and 90% of their replicates."""
    for name in names or ["spending", "visits", "contacts"]:
        own = problem(name)
        idata, seconds = sample(model := own.model())
        drawn = bnp.predict(model, idata, own.table, draws=200, random_seed=0)["predicted"]
        y, found = own.table[own.y], {"problem": name, "noise": model.spec.options["noise"]}
        for key, seen, again in (("zeros", y == 0, drawn == 0), ("mean", y, drawn)):
            found[key] = [seen.mean(), *np.quantile(again.mean("row"), [0.05, 0.95])]
        yield found | {"cpu_s": seconds} | diagnosis(model, idata)


def speed(names: list[str]) -> Rows:
    """Each side's clock covers tuning and drawing, and no compiling."""
    for name in names or SAME_JOB:
        model = problem(name).model(**SAME_JOB[name])
        sample(model, draws=20, tune=50)
        start = time.process_time()
        idata = sample(model)[0]
        seconds = time.process_time() - start
        view, posterior = bnp.views.opened(model, idata)
        arrays = [draws for _, draws in bnp.coefficients.coefficients(view, posterior)]
        arrays += [
            v.values
            for k, v in posterior.items()
            if k in ("y_variance", "y_dispersion", "group_sd")
        ]
        ours, [theirs] = mixing(arrays, seconds), peer("peers/records_nutpie.py", name)
        yield {
            "problem": name,
            "ratio": ours["ess_per_s"] / theirs["ess_per_s"],
            "bnpreg": ours,
            "nutpie": theirs,
        }


def _simulated(kind: str, rng: np.random.Generator) -> pd.DataFrame:
    """About 400 rows, with a skewed covariate. High outcomes are oversampled, or lose cells."""
    rows = 400 if kind == "gaps" else 4_000
    a, other, noise = rng.standard_normal((3, rows))
    b, yes = np.exp(0.25 * a + 0.45 * other), rng.random(rows) < expit(a)
    y = np.column_stack([a, b, yes]) @ [*SLOPES.values()] + noise
    table = pd.DataFrame({"y": y, "a": a, "b": b, "kind": np.where(yes, "yes", "no")})
    if kind != "gaps":
        chance = 0.02 + 0.22 * expit(2 * y - 1)
        table = table.assign(weight=1 / chance)[rng.random(rows) < chance]
    lost = rng.random((3, len(table))) < 0.55 * expit(2 * table["y"].to_numpy() - 1) * (
        kind != "weights"
    )
    return table.assign(
        **{c: table[c].mask(own) for c, own in zip(table.columns[1:4], lost, strict=True)}
    )


def coverage(names: list[str]) -> Rows:
    ways = {
        "weights": {"weighted": {"sampling_weights": "weight"}, "ignored": {}},
        "gaps": {"imputed": {"missing": "impute"}, "dropped": {"missing": "drop"}},
        "both": {"weighted and imputed": {"sampling_weights": "weight", "missing": "impute"}},
    }
    for kind in names or ways:
        for way, options in ways[kind].items():
            found = []
            for seed in range(100):
                table = _simulated(kind, np.random.default_rng(seed))
                model = bnp.regression(table, "y", [bnp.Linear("a", "b", "kind")], **options)
                idata = sample(model, seed, **SHORT)[0]
                found.append(bnp.summary(model, idata).coefficients.loc[[*SLOPES]].to_numpy())
            (mean, _, lower, upper), truth = np.transpose(found, (2, 0, 1)), [*SLOPES.values()]
            yield {
                "way": way,
                "bias": (mean.mean(0) - truth).tolist(),
                "its standard error": (mean.std(0) / 10).tolist(),
                "covered": ((lower < truth) & (upper > truth)).mean(0).tolist(),
            }


def pisa(names: list[str]) -> Rows:
    table = pd.read_csv(DATA / "pisa_math_efficacy.csv")
    terms = [bnp.Linear(*table.columns[2:]), bnp.Group("SCHOOLID")]
    for missing in ("drop", "impute"):
        model = bnp.regression(table, "MATHEFF", terms, missing=missing)
        sample(model, draws=20, tune=50)
        idata, seconds = sample(model)
        found = bnp.summary(model, idata).coefficients
        yield {
            "missing": missing,
            "rows": len(model.table),
            "ms a row": 1000 * seconds / len(model.table),
            "widths": (found["upper"] - found["lower"]).round(4).to_dict(),
        } | diagnosis(model, idata)


if __name__ == "__main__":
    runs = {f.__name__: f for f in (scores, coefficients, replicates, speed, coverage, pisa)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=runs)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--curved", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for row in runs[given.run](given.names, *[True] * given.curved):
        print(json.dumps(row, default=float), flush=True)
