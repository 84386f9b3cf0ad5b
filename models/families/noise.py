"""Likelihood blocks: normal or DP noise around a mean, for any latent-normal outcome."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from bnpreg.models.blocks import block
from bnpreg.models.bounds import Bounded, unbounded
from bnpreg.models.constants import (
    adopt_units,
    as_data,
    evaluate,
    floats,
    is_random,
    resolve,
    shared,
)
from bnpreg.models.data.censoring import at_limits, censoring_limits
from bnpreg.models.data.far_values import refuse_far_values
from bnpreg.models.dirichlet import mixture_variance, stick_breaking
from bnpreg.models.distributions import InverseWishart, WalledLogNormal
from bnpreg.models.families.outcome_type import LatentOutcome, Recorded
from bnpreg.models.families.outcomes import Latent
from bnpreg.models.families.recording import is_by_row, record_of, register
from bnpreg.models.families.registry import family_of
from bnpreg.models.families.student import LEAST_DF, STICKS, StudentAtoms
from bnpreg.models.families.transforms import exact_values, transform_of
from bnpreg.models.graph import made_by
from bnpreg.models.parameters import (
    Parameter,
    check_covariance,
    coordinate,
    derived,
    fixed,
    ours,
    parameter,
)
from bnpreg.models.terms.effects import Columns

NOISE_ATOMS = 20
LARGEST_TIE = 0.3
SKEW_SD = 0.5
LEAST_VARIANCE = 1e-9  # over the outcome's; far below it, factorisations fail
RELATIVE_FLOOR = 1e-6  # without which collinear responses would make a scaled covariance singular
SPIKE = 0.1, 4  # a share of the rows, which is this many times that of any other value


def tie_floor(label: str, y: np.ndarray, varying: bool) -> float:
    """The least variance of an atom: about the width that the commonest value stands for.

    Without it an atom shrinks onto tied outcomes, where the likelihood has no bound. A
    `varying` log variance multiplies the floor, and so can follow a spike of ties below it.
    """
    values, counts = np.unique(y, return_counts=True)
    if not len(values):
        return 0.0
    share = (counts.max() - 1) / len(y)
    spike = share > SPIKE[0] and (counts >= counts.max() / SPIKE[1]).sum() == 1
    if (share > LARGEST_TIE or (varying and spike)) and counts.max() > 3:
        raise ValueError(
            f"{counts.max()} of the {len(y)} values of {label} are tied at "
            f"{values[counts.argmax()]:g}, and DP noise would shrink a variance to zero on them. "
            "Declare a floor or ceiling with censored=(lower, upper), choose outcome='binary', "
            "'ordinal' or 'count', or use normal noise."
        )
    spread = min(y.std(), np.subtract(*np.quantile(y, [0.75, 0.25])) / 1.349)
    return float(max(share, 1e-6) * spread) ** 2


class Observation:
    """An outcome's data, its kind and its units."""

    def __init__(
        self,
        name: str,
        observed: Any,
        outcome: str = "continuous",
        censored: tuple[float | None, float | None] | None = None,
        classes: int | None = None,
        cutpoints: str = "learn",
        gaps: Parameter = None,
        transform: str | None = None,
        warp: Parameter = None,
        landmarks: Any = None,
        dims: Any = None,
        far_values: str = "error",
        zeros: Any = None,
        weights: Any = None,
        **by_row: Any,
    ) -> None:
        family = family_of(outcome, LatentOutcome)
        if absent := [role for role in family.needs if by_row.get(role) is None]:
            raise ValueError(f"{name}: outcome={outcome!r} needs {absent[0]}=, with a value a row.")
        if family.transform and transform not in (None, family.transform):
            raise ValueError(f"outcome={outcome!r} has the transform {family.transform!r} alone.")
        if zeros is not None and (censored or family.labelled):
            raise ValueError(f"{name}: zeros takes a count, or an amount that is not censored.")
        if is_by_row(censored):
            by_row["censored"], censored = censored, None
        transform = transform or family.transform
        if cutpoints not in ("learn", "fixed"):
            raise ValueError(f"cutpoints={cutpoints!r} is unknown; choose 'learn' or 'fixed'.")
        self.name, self.dims, self.discrete = name, dims, family.discrete
        y = evaluate(observed) if isinstance(observed, Variable) else np.asarray(observed, float)
        if self.discrete and np.any((y < 0) | (y % 1 > 0)):
            raise ValueError(f"{name} has negative or fractional values; code it 0, 1, 2, ...")
        if limits := censoring_limits(censored) if censored else None:
            y = at_limits(y, limits)
            observed = observed if isinstance(observed, Variable) else y
        self.data = as_data(f"{name}_observed", observed, (1, 2), int if self.discrete else float)
        self._layers = record_of(name, self.data, **by_row), zeros, weights
        if self._layers[0] and censored:
            raise ValueError(f"{name}: censored, interval and event each censor it. Give one.")
        if self._layers[0]:  # A heap at a row's limit is no spike of the outcome's own.
            landmarks = [y.min(), y.max()]
        if zeros is not None and not self.discrete and y.ndim == 1:
            y = y[y != 0]
        refuse_far_values(name, y, far_values, outcome=True)
        if (censored or y.ndim == 2) and (self.discrete or (censored and y.ndim == 2)):
            raise ValueError(
                f"{name}: only a continuous outcome can be censored or have several responses, "
                "and not both. Fit one response at a time."
            )
        record = Recorded(name, y, self.data, limits, classes, cutpoints, gaps, landmarks)
        family = family.narrowed(record)
        if transform is None:
            self.kind, self.limits = family.limits(record)
            rough = family.rough(y, cutpoints)
        else:
            h = transform_of(transform, name, y, self.discrete, limits)
            (self.kind, self.limits), rough = h.limits(record, warp), h.rough(y)
        self.exact, self.binary = exact_values(y, limits, transform), not family.free_noise
        self.centre, self.scale = resolve(f"{name}_units", lambda: (rough.mean(0), rough.std(0)))
        if not np.all(self.scale > 1e-14 * np.abs(self.centre)):
            raise ValueError(f"{name} is constant, so there is nothing to fit.")

    def covariance(self, given: Parameter, mixed: bool = False) -> TensorVariable:
        """The noise variance or covariance or, if a DP's atoms are `mixed` in, what they scale."""
        if self.exact.ndim == 2:
            return response_covariance(self.name, given, self.scale, mixed=mixed)
        mode, key = shared(2 * np.log(self.scale / 2)), f"{self.name}_variance"
        name = f"{self.name}_scale" if mixed else key
        wall = (
            2 * LEAST_VARIANCE * len(self.exact)
        )  # at which an exact fit's variance comes to rest
        return parameter(name, given, lambda: WalledLogNormal.dist(mode, 2.5, wall), key=key)

    def register(
        self, mean: Any, log_variance: Any, variance: Any, *mixture: Any
    ) -> TensorVariable:
        if self.binary and log_variance is not None:
            raise ValueError(
                f"{self.name} is binary, so its variance is 1 and cannot be heteroscedastic."
            )
        mean = floats(mean)
        for term in ancestors([mean]):
            if term.owner and isinstance(term.owner.op, Columns):
                for column in zip(term.owner.inputs, self.centre, self.scale, strict=True):
                    adopt_units(*column)
        adopt_units(mean, self.centre, self.scale)
        if mean.ndim > self.data.ndim:
            raise ValueError(f"The mean of {self.name} has more dimensions than its observations.")
        if mean.ndim < self.data.ndim:
            mean = pt.broadcast_to(mean, self.data.shape)
        log_variance = floats(0.0 if log_variance is None else log_variance)
        if not made_by(log_variance, Bounded):
            log_variance = unbounded(log_variance)
        latent = Latent._make([mean, log_variance, variance, *map(floats, mixture), self.limits])
        return register(self.name, self.kind.rv_op(*latent), self.data, *self._layers, self.dims)


