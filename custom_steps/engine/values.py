"""The arrays that updaters work on, and their way from and to PyMC's point."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.transforms import CholeskyCovTransform, LogTransform
from pymc.logprob.transforms import LogOddsTransform
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.scalar import Cast
from scipy.special import expit, logit

from bnpreg.custom_steps.engine.moves import Move
from bnpreg.custom_steps.kernels.random import new_state
from bnpreg.custom_steps.kernels.slice import FREE, POWER, VALUE, log_prior
from bnpreg.models.constants import INTERPRETED, has_imputed, is_random
from bnpreg.models.distributions import WalledLogNormal
from bnpreg.models.graph import Graph, made_by, parameters, source

type Point = dict[str, np.ndarray]

# A prior's coefficients of t, -e^t, -e^-t, -t^2 and -e^2t, from its op's parameters.
SCALE_PRIORS: dict[Any, Callable[..., tuple]] = {
    pm.Gamma: lambda shape, scale: (shape, 1 / scale, 0, 0, 0),
    pm.Exponential: lambda scale: (1, 1 / scale, 0, 0, 0),
    pm.InverseGamma: lambda shape, rate: (-shape, 0, rate, 0, 0),
    pm.LogNormal: lambda mu, sd: (mu / sd**2, 0, 0, 0.5 / sd**2, 0),
    WalledLogNormal: lambda mu, sd, wall: (mu / sd**2, 0, wall * np.exp(mu), 0.5 / sd**2, 0),
    pm.HalfNormal: lambda _, sd: (1, 0, 0, 0, 0.5 / sd**2),
}
SHARE_PRIORS = {pm.Beta: lambda a, b: (a, b)}  # of log(x) and log(1 - x), on the logit scale


def _pack(covariance: np.ndarray) -> np.ndarray:
    root = np.linalg.cholesky(covariance)
    np.fill_diagonal(root, np.log(root.diagonal()))
    return root[np.tri(len(root), dtype=bool)]


def _unpack(packed: np.ndarray) -> np.ndarray:
    root = np.zeros((int(np.sqrt(2 * len(packed))),) * 2)
    root[np.tri(len(root), dtype=bool)] = packed
    np.fill_diagonal(root, np.exp(root.diagonal()))
    return root @ root.T


# From the point's value and back, in NumPy, so that the usual models compile nothing.
TRANSFORMS: dict[type, tuple[Callable, Callable]] = {
    type(None): (np.asarray, np.array),
    LogTransform: (np.exp, np.log),
    LogOddsTransform: (expit, logit),
    CholeskyCovTransform: (_unpack, _pack),
}


class Values:
    """One step's view of a model: an array for each input it reads, and the variables it owns.

    `load` refills every array that depends on the point, so a user's own variable or expression
    can stand wherever a constant can.
    """

    def __init__(
        self, model: pm.Model, allowed: Iterable[Variable], point: Point, compiled: dict, rng: Any
    ) -> None:
        self.model, self.graph, self.point = model, Graph(model), point
        self.allowed = {model.values_to_rvs[value] for value in allowed}
        self.rng, self.state, self.tuning = rng, new_state(rng), True
        self.compiled = compiled
        self.sticks: dict[str, np.ndarray] = {}  # of each DP that it owns
        self.moves: list[Move] = []
        self.scratch: list[np.ndarray] = []  # drawn on entry, and then moved like a variable
        self._arrays: dict[tuple, np.ndarray] = {}
        self._hypers: dict[Variable, np.ndarray] = {}
        self._readers: list[tuple[np.ndarray, Callable[[Point], Any]]] = []
        self._views: dict[Variable, np.ndarray] = {}
        self.owned: dict[Variable, tuple[str, np.ndarray, Callable]] = {}

    def constant(self, variable: Variable) -> np.ndarray:
        """The present value of data, or of an expression of data."""
        if isinstance(variable, Constant):
            return variable.data
        if isinstance(variable, SharedVariable):
            return np.asarray(variable.get_value(borrow=True))
        if made_by(variable, Cast):  # as PyMC wraps observed counts, which every draw reads
            return self.constant(variable.owner.inputs[0]).astype(variable.dtype)
        if variable not in self.compiled:
            self.compiled[variable] = pytensor.function([], variable, mode=INTERPRETED)
        return np.asarray(self.compiled[variable]())

    def rows(self, variable: Variable) -> np.ndarray:
        """A term's data, which `load` keeps up to date where some are imputed."""
        return self.array(variable) if has_imputed(variable) else self.constant(variable)

    def _reader(self, variable: Variable) -> Callable[[Point], Any] | None:
        model, rv = self.model, source(variable)
        transform = type(model.rvs_to_transforms.get(rv))
        if rv in self.graph.free and transform in TRANSFORMS and rv.ndim in (0, variable.ndim):
            name, backward = model.rvs_to_values[rv].name, TRANSFORMS[transform][0]
            return (
                itemgetter(name) if backward is np.asarray else lambda point: backward(point[name])
            )
        if not (is_random(variable) or has_imputed(variable)):
            return None
        if variable not in self.compiled:
            [output] = model.replace_rvs_by_values([variable])
            self.compiled[variable] = model.compile_fn(
                output,
                inputs=model.value_vars,
                on_unused_input="ignore",
                **self.compiled["options"],
            )
        return self.compiled[variable]

    def _track(
        self, variable: Variable, allocate: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        read = self._reader(variable)
        value = np.asarray(read(self.point) if read else self.constant(variable))
        array = allocate(value)
        array[...] = value
        if read:
            self._readers.append((array, read))
        if array.size == value.size:
            self._views[source(variable)] = array
        return array

    def array(self, variable: Variable, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """The variable's value, broadcast to `shape`; without one, free of broadcasting axes."""
        variable = source(variable) if shape is None else variable
        if (variable, shape) not in self._arrays:
            dtype = "int64" if variable.dtype.startswith("int") and shape is None else "float64"
            self._arrays[variable, shape] = self._track(
                variable, lambda value: np.empty(value.shape if shape is None else shape, dtype)
            )
        return self._arrays[variable, shape]

    def hyper(
        self, variable: Variable, *users: Variable, priors: dict = SCALE_PRIORS
    ) -> np.ndarray:
        """A positive variable as the kernels take it, one row for each element.

        It is owned, and marked free, if its prior is recognised and only `users` read it.
        """
        rv = source(variable)
        if rv not in self._hypers:

            def allocate(value: np.ndarray) -> np.ndarray:
                self._hypers[rv] = np.zeros((*value.shape, 7))
                return self._hypers[rv][..., VALUE]

            self._track(rv, allocate)
        hyper = self._hypers[rv]
        family = next((family for family in priors if made_by(rv, family)), None)
        if (
            family
            and users
            and self.can_own(rv, *users)
            and not any(map(is_random, parameters(rv)))
        ):
            constants = [self.constant(value).astype(float) for value in parameters(rv)]
            for j, coefficient in enumerate(priors[family](*constants)):
                hyper[..., POWER + j] = coefficient
            hyper[..., FREE] = 1
            self.own(rv)
        return hyper

    def matrix(self, variance: Variable) -> np.ndarray:
        """A view of a variance or a covariance as a matrix."""
        return self.array(variance) if source(variance).ndim else self.hyper(variance)[None, :1]

    def can_own(self, variable: Variable, *users: Variable, family: Any = object) -> bool:
        """Whether this step may change the variable, and nothing but `users` reads it."""
        graph, rv = self.graph, source(variable)
        return rv in self.allowed and graph.plain(rv, family) and graph.only(rv, *users)

    def own(self, *variables: Variable) -> None:
        """Write these variables, whose arrays exist, back to the point."""
        for rv in map(source, variables):
            forward = TRANSFORMS[type(self.model.rvs_to_transforms[rv])][1]
            self.owned[rv] = self.model.rvs_to_values[rv].name, self._views[rv], forward

    def own_raw(self, value: Variable) -> None:
        """Own a value variable as the point holds it, whatever its transform."""
        array = np.array(self.point[value.name])
        self._readers.append((array, itemgetter(value.name)))
        self.owned[self.model.values_to_rvs[value]] = value.name, array, np.array

    def move(self, name: str, run: Callable, state: Any = None, **options: Any) -> Move:
        self.moves.append(Move(name, run, state, **options))
        return self.moves[-1]

    def learn(self, state: Any, *seen: Any) -> None:
        if self.tuning:
            state.learn(*seen)

    def accept(self, log_ratio: Any) -> Any:
        """Metropolis's test, of one proposal or of each in an array. A NaN fails it."""
        return log_ratio > -self.rng.exponential(size=np.shape(log_ratio) or None)

    def snapshot(self) -> Callable[[], None]:
        return snapshot(*[array for _, array, _ in self.owned.values()], *self.scratch)

    def load(self, point: Point) -> None:
        self.point = point
        for array, read in self._readers:
            array[...] = read(point)

    def store(self) -> Point:
        point = dict(self.point)
        for name, array, forward in self.owned.values():
            point[name] = np.asarray(forward(array), point[name].dtype)
        return point


def snapshot(*arrays: np.ndarray) -> Callable[[], None]:
    """A function that puts the arrays back as they are now, after a rejected proposal."""
    saved = [(array, array.copy()) for array in arrays]

    def restore() -> None:
        for array, old in saved:
            array[...] = old

    return restore


def multiply(hyper: np.ndarray, log_factor: float) -> float:
    """Scale a hyperparameter, and return the change in its log prior."""
    t, old = np.log(hyper[VALUE]), hyper[VALUE]
    hyper[VALUE] *= np.exp(log_factor)
    return log_prior(hyper, t + log_factor, hyper[VALUE]) - log_prior(hyper, t, old)


def fixed(value: float) -> np.ndarray:
    """A hyperparameter that is not sampled."""
    return np.array([value, 0, 0, 0, 0, 0, 0.0])
