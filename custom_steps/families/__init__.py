"""An updater for each kind of likelihood."""

from bnpreg.custom_steps.families import pymc
from bnpreg.custom_steps.families.intervals import LatentIntervals
from bnpreg.custom_steps.families.latent_normal import LatentNormal
from bnpreg.custom_steps.families.transformed import Transformed

# An observed variable goes to the first that has its distribution.
FAMILIES = (
    Transformed,
    LatentIntervals,
    LatentNormal,
    pymc.NormalUpdater,
    pymc.StudentTUpdater,
    pymc.LogisticUpdater,
    pymc.PoissonUpdater,
    pymc.NegativeBinomialUpdater,
)
