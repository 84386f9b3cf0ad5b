"""What the updaters of group effects share."""

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.values import Values

WATCHED_GROUPS = 150


def read_codes(values: Values, term: Variable, count: int) -> np.ndarray:
    codes = values.constant(term.owner.inputs[0])
    if codes.min() < 0 or codes.max() >= count:
        raise ValueError(f"Group codes must lie in 0..{count - 1}; use predict for new groups.")
    return codes.astype(np.int64)


def holders(inner: np.ndarray, count: int, outer: np.ndarray) -> np.ndarray | None:
    """The outer code of each of `count` inner groups, if each lies within one outer group."""
    held = np.zeros(count, np.int64)
    held[inner] = outer
    return held if np.array_equal(held[inner], outer) else None


def spread_over(effects: np.ndarray) -> np.ndarray:
    """Some of the effects on the last axis, about their mean."""
    some = effects[..., :: effects.shape[-1] // WATCHED_GROUPS + 1]
    return (some - effects.mean(-1, keepdims=True)).ravel()
