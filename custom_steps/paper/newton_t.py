"""Li and Villani's Metropolis-Hastings proposal: a few Newton steps, then a multivariate t."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy.linalg.lapack import dpotrf, dtrtrs

from bnpreg.custom_steps.engine.step import Stats, Step, compiled_logp
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.collapsed import drop
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.custom_steps.paper.surface_densities import knot_density, set_knot, shrinkage_density
from bnpreg.custom_steps.registry import family_of
from bnpreg.custom_steps.terms.surface import CollapsedSurface
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.families.links import likelihoods, only_in_variance
from bnpreg.models.graph import Graph, made_by
from bnpreg.models.terms.coefficients import Coefficients
from bnpreg.models.terms.thin_plate import ThinPlate

# The log density at x, its gradient, and a positive definite stand-in for minus its Hessian.
type Density = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]

BLOCK = 8


class Proposal(NamedTuple):
    start_logp: float
    centre: np.ndarray
    root: np.ndarray  # lower Cholesky factor of the precision

    def logp(self, x: np.ndarray, df: float) -> float:
        white = (x - self.centre) @ self.root
        return np.log(self.root.diagonal()).sum() - (df + len(x)) / 2 * np.log1p(white @ white / df)


def _proposal(density: Density, x: np.ndarray, steps: int) -> Proposal | None:
    """Damped Newton steps from x. A step that loses density is not taken, and halves the next."""
    logp, gradient, precision = density(x)
    root, failed = dpotrf(precision, lower=1)
    if failed or not np.isfinite(logp + gradient.sum() + root.sum()):
        return None
    start, damping = logp, 1.0
    for _ in range(steps):
        white = dtrtrs(root, gradient, lower=1)[0]
        trial = x + damping * dtrtrs(root, white, lower=1, trans=1)[0]
        new_logp, new_gradient, precision = density(trial)
        new_root, failed = dpotrf(precision, lower=1)
        if new_logp > logp and not failed and np.isfinite(new_gradient.sum() + new_root.sum()):
            x, logp, gradient, root = trial, new_logp, new_gradient, new_root
        else:
            damping /= 3
    return Proposal(start, x, root)


def newton_t(
    rng: np.random.Generator, density: Density, x: np.ndarray, steps: int, df: float
) -> tuple[np.ndarray, bool]:
    """One update. The reverse density repeats the same Newton steps from the proposed point."""
    forward = _proposal(density, x, steps)
    if forward is None:
        return x, False
    noise = rng.standard_normal(len(x)) * np.sqrt(df / rng.chisquare(df))
    proposed = forward.centre + dtrtrs(forward.root, noise, lower=1, trans=1)[0]
    reverse = _proposal(density, proposed, steps)
    if reverse is None:
        return x, False
    ratio = (
        reverse.start_logp - forward.start_logp + reverse.logp(x, df) - forward.logp(proposed, df)
    )
    return (proposed, True) if ratio > -rng.exponential() else (x, False)


def by_differences(
    gradient: Callable[[np.ndarray], tuple[float, np.ndarray]], x: np.ndarray
) -> tuple:
    """A `Density` from a gradient alone. Any fixed rule for the Hessian keeps the step exact."""
    logp, slope = gradient(x)
    steps = 1e-6 * (1 + np.abs(x))
    hessian = np.array([gradient(x + step)[1] - slope for step in np.diag(steps)]) / steps[:, None]
    if not np.isfinite(hessian).all():
        return -np.inf, slope, np.eye(len(x))
    sizes, axes = np.linalg.eigh(hessian + hessian.T)
    # Where the density is nearly linear, curvature says nothing; the slope then sets the scale.
    sizes = np.abs(sizes) / 2
    sizes = np.where(sizes > 1e-6 * (slope @ axes) ** 2, sizes, (slope @ axes) ** 2 + 1e-12)
    return logp, slope, axes * sizes @ axes.T


def surface_variables(model: pm.Model) -> list[Variable]:
    """The free knots, shrinkages and coefficients of the surfaces in the model's means."""
    graph, found = Graph(model), set()
    for node in graph.nodes:
        if isinstance(node.op, ThinPlate) and made_by(node.inputs[-1], Coefficients):
            found |= {*node.inputs[2:4], node.inputs[-1], *node.inputs[-1].owner.inputs[-3:]}
    found -= only_in_variance(model)
    return [rv for rv in model.free_RVs if rv in found]


