"""The joint model of the covariates, from which their missing cells are imputed.

Each feature is a regression on those before it (Ibrahim, Lipsitz and Chen 1999): normal for a
number, and probit for an indicator, among the rows that have no earlier level of its category.
Complete covariates come first, so the posterior needs only the equations of the others.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable
from scipy.stats import skew

from bnpreg.models.constants import floats, resolve, shared
from bnpreg.models.data.schema import Schema
from bnpreg.models.families.outcomes import HALF_LOG_2PI
from bnpreg.models.limits import check_memory
from bnpreg.models.parameters import coordinate, ours

SLOPE_SD = 2.0  # the prior's, between standardised features
VARIANCE_PRIOR = 1.0, 0.05  # an inverse gamma's shape and rate
SKEWED = 1.0  # past which a covariate is modelled on a log scale, if that halves it
DRAWS = 2_000  # that a trace must have room for


def _scaling(column: np.ndarray) -> tuple[float, float, float, bool]:
    """A shift before any log (else NaN), a centre, a scale, and whether it has two values."""
    values = column[~np.isnan(column)]
    low, high = values.min(), values.max()
    if np.isin(values, (low, high)).all():
        return np.nan, low, high - low, True
    shift = 0.0 if low > 0 else np.median(values[values > low] - low) / 4 - low
    if skew(values) > max(SKEWED, 2 * abs(skew(logs := np.log(values + shift)))):
        return shift, logs.mean(), logs.std(), False
    return np.nan, values.mean(), values.std(), False


class Equations:
    """Arrays run over the features in `order`. `x` has the table's rows, and then any others."""

    def __init__(
        self, schema: Schema, table: pd.DataFrame, others: np.ndarray, weights: np.ndarray
    ) -> None:
        self.weights = weights  # a survey's, for each row of `x`
        levels, sizes = schema.imputed or {}, {g.name: len(g.levels) for g in schema.groups}

        def rank(name: str) -> tuple:
            return (
                name in levels,
                sizes.get(levels.get(name) or "", np.inf),
                table[name].isna().sum(),
            )

        names = sorted((covariate.name for covariate in schema.covariates), key=rank)
        self.order = np.array(schema.positions(names))
        widths = [schema.covariate(name).width for name in names]
        self.first = np.repeat(np.cumsum(widths) - widths, widths)  # of each one's covariate
        self.complete = len(schema.positions(name for name in names if name not in levels))
        known = np.vstack([schema.matrix(table), others])[:, self.order]
        scalings = resolve("covariate_scaling", lambda: [*map(_scaling, known.T)])
        self.shift, self.centre, self.scale, two = scalings.T
        self.binary, self.logged = two == 1, ~np.isnan(self.shift)
        self.shift = np.nan_to_num(self.shift)
        self.least = np.where(self.logged, np.nanmin(known, 0), -np.inf)  # that a new row counts as

        filled = schema.filled(table)
        start = schema.matrix(filled)[:, self.order]
        self.x = np.where(np.isnan(known), np.resize(start, known.shape), known)
        self.cells, count = np.zeros(known.shape, int), 0  # each entry's unknown, from 1
        self.counted = np.ones(known.shape, bool)  # by its equation: a group's covariate just once
        self.uses = np.arange(len(self.order) + 1) <= self.first[:, None]  # a constant leads
        self.labels: list[str] = []  # of the cells
        self.holders: dict[int, np.ndarray] = {}  # the groups' codes, by a covariate's `first`
        for name, at, width in zip(names, np.unique(self.first), widths, strict=True):
            own, numbers = slice(at, at + width), schema.cells(table, name)
            lacking = np.isnan(known[len(table) :, at])
            numbers = np.append(numbers, lacking * (numbers.max() + lacking.cumsum()))[:, None]
            self.cells[:, own] = (numbers > 0) * (
                count + width * (numbers - 1) + 1 + np.arange(width)
            )
            count += width * numbers.max()
            firsts = np.unique(numbers, return_index=True)[1][-numbers.max() :][: numbers.max()]
            features = [schema.features[j] for j in self.order[own]]
            self.labels += [f"{feature} in row {i}" for i in firsts for feature in features]
            if grouping := levels.get(name):
                self.holders[at] = codes = schema.codes(table, grouping)[0]
                leaders = np.unique(codes, return_index=True)[1]
                self.counted[:, own] = np.isin(np.arange(len(known)), leaders)[:, None]
                self.counted[len(table) :, own] = lacking[:, None]
                within = self.x[: len(table)]
                self.uses[own, 1:] &= (within == within[leaders[codes]]).all(0)

    def standardised(self, x: Any, xp: Any = np, features: Any = slice(None)) -> Any:
        if self.logged.any():
            logs = xp.log(xp.maximum(x + self.shift[features], 1e-300))
            x = xp.where(self.logged[features], logs, x)
        return (x - self.centre[features]) / self.scale[features]

    def original(self, u: np.ndarray, features: Any = slice(None)) -> np.ndarray:
        x, logged = self.centre[features] + self.scale[features] * u, self.logged[features]
        return np.exp(x, out=x, where=logged) - self.shift[features]

    @property
    def earlier(self) -> np.ndarray:
        """Which features precede each, as levels of the same category."""
        return np.triu(self.first[:, None] == self.first, 1)

    @cached_property
    def powers(self) -> np.ndarray:
        """Of each row in each equation. A group has no weight of its own."""
        return self.counted * np.where(
            np.isin(self.first, [*self.holders]), 1, self.weights[:, None]
        )

    def logp(self, cells: Any, coefficients: Any, variances: Any) -> TensorVariable:
        """Of the incomplete covariates, both known and unknown, given the complete ones."""
        x, own = (
            Filled()(floats(self.x), pt.as_tensor(self.cells), cells),
            slice(self.complete, None),
        )
        u, binary = self.standardised(x, pt), self.binary[own]
        B = pt.zeros(self.uses[own].shape)[np.nonzero(self.uses[own])].set(coefficients)
        sd = pt.ones(len(binary))[np.flatnonzero(~binary)].set(pt.sqrt(variances))
        mean, value = B[:, 0] + u @ B[:, 1:].T, u[:, own]
        normal = -(((value - mean) / sd) ** 2) / 2 - pt.log(sd * self.scale[own]) - HALF_LOG_2PI
        normal -= self.logged[own] * (self.centre[own] + self.scale[own] * value)
        probit = normal_lcdf(0, 1, (2 * value - 1) * mean) * (u @ self.earlier[:, own] < 0.5)
        return (pt.where(binary, probit, normal) * self.powers[:, own]).sum()


