"""Runs a model's own graph over posterior draws, for any rows."""

import zlib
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
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from bnpreg.custom_steps.graph import Graph, made_by, parameters
from bnpreg.custom_steps.updaters.conditional import mean_of
from bnpreg.models.dirichlet import log_weights
from bnpreg.models.outcomes import ContinuousRV, Latent, OrdinalRV
from bnpreg.models.regression import LARGEST_LOG_RATE, Regression, group_name
from bnpreg.models.spline import check_count

CHUNK = 2_000  # rows at a time
_COMPILED: WeakKeyDictionary[pm.Model, dict[tuple, "Evaluator"]] = WeakKeyDictionary()


def quantity(model: pm.Model, rv: Variable, name: str) -> Variable:
    """The graph of a quantity that has a value for each row of an observed variable.

    "latent" is the latent response's mean, or the log mean under a log link.
    """
    if name == "log_density":
        return pm.logp(rv, model.rvs_to_values[rv], warn_rvs=False)
    if name == "predicted":
        return rv
    if not made_by(rv, ContinuousRV):
        mean = mean_of(Graph(model), rv)
        return {"latent": mean, "expected": pt.exp(pt.minimum(mean, LARGEST_LOG_RATE))}[name]
    z = Latent(*parameters(rv))
    if name == "latent":
        return z.mean if rv.ndim == 2 else ContinuousRV.expected(z)
    if name == "probability":
        above = OrdinalRV.exceedance(z)
        return pt.concatenate([1 - above[:, :1], above[:, :-1] - above[:, 1:], above[:, -1:]], 1)
    return {"expected": rv.owner.op.expected}[name](z)


class Evaluator:
    """A compiled function from some data and one draw's variables to `outputs`."""

    def __init__(
        self, model: pm.Model, outputs: Sequence[Variable], data: Sequence[Variable] = ()
    ) -> None:
        effects = [v for v in model.deterministics if v.name.endswith("_effect")] if data else []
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
        outputs = pm.pytensorf.replace_rng_nodes(outputs)
        self._rngs = find_rng_nodes(outputs)
        # With fast math, a function rounds differently once it is loaded from PyTensor's cache.
        with pytensor.config.change_flags(numba__fastmath=False):
            self._function = pm.pytensorf.compile(self._inputs, outputs, trust_input=True)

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


def posterior_of(model: pm.Model, idata: Any, draws: int | None = None) -> xr.Dataset:
    """The posterior, checked against the model, and thinned evenly to about `draws` in all."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata:
        raise TypeError("idata must be the result of pm.sample, with a posterior group.")
    posterior = idata["posterior"].to_dataset().transpose("chain", "draw", ...)
    if absent := [rv.name for rv in model.free_RVs if rv.name not in posterior]:
        raise ValueError(
            f"The trace lacks {absent}. Pass this model's own trace, sampled without var_names."
        )
    for dim, labels in model.coords.items():
        if labels is None or dim not in posterior.dims:
            continue
        if not np.array_equal(np.asarray(labels).astype(str), posterior[dim].values.astype(str)):
            raise ValueError(
                f"The trace's {dim!r} differs from the model's. Pass this model's own trace."
            )
    if draws is None:
        return posterior
    draws = check_count("draws", draws, 1)
    each = min(-(-draws // posterior.sizes["chain"]), posterior.sizes["draw"])
    return posterior.isel(draw=np.arange(each) * posterior.sizes["draw"] // each)


def builder_model(model: Any, caller: str) -> Regression:
    if not isinstance(model, Regression):
        raise TypeError(
            f"{caller} takes a model from single_index, surface or load. For a hand-written one, "
            "use pm.set_data with pm.sample_posterior_predictive or pm.compute_log_likelihood."
        )
    return model


def _new_effects(
    posterior: xr.Dataset, name: str, labels: Sequence[Any], model: pm.Model, seed: int
) -> np.ndarray:
    """Draws of unseen groups' effects. A group's depend on its label, not on the other groups."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    effects = np.empty((*shape, len(labels)))
    if f"{name}_atoms" in posterior:
        atoms = posterior[f"{name}_atoms"].values
        ends = np.exp(log_weights(posterior[f"{name}_sticks"].values, np)).cumsum(-1)[..., :-1]
    else:
        spread = parameters(model[f"{name}_effect"])[1]
        evaluator = compiled(model, ("sd", name), lambda: Evaluator(model, [spread]))
        [sd] = evaluator({}, arrays_of(posterior))
    for j, label in enumerate(labels):
        rng = np.random.default_rng([seed, zlib.crc32(f"{name} {label}".encode(errors="replace"))])
        if f"{name}_atoms" in posterior:
            chosen = (rng.random((*shape, 1)) > ends).sum(-1, keepdims=True)
            effects[..., j] = np.take_along_axis(atoms, chosen, -1)[..., 0]
        else:
            effects[..., j] = sd.reshape(shape) * rng.standard_normal(shape)
    return effects


def arrays_of(posterior: xr.Dataset) -> dict[str, np.ndarray]:
    return {str(name): variable.values for name, variable in posterior.data_vars.items()}


def chunks(
    model: Regression,
    posterior: xr.Dataset,
    table: pd.DataFrame,
    names: Sequence[str],
    random_seed: Any = 0,
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """The named quantities, as chain by draw by row, for each chunk of a clean table."""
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
        data = {"x": schema.design(rows), "log_exposure": schema.log_exposure(rows)}
        extended = dict(draws)
        if "y_observed" in evaluator.data:
            data["y_observed"] = schema.response(rows)
        for position, grouping in enumerate(schema.groups):
            prefix = group_name(position)
            data[f"{prefix}_code"], unseen = schema.codes(rows, grouping.name)
            several = [f"{prefix}_{j + 1}" for j in range(len(schema.responses))]
            for name in several if len(several) > 1 else [prefix]:
                if f"{name}_effect" in draws:
                    effects = draws[f"{name}_effect"]
                else:
                    effects = np.take_along_axis(draws[f"{name}_atoms"], draws[f"{name}_label"], -1)
                if unseen:
                    effects = np.concatenate(
                        [effects, _new_effects(posterior, name, unseen, model, seed)], -1
                    )
                extended[f"{name}_effect"] = effects
        yield slice(start, start + len(rows)), evaluator(data, extended)
