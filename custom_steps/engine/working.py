"""The working likelihood: all that a term sees of the family."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

FAINT = 1e-13  # the power of a row that does not count, against that of one that does


class LocationScale(NamedTuple):
    """For a move that changes the mean and the log variance at once.

    After `release` the mean's residual holds each row's whole error. That, times `root()` and
    exp(-log_variance / 2), is Normal(location, 1 / precision). `restore` follows the move.
    """

    location: np.ndarray
    precision: np.ndarray
    log_variance: np.ndarray
    limit: float
    root: Callable[[], float]
    release: Callable[[], None]
    restore: Callable[[], None]


class Working:
    """Row i's residual is normal with precision weight[i] * noise. Arrays are responses by rows."""

    rows: Any = slice(None)  # those of the data that it covers
    multiplier: Any = 1.0  # of its terms, at every row of the data
    response: Any = slice(None)

    def __init__(self, responses: int, rows: int) -> None:
        self.latent, self.residual = np.zeros((2, responses, rows))
        self.weight, self.noise = np.ones(rows), np.eye(responses)
        self.root = self.base = self  # the family's own; and that with no multiplier
        self.count: float = rows  # the sum of the rows' powers
        self.surrogate: Any = None  # while it stands in for a likelihood that is not normal
        self.approximate = False  # whether one ever does
        self.location_scale: LocationScale | None = None  # of a log variance
        # Given a log factor on the noise's variance, and the rest of Metropolis's log ratio for it,
        # this tests the change, makes it if it passes, and says which.
        self.rescale: Callable[[float, float], bool] | None = None
        self.last = True  # whether this sweep closes a draw
        self.thorough = True  # whether this sweep includes the moves that small models ration

    def within(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Run an action that changes the residual."""
        return action(*arguments)

    def spread(self, columns: np.ndarray) -> np.ndarray:
        """Columns over its rows, as they enter `base`."""
        return columns


class OneResponse(Working):
    """One of several responses, given the others."""

    def __init__(self, root: Working, response: int) -> None:
        super().__init__(1, len(root.weight))
        self.root, self.response = root, response

    def within(self, action: Callable[..., Any], *arguments: Any) -> Any:
        root, precision = self.root, self.root.noise[self.response]
        before = precision @ root.residual / precision[self.response]
        self.residual[0], self.weight[:] = before, root.weight * precision[self.response]
        result = action(*arguments)
        root.residual[self.response] += self.residual[0] - before
        return result


class Multiplied(Working):
    """As a term that is multiplied by data sees it: divided, and at the rows where that counts."""

    def __init__(self, base: Working, multiplier: np.ndarray) -> None:
        self.rows = np.flatnonzero(np.abs(multiplier) > 1e-100)
        super().__init__(len(base.residual), len(self.rows))
        self.root, self.base, self.response, self.noise = base.root, base, base.response, base.noise
        self.multiplier, self._factors = multiplier, multiplier[self.rows]

    def within(self, action: Callable[..., Any], *arguments: Any) -> Any:
        return self.base.within(self._divided, action, *arguments)

    def _divided(self, action: Callable[..., Any], *arguments: Any) -> Any:
        self.residual[:] = before = self.base.residual[:, self.rows] / self._factors
        self.weight[:] = self.base.weight[self.rows] * self._factors**2
        result = action(*arguments)
        self.base.residual[:, self.rows] += (self.residual - before) * self._factors
        return result

    def spread(self, columns: np.ndarray) -> np.ndarray:
        full = np.zeros((*columns.shape[:-1], len(self.multiplier)))
        full[..., self.rows] = columns * self._factors
        return full
