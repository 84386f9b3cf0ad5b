"""How a block's argument becomes a variable, and how a prior is stored as plain data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.sharedvar import TensorSharedVariable

from bnpreg.models.constants import evaluate, floats, is_random
from bnpreg.models.distributions import InverseWishart, VonMisesFisher

# None for the default prior, a number to fix it, a `.dist()`, or a variable of the model.
type Parameter = Any


def ours(variable: TensorVariable) -> TensorVariable:
    """Mark a variable for our step assignment, which sees variables one at a time."""
    variable.tag.bnpreg = True
    # PyMC takes a prior's constants to have changed since sampling unless they are named data.
    unnamed = [
        v for v in ancestors([variable]) if isinstance(v, TensorSharedVariable) and not v.name
    ]
    for position, constant in enumerate(unnamed):
        constant.name = f"{variable.name}_prior_{position}"
        pm.modelcontext(None).register_data_var(constant)
    return variable


def is_ours(variable: Variable) -> bool:
    return hasattr(variable.tag, "bnpreg") or isinstance(variable.owner.op, VonMisesFisher)


def coordinate(name: str, values: Any) -> str:
    """Add a dimension, given its labels or its length, and return its name."""
    pm.modelcontext(None).add_coord(name, np.arange(values) if np.ndim(values) == 0 else values)
    return name


def parameter(
    name: str,
    given: Parameter,
    default: Callable[[], TensorVariable],
    dims: tuple[str, ...] = (),
    *,
    positive: bool = True,
) -> TensorVariable:
    """Turn a block's argument into a tensor with these dimensions."""
    model = pm.modelcontext(None)
    shape = tuple(model.dim_lengths[dim] for dim in dims)
    if given is None:
        given = default()
    if not isinstance(given, Variable):
        if not np.all(np.isfinite(given)) or (positive and np.any(np.asarray(given) <= 0)):
            kind = "positive" if positive else "finite"
            raise ValueError(f"{name}={given} must be {kind}, or a prior such as pm.Gamma.dist().")
    elif given in model.free_RVs:
        ours(given)
    elif given.owner and isinstance(given.owner.op, pm.Distribution):
        given = change_dist_size(given, shape[: len(dims) - given.owner.op.ndim_supp])
        variable = model.register_rv(given, name, dims=dims or None)
        if positive and model.rvs_to_transforms[variable] is None:
            raise ValueError(f"{name} is positive; give it a prior such as pm.LogNormal.dist().")
        return ours(variable)
    given = floats(given)
    return given if given.ndim == len(dims) else pt.broadcast_to(given, shape)


def _families() -> dict[str, Any]:
    named = {name: getattr(pm.distributions, name) for name in pm.distributions.__all__}
    named |= {"VonMisesFisher": VonMisesFisher, "InverseWishart": InverseWishart}
    return {name: cls for name, cls in named.items() if getattr(cls, "rv_type", None)}


def encode_prior(name: str, prior: Parameter) -> Any:
    """A number, or a `.dist()` with constant parameters, as JSON-safe data."""
    if not isinstance(prior, Variable):
        return np.asarray(prior, dtype=float).tolist()
    op = prior.owner and prior.owner.op
    family = next((key for key, cls in _families().items() if type(op) is cls.rv_type), None)
    plain = family and getattr(op, "signature", None)
    if not plain or any(map(is_random, op.dist_params(prior.owner))):
        raise ValueError(
            f"priors[{name!r}] must be a number or a plain distribution with fixed parameters, "
            "such as pm.Gamma.dist(2, 1). For any other prior, write the model with the blocks."
        )
    values = [evaluate(value).tolist() for value in op.dist_params(prior.owner)]
    return {"family": family, "parameters": values}


def decode_prior(stored: Any) -> Parameter:
    if not isinstance(stored, dict):
        return np.asarray(stored, dtype=float)
    family = _families()[stored["family"]]
    return super(family, family).dist([floats(value) for value in stored["parameters"]])
