"""Fits a model without one fold's rows, and scores them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from pytensor.graph.basic import Variable
from scipy.special import logsumexp

from bnpreg.evaluation import chunks
from bnpreg.evaluator import Arrays, Evaluator
from bnpreg.extrapolation import in_new_group
from bnpreg.jobs import interruptible, uncatchable
from bnpreg.joint_score import Density, NoJointScore, integrated, joint_score
from bnpreg.models.constants import evaluate, recording
from bnpreg.models.data.columns import listing
from bnpreg.models.spec import Spec
from bnpreg.provenance import posterior_of
from bnpreg.quantities import given_others, quantity
from bnpreg.structure import group_terms, latent_of
from bnpreg.views import observed_variable, opened

WATCHED_ROWS = 20

type Build = Callable[[Any], pm.Model]


@dataclass(frozen=True)
class Score:
    """The held-out rows' scores and predictive means, and what was changed to fit the fold."""

    pointwise: np.ndarray
    joint: float
    expected: np.ndarray
    draws: int
    r_hat: float
    notes: tuple[str, ...] = ()


def _sample(model: pm.Model, options: dict[str, Any]) -> xr.DataTree:
    options = {"quiet": True, "compute_convergence_checks": False} | options
    if options.get("step") is not None:
        options["step"] = options["step"](model)
    if options.get("callback") is not None:
        options["callback"] = uncatchable(options["callback"])
    with interruptible():
        return pm.sample(model=model, cores=1, **options)


def _largest_r_hat(values: np.ndarray) -> float:
    """Over the first few quantities in an array that leads with chain and draw."""
    watched = values.reshape(*values.shape[:2], -1)[..., :WATCHED_ROWS]
    if len(watched) == 1:
        return np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(array_stats.rhat(watched, chain_axis=0, draw_axis=1).max())


def _learnable(
    spec: Spec, train: pd.DataFrame, test: pd.DataFrame
) -> tuple[Spec, pd.DataFrame, tuple[str, ...]]:
    """The spec and the test rows without what the training rows say nothing about."""
    constant, notes, test = [], [], test.copy()
    for covariate in spec.schema.covariates:
        name, seen = covariate.name, train[covariate.name].dropna().unique()
        if len(seen) <= 1:
            notes.append(f"{name!r} is constant in the training rows, and was left out")
            constant.append(name)
        elif covariate.levels and (unseen := ~test[name].isin(seen) & test[name].notna()).any():
            commonest = train[name].mode().tolist()[0]
            labels = listing(test[name][unseen].unique().tolist())
            notes.append(f"no training row has {labels} in {name!r}, scored as {commonest!r}")
            test[name] = test[name].mask(unseen.to_numpy(), commonest)
    return spec.without(constant), test, tuple(notes)


def score_spec(spec: Spec, table: pd.DataFrame, held: np.ndarray, options: dict[str, Any]) -> Score:
    """For a builder's model. `held` masks the fold's rows, and `options` go to `pm.sample`."""
    train = table[~held]
    spec, test, notes = _learnable(spec, train, table[held])
    model = spec.refit(train)
    view, posterior = opened(model, _sample(model, options))
    test = model.spec.schema.clean(test, checked=True)
    draws, parts = posterior.sizes["chain"] * posterior.sizes["draw"], []
    weights = spec.schema.weights(table)[held]
    for at, [log_density, expected] in chunks(view, posterior, test, ["log_density", "expected"]):
        scores, total = logsumexp(log_density, axis=(0, 1), b=1 / draws), log_density @ weights[at]
        parts.append((scores, expected.mean((0, 1)), total, _largest_r_hat(expected)))
    pointwise, means, totals, r_hats = zip(*parts, strict=True)
    joint = float(logsumexp(sum(totals), b=1 / draws))
    if in_new_group(view, test).any() or test.isna().any(axis=None):
        joint = np.nan
        with suppress(NoJointScore):
            joint = joint_score(view, posterior, test)
    return Score(np.concatenate(pointwise), joint, np.concatenate(means), draws, max(r_hats), notes)


