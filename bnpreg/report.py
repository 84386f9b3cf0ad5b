"""A fit on one page: its coefficients, the spread between its groups, and its noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bnpreg.coefficients import coefficients
from bnpreg.directions import inclusions
from bnpreg.evaluation import average
from bnpreg.evaluator import draws_of
from bnpreg.intervals import PROB, check_prob, interval
from bnpreg.models.constants import evaluate, is_random
from bnpreg.models.families.links import dispersion_of
from bnpreg.models.families.outcomes import FAR
from bnpreg.models.families.student import StudentAtoms
from bnpreg.models.graph import made_by, parameters
from bnpreg.new_groups import spreads_of
from bnpreg.sandwich import Sandwich
from bnpreg.structure import latent_of, noise_variance
from bnpreg.views import View, opened

COLUMNS = ["mean", "sd", "lower", "upper"]
MOST_ROWS = 40  # of a table, on the page
NUMBER = "{:.4g}".format


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The result of `summary`. Each table but `selection` has mean, sd, lower and upper."""

    heading: str
    coefficients: pd.DataFrame
    groups: pd.DataFrame
    noise: pd.DataFrame
    selection: pd.DataFrame

    def _tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        for name in ("coefficients", "selection", "groups", "noise"):
            if len(table := getattr(self, name)):
                if name == "selection":
                    table = table.sort_values("inclusion", ascending=False, kind="stable")
                cut = f" (the first {MOST_ROWS} of {len(table):,}; .{name} has all)"
                shown = table.head(MOST_ROWS).rename_axis([None] * table.index.nlevels)
                yield name.capitalize() + cut * (len(table) > MOST_ROWS), shown

    def __repr__(self) -> str:
        parts = (f"{title}\n{t.to_string(float_format=NUMBER)}" for title, t in self._tables())
        return "\n\n".join([self.heading, *parts])

    def _repr_html_(self) -> str:
        parts = (f"<h4>{title}</h4>{t.to_html(float_format=NUMBER)}" for title, t in self._tables())
        # Without these classes, a notebook would typeset a name with dollar signs as TeX.
        start = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{start}<p>{escape(self.heading)}</p>{''.join(parts)}</div>"


def _groups(view: View, posterior: xr.Dataset) -> Iterator[tuple[Any, np.ndarray]]:
    for term in view.groups:
        for columns, draws in spreads_of(view.model, posterior, term).items():
            what = f"{'corr' if len(columns) > 1 else 'sd'}({', '.join(columns)})"
            yield (view.grouping(term) + view.target(term), what), draws


def _noise(view: View, posterior: xr.Dataset) -> Iterator[tuple[str, np.ndarray]]:
    rv = view.layers.core
    if z := latent_of(rv):
        C = draws_of(view.model, posterior, noise_variance(z))
        stretch = np.exp(average(view, posterior, z.log_variance) / 2)
        if C.ndim == 2:
            yield "latent " * view.discrete + "sd", np.sqrt(C) * stretch
        else:
            sds, named = np.sqrt(np.diagonal(C, axis1=2, axis2=3)), list(enumerate(view.responses))
            yield from ((f"sd({name})", sds[..., j] * stretch) for j, name in named)
            for (i, one), (j, other) in combinations(named, 2):
                yield f"corr({one}, {other})", C[..., i, j] / (sds[..., i] * sds[..., j])
        if made_by(z.variances, StudentAtoms):
            df, skew = (draws_of(view.model, posterior, v) for v in z.variances.owner.inputs[:2])
            yield from [("df", df), *[("skew", skew)] * bool(skew.any())]
    if (dispersion := dispersion_of(rv)) is not None and rv.ndim == 1:
        yield "dispersion", np.exp(average(view, posterior, pt.log(dispersion)))
    roles = {
        pm.Normal: {"sd": 1},
        pm.StudentT: {"scale": 2, "df": 0},
    }
    for kind, positions in roles.items():
        for name, j in positions.items() if made_by(rv, kind) and rv.ndim == 1 else ():
            yield name, np.exp(average(view, posterior, pt.log(parameters(rv)[j])))