def response_covariance(
    owner: str,
    given: Parameter,
    scale: np.ndarray,
    dims: tuple[str, str] | None = None,
    *,
    mixed: bool = False,
) -> TensorVariable:
    """An inverse-Wishart covariance, by default as weak as keeps its mean finite.

    For one response, whose `scale` is a scalar, it is a scalar too. Where a DP's atoms are `mixed`
    in, the likelihood leaves its size open, so the prior puts that near the responses' own.
    """
    key, least = f"{owner}_variance", scale**2 / (4 if mixed else 1000)
    if scale.ndim == 0:
        return parameter(key, given, lambda: pm.InverseGamma.dist(1.5, shared(least / 2)))
    d = len(scale)
    if isinstance(given, Variable) and given.ndim != 2:
        raise ValueError(f"{key} is a matrix; give it a prior such as InverseWishart.dist().")
    if given is not None and not isinstance(given, Variable):
        check_covariance(key, given, d)
    dims = dims or (coordinate(f"{key}_row", d), coordinate(f"{key}_column", d))
    name, prior = f"{owner}_scale" if mixed else key, shared(np.diag(least))
    default = partial(InverseWishart.dist, d + 2, prior)
    return parameter(name, given, default, dims, positive=False, key=key)


@block
def normal(
    name: str,
    mean: Any,
    *,
    observed: Any,
    variance: Parameter = None,
    log_variance: Any = None,
    **observation: Any,
) -> TensorVariable:
    """Observe `mean` plus normal noise.

    `observed` is a vector, or a matrix with a column for each response; `variance` is then a
    covariance. `log_variance` adds to each row's log variance. The other keywords are `outcome`
    ("continuous", "binary", "ordinal", "count" or "survival"), `censored=(lower, upper)`, an
    ordinal outcome's `classes`, `cutpoints` ("learn" or the slides' "fixed") and prior on their
    `gaps`, `transform` ("log", "logit" or "learn") and a learned one's prior `warp`, `far_values`
    and `dims`. A survival time has a `horizon`.

    These take a value for each row: either limit in `censored`; `interval=(lower, upper)`, within
    which `observed` is any point; `event` and `entry`; `zeros`, the log odds of an extra zero; and
    `weights`, the powers of the rows' likelihoods.
    """
    y = Observation(name, observed, **observation)
    variance = floats(1.0) if y.binary and variance is None else y.covariance(variance)
    return y.register(mean, log_variance, variance, [], [1.0], [0.0], 0.0)


