"""How a block's argument becomes a variable, and how a prior is stored as plain data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import IntervalTransform, LogTransform
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import resolve_shapes
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.sharedvar import TensorSharedVariable

from bnpreg.models.constants import evaluate, floats, is_random
from bnpreg.models.distributions import InverseWishart, VonMisesFisher

# None for the default prior, a number to fix it, a `.dist()`, or a variable of the model.
type Parameter = Any


def _generators(variable: Variable) -> list[Variable]:
    return [v for v in variable.owner.inputs if isinstance(v.type, RandomType)]


def ours(variable: TensorVariable) -> TensorVariable:
    """Mark a variable for our step assignment, which sees variables one at a time."""
    # PyMC's model transforms make a variable anew, but copy the tag of its generator.
    for marked in (variable, *_generators(variable)):
        marked.tag.bnpreg = True
    # PyMC takes a prior's constants to have changed since sampling unless they are named data.
    unnamed = [
        v for v in ancestors([variable]) if isinstance(v, TensorSharedVariable) and not v.name
    ]
    for position, constant in enumerate(unnamed):
        constant.name = f"{variable.name}_prior_{position}"
        pm.modelcontext(None).register_data_var(constant)
    return variable


def is_ours(variable: Variable) -> bool:
    marked = any(hasattr(v.tag, "bnpreg") for v in (variable, *_generators(variable)))
    return marked or isinstance(variable.owner.op, VonMisesFisher)


def derived(name: str, value: TensorVariable, dims: Any = None) -> None:
    """Put a quantity in the trace, unless a variable of the user's has its name."""
    if name not in pm.modelcontext(None):
        pm.Deterministic(name, value, dims=dims)


def coordinate(name: str, values: Any) -> str:
    """Add a dimension, given its labels or its length, and return its name."""
    pm.modelcontext(None).add_coord(name, np.arange(values) if np.ndim(values) == 0 else values)
    return name


def _fills(name: str, shape: tuple[int, ...], dims: tuple[str, ...]) -> bool:
    """Whether a shape is that of `dims`. Raise unless it at least broadcasts to them."""
    if not shape:
        return not dims
    wanted = tuple(int(evaluate(pm.modelcontext(None).dim_lengths[dim])) for dim in dims)
    pairs = zip(reversed(shape), reversed(wanted), strict=False)
    if len(shape) > len(wanted) or any(have not in (1, want) for have, want in pairs):
        raise ValueError(f"{name} was given the shape {shape}, and needs {wanted or 'a scalar'}.")
    return shape == wanted


def support(variable: TensorVariable) -> tuple[float, float]:
    """The ends of a free variable's range, as far as its transform and fixed bounds tell."""
    transform = pm.modelcontext(None).rvs_to_transforms[variable]
    if transform is None:
        return -np.inf, np.inf
    if isinstance(transform, IntervalTransform):
        bounds = transform.args_fn(*variable.owner.inputs)
        if not any(bound is not None and is_random(floats(bound)) for bound in bounds):
            lower, upper = (None if end is None else evaluate(floats(end)) for end in bounds)
            return (
                -np.inf if lower is None else lower.min(),
                np.inf if upper is None else upper.max(),
            )
    return 0, np.inf if isinstance(transform, LogTransform) else 1


def check_covariance(name: str, value: Any, size: int) -> None:
    matrix = np.asarray(value, dtype=float)
    if not (
        matrix.shape == (size, size)
        and np.isfinite(matrix).all()
        and np.allclose(matrix, matrix.T, atol=1e-10 * np.abs(matrix).max())
        and np.linalg.eigvalsh(matrix)[0] > 0
    ):
        raise ValueError(f"{name} must be a symmetric, positive definite {size} by {size} matrix.")


def fixed(name: str, given: Any) -> np.ndarray:
    """An argument that must be a constant."""
    if isinstance(given, Variable) or not np.isfinite(np.asarray(given, dtype=float)).all():
        raise ValueError(f"{name} must be given as finite numbers; it cannot have a prior.")
    return np.asarray(given, dtype=float)


def parameter(
    name: str,
    given: Parameter,
    default: Callable[[], TensorVariable],
    dims: tuple[str, ...] = (),
    *,
    positive: bool = True,
    key: str | None = None,
) -> TensorVariable:
    """Turn a block's argument into a tensor with these dimensions.

    Errors call it by its `key` in `priors=`, where that is not its name.
    """
    model, key = pm.modelcontext(None), key or name
    shape = tuple(model.dim_lengths[dim] for dim in dims)
    if given is None:
        given = default()
    if not isinstance(given, Variable):
        if not np.all(np.isfinite(given)) or (positive and np.any(np.asarray(given) <= 0)):
            kind = "positive" if positive else "finite"
            raise ValueError(f"{key}={given} must be {kind}, or a prior such as pm.Gamma.dist().")
    elif given in model.free_RVs:
        ours(given)
    elif given.owner and isinstance(given.owner.op, pm.Distribution):
        _fills(key, tuple(length or 1 for length in given.type.shape), dims)
        given = change_dist_size(given, shape[: len(dims) - given.owner.op.ndim_supp])
        variable = model.register_rv(given, name, dims=dims or None)
        if positive and support(variable)[0] < 0:
            raise ValueError(f"{key} is positive; give it a prior such as pm.LogNormal.dist().")
        return ours(variable)
    given = floats(given)
    lengths = tuple(
        known or int(evaluate(resolve_shapes([length])[0]))
        for known, length in zip(given.type.shape, given.shape, strict=True)
    )
    return given if _fills(key, lengths, dims) else pt.broadcast_to(given, shape)


def _families() -> dict[str, Any]:
    named = {name: getattr(pm.distributions, name) for name in pm.distributions.__all__}
    named |= {"VonMisesFisher": VonMisesFisher, "InverseWishart": InverseWishart}
    return {name: cls for name, cls in named.items() if getattr(cls, "rv_type", None)}


def _check_parameters(name: str, prior: TensorVariable) -> None:
    """Evaluate the conditions that the prior's logp puts on its parameters."""
    value = prior.type()
    for variable in ancestors([pm.logp(prior, value)]):
        if variable.owner and isinstance(check := variable.owner.op, CheckParameterValue):
            conditions = [c for c in variable.owner.inputs[1:] if value not in ancestors([c])]
            if not all(evaluate(condition).all() for condition in conditions):
                raise ValueError(f"priors[{name!r}] has bad parameters; it needs {check.msg}.")


def encode_prior(name: str, prior: Parameter) -> Any:
    """A number, or a `.dist()` with constant parameters, as JSON-safe data."""
    if not isinstance(prior, Variable) and np.asarray(prior).dtype.kind in "biuf":
        return np.asarray(prior, dtype=float).tolist()
    op: Any = prior.owner and prior.owner.op if isinstance(prior, Variable) else None
    family = next((key for key, cls in _families().items() if type(op) is cls.rv_type), None)
    plain = family and getattr(op, "signature", None)
    if not plain or any(map(is_random, op.dist_params(prior.owner))):
        raise ValueError(
            f"priors[{name!r}] must be a number or a plain distribution with fixed parameters, "
            "such as pm.Gamma.dist(2, 1). For any other prior, write the model with the blocks."
        )
    _check_parameters(name, prior)
    values = [evaluate(value).tolist() for value in op.dist_params(prior.owner)]
    return {"family": family, "parameters": values}


def decode_prior(stored: Any) -> Parameter:
    if not isinstance(stored, dict):
        return np.asarray(stored, dtype=float)
    family = _families()[stored["family"]]
    return super(family, family).dist([floats(value) for value in stored["parameters"]])
