"""The rules that keep the engine open, and the guide to extending it."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import geweke
import numpy as np
import pymc as pm
import pytest

import bnpreg as bnp
from bnpreg.custom_steps import registry
from bnpreg.custom_steps.assignment import DefaultSteps

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(
        ["bnpreg"] * (folder != "bnpreg") + [*path.relative_to(ROOT).with_suffix("").parts]
    ).removesuffix(".__init__"): ast.parse(path.read_text())
    for folder in ("bnpreg", "models", "custom_steps")
    for path in (ROOT / folder).rglob("*.py")
}


def imported(name):
    found = set()
    for node in ast.walk(MODULES[name]):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("bnpreg"):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {module if module in MODULES else node.module for module in inner}
    return found


def test_imports_form_no_circle():
    order = TopologicalSorter({name: imported(name) for name in MODULES}).static_order()
    assert set(order) == set(MODULES)


@pytest.mark.parametrize(
    ("folder", "others"),
    [
        ("custom_steps.terms", "families"),
        ("custom_steps.families", "terms"),
        ("custom_steps.engine", "terms|families"),
    ],
)
def test_terms_and_families_never_name_each_other(folder, others):
    used = {used for name in MODULES if folder in name for used in imported(name)}
    assert used and not [name for name in used if re.search(rf"custom_steps\.({others})", name)]


def test_no_two_classes_share_a_name():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_the_guides_term_is_a_right_sampler(interpreted, monkeypatch, family):
    guide, x = {}, np.linspace(-2, 3, 12)
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/contributing.md").read_text(), re.S)[1],
        guide,
    )
    monkeypatch.setattr(registry, "TERMS", (guide["WaveUpdater"], *registry.TERMS))
    with pm.Model() as model:
        mean, y = guide["wave"]("a", x) * (x > 0), pm.Data("y_observed", np.arange(12) % 3)
        if family == "poisson":
            pm.Poisson("y", pm.math.exp(mean), observed=y)
        else:
            y = pm.Data("z_observed", x)
            bnp.normal("z", mean, observed=y, variance=0.5, log_variance=guide["wave"]("b", x))
    [step] = DefaultSteps(model.value_vars, model, sweeps=1).methods
    assert set(step.vars) == set(model.value_vars)
    geweke.check(model, step, chains=400, rounds=4)
