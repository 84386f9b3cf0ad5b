"""From a builder's `x`, `group` and `variance` to a list of named terms for each predictor."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from bnpreg.models.data.frames import Frame, names_in
from bnpreg.models.data.schema import Schema
from bnpreg.models.formula.group import Group
from bnpreg.models.formula.linear import Linear
from bnpreg.models.formula.parts import group_name
from bnpreg.models.formula.polynomials import Polynomials
from bnpreg.models.formula.term import ModelTerm

type Formula = dict[str, list[ModelTerm]]  # by predictor: "mean", "log_variance" and any "zeros"


def _split(argument: Any, known: Collection[str]) -> tuple[tuple[str, ...], list[ModelTerm]]:
    """An argument's bare names, and its terms."""
    if isinstance(argument, ModelTerm):
        return (), [argument]
    if isinstance(argument, set | frozenset):
        argument = sorted(argument, key=str)
    elif isinstance(argument, Iterable) and not hasattr(argument, "__len__"):
        argument = list(argument)
    items = argument if isinstance(argument, list | tuple) else ()
    if terms := [item for item in items if isinstance(item, ModelTerm)]:
        argument = [item for item in items if not isinstance(item, ModelTerm)]
    return names_in(argument, known), terms


def read_formula(
    frame: Frame, bare: type[ModelTerm], x: Any, group: Any, variance: Any, zeros: Any = False
) -> Formula:
    """Bare names become a term of the type `bare`. Each column keeps its first spelling."""
    (names, terms), (groups, group_terms) = _split(x, frame.names), _split(group, frame.names)
    if wrong := [term for term in group_terms if not term.grouping]:
        raise ValueError(f"group takes names or Group terms. Put {wrong[0]!r} in x.")
    if isinstance(variance, bool):
        raise ValueError("variance takes names or terms. For a default, pass heteroscedastic=True.")
    mean = [bare(*names)] if names else []
    mean += [*map(Group, groups), *group_terms, *terms]
    if not mean:
        raise ValueError("x names no column. Give at least one.")
    names, terms = _split(variance, frame.names)
    formula = {"mean": mean, "log_variance": [Polynomials(*names), *terms] if names else terms}
    if zeros is True:  # with no prior that was meant for the mean's units
        formula["zeros"] = [
            t.changed(name=None, options={k: v for k, v in t.options.items() if k not in t.priors})
            for t in mean
        ]
    elif zeros is not False and zeros is not None:
        names, terms = _split(zeros, frame.names)
        formula["zeros"] = [bare(*names), *terms] if names else terms

    asked = [name for term in every(formula) for name in (*term.covariates, *term.grouping)]
    positions, spellings = frame.locate(list(dict.fromkeys(asked))), dict[int, str]()
    return completed(
        {
            key: [term.renamed(lambda n: spellings.setdefault(positions[n], n)) for term in terms]
            for key, terms in formula.items()
        }
    )


def every(formula: Formula) -> list[ModelTerm]:
    return [term for terms in formula.values() for term in terms]


def groupings(formula: Formula) -> list[tuple[str, ...]]:
    """The columns of each distinct grouping, in order."""
    distinct: dict[frozenset[str], tuple[str, ...]] = {}
    for term in every(formula):
        distinct.setdefault(frozenset(term.grouping), term.grouping)
    return [columns for columns in distinct.values() if columns]


def completed(formula: Formula) -> Formula:
    """With each group's full nesting, a mean for each random slope, and a name for each term."""
    for term in every(formula):
        for used in (term.covariates, term.grouping):
            if twice := [name for name in used if used.count(name) > 1]:
                raise ValueError(f"Column {twice[0]!r} is given twice in {term!r}. Give it once.")
    given = groupings(formula)
    formula = {
        key: _with_mean_slopes([term.changed(grouping=_nested(term, given)) for term in terms])
        for key, terms in formula.items()
    }
    for terms in formula.values():
        _refuse_duplicates(terms)
    return _named(formula)


def _nested(term: ModelTerm, given: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Classes within schools whose own labels repeat across districts are within those too."""
    outer = list(term.grouping[-2::-1])
    for column in outer:
        own = [columns for columns in given if columns[-1] == column]
        if len(own) == 1:
            outer += [name for name in own[0][-2::-1] if name not in (*outer, *term.grouping)]
    return (*reversed(outer), *term.grouping[-1:])


def _with_mean_slopes(terms: list[ModelTerm]) -> list[ModelTerm]:
    fixed = {name for term in terms if not term.grouping for name in term.covariates}
    lone = dict.fromkeys(name for term in terms for name in term.columns if name not in fixed)
    return [*terms, *map(Linear, lone)]


def with_identified_means(terms: list[ModelTerm]) -> list[ModelTerm]:
    """Normal effects wherever a mixture's mean slope would trade with an index's weight."""
    spanned = {name for term in terms if term.spans_slopes and not term.by for name in term.columns}
    weighted = {
        name for term in terms if term.curve and not term.spans_slopes for name in term.columns
    }
    return [
        term.changed(options={"effects": "normal"} | term.options)
        if term.grouping
        and weighted.intersection(term.columns) - spanned
        and not term.options.keys() & {"atoms", "concentration"}
        else term
        for term in terms
    ]


def _refuse_duplicates(terms: Sequence[ModelTerm]) -> None:
    seen: dict[tuple, ModelTerm] = {}
    for term in terms:
        key = type(term), frozenset(term.grouping or term.columns), term.by
        if key in seen:
            mend = "Give one, with all the slopes." if term.grouping else "Remove one of them."
            raise ValueError(f"{seen[key]!r} and {term!r} are the same term, given twice. {mend}")
        seen[key] = term


def _named(formula: Formula) -> Formula:
    taken: dict[str, ModelTerm] = {}
    for term in every(formula):
        if term.name and (first := taken.setdefault(term.name, term)) is not term:
            raise ValueError(f"{first!r} and {term!r} are both named {term.name!r}. Rename one.")
    sets = [set(columns) for columns in groupings(formula)]
    named: Formula = {}
    for key, terms in formula.items():
        names, pools = {}, dict[type, str]()
        # A pool takes its type's plain prefix, wherever it stands in the list.
        for at, term in sorted(enumerate(terms), key=lambda pair: not pair[1].pooled):
            stem = group_name(sets.index(set(term.grouping))) if term.grouping else term.prefix
            stem = stem if key == "mean" else f"{key}_{stem}".rstrip("_")
            free = (n for j in count(1) if (n := stem + str(j) * (j > 1)) not in taken)
            name = term.name or next(free)
            names[at] = pools.setdefault(type(term), name) if term.pooled else name
            taken[names[at]] = term
        named[key] = [term.changed(name=names[at]) for at, term in enumerate(terms)]
    return named


def reduced(
    terms: Sequence[ModelTerm], gone: Collection[str], schema: Schema, options: Mapping
) -> list[ModelTerm]:
    """The terms without some columns. One that loses its `by` yields to others on its columns."""
    multiplied = {c.name for c in schema.covariates if c.kind == "numeric"}.union(gone)
    spanned = {n for t in terms if t.spans_slopes and t.by not in multiplied for n in t.columns}
    kept = []
    for term in terms:
        if term.by in gone:
            term = term.changed(by=None).without({*gone, *spanned}, schema, options)
            spanned.update(term.columns)
        kept.append(term.without(gone, schema, options))
    return [term for term in kept if term.columns or term.grouping]
