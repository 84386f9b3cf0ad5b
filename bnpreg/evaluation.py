"""Runs a model's own graph over posterior draws, for any rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.type import RandomType

from bnpreg.models.constants import INTERPRETED
from bnpreg.models.families.links import ceiling_of, mean_of
from bnpreg.models.families.outcomes import ContinuousRV, Latent, OrdinalRV
from bnpreg.models.graph import Graph, made_by, parameters
from bnpreg.models.spec import Regression, group_name, row_values
from bnpreg.new_groups import Population

CHUNK = 2_000  # rows at a time
_COMPILED: WeakKeyDictionary[pm.Model, dict[tuple, "Evaluator"]] = WeakKeyDictionary()


def quantity(model: pm.Model, rv: Variable, name: str) -> Variable:
    """The graph of a quantity that has a value for each row of an observed variable.

    "latent" is the latent response's mean, or the log mean under a log link.
    """
    if name == "log_density":
        return pm.logp(rv, model.rvs_to_values[rv], warn_rvs=False)
    values = model.spec.schema.class_values if isinstance(model, Regression) else np.empty(0)
    if name == "predicted":
        return pt.as_tensor(values)[rv] if len(values) else rv
    if not made_by(rv, ContinuousRV):
        mean, ceiling = mean_of(graph := Graph(model), rv), ceiling_of(graph, rv)
        return mean if name == "latent" else pt.exp(pt.minimum(mean, ceiling))
    z = Latent(*parameters(rv))
    if name == "latent":
        return z.mean if rv.ndim == 2 else ContinuousRV.expected(z)
    if name == "probability":
        above = OrdinalRV.exceedance(z)
        return pt.concatenate([1 - above[:, :1], above[:, :-1] - above[:, 1:], above[:, -1:]], 1)
    if name == "expected" and len(values):
        return values[0] + OrdinalRV.exceedance(z) @ np.diff(values).astype(float)
    return {"expected": rv.owner.op.expected}[name](z)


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


class Evaluator:
    """A compiled function from some data and one draw's variables to `outputs`.

    With data or `given_effects`, it takes a DP's effects as they are given, not from its atoms.
    """

    def __init__(
        self,
        model: pm.Model,
        outputs: Sequence[Variable],
        data: Sequence[Variable] = (),
        given_effects: bool = False,
    ) -> None:
        given_effects = given_effects or bool(data)
        effects = [v for v in model.deterministics if v.name.endswith("_effect") and given_effects]
        traced = [*effects, *model.free_RVs]
        used = set(ancestors(outputs, blockers=traced))
        self.data = [v.name for v in data if v in used]
        self.variables = [v.name for v in traced if v in used]
        self._inputs = [
            model[name].type.clone(shape=[1 if b else None for b in model[name].broadcastable])()
            for name in (*self.data, *self.variables)
        ]
        replacements = dict(
            zip(map(model.__getitem__, (*self.data, *self.variables)), self._inputs, strict=True)
        )
        outputs = clone_replace(list(outputs), replacements, rebuild_strict=False)
        # What no draw changes, such as the covariates' scaling, is worked out once for all of them.
        given = self._inputs[: len(self.data)]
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
                [*ready, *self._inputs], outputs, trust_input=True, on_unused_input="ignore"
            )

    def seed(self, rng: np.random.Generator) -> None:
        reseed_rngs(self._rngs, int(rng.integers(2**62)))

    def __call__(
        self, data: dict[str, np.ndarray], draws: dict[str, np.ndarray]
    ) -> list[np.ndarray]:
        """Each output for each draw. Both `draws` and the results lead with chain and draw."""
        arrays = [*(data[name] for name in self.data), *(draws[name] for name in self.variables)]
        arrays = [
            np.ascontiguousarray(a, dtype=v.dtype)
            for a, v in zip(arrays, self._inputs, strict=True)
        ]
        fixed, varying = arrays[: len(self.data)], arrays[len(self.data) :]
        fixed = [*map(np.ascontiguousarray, self._prepare(*fixed)), *fixed]
        shape, results = next(iter(draws.values())).shape[:2], list[np.ndarray]()
        for at in np.ndindex(shape):
            values = self._function(*fixed, *[array[(*at, ...)] for array in varying])
            results = results or [np.empty(shape + value.shape, value.dtype) for value in values]
            for result, value in zip(results, values, strict=True):
                result[at] = value
        return results


def row_data(model: Regression) -> list[Variable]:
    return [v for v in model.data_vars if "row" in model.named_vars_to_dims.get(v.name, ())]


def compiled(model: pm.Model, key: tuple, build: Callable[[], Evaluator]) -> Evaluator:
    """Compile once for each model."""
    cache = _COMPILED.setdefault(model, {})
    if key not in cache:
        cache[key] = build()
    return cache[key]


def builder_model(model: Any, caller: str) -> Regression:
    if not isinstance(model, Regression):
        raise TypeError(
            f"{caller} takes a model from single_index, surface or load. For a hand-written one, "
            "use pm.set_data with pm.sample_posterior_predictive or pm.compute_log_likelihood."
        )
    return model


def effect_names(model: Regression, position: int) -> list[str]:
    """The prefix of a grouping's variables, for each response."""
    name, count = group_name(position), len(model.spec.schema.responses)
    return [f"{name}_{j + 1}" for j in range(count)] if count > 1 else [name]


