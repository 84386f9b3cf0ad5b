"""Group effects: normal, drawn from a Dirichlet process, or normal around its atoms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from bnpreg.models.blocks import block
from bnpreg.models.constants import as_data, evaluate, floats, is_random, resolve, shared, units
from bnpreg.models.data.column_checks import refuse_twins
from bnpreg.models.data.columns import read_column
from bnpreg.models.dirichlet import StickLabels, log_weights, stick_breaking
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.parameters import Parameter, coordinate, derived, fixed, ours, parameter, support
from bnpreg.models.terms.population import GroupScalarRV, GroupVectorRV, Population, Prior

EFFECT_ATOMS, MIXTURE_ATOMS = 40, 20
MOST_SLOPES = 20
_KNOWN_CODES = CheckAndRaise(
    ValueError, "A group code is negative or past the last group. Use the training groups' codes."
)


class Effects(SymbolicOp):
    """Each row's effect, from its group's code and the groups' effects.

    With slopes, a third input is the rows' design, whose first column is ones.
    """

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        codes, effects, *design = inputs
        # Compiled indexing is unchecked, and would read another group's effect or other memory.
        known = ((codes >= 0) & (codes < effects.shape[0])).all()
        own = effects[_KNOWN_CODES(codes, known)]
        return [(own * design[0]).sum(1) if design else own]


class AtomOf(SymbolicOp):
    """Each group's effect, from its label and the atoms."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        labels, atoms = inputs
        return [atoms[labels]]


class Columns(SymbolicOp):
    """One term for each response, side by side."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        return [pt.stack(inputs, axis=1)]


def by_response(terms: Sequence[TensorVariable]) -> TensorVariable:
    """Stack one term for each response into a rows-by-responses term, keeping their fast steps."""
    return Columns()(*terms)


def _groups(name: str, group: Any, dims: str | None) -> tuple[TensorVariable, str]:
    """The rows' codes as data, and the groups' dimension."""
    if not isinstance(group, Variable):
        refuse_twins(read_column(name, pd.Series(group), labels=True).observed())
        codes, levels = pd.factorize(pd.Series(group), sort=True)
        if dims is not None:
            levels = pd.Index(pm.modelcontext(None).coords[dims])
            labelled = (
                not pd.api.types.is_integer_dtype(group) or pd.Series(group).isin(levels).all()
            )
            if labelled:
                group = levels.get_indexer(pd.Series(group))
            codes = np.asarray(group)
        group = pm.Data(f"{name}_group", codes)
        group.tag.levels = list(levels) if dims is None or labelled else None  # to read new rows
        dims = dims or coordinate(f"{name}_level", list(levels))
    codes = evaluate(group)
    if codes.ndim != 1 or codes.dtype.kind not in "iu" or codes.min() < 0:
        raise ValueError(
            f"The groups of {name} have missing or unknown labels, or are not a vector. "
            "Pass one label a row, or pm.Data of whole-number codes from 0."
        )
    dims = dims or coordinate(f"{name}_level", codes.max() + 1)
    if codes.max() >= evaluate(pm.modelcontext(None).dim_lengths[dims]):
        raise ValueError(f"{name} has group code {codes.max()}, past the end of {dims!r}.")
    return group, dims


def _sd(name: str, sd: Parameter, scale: float | None, part: str = "sd") -> TensorVariable:
    def default() -> TensorVariable:
        return pm.HalfNormal.dist(units(0.0, scale)[1])

    return parameter(f"{name}_{part}", sd, default, key=f"{name}_sd")


def _design(name: str, slopes: Any, labels: Sequence[str] | None) -> tuple[TensorVariable, str]:
    """A column of ones beside the slopes' columns, and their dimension."""
    x = as_data(f"{name}_slopes", slopes, ndim=(1, 2))
    x = x[:, None] if x.ndim == 1 else x
    if is_random(x):
        raise ValueError(f"The slopes of {name} must be data, and these depend on a variable.")
    count = evaluate(x).shape[1]
    if count > MOST_SLOPES:
        raise ValueError(f"{name} has {count} slopes, and the limit is {MOST_SLOPES}. Use fewer.")
    names = ["intercept", *(map(str, range(count)) if labels is None else labels)]
    if len(names) != count + 1:
        raise ValueError(f"{name} has {len(names) - 1} labels for {count} slopes. Give one each.")
    return pt.concatenate([pt.ones((x.shape[0], 1)), x], 1), coordinate(f"{name}_column", names)


