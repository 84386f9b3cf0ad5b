"""The move of a learned transform h, with the noise's labels summed out.

Given the mean, h could hardly move, nor the mean given h. So the mean's coefficients follow h, as
a regression on its nodes says. And h's slope competes with the noise's variance, which therefore
moves too. Each latent response keeps its place within its cell.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve

from bnpreg.custom_steps.engine.hamiltonian import Metric, trajectory
from bnpreg.custom_steps.engine.span import joined
from bnpreg.custom_steps.engine.term import spans_of
from bnpreg.custom_steps.families.latent_normal import LatentNormal
from bnpreg.custom_steps.families.student_shape import StudentShape
from bnpreg.custom_steps.kernels.mixture import log_heights
from bnpreg.custom_steps.kernels.mixture_slopes import mixture_slopes
from bnpreg.custom_steps.kernels.products import APART, cross
from bnpreg.custom_steps.kernels.slice import VALUE, prior_curvatures, prior_slopes
from bnpreg.models.families.warps import Warp

LENGTH = 2.0  # of a trajectory, in posterior sds
RIDGE = 1e-12
PERIODS = 2, 8  # the fewest and the most sweeps to one move


@dataclass
class Reference(Metric):
    """With the rows' usual precisions, which unlike their present ones the move leaves alone."""

    weight: Any = 0.0
    period: int = PERIODS[0]


