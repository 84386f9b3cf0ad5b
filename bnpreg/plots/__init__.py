"""Matplotlib figures. Each draws on `ax` or `axes` if given, and returns what it drew on."""

from bnpreg.plots.covariates import plot_partial_dependence, plot_variable_importance, plot_weights
from bnpreg.plots.groups import plot_clusters, plot_group_effects
from bnpreg.plots.link import plot_knot_coefficients, plot_knot_count, plot_link, plot_link_knots
from bnpreg.plots.noise import plot_error_variances, plot_noise_density
from bnpreg.plots.scores import plot_lpds
from bnpreg.plots.surface import plot_additive_knots, plot_surface, plot_surface_knots
from bnpreg.plots.survival import plot_survival
from bnpreg.plots.traces import plot_adaptation, plot_log_likelihood

__all__ = [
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
]
