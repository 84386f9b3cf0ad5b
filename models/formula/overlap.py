"""Refuses terms that compete for one slope, which no data could divide between them."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from bnpreg.models.data.columns import listing
from bnpreg.models.formula.parts import Parts
from bnpreg.models.formula.term import ModelTerm
from bnpreg.models.limits import check_coefficients, check_memory

UNEXPLAINED = 1e-10  # the share of a column's variance below which it is rounding error
COPIES = 4  # of the columns, that this check and then the sampler hold


def _straight_parts(parts: Parts, terms: Sequence[ModelTerm]) -> tuple[list, np.ndarray]:
    """Each column that a term holds a slope in, as its term and label, and their correlations."""
    pieces = [(term, term.columns, term.by) for term in terms]
    # A curve's constant is a slope in the number that multiplies it.
    pieces += [(t, (t.by,), None) for t in terms if t.curve and t.by and not parts.levels(t.by)]
    owners = [(term, label) for term, columns, by in pieces for label in parts.labels(columns, by)]
    mend = "Use fewer covariates or levels."
    check_coefficients(len(owners), "The linear part", mend)
    check_memory(COPIES * len(owners) * len(parts.y), "The linear part", mend)
    x = np.concatenate([parts.products(columns, by, np) for _, columns, by in pieces], 1)
    x -= x.mean(0)
    x /= np.maximum(np.abs(x).max(0), np.finfo(float).tiny)
    gram = x.T @ x
    sizes = np.sqrt(gram.diagonal().clip(1))
    return owners, gram / sizes / sizes[:, None]


def refuse_overlap(parts: Parts, terms: Sequence[ModelTerm]) -> None:
    """Factor the columns' correlations in order, and name those that determine a later one.

    Curves may share a slope, since they report no coefficient for it. An index has one
    slope, and so competes only with terms that hold all its columns.
    """
    terms = [term for term in terms if not term.grouping]
    if not terms or (len(terms) == 1 and not terms[0].reports_slopes):
        return
    owners, gram = _straight_parts(parts, terms)
    whole = [term.spans_slopes or label == term.by for term, label in owners]
    root, basis, rivals = np.zeros_like(gram), list[int](), dict[int, list[int]]()
    for j in sorted(range(len(owners)), key=lambda j: not whole[j]):
        known = root[: len(basis), : len(basis)]
        row = solve_triangular(known, gram[basis, j], lower=True, check_finite=False)
        if (left := gram[j, j] - row @ row) < UNEXPLAINED:
            weights = solve_triangular(known.T, row, check_finite=False)
            rivals[j] = [basis[k] for k in np.flatnonzero(np.abs(weights) > 1e-4)]
        elif whole[j]:
            root[len(basis), : len(basis) + 1] = *row, np.sqrt(left)
            basis.append(j)
    for j, found in rivals.items():
        term, label = owners[j]
        others = dict.fromkeys(owners[k][0] for k in found if owners[k][0] is not term)
        own = (k for k, (owner, _) in enumerate(owners) if owner is term and not whole[k])
        reported = any(one.reports_slopes for one in (term, *others))
        if reported if whole[j] else others and all(k in rivals for k in own):
            raise ValueError(_message(term, label, [*others], [owners[k][1] for k in found]))


def _message(term: ModelTerm, label: str, others: Sequence[ModelTerm], labels: list[str]) -> str:
    if not labels:
        return f"{term!r} has no slope to fit: {label!r} is constant. Leave it out."
    cause = f"both hold a slope in {label!r}"
    if labels != [label]:
        cause = f"{label!r} is collinear with {listing(labels)}, so their slopes have no one value"
    if not others:
        return f"{term!r} cannot be fitted: {cause}. Remove one of those columns."
    return (
        f"{term!r} cannot be told from {' and '.join(map(repr, others))}: {cause}. Keep the column "
        "in one of these terms. A curve includes its straight line, and by= gives every level one."
    )
