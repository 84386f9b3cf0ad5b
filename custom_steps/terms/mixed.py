"""Draws all that is linear in a predictor together: nested groups' effects, and dense columns.

Terms that compete for one signal, as a group-level covariate does with its groups' effects, could
otherwise only creep against each other. Crossed groups take turns, each with the dense columns.
"""

from collections.abc import Callable, Iterator
from itertools import accumulate, product

import numpy as np

from bnpreg.custom_steps.engine.moves import Move
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.working import Working
from bnpreg.custom_steps.kernels import multilevel, population
from bnpreg.custom_steps.kernels.jit import bind
from bnpreg.custom_steps.terms.effects import GroupEffects
from bnpreg.custom_steps.terms.effects_exact import ExactEffects
from bnpreg.custom_steps.terms.group_level import between_groups, varies_between
from bnpreg.custom_steps.terms.grouping import holders


def _held(inner: GroupEffects, codes: np.ndarray) -> np.ndarray | None:
    return holders(inner.codes, len(inner.groups.labels), codes)


class JointDraw:
    """For a `chain` of groups, each within the next, and the linear parts of the `dense` terms."""

    def __init__(
        self, state: np.ndarray, work: Working, chain: list[GroupEffects], dense: list[TermUpdater]
    ) -> None:
        rows, residual = len(work.weight), work.residual[0]
        blocks = [term.design for term in chain] + [self._columns(term) for term in dense]
        ends, columns = [0, *accumulate(map(len, blocks))], np.concatenate(blocks)
        first, size = ends[len(chain)], len(columns) - ends[len(chain)]
        self._work, self._dense, self._columns_of = work, columns[first:], (chain, dense, columns)
        self._parts = [
            (t, slice(*np.subtract(ends[j : j + 2], first)))
            for j, t in enumerate(dense, len(chain))
        ]
        self._moving = [(term, own) for term, own in self._parts if term.moving_columns]
        codes = [term.codes for term in chain] + [np.zeros(rows, np.int64)] * bool(dense)
        shapes = [term.groups.effects.shape for term in chain] + [(size, 1)] * bool(dense)
        levels = [
            multilevel.new_level(own, count, columns[start:], width)
            for own, (width, count), start in zip(codes, shapes, ends, strict=False)
        ]
        given = residual, work.weight, np.empty(rows)
        self._gathers = [bind(multilevel.gather, level, *given, then=(0,)) for level in levels]
        self._levels, self._known, self._weight = levels, list[np.ndarray](), np.zeros(rows)
        self._ratio = bind(multilevel.weight_ratio, work.weight, self._weight)
        self._steps: list[tuple[Move, list, list, Callable]] = []
        for j, (term, level) in enumerate(zip(chain, levels, strict=False)):
            up, down = [bind(population.eliminate, term.groups, level)] * (j + 1 < len(levels)), []
            for k, outer in enumerate(levels[j + 1 :], j + 1):
                place = (
                    level,
                    ends[k] - ends[j],
                    multilevel.runs_of(np.asarray(_held(term, codes[k]))),
                )
                up.append(bind(multilevel.absorb, *place, outer.gram))
                down.append(bind(multilevel.condition, *place, outer.change))
            draw = bind(population.draw_groups, state, term.groups, level, residual)
            self._steps.append((term.population_move("effects: population", level), up, down, draw))
        if dense:
            self._prior = np.zeros((size, size)), np.zeros(size)
            self._draw = bind(multilevel.draw_dense, state, levels[-1], *self._prior, residual)

    @staticmethod
    def _columns(term: TermUpdater) -> np.ndarray:
        return term.work.spread(np.asarray(term.columns()))

    def reread(self) -> None:
        chain, dense, columns = self._columns_of
        np.concatenate([*(t.design for t in chain), *map(self._columns, dense)], out=columns)
        self._known = []

    def _gather(self) -> None:
        """Under weights that have only been rescaled, the columns' own products are known."""
        for term, own in self._moving:
            self._dense[own] = self._columns(term)
        ratio = self._ratio() if self._known else 0.0
        for level, known in zip(self._levels, self._known if ratio else (), strict=False):
            np.multiply(known, ratio, out=level.gram)
        for level, gather in zip(self._levels, self._gathers, strict=True):
            gather(len(level.columns) if ratio else 0)
        if self._parts and not (ratio or self._moving):
            self._known, self._weight[:] = (
                [level.gram.copy() for level in self._levels],
                self._work.weight,
            )

    def _draw_dense(self) -> None:
        (curvature, slope), response = self._prior, self._work.response
        response = 0 if isinstance(response, slice) else response
        for term, own in self._parts:
            curvature[own, own], slope[own] = term.linear_prior(response)
        self._draw()
        for term, own in self._parts:
            term.shift(response, self._levels[-1].change[own, 0])

    def __call__(self, reverse: bool) -> None:
        """A population moves with its own and all inner effects integrated out."""
        self._gather()
        for move, up, _, _ in self._steps:
            for stage in up if reverse else (move, *up):
                stage()
        if self._parts:
            self._draw_dense()
        for move, _, down, draw in reversed(self._steps):
            for stage in down:
                stage()
            if reverse:
                move(True)
            draw()


