"""Bayesian nonparametric regression on PyMC."""

from bnpreg.custom_steps import (
    AdaptiveVonMisesFisher,
    BivariateSlice,
    DamienWalkerSlice,
    NewtonT,
    explain_steps,
    paper_steps,
)
from bnpreg.diagnostics import ConvergenceWarning, diagnose
from bnpreg.models.distributions import InverseWishart, VonMisesFisher
from bnpreg.models.effects import by_response, dp_effects, normal_effects
from bnpreg.models.noise import dp_normal, normal
from bnpreg.models.single_index import single_index
from bnpreg.models.spline import free_knot_spline, index
from bnpreg.models.surface import surface
from bnpreg.models.thin_plate import thin_plate
from bnpreg.models.variance_function import variance_function
from bnpreg.prediction import lpds, predict

__all__ = [
    "AdaptiveVonMisesFisher",
    "BivariateSlice",
    "ConvergenceWarning",
    "DamienWalkerSlice",
    "InverseWishart",
    "NewtonT",
    "VonMisesFisher",
    "by_response",
    "diagnose",
    "dp_effects",
    "dp_normal",
    "explain_steps",
    "free_knot_spline",
    "index",
    "lpds",
    "normal",
    "normal_effects",
    "paper_steps",
    "predict",
    "single_index",
    "surface",
    "thin_plate",
    "variance_function",
]
