"""The moves of an index that selects its columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.special import logit

from bnpreg.custom_steps.engine.values import SHARE_PRIORS, Values
from bnpreg.custom_steps.kernels.direction import Axis
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.selection import Choice, update_selection
from bnpreg.custom_steps.kernels.slice import FREE, POWER, VALUE
from bnpreg.custom_steps.terms.direction import Direction
from bnpreg.models.distributions import VonMisesFisher
from bnpreg.models.graph import made_by, parameters, source
from bnpreg.models.terms.pilot import whitener
from bnpreg.models.terms.selection import Selected

FEW_COLUMNS = 16  # up to which a sweep tries them all
SHARE = 4  # Among more it tries one in so many, since a draw has about so many sweeps or more.


def can_select(values: Values, weights: Variable, index: Variable) -> bool:
    """Whether the weights are `Selected`, and all behind them is in the step's hands."""
    if not (made_by(weights, Selected) and values.graph.only(weights, index)):
        return False
    direction, included, _ = weights.owner.inputs
    return values.can_own(direction, weights, family=VonMisesFisher) and values.can_own(
        included, weights, family=pm.Bernoulli
    )


class Selection(Direction):
    """The included weights turn on their own sphere, and columns come and go."""

    whole_sphere = False

    def __init__(self, link: Any, weights: Variable, varying: Any) -> None:
        values, (direction, included, owner) = link.values, weights.owner.inputs
        super().__init__(link, direction, varying)
        self._direction, self._included = values.array(direction), values.array(included)
        self._owner, count = values.constant(owner), len(self._included)
        values.own(direction, included)
        chance = source(parameters(included)[0])
        self._chance = values.hyper(chance, *[included] * (not chance.ndim), priors=SHARE_PRIORS)
        self._learns = bool(self._chance[..., FREE].any())
        starts = np.searchsorted(self._owner, np.arange(count + 1))
        metric = self._index.inverse.T @ self._index.inverse
        self._choice = Choice(
            self._direction, self._included, starts, metric, np.zeros(count), np.zeros(count)
        )
        if self._learns:  # The jumps have the chance integrated out.
            (a, b), others = self._chance[POWER : POWER + 2], np.arange(count)
            self._choice.crowding[:] = np.log((a + others) / (b + count - 1 - others))
        self._window = max(min(count, FEW_COLUMNS), -(-count // SHARE))
        self._jump: Callable | None = None
        self._part: tuple[bytes, Axis] = b"", self._index

        jumps = [link.move("selection", self._select)]
        if link.prior and not varying:
            jumps.append(link.move("first column", self._move_first))
        self.moves, self.exact_moves = self.moves + jumps, self.exact_moves + jumps
        link.prior_moves.append(values.move("idle weights", self._move_idle))

    def _inside(self) -> np.ndarray:
        return self._included[self._owner] > 0

    def _weights(self) -> np.ndarray:
        kept = self._direction * self._inside()
        return kept / (np.linalg.norm(kept) or 1)

    def cost(self) -> float:
        size, rows = self._inside().sum(), len(self._link.u)
        return (1 + self._state.steps + self._window) * (6 + size / 3) + 50_000 / rows

    def read_prior(self) -> None:
        super().read_prior()
        self._index.omega[:] = self._weights()
        if not self._learns:
            self._choice.log_odds[:] = logit(self._chance[..., VALUE])

    def start(self, response: np.ndarray) -> None:
        """Keep each column with a chance that grows with its part in the starting direction."""
        if self._start(self._direction, response):
            parts = np.bincount(self._owner, self._direction**2)
            self._included[:] = self._values.rng.random(len(parts)) < parts * len(parts)

    def _turn(self, exact: bool, reverse: bool) -> None:
        if (inside := self._inside()).sum() < 2:
            return
        if self._part[0] != (key := inside.tobytes()) or self._link.imputed:
            A = whitener(self._choice.metric[np.ix_(inside, inside)])
            own = Axis(np.empty(len(A)), self._index.X[inside], A, np.linalg.inv(A), 0 * A[0])
            self._part = key, own
        axis, length = self._part[1], np.linalg.norm(self._direction[inside])
        axis.omega[:] = self._direction[inside] / length
        axis.pull[:] = self._index.pull[inside] * length
        self._travel(axis, exact)
        self._direction[inside], self._index.omega[inside] = axis.omega * length, axis.omega

    def _select(self, reverse: bool) -> None:
        link, varying = self._link, self.varying and self.varying.release()
        if self._jump is None:
            own = self._values.state, self._choice, self._index, link.spline
            rows = link.work.residual[0], link.work.weight
            self._jump = bind(update_selection, *own, *rows, then=(varying, 1))
        self._jump(varying, self._window)
        self._index.omega[:] = self._weights()
        if self.varying:
            self.varying.restore()
        self._draw_chance()

    def _draw_chance(self) -> None:
        if self._learns:
            (a, b), count = self._chance[POWER : POWER + 2], self._included.sum()
            drawn = self._values.rng.beta(a + count, b + len(self._included) - count)
            self._chance[VALUE] = min(max(drawn, 1e-300), 1 - 1e-16)

    def _move_first(self, reverse: bool) -> None:
        """Between no column and one, with the link integrated out: an empty index frees it."""
        link, included, values = self._link, self._included, self._values
        if (count := included.sum()) > 1:
            return
        column = included.argmax() if count else values.rng.integers(len(included))
        odds = self._choice.log_odds[column] + self._choice.crowding[0] + np.log(len(included))
        now = link.collapse()
        included[column] ^= 1
        link.turn(self._weights())
        then = link.collapse()
        if not values.accept(then[0] - now[0] + (-odds if count else odds)):
            included[column] ^= 1
            link.turn(self._weights())
            then = now
        link.draw_coefficients(then[1])
        self._draw_chance()

    def _move_idle(self, reverse: bool) -> None:
        """The excluded weights, and the others' length: a Crank-Nicolson step of w in w / |w|."""
        rng, old, pull = self._values.rng, self._direction, self._index.pull
        inside, angle = self._inside(), np.pi / 2 / max(np.linalg.norm(pull), 1) ** 0.5
        new = np.cos(angle) * rng.chisquare(len(old)) ** 0.5 * old
        new += np.sin(angle) * rng.standard_normal(len(old))
        new[inside] = np.linalg.norm(new[inside]) * self._index.omega[inside]
        new /= np.linalg.norm(new)
        if self._values.accept(pull @ (new - old)):
            old[:] = new
