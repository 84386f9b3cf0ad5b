"""The prior sds of blocks of a regression's coefficients, with all of those integrated out."""

import math
from typing import NamedTuple

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import add, cholesky, dot
from bnpreg.custom_steps.kernels.jit import Array, kernel
from bnpreg.custom_steps.kernels.slice import FREE, VALUE, log_prior, slice_sample

WIDTH = 3.0  # of a slice's first interval, in log sds


class BlockSd(NamedTuple):
    """The evidence and the prior, as the sd of the block that begins at `start` grows by e^t."""

    hyper: Array
    moments: Array
    start: int
    scratch: Array  # with one more row than the block has

    def __call__(self, t: float) -> float:
        A, size, extra = self.scratch, len(self.scratch) - 1, math.exp(-2 * t) - 1
        for i in range(size):
            row = self.moments[self.start + i]
            A[size, i] = row[-1]
            for j in range(i + 1):
                A[i, j] = extra * row[self.start + j] + (i == j)
        log_det, x = cholesky(A, size), self.hyper[VALUE] * math.exp(t)
        fit = extra * dot(A[size][:size], A[size]) / 2
        return log_prior(self.hyper, math.log(x), x) - size * t - log_det - fit


@kernel
def update_block_sds(state: Array, hypers: Array, blocks: Array, moments: Array) -> None:
    """Slice-sample in turn each hyper that `blocks` names, with its first and past-last column.

    `moments` is the coefficients' posterior covariance with their mean as a last column, in units
    of the prior sds. It is spent.
    """
    for block in blocks:
        hyper, start, stop = hypers[block[0]], block[1], block[2]
        if not hyper[FREE]:
            continue
        target = BlockSd(hyper, moments, start, np.empty((stop - start + 1, stop - start)))
        t = slice_sample(state, target, 0.0, WIDTH)
        hyper[VALUE] *= math.exp(t)
        extra = math.exp(-2 * t) - 1
        for j in range(start, stop):  # Sherman and Morrison's update, for one more precision
            row = moments[j].copy()
            for i in range(len(moments)):
                add(moments[i], -extra * row[i] / (1 + extra * row[j]), row)


class Trade(NamedTuple):
    """The priors, as a common factor grows by e^t and each own factor shrinks by it."""

    common: Array
    own: Array

    def __call__(self, t: float) -> float:
        x = self.common[VALUE] * math.exp(t)
        total = log_prior(self.common, math.log(x), x)
        for hyper in self.own:
            x = hyper[VALUE] * math.exp(-t)
            total += log_prior(hyper, math.log(x), x)
        return total


@kernel
def trade_factors(state: Array, common: Array, own: Array) -> None:
    factor = math.exp(slice_sample(state, Trade(common, own), 0.0, WIDTH / math.sqrt(len(own))))
    common[VALUE] *= factor
    for hyper in own:
        hyper[VALUE] /= factor
