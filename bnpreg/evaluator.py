"""Runs any part of a model's graph over posterior draws."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.type import RandomType

from bnpreg.models.constants import INTERPRETED, evaluate, is_random
from bnpreg.structure import GroupBlock, traced

type Arrays = dict[Any, np.ndarray]
# Chain by draw by group by column, for new groups that are numbered from 0.
type NewEffects = Callable[[GroupBlock, np.ndarray], np.ndarray]

_COMPILED: WeakKeyDictionary[pm.Model, dict[tuple, "Evaluator"]] = WeakKeyDictionary()


def _of_data_alone(outputs: Sequence[Variable], data: list[Variable]) -> list[Variable]:
    """The last arrays of numbers that the outputs derive from `data` and from no draw."""
    on_data, fixed, found = set(data), set(data), dict[Variable, None]()
    for node in toposort(outputs):
        constant = [
            v in fixed
            or (isinstance(v, Constant | SharedVariable) and not isinstance(v.type, RandomType))
            for v in node.inputs
        ]
        if all(constant):
            fixed.update(node.outputs)
            on_data.update(node.outputs if on_data.intersection(node.inputs) else ())
        else:
            found |= dict.fromkeys(v for v in node.inputs if v in on_data and v.owner)
    return [v for v in found if v.ndim and v.dtype == "float64"]


def _placeholder(variable: Variable, name: str | None = None) -> Variable:
    return variable.type.clone(shape=[1 if b else None for b in variable.broadcastable])(name)


class Evaluator:
    """A compiled function from some data and one draw's variables to `outputs`.

    Each term in `groups` takes the rows' codes as data too, and gets only those groups' effects.
    The variables in `drawn` are read from the posterior, by name, as the model's own are.
    """

    def __init__(
        self,
        model: pm.Model,
        outputs: Sequence[Variable],
        data: Sequence[Variable] = (),
        groups: Sequence[GroupBlock] = (),
        drawn: Sequence[Variable] = (),
        mode: Any = None,
    ) -> None:
        used = set(ancestors(outputs, blockers=model.free_RVs))
        self.groups = [term for term in groups if term.node.outputs[0] in used]
        data, varied, swaps = list(data), [*model.free_RVs, *drawn], {}
        for term in self.groups:
            data.append(_placeholder(term.codes, f"{term.name} codes"))
            varied.append(_placeholder(term.effects, f"{term.name} effects"))
            swaps[term.node.outputs[0]] = term.node.op(data[-1], varied[-1], *term.node.inputs[2:])
        inputs = {variable: _placeholder(variable) for variable in (*data, *varied)}
        swaps = {
            old: clone_replace(new, inputs, rebuild_strict=False) for old, new in swaps.items()
        }
        outputs = clone_replace(list(outputs), inputs | swaps, rebuild_strict=False)
        used = set(ancestors(outputs))
        self._data, self._traced = (
            {v.name: inputs[v] for v in part if inputs[v] in used} for part in (data, varied)
        )
        # What no draw changes, such as the covariates' scaling, is worked out once for all of them.
        given = list(self._data.values())
        prepared = _of_data_alone(outputs, given)
        self._prepare = pytensor.function(
            given, prepared, mode=INTERPRETED, on_unused_input="ignore"
        )
        ready = [variable.type() for variable in prepared]
        outputs = clone_replace(outputs, dict(zip(prepared, ready, strict=True)))
        outputs = pm.pytensorf.replace_rng_nodes(outputs)
        self._rngs = find_rng_nodes(outputs)
        # With fast math, a function rounds differently once it is loaded from PyTensor's cache.
        with pytensor.config.change_flags(numba__fastmath=False):
            self._function = pm.pytensorf.compile(
                [*ready, *given, *self._traced.values()],
                outputs,
                mode=mode,
                trust_input=True,
                on_unused_input="ignore",
            )

    def seed(self, rng: np.random.Generator) -> None:
        reseed_rngs(self._rngs, int(rng.integers(2**62)))

    def __call__(
        self, posterior: xr.Dataset, data: Arrays | None = None, new: NewEffects | None = None
    ) -> list[np.ndarray]:
        """Each output, by chain and draw. `new` gives the effects for codes past a term's last."""
        data = dict(data or {})
        draws = {
            name: posterior.variables[name].values for name in self._traced if name in posterior
        }
        for term in self.groups:
            codes, data[f"{term.name} codes"] = np.unique(data[term], return_inverse=True)
            known = posterior.variables[term.effects.name].values
            effects = known.take(codes, 2, mode="clip")
            if new and (unseen := codes >= known.shape[2]).any():
                by_column = effects.reshape(*effects.shape[:3], -1)
                by_column[:, :, unseen] = new(term, codes[unseen] - known.shape[2])
            draws[f"{term.name} effects"] = effects
        fixed, varying = (
            [np.asarray(arrays[name], v.dtype, order="C") for name, v in inputs.items()]
            for arrays, inputs in ((data, self._data), (draws, self._traced))
        )
        fixed = [*map(np.ascontiguousarray, self._prepare(*fixed)), *fixed]
        shape, results = (posterior.sizes["chain"], posterior.sizes["draw"]), list[np.ndarray]()
        for at in np.ndindex(shape):
            values = self._function(*fixed, *[array[(*at, ...)] for array in varying])
            results = results or [np.empty(shape + value.shape, value.dtype) for value in values]
            for result, value in zip(results, values, strict=True):
                result[at] = value
        return results


def compiled(
    model: pm.Model, key: tuple, outputs: Callable[[], Any], *inputs: Any, **options: Any
) -> Evaluator:
    """Compile once for each model and key."""
    cache = _COMPILED.setdefault(model, {})
    if key not in cache:
        cache[key] = Evaluator(model, list(outputs()), *inputs, **options)
    return cache[key]


def draws_of(model: pm.Model, posterior: xr.Dataset, variable: Variable) -> np.ndarray:
    """A variable's value by chain and draw, compiled only if the trace lacks it and it varies."""
    if not is_random(variable):
        value = evaluate(variable)
        return np.broadcast_to(
            value, (posterior.sizes["chain"], posterior.sizes["draw"], *value.shape)
        )
    if (own := traced(model, variable)) is not None and own.name in posterior:
        return posterior[own.name].values
    return Evaluator(model, [variable])(posterior)[0]


def completed(model: pm.Model, posterior: xr.Dataset, variables: list[Variable]) -> xr.Dataset:
    """The posterior, with any of these deterministics that it lacks."""
    if absent := [variable for variable in variables if variable.name not in posterior]:
        computed = compiled(model, tuple(absent), lambda: absent)(posterior)
        for variable, values in zip(absent, computed, strict=True):
            unnamed = [f"{variable.name}_dim_{axis}" for axis in range(variable.ndim)]
            dims = model.named_vars_to_dims.get(variable.name, unnamed)
            posterior = posterior.assign({variable.name: (("chain", "draw", *dims), values)})
    return posterior
