"""Why chains have not mixed, as far as their trace tells, and what would mend it."""

import math
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bnpreg.custom_steps.fast import LAST_WEIGHT
from bnpreg.models.families.layers import core_of
from bnpreg.models.families.outcomes import OrdinalRV
from bnpreg.models.graph import made_by
from bnpreg.models.terms.thin_plate import ThinPlate
from bnpreg.structure import behind, curves, latent_of, nodes_of, processes

APART = 1.1  # an R-hat that slow mixing does not explain, if each chain has ...
SETTLED = 50  # ... this ESS on its own
CERTAIN = 8.0  # a latent mean that leaves no doubt of the class


def _stat(idata: xr.DataTree, name: str) -> np.ndarray:
    stats: Any = idata["sample_stats"] if "sample_stats" in idata.children else {}
    return np.asarray(stats[name]) if name in stats else np.zeros(1, int)


def _separated(model: pm.Model, bad: pd.DataFrame) -> bool:
    limits = (
        z.limits
        for rv in map(core_of, model.observed_RVs)
        if made_by(rv, OrdinalRV) and (z := latent_of(rv))
    )
    binary = any(cutpoints.type.shape == (1,) for cutpoints in limits)
    fitted = bad["mean"][bad.index.str.startswith("fitted")]
    return binary and len(fitted) > 0 and fitted.abs().median() > CERTAIN


def _modes(model: pm.Model) -> str:
    mend = "Simplify the model."
    if any(curve.direction is not None for curve in curves(model)):
        mend = (
            "One index may not suit these covariates: take logs of the skewed ones, "
            "or compare with surface."
        )
    elif nodes_of(model, ThinPlate):
        mend = "Try more knots, or free_knots=False."
    return (
        "Each chain has mixed on its own, around a different fit: the posterior has several modes, "
        f"and more draws will not help. {mend}"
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
    depths = {dp.name: posterior[dp.sticks.name].values.sum(-1) for dp in processes(model)}
    if pressed := [name for name, depth in depths.items() if np.exp(-depth).mean() > LAST_WEIGHT]:
        return (
            f"The DP of {' and '.join(pressed)} has too few atoms. Raise noise_atoms or "
            "effect_atoms (atoms, for a block), or use effects='normal'."
        )
    if _separated(model, bad):
        sizes = {rv.name: 1 for rv in behind(model, *(curve.size for curve in curves(model)))}
        mend = f"pass priors={sizes}" if sizes else "give the coefficients a narrower prior"
        return (
            "The classes are all but separated, so the data put no bound on the latent mean. The "
            f"probabilities are still usable. To bound it, {mend}."
        )
    if ((bad["r_hat"] > APART) & (bad["own_ess"] > SETTLED)).any():
        return _modes(model)
    least = bad["ess_bulk"].fillna(1).min()
    factor = int(np.clip(math.ceil(1.5 * wanted / least), 2, 20))
    return f"The chains move slowly. {_longer(idata, factor)}"
