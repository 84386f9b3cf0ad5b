"""The term `Smooth`."""

from collections.abc import Sequence
from typing import Any

from pytensor.tensor import TensorVariable

from bnpreg.models.formula.parts import Parts
from bnpreg.models.formula.term import ModelTerm, Site
from bnpreg.models.terms.spline import free_knot_spline


class Smooth(ModelTerm):
    """The free-knot spline of one numeric column.

    `by` gives each level of a category its own, or multiplies it by a number. The options are
    `knots` and `degree`, and the priors `inclusion`, `slab` and `polynomial`.
    """

    prefix = "smooth"
    defaults = {"knots": 50, "degree": 2}
    priors = ("inclusion", "slab", "polynomial")

    def __init__(
        self, column: Any, *others: Any, by: Any = None, name: str | None = None, **options: Any
    ) -> None:
        super().__init__(column, *others, by=by, name=name, **options)
        if len(self.columns) > 1:
            raise ValueError(f"{self!r} takes one column. Give each a Smooth, or use a Surface.")

    def check(self, parts: Parts, others: Sequence[ModelTerm]) -> None:
        [column] = self.columns
        if (kind := parts.schema.covariate(column).kind) != "numeric":
            raise ValueError(
                f"{self!r} needs numbers, and {column!r} is {kind}. Use Linear({column!r})."
            )
        super().check(parts, others)

    def block(self, site: Site) -> TensorVariable:
        u, priors = site.parts.standardised(self.columns)[:, 0], site.priors(*self.priors)
        units = {"centre": site.centre, "scale": site.scale}
        return free_knot_spline(site.name, u, far_values="keep", **site.settings, **units, **priors)