@block
def student(
    name: str,
    mean: Any,
    *,
    observed: Any,
    df: Parameter = None,
    skew: Parameter = None,
    variance: Parameter = None,
    log_variance: Any = None,
    **observation: Any,
) -> TensorVariable:
    """Observe `mean` plus Student's t noise, with `df` degrees of freedom and the noncentrality
    `skew`. That is 0 for a symmetric t, and always with several responses.

    The t is a mixture of 11 normals, so its far tails are normal and its moments finite.
    `variance` is its squared scale, which the trace calls `{name}_scale`, and `{name}_variance` is
    the variance that results. The rest is as for `normal`.
    """
    y = Observation(name, observed, **observation)
    if y.binary:
        raise ValueError(f"{name} is binary, so its variance is 1: use normal noise, not a t.")
    variance = y.covariance(variance, True)
    df = parameter(f"{name}_df", df, lambda: pm.LogNormal.dist(np.log(8), 0.7))
    if not is_random(df) and evaluate(df) < LEAST_DF:
        raise ValueError(f"{name}_df must be at least {LEAST_DF:g}, which is a Cauchy's.")
    several = y.exact.ndim == 2
    skew = 0.0 if several and skew is None else skew
    skew = parameter(f"{name}_skew", skew, lambda: pm.Normal.dist(0, SKEW_SD), positive=False)
    variances, locations = StudentAtoms()(df, skew)
    if not (is_random(skew) or evaluate(skew)):
        locations = floats([0.0])
    elif several:
        raise ValueError(f"A skewed t takes one response, and {name} has several: set skew to 0.")
    _derive_variance(name, variance, STICKS, variances, locations)
    return y.register(mean, log_variance, variance, STICKS, variances, locations, 0.0)


def _derive_variance(name: str, scale: Any, sticks: Any, variances: Any, locations: Any) -> None:
    dims = pm.modelcontext(None).named_vars_to_dims.get(scale.name)
    derived(f"{name}_variance", scale * mixture_variance(sticks, variances, locations), dims)


@block
def dp_normal(
    name: str,
    mean: Any,
    *,
    observed: Any,
    skew: bool = False,
    concentration: Parameter = None,
    shape: Parameter = None,
    rate: Parameter = None,
    spread: Parameter = None,
    atoms: int = NOISE_ATOMS,
    floor: float | None = None,
    variance: Parameter = None,
    log_variance: Any = None,
    **observation: Any,
) -> TensorVariable:
    """Observe `mean` plus normal noise whose variance each row draws from a DP.

    The DP has the base measure `floor` + InverseGamma(`shape`, `rate`) and is truncated at
    `atoms`. With `skew`, each atom also has a Normal(0, `spread`) location. With several
    responses the atoms multiply the matrix `variance`, which the trace calls `{name}_scale`, and
    `{name}_variance` is the covariance that results. The rest is as for `normal`.
    """
    y = Observation(name, observed, **observation)
    several = y.exact.ndim == 2
    if y.binary:
        raise ValueError(f"{name} is binary, so its variance is 1: use normal noise, not a DP.")
    if skew and several:
        raise ValueError(f"Skewed DP noise takes one response, and {name} has several: use 'dp'.")
    relative = several or variance is not None
    variance, unit = (y.covariance(variance, True), 1.0) if relative else (floats(1.0), y.scale / 2)
    if floor is None:
        least = RELATIVE_FLOOR * several
        tied, varying = not (relative or y.discrete), log_variance is not None
        floor = float(
            resolve(f"{name}_floor", lambda: tie_floor(name, y.exact, varying) if tied else least)
        )
    if fixed(f"{name}_floor", floor) < 0:
        raise ValueError(f"floor={floor} is a variance; it cannot be negative.")

    sticks, atom = stick_breaking(name, atoms, concentration, 0.5)
    shape = parameter(f"{name}_shape", shape, lambda: pm.LogNormal.dist(np.log(3), 0.6))
    rate = parameter(
        f"{name}_rate",
        rate,
        lambda: pm.LogNormal.dist(shared(np.log(3 * unit**2)), 2.5),
    )
    variances = ours(pm.InverseGamma(f"{name}_variances", shape, rate, dims=atom))
    locations = floats([0.0])
    if skew:
        spread = parameter(f"{name}_spread", spread, lambda: pm.HalfNormal.dist(shared(2 * unit)))
        locations = ours(pm.Normal(f"{name}_locations", 0, spread, dims=atom))
    if relative:
        _derive_variance(name, variance, sticks, shared(floor) + variances, locations)
    return y.register(mean, log_variance, variance, sticks, variances, locations, shared(floor))
