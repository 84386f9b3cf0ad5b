"""Plain `pm.sample()` as a user runs it: wall time, memory and convergence, at every size."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import bnpreg as bnp
import measure
from datasets import load
from problems import index_problem, surface_problem

SURFACES = {
    "units": {},
    "wide": {"n": 5_000, "p": 20, "responses": 8},
    "long": {"n": 100_000, "responses": 1},
}
SCRIPT = """
import time
start = time.perf_counter()
import pymc as pm
imported = time.perf_counter()
import json, sys, pandas as pd, bnpreg as bnp
from problems import index_problem
problem = index_problem("school", int(sys.argv[1]))
data = pd.DataFrame(problem.X).add_prefix("x").assign(y=problem.y, group=problem.group)
pm.sample(model=bnp.single_index(data, "y", list(data)[:-2], group="group"), quiet=True)
print(json.dumps([time.perf_counter() - start, time.perf_counter() - imported]))
"""
# PyMC's own start-up, on a model that has nothing to compile or to mix.
EMPTY = """
import time, pymc as pm
start = time.perf_counter()
with pm.Model():
    pm.Normal("x")
    pm.sample(tune=100, step=pm.Metropolis(), quiet=True)
print(time.perf_counter() - start)
"""


def _sample(watch: measure.Stopwatch, model: pm.Model) -> Any:
    return watch("sample", pm.sample, model=model, chains=2, cores=2, random_seed=1, quiet=True)


def surface(name: str) -> dict:
    watch, test = measure.Stopwatch(), None
    if name in SURFACES:
        problem = surface_problem(**SURFACES[name])
        units = 10.0 ** np.linspace(-3, 3, problem.X.shape[1]) if name == "units" else 1
        data = measure.table(problem.X * units, problem.Y)
        test = measure.table(problem.X_test * units, problem.Y_test)
        model = bnp.surface(data, measure.columns(data, "y"), measure.columns(data, "x"))
    else:
        data = load(name)
        model = bnp.surface(data.table, data.y, data.x)
    idata = _sample(watch, model)
    figures = measure.surface_figures(model, idata, watch["sample_s"])
    if test is not None:
        thinned = idata.isel(draw=slice(None, None, 10))
        watch["rmse"] = measure.rmse(model, thinned, test, problem.mean_test.squeeze())
    mixing = {name: figures[name] for name in ("ess_min", "rhat_max")}
    return watch | mixing | measure.diagnosis(model, idata)


def _index(name: str) -> tuple[Any, Any]:
    problem = index_problem(name)
    data = measure.table(problem.X, problem.y, problem.group)
    test = measure.table(problem.X_test, problem.y_test, problem.group_test)
    return bnp.single_index(data, "y0", measure.columns(data, "x"), group="group"), test


def nation() -> dict:
    watch, (model, _) = measure.Stopwatch(), _index("nation")
    idata = _sample(watch, model)
    watch("loo", bnp.loo, model, idata)
    return watch | measure.diagnosis(model, idata)


def tools(problem: str) -> dict:
    """What follows a fit. Each figure is a first call, with warm disk caches."""
    watch, (model, test) = measure.Stopwatch(), _index(problem)
    idata = _sample(watch, model)
    for name in ("predict", "predict_summary", "lpds"):
        watch(name, getattr(bnp, name), model, idata, test)
    for name in ("diagnose", "loo", "dp_summary", "marginal_effects"):
        watch(name, getattr(bnp, name), model, idata)
    with tempfile.TemporaryDirectory() as folder:
        watch("save", bnp.save, Path(folder) / "fit.nc", model, idata)
        watch("load", bnp.load, Path(folder) / "fit.nc")
    elsewhere = ("plot_lpds", "plot_adaptation", "plot_surface_knots", "plot_additive_knots")
    for name in sorted(set(bnp.plots.__all__) - set(elsewhere)):
        watch(name, lambda name=name: (getattr(bnp, name)(model, idata), plt.gcf().canvas.draw()))
        plt.close("all")
    watch("cross_validate", bnp.cross_validate, model, random_seed=1, progressbar=False)
    return watch


def cores(problem: str) -> dict:
    watch, (model, _) = measure.Stopwatch(), _index(problem)
    for count in (1, 2):
        idata = pm.sample(model=model, chains=2, cores=count, random_seed=1, quiet=True)
        watch[f"chains_on_{count}_s"] = idata.posterior.attrs["sampling_time"]
        watch(
            f"folds_on_{count}",
            bnp.cross_validate,
            model,
            folds=6,
            chains=2,
            cores=count,
            progressbar=False,
        )
    return watch


def rows(builder: str, count: str) -> dict:
    """CPU time of a sweep, from a short chain."""
    rng, n = np.random.default_rng(7), int(count)
    X, group = rng.standard_normal((n, 10)), rng.integers(n // 100, size=n)
    y = (
        np.tanh(X[:, :3].sum(1))
        + 0.3 * rng.standard_normal(n // 100)[group]
        + rng.standard_t(5, n) / 2
    )
    data, clock = measure.table(X, y, group), []
    model = getattr(bnp, builder)(data, "y0", measure.columns(data, "x"), group="group")
    draws = 4 if builder == "surface" else 40
    pm.sample(
        draws, tune=0, model=model, chains=1, quiet=True, compute_convergence_checks=False,
        bnpreg={"sweeps": 1}, callback=lambda **_: clock.append(time.process_time()),
    )  # fmt: skip
    return {"ms_a_draw": 1e3 * np.mean(np.diff(clock))}


def start_up() -> dict:
    """The whole script on `school`: with empty caches, and then on other data with warm ones."""
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}

        def run(*arguments: str) -> tuple[float, str]:
            start, command = time.perf_counter(), [sys.executable, *arguments]
            done = subprocess.run(
                command, env=env, cwd=measure.HERE, capture_output=True, text=True, check=True
            )
            return time.perf_counter() - start, done.stdout

        cold, warm = (json.loads(run("-c", SCRIPT, seed)[1]) for seed in ("3", "4"))
        empty = [float(run("-c", EMPTY)[1]) for _ in range(2)][1]
        peer = [run("peers/index_nutpie.py", "school", seed) for seed in ("3", "4")][1]
    parts = json.loads(peer[1])
    to_trace = parts["import_cpu_s"] + parts["compile_cpu_s"] + parts["sample_cpu_s"]
    return {
        "cold_s": cold[0],
        "warm_s": warm[0],
        "warm_beyond_pymc_s": warm[1],
        "empty_model_beyond_pymc_s": empty,
        "peer_warm_s": to_trace,
    }