def _built(build: Build, data: Any, rows: np.ndarray) -> pm.Model:
    model = build(data.iloc[rows].copy() if isinstance(data, pd.DataFrame) else data[rows])
    if not isinstance(model, pm.Model):
        raise TypeError(f"The function returned {type(model).__name__}; return the pm.Model.")
    return model


def _likelihood(model: pm.Model, var_name: str | None, rows: int) -> tuple[Variable, Variable]:
    """The graphs of each row's log density, and of something whose mean is the row's."""
    rv = observed_variable(model, var_name)
    shape = model.rvs_to_values[rv].eval(mode="FAST_COMPILE").shape
    if shape[:1] != (rows,):
        raise ValueError(
            f"{rv.name} has shape {shape} for a table of {rows:,} rows. Observe one value for "
            "each row of the table that the function is given, and drop any rows beforehand."
        )
    density = quantity(model, rv, "log_density")
    mean = quantity(model, rv, "expected" if latent_of(rv) else "predicted")
    return given_others(model, rv, density), given_others(model, rv, mean)


def _refuse_new_shapes(fitted: pm.Model, extended: pm.Model) -> None:
    before, after = fitted.eval_rv_shapes(), extended.eval_rv_shapes()
    if changed := [rv.name for rv in extended.free_RVs if before.get(rv.name) != after[rv.name]]:
        raise ValueError(
            f"The shapes of {changed} change when the held-out rows are added, as with an unseen "
            "group or a variable for each row. Take the groups' coords from the whole table, "
            "outside the function, and sum per-row variables out."
        )


def _joint(
    model: pm.Model, posterior: xr.Dataset, density: Variable, train: int, test: int
) -> float | None:
    """Of the held-out rows, which follow the training rows, if some are in unseen groups."""
    known = {term: evaluate(term.codes) for term in group_terms(model, density)}
    known = {term: codes for term, codes in known.items() if len(codes) == train + test}
    seen = {term: np.isin(codes[train:], codes[:train]) for term, codes in known.items()}
    if all(mask.all() for mask in seen.values()):
        return None
    evaluator = Evaluator(model, [density[train:]], groups=list(known))

    def densities(rows: np.ndarray, codes: Arrays) -> Density:
        data = {term: known[term].astype(int) for term in known}
        for term in known:
            data[term][train + rows] = codes[term]
        return lambda draws, new: [(slice(None), evaluator(draws, data, new)[0][..., rows])]

    codes = {term: known[term][train:] + len(term.levels) * ~seen[term] for term in known}
    with suppress(NoJointScore):
        return integrated(model, posterior, test, codes, densities)
    return np.nan


def score_function(
    build: Build, var_name: str | None, data: Any, held: np.ndarray, options: dict[str, Any]
) -> Score:
    """For a hand-written model, which scores new rows by being built with them appended."""
    train, test = np.flatnonzero(~held), np.flatnonzero(held)
    with recording() as constants:
        fitted = _built(build, data, train)
    with recording(constants):
        extended = _built(build, data, np.concatenate([train, test]))
    _refuse_new_shapes(fitted, extended)
    alone, _ = _likelihood(fitted, var_name, len(train))
    density, mean = _likelihood(extended, var_name, len(held))

    posterior = posterior_of(fitted, _sample(fitted, options))
    [before] = Evaluator(fitted, [alone.sum()])(posterior)
    evaluator = Evaluator(
        extended, [density[: len(train)].sum(), density[len(train) :], mean[len(train) :]]
    )
    evaluator.seed(np.random.default_rng(options["random_seed"]))
    after, log_density, expected = evaluator(posterior)
    if not np.allclose(before, after, rtol=1e-9):
        raise ValueError(
            "The training rows' likelihood changes when the held-out rows are added: the function "
            "scales, codes or sorts by the rows that it is given. Leave scaling to bnpreg's "
            "blocks, or fix it and the groups' codes outside the function, and keep the row order."
        )
    pointwise = logsumexp(log_density, axis=(0, 1), b=1 / before.size)
    if (joint := _joint(extended, posterior, density, len(train), len(test))) is None:
        joint = float(logsumexp(log_density.sum(-1), b=1 / before.size))
    return Score(pointwise, joint, expected.mean((0, 1)), before.size, _largest_r_hat(before))
