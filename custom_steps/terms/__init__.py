"""An updater for each kind of term."""

from bnpreg.custom_steps.terms.dp_effects import DPEffectsUpdater
from bnpreg.custom_steps.terms.gaussian_process import ProcessUpdater
from bnpreg.custom_steps.terms.linear import LinearUpdater, Offset
from bnpreg.custom_steps.terms.mixed import EffectsUpdater
from bnpreg.custom_steps.terms.spline import SplineUpdater
from bnpreg.custom_steps.terms.surface_moves import SurfaceUpdater
from bnpreg.custom_steps.terms.variance_function import VarianceFunctionUpdater

# In the order of a sweep. A summand goes to the first that matches it.
TERMS = (
    SurfaceUpdater,
    ProcessUpdater,
    SplineUpdater,
    VarianceFunctionUpdater,
    DPEffectsUpdater,
    EffectsUpdater,
    LinearUpdater,
    Offset,
)
