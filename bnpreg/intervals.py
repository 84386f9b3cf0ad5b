"""Posterior means with equal-tailed intervals."""

import numpy as np
import pandas as pd

PROB = 0.9


def check_prob(prob: float) -> None:
    if not 0 < prob < 1:
        raise ValueError(f"prob={prob} must lie between 0 and 1, as 0.9 does for a 90% interval.")


def interval(draws: np.ndarray, prob: float) -> pd.DataFrame:
    """`mean`, `lower` and `upper` of an array that leads with chain and draw, a row an element."""
    check_prob(prob)
    flat = draws.reshape(draws.shape[0] * draws.shape[1], -1)
    lower, upper = np.quantile(flat, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return pd.DataFrame({"mean": flat.mean(0), "lower": lower, "upper": upper})