def _noise_line(rv: Any) -> str:
    """A builder may have chosen the noise from the data."""
    if not (z := latent_of(rv)) or not is_random(noise_variance(z)):
        return ""
    kind = "Student" if made_by(z.variances, StudentAtoms) else "Normal"
    if is_random(z.sticks):
        kind = "Skewed DP" if is_random(z.locations) else "DP"
    return f"{kind} noise{' whose variance varies' * is_random(z.log_variance)}.\n"


def _record_lines(view: View) -> Iterator[str]:
    _, record, zeros, weights = view.layers
    if record and (horizon := evaluate(record.horizon)) < FAR:
        yield f"Expected times are restricted to {horizon:g}.\n"
    if zeros is not None:
        yield "The coefficients marked zeros are of the log odds of an extra zero.\n"
    if weights is not None:
        yield (
            "Sampling weights, with sandwich intervals.\n" if view.surveyed else "Weighted rows.\n"
        )
    if view.drawn:
        yield "Missing covariates are imputed, as missing at random.\n"


def _table(found: Any, sandwich: Sandwich, prob: float, *names: str) -> pd.DataFrame:
    pairs = list(found)
    keys = [key for key, _ in pairs]
    index = (
        pd.MultiIndex.from_tuples(keys, names=names) if names[1:] else pd.Index(keys, name=names[0])
    )
    if not pairs:
        return pd.DataFrame(np.empty((0, len(COLUMNS))), index, COLUMNS)
    draws = sandwich(np.stack([values for _, values in pairs], -1))
    return interval(draws, prob).assign(sd=draws.std((0, 1)))[COLUMNS].set_axis(index)


def summary(
    model: pm.Model, idata: xr.DataTree, *, prob: float = PROB, var_name: str | None = None
) -> Summary:
    """The fit on one page, with the DataFrames `coefficients`, `groups`, `noise` and `selection`.

    Coefficients are in the data's units, on the scale of the link, and include the mean of the
    groups' distribution G. The one intercept is where the linear terms are zero and each curve is
    at its mean over its training rows. `groups` has G's sds and correlations. `noise` has the
    residual sd, at the training rows' average log variance, or the dispersion. `selection` has each
    column's probability of `inclusion` in an index with `select=True`. Intervals are equal-tailed
    and hold `prob`. `var_name` chooses among a hand-written model's likelihoods.

        fit = summary(model, idata)
        fit.coefficients.loc["ses", "mean"], fit.groups.loc[("school", "sd(intercept)")]
    """
    check_prob(prob)
    view, posterior = opened(model, idata, var_name=var_name)
    counts = {view.grouping(term): len(term.levels) for term in view.groups}
    sizes = [f"{len(view.table):,} rows", *(f"{n:,} groups in {g}" for g, n in counts.items())]
    outcome = ", ".join(map(view.predictor_label, range(len(view.responses))))
    event = f" = {view.levels[1]}" if len(view.levels) == 2 else ""
    heading = (
        f"Model of {outcome}{event}: {', '.join(sizes)}.\n{_noise_line(view.rv)}"
        f"{''.join(_record_lines(view))}"
        f"Means, sds and {100 * prob:g}% intervals of "
        f"{posterior.sizes['chain'] * posterior.sizes['draw']:,} posterior draws."
    )
    if not (found := coefficients(view, posterior)):
        heading += "\nThe mean is not one sum of terms behind a link, and so has no coefficients."
    sandwich = Sandwich(view, posterior)
    return Summary(
        heading,
        _table(found, sandwich, prob, "coefficient"),
        _table(_groups(view, posterior), sandwich, prob, "grouping", "quantity"),
        _table(_noise(view, posterior), sandwich, prob, "quantity"),
        inclusions(model, posterior),
    )
