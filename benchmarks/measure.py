"""How every benchmark times a fit and scores its mixing, and how it runs the peers."""

import json
import os
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from arviz_stats.base import array_stats

import bnpreg as bnp
from bnpreg.evaluation import chunks
from bnpreg.views import opened

HERE = Path(__file__).resolve().parent
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")


def table(X: np.ndarray, y: np.ndarray, group: np.ndarray | None = None) -> pd.DataFrame:
    responses = pd.DataFrame(y).add_prefix("y")
    return (
        pd.DataFrame(X)
        .add_prefix("x")
        .join(responses)
        .assign(**{} if group is None else {"group": group})
    )


def columns(data: pd.DataFrame, prefix: str) -> list[str]:
    return [name for name in data if name.startswith(prefix)]


def peer(script: str, *arguments: Any) -> list[dict]:
    """Run a script in a process of its own, on one thread, and return its JSON lines."""
    command = [sys.executable, "-B", str(HERE / script), *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | ONE_THREAD, capture_output=True, text=True, check=True
    )
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def sample(model: pm.Model, seed: int = 1, **keywords: Any) -> tuple[Any, float]:
    """Two chains in turn, and the CPU seconds from the first draw to the last."""
    clock = []
    idata = pm.sample(
        model=model,
        chains=2,
        cores=1,
        random_seed=seed,
        quiet=True,
        compute_convergence_checks=False,
        callback=lambda **_: clock.append(time.process_time()),
        **keywords,
    )
    return idata, clock[-1] - clock[0]


def over_rows(
    model: Any, idata: Any, data: pd.DataFrame, name: str, reduce: Any = np.asarray
) -> list:
    view, posterior = opened(model, idata)
    rows = chunks(view, posterior, view.read(data), [name])
    return [reduce(values) for _, [values] in rows]


def mixing(arrays: list[np.ndarray], seconds: float) -> dict[str, float]:
    """The worst bulk ESS and R-hat over arrays that lead with chain and draw."""
    flat = np.concatenate([a.reshape(*a.shape[:2], -1) for a in arrays], axis=2).transpose(2, 0, 1)
    ess = array_stats.ess(flat, method="bulk").min()
    return {
        "cpu_s": seconds,
        "ess_min": ess,
        "rhat_max": array_stats.rhat(flat).max(),
        "ess_per_s": ess / seconds,
    }


def rmse(model: Any, idata: Any, data: pd.DataFrame, truth: np.ndarray) -> float:
    means = over_rows(model, idata, data, "latent", lambda values: values.mean((0, 1)))
    return np.sqrt(np.mean((np.concatenate(means) - truth) ** 2))


def index_figures(model: Any, idata: Any, seconds: float, test: pd.DataFrame) -> dict[str, float]:
    """The minimum runs over omega, the mean at 100 test rows and the total log likelihood."""
    total = sum(over_rows(model, idata, model.table, "log_density", lambda values: values.sum(-1)))
    fitted = over_rows(model, idata, test[:100], "latent")
    return mixing([idata.posterior["omega"].values, *fitted, total], seconds)


def surface_figures(model: Any, idata: Any, seconds: float) -> dict[str, float]:
    """The minimum runs over the fitted mean at 200 rows."""
    rows = model.table.iloc[np.linspace(0, len(model.table) - 1, 200).astype(int)]
    return mixing(over_rows(model, idata, rows, "latent"), seconds)


def diagnosis(model: pm.Model, idata: Any) -> dict[str, float]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = bnp.diagnose(model, idata)
    return {
        "diagnose_rhat": found["r_hat"].max(),
        "diagnose_ess": found["ess_bulk"].min(),
        "warned": any(warning.category is bnp.ConvergenceWarning for warning in caught),
    }


def peak_gb() -> float:
    """Of this process, or of its largest child."""
    return (
        max(
            resource.getrusage(who).ru_maxrss
            for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        / 1e6
    )


class Stopwatch(dict):
    """Wall seconds of each call, under its name."""

    def __call__(self, name: str, function: Any, *arguments: Any, **keywords: Any) -> Any:
        start, result = time.perf_counter(), function(*arguments, **keywords)
        self[f"{name}_s"] = time.perf_counter() - start
        return result
