"""A sum of terms, moving against one working likelihood."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.scalar import Add, Mul, Neg, Sub, TrueDiv

from bnpreg.custom_steps.engine.separation import Separation
from bnpreg.custom_steps.engine.term import TermUpdater
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.engine.working import Multiplied, OneResponse, Working
from bnpreg.models.constants import is_random
from bnpreg.models.graph import made_by, source
from bnpreg.models.terms.effects import Columns

type Kinds = Sequence[type[TermUpdater]]


class Predictor:
    """Each summand goes to the first of the `kinds` that matches it."""

    def __init__(self, values: Values, variable: Variable, work: Working, kinds: Kinds) -> None:
        self._values, self.work, self._kinds = values, work, kinds
        self._responses = [
            OneResponse(work, j) for j in range(len(work.noise) if variable.ndim > 1 else 0)
        ]
        terms = self._terms(variable, work, 1.0)
        self.terms = sorted(terms, key=lambda term: kinds.index(type(term)))
        self.summands, self._total = list(self.terms), np.zeros(work.residual.shape)

    def _terms(self, total: Variable, base: Working, multiplier: Any) -> Iterator[TermUpdater]:
        values = self._values
        alone = len(values.graph.users(total)) <= 1
        if alone and made_by(source(total), Columns) and base is self.work:
            for view, column in zip(self._responses, source(total).owner.inputs, strict=True):
                yield from self._terms(column, view, multiplier)
        elif (
            alone and total.broadcastable != (True, False) and (parts := self._parts(source(total)))
        ):
            for part, factor in parts:
                yield from self._terms(part, base, factor * multiplier)
        else:
            factors = multiplier * np.ones(len(base.weight))
            work = base if (factors == 1).all() else Multiplied(base, factors)
            arguments = values, work, total, alone
            yield next(
                kind(*arguments)
                for kind in self._kinds
                if (kind.op is object or made_by(source(total), kind.op)) and kind.match(*arguments)
            )

    def _parts(self, total: Variable) -> list[tuple[Variable, Any]]:
        """The parts of a sum, or of a product with data, each with its factor."""
        inputs = total.owner.inputs if total.owner and is_random(total) else []
        if made_by(total, Add):
            return [(part, 1.0) for part in inputs]
        if inputs and made_by(total, Sub, Neg):
            return [(part, 1.0) for part in inputs[:-1]] + [(inputs[-1], -1.0)]
        random = [part for part in inputs if is_random(part)]
        if len(random) != 1 or not made_by(total, Mul, TrueDiv):
            return []
        data = [self._values.constant(part).astype(float) for part in inputs if part not in random]
        divides = made_by(total, TrueDiv)
        if (divides and random[0] is inputs[1]) or any(np.prod(d.shape[1:]) > 1 for d in data):
            return []
        factor = np.prod(np.broadcast_arrays(*map(np.ravel, data)), 0)
        return [(random[0], 1 / factor if divides else factor)] if factor.any() else []

    def connect(self, everyone: Sequence[TermUpdater]) -> None:
        """Once all the family's predictors have their terms."""
        for term in self.summands:
            term.connect(everyone)
        for kind in self._kinds:
            self.terms += kind.combine(self.summands)
        self._moves = [move for term in self.terms for move in term.moves]
        self._prior_moves = [move for term in self.terms for move in term.prior_moves]
        self.moving = bool(self._moves)
        self._separation: Separation | None = None
        self._translation = self._values.move("translation", self._translate)
        self._levels = [
            [
                t
                for t in self.summands
                if t.has_level and t.work in (self.work, *self._responses[j : j + 1])
            ]
            for j in range(len(self.work.noise))
        ]

    def cost(self) -> float:
        """Of a sweep, in rough nanoseconds."""
        total = sum(term.cost() * len(term.work.weight) for term in self.terms)
        return total + (self._separation.cost() if self._separation else 0)

    def evaluate(self, entering: bool = False) -> np.ndarray:
        """The sum of the terms, as responses by rows."""
        self._total.fill(0)
        for term in self.terms if entering else ():
            if term.imputed:
                term.reread()
        for term in self.summands:
            term.enter() if entering else term.evaluate()
            total = np.atleast_2d(self._total[term.work.response])  # as a surface's value is
            total += term.work.spread(term.value)
        return self._total

    def start(self) -> None:
        for term in self.terms:
            term.work.within(term.start)

    def sweep(self) -> None:
        if self.work.surrogate:
            self.work.surrogate.sweep(self.terms)
            if self.work.surrogate.separated():
                self._separation = self._separation or Separation(
                    self._values, self.work, self.terms
                )
                self._separation.sweep()
        else:
            for move in self._moves:
                move()
        for move in self._prior_moves if self.work.thorough else ():
            move()

    def level(self) -> TermUpdater | None:
        """A term that has a constant, against which the family can trade its own."""
        return next(iter(self._levels[0]), None)

    def _translate(self, reverse: bool) -> None:
        """Trade constants between terms. The likelihood sees only their sum."""
        for response, terms in enumerate(self._levels):
            for term in terms[1:]:
                (own, pull), (other, push) = (
                    term.linear_prior(response),
                    terms[0].linear_prior(response),
                )
                precision, noise = own.item(0) + other.item(0), self._values.rng.standard_normal()
                amount = (pull.item(0) - push.item(0) + noise * precision**0.5) / precision
                term.shift(response, np.array([amount]))
                terms[0].shift(response, np.array([-amount]))

    def finish(self) -> None:
        self._translation()
        for term in self.terms:
            for move in term.closing_moves:
                move()
