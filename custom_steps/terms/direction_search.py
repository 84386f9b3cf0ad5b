"""A search among the modes of an index's direction, which only tuning makes.

Where a strong covariate takes few values, or its rows clump, the link can pass through each clump
in turn. The more that covariate outweighs the others, the more clumps stand apart, so the modes lie
along the ray on which its weight grows. No local move crosses between them.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bnpreg.custom_steps.engine.values import snapshot
from bnpreg.custom_steps.kernels import spline
from bnpreg.custom_steps.kernels.arithmetic import backward
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior

RAYS = 3  # of the largest weights
POINTS = 32  # on a ray, as far as a factor that leaves the others within one gap between knots
CLIMBS = 10  # Gauss-Newton steps from a peak
SLAB_STEP = 0.5  # in its log
RUNGS = 300  # of the annealing
LEVELS = 16  # quantiles that stand for the rows' precisions


class Mode(NamedTuple):
    mass: float  # the log of Laplace's approximation
    omega: np.ndarray
    log_slab: float
    weight: np.ndarray


class DirectionSearch:
    """Each direction is scored with every knot included, and the coefficients integrated out.

    The rows' own precisions were drawn to suit the present mode, and would always prefer it. So
    each row may take any of them, and their common scale is free.
    """

    def __init__(self, link: Any) -> None:
        self._link, self._axis, self._slab = link, link.index, link.prior.slab
        self._knots, self._residual = np.arange(len(link.spline.knots)), link.work.residual[0]
        self._on = np.ones(len(link.prior.mean) + len(self._knots), bool)
        shares = (np.arange(LEVELS) + 0.5) / LEVELS
        self._levels = np.unique(np.quantile(link.work.weight, shares), return_counts=True)

    def _evidence(self, omega: np.ndarray, t: float, weight: np.ndarray) -> tuple:
        """At the best log slab uphill of t: the log evidence, that log slab, and the factor."""
        link, first = self._link, len(self._link.prior.mean)
        link.turn(omega)
        A = spline.precision_of(link.spline, link.prior, self._knots, self._residual, weight)

        def at(t: float) -> tuple[float, float, np.ndarray]:
            evidence, L = spline.factor(A, self._on, first, np.exp(t))
            evidence += L[-1, :first] @ L[-1, :first] / 2 + log_prior(self._slab, t, np.exp(t))
            return evidence + self._axis.pull @ omega if np.isfinite(evidence) else -np.inf, t, L

        best = at(t)
        for step in (SLAB_STEP, -SLAB_STEP) if self._slab[FREE] else ():
            while (further := at(best[1] + step))[0] > best[0]:
                best = further
        return best

    def _reweigh(self, scale: float) -> tuple[float, np.ndarray, float]:
        """The log likelihood, and then the rows' precisions and their scale by an EM step."""
        precisions, squares = scale * self._levels[0][:, None], self._residual**2
        logs = (np.log(precisions) - precisions * squares) / 2
        odds = np.exp(logs - (top := logs.max(0))) * self._levels[1][:, None]
        weight = precisions[:, 0] @ odds / odds.sum(0)
        change = 1 / np.mean(weight * squares)
        return np.sum(top + np.log(odds.sum(0))), weight * change, scale * change

    def _climb(self, omega: np.ndarray, t: float, weight: np.ndarray) -> Mode:
        """Gauss-Newton on the whitened direction, with the link projected out, in turn with EM."""
        link, axis, residual = self._link, self._axis, self._residual
        curve, slope, scale = link.spline, np.empty(len(residual)), 1.0
        best = Mode(-np.inf, omega, t, weight)
        for _ in range(CLIMBS):
            evidence, t, L = self._evidence(omega, t, weight)
            backward(L, mean := L[-1].copy())
            if not np.isfinite(evidence + mean.sum()):
                break
            curve.included[:] = 1
            curve.polynomial[:], curve.coefficients[:] = np.split(mean, [len(curve.polynomial)])
            spline.refresh(curve, residual)
            spline.evaluate(curve, spline.pieces(curve), slope)
            evidence -= weight @ ((residual + link.value) ** 2 - residual**2) / 2  # Occam's factor
            fit, renewed, scale = self._reweigh(scale)

            length = np.linalg.norm(v := axis.inverse @ omega)
            jacobian = (axis.A.T @ axis.X - np.outer(v / length, link.u)) * slope
            crosses = [
                spline.gram(curve, self._knots, row - link.value, weight)[-1, :-1]
                for row in jacobian
            ]
            absorbed = solve_triangular(np.tril(L[:-1]), np.transpose(crosses), lower=True)
            curvature = jacobian * weight @ jacobian.T - absorbed.T @ absorbed
            curvature += len(v) * np.eye(len(v))
            width = len(v) * np.log(length) - np.linalg.slogdet(curvature)[1] / 2
            if (mass := fit + evidence + width) > best.mass:
                best = Mode(mass, omega, t, weight)
            step = np.linalg.solve(curvature, jacobian @ (weight * residual))
            omega = axis.A @ (v / length + step)
            omega, weight = omega / np.linalg.norm(omega), renewed
        return best

    def _sparse(self, mode: Mode) -> Mode:
        """Correct its mass for the knots that may be left out, by annealing their chance from 1."""
        link, (curve, prior) = self._link, (self._link.spline, self._link.prior)
        if not link.selects:
            return mode
        self._enter(mode)
        chances = np.linspace(1 - 1 / RUNGS, prior.inclusion, RUNGS)
        rows, mass = (self._residual, mode.weight, len(self._knots)), mode.mass
        for before, after in pairwise(chances):
            own = prior._replace(inclusion=before)
            spline.update_spline(link.values.state, curve, own, *rows, True, False)
            mass += np.log(
                np.where(curve.included, after / before, (1 - after) / (1 - before))
            ).sum()
        return mode._replace(mass=mass)

    def _enter(self, mode: Mode) -> None:
        link = self._link
        link.spline.included[:] = 1 if link.selects else link.spline.included
        if self._slab[FREE]:
            self._slab[VALUE] = np.exp(mode.log_slab)
        link.turn(mode.omega)
        link.draw_coefficients(link.collapse(weight=mode.weight)[1])

    def _peaks(self, omega: np.ndarray, j: int, t: float, weight: np.ndarray) -> list[tuple]:
        """Along covariate j's ray, those that regain half of the fall to the lowest point."""
        shares = np.append(0, (np.arange(POINTS) + 1 + self._link.values.rng.random()) / POINTS)
        points, heights = [], np.empty(len(shares))
        for k, factor in enumerate(len(self._knots) ** shares):
            point = omega.copy()
            point[j] *= factor
            point /= np.linalg.norm(point)
            heights[k], t, _ = self._evidence(point, t, weight)
            points.append((point, t, weight))
        rises, high = np.diff(heights) > 0, heights > (heights[0] + heights.min()) / 2
        return [points[k + 1] for k in np.flatnonzero(rises[:-1] & ~rises[1:] & high[1:-1])]

    def run(self) -> bool:
        """Choose among the present mode and those found, by their mass. Say whether it moved."""
        link, axis, curve = self._link, self._axis, self._link.spline
        own = curve.included, curve.coefficients, curve.polynomial, self._slab, self._residual
        restore, omega, t = snapshot(axis.omega, *own), axis.omega.copy(), np.log(self._slab[VALUE])
        even = np.full(len(self._residual), 1 / np.mean(self._residual**2))
        rays = np.argsort(-np.abs(omega))[:RAYS]
        peaks = [peak for j in rays for peak in self._peaks(omega, j, t, even)]
        modes = [self._climb(*peak) for peak in [(omega, t, even), *peaks] if peaks]
        modes = [self._sparse(mode) for mode in modes]
        noisy = [mode.mass + link.values.rng.gumbel() for mode in modes]
        restore()
        link.evaluate()
        if not (modes and (best := np.argmax(noisy))):
            return False
        self._enter(modes[best])
        return True
