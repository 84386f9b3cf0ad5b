"""A mixture's log density with the labels summed out, and its slope."""

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import BLOCK, exp, log
from bnpreg.custom_steps.kernels.jit import Array, kernel


@kernel
def mixture_slopes(
    heights: Array, locations: Array, precisions: Array, turns: Array, errors: Array, slopes: Array
) -> float:
    """The errors' total log density, for atoms of these log `heights`.

    `slopes` receives each row's: by its error, along the changes `turns[0]` in the atoms' log
    variances and `turns[1]` in their locations, and along `turns[2]` in the locations alone.
    """
    top, mass, total = np.empty(BLOCK), np.empty(BLOCK), 0.0
    for start in range(0, len(errors), BLOCK):
        e, pull, bend = errors[start : start + BLOCK], slopes[0][start:], slopes[1][start:]
        lean = slopes[2][start:]
        for i in range(len(e)):
            top[i], mass[i], pull[i], bend[i], lean[i] = -1e300, 0.0, 0.0, 0.0, 0.0
        for k in range(len(heights)):
            height, location, precision = heights[k], locations[k], precisions[k]
            for i in range(len(e)):
                own = height - precision / 2 * (e[i] - location) ** 2
                top[i] = own if own > top[i] else top[i]
        for k in range(len(heights)):
            height, location, precision = heights[k], locations[k], precisions[k]
            turn, slide, tilt = turns[0, k], turns[1, k], turns[2, k]
            for i in range(len(e)):
                misfit = precision / 2 * (e[i] - location) ** 2
                share = exp(height - misfit - top[i])
                push = share * precision * (e[i] - location)
                bend[i] += share * turn * (misfit - 0.5) + push * slide
                lean[i] += push * tilt
                mass[i] += share
                pull[i] -= push
        for i in range(len(e)):
            total += top[i] + log(mass[i])
            pull[i] /= mass[i]
            bend[i] /= mass[i]
            lean[i] /= mass[i]
    return total
