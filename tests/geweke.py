"""Geweke's (2004) joint-distribution test, which every step goes through.

Many short chains start from exact draws of (parameters, data), and alternate the step with a new
draw of the data. If the step is right, every state of every chain is a draw from the joint
distribution, however slowly it mixes. The chains are independent, so standard errors are exact.
Each statistic is compared with its own chain's start, which exposes slow drifts, and with a large
sample from the joint distribution, which is sharper where the step mixes well. Sharpest of all is
the change in each log density across one step, with the data held, whose mean must be zero.

Use it under the `interpreted` fixture, with each observed `name` in the `pm.Data` `name_observed`.
"""

import os
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_remove_check_parameter
from pymc.step_methods.compound import flatten_steps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import FunctionGraph, clone_replace, node_rewriter, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.basic import ScipyRandomVariable
from pytensor.tensor.random.op import RandomVariable
from scipy import stats

from bnpreg import VonMisesFisher
from bnpreg.models.constants import is_random
from bnpreg.models.families.layers import core_of

# GEWEKE_EFFORT=10 runs ten times the chains, to look for a smaller error.
EFFORT = float(os.environ.get("GEWEKE_EFFORT", 1))
TUNE = 30
FALSE_ALARM = 1e-3  # of one whole test, by Bonferroni's bound


@node_rewriter([OpFromGraph])
def _inline(fgraph, node):
    return inline_ofg_node(node)


def batched(inputs, outputs, seed):
    """A function of a count and of inputs with a leading axis, whose draws are independent.

    Data are frozen at their present values. One interpreted call then serves all the chains.
    """
    frozen = {
        v: pt.constant(v.get_value(), dtype=v.dtype)
        for v in graph_inputs(outputs)
        if isinstance(v, SharedVariable) and isinstance(v, pt.TensorVariable)
    }
    graph = FunctionGraph(outputs=clone_replace(outputs, frozen), clone=False)
    for _ in range(2):  # Some of the ops are nested.
        in2out(_inline, local_remove_check_parameter).rewrite(graph)
    # Shapes must be constants before a leading axis can be added.
    rewrite_graph(graph, include=("ShapeOpt", "useless", "topo_constant_folding", "canonicalize"))

    zero, rng = pt.scalar(dtype="int8"), np.random.default_rng(seed)
    for node in graph.toposort():
        if isinstance(node.op, RandomVariable):
            _, size, first, *rest = node.inputs
            # SciPy cannot broadcast a constant that has been made read-only.
            rest = [p + zero if isinstance(node.op, ScipyRandomVariable) else p for p in rest]
            own = pytensor.shared(rng.spawn(1)[0])
            draw = node.op.make_node(own, size, first + zero, *rest).outputs[1]
            graph.replace(node.outputs[1], draw, import_missing=True)
    stacked = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in [zero, *inputs]}
    outputs = vectorize_graph(graph.outputs, stacked)
    function = pm.compile(
        list(stacked.values()),
        outputs,
        random_seed=seed,
        mode="FAST_COMPILE",
        on_unused_input="ignore",
    )
    return lambda count, *arrays: function(np.zeros(count, "int8"), *arrays)


class Joint:
    """Draws from a model's prior and likelihood. A state maps names to arrays over chains."""

    def __init__(self, model, seed):
        self.names = [value.name for value in model.value_vars]
        self.data = [f"{rv.name}_observed" for rv in model.observed_RVs]
        rvs = [model.values_to_rvs[value] for value in model.value_vars]
        forward = [
            t.forward(rv, *rv.owner.inputs) if (t := model.rvs_to_transforms[rv]) else rv
            for rv in rvs
        ]
        self._prior = batched([], forward, seed)

        inputs = [
            pt.tensor(dtype=value.dtype, shape=draw.shape[1:])
            for value, draw in zip(model.value_vars, self._prior(1), strict=True)
        ]
        draws, seen, fits = [], [], []
        for rv in model.observed_RVs:
            parents = clone_replace(
                model.replace_rvs_by_values(rv.owner.inputs),
                dict(zip(model.value_vars, inputs, strict=True)),
            )
            y = rv.owner.op.make_node(*parents).outputs[rv.index]
            draws.append(y)
            seen.append(
                pt.tensor(dtype=y.dtype, shape=model[f"{rv.name}_observed"].get_value().shape)
            )
            pairs = zip(core_of(rv).owner.inputs, core_of(y).owner.inputs, strict=True)
            mean = next(new for old, new in pairs if _per_row(old))
            fits += [mean, pm.logp(y, seen[-1])]
        self._fits = [f"{rv.name} {what}" for rv in model.observed_RVs for what in ("mean", "logp")]
        self._likelihood = batched(inputs, draws, seed + 1)
        self._fit = batched(inputs + seen, fits, seed)
        # A direction's density has a series whose length differs between chains.
        rvs = [rv for rv in rvs if not isinstance(rv.owner.op, VonMisesFisher)]
        priors = clone_replace(
            model.logp(rvs, sum=False), dict(zip(model.value_vars, inputs, strict=True))
        )
        self._densities = [f"{rv.name} density" for rv in rvs + model.observed_RVs]
        self._density = batched(inputs + seen, [p.sum() for p in priors + fits[1::2]], seed)

    def densities(self, state):
        """The log density of each variable given its parents, and their total."""
        arrays = [state[name] for name in self.names + self.data]
        logs = np.broadcast_arrays(*self._density(len(arrays[0]), *arrays))
        return dict(zip([*self._densities, "total density"], [*logs, sum(logs)], strict=True))

    def draw(self, count):
        return self.with_new_data(dict(zip(self.names, self._prior(count), strict=True)))

    def with_new_data(self, state):
        arrays = [state[name] for name in self.names]
        return state | dict(zip(self.data, self._likelihood(len(arrays[0]), *arrays), strict=True))

    def with_fit(self, state):
        """Add each row's mean and log likelihood, which tie the parameters to the data."""
        arrays = [state[name] for name in self.names + self.data]
        return state | dict(zip(self._fits, self._fit(len(arrays[0]), *arrays), strict=True))