class MixedModel(TermUpdater):
    """Unless the `dense` terms must `always` join, they do so in a draw's last sweep alone."""

    def __init__(
        self, work: Working, chain: list[GroupEffects], dense: list[TermUpdater], always: bool
    ) -> None:
        super().__init__([*chain, *dense][0].values, work, None, False)
        self._full = JointDraw(self.values.state, work, chain, dense)
        self._lean: Callable = self._full
        if dense and not always:
            self._lean = JointDraw(self.values.state, work, chain, []) if chain else bool
        self._draws = [own for own in (self._full, self._lean) if isinstance(own, JointDraw)]
        self.imputed = any(term.imputed for term in (*chain, *dense))
        self._apart, self._alone = dense * bool(chain and always), list[Move]()
        self._size = sum(len(np.asarray(term.columns())) for term in dense)
        self.moves = [self.move("effects", self._move, terms=[*chain, *dense])]

    def surrogate_moves(self, stepwise: bool) -> list[Move]:
        """Among many groups only a short joint step passes, so the dense terms also move alone."""
        if stepwise and self._apart:
            draw = JointDraw(self.values.state, self.work, [], self._apart)
            self._draws.append(draw)
            self._alone, self._apart = [self.move("dense columns", draw, terms=self._apart)], []
        return self.moves + self._alone * stepwise

    def reread(self) -> None:
        for draw in dict.fromkeys(self._draws):
            draw.reread()

    def _move(self, reverse: bool) -> None:
        (self._full if self.work.root.last else self._lean)(reverse)

    def cost(self) -> float:
        each = self._size * (1 + self._size / 10) + 20_000 / len(self.work.weight)
        return each if self._lean is self._full else 0.0


def _chains(groups: list[GroupEffects]) -> Iterator[list[GroupEffects]]:
    """From the finest groups that are in no chain yet, up through those that hold them."""
    left = groups = sorted(groups, key=lambda term: -len(term.groups.labels))
    while left:
        chain = left[:1]
        for term in groups:
            if term not in chain and _held(chain[-1], term.codes) is not None:
                chain.append(term)
        left = [term for term in left if term not in chain]
        yield chain


class EffectsUpdater(GroupEffects):
    _exact: ExactEffects | None = None

    @classmethod
    def combine(cls, terms: list[TermUpdater]) -> list[TermUpdater]:
        owned: list[GroupEffects] = [t for t in terms if isinstance(t, cls) and t.owned]
        linear = [term for term in terms if term.columns() is not None]
        waiting, shared = [term for term in linear if term.only_linear], list[TermUpdater]()
        for curve, groups in product(terms, owned):
            if (between := varies_between(curve, groups)).any():
                own = None if curve.imputed else between_groups(curve, groups, between)
                shared, waiting = ([*shared, own], waiting) if own else (shared, [*waiting, curve])
        for work in dict.fromkeys(term.work.base for term in [*owned, *linear]):
            # A surface of several responses has a linear part for each.
            dense = [term for term in linear if term.work.base in (work, work.root)]
            chains = list(_chains([term for term in owned if term.work is work]))
            always = any(term in waiting for term in dense)
            if not always and sum(len(np.asarray(t.columns())) > t.has_level for t in dense) < 2:
                dense = []  # They share only a constant, which translation moves.
            if len(work.noise) == 1 and (chains or dense):
                shared += [MixedModel(work, chain, dense, always) for chain in chains or [[]]]
        return shared

    def surrogate_moves(self, stepwise: bool) -> list[Move]:
        if not (stepwise and self.owned):
            return []
        self._exact = self._exact or ExactEffects(self)
        return self._exact.moves