class Filled(SymbolicOp):
    """x, with each entry whose number is not zero taken from the cells. Terms read it as data."""

    inline = True
    acts_as_data = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        x, numbers, cells = inputs
        return [pt.where(numbers > 0, cells[pt.maximum(numbers - 1, 0)], x)]


class ImputedRV(SymbolicRandomVariable):
    """The missing cells. Their prior given the known ones has no closed form, so a prior draw is
    just their provisional values."""

    name = "imputed"
    extended_signature = "(k),(e),(m)->(m)"
    equations: Equations


@_logprob.register(ImputedRV)
def _imputed_logp(op: ImputedRV, values: Any, *inputs: Any, **kwargs: Any) -> TensorVariable:
    return op.equations.logp(values[0], *inputs[:2])


@_support_point.register(ImputedRV)
def _imputed_support_point(op: ImputedRV, rv: Any, *inputs: Any) -> TensorVariable:
    return inputs[2]


def imputed(equations: Equations) -> TensorVariable:
    """Add the missing cells, in the data's units, with their equations' parameters."""
    if not (count := equations.cells.max()):
        return pm.Data("imputed", np.zeros(1))  # in whose place new rows bring their own
    check_memory(
        DRAWS * count, "The imputed cells' trace", 'Pass missing="drop", or fewer columns.'
    )
    own, start = slice(equations.complete, None), np.zeros(count + 1)
    start[equations.cells] = equations.x
    dim = coordinate("covariate_coefficient", equations.uses[own].sum())
    given = [ours(pm.Normal("covariate_coefficients", 0, SLOPE_SD, dims=dim)), floats([])]
    if numbers := np.sum(~equations.binary[own]):
        dim = coordinate("covariate_number", numbers)
        given[1] = ours(pm.InverseGamma("covariate_variances", *VARIANCE_PRIOR, dims=dim))
    provisional = shared(start[1:])
    inputs = [variable.type() for variable in (*given, provisional)]
    op = ImputedRV(inputs=inputs, outputs=[inputs[2].copy()])
    op.equations, dim = equations, coordinate("imputed_cell", equations.labels)
    return ours(pm.modelcontext(None).register_rv(op(*given, provisional), "imputed", dims=dim))
