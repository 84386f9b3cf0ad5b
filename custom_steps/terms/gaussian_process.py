"""The move of a Gaussian process: all its sizes at once, and then its coefficients."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Variable
from scipy.optimize import minimize

from bnpreg.custom_steps.engine.hamiltonian import Metric, trajectory
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values, snapshot
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels import collapsed
from bnpreg.custom_steps.kernels.block_sds import trade_factors, update_block_sds
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, prior_curvatures, prior_slopes
from bnpreg.custom_steps.terms.kernel_surface import CollapsedProcess

SHARE = 0.15  # of the sweeps that have a trajectory, ...
BUDGET = 6e7  # ... unless that would add more rough nanoseconds to a sweep
LENGTH = 4.0  # of a trajectory; the curvature understates how far the sizes range
CLIMBS, STEPS = 8, 15  # the most climbs at a chain's start, and gradients in each
SETTLED = 3.0  # a climb's gain in the log density, under which it is the last
FAR = 1e9  # a loss that turns a climb back
WARM_UP = 6  # trajectories that follow
LIKENESS = 8  # the power of two covariates' correlation that weights a swap of their lengths
SWAPS = 3  # for each trajectory, where some are nearly collinear
DISPERSION = 0.7  # the sd of a start's log sizes


class ProcessUpdater(CollapsedProcess):
    def __init__(self, values: Values, work: Working, variable: Variable, alone: bool) -> None:
        super().__init__(values, work, variable, alone)
        self._hypers = np.concatenate(self.sizes)
        sizes, sliced = self.sizes, ("slope_sds", "wave_sds")
        in_path = [own[:, FREE] * (key not in sliced) for key, own in sizes._asdict().items()]
        self._free, self._metric = np.flatnonzero(np.concatenate(in_path)), Metric(LENGTH)
        p = len(sizes.slope_sds)
        owners = np.concatenate([np.arange(p), p + self._owners, [-1]])
        ends = 1 + np.flatnonzero(np.diff(owners, prepend=-1))
        self._blocks = np.column_stack([np.arange(len(ends) - 1), ends[:-1], ends[1:]])
        self._sliced = any(own[:, FREE].any() for own in (sizes.slope_sds, sizes.wave_sds))
        self._move_sds = values.move("process: sds", self._slice_sds)
        pairs = (sizes.slope_sd, sizes.slope_sds), (sizes.wave_sd, sizes.wave_sds)
        self._pairs = [pair for pair in pairs if all(own[:, FREE].all() for own in pair)]
        self.prior_moves = [values.move("process: common sds", self._trade)] * bool(self._pairs)
        (q, rows), count, self._owed = self.design.shape, len(self.knots), 1.0
        self._collapse_cost = q * q / 40 + q + (100_000 + q**3 / 40) / rows
        self._gradient_cost = count * (q / 15 + 3 + len(self._z) / 3) + (200_000 + q**3 / 12) / rows
        self._move_sizes = values.move("process: sizes", self._trajectory, self._metric)
        self._move_pair = values.move("process: swap", self._swap)
        self._likeness = np.triu(np.corrcoef(self._ranks).reshape(p, p), 1).ravel() ** LIKENESS
        self._likeness *= bool(len(self.knots) and sizes.lengths[:, FREE].all())
        self.moves = [self.move("process", self._move)]

    def connect(self, terms: Sequence[TermUpdater]) -> None:
        """The noise's variance trades with the sizes, so it joins them wherever it can."""
        self._rescale = None if self.work.approximate else self.work.rescale
        self._path = np.append(self._free, len(self._hypers))[
            : len(self._free) + bool(self._rescale)
        ]
        curvatures = np.append(prior_curvatures(self._hypers), 0)
        self._prior = np.diag(np.maximum(curvatures, 0.25)[self._path])

    def _trajectory_cost(self) -> float:
        return (1 + self._metric.steps()) * self._gradient_cost * bool(len(self._free))

    def _share(self) -> float:
        return min(SHARE, BUDGET / (1 + self._trajectory_cost() * len(self.work.weight)))

    def _swap_share(self) -> float:
        return SWAPS * self._share() * min(self._likeness.sum(), 1)

    def cost(self) -> float:
        return self._collapse_cost + self._share() * self._trajectory_cost()

    def _set(self, logs: np.ndarray) -> None:
        np.concatenate(self.sizes, out=self._hypers)
        self._hypers[self._free, VALUE], start = np.exp(logs), 0
        for own in self.sizes:
            own[:, VALUE], start = self._hypers[start : start + len(own), VALUE], start + len(own)

    def _logs(self) -> np.ndarray:
        return np.log(np.concatenate(self.sizes)[self._free, VALUE])

    def _position(self) -> np.ndarray:
        return np.append(self._logs(), 0)[: len(self._path)]

    def _curvature(self) -> np.ndarray:
        return self.information()[np.ix_(self._path, self._path)]

    def _density(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Of the free log sizes, and then any shift of the noise's log variance, less its prior."""
        self._set(position[: len(self._free)])
        self.system.noise[:] = self.work.noise * np.exp(-position[len(self._free) :].sum())
        evidence, slopes = self.gradient()
        return evidence + prior_slopes(self._hypers, slopes), slopes[self._path]

    def _trajectory(self, reverse: bool) -> bool:
        """Return whether the factor is that of the new sizes."""
        values, metric = self.values, self._metric
        if self._rescale and self.work.surrogate:  # which only new data can bring
            return False
        # Later, one in three: a curvature costs as much as a trajectory.
        due = metric.step.count < WARM_UP or metric.step.count % 3 == 0
        if values.tuning and due and np.isfinite(self.factor()):
            metric.learn(self._curvature())
        restore, position = snapshot(*self.sizes), self._position()
        ratio = trajectory(values, metric, self._prior, self._density, position)
        if self._rescale(position[-1], ratio) if self._rescale else values.accept(ratio):
            if self._rescale:  # The weights now hold what `system.noise` did.
                self.collapse()
            return True
        restore()
        self.system.noise[:] = self.work.noise
        return False

    def _swap(self, reverse: bool) -> bool:
        """Exchange the lengths of two covariates, of which either could stand in for the other."""
        lengths, rng = self.sizes.lengths, self.values.rng
        chosen = rng.choice(len(self._likeness), p=self._likeness / self._likeness.sum())
        pair = np.array(divmod(chosen, len(lengths)))

        def density() -> float:
            return self.evidence()[0] + prior_slopes(lengths, np.zeros(len(lengths)))

        restore, before = snapshot(lengths), density()
        lengths[pair, VALUE] = lengths[pair[::-1], VALUE]
        if not (accepted := self.values.accept(density() - before)):
            restore()
        return accepted

    def _slice_sds(self, reverse: bool) -> bool:
        self._factor()
        first, sds = self.first, self._sds * self._variance[0, 0] ** 0.5
        moments = collapsed.posterior_covariance(self.system)[:first, : first + 1] / sds[:, None]
        moments[:, :-1] /= sds
        moments[:, -1] = self.posterior_mean()[:first] / sds
        own = self.sizes.slope_sds, self.sizes.wave_sds
        hypers, blocks = np.concatenate(own), self._blocks[:: -1 if reverse else 1].copy()
        update_block_sds(self.values.state, hypers, blocks, moments)
        own[0][:], own[1][:] = np.split(hypers, [len(own[0])])
        return False

    def _trade(self, reverse: bool) -> None:
        for common, own in self._pairs:
            trade_factors(self.values.state, common[0], own)

    def _factor(self) -> None:
        if not (self._factored or np.isfinite(self.factor())):
            raise FloatingPointError("The posterior of a Gaussian process is singular.")

    def _move(self, reverse: bool) -> None:
        self.collapse()
        due, self._owed = divmod(self._owed + self._share(), 1)
        moves = [self._move_sizes] * bool(due and len(self._free)) + [self._move_sds] * self._sliced
        moves += [self._move_pair] * bool(self.values.rng.random() < self._swap_share())
        self._factored = False
        for move in moves[:: -1 if reverse else 1]:
            self._factored = move(reverse)
        self._factor()
        self.draw()

    def _climb(self) -> float:
        """Go uphill by L-BFGS, in units of the average information here. Return the gain."""
        start = self._position()
        before, curvature = self._density(start)[0], self._curvature()
        if not np.isfinite(before + curvature.sum()):
            return 0.0
        sizes, axes = np.linalg.eigh(curvature + self._prior)
        units = axes / np.sqrt(np.maximum(sizes, self._prior.diagonal().min()))

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            logp, slope = self._density(start + units @ x)
            return (before - logp, -slope @ units) if np.isfinite(logp) else (FAR, 0 * x)

        best = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", options={"maxfun": STEPS})
        self._set((position := start + units @ best.x)[: len(self._free)])
        if self._rescale:
            self._rescale(position[-1], np.inf)
        return -best.fun

    def start(self) -> None:
        """Scatter the sizes, and climb from there with the noise's scale kept near the misfit.

        Among many rows the posterior is so narrow that trajectories would take too long to find it.
        """
        work, full = self.work, self.work.weight.copy()
        work.residual += self.value
        self._set(self._logs() + DISPERSION * self.values.rng.standard_normal(len(self._free)))
        self.evaluate()
        work.residual -= self.value
        for _ in range(CLIMBS * bool(len(self._free))):
            self.collapse()
            gain, self._factored = self._climb(), False
            self.collapse()
            self._factor()
            self.draw()
            if not self._rescale:
                work.weight[:] = full / np.clip(np.mean(work.residual**2 * full), 1e-3, 1)
            if not gain > SETTLED:
                break
        for _ in range(WARM_UP):
            self._owed = 1.0
            self._move(False)
        work.weight[:] = full