def _covariance(
    name: str, design: Any, dim: str, sd: Parameter, correlation: float, scale: float | None
) -> list[TensorVariable]:
    """The sds, the partial correlations, and the point at which both describe the intercept.

    The default prior is for the intercept nearest to zero within the slopes' ranges. Far outside
    them, as at the year 0, its sd could be anything.
    """
    x = evaluate(design)
    centre, spread = resolve(f"{name}_scaling", lambda: (np.clip(0, x.min(0), x.max(0)), x.std(0)))
    if not spread[1:].all():
        raise ValueError(f"A slope of {name} has a constant column; remove it.")
    slope = np.arange(len(centre)) > 0
    shape = fixed(f"{name}_correlation", correlation)
    if shape.ndim or shape <= 0:
        raise ValueError(f"{name}_correlation={correlation} is an LKJ shape: one positive number.")

    def default() -> TensorVariable:
        return pm.HalfNormal.dist(units(0.0, scale)[1] / shared(np.where(slope, spread, 1)))

    sds = parameter(f"{name}_base_sd", sd, default, (dim,), key=f"{name}_sd")
    # These betas give the LKJ distribution (Lewandowski, Kurowicka and Joe 2009).
    shapes = shared(shape + (len(centre) - 2 - np.tril_indices(len(centre), -1)[1]) / 2)
    pairs = coordinate(f"{name}_pair", len(evaluate(shapes)))
    partials = ours(pm.Beta(f"{name}_partials", shapes, shapes, dims=pairs))
    return [sds, partials, shared(centre * slope * (sd is None))]


def _effects(
    name: str,
    group: Any,
    slopes: Any,
    labels: Sequence[str] | None,
    sd: Parameter,
    correlation: float,
    scale: float | None,
    dims: str | None,
    mixture: tuple[int, Parameter, Parameter] | None,
) -> TensorVariable:
    codes, groups = _groups(name, group, dims)
    if slopes is None and mixture is None:
        effects = pm.Normal(f"{name}_effect", 0, _sd(name, sd, scale), dims=groups)
        return Effects()(codes, ours(effects))
    design, columns = [], tuple[str, ...]()
    if slopes is None:
        covariance = [_sd(name, sd, scale, "base_sd"), floats([]), floats([0.0])]
    else:
        matrix, dim = _design(name, slopes, labels)
        design, columns = [matrix], (dim,)
        covariance = _covariance(name, matrix, dim, sd, correlation, scale)
    if mixture is None:
        shape = [floats(1.0), floats([]), pt.zeros_like(covariance[2])[None]]
    else:
        sticks, atom = stick_breaking(name, *mixture[:2], 1.0)
        atoms = ours(pm.Normal(f"{name}_standard_atoms", dims=(atom, *columns)))
        shape = [_share(f"{name}_within", mixture[2]), sticks, atoms]
    kind, model = GroupVectorRV if design else GroupScalarRV, pm.modelcontext(None)
    drawn = kind.rv_op(*covariance, *shape, size=(model.dim_lengths[groups],))
    effects = ours(model.register_rv(drawn, f"{name}_effect", dims=(groups, *columns)))
    between = Prior(*covariance, *shape).population().covariance()
    sds = pt.sqrt(pt.diag(between))
    derived(f"{name}_sd", sds if design else sds[0], columns or None)
    if design:
        other = coordinate(f"{name}_other_column", list(model.coords[dim]))
        derived(f"{name}_correlation", between / sds / sds[:, None], (dim, other))
    return Effects()(codes, effects, *design)


