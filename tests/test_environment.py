"""What bnpreg assumes of PyMC, Numba and the machine."""

import ast
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numba
import numpy as np
import pymc as pm
import pytensor
import pytest
from fits import index_fit, index_model, pupils, sample
from pymc.model.transform.optimization import freeze_dims_and_data

import bnpreg as bnp
from bnpreg.custom_steps.kernels import jit
from bnpreg.models import limits

ROOT, TABLE = Path(__file__).parents[1], pupils(60)
BRIEF = {"draws": 5, "tune": 5, "chains": 1, "quiet": True, "random_seed": 0}


def python(code, folder=ROOT, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]


def test_nuts_options_reach_our_nuts(interpreted, monkeypatch):
    seen, build = [], pm.NUTS.__init__
    monkeypatch.setattr(pm.NUTS, "__init__", lambda *a, **k: (seen.append(k), build(*a, **k))[1])
    model = index_model(TABLE, priors={"link_slab": pm.HalfCauchy.dist(1)})
    pm.sample(model=model, target_accept=0.97, compile_kwargs={"mode": "FAST_COMPILE"}, **BRIEF)
    [options] = seen
    assert options["target_accept"] == 0.97 and "mode" in options["compile_kwargs"]


def test_a_misspelt_option_raises():
    with pytest.raises(TypeError, match=r"\['sweep'\].*'sweeps'"):
        pm.sample(model=index_fit()[0], bnpreg={"sweep": 2}, **BRIEF)


@pytest.mark.parametrize("builder", [bnp.single_index, bnp.surface])
def test_single_precision_gives_the_same_fit(builder, interpreted):
    def fit():
        model = builder(TABLE, "y", ["a", "b"], group="school", noise="dp")
        idata = pm.sample(model=model, bnpreg={"sweeps": 1}, **BRIEF)
        return bnp.predict(model, idata, TABLE)["log_density"]

    usual = fit()
    with pytensor.config.change_flags(floatX="float32"):
        np.testing.assert_allclose(fit(), usual, rtol=1e-3)


def test_a_hand_written_model_runs_in_single_precision(interpreted):
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        u = bnp.index(pm.Data("X", TABLE[["a", "b"]]), bnp.VonMisesFisher("w", [1, 1]))
        mean = pm.Deterministic(
            "fit", bnp.free_knot_spline("g", u, knots=5, slab=pm.HalfNormal("s"))
        )
        bnp.dp_normal("y", mean, observed=pm.Data("seen", TABLE["y"]))
        idata = sample(model, 20)
        assert np.isfinite(bnp.diagnose(model, idata)["mean"]).all()
    assert np.corrcoef(idata["posterior"]["fit"].mean(("chain", "draw")), TABLE["y"])[0, 1] > 0.7


@pytest.mark.parametrize("builder", [bnp.single_index, bnp.surface])
@pytest.mark.parametrize("outcome", ["continuous", "count", "negative_binomial"])
def test_a_frozen_model_keeps_the_fast_steps(builder, outcome, interpreted):
    model = builder(TABLE.round({"y": 0}), "y", ["a", "b"], group="school", outcome=outcome)
    frozen = freeze_dims_and_data(model)
    assert set(bnp.explain_steps(frozen)["step"]) == {"CollapsedGibbs"}
    ours, theirs = (pm.sample(model=m, bnpreg={"sweeps": 1}, **BRIEF) for m in (model, frozen))
    np.testing.assert_allclose(theirs["posterior"]["group_sd"], ours["posterior"]["group_sd"])


@pytest.mark.parametrize("cores", [1, 2])
def test_a_zarr_trace_holds_the_same_draws(cores):
    from pymc.backends.zarr import ZarrTrace

    model, options = index_fit()[0], BRIEF | {"chains": 2, "cores": cores}
    usual, stored = (
        pm.sample(model=model, trace=trace, **options) for trace in (None, ZarrTrace())
    )
    assert bnp.lpds(model, stored, TABLE) == bnp.lpds(model, usual, TABLE)


