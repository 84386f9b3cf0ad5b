"""Which step takes which variable: by default, and for the papers' own samplers."""

import sys
from collections.abc import Iterable
from typing import Any

import pandas as pd
import pymc as pm
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, CompoundStep, flatten_steps
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.fast import CollapsedGibbs
from bnpreg.custom_steps.general import LabelMetropolis, MirrorMetropolis
from bnpreg.custom_steps.paper.adaptive_vmf import AdaptiveVonMisesFisher
from bnpreg.custom_steps.paper.bivariate_slice import BivariateSlice, spline_variables
from bnpreg.custom_steps.paper.damien_walker import DamienWalkerSlice
from bnpreg.custom_steps.paper.inverse_wishart import InverseWishartProposal
from bnpreg.custom_steps.paper.newton_t import NewtonT, surface_variables
from bnpreg.models.dirichlet import StickLabels
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.families.links import likelihoods
from bnpreg.models.graph import Graph, made_by
from bnpreg.models.parameters import is_ours
from bnpreg.models.terms.coefficients import Coefficients


class Plan:
    """Collects steps, and keeps track of the variables that still have none."""

    def __init__(
        self,
        model: pm.Model,
        variables: Iterable[Variable],
        initial_point: Any = None,
        compile_kwargs: dict | None = None,
    ) -> None:
        self.model, self.given, self.steps = model, list(variables), list[Any]()
        self.left = list(self.given)
        self._shared = {"model": model, "initial_point": initial_point or model.initial_point()}
        self._shared["compile_kwargs"] = compile_kwargs
        self._compiled: dict = {}

    def add(self, kind: Any, variables: list[Variable], **options: Any) -> None:
        if not variables:
            return
        if kind.__module__.startswith("bnpreg"):
            options["compiled"] = self._compiled
        step = kind(variables, **self._shared, **options)
        if step.vars:
            self.steps.append(step)
            self.left = [rv for rv in self.left if self.model.rvs_to_values[rv] not in step.vars]

    def where(self, *families: Any) -> list[Variable]:
        return [rv for rv in self.left if made_by(rv, *families)]

    def complete(self, sweeps: int | None = None, **nuts: Any) -> CompoundStep:
        """Give each remaining variable the fastest step that is exact for it."""
        # A user's own intercept or slopes keep their step, and also move with our terms.
        linear = [
            rv
            for rv in self.model.free_RVs
            if made_by(rv, pm.Normal, pm.MvNormal) and not is_ours(rv)
        ]
        # Whatever else moves a term's coefficients, its other variables need them integrated out.
        coefficients = [rv for rv in self.model.free_RVs if made_by(rv, Coefficients)]
        coefficients += [rv for rvs in spline_variables(self.model) for rv in rvs[1:]]
        for observed in likelihoods(self.model):
            before = self.left
            offered = list(dict.fromkeys(before + linear + coefficients)) if before else []
            self.add(CollapsedGibbs, offered, observed=observed, sweeps=sweeps)
            self.left = [rv for rv in before if rv in self.left or rv in linear]

        # Single-site steps are all that indicators and labels have; NUTS moves the rest jointly.
        smooth = [
            rv
            for rv in self.left
            if rv.dtype.startswith("float") and not made_by(rv, VonMisesFisher)
        ]
        self.add(AdaptiveVonMisesFisher, self.where(VonMisesFisher))
        self.add(
            BivariateSlice,
            [rvs[0] for rvs in spline_variables(self.model) if set(rvs) <= set(self.left)],
        )
        if self.where(StickLabels):
            self.add(LabelMetropolis, self.left)
        self.add(pm.BinaryGibbsMetropolis, self.where(pm.Bernoulli))
        self.add(pm.Metropolis, [rv for rv in self.left if rv not in smooth])
        self.add(pm.NUTS, smooth, **nuts)
        mirrored = sum(len(step.mirrors) for step in self.steps if isinstance(step, CollapsedGibbs))
        if mirrored < sum(made_by(rv, VonMisesFisher) for rv in self.given):
            self.add(MirrorMetropolis, self.given)
        return CompoundStep(self.steps)


