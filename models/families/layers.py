"""What may lie between a likelihood and its record: each row's limits, extra zeros, and weights.

Each layer is a random variable of the one within it, as `pm.Censored` is, in that order.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.abstract import _logprob, _logprob_helper
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from bnpreg.models.families.outcomes import FAR, Latent
from bnpreg.models.graph import made_by, parameters


class Record(NamedTuple):
    """How each row's value is recorded, in the outcome's units."""

    floor: Any = -FAR  # to which the value is clipped
    ceiling: Any = FAR
    lower: Any = FAR  # a window, within which the value is not known; empty unless lower < upper
    upper: Any = -FAR
    entry: Any = -FAR  # the row is in the data only if its value exceeds this
    horizon: Any = FAR  # a ceiling for the mean alone

    def bounds(self, op: Any, y: Any, limits: Any, xp: Any = pt) -> tuple[Any, Any]:
        """The interval that holds the latent response of the likelihood `op`."""
        hidden = (self.lower <= y) & (y <= self.upper) & (self.lower < self.upper)
        low = xp.where(y <= self.floor, -FAR, xp.where(hidden, self.lower, y))
        high = xp.where(y >= self.ceiling, FAR, xp.where(hidden, self.upper, y))
        return op.threshold(low, limits, xp), op.threshold(high, limits, xp)


class Layer(SymbolicRandomVariable):
    @staticmethod
    def record(inner: Any, *others: Any) -> TensorVariable:
        return inner.copy()

    @staticmethod
    def logp(value: Any, inner: Any, *others: Any) -> TensorVariable:
        raise NotImplementedError

    @classmethod
    def around(cls, *given: Variable) -> TensorVariable:
        inputs = [variable.type() for variable in given]
        return cls(inputs=inputs, outputs=[cls.record(*inputs)])(*given)


class RecordedRV(Layer):
    """Its draws are of values before any window or entry, as a new row's would be."""

    name = "recorded"
    extended_signature = "(),(),(),(),(),(),()->()"

    @staticmethod
    def record(inner: Any, *others: Any) -> TensorVariable:
        return pt.clip(inner, *others[:2])

    @staticmethod
    def logp(value: Any, inner: Any, *others: Any) -> TensorVariable:
        op, z, rows = inner.owner.op, Latent(*parameters(inner)), Record(*others)
        limits = z.limits.dimshuffle(z.limits.ndim - 1)
        lower, upper = rows.bounds(op, value, limits)
        density = pt.where(lower < upper, z.log_mass(lower, upper), op.logp(value, z))
        if rows.entry.ndim:
            density -= z.log_mass(op.threshold(rows.entry, limits), pt.full_like(value, FAR))
        return pt.where((value < rows.floor) | (value > rows.ceiling), -np.inf, density)


class ExtraZerosRV(Layer):
    """Zero where a logistic variate lies below the log odds. That is a hurdle where the inner
    variable is continuous, and inflation where it is a count."""

    name = "extra_zeros"
    extended_signature = "(),(),()->()"

    @staticmethod
    def record(inner: Any, *others: Any) -> TensorVariable:
        return pt.where(others[1] < others[0], 0, inner)

    @staticmethod
    def logp(value: Any, inner: Any, *others: Any) -> TensorVariable:
        odds, zero = others[0], pt.eq(value, 0)
        if inner.dtype.startswith("float"):  # A half lies in the domain of every transform.
            own, at_zero = _logprob_helper(inner, pt.where(zero, 0.5, value)), odds
        else:
            at_zero = pt.logaddexp(odds, own := _logprob_helper(inner, value))
        return pt.where(zero, at_zero, own) - pt.softplus(odds)


class WeightedRV(Layer):
    """Each row's likelihood, raised to a power."""

    name = "weighted"
    extended_signature = "(),()->()"

    @staticmethod
    def logp(value: Any, inner: Any, *others: Any) -> TensorVariable:
        return others[0] * _logprob_helper(inner, value)


class WeightedVectorRV(WeightedRV):
    extended_signature = "(d),()->(d)"


@_logprob.register(Layer)
def _layer_logp(op: Layer, values: Any, *inputs: Any, **kwargs: Any) -> TensorVariable:
    return op.logp(values[0], *inputs)


class Layers(NamedTuple):
    """A likelihood, and the inputs of any layers around it."""

    core: Variable
    record: Record | None = None
    zeros: Variable | None = None  # their log odds
    weights: Variable | None = None

    def wrapped(self) -> Variable:
        rv = self.core
        if self.record:
            rv = RecordedRV.around(rv, *self.record)
        if self.zeros is not None:
            variate = pm.Logistic.dist(size=rv.shape)
            rv = ExtraZerosRV.around(rv, self.zeros, variate)
        if self.weights is not None:
            rv = (WeightedRV, WeightedVectorRV)[rv.ndim - 1].around(rv, self.weights)
        return rv


def unweighted(rv: Variable) -> Variable:
    return rv.owner.inputs[0] if made_by(rv, WeightedRV) else rv


def layers_of(rv: Variable) -> Layers:
    if not made_by(rv, Layer):
        return Layers(rv)
    inner, *others = rv.owner.inputs
    found = layers_of(inner)
    if made_by(rv, RecordedRV):
        return found._replace(record=Record(*others))
    return found._replace(**{"weights" if made_by(rv, WeightedRV) else "zeros": others[0]})


def core_of(rv: Variable) -> Variable:
    return layers_of(rv).core
