"""A predictor's coefficients as they are reported: with one intercept, and the mean of G added.

In the graph every curve has its own constant, and groups' effects need not average zero. Each such
part is some column of the rows times a number, and moves to the coefficients that span the column.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable

from bnpreg.evaluation import average
from bnpreg.evaluator import draws_of
from bnpreg.models.constants import evaluate, is_random
from bnpreg.models.families.outcomes import ContinuousRV
from bnpreg.models.graph import made_by, source
from bnpreg.models.terms.linear import LinearCombination
from bnpreg.models.terms.spline import Projection
from bnpreg.new_groups import population_of
from bnpreg.predictors import Addend, addends, factors_of, predictor_of
from bnpreg.structure import curves, labels_of, latent_of, traced
from bnpreg.views import View

BLOCK = 100_000  # rows at a time
UNEXPLAINED = 1e-6  # the share of a column's sd that is rounding error


class Multiple(NamedTuple):
    """A column of the rows, and the number that multiplies it in each draw."""

    column: np.ndarray
    draws: np.ndarray
    label: str | None = None  # of a coefficient that is reported
    averaged: bool = False  # if none spans it, the intercept is at its mean, and not at zero


def _linear(view: View, value: Variable) -> tuple[Variable, Variable, Variable, list[str]] | None:
    """A linear term's matrix, centre, coefficients and labels: ours, or the user's `X @ beta`."""
    if made_by(value, LinearCombination):
        return *value.owner.inputs, value.tag.labels
    if (pair := factors_of(value)) and (beta := traced(view.model, pair[1])) is not None:
        labels = [f"{beta.name}[{label}]" for label in labels_of(view.model, beta)[0]]
        return pair[0], pt.zeros(len(labels)), beta, labels
    return None


def _multiples(view: View, posterior: xr.Dataset, addend: Addend) -> Iterator[Multiple]:
    model, value, by = view.model, addend.value, evaluate(addend.by)
    scale, by = (1.0, by) if by.ndim else (float(by), np.ones(1))
    suffix = "".join(f":{v.name}" for v in addend.data(view.model))
    if linear := _linear(view, value):
        x, centre, labels = evaluate(linear[0]), evaluate(linear[1]), linear[3]
        slopes = scale * draws_of(model, posterior, linear[2])
        for j, label in enumerate(labels):
            yield Multiple(x[:, j] * by if len(by) > 1 else x[:, j], slopes[..., j], label + suffix)
        yield Multiple(by, -slopes @ centre)
    elif term := next((t for t in view.groups if t.node is value.owner), None):
        G = population_of(model, posterior, term)
        means = scale * (np.exp(G.log_weights)[..., None] * G.atoms).sum(2)
        design = evaluate(term.node.inputs[2]) if len(term.columns) > 1 else np.ones((1, 1))
        yield from (Multiple(z * by, means[..., j]) for j, z in enumerate(design.T))
    elif addend.shared:
        own = traced(model, value) if len(by) > 1 else None
        yield Multiple(by, scale * draws_of(model, posterior, value), getattr(own, "name", None))
    elif is_random(value):  # An offset is not.
        level = scale * average(view, posterior, value, by**2)
        yield Multiple(by, level, averaged=bool(np.isin(by, (0, 1)).all()))


def _curves_columns(view: View, addend: Addend) -> Iterator[np.ndarray]:
    """What a curve is a function of, centred as the curve is. It takes up G's mean slope in one."""
    if any(curve.node is addend.value.owner for curve in curves(view.model, view.rv)):
        u, by = source(addend.value.owner.inputs[0]), evaluate(addend.by) * np.ones(len(view.table))
        if not is_random(u := u.owner.inputs[0] if made_by(u, Projection) else u):
            for column in evaluate(u).reshape(len(by), -1).T:
                yield by * (column - np.average(column, weights=by**2))


