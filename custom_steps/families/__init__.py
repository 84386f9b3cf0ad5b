"""An updater for each kind of likelihood."""

from bnpreg.custom_steps.families import pymc
from bnpreg.custom_steps.families.intervals import LatentIntervals
from bnpreg.custom_steps.families.latent_normal import LatentNormal
from bnpreg.custom_steps.families.marginal import Marginal
from bnpreg.custom_steps.families.transformed import Transformed

# An observed variable goes to the first that matches it.
FAMILIES = (
    Transformed,
    LatentIntervals,
    LatentNormal,
    Marginal,
    pymc.NormalUpdater,
    pymc.StudentTUpdater,
    pymc.LogisticUpdater,
    pymc.PoissonUpdater,
    pymc.NegativeBinomialUpdater,
    pymc.BetaBinomialUpdater,
)
