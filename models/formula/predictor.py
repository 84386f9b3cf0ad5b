"""A list of terms as a plain sum of blocks, which is the form that the fast steps look for."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable
from scipy.special import logit

from bnpreg.models.constants import from_rows, resolve, shared
from bnpreg.models.data.columns import Label
from bnpreg.models.formula.parts import Parts
from bnpreg.models.formula.term import ModelTerm, Site
from bnpreg.models.parameters import parameter
from bnpreg.models.terms.effects import by_response

INTERCEPT_SD = 5.0  # in the outcome's sds, as for a curve's constant
LOG_VARIANCE_SCALE = 0.5
ODDS_SCALE = 0.5  # of a zero's log odds, of which the data may say little


class BuiltTerm(NamedTuple):
    """A block in a builder's model. `value` leaves out the `multiplier` that `by` gives a curve."""

    name: str
    predictor: str
    terms: tuple[ModelTerm, ...]  # several where they share the block, and none for the intercept
    value: TensorVariable
    multiplier: TensorVariable | None = None
    level: Label | None = None
    response: int | None = None  # where each of several has its own block
    argument: TensorVariable | None = None  # the index of a link

    @property
    def product(self) -> TensorVariable:
        return self.value if self.multiplier is None else self.value * self.multiplier


def _levels(parts: Parts, term: ModelTerm) -> Iterator[tuple[str, Any, Any, Any, Any]]:
    """Each block's suffix, level, training rows and multiplier, and a number's values in them."""
    if term.by is None or not term.curve:
        yield "", None, slice(None), None, None
        return
    multipliers, values = parts.multipliers(term.by), parts.multipliers(term.by, np)
    for k, level in enumerate(parts.levels(term.by)):
        yield f"_by{k + 1}", level, values[:, k] == 1, multipliers[:, k], None
    if not parts.levels(term.by):
        # Its root mean square, so that the priors suit any units and zero stays zero.
        size = resolve(
            f"{term.name}_by", lambda: np.hypot.reduce(values[:, 0]) / len(values) ** 0.5
        )
        yield "", None, slice(None), multipliers[:, 0] / shared(size), values[:, 0] / size


def _targets(parts: Parts, predictor: str, joint: bool) -> list[tuple[Any, Any, Any, np.ndarray]]:
    """The response's number, centre, scale and rough values for each copy of a term."""
    centre, scale, rough = parts.centre, parts.scale, parts.rough
    if predictor == "zeros":
        zero = parts.y == 0
        share = (zero.sum() + 0.5) / (len(zero) + 1)
        # A count's zeros are not all extra.
        centre = resolve("zeros_centre", lambda: logit(share / (1 + parts.schema.family.discrete)))
        return [(None, float(centre), ODDS_SCALE, centre + (zero - share) / (share * (1 - share)))]
    if predictor != "mean":
        squares = (((rough - centre) / scale) ** 2).reshape(len(rough), -1).mean(1)
        return [(None, 0.0, LOG_VARIANCE_SCALE, np.log(squares + 0.01))]
    if rough.ndim == 1:
        return [(None, float(centre), float(scale), rough)]
    if joint:
        return [(None, centre, scale, rough)]
    return [(j, float(centre[j]), float(scale[j]), rough[:, j]) for j in range(len(scale))]


def _intercept(
    parts: Parts, predictor: str, response: int | None, centre: float, scale: float
) -> BuiltTerm:
    def default() -> TensorVariable:
        return pm.Normal.dist(shared(centre), shared(INTERCEPT_SD * scale))

    name = _of_response(f"{predictor}_intercept".removeprefix("mean_"), response)
    value = parameter(name, parts.priors("", name).get(name), default, positive=False)
    return BuiltTerm(name, predictor, (), value, response=response)


def _of_response(name: str, response: int | None) -> str:
    return name if response is None else f"{name}_{response + 1}"


def build_predictor(
    parts: Parts, predictor: str, terms: Sequence[ModelTerm]
) -> tuple[list[TensorVariable], list[BuiltTerm]]:
    """What to add up, and the blocks in it. The first plain curve carries any centre."""
    pools: dict[str, list[ModelTerm]] = {}
    for term in terms:
        pools.setdefault(str(term.name), []).append(term)
    centred = predictor != "log_variance"  # whose constant is the noise's own variance
    carrier = next((t for t in terms if t.curve and t.by is None and centred), None)
    blocks, added = list[BuiltTerm](), list[TensorVariable]()
    if carrier is None and centred:
        targets = _targets(parts, predictor, joint=False)
        blocks = [_intercept(parts, predictor, *own[:3]) for own in targets]
    intercepts = [block.value for block in blocks]
    for name, pool in pools.items():
        term, first = pool[0], pool[0] is carrier
        targets = _targets(parts, predictor, first and term.joint)
        for suffix, level, rows, multiplier, numbers in _levels(parts, term):
            for j, centre, scale, rough in targets:
                key = _of_response(name, j)
                rough = rough[rows] if numbers is None else (rough - rough.mean()) * numbers
                centre, leads = (
                    centre if first else 0.0,
                    first and j is None and predictor == "mean",
                )
                site = Site(parts, pool, key + suffix, key, centre, scale, rough, rows, leads)
                with from_rows(rows):
                    value = term.block(site)
                place = multiplier, level, j, site.index
                blocks.append(BuiltTerm(site.name, predictor, tuple(pool), value, *place))
            products = [block.product for block in blocks[-len(targets) :]]
            if intercepts and not added:  # A scalar could not stand in `by_response` alone.
                products = [a + b for a, b in zip(intercepts, products, strict=True)]
            added.append(by_response(products) if len(products) > 1 else products[0])
    return added or intercepts, blocks