def _share(name: str, given: Parameter) -> TensorVariable:
    share = parameter(name, given, lambda: pm.Beta.dist(1.0, 1.0))
    free = share in pm.modelcontext(None).free_RVs
    if support(share)[1] > 1 if free else not is_random(share) and evaluate(share) >= 1:
        raise ValueError(f"{name} is a share: give it a number below 1, or a prior such as a Beta.")
    return share


@block
def normal_effects(
    name: str,
    group: Any,
    *,
    slopes: Any = None,
    labels: Sequence[str] | None = None,
    sd: Parameter = None,
    correlation: float = 1.0,
    scale: float | None = None,
    dims: str | None = None,
) -> TensorVariable:
    """Each row's group effect, where the effects are Normal(0, sd).

    `group` is a label for each row, or `pm.Data` of codes into the dimension `dims`.
    `scale` is the outcome's spread, which sets the default prior of `sd`.
    With `slopes`, a vector or a matrix whose columns have these `labels`, each group has an
    intercept and a slope for each column. `sd` then has an element for each of those, and their
    correlations have an LKJ prior with the shape `correlation`.
    """
    return _effects(name, group, slopes, labels, sd, correlation, scale, dims, None)


@block
def dp_mixture_effects(
    name: str,
    group: Any,
    *,
    slopes: Any = None,
    labels: Sequence[str] | None = None,
    concentration: Parameter = None,
    within: Parameter = None,
    sd: Parameter = None,
    correlation: float = 1.0,
    atoms: int = MIXTURE_ATOMS,
    scale: float | None = None,
    dims: str | None = None,
) -> TensorVariable:
    """Each row's group effect, where the effects are normal around the atoms of a DP.

    The share `within` of the variance sd^2 lies around an atom, and the rest between the atoms
    (Griffin 2010). The trace has `sd` as `{name}_base_sd`, and as `{name}_sd` the sd of the
    effects' distribution. The other arguments are those of `normal_effects` and `dp_effects`.
    """
    mixture = atoms, concentration, within
    return _effects(name, group, slopes, labels, sd, correlation, scale, dims, mixture)


@block
def dp_effects(
    name: str,
    group: Any,
    *,
    concentration: Parameter = None,
    sd: Parameter = None,
    atoms: int = EFFECT_ATOMS,
    scale: float | None = None,
    dims: str | None = None,
) -> TensorVariable:
    """Each row's group effect, where the effects follow DP(concentration, Normal(0, sd)).

    The DP is truncated at `atoms`. The trace has `sd` as `{name}_base_sd`, and as `{name}_sd` the
    sd of the effects' distribution, over the atoms that groups take.
    The other arguments are those of `normal_effects`.
    """
    codes, dims = _groups(name, group, dims)
    sticks, atom = stick_breaking(name, atoms, concentration, 1.0)
    values = ours(pm.Normal(f"{name}_atoms", 0, _sd(name, sd, scale, "base_sd"), dims=atom))
    labels = ours(StickLabels(f"{name}_label", sticks, dims=dims))
    # An atom that no group takes is a draw from the prior, and would swamp a small sd.
    weights = pt.exp(log_weights(sticks)) * pt.zeros_like(values)[labels].set(1)
    weights /= weights.sum()
    derived(f"{name}_sd", pt.sqrt((weights * (values - (weights * values).sum()) ** 2).sum()))
    return Effects()(codes, pm.Deterministic(f"{name}_effect", AtomOf()(labels, values), dims=dims))


def population(effects: Variable) -> Population | None:
    """The distribution behind the second input of `Effects`, if it is one of this file's."""
    effects = source(effects)
    if made_by(effects, GroupVectorRV):
        return Prior(*parameters(effects)).population()
    if made_by(effects, AtomOf):
        labels, atoms = effects.owner.inputs
        sticks = source(parameters(labels)[0])
        return Population(log_weights(sticks), atoms[:, None], pt.zeros((1, 1)))
    if made_by(effects, pm.Normal):
        mean, sd = (value.ravel()[:1][:, None] for value in parameters(effects))
        return Population(pt.zeros(1), mean, sd)
    return None
