"""The builders: a table and its terms in, a PyMC model out."""

from collections.abc import Callable, Collection, Mapping
from functools import wraps
from inspect import signature
from typing import Any

from bnpreg.models.data.frames import Frame
from bnpreg.models.data.roles import named_roles
from bnpreg.models.data.table import read_table
from bnpreg.models.data.weights import written_out
from bnpreg.models.families.noise import NOISE_ATOMS
from bnpreg.models.formula.arguments import every, groupings, read_formula, with_identified_means
from bnpreg.models.formula.defaults import AUTO, Noise, with_defaults
from bnpreg.models.formula.registry import BARE
from bnpreg.models.formula.suitability import refuse_unsuited
from bnpreg.models.options import plain_options
from bnpreg.models.parameters import Parameter, encode_prior
from bnpreg.models.spec import Regression, Spec


def _build(
    builder: str,
    own: dict[str, Any],
    data: Any,
    y: Any,
    x: Any,
    *,
    group: Any = None,
    variance: Any = None,
    outcome: str = "continuous",
    censored: tuple[float | str | None, float | str | None] | None = None,
    interval: tuple[str, str] | None = None,
    event: Any = None,
    entry: Any = None,
    horizon: float | None = None,
    exposure: Any = None,
    trials: Any = None,
    zeros: Any = False,
    weights: Any = None,
    sampling_weights: Any = None,
    cutpoints: str = "learn",
    transform: str | None = AUTO,
    noise: str | None = None,
    heteroscedastic: bool | None = None,
    effects: str | None = None,
    noise_atoms: int = NOISE_ATOMS,
    effect_atoms: int | None = None,
    priors: Mapping[str, Parameter] | None = None,
    missing: str = "error",
    far_values: str = "error",
) -> Regression:
    """The keywords are those of every builder, and `own` has this one's others."""
    frame = Frame(data)
    formula = read_formula(frame, BARE[builder], x, group, variance, zeros)
    roles, limits = named_roles(
        frame, censored, interval, event=event, entry=entry, trials=trials, weights=weights,
        sampling_weights=sampling_weights,
    )  # fmt: skip
    if interval and (y is None or y in (roles["lower"], roles["upper"])):
        y = f"[{roles['lower']}, {roles['upper']}]"
    covariates = dict.fromkeys(name for term in every(formula) for name in term.covariates)
    schema, table = read_table(
        frame.data, y, list(covariates), groupings=groupings(formula), outcome=outcome,
        censored=limits, exposure=exposure, missing=missing, far_values=far_values, recorded=roles,
    )  # fmt: skip
    if schema.imputed and "weights" in roles:
        table = written_out(schema, table, "Each copy of a row has its own missing cells")
    fitted = table[table[schema.responses[0]].notna()] if missing == "impute" else table
    refuse_unsuited(formula, schema, fitted, horizon)
    if builder == "single_index" and len(schema.responses) > 1:
        raise ValueError("single_index takes one response. Fit each alone, or use surface.")
    given = {"heteroscedastic=True": heteroscedastic, "variance=": formula["log_variance"]}
    if all(given.values()):
        raise ValueError("heteroscedastic=True is short for a default variance=. Give one of them.")
    given["Student noise" if noise == "student" else "DP noise"] = noise not in (None, "normal")
    if not schema.family.free_noise and (wrong := [name for name in given if given[name]]):
        raise ValueError(
            f"outcome={outcome!r} fixes the variance, so {wrong[0]} has no meaning. "
            "Leave noise, variance and heteroscedastic at their defaults."
        )
    if not isinstance(priors, Mapping | None):
        raise ValueError("priors must be a dict from a variable's name to a number or a .dist().")
    plain_options({"noise": noise or "normal", "heteroscedastic": heteroscedastic or False})
    asked = Noise(transform, noise, heteroscedastic, cutpoints)
    taken, formula = with_defaults(
        asked, builder, formula, schema, schema.filled(fitted), priors or {}
    )
    options = own | taken | ({} if horizon is None else {"horizon": horizon})
    if effects is None:
        effects, formula = (
            "dp_mixture",
            {key: with_identified_means(t) for key, t in formula.items()},
        )
    options |= {"effects": effects, "noise_atoms": noise_atoms, "effect_atoms": effect_atoms}
    stored = {name: encode_prior(name, prior) for name, prior in (priors or {}).items()}
    return Spec(builder, schema, plain_options(options), stored).with_terms(formula).build(table)


