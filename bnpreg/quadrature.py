"""Integrates each group's likelihood over its effect, or its intercept and slope, under G.

The likelihood is costly, and smooth however spiky G is. So it is evaluated on one grid, which
follows the posterior under a normal that covers all of G's atoms, and is interpolated from there
under each atom's own normal. Arrays run over chain, draw and group.
"""

from collections import deque
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bnpreg.models.terms.population import Population

NODES = np.linspace(-5.5, 5.5, 12)  # in sds of the effect's posterior
STEP = NODES[1] - NODES[0]
NARROW, WIDE = 0.6, 1.4  # the posterior sds, in a grid's width, that it integrates well
CLOSER = STEP / NODES[-1]  # the width that just spans a node's two neighbours
CLIFF = 10  # the ratio of bends along a grid past which it is no parabola
MOST_GRIDS = 8

type LogLikelihood = Callable[[np.ndarray], np.ndarray]


class Grid(NamedTuple):
    """A log likelihood at `centre + width * NODES`."""

    centre: np.ndarray
    width: np.ndarray
    logs: np.ndarray

    def weighted(self, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        return self.logs - ((_nodes(self.centre, self.width) - mean) / sd) ** 2 / 2

    def posterior(self, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, ...]:
        """Under a normal prior: whether the grid suits it, and its centre and sd, in widths."""
        logs = self.weighted(mean, sd)
        shares = softmax(logs, 0)
        middle = np.tensordot(NODES, shares, 1)
        spread = np.sqrt(np.maximum(np.tensordot(NODES**2, shares, 1) - middle**2, 0))
        # A peak between two nodes, or past the last, shows in the parabola through the highest.
        top = logs.argmax(0).clip(1, len(NODES) - 2)
        left, peak, right = (np.take_along_axis(logs, top[None] + j, 0)[0] for j in (-1, 0, 1))
        bend = np.maximum(2 * peak - left - right, (STEP * self.width / sd) ** 2)
        laplace = (spread < NARROW) | (abs(middle) > NODES[-1] / 2)
        return (
            (abs(middle) < 1) & (spread > NARROW) & (spread < WIDE),
            np.where(laplace, NODES[top] + STEP * (right - left) / (2 * bend), middle),
            np.where(laplace, np.maximum(STEP / np.sqrt(bend), spread * (spread < NARROW)), spread),
        )

    def at(self, places: np.ndarray) -> np.ndarray:
        """Parabolas whose bend is the harmonic mean of those at their ends.

        They are exact for normal noise, and do not overshoot beside a steep fall.
        """
        bends = -np.diff(self.logs, 2, axis=0)
        left, right = np.concatenate([bends[:1], bends]), np.concatenate([bends, bends[-1:]])
        alike = left * right > 0
        bends = 2 * left * right * alike / np.where(alike, left + right, 1)
        bends[[0, -1]] = np.maximum(bends[[0, -1]], 0)  # Past the ends, it must not turn upwards.
        below = ((places - NODES[0]) / STEP).clip(0, len(NODES) - 2).astype(int)
        t, parts = (places - NODES[below]) / STEP, (self.logs[:-1], self.logs[1:], bends)
        start, end, bend = (np.take_along_axis(part, below, 0) for part in parts)
        return start + t * (end - start + (1 - t) * bend / 2)

    def under(self, mean: np.ndarray, sd: np.ndarray, ceiling: "Grid | None" = None) -> np.ndarray:
        """The log of the likelihood's mean under a normal, by the trapezoid rule."""
        suits, middle, spread = self.posterior(mean, sd)
        middle, spread = np.where(suits, 0, middle), np.where(suits, 1, spread)
        places = _nodes(middle, spread)
        logs = np.minimum(self.at(places), ceiling.at(places)) if ceiling else self.at(places)
        logs -= ((self.centre + self.width * places - mean) / sd) ** 2 / 2
        total = np.exp(logs - (top := logs.max(0))).sum(0)
        return top + np.log(total * STEP * spread * self.width / (sd * np.sqrt(2 * np.pi)))


def _nodes(centre: np.ndarray, width: np.ndarray) -> np.ndarray:
    return centre + width * NODES[:, None, None, None]


def _fitted(mean: np.ndarray, sd: np.ndarray, log_likelihood: LogLikelihood) -> Grid:
    """A grid that moves to the posterior's peak, and takes its width, until it suits."""
    centre, width = np.broadcast_arrays(mean, sd)
    for _ in range(MOST_GRIDS):
        grid = Grid(centre, width, np.stack([*map(log_likelihood, _nodes(centre, width))]))
        suits, middle, spread = grid.posterior(mean, sd)
        if suits.all():
            break
        # Beside a cliff, as under a log link, a parabola is far too narrow: close in on the top.
        bends, top = abs(np.diff(grid.logs, 2, axis=0)), grid.weighted(mean, sd).argmax(0)
        cliff = (spread < CLOSER) & (bends.max(0) > CLIFF * bends.min(0))
        middle = np.where(cliff, NODES[top], middle)
        spread = np.where(cliff, np.where(top % (len(NODES) - 1), CLOSER, 1), spread)
        centre, width = centre + width * middle, width * spread
    return grid


def _slope(mean: np.ndarray, C: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of a slope, given the intercept."""
    gain = C[0, 1] / C[0, 0]
    return mean[1] + gain * (intercept - mean[0]), np.sqrt(C[1, 1] - gain * C[0, 1])


def integrate(G: Population, groups: int, log_likelihood: LogLikelihood) -> np.ndarray:
    """The log of each group's mean likelihood. Its argument has the columns on a last axis."""
    log_weights = np.moveaxis(G.log_weights, -1, 0)[..., None]
    atoms = G.atoms.transpose(2, 3, 0, 1)[..., None] * np.ones(groups)
    gaps = G.atoms - G.atoms.mean(2, keepdims=True)
    own, between = G.root @ G.root.mT, gaps.mT @ gaps / len(atoms)
    C, wide = (matrix.transpose(2, 3, 0, 1)[..., None] for matrix in (own, own + between))
    level, sd = atoms.mean(0), np.sqrt(C[0, 0])

    if not C.any():
        logs = (log_likelihood(atom[..., None]) for [atom] in atoms)
    elif len(C) == 1:
        grid = _fitted(level[0], np.sqrt(wide[0, 0]), lambda b: log_likelihood(b[..., None]))
        logs = (grid.under(atom, sd) for [atom] in atoms)
    else:
        lines = deque[tuple[np.ndarray, Grid]](maxlen=len(NODES))  # along the slope, at each node

        def marginal(intercept: np.ndarray) -> np.ndarray:
            prior = _slope(level, wide, intercept)
            line = _fitted(*prior, lambda b: log_likelihood(np.stack([intercept, b], -1)))
            lines.append((intercept, line))
            return line.under(*prior)

        def around(atom: np.ndarray) -> np.ndarray:
            values = np.stack([line.under(*_slope(atom, C, at)) for at, line in lines])
            return grid._replace(logs=values).under(atom[0], sd, ceiling)

        grid = _fitted(level[0], np.sqrt(wide[0, 0]), marginal)
        # Past the grid, an atom's share must stay below that of the best slope, which falls away.
        excess = np.stack([line.logs.max(0) for _, line in lines]) - grid.logs
        ceiling = grid._replace(logs=grid.logs + excess.max(0) + 1)
        logs = (around(atom) for atom in atoms)
    return reduce(np.logaddexp, map(np.add, logs, log_weights))
