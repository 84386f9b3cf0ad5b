"""The outcome types, by the names that `outcome=` takes."""

from bnpreg.models.data.columns import listing
from bnpreg.models.families import binary, binomial, continuous, count, log_link, ordinal, survival
from bnpreg.models.families.outcome_type import OutcomeType

FAMILIES: dict[str, OutcomeType] = {
    family.name: family
    for family in (
        continuous.CONTINUOUS,
        binary.BINARY,
        ordinal.ORDINAL,
        count.COUNT,
        log_link.POISSON,
        log_link.NEGATIVE_BINOMIAL,
        binomial.BINOMIAL,
        survival.SURVIVAL,
    )
}


def family_of[F: OutcomeType](outcome: str, kind: type[F]) -> F:
    """The outcome type of this name, among those of a `kind`."""
    offered = {name: family for name, family in FAMILIES.items() if isinstance(family, kind)}
    if not isinstance(outcome, str) or outcome not in offered:
        raise ValueError(f"outcome={outcome!r} is unknown. Choose from {listing([*offered], 20)}.")
    return offered[outcome]
