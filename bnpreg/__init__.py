"""Bayesian nonparametric regression on PyMC."""

from bnpreg.cross_validation import CrossValidation, cross_validate, cross_validate_knots
from bnpreg.custom_steps import (
    AdaptiveVonMisesFisher,
    BivariateSlice,
    DamienWalkerSlice,
    NewtonT,
    explain_steps,
    paper_steps,
)
from bnpreg.diagnostics import ConvergenceWarning, diagnose
from bnpreg.leave_one_out import loo
from bnpreg.models.distributions import InverseWishart, VonMisesFisher
from bnpreg.models.effects import by_response, dp_effects, normal_effects
from bnpreg.models.noise import dp_normal, normal
from bnpreg.models.single_index import single_index
from bnpreg.models.spline import free_knot_spline, index
from bnpreg.models.surface import surface
from bnpreg.models.thin_plate import thin_plate
from bnpreg.models.variance_function import variance_function
from bnpreg.prediction import lpds, predict
from bnpreg.prediction_summary import predict_summary
from bnpreg.storage import load, save

__all__ = [
    "AdaptiveVonMisesFisher",
    "BivariateSlice",
    "ConvergenceWarning",
    "CrossValidation",
    "DamienWalkerSlice",
    "InverseWishart",
    "NewtonT",
    "VonMisesFisher",
    "by_response",
    "cross_validate",
    "cross_validate_knots",
    "diagnose",
    "dp_effects",
    "dp_normal",
    "explain_steps",
    "free_knot_spline",
    "index",
    "load",
    "loo",
    "lpds",
    "normal",
    "normal_effects",
    "paper_steps",
    "predict",
    "predict_summary",
    "save",
    "single_index",
    "surface",
    "thin_plate",
    "variance_function",
]
