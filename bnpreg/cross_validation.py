"""K-fold cross-validation of a model, or of a grid of its knot counts."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.utils import ELPDDataLOOKFold

from bnpreg.diagnostics import ConvergenceWarning
from bnpreg.folds import assign_folds, groups_by, held_whole
from bnpreg.held_out import Build, Score, score_function, score_spec
from bnpreg.jobs import run_jobs
from bnpreg.models.data.frames import Frame
from bnpreg.models.data.schema import Schema
from bnpreg.models.data.weights import copies, score_terms, written_out
from bnpreg.models.limits import check_count
from bnpreg.models.spec import Regression
from bnpreg.pairing import CheckedRows, RowDigests
from bnpreg.provenance import refuse_altered

R_HAT = 1.05  # looser than diagnose's, since a score needs only posterior means
BY_FUNCTION = "Pass a function that builds the model from a table: cross_validate(build, data=...)."

type Scorer = Callable[..., Score]  # of a table, a mask of its held-out rows, and `options`


@dataclass(kw_only=True, repr=False)
class CrossValidation(CheckedRows, ELPDDataLOOKFold):
    """ArviZ's K-fold result, with more. `p` is NaN, since it would need a fit to all the rows.

    Where groups are held out whole, their rows' scores err together. `elpd_i` then has each
    group's total, so that `se` and `az.compare` count groups.
    """

    rows: RowDigests
    pointwise: pd.Series  # each row's score
    lpds: float  # the pointwise total over the number of folds
    joint_lpds: float  # the paper's: the mean over folds of the joint score
    expected: pd.Series | pd.DataFrame  # each row's predictive mean when held out
    fold: pd.Series  # each row's fold
    folds: pd.DataFrame  # each fold's rows, elpd, joint_lpds, r_hat and error

    def _footer(self) -> str:
        return f"\n\nLPDS {self.lpds:.2f}, joint {self.joint_lpds:.2f}{super()._footer()}"


def _combine(
    fold: pd.Series,
    groups: np.ndarray | None,
    outcomes: dict[Any, Any],
    table: Any,
    schema: Schema | None,
) -> CrossValidation:
    responses = list(schema.responses) if schema else []
    scores = {label: score for label, score in outcomes.items() if isinstance(score, Score)}
    widths = [score.expected[0].size for score in scores.values()]
    pointwise = np.full(len(fold), np.nan)
    means = np.full((len(fold), max(widths, default=len(responses) or 1)), np.nan)
    for label, score in scores.items():
        held = (fold == label).to_numpy()
        pointwise[held], means[held] = score.pointwise, score.expected.reshape(held.sum(), -1)
    weights = schema.weights(table) if schema else np.ones(len(fold))
    terms, pointwise = score_terms(pointwise, weights), pointwise * weights
    expected = pd.DataFrame(means, fold.index, responses or None)

    folds = pd.DataFrame(
        [
            (pointwise[(fold == label).to_numpy()].sum(), o.joint, o.r_hat, None)
            if isinstance(o, Score)
            else (np.nan, np.nan, np.nan, f"{type(o).__name__}: {o}")
            for label, o in outcomes.items()
        ],
        pd.Index(list(outcomes), name="fold"),
        ["elpd", "joint_lpds", "r_hat", "error"],
    )
    folds.insert(0, "rows", np.bincount(fold.cat.codes))
    totals = terms if groups is None else np.bincount(groups, terms)
    unit = "row" if groups is None else "group"
    return CrossValidation(
        rows=RowDigests.of(schema.outcome_values(table) if schema else None, table, groups),
        pointwise=pd.Series(pointwise, fold.index, name="elpd"),
        elpd=float(pointwise.sum()),
        se=float(np.sqrt(len(totals) * totals.var())),
        p=np.nan,
        n_samples=max((score.draws for score in scores.values()), default=0),
        n_data_points=len(totals),
        scale="log",
        warning=len(scores) < len(folds) or bool((folds["r_hat"] > R_HAT).any()),
        good_k=None,
        elpd_i=xr.DataArray(totals, {unit: np.arange(len(totals))}),
        n_folds=len(folds),
        lpds=float(pointwise.sum() / len(folds)),
        joint_lpds=float(folds["joint_lpds"].mean(skipna=False)),
        expected=expected if means.shape[1] > 1 else expected.iloc[:, 0],
        fold=fold,
        folds=folds,
    )


def _report(outcomes: dict[str, Any]) -> None:
    """Name the folds that failed, were adjusted or did not mix."""
    scores = {name: score for name, score in outcomes.items() if isinstance(score, Score)}
    if not scores:
        name, error = next(iter(outcomes.items()))
        error.add_note(f"Every fold failed; this is the error of {name}.")
        raise error
    if failed := [f"{n}: {type(e).__name__}: {e}" for n, e in outcomes.items() if n not in scores]:
        lead = "Some folds failed. Their rows and the totals are NaN; the other scores are kept."
        warnings.warn("\n".join([lead, *failed]), RuntimeWarning, stacklevel=4)
    if notes := [f"{name}: {note}." for name, score in scores.items() for note in score.notes]:
        lead = "Some covariate values are too rare to learn in every fold."
        warnings.warn("\n".join([lead, *notes]), stacklevel=4)
    if unmixed := [f"{n} (R-hat {s.r_hat:.2f})" for n, s in scores.items() if s.r_hat > R_HAT]:
        message = f"The chains have not mixed in {', '.join(unmixed)}. Raise draws and tune."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _validate(
    scorers: dict[str, Scorer],
    table: Any,
    schema: Schema | None,
    *,
    folds: Any = 5,
    by: Any = None,
    shuffle: bool | None = None,
    executor: Executor | None = None,
    data: Any = None,
    progressbar: bool = True,
    cores: int | None = None,
    random_seed: Any = None,
    **options: Any,
) -> list[CrossValidation]:
    """Run every scorer on the same folds and seeds. A scorer's key follows its folds' names."""
    if options.get("step") is not None and not callable(options["step"]):
        raise TypeError(
            "A step belongs to one model, and each fold has its own. Pass a function of the "
            "model instead, such as step=bnpreg.paper_steps."
        )
    cores = cores if cores is None else check_count("cores", cores, 1)
    if schema and by is None and not np.ndim(folds) and copies(schema, table) is not None:
        table = written_out(schema, table, "Folds part a row's copies")
    index, rng = Frame(table).index, np.random.default_rng(random_seed)
    groups = None if by is None else groups_by(by, table if data is None else data, index)
    labels = assign_folds(index, folds, by, groups, shuffle, rng)
    if groups is None and schema and np.ndim(folds):
        own = schema.all_codes(table)
        groups = min(
            (codes for codes in own if held_whole(codes, labels)), key=np.max, default=None
        )
    fold, names = pd.Series(labels, index, name="fold"), labels.categories.tolist()
    seeds = rng.integers(2**62, size=len(names)).tolist()
    jobs = {
        f"fold {name!r}{key}": (
            partial(scorer, options=options | {"random_seed": seed}),
            table,
            labels.codes == code,
        )
        for key, scorer in scorers.items()
        for code, (name, seed) in enumerate(zip(names, seeds, strict=True))
    }
    outcomes = run_jobs(list(jobs.values()), executor, cores, progressbar)
    _report(dict(zip(jobs, outcomes, strict=True)))
    return [
        _combine(fold, groups, dict(zip(names, outcomes[start:], strict=False)), table, schema)
        for start in range(0, len(jobs), len(names))
    ]


def cross_validate(
    model: Regression | Build,
    *,
    folds: Any = 5,
    by: Any = None,
    shuffle: bool | None = None,
    executor: Executor | None = None,
    data: Any = None,
    var_name: str | None = None,
    progressbar: bool = True,
    **sample_kwargs: Any,
) -> CrossValidation:
    """Refit the model without each fold, and score the fold's rows. The result suits `az.compare`.

    Scaling, knots and priors come from the training rows alone. A covariate that is constant in
    them is left out of that fit, and a category that they lack is scored as their commonest.

    Parameters
    ----------
    model
        A builder's model, or a function that takes rows of `data` and returns a `pm.Model`.
    folds, by, shuffle
        A number of folds, or a label for each row. `by` names a column whose groups are held out
        whole. By default they, or the rows, are dealt in a mixed order that never changes;
        `shuffle=True` takes the order from `random_seed`, and `False` puts i in fold i mod `folds`.
    executor
        Any `concurrent.futures` executor, such as Dask's `client.get_executor()`. Folds in one
        process take turns, so give it processes. By default, `cores` processes share the folds.
    data
        The function's table. With a builder's model, it supplies a `by` that the model lacks.
    var_name
        The observed variable to score, where the function's model has several.
    sample_kwargs
        For `pm.sample`, but `step` is a function of the model, such as `paper_steps`.
    """
    scorer: Scorer
    schema: Schema | None
    if isinstance(model, Regression):
        refuse_altered(model, BY_FUNCTION)
        scorer, table = partial(score_spec, model.spec), model.table
        schema = model.spec.schema
    elif isinstance(model, pm.Model) or not callable(model) or data is None:
        raise TypeError(f"A hand-written model must be built anew for each fold. {BY_FUNCTION}")
    else:
        scorer, table, schema = partial(score_function, model, var_name), Frame(data).data, None
    [result] = _validate(
        {"": scorer}, table, schema, folds=folds, by=by, shuffle=shuffle, executor=executor,
        data=data, progressbar=progressbar, **sample_kwargs,
    )  # fmt: skip
    return result


def cross_validate_knots(
    model: Regression,
    *,
    surface_knots: Sequence[int] | None = None,
    additive_knots: Sequence[int] | None = None,
    free_knots: Sequence[bool] | None = None,
    knots: Sequence[int] | None = None,
    **keywords: Any,
) -> pd.DataFrame:
    """Cross-validate every combination of the given options, on the same folds.

    `knots` is for an index model and the others are for a surface; one left out stays as the
    model has it. The table has a column for each that is given, then `elpd`, `se`, `lpds` and
    `joint_lpds`. The other keywords are those of `cross_validate`.
    """
    if not isinstance(model, Regression):
        raise TypeError("cross_validate_knots takes a model from single_index, surface or load.")
    refuse_altered(model, BY_FUNCTION)
    spec, axes = model.spec, dict[str, list[Any]]()
    given = {"surface_knots": surface_knots, "additive_knots": additive_knots}
    given |= {"free_knots": free_knots, "knots": knots}
    offered = [name for name in given if name in spec.term_options]
    for name, values in given.items():
        if values is not None:
            axes[name] = [
                bool(v) if name == "free_knots" else check_count(name, v, int(name == "knots"))
                for v in dict.fromkeys(np.ravel(values).tolist())
            ]
    if not axes or not all(axes.values()) or set(axes) - set(offered):
        raise ValueError(f"Give values to try for {' or '.join(offered)}; this call has {axes}.")

    grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    scorers: dict[str, Scorer] = {
        f" with {point}": partial(score_spec, spec.with_options(point)) for point in grid
    }
    results = _validate(scorers, model.table, spec.schema, **keywords)
    scores = ("elpd", "se", "lpds", "joint_lpds")
    return pd.DataFrame(grid).assign(**{s: [result[s] for result in results] for s in scores})
