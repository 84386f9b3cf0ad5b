"""Tables that describe a fit."""

from bnpreg.clusters import concentration_prior, dp_summary
from bnpreg.dependence import marginal_effects, partial_dependence, variable_importance

__all__ = [
    "concentration_prior",
    "dp_summary",
    "marginal_effects",
    "partial_dependence",
    "variable_importance",
]
