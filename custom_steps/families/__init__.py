"""An updater for each kind of likelihood."""

from bnpreg.custom_steps.families import pymc
from bnpreg.custom_steps.families.intervals import LatentIntervals
from bnpreg.custom_steps.families.latent_normal import LatentNormal

# An observed variable goes to the first that has its distribution.
FAMILIES = (
    LatentIntervals,
    LatentNormal,
    pymc.NormalUpdater,
    pymc.StudentTUpdater,
    pymc.LogisticUpdater,
    pymc.PoissonUpdater,
    pymc.NegativeBinomialUpdater,
)