class Warping:
    """A position is h's coefficients, a shift of the log scale, the log degrees of freedom, the
    skew, and shifts of the log variance's coefficients. One that the noise lacks is a standard
    normal."""

    def __init__(
        self, family: LatentNormal, warp: Warp, coefficients: np.ndarray, prior: list[np.ndarray]
    ) -> None:
        self._family, self._warp, self._coefficients = family, warp, coefficients
        self._prior, self.state = prior, Reference(LENGTH)
        self._columns, self._gram = np.empty((0, len(family.y))), np.empty((0, 0))
        self._slopes, self._size = np.zeros((3, len(family.y))), len(family.y)
        self._shape = family.dp.student if family.dp else StudentShape()
        # A variance that scales a term's prior would change how that term follows.
        self._scale = None if family.covariance.terms else family.scale()

    def cost(self) -> float:
        """In rough nanoseconds a row."""
        columns, steps = len(self._columns), 1 + self.state.steps()
        return 200 + 4 * columns + steps * (80 + 200_000 / self._size) + 700_000 / self._size

    def space(self) -> None:
        """So that it costs about as much as the mean's moves between two of its own."""
        ratio = self.cost() * self._size / (1 + self._family.mean.cost())
        self.state.period = int(np.clip(ratio, *PERIODS))

    def _prepare(self) -> None:
        family, weight, rows = self._family, self.state.weight, np.arange(self._size)
        self._heights = heights = self._warp.heights(self._coefficients, np)
        latent, rises = family.work.latent[0], np.diff(heights)
        self._cells = cells = np.searchsorted(heights[1:-1], latent)
        self._counts = np.bincount(cells, minlength=len(rises))
        self._hats = hats = np.zeros((len(heights), len(rows)))
        hats[cells + 1, rows] = share = (latent - heights[cells]) / rises[cells]
        hats[cells, rows] = 1 - share

        self._mean, self._variance = (
            joined(spans_of(own.terms if own else []), len(rows))
            for own in (family.mean, family.log_variance)
        )
        X, curvature, slope, *_ = self._mean
        self._follow = np.empty((0, len(heights)))
        if family.values.tuning or not np.array_equal(X, self._columns):
            self._columns = np.array(X, order="C")
            self._gram = cross(self._columns, self._columns, weight, 0)[:, :-1]
        if len(X := self._columns):
            # Any regression gives a valid move, and a nearly exact fit leaves this one singular.
            precision = self._gram + curvature
            precision.flat[:: len(X) + 1] *= 1 + RIDGE
            factor = cho_factor(precision, check_finite=False)
            products = cross(hats, X, weight, APART)[:, :-1].T
            self._follow = cho_solve(factor, products, check_finite=False)
        self._left = hats - self._follow.T @ X
        self._curvature, self._slope = (
            self._follow.T @ curvature @ self._follow,
            slope @ self._follow,
        )

    def _atoms(self) -> tuple[np.ndarray, ...]:
        if not (noise := self._family.dp):
            return np.zeros(1), np.zeros(1), np.ones(1), np.zeros((3, 1))
        turns, mix = noise.place(), noise.mixture
        return log_heights(mix), mix.locations, 1 / (mix.floor + mix.variances), turns

    def _rows(self, position: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """The log likelihood, h at the nodes, and each row's slopes by error and log variance."""
        family, (own, (scale, df, skew), shifts) = self._family, self._split(position)
        heights, limit = self._warp.heights(own, np), family.limit
        self._shape.df[VALUE], self._shape.skew[()] = np.exp(df), skew
        total = family.log_variances + shifts @ self._variance.columns
        log_variance = total.clip(-limit, limit) + scale * bool(self._scale)
        root = family.root() * np.exp(-log_variance / 2)
        errors = (family.rows.residual + (heights - self._heights) @ self._left) * root
        logp = mixture_slopes(*self._atoms(), errors, self._slopes) - log_variance.sum() / 2
        return logp, heights, self._slopes[0] * root, -(self._slopes[0] * errors + 1) / 2

    def _split(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size = len(self._coefficients)
        return position[:size], position[size : size + 3], position[size + 3 :]

    def _derivatives(self, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of h at the nodes, and of the logs of its rises, by the coefficients."""
        warp, rises = self._warp, np.diff(heights)
        by_rise = warp.basis - (warp.weights * rises) @ warp.basis / warp.units[1]
        raw = np.vstack([0 * by_rise[0], np.cumsum(rises[:, None] * by_rise, 0)])
        return raw - warp.masses @ raw, by_rise

    def _density(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Without the scale's prior, which `__call__` adds."""
        (own, (scale, _, skew), shifts), (mean, sd) = self._split(position), self._prior
        logp, heights, by_error, by_variance = self._rows(position)
        change, (_, curvature, slope, *_) = heights - self._heights, self._variance
        pulls = self._slope - self._curvature @ change, slope - curvature @ shifts
        logp += (change @ (self._slope + pulls[0]) + shifts @ (slope + pulls[1])) / 2
        logp += self._counts @ np.log(np.diff(heights)) - (((own - mean) / sd) ** 2).sum() / 2
        by_height, by_rise = self._derivatives(heights)
        by_own = (self._left @ by_error + pulls[0]) @ by_height + self._counts @ by_rise
        by_scale = by_variance.sum() if self._scale else -scale
        logp -= 0.0 if self._scale else scale**2 / 2
        by_shift = self._variance.columns @ by_variance + pulls[1]
        by_shape, (centre, spread) = self._slopes[1:].sum(1), self._shape.skew_prior
        logp += prior_slopes(self._shape.df[None], by_shape) - ((skew - centre) / spread) ** 2 / 2
        by_shape[1] -= (skew - centre) / spread**2
        by_own -= (own - mean) / sd**2
        return logp, np.concatenate([by_own, [by_scale], by_shape, by_shift])

    def _information(self, position: np.ndarray) -> np.ndarray:
        """The sum of the rows' squared scores, and the curvature of the mean's prior."""
        _, heights, by_error, by_variance = self._rows(position)
        by_height, by_rise = self._derivatives(heights)
        own = by_height.T @ self._left * by_error + by_rise[self._cells].T
        by_scale = by_variance * bool(self._scale)
        scores = np.vstack([own, by_scale, self._slopes[1:], self._variance.columns * by_variance])
        information = scores @ scores.T
        information[: len(own), : len(own)] += by_height.T @ self._curvature @ by_height
        return information

    def __call__(self, reverse: bool) -> None:
        family, values, state = self._family, self._family.values, self.state
        if values.tuning or not state.seen:
            state.weight += (family.rows.weight - state.weight) * 3 / (3 + state.seen)
        family.release()
        self._prepare()
        shape, restore = self._shape, values.snapshot()
        start = 0.0 if self._scale else values.rng.standard_normal()
        noise = [start, np.log(shape.df[VALUE]), float(shape.skew)]
        position = np.concatenate([self._coefficients, noise, 0 * self._variance.slope])
        if values.tuning or not state.seen:
            state.learn(self._information(position))
        of_noise = 1, max(*prior_curvatures(shape.df[None]), 1), shape.skew_prior[1] ** -2
        precisions = np.append(self._prior[1] ** -2, of_noise)
        prior = block_diag(np.diag(precisions), self._variance.curvature)
        ratio = trajectory(values, state, prior, self._density, position)
        own, (scale, *_), shifts = self._split(position)
        if np.isfinite(ratio) and values.accept(
            ratio + (self._scale.multiply(scale) if self._scale else 0)
        ):
            change = self._warp.heights(own, np) - self._heights
            self._coefficients[:] = own
            family.work.latent[0] += change @ self._hats
            family.rows.residual[:] += change @ self._left
            self._mean.shift(self._follow @ change)
            self._variance.shift(shifts)
        else:
            restore()
            shape.df[VALUE], shape.skew[()] = np.exp(noise[1]), noise[2]
        family.restore()
