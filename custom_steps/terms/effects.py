"""The updater of groups' intercepts and slopes that are normal, or normal around a DP's atoms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.clusters import centred_normal, recognise
from bnpreg.custom_steps.engine.moves import Move
from bnpreg.custom_steps.engine.span import Span
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import SHARE_PRIORS, Values, fixed
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels import population
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.kernels.multilevel import runs_of, scatter
from bnpreg.custom_steps.kernels.population_mixture import (
    draw_labels,
    planes_given_effects,
    update_population,
)
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.terms.grouping import read_codes, spread_over
from bnpreg.models.constants import is_random
from bnpreg.models.graph import parameters, source
from bnpreg.models.terms.effects import Effects
from bnpreg.models.terms.population import GroupVectorRV, Prior

MOST_ROUNDS = 8
MOST_SPANNED = 300, 2e6  # groups, and groups times rows, to give as dense columns


@dataclass
class Widths:
    """Of the slices: for each sd, each partial correlation and the share within atoms."""

    widths: np.ndarray
    count: int = 0

    def gain(self) -> float:
        self.count += 1
        return 2 / (5 + self.count)


class GroupEffects(TermUpdater):
    """The effects, and their population's moves. A `MixedModel` draws them with other terms."""

    op = Effects

    @classmethod
    def match(cls, values: Values, work: Working, variable: Variable, alone: bool) -> bool:
        codes, _, *design = source(variable).owner.inputs
        return len(work.noise) == 1 and not any(map(is_random, [codes, *design]))

    def __init__(self, values: Values, work: Working, variable: Variable, alone: bool) -> None:
        super().__init__(values, work.base, source(variable), alone)
        effects = self.variable.owner.inputs[1]
        traced = values.array(effects).reshape(len(values.array(effects)), -1)
        (count, size), self.codes = traced.shape, read_codes(values, self.variable, len(traced))
        prior = self._own(source(effects), size) if alone else None
        self.owned, self.multiplied = prior is not None, work is not work.base
        prior = prior or self._normal(np.tile(fixed(1), (size, 1)))
        centre, sd, partials, within, atoms, self.mixture = prior
        counts = self.mixture.counts if self.mixture else np.zeros(1)
        scratch = np.zeros((size, count)), np.zeros(count, np.int64), 0 * atoms
        root = np.zeros((size, size))
        self.groups = groups = population.Groups(
            traced, centre, sd, partials, within, atoms, counts, *scratch, root, root.copy()
        )
        self.design = np.ones((size, len(self.codes)))
        self._multiplier = work.multiplier
        self.reread()
        self.mixed, self.has_level = len(atoms) > 1, self.owned and not self.multiplied
        self._unpack, self._pack = bind(population.unpack, groups), bind(population.pack, groups)
        self.value = np.zeros(len(self.codes))
        self._add_value = bind(
            scatter, runs_of(self.codes), self.design, groups.effects, 1.0, self.value
        )
        self._prior = np.zeros((size, size)), np.zeros(size)
        self._shift_prior = bind(population.shift_prior, groups, *self._prior)
        self._shift = bind(population.shift_groups, groups, then=(np.zeros(1),))
        if self.mixed:
            values.scratch.append(groups.labels)
            planes = np.zeros((size, size + 1, count))
            self._given_effects = bind(planes_given_effects, groups, planes)
            self._draw_labels = bind(draw_labels, values.state, groups, self.mixture, planes, 0)

    def reread(self) -> None:
        design = self.variable.owner.inputs[2:]
        columns = (self.values.rows(design[0]) - self.groups.centre).T if design else 1.0
        self.design[:] = columns * self._multiplier

    def connect(self, terms: Sequence[TermUpdater]) -> None:
        """A mixture needs many rounds. Beside slower curves, a draw can take them all at once."""
        (size, count), slowest = self.groups.effects.shape, not any(term.moves for term in terms)
        affordable = (6_000 + len(self.codes)) / ((20 if slowest else 32) * size * (count + 25))
        self._rounds = int(np.clip(round(affordable * self.mixed), 1, MOST_ROUNDS))
        self._every_sweep = slowest or self._rounds == 1

    def _normal(self, sd: np.ndarray) -> tuple:
        size = len(sd)
        partials = np.tile(fixed(0.5), (size * (size - 1) // 2, 1))
        return np.zeros(size), sd, partials, fixed(1), np.zeros((1, size)), None

    def _own(self, effects: Variable, size: int) -> tuple | None:
        values = self.values
        if size == 1 and (sd := centred_normal(values, effects, self.variable)) is not None:
            values.own(effects)
            return self._normal(values.hyper(sd, effects)[None])
        if not values.can_own(effects, self.variable, family=GroupVectorRV):
            return None
        prior, (atoms, mix) = Prior(*parameters(effects)), self._normal(np.ones((size, 7)))[-2:]
        if values.array(prior.sticks).size:
            if not values.can_own(prior.atoms, effects, family=pm.Normal):
                return None
            mix, owned = recognise(values, (prior.sticks, effects), None, None)
            if not owned:
                return None
            mix, atoms = (
                mix._replace(free_locations=True),
                values.array(prior.atoms).reshape(-1, size),
            )
            values.own(prior.atoms)
        values.own(effects)
        partials, within = (
            values.hyper(v, effects, priors=SHARE_PRIORS) for v in (prior.partials, prior.within)
        )
        sd = values.hyper(prior.sd, effects).reshape(size, 7)
        return np.array(values.constant(source(prior.centre))), sd, partials, within, atoms, mix

    def population_move(self, name: str, level: Any) -> Move:
        """With the effects integrated out of a `level`'s rows or, without one, given them."""
        values, groups, (size, count) = self.values, self.groups, self.groups.effects.shape
        scratch = np.zeros((size, count)), np.zeros((size, size + 1, count))
        state = Widths(np.ones(size + len(groups.partials) + 1))
        given = groups, level, self.mixture, *((level.change, level.own) if level else scratch)
        update = bind(
            update_population, values.state, *given, state.widths, self._rounds, then=(0.0, True)
        )

        def run(reverse: bool) -> None:
            if self.work.root.last or self._every_sweep:
                update(state.gain() if values.tuning else 0.0, reverse)

        return values.move(name, run, state, exact=True)

    def cost(self) -> float:
        size, count = self.groups.effects.shape
        each = (20 * size**2.5 + 120 * self.mixed * size) * self._every_sweep
        return self.owned * (3 * size + each * (count + 30) / len(self.codes))

    def enter(self) -> None:
        self.evaluate()
        if self.mixed:
            self._given_effects()
            self._draw_labels()

    def evaluate(self) -> None:
        self._unpack()
        self.value.fill(0)
        self._add_value()

    def watch(self, rows: np.ndarray) -> list[np.ndarray]:
        """The effects and, where it can be slower, their distribution's covariance."""
        groups, shares = self.groups, self.groups.counts / len(self.groups.labels)
        gaps = (groups.locations - shares @ groups.locations).T
        covariance = (gaps * shares) @ gaps.T + groups.within[VALUE] * groups.root @ groups.root.T
        slow = self.work.root.approximate or len(covariance) > 1
        return [spread_over(groups.effects), *[covariance.ravel()] * slow]

    def intercepts(self) -> tuple[np.ndarray, float]:
        """Each intercept less its prior mean given the group's slopes, and its prior precision."""
        groups = self.groups
        precision = groups.inverse[:, 0] @ groups.inverse / groups.within[VALUE]
        deviations = groups.effects - groups.locations[groups.labels].T
        return precision @ deviations / precision[0], precision[0]

    def shift_intercepts(self, which: Any, amounts: np.ndarray) -> None:
        self.groups.effects[0, which] += amounts
        self._pack()

    def span(self) -> Span | None:
        count = len(self.groups.labels)
        if not self.owned or count > min(MOST_SPANNED[0], MOST_SPANNED[1] / len(self.codes)):
            return super().span()

        def shift(amounts: np.ndarray) -> None:
            self.shift_intercepts(slice(None), amounts)
            self.evaluate()

        deviations, precision = self.intercepts()
        columns = (self.codes == np.arange(count)[:, None]) * self.design[0]
        return Span(columns, precision * np.eye(count), -precision * deviations, shift)

    def columns(self) -> np.ndarray | None:
        """A joint draw of normal effects already shifts them all."""
        return self.design if self.mixed else None

    def linear_prior(self, response: int) -> tuple[np.ndarray, np.ndarray]:
        self._shift_prior()
        return self._prior

    def shift(self, response: int, amounts: np.ndarray) -> None:
        self._shift(amounts)
