"""Ordered classes: a latent response between cutpoints."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable

from bnpreg.models.constants import floats, resolve
from bnpreg.models.data.columns import NUMERIC_KINDS, Column, listing
from bnpreg.models.families.binary import BINARY
from bnpreg.models.families.outcome_type import LatentOutcome, Limits, Recorded
from bnpreg.models.families.outcomes import OrdinalRV
from bnpreg.models.parameters import coordinate, parameter


def cutpoints_from(gaps: Any, xp: Any = pt) -> Any:
    """Cutpoints from 0 to the number of gaps, spaced in proportion to the gaps."""
    return xp.concatenate([np.zeros(1), xp.cumsum(gaps)]) * gaps.shape[0] / gaps.sum()


class Cutpoints(SymbolicOp):
    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        return [cutpoints_from(*inputs)]


def _classes(record: Recorded) -> int:
    seen = resolve(f"{record.name}_classes", lambda: max(record.y.max() + 1, 2))
    return record.classes or int(seen)


class OrdinalOutcome(LatentOutcome):
    def settle(self, column: Column) -> Column:
        if column.values.ordered:
            return column
        name, levels = column.name, column.levels
        mend = f"Give the order with pd.Categorical(data[{name!r}], [...], ordered=True)"
        if column.kind not in NUMERIC_KINDS:
            raise ValueError(
                f"Column {name!r} has labels with no order ({listing(levels)}), but an ordinal "
                f"outcome needs one. {mend}, or with a Polars Enum."
            )
        if fractions := [level for level in levels if isinstance(level, float)]:
            raise ValueError(
                f"Column {name!r} has fractional values ({listing(fractions)}), which are not "
                f'ordinal classes. {mend}, or pass outcome="continuous".'
            )
        return column

    def rough(self, y: np.ndarray, cutpoints: str, trials: Any = None) -> np.ndarray:
        return y - 0.5

    def narrowed(self, record: Recorded) -> LatentOutcome:
        return BINARY if _classes(record) == 2 else self

    def limits(self, record: Recorded) -> Limits:
        name, classes = record.name, _classes(record)
        if (last := record.y.max()) >= classes:
            raise ValueError(f"{name} has class {last:g}, but only {classes} are allowed.")
        if record.cutpoints == "fixed" or classes <= 3:
            return OrdinalRV, floats(np.arange(classes - 1))
        inner = (coordinate(f"{name}_gap", classes - 2),)
        gaps = parameter(f"{name}_gaps", record.gaps, lambda: pm.Gamma.dist(2, 2), inner)
        dim = coordinate(f"{name}_cutpoint", classes - 1)
        return OrdinalRV, pm.Deterministic(f"{name}_cutpoints", Cutpoints()(gaps), dims=dim)


ORDINAL = OrdinalOutcome("ordinal", "latent", labelled=True, graded=True, priors=("gaps",))
