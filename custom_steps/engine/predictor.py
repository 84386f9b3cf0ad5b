"""One likelihood with the terms of its mean: the conditional that our steps update."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.term import Likelihood, Move, Term, Working
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.families.intervals import LatentIntervals
from bnpreg.custom_steps.families.latent_normal import LatentNormal
from bnpreg.custom_steps.families.pymc import WORKING
from bnpreg.custom_steps.terms.dp_effects import DPEffects, NormalEffects
from bnpreg.custom_steps.terms.dp_nested import nest
from bnpreg.custom_steps.terms.linear import Intercept, Offset, Slopes, slopes_of
from bnpreg.custom_steps.terms.spline import Link
from bnpreg.custom_steps.terms.surface import Surface
from bnpreg.models.constants import is_random
from bnpreg.models.families.outcomes import CensoredRV, ContinuousRV, CountRV, OrdinalRV
from bnpreg.models.graph import made_by, source
from bnpreg.models.terms.coefficients import Coefficients
from bnpreg.models.terms.effects import AtomOf, Columns, Effects
from bnpreg.models.terms.spline import Spline
from bnpreg.models.terms.thin_plate import ThinPlate

LIKELIHOODS = WORKING | dict.fromkeys((CensoredRV, OrdinalRV, CountRV), LatentIntervals)
LIKELIHOODS[ContinuousRV] = LatentNormal
ORDER = (Surface, Link, NormalEffects, DPEffects, Intercept, Slopes, Offset)


def _kind(values: Values, term: Variable, alone: bool, responses: int) -> type[Term]:
    if made_by(term, Spline):
        return Link
    on_data = term.owner and term.owner.inputs and not is_random(term.owner.inputs[0])
    if made_by(term, ThinPlate) and on_data and made_by(term.owner.inputs[-1], Coefficients):
        return Surface
    if made_by(term, Effects) and on_data:
        return DPEffects if made_by(source(term.owner.inputs[1]), AtomOf) else NormalEffects
    scalar = source(term).ndim == 0 and responses == 1
    if alone and scalar and source(term) in values.allowed and values.graph.plain(term, pm.Normal):
        return Intercept
    if (
        alone
        and responses == 1
        and term.ndim == 1
        and term not in values.graph.free
        and slopes_of(values, term) is not None
    ):
        return Slopes
    return Offset


class Conditional:
    def __init__(self, values: Values, rv: Variable) -> None:
        self.values = values
        kind: Any = next(cls for family, cls in LIKELIHOODS.items() if made_by(rv, family))
        self.likelihood: Likelihood = kind(values, rv)
        self.work = self.likelihood.work
        view = partial(Working, 1, len(self.work.weight))
        self._views: dict[int | None, Working] = defaultdict(view, {None: self.work})
        self.terms = sorted(
            self._terms(self.likelihood.mean, None), key=lambda t: ORDER.index(type(t))
        )
        self.likelihood.attach(self.terms)
        for term in self.terms:
            if isinstance(term, Link) and not term.direction:
                term.own_direction(None)
            if isinstance(term, Slopes):
                term.partner = next((t for t in self.terms if t.level(0)), term.partner)
        nest(self.terms)
        self._active = [term for term in self.terms if term.moves]
        self._moves = [
            (term, self._in_view(term, move)) for term in self._active for move in term.moves
        ]
        self.uses_blas = any(part.uses_blas for part in (self.likelihood, *self.terms))
        cost = self.cost()
        for work in self._views.values():
            work.cost = cost
        self._mean, self._checked = np.zeros(self.work.residual.shape), False

    def cost(self) -> float:
        """Of a sweep, in rough nanoseconds."""
        return (self.likelihood.cost() + sum(term.cost() for term in self._active)) * len(
            self.work.weight
        )

    def _terms(self, total: Variable, response: int | None) -> Iterator[Term]:
        """The terms of one among several responses share a view of that response."""
        responses = len(self.work.residual)
        for variable, alone in self.values.graph.summands(total):
            if alone and made_by(variable, Columns):
                for column, part in enumerate(variable.owner.inputs):
                    yield from self._terms(part, column)
                continue
            work = self._views[response]
            kind: Any = _kind(self.values, variable, alone, responses)
            if kind is Surface and response is not None:
                kind = Offset
            term = kind(self.values, work, variable, alone)
            term.response = term.response if response is None else response
            yield term

    def _in_view(self, term: Term, action: Any) -> Any:
        return (
            action if term.work is self.work else partial(self._given_other_responses, term, action)
        )

    def _given_other_responses(self, term: Term, action: Any, *arguments: Any) -> None:
        work, view, precision = self.work, term.work, self.work.noise[term.response]
        before = precision @ work.residual / precision[term.response]
        view.residual[0], view.weight[:] = before, work.weight * precision[term.response]
        action(*arguments)
        work.residual[term.response] += view.residual[0] - before

    def enter(self) -> None:
        """Rebuild all scratch from the variables."""
        self._mean.fill(0)
        self.work.thorough = True
        for term in self.terms:
            term.evaluate()
            self._mean[term.response] += term.value  # raises if the numbers of rows differ
        self.likelihood.enter(self._mean)
        if not (self._checked or np.isfinite(self.work.residual.sum() + self.work.weight.sum())):
            name = self.likelihood.rv.name
            raise ValueError(f"The mean or the data of {name} is not finite at the start.")
        self._checked = True
        self.likelihood.update(True)

    def start(self) -> None:
        summed, self.likelihood.summed = self.likelihood.summed, False
        self.enter()
        self.likelihood.start()
        self.enter()
        for term in self.terms:
            self._in_view(term, term.start)()
        self.likelihood.summed = summed

    def run(self, term: Term, move: Move) -> None:
        """Make a move of the caller's own on one of the terms."""
        self.likelihood.run(term, self._in_view(term, move))

    def sweep(self, first: bool, thorough: bool) -> None:
        likelihood, self.work.thorough = self.likelihood, thorough
        if not first:
            likelihood.update(False)
        likelihood.sweep(self._moves)
        if thorough:
            for term in self.terms:
                term.tidy()

    def balance(self) -> None:
        """Trade constants between terms. The likelihood sees only their sum."""
        for response in range(len(self._mean)):
            terms = [t for t in self.terms if t.response in (response, slice(None))]
            first = None
            for term in terms:
                if (own := term.level(response)) is None:
                    continue
                if first is None:
                    first = term
                    continue
                other = first.level(response)
                assert other is not None
                precision = own[0] + other[0]
                amount = (
                    own[1] - other[1] + self.values.rng.standard_normal() * precision**0.5
                ) / precision
                term.shift(response, amount)
                first.shift(response, -amount)
            if first is not None:
                self.likelihood.balance(first)

    def finish(self) -> None:
        self.balance()
        for term in self._active:
            term.finish()
