"""The term `Linear`."""

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bnpreg.models.formula.term import ModelTerm, Site
from bnpreg.models.terms.linear import linear


class Linear(ModelTerm):
    """`Linear(*columns, by=None)`: a coefficient for each column, in the data's units.

    A category has one for each level but the first. `by` gives each level of a category its own
    coefficients, or multiplies the columns by a number. All of a predictor's `Linear` terms share
    one block, but for those with a `name` or with a prior in `coefficients`.
    """

    prefix = "linear"
    priors = ("coefficients",)
    curve = False
    reports_slopes = True
    most_levels = 100
    fewest_rows = 2

    @property
    def pooled(self) -> bool:
        return self.name is None and not self.options

    def block(self, site: Site) -> TensorVariable:
        parts, terms = site.parts, site.terms
        return linear(
            site.name,
            pt.concatenate([parts.products(term.columns, term.by) for term in terms], 1),
            labels=[label for term in terms for label in parts.labels(term.columns, term.by)],
            scale=site.scale,
            contrast_sd=parts.schema.family.contrast_sd,
            far_values="keep",
            **site.priors(*self.priors),
        )
