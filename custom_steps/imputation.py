"""The step of missing covariates, and of the equations among the covariates."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors
from scipy.linalg.lapack import dpotrf, dtrtrs

from bnpreg.custom_steps.engine.step import Step
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.covariates import Covariates, Unknowns, move_unknowns
from bnpreg.custom_steps.kernels.latent import draw_latent
from bnpreg.models.covariates import SLOPE_SD, VARIANCE_PRIOR, Equations, ImputedRV
from bnpreg.models.families.outcomes import FAR
from bnpreg.models.graph import made_by

ROUNDS = 2  # of proposals in a draw, each of which evaluates the outcome's likelihood


def covariates_of(equations: Equations, x: np.ndarray, counted: np.ndarray) -> Covariates:
    """For these rows, whose features are in the equations' order."""
    u, shape = np.insert(equations.standardised(x), 0, 1, axis=1), equations.uses.shape
    own = np.zeros(shape), np.ones(shape[0]), equations.binary, equations.first
    return Covariates(np.ascontiguousarray(u), counted, *own)


def unknowns_of(first: np.ndarray, cells: np.ndarray, blocks: np.ndarray) -> Unknowns:
    """From each entry's cell, or zero, and each row's block."""
    rows, starts = np.nonzero(cells * (first == np.arange(len(first))))
    order = np.lexsort((cells[rows, starts], blocks[rows]))
    rows, starts = rows[order], starts[order]
    leaders = np.flatnonzero(np.diff(cells[rows, starts], prepend=-1))
    heads = np.flatnonzero(np.diff(blocks[rows[leaders]], prepend=-1))
    features = np.column_stack([starts[leaders], np.searchsorted(first, starts[leaders], "right")])
    return Unknowns(features, rows, np.append(leaders, len(rows)), np.append(heads, len(leaders)))


def draw_equations(
    rng: Any, state: np.ndarray, equations: Equations, model: Covariates, which: Iterable[int]
) -> None:
    """By Gibbs, with Albert and Chib's latent responses for an indicator."""
    u, gram = model.u, model.u.T @ model.u
    for e in which:
        width, used = 1 + model.first[e], np.flatnonzero(equations.uses[e])
        rows = model.counted[:, e] & ~u[:, width : 1 + e].any(1)
        X, y, beta = u[:, :width], u[:, 1 + e], model.coefficients[e, :width]
        if not rows.all():
            X, y = X[rows], y[rows]
        precision = (gram if rows.all() else X.T @ X)[np.ix_(used, used)]
        residual = y - X @ beta
        if model.binary[e]:
            lower, upper, y = (y - 1) * FAR, y * FAR, y.copy()
            draw_latent(state, lower, upper, y, residual, np.ones(len(y)))
        else:
            shape, rate = np.add(VARIANCE_PRIOR, (len(y) / 2, residual @ residual / 2))
            model.sds[e] = np.sqrt(rate / rng.standard_gamma(shape))
        variance = model.sds[e] ** 2
        root = dpotrf(precision / variance + np.eye(len(used)) / SLOPE_SD**2)[0]
        white = dtrtrs(root, (y @ X)[used] / variance, trans=1)[0]
        beta[used] = dtrtrs(root, white + rng.standard_normal(len(used)))[0]


class Imputation(Step):
    """Proposes each row's cells from the covariates' model, and tests them by its outcome.

    So all rows move at once. The cells of a group's covariate are tested by all the group's rows.
    """

    name = "imputation"

    def build(self, values: Values) -> None:
        model = self.model
        [cells] = [rv for rv in model.free_RVs if made_by(rv, ImputedRV)]
        self.equations = equations = cells.owner.op.equations
        readers = [v for v in model.observed_RVs + model.potentials if cells in ancestors([v])]
        if readers != [model["y"]]:
            raise ValueError("Only a builder's own likelihood may read its imputed covariates.")
        own = [v for v in (cells, *cells.owner.inputs[:2]) if v in model.free_RVs]
        self.cells, self.coefficients, *self.variances = map(values.array, own)
        values.own(*own)
        self.covariates = covariates_of(equations, equations.x, equations.counted)
        self.entries = np.nonzero(equations.cells)
        self.numbers = equations.cells[self.entries] - 1
        self.scored, total = len(values.constant(model["y_observed"])), len(equations.x)
        # Each phase has some covariates, and the blocks of rows that are tested together.
        phases: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}
        for start in np.unique(equations.first[equations.complete :]):
            codes = equations.holders.get(start, np.arange(self.scored))
            blocks = np.append(codes, codes.max() + 1 + np.arange(total - self.scored))
            chosen = phases.setdefault(codes.tobytes(), (blocks, 0 * equations.first))[1]
            chosen[equations.first == start] = 1
        self.phases = [
            (blocks, unknowns_of(equations.first, equations.cells * chosen, blocks))
            for blocks, chosen in phases.values()
        ]
        if "rows' logp" not in values.compiled:
            values.compiled["rows' logp"] = model.compile_fn(
                model.logp([model["y"]], sum=False)[0],
                inputs=model.value_vars,
                on_unused_input="ignore",
                **values.compiled["options"],
            )

    def _log_likelihoods(self) -> np.ndarray:
        """Of the rows, once the cells have followed the covariates."""
        rows, features = self.entries
        moved = self.covariates.u[rows, 1 + features]
        self.cells[self.numbers] = self.equations.original(moved, features)
        return self.values.compiled["rows' logp"](self.values.point | {"imputed": self.cells})

    def update(self) -> dict[str, Any]:
        equations, model, values = self.equations, self.covariates, self.values
        (rows, features), own = self.entries, slice(equations.complete, None)
        model.u[rows, 1 + features] = equations.standardised(self.cells[self.numbers], np, features)
        model.coefficients[own][equations.uses[own]] = self.coefficients
        draw_equations(values.rng, values.state, equations, model, range(len(model.sds))[own])
        self.coefficients[:] = model.coefficients[own][equations.uses[own]]
        for variances in self.variances:
            variances[:] = model.sds[own][~model.binary[own]] ** 2

        present = self._log_likelihoods()
        for blocks, unknowns in self.phases * ROUNDS:
            old = model.u[rows, 1 + features]
            move_unknowns(values.state, model, unknowns, np.empty(len(model.sds)))
            proposed = self._log_likelihoods()
            gains = np.bincount(blocks[: self.scored], proposed - present, blocks.max() + 1)
            passed = values.accept(gains)[blocks]
            model.u[rows, 1 + features] = np.where(passed[rows], model.u[rows, 1 + features], old)
            present = np.where(passed[: self.scored], proposed, present)
        self.cells[self.numbers] = equations.original(model.u[rows, 1 + features], features)
        return {}
