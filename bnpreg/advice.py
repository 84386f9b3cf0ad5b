"""Why chains have not mixed, as far as their trace tells, and what would mend it."""

import math
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bnpreg.custom_steps.fast import LAST_WEIGHT
from bnpreg.models.spec import Regression

APART = 1.1  # an R-hat that slow mixing does not explain, if each chain has ...
SETTLED = 50  # ... this ESS on its own
CERTAIN = 8.0  # a latent mean that leaves no doubt of the class


def _stat(idata: xr.DataTree, name: str) -> np.ndarray:
    stats: Any = idata["sample_stats"] if "sample_stats" in idata.children else {}
    return np.asarray(stats[name]) if name in stats else np.zeros(1, int)


def _truncated(posterior: xr.Dataset) -> list[str]:
    sticks = (str(name) for name in posterior.data_vars if str(name).endswith("_sticks"))
    return [
        name.removesuffix("_sticks")
        for name in sticks
        if np.exp(-posterior[name].values.sum(-1)).mean() > LAST_WEIGHT
    ]


def _separated(model: pm.Model, bad: pd.DataFrame) -> bool:
    binary = isinstance(model, Regression) and len(model.spec.schema.levels) == 2
    fitted = bad["mean"][bad.index.str.startswith("fitted")]
    return binary and len(fitted) > 0 and fitted.abs().median() > CERTAIN


def _modes(model: pm.Model) -> str:
    mends = {
        "surface": "Try more knots, or free_knots=False.",
        "single_index": "One index may not suit these covariates: take logs of the skewed ones, "
        "or compare with surface.",
    }
    return (
        "Each chain has mixed on its own, around a different fit: the posterior has several modes, "
        "and more draws will not help. "
        + (mends[model.spec.builder] if isinstance(model, Regression) else "Simplify the model.")
    )


def _longer(idata: xr.DataTree, factor: int) -> str:
    draws, sweeps = idata["posterior"].sizes["draw"], int(_stat(idata, "sweeps").max())
    more = f"Sample again with pm.sample(draws={max(factor * draws, 1000)})"
    if draws < 1000 or not sweeps:
        return f"{more}."
    return f"{more} or, for a smaller trace, pm.sample(bnpreg={{'sweeps': {factor * sweeps}}})."


def advice(model: pm.Model, idata: xr.DataTree, bad: pd.DataFrame, wanted: float) -> str:
    """For the rows of `diagnose` that fail, with `own_ess`, the least ESS of any one chain."""
    posterior = idata["posterior"].to_dataset()
    if (broken := _stat(idata, "breakdown")).any():
        return (
            f"{broken.sum():,} draws could not be computed, and repeat the one before. The usual "
            "cause is an outcome that the covariates fit exactly, or one with many ties."
        )
    if posterior.sizes["chain"] * posterior.sizes["draw"] < wanted:
        return f"The run is too short to tell. {_longer(idata, 1)}"
    if _stat(idata, "diverging").any():
        return "NUTS diverged. Raise target_accept, or reparameterise the variables it samples."
    if (stuck := bad.index[bad["sd"] == 0]).size:
        return f"{stuck[0]} never moved. Check its step with explain_steps, and its initial value."
    if pressed := _truncated(posterior):
        return (
            f"The DP of {' and '.join(pressed)} has too few atoms. Raise noise_atoms or "
            "effect_atoms (atoms, for a block), or use effects='normal'."
        )
    if _separated(model, bad):
        key = "link_slab" if "link_slab" in model else "mean_surface_shrinkage"
        return (
            "The classes are all but separated, so the data put no bound on the latent mean. The "
            f"probabilities are still usable. To bound it, pass priors={{{key!r}: 1}}."
        )
    if ((bad["r_hat"] > APART) & (bad["own_ess"] > SETTLED)).any():
        return _modes(model)
    least = bad["ess_bulk"].fillna(1).min()
    factor = int(np.clip(math.ceil(1.5 * wanted / least), 2, 20))
    return f"The chains move slowly. {_longer(idata, factor)}"
