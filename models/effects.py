"""Group effects: normal, or drawn from a Dirichlet process."""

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
from bnpreg.models.column_checks import refuse_twins
from bnpreg.models.columns import read_column
from bnpreg.models.constants import evaluate, units
from bnpreg.models.dirichlet import StickLabels, log_weights, stick_breaking
from bnpreg.models.parameters import Parameter, coordinate, derived, ours, parameter

EFFECT_ATOMS = 40
_KNOWN_CODES = CheckAndRaise(
    ValueError, "A group code is negative or past the last group. Use the training groups' codes."
)


class Effects(SymbolicOp):
    """Each row's effect, from its group's code and the groups' effects."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        codes, effects = inputs
        # Compiled indexing is unchecked, and would read another group's effect or other memory.
        known = ((codes >= 0) & (codes < effects.shape[0])).all()
        return [effects[_KNOWN_CODES(codes, known)]]


class AtomOf(Effects):
    """Each group's effect, from its label and the atoms."""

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
            if not pd.api.types.is_integer_dtype(group) or pd.Series(group).isin(levels).all():
                group = levels.get_indexer(pd.Series(group))
            codes = np.asarray(group)
        group = pm.Data(f"{name}_group", codes)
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


@block
def normal_effects(
    name: str,
    group: Any,
    *,
    sd: Parameter = None,
    scale: float | None = None,
    dims: str | None = None,
) -> TensorVariable:
    """Each row's group effect, where the effects are Normal(0, sd).

    `group` is a label for each row, or `pm.Data` of codes into the dimension `dims`.
    `scale` is the outcome's spread, which sets the default prior of `sd`.
    """
    codes, dims = _groups(name, group, dims)
    return Effects()(codes, ours(pm.Normal(f"{name}_effect", 0, _sd(name, sd, scale), dims=dims)))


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