def _factored(columns: list[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns' means, and a small matrix whose columns have the same covariances."""
    R = np.empty((0, 1 + len(columns)))
    for start in range(0, rows, BLOCK):
        block = [np.broadcast_to(c, rows)[start : start + BLOCK] for c in (np.ones(1), *columns)]
        R = np.linalg.qr(np.vstack([R, np.column_stack(block)]), mode="r")
    return R[0, 1:] / R[0, 0], R[1:, 1:] / np.sqrt(rows)


def _reported(parts: list[Multiple], rows: int) -> list[tuple[str, np.ndarray]]:
    """The intercept and each labelled coefficient, with their shares of the other parts."""
    means, C = _factored([part.column for part in parts], rows)
    sds = np.linalg.norm(C, axis=0)
    constant = sds <= UNEXPLAINED**2 * abs(means)
    C = C / np.where(constant, np.inf, sds)
    found = {j: part.draws for j, part in enumerate(parts) if part.label}
    basis, intercept = [j for j in found if not constant[j]], np.zeros(())
    offsets = means * [not part.averaged for part in parts]  # from where the intercept is
    for j, part in enumerate(parts):
        if part.label:
            continue
        shares = np.linalg.lstsq(C[:, basis], C[:, j])[0]
        if np.linalg.norm(C[:, j] - C[:, basis] @ shares) > UNEXPLAINED:
            basis.append(j)
            shares = np.arange(len(basis)) == len(basis) - 1
        shares = shares * sds[j] / sds[basis]
        intercept = intercept + part.draws * (means[j] - offsets[basis] @ shares)
        for k, share in zip(basis, shares, strict=True):
            if k in found:
                found[k] = found[k] + share * part.draws
    return [("intercept", intercept), *((str(parts[k].label), found[k]) for k in found)]


def _of_predictor(
    view: View, posterior: xr.Dataset, terms: list[Addend], responses: int
) -> Iterator[list[tuple[str, np.ndarray]]]:
    """For each response."""
    parts = [(own, part) for own in terms for part in _multiples(view, posterior, own)]
    zero = np.zeros((posterior.sizes["chain"], posterior.sizes["draw"]))
    if any(len(term.columns) > 1 for term in view.groups):
        parts += [(own, Multiple(u, zero)) for own in terms for u in _curves_columns(view, own)]
    grouped = {term.node for term in view.groups}
    parts.sort(key=lambda pair: pair[0].value.owner in grouped)
    for j in range(responses):
        own = [part for addend, part in parts if addend.response in (None, j)]
        own = [p._replace(draws=p.draws[..., j]) if p.draws.ndim > 2 else p for p in own]
        yield _reported([Multiple(np.ones(1), zero), *own], len(view.table))


def coefficients(view: View, posterior: xr.Dataset) -> list[tuple[str, np.ndarray]]:
    """Labels and draws: the mean's for each response, the log variance's slopes, and the zeros'."""
    if (mean := predictor_of(view.model, view.rv)) is None:
        return []
    found, terms, z = [], list(addends(mean)), latent_of(view.rv)
    if z and (is_random(z.locations) or evaluate(z.locations).any()):
        # Skewed errors have a mean of their own.
        terms += addends(ContinuousRV.expected(z._replace(mean=pt.zeros(()))))
    for name, own in zip(
        view.responses, _of_predictor(view, posterior, terms, len(view.responses)), strict=True
    ):
        found += [(f"{name}: " * (len(view.responses) > 1) + key, draws) for key, draws in own]
    terms = list(addends(z.log_variance)) if z else []
    if any(_linear(view, term.value) or (term.shared and term.by.ndim) for term in terms):
        [[_, *slopes]] = _of_predictor(view, posterior, terms, 1)
        found += [(f"log variance: {key}", draws) for key, draws in slopes]
    if (odds := view.layers.zeros) is not None:
        [own] = _of_predictor(view, posterior, list(addends(odds)), 1)
        found += [(f"zeros: {key}", draws) for key, draws in own]
    return found
