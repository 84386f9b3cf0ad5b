"""PyMC step methods. Importing this package makes `pm.sample` assign them."""

from bnpreg.custom_steps.assignment import explain_steps, paper_steps
from bnpreg.custom_steps.paper.adaptive_vmf import AdaptiveVonMisesFisher
from bnpreg.custom_steps.paper.bivariate_slice import BivariateSlice
from bnpreg.custom_steps.paper.damien_walker import DamienWalkerSlice
from bnpreg.custom_steps.paper.newton_t import NewtonT

__all__ = [
    "AdaptiveVonMisesFisher",
    "BivariateSlice",
    "DamienWalkerSlice",
    "NewtonT",
    "explain_steps",
    "paper_steps",
]
