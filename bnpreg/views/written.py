"""The rows of a hand-written model: a column for each vector or matrix column in `pm.Data`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import AdvancedSubtensor

from bnpreg.evaluator import compiled
from bnpreg.models.constants import evaluate
from bnpreg.models.data.columns import listing
from bnpreg.models.data.schema import Covariate
from bnpreg.models.families.outcomes import OrdinalRV
from bnpreg.models.graph import made_by, source
from bnpreg.models.terms.linear import LinearCombination
from bnpreg.models.terms.spline import Projection
from bnpreg.provenance import own_data
from bnpreg.quantities import given_others, quantity
from bnpreg.structure import GroupBlock, latent_of, nodes_of
from bnpreg.views.base import View
from bnpreg.views.reading import coded, named_values, numbers

POSITIONS = pt.lvector("training rows")
TRIED_ROWS = 50
SHAPE_ERRORS = ValueError, IndexError, AssertionError


def _column_names(model: pm.Model, matrix: Variable, width: int) -> list[str]:
    """From the matrix's own coords, or else those that its block was given."""
    choices = [model.coords.get((model.named_vars_to_dims.get(matrix.name) or [None])[-1])]
    for node in nodes_of(model, LinearCombination | Projection):
        if source(node.inputs[0]) is matrix:
            dims = model.named_vars_to_dims.get(node.inputs[1].name) or [None]
            choices.append(getattr(node.outputs[0].tag, "labels", model.coords.get(dims[-1])))
    labels = next((c for c in choices if c and len(set(map(str, c))) == width), None)
    return [*map(str, labels)] if labels else [f"{matrix.name}[{j}]" for j in range(width)]


