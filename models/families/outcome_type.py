"""What the rest of the package may ask of an outcome type."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from bnpreg.models.data.column_checks import refuse_values
from bnpreg.models.data.columns import Column
from bnpreg.models.families.outcomes import ContinuousRV
from bnpreg.models.parameters import Parameter

type Limits = tuple[type[ContinuousRV], TensorVariable]


class Recorded(NamedTuple):
    """An observed variable's name, its values and their data, and how they were recorded."""

    name: str
    y: np.ndarray
    data: TensorVariable
    censored: tuple[float, float] | None = None
    classes: int | None = None
    cutpoints: str = "learn"
    gaps: Parameter = None
    landmarks: Any = None  # for a learned transform, where they come from a larger table


@dataclass(frozen=True)
class OutcomeType:
    """How a response is read, checked and observed. By default it is a count."""

    name: str
    scale: str = ""  # of the predictor, where that is not the outcome's: "latent", "log" or "logit"
    discrete: bool = True  # if not, it may be censored, or be one of several responses
    labelled: bool = False  # its values are classes
    graded: bool = False  # whose labels may be quantities, and which count even if no row has them
    free_noise: bool = True  # the mean does not fix the variance
    exponential: bool = False  # the outcome's mean grows as the exponential of the predictor
    takes_exposure: bool = False
    needs: tuple[str, ...] = ()  # the roles of the columns that must come with it
    transform: str | None = None  # the one that it always has
    contrast_sd: float = np.inf  # a limit for priors, where a few rows cannot rule out a huge mean
    priors: tuple[str, ...] = ()  # its own parameters

    def settle(self, column: Column) -> Column:
        """Fix what the training column decides, such as the order of its classes."""
        return column

    def check(self, column: Column) -> None:
        """Refuse the numbers that the outcome cannot take."""
        y = column.values
        if self.discrete:
            mend = f'outcome="{self.name}" takes counts 0, 1, 2, ...; otherwise use "continuous".'
            refuse_values(column, y < 0, "negative", mend)
            refuse_values(column, y % 1 > 0, "fractional", mend)
            refuse_values(column, y > 2**53, "too large to count exactly", mend)

    def rough(self, y: np.ndarray, cutpoints: str, trials: Any = None) -> np.ndarray:
        """The outcome on the predictor's scale, well enough to set prior scales and a pilot fit."""
        raise NotImplementedError

    def centre(self, rough: np.ndarray, y: np.ndarray, log_exposure: np.ndarray) -> Any:
        """Of the intercept's prior."""
        return rough.mean(0)

    def spread(self, rough: np.ndarray) -> Any:
        """The unit of the terms' priors."""
        return rough.std(0)

    def observe(self, record: Recorded, mean: Any, size: Any, **keywords: Any) -> None:
        """Add the likelihood of the predictor `mean`. `size` is any log exposure or trials, and the
        keywords are its priors, and any `zeros` and `weights`."""
        raise NotImplementedError


class LatentOutcome(OutcomeType):
    """An interval that holds a latent response, which the blocks of `noise.py` observe."""

    def narrowed(self, record: Recorded) -> "LatentOutcome":
        """The simpler type that this one amounts to for these values, if there is one."""
        return self

    def limits(self, record: Recorded) -> Limits:
        """The random variable, and its `Latent.limits`."""
        raise NotImplementedError
