"""Run the benchmarks, each in a process of its own, and print one JSON line for each.

python benchmarks/run.py                      everything, which takes hours
python benchmarks/run.py speed.index          those whose names start so
python benchmarks/run.py --one speed.index:school:7     any single one, in this process
"""

import importlib
import json
import subprocess
import sys
import warnings

from multilevel_problems import STUDIES
from varied import DESIGNS

EFFECTS = ("normal", "dp_mixture")
OUTCOMES = ("binary", "ordinal", "count", "censored", "poisson", "negative_binomial")
RECORDS = ("limits-linear", "hurdle", "inflated-count", "inflated-linear", "binomial", "entry")
GLMMS = (
    "contraception",
    "soup",
    "grouseticks_poisson",
    "grouseticks_negative_binomial",
    "pisa_censored",
)
LEVERAGES = [f"leverage{kind}" for kind in ("", "_regression", "_free", "_fixed", "_flexible")]
SUITE = {
    "index:clinic": "plain skew varying paper percentiles ordinal count rare",
    "index:trial": "plain normal varying censored poisson",
    "index:survey": "plain binary negative_binomial",
    "index:towns": "plain normal ordinal rare",
    "index:cohort": "plain skew binary",
    "surface:clinic": "plain three selected binary poisson paper",
    "surface:trial": "dp varying fixed",
    "surface:towns": "plain",
    "own:clinic": "term student logit",
    "own:towns": "term",
}
BENCHMARKS = [
    *(f"speed.index:{name}:{seed}" for name in ("school", "district") for seed in range(3)),
    *(f"speed.index:{name}:0" for name in ("nation", *DESIGNS)),
    "speed.index_paper:school",
    *(f"speed.outcome:{kind}" for kind in (*OUTCOMES, "rare", "rare:district:normal")),
    *(
        f"suite.{case}:{variant}"
        for case, variants in SUITE.items()
        for variant in variants.split()
    ),
    *(f"speed.surface:{name}" for name in ("leverage", "bivariate")),
    *(f"speed.surface:leverage_small:{seed}" for seed in (1, 2, 3)),
    "speed.surface_paper:leverage",
    *(f"multilevel.lme4:{name}" for name in STUDIES),
    *(f"multilevel.speed:{name}:{kind}" for name in ("hsb82", "egsingle") for kind in EFFECTS),
    *(f"multilevel.rows:{10**power}:{kind}" for power in (4, 5, 6) for kind in EFFECTS),
    *(
        f"accuracy.score:{case}"
        for case in ("bdf", "pisa", *GLMMS, "grouseticks_count", "concrete", *LEVERAGES)
    ),
    *(
        f"selection.score:{name}:{model}:{fold}"
        for name in ("schools", "pupils", "linear", "curved", "square")
        for model in ("select", "index", "regression")
        for fold in (0, 1)
    ),
    *(f"accuracy.mgcv:{name}" for name in ("bdf", "pisa", "concrete")),
    *(f"accuracy.bambi:{case}" for case in GLMMS),
    *(f"defaults.surface:{name}" for name in ("leverage", "concrete", "units", "wide", "long")),
    *(f"defaults.tools:{name}" for name in ("clinic", "district")),
    *(f"defaults.{name}" for name in ("nation", "start_up")),
    *(f"defaults.cores:{name}" for name in ("district", "cohort")),
    *(
        f"defaults.rows:{builder}:{10**power}"
        for builder in ("single_index", "surface")
        for power in (4, 5, 6)
    ),
    *(
        f"calibration.calibrate:{builder}:{kind}"
        for builder in ("index", "surface")
        for kind in ("continuous", *OUTCOMES)
    ),
    *(f"calibration.calibrate:regression:{kind}" for kind in ("continuous", "censored", "binary")),
    *(f"calibration.calibrate:records:{kind}" for kind in RECORDS),
]


def run_one(name: str) -> None:
    path, *arguments = name.split(":")
    module, function = path.split(".")
    warnings.simplefilter("ignore")  # The figures say what has not mixed.
    figures = getattr(importlib.import_module(module), function)(*arguments)
    figures["peak_gb"] = importlib.import_module("measure").peak_gb()
    shown = {k: v if isinstance(v, str | bool) else float(f"{v:.5g}") for k, v in figures.items()}
    print(json.dumps({"benchmark": name, **shown}), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        run_one(sys.argv[2])
    else:
        for benchmark in BENCHMARKS:
            if benchmark.startswith(tuple(sys.argv[1:]) or ""):
                subprocess.run([sys.executable, __file__, "--one", benchmark], check=False)
