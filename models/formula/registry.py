"""The types of term, by the names under which they are saved."""

from bnpreg.models.formula import (
    gaussian_process,
    group,
    index,
    linear,
    polynomials,
    smooth,
    surface,
)
from bnpreg.models.formula.term import ModelTerm

TERMS: dict[str, type[ModelTerm]] = {
    kind.__name__: kind
    for kind in (
        linear.Linear,
        smooth.Smooth,
        index.Index,
        surface.Surface,
        gaussian_process.GaussianProcess,
        group.Group,
        polynomials.Polynomials,
    )
}
# What bare names become under each builder.
BARE: dict[str, type[ModelTerm]] = {
    "single_index": index.Index,
    "surface": surface.Surface,
    "regression": gaussian_process.GaussianProcess,
}