def _per_row(parameter):
    return getattr(parameter.type, "shape", ())[:1] not in ((), (1,)) and is_random(parameter)


def statistics(state):
    """Bounded functions of every element, their means, and the products of those means."""
    summaries = {}
    for name, array in state.items():
        array = array.reshape(len(array), -1).astype(float)
        assert np.isfinite(array).all(), f"{name} is not finite"
        low, high = np.quantile(array, [0.1, 0.9], axis=0)
        z = np.tanh((2 * array - low - high) / np.where(high > low, high - low, 1))
        for j in range(min(z.shape[1], 8) if z.shape[1] > 1 else 0):
            yield f"{name}[{j}]", z[:, j]
            yield f"{name}[{j}]^2", z[:, j] ** 2
        summaries[name], summaries[f"{name}^2"] = z.mean(1), (z**2).mean(1)
        if z.shape[1] > 1:
            yield f"{name} neighbours", (z[:, 1:] * z[:, :-1]).mean(1)
    centred = {name: value - value.mean() for name, value in summaries.items()}
    for a in centred:
        yield from ((f"{a} * {b}", centred[a] * centred[b]) for b in centred if a < b)
    yield from summaries.items()


class Result(NamedTuple):
    z: dict
    limit: float
    stuck: list

    @property
    def failures(self):
        worst = sorted(self.z.items(), key=lambda item: -abs(item[1]))
        return {name: round(float(z), 1) for name, z in worst[:8] if not abs(z) < self.limit}


def run(
    model, step, *, chains=1000, rounds=8, seed=0, sampled=None, every_element=True, joint=None
):
    """Test `step` against `model`'s draws. `sampled` is the step's model, if that is another."""
    chains, joint = int(chains * EFFORT), joint or Joint(model, seed)
    holders = [(sampled or model)[name] for name in joint.data]
    original = [holder.get_value() for holder in holders]

    def point_of(state, chain):
        for holder in holders:
            holder.set_value(state[holder.name][chain].astype(holder.dtype))
        return {name: np.array(state[name][chain]) for name in joint.names}

    # Tuned proposals are bold, so what follows a rejection is tested too.
    point = point_of(joint.draw(1), 0)
    step.setup_chain(np.random.default_rng(seed), TUNE, 0)
    for _ in range(TUNE):
        point = step.step(point)[0]
    step.stop_tuning()

    reference = joint.draw(2 * chains * rounds)
    states = [state := joint.draw(chains)]
    moved = {value.name: False for part in flatten_steps(step) for value in part.vars}
    changes = defaultdict(float)
    for _ in range(rounds):
        points = [step.step(point_of(state, chain))[0] for chain in range(chains)]
        new = {name: np.array([point[name] for point in points]) for name in joint.names}
        for name in moved:
            moved[name] |= (~np.isclose(new[name], state[name], rtol=1e-9, atol=0)).any(0)
        states.append(state | new)
        before, after = joint.densities(state), joint.densities(states[-1])
        for name in before:
            changes[name] += after[name] - before[name]
        state = joint.with_new_data(states[-1])
    for holder, value in zip(holders, original, strict=True):
        holder.set_value(value)

    pooled = {name: np.concatenate([s[name] for s in [*states, reference]]) for name in state}
    z = {
        f"{name}, across a step": change.sum() / np.sqrt(change @ change)
        for name, change in changes.items()
        if not change.std() < 1e-9
    }
    for name, values in statistics(joint.with_fit(pooled)):
        ran, exact = np.split(values, [(rounds + 1) * chains])
        start, later = ran[:chains], ran[chains:].reshape(rounds, chains).mean(0)
        if exact.std() > 1e-9:
            # The floor guards against a rare event that the chains happened not to meet.
            variance = max(later.var(), exact.var() / rounds) / chains + exact.var() / len(exact)
            z[name] = (later.mean() - exact.mean()) / np.sqrt(variance)
        if (change := later - start).std() > 1e-9:
            z[f"{name}, paired"] = change.sum() / np.sqrt(change @ change)
    limit = stats.t.isf(FALSE_ALARM / 2 / len(z), chains - 1)
    enough = np.all if every_element else np.any
    return Result(z, limit, [name for name, elements in moved.items() if not enough(elements)])


def check(model, step, chains=1000, **options):
    """A quick case. benchmarks/sharpness.py runs each move at length."""
    result = run(model, step, chains=max(chains // 3, 120), **options)
    assert not result.failures, f"z beyond {result.limit:.1f}: {result.failures}"
    assert not result.stuck, f"claimed but never moved: {result.stuck}"
