"""Karabatsos's bivariate slice sampler for a spline's (indicator, coefficient) pairs."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy.special import logit

from bnpreg.custom_steps.engine.step import Stats, Step, compiled_logp, optional_count
from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels import spline
from bnpreg.custom_steps.kernels.paper import Pair, slice_pairs
from bnpreg.custom_steps.kernels.slice import VALUE
from bnpreg.custom_steps.registry import families
from bnpreg.custom_steps.terms.spline import SplineUpdater
from bnpreg.models.families.links import only_in_variance
from bnpreg.models.graph import Graph, parameters, source
from bnpreg.models.terms.spline import Spline

SCANS = 100  # in a draw, where one costs no pass over the rows


def spline_variables(model: pm.Model) -> list[list[Variable]]:
    """For each spline with free indicators and coefficients: those two, and a free polynomial."""
    graph = Graph(model)
    inputs = [
        list(map(source, node.inputs[2:])) for node in graph.nodes if isinstance(node.op, Spline)
    ]
    return [
        [rv for rv in rvs if graph.plain(rv, pm.Normal, pm.Bernoulli)]
        for rvs in inputs
        if set(rvs[:2]) <= graph.free
    ]


class BivariateSlice(Step):
    """Slice-samples each knot's pair in random order, and the polynomial's coefficients singly.

    Naming any of a spline's variables in `vars` takes them all. `scans` is the number in a draw.
    """

    name = "bivariate_slice"
    stats_dtypes_shapes: Stats = {"knot_flips": (np.float64, []), "knots_included": (np.int64, [])}

    def __init__(self, vars: Any = None, *, scans: int | None = None, **kwargs: Any) -> None:
        self._scans = optional_count("scans", scans)
        super().__init__(vars, **kwargs)

    @classmethod
    def candidates(cls, model: pm.Model) -> list[Variable]:
        return [rv for rvs in spline_variables(model) for rv in rvs]

    def build(self, values: Values) -> None:
        self.require(
            self.candidates(self.model), "the indicators or coefficients of a free_knot_spline"
        )
        self.splines = [
            rvs for rvs in spline_variables(self.model) if values.allowed.intersection(rvs)
        ]
        values.allowed = {rv for rvs in self.splines for rv in rvs}
        values.allowed -= only_in_variance(self.model)  # which then moves on the logp
        self.links = [
            (family, term, family.mover(term, "pairs", partial(self._slice_link, term)))
            for family in families(values)
            for term in family.mean.terms
            if isinstance(term, SplineUpdater) and term.prior and term.selects
        ]
        self.others = [rvs for rvs in self.splines if rvs[0] not in values.owned]
        self.widths = [
            values.array(parameters(rvs[1])[1], values.array(rvs[1]).shape) for rvs in self.others
        ]
        for rvs in self.others:
            for rv in set(rvs).difference(values.owned):
                values.own_raw(self.model.rvs_to_values[rv])
            self.logp = compiled_logp(values)

    def start(self) -> None:
        for family, *_ in self.links:
            family.start()

    def _slice_link(self, link: Any, reverse: bool) -> None:
        curve, prior, work = link.spline, link.prior, link.work
        first, count = len(curve.polynomial), len(curve.knots)
        target = Pair(
            gram=spline.gram(curve, np.arange(count), work.residual[0], work.weight),
            on=np.concatenate([np.ones(first, np.int64), curve.included]),
            values=np.concatenate([curve.polynomial, curve.coefficients]),
            mean=np.concatenate([prior.mean, np.zeros(count)]),
            sd=np.concatenate([prior.sd, np.full(count, prior.slab[VALUE])]),
            log_odds=np.concatenate([np.zeros(first), np.minimum(logit(prior.inclusion), 50)]),
        )
        pairs = target.on, target.values, 3 * target.sd, first, self._scans or SCANS
        self._flips.append(slice_pairs(self.values.state, target, *pairs))
        curve.polynomial[:], curve.coefficients[:] = np.split(target.values, [first])
        curve.included[:] = target.on[first:]
        spline.refresh(curve, work.residual[0])

    def _slice_logp(self, rvs: list[Variable], sd: np.ndarray) -> float:
        point = self.values.store()
        included, *arrays = (self.values.owned[rv][1] for rv in rvs)
        names, first = [self.values.owned[rv][0] for rv in rvs], sum(map(len, arrays[1:]))
        on, values = (
            np.concatenate([np.ones(first, np.int64), included]),
            np.concatenate(arrays[::-1]),
        )

        def target(x: tuple[int, int, float]) -> float:
            indicators, coefficients = on.copy(), values.copy()
            indicators[x[0]], coefficients[x[0]] = x[1:]
            point.update(
                zip(
                    names,
                    (indicators[first:], coefficients[first:], coefficients[:first]),
                    strict=False,
                )
            )
            return float(self.logp(point)[0])

        widths = 3 * np.concatenate([np.full(first, sd.mean()), sd])
        flips = slice_pairs.py_func(
            self.values.state, target, on, values, widths, first, self._scans or 1
        )
        included[:] = on[first:]
        for array, new in zip(arrays, (values[first:], values[:first]), strict=False):
            array[:] = new
        return flips

    def update(self) -> dict[str, Any]:
        flips = self._flips = list[float]()
        for family, _, move in self.links:
            family.enter()
            move()
        flips += [self._slice_logp(*pair) for pair in zip(self.others, self.widths, strict=True)]
        included = sum(self.values.owned[rvs[0]][1].sum() for rvs in self.splines)
        return {"knot_flips": np.mean(flips), "knots_included": included}
