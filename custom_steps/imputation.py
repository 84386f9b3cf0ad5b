"""The moves of missing covariates, and of the equations among the covariates."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy.linalg.lapack import dpotrf, dtrtrs

from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.covariates import Covariates, Unknowns, move_unknowns
from bnpreg.custom_steps.kernels.latent import draw_latent
from bnpreg.models.covariates import SLOPE_SD, VARIANCE_PRIOR, Equations
from bnpreg.models.families.layers import unweighted
from bnpreg.models.families.outcomes import FAR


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
    u = model.u
    gram = u.T * equations.weights @ u
    for e in which:
        width, used = 1 + model.first[e], np.flatnonzero(equations.uses[e])
        own, weights, products = u[:, : e + 2], equations.powers[:, e], gram
        if e >= width or model.first[e] in equations.holders:
            rows = model.counted[:, e] & ~u[:, width : 1 + e].any(1)
            own, weights = own[rows], weights[rows]
            products = own.T * weights @ own
        precision, pull = products[:width, :width], products[:width, 1 + e]
        beta = model.coefficients[e, :width]
        if model.binary[e]:
            X, y = own[:, :width], own[:, -1].copy()
            draw_latent(state, (y - 1) * FAR, y * FAR, y, y - X @ beta, np.ones(len(y)))
            pull = y * weights @ X
        else:
            squares = max(products[1 + e, 1 + e] + beta @ (precision @ beta - 2 * pull), 0)
            shape, rate = np.add(VARIANCE_PRIOR, (weights.sum() / 2, squares / 2))
            model.sds[e] = np.sqrt(rate / rng.standard_gamma(shape))
        variance = model.sds[e] ** 2
        root = dpotrf(precision[used][:, used] / variance + np.eye(len(used)) / SLOPE_SD**2)[0]
        white = dtrtrs(root, pull[used] / variance, trans=1)[0]
        beta[used] = dtrtrs(root, white + rng.standard_normal(len(used)))[0]


class Imputation:
    """Proposes each row's cells from the covariates' model, and tests them by its outcome.

    So all rows move at once. The cells of a group's covariate are tested by all the group's rows.

    A survey's weight belongs outside the integral over a row's cells, and a tempered draw of them
    would overfit its outcome. So they are drawn unweighted, and all else weighted, as in multiple
    imputation. That solves the weighted score equations, though no density has these conditionals.
    """

    def __init__(self, values: Values, cells: Variable) -> None:
        self.values, model = values, values.model
        self.equations = equations = cells.owner.op.equations
        readers = [v for v in model.observed_RVs + model.potentials if cells in ancestors([v])]
        if readers != [model["y"]]:
            raise ValueError("Only a builder's own likelihood may read its imputed covariates.")
        own = [v for v in (cells, *cells.owner.inputs[:2]) if v in model.free_RVs]
        self.cells, self.coefficients, *self.variances = map(values.array, own)
        values.own(*own)
        self.covariates = covariates_of(equations, equations.x, equations.counted)
        self.rows, self.features = entries = np.nonzero(equations.cells)
        self.numbers, self.flat = equations.cells[entries] - 1, self.covariates.u.reshape(-1)
        self.places = self.rows * self.covariates.u.shape[1] + 1 + self.features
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
            logs = pm.logp(unweighted(model["y"]), model.rvs_to_values[model["y"]], warn_rvs=False)
            values.compiled["rows' logp"] = model.compile_fn(
                model.replace_rvs_by_values([logs])[0],
                inputs=model.value_vars,
                on_unused_input="ignore",
                **values.compiled["options"],
            )

    def cost(self) -> float:
        """In rough nanoseconds."""
        (rows, width), equations = self.covariates.u.shape, self.equations
        indicators = equations.binary[equations.complete :].sum()
        return 1e6 + rows * (200 + width**2 / 4 + indicators * (60 + width)) + 100 * len(self.rows)

    def _store(self) -> None:
        self.cells[self.numbers] = self.equations.original(self.flat[self.places], self.features)

    def _log_likelihoods(self) -> np.ndarray:
        """Of the rows, once the cells have followed the covariates."""
        self._store()
        return self.values.compiled["rows' logp"](self._point | {"imputed": self.cells})

    def __call__(self) -> None:
        """Afterwards `values` holds the new rows, and the family must enter again."""
        equations, model, values = self.equations, self.covariates, self.values
        flat, places, own = self.flat, self.places, slice(equations.complete, None)
        flat[places] = equations.standardised(self.cells[self.numbers], np, self.features)
        model.coefficients[own][equations.uses[own]] = self.coefficients
        draw_equations(values.rng, values.state, equations, model, range(len(model.sds))[own])
        self.coefficients[:] = model.coefficients[own][equations.uses[own]]
        for variances in self.variances:
            variances[:] = model.sds[own][~model.binary[own]] ** 2

        self._point = values.store()
        present = self._log_likelihoods()
        for blocks, unknowns in self.phases:
            old = flat[places]
            move_unknowns(values.state, model, unknowns, np.empty((2, len(model.sds))))
            proposed = self._log_likelihoods()
            gains = np.bincount(blocks[: self.scored], proposed - present, blocks.max() + 1)
            passed = values.accept(gains)[blocks]
            flat[places] = np.where(passed[self.rows], flat[places], old)
            present = np.where(passed[: self.scored], proposed, present)
        self._store()
        values.load(values.store())
