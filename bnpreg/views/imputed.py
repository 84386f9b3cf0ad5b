"""The rows of a builder's model that imputes its covariates."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnpreg.custom_steps.imputation import covariates_of, draw_equations, unknowns_of
from bnpreg.custom_steps.kernels.covariates import move_unknowns
from bnpreg.custom_steps.kernels.random import new_state
from bnpreg.models.spec import Regression
from bnpreg.views.builder import BuilderView

BURN_IN, SWEEPS = 50, 4  # of the new rows' cells: before the first draw, and for each
COMPLETE_DRAWS = 100
TRACED = "covariate_coefficients", "covariate_variances"


def _cell_column(name: str) -> str:
    return f"\0cell of {name}"


class ImputedView(BuilderView):
    """The training `table` has one draw in its gaps, and hidden columns that say which of the
    trace's cells those are. New rows keep their gaps, which are drawn without their outcomes."""

    def __init__(self, model: Regression, posterior: xr.Dataset) -> None:
        super().__init__(model)
        assert model.equations is not None
        self._equations, self.table = model.equations, model.table.copy()
        self.drawn, self._places = [model["imputed"]], np.argsort(model.equations.order)
        for name in self.schema.imputed or ():
            cells = model.equations.cells[
                : len(self.table), self._places[self.schema.positions([name])]
            ]
            drawn = posterior["imputed"].values[0, -1][cells - 1]
            levels, column = self.schema.covariate(name).levels, self.table[name]
            codes = (drawn @ np.arange(1, drawn.shape[1] + 1)).round().astype(int)
            values = (
                pd.Categorical.from_codes(
                    codes * (cells[:, 0] > 0), column.cat.categories, column.cat.ordered
                )
                if levels
                else drawn[:, 0]
            )
            self.table[name] = column.where(cells[:, 0] == 0, values)
            self.table[_cell_column(name)] = cells[:, 0]

    def read(self, data: Any) -> pd.DataFrame:
        """A covariate that describes a known group takes that group's value."""
        table = super().read(data)
        for name in self.schema.imputed or ():
            if (grouping := self.schema.holder(name)) and table[name].hasnans:
                known, new = (self.schema.codes(t, grouping.name)[0] for t in (self.table, table))
                own = self.model.table[name].groupby(known).first().reindex(new)
                table[name] = table[name].where(table[name].notna(), own.array)
        return table

    def assigned(self, table: pd.DataFrame, name: str, values: Any) -> pd.DataFrame:
        return (
            super().assigned(table, name, values).drop(columns=_cell_column(name), errors="ignore")
        )

    def values(self, table: pd.DataFrame) -> dict[Any, np.ndarray]:
        values = super().values(table)
        values["x_cell"] = np.zeros(values["x"].shape, int)
        for name in (n for n in self.schema.imputed or () if _cell_column(n) in table):
            own, first = self.schema.positions([name]), table[[_cell_column(name)]].to_numpy(int)
            values["x_cell"][:, own] = (first > 0) * (first + np.arange(len(own)))
        return values

    @cached_property
    def _complete_equations(self) -> list[np.ndarray]:
        """Draws for the covariates that every training row has, which the trace lacks."""
        equations, rng, draws = self._equations, np.random.default_rng(0), []
        model, state = covariates_of(equations, equations.x, equations.counted), new_state(rng)
        for _ in range(BURN_IN + COMPLETE_DRAWS):
            draw_equations(rng, state, equations, model, range(equations.complete))
            draws.append((model.coefficients.copy(), model.sds.copy()))
        return [np.array(part) for part in zip(*draws[BURN_IN:], strict=True)]

    def completed(
        self, posterior: xr.Dataset, values: dict[Any, np.ndarray], rng: Any
    ) -> xr.Dataset:
        """The cells follow a Markov chain along the posterior's draws."""
        equations, shape = self._equations, (posterior.sizes["chain"], posterior.sizes["draw"])
        x = np.maximum(values["x"][:, equations.order], equations.least)
        if not (missing := np.isnan(x)).any() and "imputed" in posterior:
            return posterior
        (rows, features), cells = np.nonzero(missing), missing.cumsum().reshape(x.shape) * missing
        drawn = np.zeros((*shape, max(len(rows), 1)))
        if len(rows):
            values["x_cell"] = cells[:, self._places]
            model = covariates_of(
                equations, np.where(missing, equations.x[0], x), np.ones(x.shape, bool)
            )
            unknowns, state = unknowns_of(equations.first, cells, np.arange(len(x))), new_state(rng)
            own, early = slice(equations.complete, None), features.min() < equations.complete
            given = [
                posterior[name].values if name in posterior else np.zeros((*shape, 0))
                for name in TRACED
            ]
            for j, at in enumerate(np.ndindex(shape)):
                if early:
                    model.coefficients[:], model.sds[:] = (
                        v[j % len(v)] for v in self._complete_equations
                    )
                model.coefficients[own][equations.uses[own]] = given[0][at]
                model.sds[own][~model.binary[own]] = given[1][at] ** 0.5
                for _ in range(SWEEPS if j else BURN_IN):
                    move_unknowns(state, model, unknowns, np.empty((2, len(model.sds))))
                drawn[at] = equations.original(model.u[rows, 1 + features], features)
        cleared = posterior.drop_vars("imputed", errors="ignore")
        return cleared.assign(imputed=(("chain", "draw", "new_cell"), drawn))
