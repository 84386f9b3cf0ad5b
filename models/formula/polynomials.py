"""What bare names become in `variance=`."""

from pytensor.tensor import TensorVariable

from bnpreg.models.formula.term import ModelTerm, Site
from bnpreg.models.terms.variance_function import ORDER, variance_function


class Polynomials(ModelTerm):
    """The sum of a centred polynomial in each column, which levels off outside the data."""

    prefix = ""
    defaults = {"orders": ORDER}
    priors = ("sd",)
    curve = False

    def __repr__(self) -> str:
        return f"the variance function of {', '.join(self._arguments())}"

    def block(self, site: Site) -> TensorVariable:
        x = site.parts.standardised(self.columns)
        return variance_function(site.name, x, **site.settings, **site.priors(*self.priors))
