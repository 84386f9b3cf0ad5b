"""The term `Surface`, which is Li and Villani's mean: linear + thin-plate surface + additive."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bnpreg.models.constants import evaluate, floats, is_resolved, recorded, resolve, shared
from bnpreg.models.data.schema import Schema
from bnpreg.models.distributions import InverseWishart
from bnpreg.models.formula.term import ModelTerm, Site
from bnpreg.models.scaling import KnotAxes, knot_axes
from bnpreg.models.terms.coefficients import SHRINKAGE_SD
from bnpreg.models.terms.knot_centres import additive_centres, kmeans
from bnpreg.models.terms.thin_plate import design, in_sds, knot_counts, thin_plate

AUTHORS_DF = 10


class Surface(ModelTerm):
    """`Surface(*columns, by=None)`: a free-knot thin-plate surface, with linear and additive parts.

    `by` gives each level of a category its own, or multiplies it by a number. The options are
    those that the builder `surface` has of its own, and the priors those of `thin_plate`.
    """

    prefix = "mean"
    defaults = {
        "surface_knots": None,
        "additive_knots": None,
        "free_knots": True,
        "select_knots": False,
        "scales": None,
        "gram_prior": (),
        "authors_priors": False,
    }
    priors = (
        *("linear_shrinkage", "surface_shrinkage", "additive_shrinkage"),
        *("lengths", "inclusion", "knot_covariance", "prior_mean"),
    )
    joint = True

    def without(self, columns: Collection[str], schema: Schema, options: Mapping) -> Self:
        term, scales = super().without(columns, schema, options), self.settings(options)["scales"]
        numeric = [name for name in self.columns if schema.covariate(name).kind == "numeric"]
        own: dict[str, Any] = {}
        if isinstance(scales, list):
            own["scales"] = [s for c, s in zip(numeric, scales, strict=True) if c not in columns]
        if set(numeric) <= set(columns):
            own |= {"surface_knots": 0, "additive_knots": 0}
        return term.changed(options=self.options | own)

    def block(self, site: Site) -> TensorVariable:
        parts, schema, keywords = site.parts, site.parts.schema, site.settings
        features, several = schema.positions(self.columns), np.ndim(site.scale) == 1
        smooth = np.flatnonzero(np.take(schema.numeric, features))
        centre, sd = np.array([schema.centre, schema.scale])[:, features][:, smooth]

        authors, scales = keywords.pop("authors_priors"), keywords["scales"]
        scales = ("sd" if authors else "learn") if scales is None else scales
        keywords["scales"] = scales if isinstance(scales, str) else in_sds(scales, sd)
        keywords["inclusion"] = 0.5 if keywords.pop("select_knots") else None
        if isinstance(keywords["gram_prior"], str):
            keywords["gram_prior"] = [keywords["gram_prior"]]
        if authors:
            keywords |= _authors_priors(site, smooth, keywords)
        else:
            keywords |= _shrunk_slopes(site, keywords["gram_prior"])
        keywords |= site.priors(*self.priors)

        # Sigma scales the coefficients' prior too, wherever the noise has a Sigma of its own.
        prior, normal = keywords.pop("variance", None), parts.options["noise"] == "normal"
        scaled = site.leads and (several or (schema.free_noise and normal))
        mean = thin_plate(
            site.name,
            parts.standardised(self.columns),
            variance=parts.covariance(prior) if scaled else None,
            smooth=list(smooth),
            centre=site.centre,
            scale=None if several else site.scale,
            labels=parts.labels(self.columns),
            dims="response" if site.leads else None,
            far_values="keep",
            **keywords,
        )
        own_centre, own_sd = recorded(f"{site.name}_scaling")[:, smooth]
        _locations(site, centre + sd * own_centre, sd * own_sd)
        return mean


def _locations(site: Site, centre: np.ndarray, sd: np.ndarray) -> None:
    """The free knots in the covariates' own units."""
    model, axes = pm.modelcontext(None), KnotAxes(*recorded(f"{site.name}_axes"))
    for part, order in (("surface", (0, 1)), ("additive", (1, 0))):
        if (name := f"{site.name}_{part}_knots") in model.named_vars:
            knots = shared(centre) + shared(sd) * axes.standardised(model[name].transpose(order))
            dims = model.named_vars_to_dims[name]
            pm.Deterministic(site.short(f"{part}_locations"), knots.transpose(order), dims=dims)


def _shrunk_slopes(site: Site, gram_prior: Collection[str]) -> dict[str, Any]:
    """Where the outcome needs narrow priors, the linear part shrinks as the knots' parts do."""
    narrow = site.parts.schema.family.contrast_sd < np.inf and "linear" not in gram_prior
    rebuilt = is_resolved(f"{site.name}_scaling")  # A saved fit that has no record had free slopes.
    if narrow and resolve(f"{site.name}_shrinks_slopes", lambda: not rebuilt):
        return {"linear_shrinkage": pm.LogNormal.dist(0, SHRINKAGE_SD)}
    return {}


def _authors_priors(site: Site, smooth: np.ndarray, options: Mapping[str, Any]) -> dict[str, Any]:
    """The priors of the examples that come with the authors' program."""
    z, scale = site.design, np.asarray(site.scale)
    z = (z - z.mean(0)) / z.std(0)
    bent = knot_axes(site.name, z[:, smooth]).place(z[:, smooth], np)
    rows, extent = resolve(site.short("rows"), lambda: len(z)), (len(z), len(smooth), scale.size)
    given = options["surface_knots"], options["additive_knots"]
    counts = knot_counts(site.name, extent, z.shape[1], *given)

    def residual_covariance() -> np.ndarray:
        knots = floats(kmeans(bent, counts[0])), floats(additive_centres(bent, counts[1]))
        X = evaluate(design(floats(z), floats(bent), *knots, np.ones(len(smooth))))
        residual = site.rough - X @ np.linalg.lstsq(X, site.rough)[0]
        least = 1e-6 * scale**2
        return np.cov(residual.T) + (np.diag(least) if least.ndim else least)

    least_squares = resolve(site.short("least_squares_covariance"), residual_covariance)
    scatter = shared(AUTHORS_DF * least_squares)
    median = rows / 2 / np.sqrt(2)  # of a log-normal with mean and sd rows / 2
    shrinkage = pm.LogNormal.dist(shared(np.log(median)), np.sqrt(np.log(2)))
    ridge = 1e-6 * np.eye(len(smooth))
    return {
        "variance": InverseWishart.dist(max(AUTHORS_DF, scale.size + 2), scatter)
        if scatter.ndim
        else pm.InverseGamma.dist(AUTHORS_DF / 2, scatter / 2),
        "gram_prior": options["gram_prior"] or ["linear"],
        "linear_shrinkage": float(median),
        "surface_shrinkage": shrinkage,
        "additive_shrinkage": shrinkage,
        "knot_covariance": resolve(
            site.short("knot_covariance"), lambda: np.linalg.inv(bent.T @ bent / rows + ridge)
        ),
    }