def population(model: pm.Model, posterior: xr.Dataset, name: str) -> Population:
    """The distribution from which a new group's effect comes."""
    if f"{name}_atoms" in posterior:
        return Population.of_dp(posterior, name)
    spread = parameters(model[f"{name}_effect"])[1]
    evaluator = compiled(model, ("sd", name), lambda: Evaluator(model, [spread]))
    [sd] = evaluator({}, arrays_of(posterior))
    return Population(sd=sd.reshape(sd.shape[:2]))


def arrays_of(posterior: xr.Dataset) -> dict[str, np.ndarray]:
    return {str(name): variable.values for name, variable in posterior.data_vars.items()}


def _known_effects(draws: dict[str, np.ndarray], name: str) -> np.ndarray:
    if f"{name}_effect" in draws:
        return draws[f"{name}_effect"]
    return np.take_along_axis(draws[f"{name}_atoms"], draws[f"{name}_label"], -1)


def chunks(
    model: Regression,
    posterior: xr.Dataset,
    table: pd.DataFrame,
    names: Sequence[str],
    random_seed: Any = 0,
    new_effects: Callable[[str, Sequence[Any]], np.ndarray] | None = None,
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """The named quantities, as chain by draw by row, for each chunk of a clean table.

    The effects of its unseen groups are drawn, unless `new_effects` gives them from a variable's
    prefix and the groups' labels.
    """
    schema, rng = model.spec.schema, np.random.default_rng(random_seed)
    evaluator = compiled(
        model,
        tuple(names),
        lambda: Evaluator(model, [quantity(model, model["y"], n) for n in names], row_data(model)),
    )
    seed, draws = int(rng.integers(2**62)), arrays_of(posterior)
    evaluator.seed(rng)
    for start in range(0, len(table), CHUNK):
        rows = table.iloc[start : start + CHUNK]
        data, extended = row_values(schema, rows), dict(draws)
        for position, grouping in enumerate(schema.groups):
            unseen = schema.codes(rows, grouping.name)[1]
            for name in effect_names(model, position):
                effects = [_known_effects(draws, name)]
                if unseen and new_effects:
                    effects.append(new_effects(name, unseen))
                elif unseen:
                    effects.append(population(model, posterior, name).draw(name, unseen, seed))
                extended[f"{name}_effect"] = np.concatenate(effects, -1) if unseen else effects[0]
        yield slice(start, start + len(rows)), evaluator(data, extended)
