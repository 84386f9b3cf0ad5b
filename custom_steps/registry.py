"""The one place where the engine meets the terms and the families."""

from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.family import FamilyUpdater
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.families import FAMILIES
from bnpreg.custom_steps.terms import TERMS
from bnpreg.models.families.layers import layers_of
from bnpreg.models.families.links import likelihoods


def family_of(values: Values, rv: Variable) -> FamilyUpdater:
    """The updater of an observed variable and its terms, which owns all that it can."""
    return next(kind for kind in FAMILIES if kind.match(values, layers_of(rv)))(values, rv, TERMS)


def families(values: Values) -> list[FamilyUpdater]:
    return [family_of(values, rv) for rv in likelihoods(values.model)]
