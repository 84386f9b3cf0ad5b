"""The builders: a table and column names in, a PyMC model out."""

from collections.abc import Callable, Collection, Mapping
from inspect import signature
from typing import Any

import numpy as np

import bnpreg.models.single_index
import bnpreg.models.surface  # noqa: F401
from bnpreg.models.data.table import read_table
from bnpreg.models.families.noise import NOISE_ATOMS
from bnpreg.models.limits import check_coefficients, check_count
from bnpreg.models.parameters import Parameter, encode_prior
from bnpreg.models.spec import Regression, Spec
from bnpreg.models.terms.effects import EFFECT_ATOMS

CHOICES = {
    "noise": ("dp", "dp_skew", "normal"),
    "effects": ("dp", "normal"),
    "cutpoints": ("learn", "fixed"),
}
SWITCHES = ("heteroscedastic", "free_knots", "select_knots", "authors_priors")


def _build(
    builder: str,
    own: dict[str, Any],
    data: Any,
    y: Any,
    x: Any,
    *,
    group: Any = None,
    outcome: str = "continuous",
    censored: tuple[float | None, float | None] | None = None,
    exposure: Any = None,
    cutpoints: str = "learn",
    noise: str | None = None,
    heteroscedastic: bool = False,
    effects: str = "dp",
    noise_atoms: int = NOISE_ATOMS,
    effect_atoms: int = EFFECT_ATOMS,
    priors: Mapping[str, Parameter] | None = None,
    missing: str = "error",
    far_values: str = "error",
) -> Regression:
    """The keywords are those of every builder, and `own` has this one's others."""
    schema, table = read_table(
        data, y, x, group=group, outcome=outcome, censored=censored, exposure=exposure,
        missing=missing, far_values=far_values,
    )  # fmt: skip
    if builder == "single_index" and len(schema.responses) > 1:
        raise ValueError("single_index takes one response. Fit each alone, or use surface.")
    if not schema.family.free_noise and (noise not in (None, "normal") or heteroscedastic):
        wrong = "heteroscedastic=True" if heteroscedastic else "DP noise"
        raise ValueError(
            f"outcome={outcome!r} fixes the variance, so {wrong} has no meaning. "
            "Leave noise and heteroscedastic at their defaults."
        )
    noise = noise or ("dp" if schema.free_noise and builder == "single_index" else "normal")
    options = own | {"cutpoints": cutpoints, "noise": noise, "heteroscedastic": heteroscedastic}
    options |= {"effects": effects, "noise_atoms": noise_atoms, "effect_atoms": effect_atoms}
    for name, value in options.items():
        if name in SWITCHES and value not in (True, False):
            raise ValueError(f"{name}={value!r} must be True or False.")
        if name in CHOICES and value not in CHOICES[name]:
            raise ValueError(f"{name}={value!r} is unknown; choose from {CHOICES[name]}.")
    if not isinstance(priors, Mapping | None):
        raise ValueError("priors must be a dict from a variable's name to a number or a .dist().")
    plain = {name: np.asarray(value).tolist() for name, value in options.items()}
    stored = {name: encode_prior(name, prior) for name, prior in (priors or {}).items()}
    return Spec(builder, schema, plain, stored).build(table)


def _with_shared_options[F: Callable[..., Regression]](builder: F) -> F:
    """Show the keywords of every builder in this one's signature, in place of `**options`."""
    own = signature(builder)
    shared = [p for p in signature(_build).parameters.values() if p.kind is p.KEYWORD_ONLY]
    parameters = [*list(own.parameters.values())[:-1], *shared]
    vars(builder)["__signature__"] = own.replace(parameters=parameters)
    return builder


@_with_shared_options
def single_index(
    data: Any,
    y: Any,
    x: Any,
    *,
    knots: int = 50,
    degree: int = 2,
    placement: str = "fixed",
    **options: Any,
) -> Regression:
    """The single-index model of column `y` on columns `x`, as a PyMC model.

    `posterior["omega"]` is the unit vector of weights on the standardised covariates. The link is
    a spline of `degree` 1 to 3 over `knots` candidates, whose `placement` is "fixed" or the
    paper's moving "percentiles". `group` names one or more columns with random `effects`, "dp" or
    "normal". `noise` is "dp" (the default), "dp_skew" or "normal". `outcome` is "continuous",
    "binary", "ordinal", "count", "poisson" or "negative_binomial". `priors` maps a variable's name
    to a number or a `.dist()`. `missing="drop"` drops incomplete rows, and `far_values="keep"`
    fits a value that would be refused as a code, such as 9999.
    """
    check_coefficients(check_count("knots", knots, 1), "The link", "Lower knots.")
    own = {"knots": knots, "degree": degree, "placement": placement}
    return _build("single_index", own, data, y, x, **options)


@_with_shared_options
def surface(
    data: Any,
    y: Any,
    x: Any,
    *,
    surface_knots: int | None = None,
    additive_knots: int | None = None,
    free_knots: bool = True,
    select_knots: bool = False,
    scales: Any = None,
    gram_prior: Collection[str] = (),
    authors_priors: bool = False,
    **options: Any,
) -> Regression:
    """The surface model of one or several columns `y` on columns `x`, as a PyMC model.

    `additive_knots` counts per numeric covariate; both counts default from the size of the data,
    and either may be 0. `select_knots` switches knots on and off. `scales` is the length of each
    numeric covariate in the thin-plate distance: "learn" (the default), "sd" (the default with
    `authors_priors`) or numbers in the data's units. The components in `gram_prior` have P = X'X.
    `noise` defaults to "normal". The other options are those of `single_index`.
    """
    own = {
        "surface_knots": surface_knots,
        "additive_knots": additive_knots,
        "free_knots": free_knots,
        "select_knots": select_knots,
        "scales": ("sd" if authors_priors else "learn") if scales is None else scales,
        "gram_prior": [gram_prior] if isinstance(gram_prior, str) else list(gram_prior),
        "authors_priors": authors_priors,
    }
    return _build("surface", own, data, y, x, **options)