class NewtonT(Step):
    """The paper's step for a surface's knots and log shrinkages, or for any continuous variables.

    On a surface it moves one knot at a time with B integrated out and a Gauss-Newton Hessian, and
    then draws B. Elsewhere it moves blocks of up to eight values on the model's logp. `steps` is
    the number of Newton steps, and `df` the proposal's degrees of freedom.
    """

    name = "newton_t"
    default_tune_steps = 200
    stats_dtypes_shapes: Stats = {
        "knot_accept": (np.float64, []),
        "newton_accept": (np.float64, []),
    }

    def __init__(self, vars: Any = None, *, steps: int = 1, df: float = 5.0, **kwargs: Any) -> None:
        if steps not in (0, 1, 2, 3) or not df > 2:
            raise ValueError(
                f"NewtonT takes steps from 0 to 3 and df above 2, not {steps} and {df}."
            )
        self._steps, self._df = steps, df
        super().__init__(vars, **kwargs)

    @staticmethod
    def _continuous(model: pm.Model) -> list[Variable]:
        return [
            rv
            for rv in model.free_RVs
            if rv.dtype.startswith("float") and not made_by(rv, VonMisesFisher)
        ]

    @classmethod
    def candidates(cls, model: pm.Model) -> list[Variable]:
        return surface_variables(model) or cls._continuous(model)

    def build(self, values: Values) -> None:
        model, given = self.model, set(values.allowed)
        self.require(self._continuous(model), "continuous variables off the sphere")
        own = surface_variables(model)
        above = {rv: set(ancestors([rv])) for rv in model.observed_RVs}
        values.allowed = given.intersection(own)
        if values.allowed:
            values.allowed |= {rv for rv in own if made_by(rv, Coefficients)}
        self.surfaces = [
            (family, term, family.mover(term, "newton", partial(self._move_surface, term)))
            for family in (
                family_of(values, rv) for rv in likelihoods(model) if above[rv] & values.allowed
            )
            for term in family.mean.terms
            if isinstance(term, CollapsedSurface) and term.owned
        ]
        self.others = [
            model.rvs_to_values[rv] for rv in model.free_RVs if rv in given - set(values.owned)
        ]
        if self.others:
            self.logp = compiled_logp(values, self.others)
            for value in self.others:
                values.own_raw(value)

    def start(self) -> None:
        for family, *_ in self.surfaces:
            family.start()

    def _move(self, density: Density, x: np.ndarray, record: list[bool]) -> np.ndarray:
        with np.errstate(all="ignore"):  # a proposal that overflows is rejected
            x, accepted = newton_t(self.values.rng, density, x, self._steps, self._df)
        record.append(accepted)
        return x

    def _move_knots(self, surface: CollapsedSurface) -> None:
        turns = [(knots, k) for knots in surface.free_sets for k in range(len(knots.positions))]
        for turn in self.values.rng.permutation(len(turns)):
            knots, k = turns[turn]
            if not surface.moving_prior:
                drop(surface.system, knots.first + k)
            position = self._move(
                knot_density(surface, knots, k), knots.positions[k].copy(), self.knots
            )
            set_knot(surface, knots, k, position)

    def _move_shrinkages(self, surface: CollapsedSurface) -> None:
        for part in self.values.rng.permutation(3):
            if (hypers := surface.hypers[part])[0, FREE]:
                density = partial(shrinkage_density, surface, part)
                hypers[:, VALUE] = np.exp(
                    self._move(density, np.log(hypers[:, VALUE]), self.accepted)
                )
        surface.factor()

    def _move_surface(self, surface: CollapsedSurface, reverse: bool) -> None:
        surface.collapse()
        for stage in (self._move_shrinkages, self._move_knots)[:: -1 if reverse else 1]:
            stage(surface)
        surface.draw()

    def _move_others(self) -> None:
        point = self.values.store()
        arrays = [self.values.owned[self.model.values_to_rvs[value]][1] for value in self.others]
        flat = np.concatenate([array.ravel() for array in arrays])
        ends = np.cumsum([array.size for array in arrays])
        for value, array, end in zip(self.others, arrays, ends, strict=True):
            point[value.name] = flat[end - array.size : end].reshape(array.shape)

        def gradient(block: np.ndarray, x: np.ndarray) -> tuple[float, np.ndarray]:
            flat[block] = x
            logp, slope = self.logp(point)
            return float(logp), slope[block]

        for block in np.array_split(self.values.rng.permutation(len(flat)), -(-len(flat) // BLOCK)):
            flat[block] = self._move(
                partial(by_differences, partial(gradient, block)), flat[block], self.accepted
            )
        for value, array in zip(self.others, arrays, strict=True):
            array[...] = point[value.name]

    def update(self) -> dict[str, Any]:
        self.knots, self.accepted = list[bool](), list[bool]()
        for family, surface, move in self.surfaces:
            family.enter()
            move()
            surface.swap_knots(False)
        if self.others:
            self._move_others()
        knots = np.mean(self.knots) if self.knots else np.nan
        return {
            "knot_accept": knots,
            "newton_accept": np.mean(self.knots + self.accepted or [True]),
        }
