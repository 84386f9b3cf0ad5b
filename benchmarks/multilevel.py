"""Random slopes beside lme4's answers and Bambi's speed, and at a million rows."""

import io
import subprocess
from typing import Any

import numpy as np
import pandas as pd

import bnpreg as bnp
import measure
from multilevel_problems import STUDIES

TERMS = {
    "sleepstudy": [bnp.Linear("Days"), bnp.Group("Subject", slopes=["Days"])],
    "hsb82": [
        bnp.Linear("sector"),
        bnp.Linear("ses", by="sector"),
        bnp.Group("school", slopes=["ses"]),
    ],
    "egsingle": [
        bnp.Linear("year", "lowinc"),
        bnp.Group("childid", slopes=["year"]),
        bnp.Group("schoolid", slopes=["year"]),
    ],
}
LMER = "d <- read.csv(file('stdin')); write.csv(coef(summary(lme4::lmer({}, d)))[, 1:2])"


def _model(name: str, effects: str) -> Any:
    study = STUDIES[name]
    y = study.formula.split()[0]
    return bnp.regression(study.table(), y, TERMS[name], effects=effects, noise="normal")


def lme4(name: str, effects: str = "normal") -> dict:
    """The coefficients' largest distance from lme4's in its standard errors, and their sds."""
    model, study = _model(name, effects), STUDIES[name]
    report = bnp.summary(model, measure.sample(model)[0])
    command = ["Rscript", "-e", LMER.format(study.formula)]
    done = subprocess.run(
        command, input=study.table().to_csv(), capture_output=True, text=True, check=True
    )
    estimate, error = pd.read_csv(io.StringIO(done.stdout), index_col=0).to_numpy().T
    ours = report.coefficients
    ratios = ours["sd"] / error
    return {
        "largest_gap_in_se": np.abs((ours["mean"] - estimate) / error).max(),
        "least_sd_over_se": ratios.min(),
        "largest_sd_over_se": ratios.max(),
    } | {
        str(key): value
        for table in (ours, report.groups, report.noise)
        for key, value in table["mean"].items()
    }


def speed(name: str, effects: str, seed: str = "1") -> dict:
    """The minimum runs over all that `diagnose` checks."""
    model = _model(name, effects)
    idata, seconds = measure.sample(model, int(seed))
    found = measure.diagnosis(model, idata)
    [theirs] = measure.peer("peers/slopes_bambi.py", name, seed)
    ours, peer = found["diagnose_ess"] / seconds, theirs["ess_min_per_cpu_s"]
    figures = {"cpu_s": seconds, "ess_per_s": ours, "peer_ess_per_s": peer}
    return found | figures | {"peer_rhat": theirs["rhat_max"], "ratio": ours / peer}


def rows(count: str, effects: str, draws: str = "100") -> dict:
    """Twenty rows a group, in no order, with two slopes."""
    rng, n = np.random.default_rng(0), int(count)
    group, (a, b, noise) = rng.permutation(n) // 20, rng.normal(size=(3, n))
    own = (rng.normal(size=(n // 20, 3)) * [1, 0.5, 0.3])[group].T
    y = own[0] + (1 + own[1]) * a + (own[2] - 2) * b + noise
    data, watch = pd.DataFrame({"y": y, "a": a, "b": b, "group": group}), measure.Stopwatch()
    terms = [bnp.Linear("a", "b"), bnp.Group("group", slopes=["a", "b"])]
    model = watch("build", bnp.regression, data, "y", terms, effects=effects)
    idata, seconds = watch("sample", measure.sample, model, draws=int(draws))
    report = watch("summary", bnp.summary, model, idata)
    sweeps = idata.sample_stats["sweeps"].mean().item()
    found = {str(key): value for key, value in report.groups["mean"].items() if "sd" in str(key)}
    return watch | {"cpu_s": seconds, "sweeps": sweeps} | found
