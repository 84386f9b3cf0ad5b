"""One Hamiltonian move of a whole model whose terms are all linear, with the family's scalars.

Its posterior is nearly normal, so a few steps give an independent draw. Taking turns would cost
more, above all where two predictors compete, as counts and their extra zeros do.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

import numpy as np
from scipy.linalg import block_diag

from bnpreg.custom_steps.engine.hamiltonian import Metric, trajectory
from bnpreg.custom_steps.engine.predictor import Predictor
from bnpreg.custom_steps.engine.span import joined
from bnpreg.custom_steps.engine.term import spans_of
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.engine.walks import Proposal

LENGTH = 1.7  # of a trajectory, in posterior sds
MOST_COLUMNS = 150
NUDGES = 1e-6, 1e-3  # for differences: a scalar's slope, and the curvature
EARLY, PERIOD = 5, 12  # trajectories in tuning that all measure the curvature; and then one in

# Given each predictor's values, it fills in the rows' slopes by them.
type LogLikelihood = Callable[[np.ndarray, np.ndarray], float]


def all_linear(predictors: Sequence[Predictor]) -> bool:
    terms = [term for predictor in predictors for term in predictor.summands]
    plain = all(term.fixed_linear and not term.imputed for term in terms)
    return plain and 0 < sum(len(span.slope) for span in spans_of(terms)) <= MOST_COLUMNS


class JointMove:
    """A position has a shift of each coefficient, and then of each scalar."""

    def __init__(
        self,
        values: Values,
        predictors: Sequence[Predictor],
        scalars: Mapping[str, Proposal],
        log_likelihood: LogLikelihood,
    ) -> None:
        self._values, self._predictors, self._log_likelihood = values, predictors, log_likelihood
        self._scalars, self._metric = list(scalars.values()), Metric(LENGTH)
        self._metric.step.target = 0.8
        self._terms = [[t for t in own.summands if t.columns() is not None] for own in predictors]
        rows = len(predictors[0].work.weight)
        self._columns = [joined(spans_of(own), rows).columns for own in self._terms]
        ends = [0, *accumulate(map(len, self._columns))]
        self._parts, self._size = [*map(slice, ends, ends[1:])], ends[-1]
        self._start, self._trial, self._slopes, self._spare = np.zeros((4, len(predictors), rows))
        self._gain, self._placed = 0.0, np.zeros(len(scalars))  # of the scalars, on a trajectory
        self._known: list[np.ndarray] = []
        self.move = values.move("all coefficients", self._run, self._metric)

    def cost(self) -> float:
        """In evaluations of the rows' likelihood."""
        return (1 + self._metric.steps()) * (1 + len(self._scalars))

    def _density(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        shifts, gradient = position[: self._size], np.empty(len(position))
        for j, propose in enumerate(self._scalars):
            self._gain += propose(position[self._size + j] - self._placed[j])
        self._placed = position[self._size :].copy()
        for part, columns, trial in zip(self._parts, self._columns, self._trial, strict=True):
            np.dot(shifts[part], columns, out=trial)
        self._trial += self._start
        total = self._log_likelihood(self._trial, self._slopes)
        for part, columns, slopes in zip(self._parts, self._columns, self._slopes, strict=True):
            gradient[part] = columns @ slopes
        for j, propose in enumerate(self._scalars, self._size):
            gain = propose(NUDGES[0]) + self._log_likelihood(self._trial, self._spare) - total
            gradient[j] = gain / NUDGES[0]
            propose(-NUDGES[0])
        pull = self._curvature @ shifts
        gradient[: self._size] += self._slope - pull
        return total + self._gain + shifts @ (self._slope - pull / 2), gradient

    def _information(self, origin: np.ndarray) -> np.ndarray:
        """By differences of the gradient, with any negative curvature reflected."""
        sizes = [np.sqrt(np.mean(columns**2, 1)) for columns in self._columns]
        units = 1 / np.concatenate([*sizes, np.ones(len(self._scalars))])
        moved = np.array([self._density(step)[1] for step in np.diag(NUDGES[1] * units)])
        scaled = (self._density(origin)[1] - moved) / NUDGES[1] * units
        if not np.isfinite(scaled).all():
            return scaled
        bends, axes = np.linalg.eigh((scaled + scaled.T) / 2)
        return (axes * np.abs(bends)) @ axes.T / units / units[:, None]

    def _run(self, reverse: bool) -> None:
        values, metric, terms = self._values, self._metric, [t for own in self._terms for t in own]
        for start, predictor in zip(self._start, self._predictors, strict=True):
            start[:] = predictor.evaluate()[0]
        curvatures, slopes = zip(*(term.linear_prior(0) for term in terms), strict=True)
        if not (self._known and all(map(np.array_equal, curvatures, self._known))):
            self._known, self._curvature = [*curvatures], block_diag(*curvatures)
            self._floor = block_diag(1e-6 * self._curvature, 0.1 * np.eye(len(self._scalars)))
        self._slope, position = np.concatenate(slopes), np.zeros(self._size + len(self._scalars))
        self._gain, self._placed, restore = 0.0, position[self._size :].copy(), values.snapshot()
        count = metric.step.count
        if not metric.seen or (values.tuning and (count < EARLY or count % PERIOD == 0)):
            metric.learn(self._information(position))
        if not values.accept(trajectory(values, metric, self._floor, self._density, position)):
            return restore()
        ends = [0, *accumulate(map(len, slopes))]
        for term, start, end in zip(terms, ends, ends[1:], strict=False):
            term.shift(0, position[start:end])