class DefaultSteps(BlockedStep):
    """Claims our variables from `pm.sample`, and becomes the steps that suit the whole model.

    `pm.sample(bnpreg={"sweeps": 10})` fixes the number of sweeps in a draw.
    """

    name = "bnpreg"

    def __new__(
        cls,
        vars: Any,
        model: pm.Model,
        initial_point: Any = None,
        compile_kwargs: dict | None = None,
        sweeps: int | None = None,
        **unknown: Any,
    ) -> Any:
        if unknown:
            raise TypeError(f"bnpreg= has {sorted(unknown)}, and its one option is 'sweeps'.")
        # PyMC hands a step only the options under its own name, and refuses those that no step of
        # its own choosing took. So `nuts=` and `target_accept=` must be fetched from the caller.
        caller = sys._getframe(1).f_locals
        plan = Plan(model, map(model.values_to_rvs.get, vars), initial_point, compile_kwargs)
        steps = plan.complete(sweeps, **caller.get("step_kwargs", {}).get("nuts", {}))
        if any(isinstance(step, pm.NUTS) for step in plan.steps):
            caller.get("used_keys", set()).add("nuts")
        return steps

    @staticmethod
    def competence(var: Variable, has_grad: bool) -> Competence:
        return Competence.IDEAL if is_ours(var) else Competence.INCOMPATIBLE


STEP_METHODS.insert(0, DefaultSteps)  # First, because a tie goes to the earlier class.


def paper_steps(model: pm.Model | None = None) -> CompoundStep:
    """The papers' own samplers for the variables they cover, and default steps for our others."""
    model = pm.modelcontext(model)
    plan = Plan(model, [rv for rv in model.free_RVs if is_ours(rv)])
    if not plan.given:
        raise ValueError("This model has none of bnpreg's blocks; use NewtonT or PyMC's steps.")
    for kind in (AdaptiveVonMisesFisher, BivariateSlice, DamienWalkerSlice):
        plan.add(kind, kind.candidates(model))
    plan.add(NewtonT, surface_variables(model))
    plan.add(InverseWishartProposal, InverseWishartProposal.candidates(model))
    return plan.complete(sweeps=1)


def _reason(graph: Graph, rv: Variable, steps: list[str]) -> str:
    if not is_ours(rv):
        return "your own variable"
    if steps == [CollapsedGibbs.__name__]:
        return "its prior and all its uses are recognised"
    path, seen = [rv], set()
    while path:
        for node in graph.users(path.pop()):
            if node is None:
                return "a Potential depends on it"
            if node not in seen and not isinstance(node.op, pm.Distribution):
                path.append(node.outputs[0])
            seen.add(node)
    observed = [y for y in graph.model.observed_RVs if y.owner in seen]
    if len(observed) > 1:
        return f"it is shared by the likelihoods {', '.join(y.name for y in observed)}"
    if observed and observed[0] not in likelihoods(graph.model):
        return f"{observed[0].name} has no Gaussian working likelihood"
    return "its prior, or a use of it or of its block, is not recognised"


def explain_steps(model: pm.Model | None = None) -> pd.DataFrame:
    """For each free variable, the steps that plain `pm.sample` gives it, and why."""
    model = pm.modelcontext(model)
    taken: dict[Variable, list[str]] = {value: [] for value in model.value_vars}
    for kind, values in assign_step_methods(model, methods=STEP_METHODS)[1].items():
        steps = flatten_steps(DefaultSteps(values, model)) if kind is DefaultSteps else []
        for name, own in [(type(s).__name__, s.vars) for s in steps] or [(kind.__name__, values)]:
            for value in own:
                taken[value].append(name)
    graph, rvs = Graph(model), [model.values_to_rvs[value] for value in taken]
    rows = [
        (", ".join(steps), _reason(graph, rv, steps))
        for rv, steps in zip(rvs, taken.values(), strict=True)
    ]
    return pd.DataFrame(rows, pd.Index([rv.name for rv in rvs], name="variable"), ["step", "why"])