class WrittenView(View):
    """Where there is an `obstacle`, the graph runs on every training row, and some are picked."""

    def __init__(self, model: pm.Model, rv: Variable, posterior: xr.Dataset) -> None:
        super().__init__(model, rv)
        self._draw, value = posterior.isel(chain=[0], draw=[0]), model.rvs_to_values[rv]
        y = evaluate(value) if rv.ndim > rv.owner.op.ndim_supp else evaluate(value)[None]
        held = [v for v in own_data(model) if v in ancestors([value])]
        fresh = pt.tensor(rv.name, shape=[None] * rv.ndim, dtype=value.dtype)
        self._outcome, self.observed = (held[0].name, value) if held else (rv.name, fresh)
        density = quantity(model, rv, "log_density", observed=self.observed)
        self._density = given_others(model, rv, density)
        used = set(ancestors([self._density], model.free_RVs))
        self._weights = (
            np.ones(len(y)) if self.layers.weights is None else evaluate(self.layers.weights)
        )
        self.data = [v for v in (*own_data(model), fresh) if v in used]
        self._training = {v.name: y if v is fresh else evaluate(v) for v in self.data}
        self._others = {k: v for k, v in self._training.items() if v.shape[:1] != y.shape[:1]}
        self._labels: dict[str, Sequence[Any]] = {}

        self._columns, columns = self._layout(y)
        self.table, self.responses = pd.DataFrame(columns), self._columns[self._outcome]
        self.covariates = self._covariates(used)
        if made_by(self.layers.core, OrdinalRV) and (z := latent_of(rv)):
            limits = compiled(model, ("limits", rv), lambda: [z.limits], mode="FAST_COMPILE")
            self.class_values = np.arange(limits(self._draw)[0].shape[-1] + 1)
            self.levels = self.class_values.tolist()
        if obstacle := self._obstacle(used, y):
            self.obstacle = f"{rv.name} cannot be worked out for other rows: {obstacle}"
            self.data, self.observed = [POSITIONS], value

    def _layout(self, y: np.ndarray) -> tuple[dict[str, list[str]], dict[str, np.ndarray]]:
        """Each array's columns, and their values. Arrays share a column of one name and values."""
        layout, columns = dict[str, list[str]](), dict[str, np.ndarray]()
        arrays = {k: v for k, v in self._training.items() if k not in self._others}
        for name, array in ({self._outcome: y} | arrays).items():
            variable = self.rv if name == self._outcome else self.model[name]
            matrix, labels = array.reshape(len(y), -1), [variable.name]
            if array.ndim > 1:
                labels = _column_names(self.model, variable, matrix.shape[1])
            layout[name] = []
            for label, column in zip(labels, matrix.T, strict=True):
                while label in layout.get(self._outcome, ()) or not np.array_equal(
                    columns.setdefault(label, column), column, equal_nan=True
                ):
                    label = f"{name}[{label}]"
                layout[name].append(label)
        return layout, columns

    def _covariates(self, used: set[Variable]) -> list[Covariate]:
        """Whole numbers that pick from an array are categories, unless they are a term's groups."""
        codes = {v.name for v in ancestors([term.codes for term in self.groups])}
        picks = [i for v in used if made_by(v, AdvancedSubtensor) for i in v.owner.inputs[1:]]
        picking, found = {v.name for v in ancestors(picks)}, {}
        for name, labels in self._columns.items():
            for label in labels if name not in (*codes, self._outcome) else ():
                column = self.table[label]
                found[label] = Covariate(label, "boolean" if column.dtype == bool else "numeric")
                if name in picking and column.dtype.kind in "iu":
                    found[label] = Covariate(
                        label, "categorical", tuple(np.unique(column).tolist())
                    )
        return list(found.values())

    def _tried(self, table: pd.DataFrame) -> np.ndarray:
        """The rows' log densities in one draw, without compiling, and so with checked indexing."""
        key, codes = (
            ("tried", self.rv, tuple(self._columns)),
            {t: self.codes(t, table)[0] for t in self.groups},
        )
        inputs = lambda: [self._density], self.data, self.groups
        evaluator = compiled(self.model, key, *inputs, mode="FAST_COMPILE")
        return evaluator(self._draw, self.values(table) | codes)[0][0, 0]

    def _obstacle(self, used: set[Variable], y: np.ndarray) -> str | None:
        if not 0 < self.rv.ndim == y.ndim <= 2 or len(y) < 3:
            return f"its shape is {y.shape}, and not that of three or more rows of a table."
        some = self.table.iloc[np.unique(np.linspace(1, len(y) - 1, TRIED_ROWS).astype(int))]
        try:
            more, fewer = self._tried(some), self._tried(some.iloc[::-2])
        except SHAPE_ERRORS:
            drawn = [rv.name for rv in self.model.free_RVs if rv in used]
            if each := [name for name in drawn if len(y) in self._draw[name].shape[2:]]:
                return f"{listing(each)} has a value for each row. Write it with normal_effects."
            return (
                f"it reads an array of {len(y):,} rows that is not in pm.Data. Put each array that "
                "has a value for every row in pm.Data, and give no variable a fixed number of rows."
            )
        if more.shape == (len(some),) and np.allclose(more[::-2], fewer, rtol=1e-6, equal_nan=True):
            return None
        return (
            "a row's likelihood depends on the other rows, as it does through x - x.mean(). "
            "Work out such columns before you put them in pm.Data."
        )

    def _given(self, name: str, given: dict[str, Any]) -> Any:
        """An array under its own name, or put together from its columns."""
        labels = self._columns[name]
        whole = given.get(name, given.get(self.rv.name) if name == self._outcome else None)
        if isinstance(whole, pd.DataFrame) and set(labels) & set(map(str, whole)):
            given, whole = {str(key): column for key, column in whole.items()}, None
        if whole is not None and not (self._training[name].ndim > 1 and name in labels):
            return whole
        if absent := [label for label in labels if label not in given]:
            if name == self._outcome and absent == labels:
                return None
            columns = f", or its columns {listing(absent, limit=20)}" * (absent != [name])
            raise ValueError(f"data lacks {name!r}{columns}. The model uses it, so add it.")
        parts = [numbers(label, given[label], self.table[label].to_numpy()) for label in labels]
        if len(set(map(len, parts))) > 1:
            raise ValueError(f"The columns of {name!r} differ in length. Give each a value a row.")
        return np.column_stack(parts) if self._training[name].ndim > 1 else parts[0]

    def read(self, data: Any) -> pd.DataFrame:
        """The view keeps the labels of new groups, and any data that are not by row."""
        self.require_other_rows()
        known = [*(v.name for v in (*own_data(self.model), *self.model.observed_RVs)), *self.table]
        (given, index), arrays = named_values(data, dict.fromkeys(map(str, known))), {}
        for name in self._others.keys() & given.keys():
            self._others[name] = numbers(name, given[name], self._training[name], per_row=False)
        for name in self._columns:
            if (values := self._given(name, given)) is None:
                continue
            if levels := getattr(self.model[name].tag, "levels", None):
                arrays[name], self._labels[name] = coded(name, values, levels)
            else:
                arrays[name] = numbers(name, values, self._training[name])
        lengths = {name: len(array) for name, array in arrays.items()}
        if len(set(lengths.values())) > 1 or (index is None and not lengths):
            raise ValueError(f"data must give each array one number of rows, and has {lengths}.")
        columns: dict[str, np.ndarray] = {}
        for name, array in arrays.items():
            for label, column in zip(self._columns[name], np.atleast_2d(array.T), strict=True):
                if not np.array_equal(columns.setdefault(label, column), column):
                    raise ValueError(
                        f"{name!r} differs from another array in {label!r}. Make them agree."
                    )
        table = pd.DataFrame(columns, copy=False) if columns else pd.DataFrame(index=index)
        self._refuse_beyond(table)
        return table if index is None else table.set_axis(index)

    def _refuse_beyond(self, table: pd.DataFrame) -> None:
        """Compiled indexing is unchecked, so the rows with the extreme whole numbers are tried."""
        whole = table.select_dtypes("integer").to_numpy()
        try:
            if len(table):
                self._tried(table.iloc[[0, 0, *whole.argmin(0), *whole.argmax(0)]])
        except SHAPE_ERRORS as error:
            raise ValueError(
                f"The model cannot take these data: {str(error).splitlines()[0]}. Only "
                "bnpreg's blocks of effects take new groups, with codes past their last."
            ) from error

    def values(self, table: pd.DataFrame) -> dict[Any, np.ndarray]:
        if self.obstacle:
            return {POSITIONS.name: table.index.to_numpy()}
        values = dict(self._others)
        for name, labels in self._columns.items():
            like = self._training[name]
            values[name] = np.zeros((len(table), *like.shape[1:]), like.dtype)
            if name != self._outcome or self.has_outcome(table):
                values[name][:] = table[labels].to_numpy().reshape(values[name].shape)
        return values

    def weights(self, table: pd.DataFrame) -> np.ndarray:
        """New rows have none."""
        return self._weights if table is self.table else super().weights(table)

    def restricted(self, graph: Variable) -> Variable:
        graph = given_others(self.model, self.rv, graph)
        return pt.atleast_1d(graph)[POSITIONS] if self.obstacle else graph

    def design(self, table: pd.DataFrame) -> np.ndarray:
        names = [covariate.name for covariate in self.covariates]
        known, new = (rows[names].to_numpy(float) for rows in (self.table, table))
        return (new - known.mean(0)) / np.where(np.ptp(known, axis=0), known.std(0), 1)

    def outcome(self, table: pd.DataFrame) -> np.ndarray:
        y = table[list(self.responses)].to_numpy()
        return y if self.rv.ndim > 1 else y[:, 0]

    def grouping(self, term: GroupBlock) -> str:
        return term.name

    def codes(self, term: GroupBlock, table: pd.DataFrame) -> tuple[np.ndarray, Sequence[Any]]:
        values, used = self.values(table), set(ancestors([term.codes]))
        swaps = {v: pytensor.shared(values[v.name]) for v in self.data if v in used}
        codes, count = evaluate(clone_replace(term.codes, swaps)).astype(int), len(term.levels)
        if (codes < 0).any():
            raise ValueError(f"{term.name} has the group code {codes.min()}, and they count from 0")
        unseen = np.unique(codes[codes >= count])
        labels = self._labels.get(source(term.codes).name)
        codes = np.where(codes < count, codes, count + np.searchsorted(unseen, codes))
        return codes, [labels[code] if labels else code for code in unseen.tolist()]
