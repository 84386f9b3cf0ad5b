"""The term `Group`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
from pytensor.tensor import TensorVariable

from bnpreg.models.data.frames import names_in
from bnpreg.models.data.schema import Schema
from bnpreg.models.formula.parts import Parts, group_name
from bnpreg.models.formula.term import ModelTerm, Site
from bnpreg.models.parameters import coordinate
from bnpreg.models.terms.effects import dp_effects, dp_mixture_effects, normal_effects

# Each block, and its priors beside `sd` and `correlation`.
EFFECTS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "dp_mixture": (dp_mixture_effects, ("concentration", "within")),
    "dp": (dp_effects, ("concentration",)),
    "normal": (normal_effects, ()),
}


def _is_constant_within(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Whether a vector, or each column of a matrix, has one value in every group."""
    member = np.zeros(groups.max() + 1, int)
    member[groups] = np.arange(len(groups))
    return (values == values[member[groups]]).all(0)


class Group(ModelTerm):
    """An intercept for each label of `column`, and correlated `slopes` in other columns.

    `within` names the column across whose labels those of `column` repeat, as where every
    district has a school 1. `effects` is "dp_mixture", "dp" or "normal", and by default the
    builder's. The other options are `atoms`, and the priors `sd`, `correlation` and
    `concentration`.
    """

    prefix = "group"
    defaults = {"effects": None, "atoms": None}
    priors = ("sd", "correlation", "concentration")
    curve = False

    def __init__(
        self,
        column: Any,
        slopes: Any = (),
        within: Any = None,
        effects: str | None = None,
        *,
        name: str | None = None,
        **options: Any,
    ) -> None:
        if len(names_in(column, [str(column)])) != 1:
            raise ValueError(f"Group takes one column, not {column!r}. Give each its own Group.")
        grouping = [*names_in(within), column]
        self._set(names_in(slopes), None, grouping, name, options | {"effects": effects})

    @property
    def column(self) -> str:
        return self.grouping[-1]

    @property
    def within(self) -> tuple[str, ...]:
        return self.grouping[:-1]

    @property
    def slopes(self) -> tuple[str, ...]:
        return self.columns

    @property
    def spans_slopes(self) -> bool:
        return False

    def _arguments(self) -> list[str]:
        within = self.within[0] if len(self.within) == 1 else list(self.within)
        given = {"slopes": list(self.slopes), "within": within}
        return [repr(self.column), *(f"{key}={value!r}" for key, value in given.items() if value)]

    def without(self, columns: Collection[str], schema: Schema, options: Mapping) -> Self:
        term = super().without(columns, schema, options)
        kept = {k: v for k, v in self.options.items() if term.slopes or k != "correlation"}
        return term.changed(options=kept)

    def _data_name(self, parts: Parts) -> str:
        columns = [set(grouping.columns) for grouping in parts.schema.groups]
        return group_name(columns.index(set(self.grouping)))

    def check(self, parts: Parts, others: Sequence[ModelTerm]) -> None:
        codes = parts.values[f"{self._data_name(parts)}_code"]
        fixed = [term for term in others if not term.grouping]
        for column in self.slopes:
            if _is_constant_within(codes, parts.products([column], xp=np)).any():
                alone = codes.max() + 1 == len(codes)
                cause = "every group has one row" if alone else "it is constant within every group"
                user = next((term for term in fixed if column in term.covariates), None)
                raise ValueError(
                    f"{self!r} cannot tell a slope in {column!r} from its own intercepts"
                    f"{f' and {user!r}' if user else ''}: {cause}. Take {column!r} out of slopes, "
                    "and keep it as a covariate."
                )
        for term in fixed:
            if (shared := self._absorber(parts, codes, term)) is not None:
                raise ValueError(
                    f"{self!r} cannot be told from {term!r}: through {shared!r}, that term already "
                    "gives every group a coefficient of its own. Keep one of the two."
                )

    def _absorber(self, parts: Parts, codes: np.ndarray, term: ModelTerm) -> str | None:
        """The column by which a term would leave nothing for the groups' intercepts or slopes."""
        if term.by is None:
            factors = [c for c in term.columns if not term.curve or c == self.column]
        else:
            factors = [term.by] if term.curve or set(term.columns) & set(self.slopes) else []
        for column in filter(parts.levels, factors):
            x = parts.products([column], xp=np)
            if _is_constant_within((x @ np.arange(1, x.shape[1] + 1)).astype(int), codes):
                return column
        if term.curve or term.by is not None:
            return None
        shared = {c: _is_constant_within(codes, parts.products([c], xp=np)).sum() for c in factors}
        return max(shared, key=shared.__getitem__) if sum(shared.values()) >= codes.max() else None

    def block(self, site: Site) -> TensorVariable:
        parts, effects, data = site.parts, site.settings["effects"], self._data_name(site.parts)
        block, own = EFFECTS[effects]
        if self.slopes and effects == "dp":
            raise ValueError(
                f'{self!r} has slopes, and effects="dp" takes intercepts alone. '
                'Use effects="dp_mixture" or "normal".'
            )
        names = ("sd", *own, *["correlation"] * bool(self.slopes))
        if unused := sorted(self.options.keys() - {*names, "effects", *["atoms"] * bool(own)}):
            raise ValueError(f"{self!r} with effects={effects!r} has no {unused[0]}. Leave it out.")
        keywords = site.priors(*names)
        if own:
            atoms = self.options.get("atoms", parts.options["effect_atoms"])
            keywords |= {} if atoms is None else {"atoms": atoms}
        if self.slopes:
            keywords |= {"slopes": parts.products(self.slopes), "labels": parts.labels(self.slopes)}
        [levels] = (g.levels for g in parts.schema.groups if set(g.columns) == set(self.grouping))
        dim = coordinate(f"{data}_level", levels)
        return block(site.name, parts.data(f"{data}_code"), scale=site.scale, dims=dim, **keywords)
