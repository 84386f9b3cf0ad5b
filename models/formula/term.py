"""What every term is: a frozen value that names columns, and knows how to become a block."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from pytensor.tensor import TensorVariable

from bnpreg.models.data.columns import listing
from bnpreg.models.data.frames import names_in
from bnpreg.models.data.schema import Schema
from bnpreg.models.formula.parts import Parts
from bnpreg.models.options import plain_options
from bnpreg.models.parameters import Parameter, decode_prior, encode_prior

RESERVED = ("x", "y", "model", "intercept", "direction", "log_variance")


@dataclass(frozen=True, init=False, repr=False)
class ModelTerm:
    """`columns` and `by` are covariates, and `grouping` has the columns that say a row's group."""

    columns: tuple[str, ...]
    by: str | None
    grouping: tuple[str, ...]
    name: str | None
    options: dict[str, Any] = field(hash=False)  # as JSON holds them

    prefix: ClassVar[str]  # of the variables of the first that has no name
    defaults: ClassVar[dict[str, Any]] = {}  # its options; a builder's of the same name come first
    priors: ClassVar[tuple[str, ...]] = ()  # its options that take a number or a `.dist()`
    curve: ClassVar[bool] = True  # it has a constant, and `by` multiplies a block for each level
    reports_slopes: ClassVar[bool] = False  # so that its columns must not be collinear
    joint: ClassVar[bool] = False  # as the first curve, one block serves every response
    most_levels: ClassVar[int] = 30  # of `by`: each one's block is worked out for all the rows
    fewest_rows: ClassVar[int] = 5  # in each

    def __init__(
        self, *columns: Any, by: Any = None, name: str | None = None, **options: Any
    ) -> None:
        self._set(columns, by, (), name, options)
        if not self.columns:
            raise ValueError(f"{self!r} names no column. Give at least one.")

    def _set(self, columns: Any, by: Any, grouping: Any, name: Any, options: dict) -> None:
        def read(arguments: Any) -> tuple[str, ...]:
            return tuple(name for one in arguments for name in names_in(one, [str(one)]))

        kind, by = type(self).__name__, read([by])
        if unknown := sorted(options.keys() - {*self.defaults, *self.priors}):
            known = ", ".join([*self.defaults, *self.priors, "name"])
            raise TypeError(f"{kind} has no option {unknown[0]!r}; it takes {known}.")
        if len(by) > 1:
            raise ValueError(f"by={list(by)} of {kind} must be one column. Combine them into one.")
        if name is not None and not (
            isinstance(name, str) and name.isidentifier() and name not in RESERVED
        ):
            raise ValueError(
                f"name={name!r} of {kind} must be letters, digits and underscores, and none of "
                f"{', '.join(RESERVED)}."
            )
        given = {key: value for key, value in options.items() if value is not None}
        stored = plain_options({key: given[key] for key in given if key in self.defaults})
        stored |= {key: encode_prior(key, given[key]) for key in given if key in self.priors}
        vars(self).update(columns=read(columns), by=by[0] if by else None, grouping=read(grouping))
        vars(self).update(name=name, options=stored)

    def _arguments(self) -> list[str]:
        return [listing(self.columns)] + [f"by={self.by!r}"] * (self.by is not None)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"

    @property
    def covariates(self) -> tuple[str, ...]:
        return self.columns if self.by is None else (*self.columns, self.by)

    @property
    def pooled(self) -> bool:
        """Whether it shares one block with the others of its type."""
        return False

    @property
    def spans_slopes(self) -> bool:
        """Whether it can take any slope in each of its columns."""
        return True

    def changed(self, **fields: Any) -> Self:
        vars(new := copy(self)).update(fields)
        return new

    def renamed(self, spelling: Callable[[str], str]) -> Self:
        columns, grouping = (tuple(map(spelling, own)) for own in (self.columns, self.grouping))
        by = None if self.by is None else spelling(self.by)
        return self.changed(columns=columns, grouping=grouping, by=by)

    def without(self, columns: Collection[str], schema: Schema, options: Mapping) -> Self:
        """The term less these columns, of a model with this schema and these builder's options."""
        return self.changed(columns=tuple(name for name in self.columns if name not in columns))

    def to_dict(self) -> dict[str, Any]:
        names = {"columns": list(self.columns), "grouping": list(self.grouping)}
        return {"kind": type(self).__name__} | asdict(self) | names

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        names = {key: tuple(fields[key]) for key in ("columns", "grouping")}
        others = {key: fields[key] for key in ("by", "name", "options")}
        return cls.__new__(cls).changed(**names, **others)

    def settings(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Each option: its own, or else the builder's, or else the default."""
        return {k: self.options.get(k, options.get(k, v)) for k, v in self.defaults.items()}

    def check(self, parts: Parts, others: Sequence["ModelTerm"]) -> None:
        """Refuse a term that the training rows cannot show, beside the others of its predictor."""
        levels = parts.levels(self.by)
        if self.by is None or not levels:
            return
        if len(levels) > self.most_levels:
            raise ValueError(
                f"{self!r} has {len(levels):,} levels in {self.by!r}, and the limit is "
                f"{self.most_levels}. Merge some, or use Group({self.by!r}, slopes=[...])."
            )
        x, labels = parts.products(self.columns, xp=np), parts.labels(self.columns)
        for level, rows in zip(levels, parts.multipliers(self.by, np).T == 1, strict=True):
            where, mend = f"where {self.by!r} is {level!r}", "Merge that level with another"
            if rows.sum() < self.fewest_rows:
                raise ValueError(
                    f"{self!r} has too few rows {where}: {rows.sum()}, and each level needs "
                    f"{self.fewest_rows}. {mend}, or drop its rows."
                )
            if (constant := np.ptp(x[rows], axis=0) == 0).any():
                raise ValueError(
                    f"{self!r} cannot be fitted {where}: {labels[constant.argmax()]!r} is constant "
                    f"in those rows. {mend}, or leave out by."
                )

    def block(self, site: "Site") -> TensorVariable:
        """Add its variables to the model, and return its value for each row."""
        raise NotImplementedError


@dataclass
class Site:
    """Where a block stands in a predictor: for one level of `by`, and for one response or all.

    `rough` is roughly what it is to explain in its training `rows`.
    """

    parts: Parts
    terms: Sequence[ModelTerm]  # more than one only if they are pooled
    name: str  # the prefix of its variables
    key: str  # and of their keys in `priors=`, which the levels share
    centre: Any
    scale: Any
    rough: np.ndarray
    rows: Any
    leads: bool  # it is the mean's first curve, and all the responses'
    index: TensorVariable | None = None  # what a variance function should read of its columns

    @property
    def settings(self) -> dict[str, Any]:
        return self.terms[0].settings(self.parts.options)

    @property
    def design(self) -> np.ndarray:
        """Its standardised features in its training rows."""
        return self.parts.design[self.rows][:, self.parts.schema.positions(self.terms[0].columns)]

    @property
    def codes(self) -> list[np.ndarray]:
        """Each grouping's codes in its training rows."""
        return [own[self.rows] for own in self.parts.schema.all_codes(self.parts.table)]

    def short(self, name: str) -> str:
        """A name that has no prefix in the first term of a type."""
        return name if self.name == self.terms[0].prefix else f"{self.name}_{name}"

    def priors(self, *names: str, short: bool = False) -> dict[str, Parameter]:
        """Those given in `priors=` or in the term."""
        term = self.terms[0]
        given = self.parts.priors("" if short and self.key == term.prefix else self.key, *names)
        if twice := sorted(given.keys() & term.options):
            raise ValueError(f"{term!r} has its {twice[0]} in priors= too. Give it once.")
        return given | {n: decode_prior(term.options[n]) for n in names if n in term.options}
