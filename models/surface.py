"""Li and Villani's surface model: Y = linear + thin-plate surface + additive + noise."""

from typing import Any

import numpy as np
import pymc as pm

from bnpreg.models.constants import evaluate, floats, resolve, shared
from bnpreg.models.distributions import InverseWishart
from bnpreg.models.families.noise import response_covariance
from bnpreg.models.limits import check_coefficients
from bnpreg.models.parameters import coordinate
from bnpreg.models.scaling import KnotAxes, knot_axes
from bnpreg.models.spec import GRAPHS, Parts
from bnpreg.models.terms.knot_centres import additive_centres, kmeans
from bnpreg.models.terms.thin_plate import design, in_sds, knot_counts, thin_plate

AUTHORS_DF = 10
PRIORS = (
    *("linear_shrinkage", "surface_shrinkage", "additive_shrinkage"),
    *("lengths", "inclusion", "knot_covariance", "prior_mean"),
)


def _graph(parts: Parts) -> None:
    options, schema = parts.options, parts.schema
    linear = (1 + len(schema.features)) * len(schema.responses)
    check_coefficients(linear, "The linear part", "Use fewer covariates, levels or responses.")
    smooth = np.flatnonzero(schema.numeric)
    centre, sd = np.array(schema.centre)[smooth], np.array(schema.scale)[smooth]
    keywords = {name: options[name] for name in ("surface_knots", "additive_knots", "gram_prior")}
    keywords["inclusion"] = 0.5 if options["select_knots"] else None
    if options["authors_priors"]:
        keywords |= _authors_priors(parts, smooth)
    keywords |= parts.priors("mean", *PRIORS)

    # Sigma scales the coefficients' prior too, wherever the noise has a Sigma of its own.
    variance, several = keywords.pop("variance", None), parts.y.ndim == 2
    if several or (schema.free_noise and options["noise"] == "normal"):
        given = parts.priors("y", "variance").get("variance", variance)
        dims = "response", coordinate("other_response", list(map(str, schema.responses)))
        mixed = options["noise"] != "normal"
        variance = response_covariance("y", given, parts.scale, dims, mixed=mixed)
    else:
        variance = None

    scales = options["scales"]
    mean = thin_plate(
        "mean",
        parts.x,
        variance=variance,
        free_knots=options["free_knots"],
        scales=scales if isinstance(scales, str) else in_sds(scales, sd),
        smooth=list(smooth),
        centre=parts.centre if several else float(parts.centre),
        scale=None if several else float(parts.scale),
        labels=list(map(str, schema.features)),
        dims="response",
        far_values="keep",
        **keywords,
    )
    _locations(centre, sd, knot_axes("mean", parts.design[:, smooth]))
    parts.observe(mean, varies_with=parts.x, variance=variance)


def _locations(centre: np.ndarray, sd: np.ndarray, axes: KnotAxes) -> None:
    """The free knots in the covariates' own units."""
    model = pm.modelcontext(None)
    for part, order in (("surface", (0, 1)), ("additive", (1, 0))):
        if (name := f"mean_{part}_knots") in model.named_vars:
            locations = shared(centre) + shared(sd) * axes.standardised(
                model[name].transpose(order)
            )
            dims = model.named_vars_to_dims[name]
            pm.Deterministic(f"{part}_locations", locations.transpose(order), dims=dims)


def _authors_priors(parts: Parts, smooth: np.ndarray) -> dict[str, Any]:
    """The priors of the examples that come with the authors' program."""
    z, options = parts.design, parts.options
    bent, rows = (
        knot_axes("mean", z[:, smooth]).place(z[:, smooth], np),
        resolve("rows", lambda: len(z)),
    )
    extent = len(z), len(smooth), parts.scale.size
    given = options["surface_knots"], options["additive_knots"]
    counts = knot_counts("mean", extent, z.shape[1], *given)

    def residual_covariance() -> np.ndarray:
        knots = floats(kmeans(bent, counts[0])), floats(additive_centres(bent, counts[1]))
        X = evaluate(design(floats(z), floats(bent), *knots, np.ones(len(smooth))))
        residual = parts.rough - X @ np.linalg.lstsq(X, parts.rough)[0]
        least = 1e-6 * parts.scale**2
        return np.cov(residual.T) + (np.diag(least) if least.ndim else least)

    scatter = shared(AUTHORS_DF * resolve("least_squares_covariance", residual_covariance))
    median = rows / 2 / np.sqrt(2)  # of a log-normal with mean and sd rows / 2
    shrinkage = pm.LogNormal.dist(shared(np.log(median)), np.sqrt(np.log(2)))
    ridge = 1e-6 * np.eye(len(smooth))
    return {
        "variance": InverseWishart.dist(max(AUTHORS_DF, parts.scale.size + 2), scatter)
        if scatter.ndim
        else pm.InverseGamma.dist(AUTHORS_DF / 2, scatter / 2),
        "gram_prior": options["gram_prior"] or ["linear"],
        "linear_shrinkage": float(median),
        "surface_shrinkage": shrinkage,
        "additive_shrinkage": shrinkage,
        "knot_covariance": resolve(
            "knot_covariance", lambda: np.linalg.inv(bent.T @ bent / rows + ridge)
        ),
    }


GRAPHS["surface"] = _graph
