"""The term `GaussianProcess`."""

from pytensor.tensor import TensorVariable

from bnpreg.models.constants import resolve
from bnpreg.models.formula.pilot_fit import signal_to_noise
from bnpreg.models.formula.term import ModelTerm, Site
from bnpreg.models.terms.gaussian_process import Sizes, default_knots, gaussian_process


class GaussianProcess(ModelTerm):
    """`GaussianProcess(*columns, knots=None, by=None)`: any smooth function of the columns.

    It has a linear, an additive and a Matérn part, and learns how much each column and category
    matters in each. `by` gives each level of a category its own, or multiplies it by a number.
    The options are `knots` and `waves`, and the priors are those of `gaussian_process`.
    """

    prefix = "process"
    defaults = {"knots": None, "waves": None}
    priors = Sizes._fields

    def block(self, site: Site) -> TensorVariable:
        def knot_count() -> int:
            return default_knots(site.design, signal_to_noise(site.design, site.codes, site.rough))

        settings = self.settings({})  # A builder's `knots` are its index's.
        if settings["knots"] is None:
            settings["knots"] = int(resolve(f"{site.name}_knot_count", knot_count))
        return gaussian_process(
            site.name,
            site.parts.standardised(self.columns),
            centre=site.centre,
            scale=site.scale,
            labels=site.parts.labels(self.columns),
            far_values="keep",
            **settings,
            **site.priors(*self.priors),
        )
