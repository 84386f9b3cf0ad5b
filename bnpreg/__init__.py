"""Bayesian nonparametric regression on PyMC."""

from pathlib import Path as _Path

# A checkout without symlinks has text files in place of the two subpackages, which lie beside it.
if _Path(__file__).with_name("models").is_file():
    __path__.append(str(_Path(__file__).parents[1]))

from bnpreg.clusters import concentration_prior, dp_summary
from bnpreg.cross_validation import CrossValidation, cross_validate, cross_validate_knots
from bnpreg.custom_steps import (
    AdaptiveVonMisesFisher,
    BivariateSlice,
    DamienWalkerSlice,
    NewtonT,
    explain_steps,
    paper_steps,
)
from bnpreg.dependence import marginal_effects, partial_dependence, variable_importance
from bnpreg.diagnostics import ConvergenceWarning, diagnose
from bnpreg.leave_one_out import loo
from bnpreg.misfit import MisfitWarning
from bnpreg.models.builders import regression, single_index, surface
from bnpreg.models.distributions import InverseWishart, VonMisesFisher
from bnpreg.models.families.binomial import beta_binomial
from bnpreg.models.families.noise import dp_normal, normal, student
from bnpreg.models.families.recording import likelihood
from bnpreg.models.formula.gaussian_process import GaussianProcess
from bnpreg.models.formula.group import Group
from bnpreg.models.formula.index import Index
from bnpreg.models.formula.linear import Linear
from bnpreg.models.formula.smooth import Smooth
from bnpreg.models.formula.surface import Surface
from bnpreg.models.terms.effects import by_response, dp_effects, dp_mixture_effects, normal_effects
from bnpreg.models.terms.gaussian_process import gaussian_process
from bnpreg.models.terms.linear import linear
from bnpreg.models.terms.spline import free_knot_spline, index
from bnpreg.models.terms.thin_plate import thin_plate
from bnpreg.models.terms.variance_function import variance_function
from bnpreg.plots import (
    plot_adaptation,
    plot_additive_knots,
    plot_clusters,
    plot_error_variances,
    plot_group_effects,
    plot_knot_coefficients,
    plot_knot_count,
    plot_link,
    plot_link_knots,
    plot_log_likelihood,
    plot_lpds,
    plot_noise_density,
    plot_partial_dependence,
    plot_surface,
    plot_surface_knots,
    plot_survival,
    plot_variable_importance,
    plot_weights,
)
from bnpreg.prediction import lpds, predict
from bnpreg.prediction_summary import predict_summary
from bnpreg.report import summary
from bnpreg.storage import load, save

__all__ = [
    "AdaptiveVonMisesFisher",
    "BivariateSlice",
    "ConvergenceWarning",
    "CrossValidation",
    "DamienWalkerSlice",
    "GaussianProcess",
    "Group",
    "Index",
    "InverseWishart",
    "Linear",
    "MisfitWarning",
    "NewtonT",
    "Smooth",
    "Surface",
    "VonMisesFisher",
    "beta_binomial",
    "by_response",
    "concentration_prior",
    "cross_validate",
    "cross_validate_knots",
    "diagnose",
    "dp_effects",
    "dp_mixture_effects",
    "dp_normal",
    "dp_summary",
    "explain_steps",
    "free_knot_spline",
    "gaussian_process",
    "index",
    "likelihood",
    "linear",
    "load",
    "loo",
    "lpds",
    "marginal_effects",
    "normal",
    "normal_effects",
    "paper_steps",
    "partial_dependence",
    "plot_adaptation",
    "plot_additive_knots",
    "plot_clusters",
    "plot_error_variances",
    "plot_group_effects",
    "plot_knot_coefficients",
    "plot_knot_count",
    "plot_link",
    "plot_link_knots",
    "plot_log_likelihood",
    "plot_lpds",
    "plot_noise_density",
    "plot_partial_dependence",
    "plot_surface",
    "plot_surface_knots",
    "plot_survival",
    "plot_variable_importance",
    "plot_weights",
    "predict",
    "predict_summary",
    "regression",
    "save",
    "single_index",
    "student",
    "summary",
    "surface",
    "thin_plate",
    "variable_importance",
    "variance_function",
]