def _with_shared_options[**P](builder: Callable[P, Regression]) -> Callable[P, Regression]:
    """Put the keywords of every builder in this one's signature, in place of `**options`."""
    own = signature(builder)
    shared = [p for p in signature(_build).parameters.values() if p.kind is p.KEYWORD_ONLY]
    whole = own.replace(parameters=[*list(own.parameters.values())[:-1], *shared])

    @wraps(builder)
    def checked(*args: P.args, **kwargs: P.kwargs) -> Regression:
        if unknown := sorted(kwargs.keys() - whole.parameters):
            raise TypeError(
                f"{builder.__name__} has no option {unknown[0]!r}; it takes "
                f"{', '.join(list(whole.parameters)[3:])}. Give a term's options to the term."
            )
        return builder(*args, **kwargs)

    vars(checked)["__signature__"] = whole
    return checked


@_with_shared_options
def regression(data: Any, y: Any, x: Any, **options: Any) -> Regression:
    """The regression of one or several columns `y` on `x`, as a PyMC model.

    `x` lists column names, terms such as `Linear`, `Smooth` and `Group`, or both. Bare names form
    one `GaussianProcess`. With one and no `Linear`, a continuous outcome by default also gets a
    learned transform, Student noise and a variance function; otherwise the noise is normal.

    `transform` is None, "log", "logit" or "learn". `noise` is "normal", "student", "dp" or
    "dp_skew". `variance` lists the terms of the log variance, and `heteroscedastic=True` is short
    for a default list. `group` is short for a `Group` of each column that it names, and `effects`
    is their default distribution: "dp_mixture", "dp" or "normal". `outcome` is "continuous",
    "binary", "ordinal", "count", "poisson", "negative_binomial", "binomial" or "survival". `priors`
    maps a variable's name to a number or a `.dist()`. `missing` is "error", "drop" or "impute", and
    `far_values="keep"` fits a value that would be refused as a code, such as 9999.

    These name columns: a survival time's `event` and `entry`, a binomial's `trials`, either limit
    in `censored`, both ends of `interval`, `exposure`, `weights` and `sampling_weights`. `horizon`
    ends a survival time's restricted mean. `zeros` lists the terms for the log odds of an extra
    zero, and True takes the mean's.
    """
    return _build("regression", {}, data, y, x, **options)


@_with_shared_options
def single_index(
    data: Any,
    y: Any,
    x: Any,
    *,
    select: bool = False,
    knots: int = 50,
    degree: int = 2,
    placement: str = "fixed",
    **options: Any,
) -> Regression:
    """The single-index model of column `y`, as a PyMC model: bare names in `x` form one `Index`.

    `posterior["omega"]` is the unit vector of weights on the standardised covariates. The link is
    a spline of `degree` 1 to 3 over `knots` candidates, whose `placement` is "fixed" or the
    paper's moving "percentiles". `select` gives each column a probability of being in the index.
    The default noise is "dp" where a pilot fit's residuals are
    symmetric; elsewhere it is one that keeps the mean, and `summary` names it. The rest is as for
    `regression`.
    """
    own = {"knots": knots, "degree": degree, "placement": placement, "select": select}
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
    """The surface model of one or several columns `y`: bare names in `x` form one `Surface`.

    `additive_knots` counts per numeric covariate; both counts default from the size of the data,
    and either may be 0. `select_knots` switches knots on and off. `scales` is the length of each
    numeric covariate in the thin-plate distance: "learn" (the default), "sd" (the default with
    `authors_priors`) or numbers in the data's units. The components in `gram_prior` have P = X'X.
    The rest is as for `regression`.
    """
    own = {
        "surface_knots": surface_knots,
        "additive_knots": additive_knots,
        "free_knots": free_knots,
        "select_knots": select_knots,
        "scales": scales,
        "gram_prior": gram_prior,
        "authors_priors": authors_priors,
    }
    return _build("surface", own, data, y, x, **options)
