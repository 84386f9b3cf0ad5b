"""The degrees of freedom and the skew of a noise, as the transform's move sees them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bnpreg.custom_steps.engine.values import fixed
from bnpreg.custom_steps.kernels.slice import LOG_SQUARE


def _standard_log_normal() -> np.ndarray:
    hyper = fixed(1.0)
    hyper[LOG_SQUARE] += 0.5
    return hyper


@dataclass
class StudentShape:
    """For one that is absent or fixed, a stand-in on which no row depends."""

    df: np.ndarray = field(default_factory=_standard_log_normal)
    skew: np.ndarray = field(default_factory=lambda: np.zeros(()))
    skew_prior: Sequence[np.ndarray] = (np.zeros(()), np.ones(()))  # its mean and sd
