"""A Gaussian process as a regression whose coefficients are integrated out."""

from functools import partial
from itertools import pairwise

import numpy as np
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.span import PriorScale
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values, multiply
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels import collapsed
from bnpreg.custom_steps.kernels.lapack import upper_factor
from bnpreg.custom_steps.kernels.multilevel import weight_ratio
from bnpreg.custom_steps.kernels.plate import plate_columns, plate_pull
from bnpreg.custom_steps.kernels.products import cross
from bnpreg.custom_steps.kernels.slice import FREE, VALUE
from bnpreg.models.graph import parameters, source
from bnpreg.models.terms.coefficients import Coefficients
from bnpreg.models.terms.gaussian_process import NUGGET, KernelSurface, Sizes, column_sds

ONE = np.ones((1, 1))
NUDGE = 1e-4  # of a log length, for a difference


class CollapsedProcess(TermUpdater):
    op, uses_blas, moving_columns = KernelSurface, True, True
    suits_surrogate = False  # which fits its many columns less well

    @classmethod
    def match(cls, values: Values, work: Working, variable: Variable, alone: bool) -> bool:
        term = source(variable)
        ownable = values.can_own(term.owner.inputs[-1], term, family=Coefficients)
        return alone and ownable and len(work.noise) == 1

    def __init__(self, values: Values, work: Working, variable: Variable, alone: bool) -> None:
        super().__init__(values, work, term := source(variable), alone)
        z, waves, ranks, knots, _, _, coefficients = term.owner.inputs
        mean, variance, P, *_ = parameters(coefficients)
        self.B, self._variance = values.array(coefficients), values.array(variance)
        values.own(coefficients)
        level, self._owners, self._orders = map(values.constant, P.owner.inputs[1:4])
        self._level, self.has_level = level, True
        self.sizes = Sizes._make(
            values.hyper(size, P, *[term] * (j < 2)).reshape(-1, 7)
            for j, size in enumerate(P.owner.inputs[4:])
        )

        component = np.zeros(len(self.B), np.int64)
        self.system = collapsed.new_system(values.array(mean), component, work.weight, ONE.copy())
        self.design, self.response = np.split(
            self.system.columns[:, : len(work.weight)], [len(self.B)]
        )
        self.knots, self._data = values.constant(knots), [values.rows(v) for v in (z, waves, ranks)]
        self.first = len(self.B) - len(self.knots)
        self._ranks = np.empty((self._data[2].shape[1], len(work.weight)))
        self.moving_columns, self._axes = bool(len(self.knots)), self.knots.T.copy()
        # The knots' kernel matrix, above scratch for a gradient by it.
        self._kernel, self.P = np.zeros((2 * len(self.knots), len(self.knots))), np.eye(len(self.B))
        self._lengths, self._weight = np.zeros(len(self._ranks)), np.zeros(len(work.weight))
        self.reread()

    def reread(self) -> None:
        self._z, waves, self._ranks[:] = (own[self.work.rows].T for own in self._data)
        self.design[1 : self.first] = np.vstack([self._z, waves])
        self._lengths[:] = self._weight[:] = 0
        self._stale = self.first  # the first column whose products are not known

    def _place(self) -> None:
        """Set the knots' columns and P from the sizes."""
        sizes, first, count = (
            Sizes._make(own[:, VALUE] for own in self.sizes),
            self.first,
            len(self.knots),
        )
        lengths, kernel = sizes.length * sizes.lengths, self._kernel[:count]
        # A trip through the point may change a last bit.
        if count and not (np.abs(lengths - self._lengths) < 1e-14 * lengths).all():
            self._lengths[:], self._stale = lengths, first
            plate_columns(self._ranks, lengths, self.knots, self.system.columns[first:], True)
            plate_columns(self._axes, lengths, self.knots, kernel, True)
            kernel.flat[:: count + 1] += NUGGET
        self._sds = column_sds(self._level, self._owners, self._orders, sizes, np)
        self.P.flat[: first * len(self.P) : len(self.P) + 1] = self._sds**-2
        np.divide(kernel, sizes.amplitude**2, out=self.P[first:, first:])

    def evaluate(self) -> None:
        self._place()
        self.value = self.B[:, 0] @ self.design

    def collapse(self) -> None:
        """Take the term out of the residual. Under rescaled weights, old products still serve."""
        np.add(self.work.residual, self.value, out=self.response)
        self.system.noise[:] = self.work.noise
        ratio, self._weight[:] = weight_ratio(self.work.weight, self._weight), self.work.weight
        self.system.gram[:] *= ratio
        collapsed.set_gram(self.system, self._stale if ratio else 0, len(self.B) + 1)
        self._stale = len(self.B)

    def factor(self) -> float:
        """The log evidence at the present sizes, less half the log determinant of P."""
        self._place()
        if self._stale < len(self.B):
            collapsed.set_gram(self.system, self._stale, len(self.B))
            self._stale = len(self.B)
        return collapsed.factor(self.system, self.P, self._variance, ONE)

    def posterior_mean(self) -> np.ndarray:
        return collapsed.solve(self.system, np.zeros(len(self.B)))[:, 0]

    def draw(self) -> None:
        """Draw the coefficients from the factor, and put the term back."""
        self.B[:] = collapsed.solve(self.system, self.values.rng.standard_normal(len(self.B)))
        self.value = self.B[:, 0] @ self.design
        np.subtract(self.response, self.value, out=self.work.residual)

    def _by_size(
        self, columns: np.ndarray, amplitude: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        """Slopes by the log sizes, from those by the logs of sds and lengths, on the last axis."""
        slopes, waves = np.split(columns[..., 1:], [len(self._lengths)], -1)
        owned = self._owners[:, None] == np.arange(len(self.sizes.wave_sds))
        decay = -self.sizes.decay[0, VALUE] * waves @ np.log(self._orders)[:, None]
        length, slope, wave = (own.sum(-1, keepdims=True) for own in (lengths, slopes, waves))
        lengths = lengths[..., : len(self.sizes.lengths)]
        every = Sizes(length, lengths, amplitude, slope, slopes, wave, waves @ owned, decay)
        return np.concatenate(every, -1)

    def evidence(self) -> tuple[float, np.ndarray]:
        """The log marginal likelihood, less what no size and no factor on the noise changes, and
        the factor of the knots' prior precision."""
        system, noise = self.system, self.system.noise[0, 0]
        total = self.factor() - np.log(self._sds).sum()
        total += (self.work.count * np.log(noise) - noise * system.gram[-1, -1]) / 2
        root = self.P[self.first :, self.first :].copy()
        if len(root) and not upper_factor(root, False):
            return np.nan, root
        return total + np.log(root.diagonal()).sum(), root

    def gradient(self) -> tuple[float, np.ndarray]:
        """The log evidence, and its slopes by the log sizes and by the noise's log variance."""
        system, first, count = self.system, self.first, len(self.knots)
        (evidence, inverse), rows, noise = self.evidence(), self.work.count, system.noise[0, 0]
        b = self.posterior_mean()
        moments = collapsed.posterior_covariance(system)  # about zero, but for the constant's
        squares = (moments.diagonal()[:first] + b[:first] ** 2) / self._variance[0, 0]
        amplitude, lengths = np.zeros(1), np.zeros(len(self._lengths))
        signed = np.append(b, -1)
        misfit = signed @ system.gram @ signed + np.vdot(moments[:, :-1], system.gram[:-1, :-1])
        if count:
            mixing = -moments[first:]
            mixing[:, :-1] -= b[first:, None] * b
            mixing[:, -1] = b[first:]
            geometry = self._lengths, self.knots
            lengths += (
                noise
                * plate_pull(
                    self._ranks, *geometry, system.columns, first, system.weight, mixing, True
                )[-1]
            )
            own = mixing[:, first:-1] / self._variance
            amplitude -= (self.P[first:, first:] * own).sum() + count
            upper_factor(inverse, True)
            inverse = np.triu(inverse) + np.triu(inverse, 1).T
            self._kernel[count:] = (inverse + own) / (2 * self.sizes.amplitude[0, VALUE] ** 2)
            select = np.eye(count, 2 * count, count)
            lengths += plate_pull(
                self._axes, *geometry, self._kernel, 0, np.ones(count), select, True
            )[-1]
        slopes = self._by_size(squares / self._sds**2 - 1, amplitude, lengths)
        return evidence, np.append(slopes, (noise * misfit - rows) / 2)

    def information(self) -> np.ndarray:
        """The log sizes' average information (Gilmour, Thompson and Cullis 1995), after `factor`.

        It is half of U' inv(V) U, where V is the rows' marginal covariance, and a column of U is
        V's derivative times inv(V) y.
        """
        system, first, weight = self.system, self.first, self.work.weight * self.system.noise[0]
        b = self.posterior_mean()
        pull, columns = weight * (self.response[0] - b @ self.design), self.design[first:]
        kernel, nudged = self._kernel[: len(columns)], np.empty(columns.shape)
        by_length, among = np.zeros((len(self._lengths), len(weight))), np.empty(kernel.shape)
        through = np.zeros((len(self._lengths), len(columns)))
        precision = self.P[first:, first:] / self._variance
        for j, step in enumerate(np.eye(len(self._lengths)) if len(columns) else ()):
            lengths = self._lengths * np.exp(NUDGE * step)
            plate_columns(self._ranks, lengths, self.knots, nudged, True)
            plate_columns(self._axes, lengths, self.knots, among, True)
            nudged -= columns
            among -= kernel - NUGGET * np.eye(len(kernel))
            by_length[j] = b[first:] @ nudged
            through[j] = nudged @ pull - among @ b[first:] * precision[0, 0] / kernel[0, 0]
        by_length += np.linalg.solve(precision, through.T).T @ columns
        own = 2 * self.design[:first].T * b[:first], 2 * (b[first:] @ columns)[:, None]
        U = np.ascontiguousarray(
            np.vstack([self._by_size(*own, by_length.T / NUDGE).T, pull / weight])
        )
        explained = np.linalg.solve(system.R[:, :-1].T, self.design @ (U * weight).T)
        return (cross(U, U, weight, 0)[:, :-1] - explained.T @ explained) / 2

    def watch(self, rows: np.ndarray) -> list[np.ndarray]:
        return [self.value[rows] - self.value.mean()]

    def row_data(self) -> np.ndarray | None:
        return self._z

    def columns(self) -> np.ndarray:
        return self.design

    def scales(self) -> list[PriorScale]:
        sizes, ends = self.sizes, (1, 1 + len(self._z), self.first, None)
        every = zip(pairwise(ends), (sizes.slope_sd, sizes.wave_sd, sizes.amplitude), strict=True)
        return [
            PriorScale(slice(*at), partial(multiply, own[0])) for at, own in every if own[0, FREE]
        ]

    def linear_prior(self, response: int) -> tuple[np.ndarray, np.ndarray]:
        precision = self.P / self._variance
        return precision, precision @ (self.system.mean - self.B)[:, 0]

    def shift(self, response: int, amounts: np.ndarray) -> None:
        self.B[: len(amounts), 0] += amounts
        self.value += amounts @ self.design[: len(amounts)]
