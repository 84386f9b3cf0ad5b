"""A mixture's log density with the labels summed out, and its slope."""

import numpy as np

from bnpreg.custom_steps.kernels.arithmetic import BLOCK, exp, log
from bnpreg.custom_steps.kernels.jit import Array, kernel


@kernel
def mixture_slopes(
    heights: Array, locations: Array, precisions: Array, turns: Array, errors: Array, slopes: Array
) -> float:
    """The errors' total log density, for atoms of these log `heights`.

    `slopes` receives each row's: by its error, and along the two rows of `turns`, which change
    the atoms' log variances and locations.
    """
    top, mass, total = np.empty(BLOCK), np.empty(BLOCK), 0.0
    for start in range(0, len(errors), BLOCK):
        e, pull, bend = errors[start : start + BLOCK], slopes[0][start:], slopes[1][start:]
        for i in range(len(e)):
            top[i], mass[i], pull[i], bend[i] = -1e300, 0.0, 0.0, 0.0
        for k in range(len(heights)):
            height, location, precision = heights[k], locations[k], precisions[k]
            for i in range(len(e)):
                own = height - precision / 2 * (e[i] - location) ** 2
                top[i] = own if own > top[i] else top[i]
        for k in range(len(heights)):
            height, location, precision = heights[k], locations[k], precisions[k]
            turn, slide = turns[0, k], turns[1, k] * precision
            for i in range(len(e)):
                misfit = precision / 2 * (e[i] - location) ** 2
                share = exp(height - misfit - top[i])
                bend[i] += share * (turn * (misfit - 0.5) + slide * (e[i] - location))
                mass[i] += share
                pull[i] += share * precision * (location - e[i])
        for i in range(len(e)):
            total += top[i] + log(mass[i])
            pull[i] /= mass[i]
            bend[i] /= mass[i]
    return total