def test_sampling_works_with_the_jit_disabled():
    code = """
import numpy as np, pymc as pm, bnpreg as bnp
a, b, noise = np.random.default_rng(0).normal(size=(3, 30))
table = {"a": a, "b": b, "g": np.arange(30) % 3, "y": a + 0.1 * noise}
for builder in (bnp.single_index, bnp.surface):
    model = builder(table, "y", ["a", "b"], group="g")
    idata = pm.sample(5, tune=10, chains=1, model=model, random_seed=0, bnpreg={"sweeps": 1})
    assert not idata["sample_stats"]["breakdown"].any()
    assert bnp.lpds(model, idata, table) > -15
"""
    python(code, NUMBA_DISABLE_JIT="1", PYTENSOR_FLAGS="mode=FAST_COMPILE,cxx=")


def test_a_checkout_without_symlinks_and_with_no_folder_for_a_cache_imports(tmp_path):
    for folder in ("bnpreg", "models", "custom_steps"):
        skipped = shutil.ignore_patterns("__pycache__", "models", "custom_steps")
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=skipped)
    for name in ("bnpreg/models", "bnpreg/custom_steps", "custom_steps/kernels/__pycache__"):
        (tmp_path / name).write_text("a file, where a folder would be")
    code = f"""
from bnpreg.custom_steps.kernels import arithmetic
assert arithmetic.__file__.startswith({str(tmp_path)!r}) and arithmetic.log(1.0) == 0
"""
    python(code, tmp_path, XDG_CACHE_HOME=str(tmp_path / "bnpreg/models"), NUMBA_CACHE_DIR="")


def test_kernels_import_nothing_that_their_cache_does_not_watch():
    for path in (ROOT / "custom_steps/kernels").glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        assert not [m for m in modules if m.startswith("bnpreg") and ".kernels" not in m], path


def test_a_hook_that_numba_no_longer_calls_fails_loudly(monkeypatch):
    monkeypatch.delattr(jit._Unoptimised, "_optimize_final_module")
    callee = jit.leaf(lambda x: x + 1)
    with pytest.raises(Exception, match="does not call a hook"):
        numba.njit(lambda x: callee(x))(1)


@pytest.mark.parametrize(("limit", "used", "cache"), limits._CONTAINERS)
def test_a_containers_memory_limit_counts(limit, used, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CGROUP", tmp_path)
    (tmp_path / "memory").mkdir()
    (tmp_path / used).write_text("900\n")
    (tmp_path / used).with_name("memory.stat").write_text(f"anon 5\n{cache} 300\n")
    (tmp_path / limit).write_text("max\n")
    assert limits.available_bytes() > 1e6
    (tmp_path / limit).write_text("1000\n")
    assert limits.available_bytes() == 400
    with pytest.raises(MemoryError, match="The design needs"):
        index_model(TABLE)


@pytest.mark.parametrize(
    ("builder", "options"),
    [
        (bnp.single_index, {"x": ["a", "town"]}),
        (bnp.surface, {"x": ["a", "town"]}),
        (bnp.surface, {"x": ["a", "county"], "y": ["y", "b"]}),
        (bnp.surface, {"surface_knots": 10**6, "authors_priors": True}),
        (bnp.single_index, {"knots": 10**9}),
        (bnp.single_index, {"noise_atoms": 10**9}),
    ],
)
def test_limits_come_before_the_design(builder, options):
    turn = np.arange(20_000)
    table = pupils(len(turn)).assign(town=[f"t{k}" for k in turn % 4_000])
    table["county"] = [f"c{k}" for k in turn % 2_000]
    tracemalloc.start()
    with pytest.raises(ValueError, match="the limit is"):
        builder(table, **{"y": "y", "x": "a"} | options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e7
