"""Successes out of trials, whose chance varies between rows as a beta variable."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from bnpreg.models.blocks import block
from bnpreg.models.constants import as_data, evaluate, floats
from bnpreg.models.data.column_checks import refuse_values
from bnpreg.models.data.columns import Column
from bnpreg.models.families.outcome_type import OutcomeType, Recorded
from bnpreg.models.families.recording import by_row, register
from bnpreg.models.parameters import Parameter, parameter

LARGEST_LOG_ODDS = 300.0


class BetaShapes(SymbolicOp):
    """Those of the beta whose mean has these log odds, and whose shapes sum to the dispersion."""

    inline = True

    def build_inner_graph(self, *inputs: Any) -> list[Variable]:
        odds = pt.clip(inputs[0], -LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)
        return [inputs[1] * pt.sigmoid(odds), inputs[1] * pt.sigmoid(-odds)]


@block
def beta_binomial(
    name: str,
    mean: Any,
    *,
    observed: Any,
    trials: Any,
    dispersion: Parameter = None,
    **layers: Any,
) -> TensorVariable:
    """Observe successes out of `trials`, where `mean` is the log odds of the average chance.

    A row's trials have the correlation 1 / (1 + `dispersion`), so a large one gives the binomial.
    The other keywords are `zeros`, `weights` and `dims`, as for `likelihood`.

        beta_binomial("cases", intercept + linear("x", x), observed=cases, trials=size)
    """
    data = as_data(f"{name}_observed", observed, (1,), int)
    y = evaluate(observed) if isinstance(observed, Variable) else np.asarray(observed)
    n = evaluate(trials := by_row(f"{name}_trials", trials, len(y)))
    if np.any((y < 0) | (y > n) | (y % 1 > 0) | (n % 1 > 0)):
        raise ValueError(f"{name} must be whole numbers, from 0 to each row's trials.")
    # Its tails reach both the binomial of a million trials, and trials that all agree.
    total = parameter(f"{name}_dispersion", dispersion, lambda: pm.LogNormal.dist(np.log(100), 2.5))
    alpha, beta = BetaShapes()(floats(mean), total)
    core = pm.BetaBinomial.dist(alpha=alpha, beta=beta, n=trials.astype("int64"))
    return register(name, core, data, **layers)


class BinomialOutcome(OutcomeType):
    def check(self, column: Column) -> None:
        mend = "Give the number of successes: multiply a share by its trials, and round it."
        refuse_values(column, column.values % 1 > 0, "fractional", mend)
        super().check(column)

    def rough(self, y: np.ndarray, cutpoints: str, trials: Any = None) -> np.ndarray:
        return np.log((y + 0.5) / (trials - y + 0.5))

    def spread(self, rough: np.ndarray) -> Any:
        """Rows of few trials cannot show how far the log odds range."""
        return max(rough.std(), 1.0)

    def observe(self, record: Recorded, mean: Any, size: Any, **keywords: Any) -> None:
        beta_binomial(record.name, mean, observed=record.data, trials=size, dims="row", **keywords)


BINOMIAL = BinomialOutcome(
    "binomial", "logit", free_noise=False, needs=("trials",), priors=("dispersion",)
)
