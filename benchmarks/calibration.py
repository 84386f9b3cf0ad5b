"""Simulation-based calibration (Talts and others 2018) of each builder with each outcome.

Each replicate draws parameters and data from the model, runs a chain from its default start, and
ranks the true values among the draws. The bands are simultaneous at 99% over all of a case's
quantities, and come from simulating uniform ranks.
"""

import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
from scipy import stats

import bnpreg as bnp
import measure
from bnpreg.custom_steps.assignment import DefaultSteps
from bnpreg.custom_steps.terms import surface_moves as surface

sys.path.append(str(measure.HERE.parent / "tests"))
import record_models
import small_models

REPLICATES, TUNE, DRAWS = 200, 10, 39
COVERED = slice(2, DRAWS - 1)  # ranks inside the central 90% interval


def _smallest_p(ranks: np.ndarray) -> np.ndarray:
    """Over quantities, every point of the ranks' distribution function, and the coverage."""
    counts = (ranks[..., None] == np.arange(DRAWS + 1)).sum(-2)
    seen = np.concatenate(
        [counts.cumsum(-1)[..., :-1], counts[..., COVERED].sum(-1, keepdims=True)], -1
    )
    chance = np.append(np.arange(1, DRAWS + 1) / (DRAWS + 1), 0.9)
    possible = np.arange(REPLICATES + 1)[:, None]
    tails = np.minimum(
        stats.binom.cdf(possible, REPLICATES, chance),
        stats.binom.sf(possible - 1, REPLICATES, chance),
    )
    return tails[seen, np.arange(len(chance))].min((-2, -1))


def _quantities(state: dict[str, np.ndarray]) -> pd.DataFrame:
    """The mean at three rows, the log likelihood, and each scalar variable."""
    scalars = {name: value for name, value in state.items() if value.ndim == 1}
    means = pd.DataFrame(state["y mean"][:, :3]).add_prefix("mean ")
    return means.assign(log_likelihood=state["y logp"].sum(1), **scalars)


def _small(builder: str, outcome: str) -> tuple[pm.Model, int]:
    """A model, and the sweeps in its draws. `regression` keeps its defaults and their priors."""
    data = small_models.table(30)
    if builder == "records":
        return record_models.CASES[outcome](count=30), 10
    if builder == "regression":
        kind = "binary" if outcome == "binary" else "continuous"
        limits = {"censored": (-0.3, 1.0)} if outcome == "censored" else {}
        # Ranks need nearly independent draws, which with latent responses take more sweeps.
        sweeps = 8 if outcome == "continuous" else 40
        return bnp.regression(data, outcome, ["a", "c"], outcome=kind, **limits), sweeps
    free = outcome in ("continuous", "censored", "ordinal", "count")
    noise = "dp" if free and builder == "index" else "normal"
    model = getattr(small_models, builder)(data=data, outcome=outcome, noise=noise, group="school")
    return model, 3 if builder == "surface" and outcome not in ("ordinal", "censored") else 12


def calibrate(builder: str, outcome: str) -> dict:
    surface.ANNEALING_SWEEPS = 3, 3  # Thirty rows have no modes to escape, and this runs 200 times.
    rng = np.random.default_rng(1)
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        model, sweeps = _small(builder, outcome)
        start, joint = model.initial_point(), record_models.joint_of(model, 1)
        truth, ranks = joint.draw(REPLICATES), []
        step = DefaultSteps(model.value_vars, model, sweeps=sweeps)
        for replicate, true in _quantities(joint.with_fit(truth)).iterrows():
            y = truth["y_observed"][replicate]
            model["y_observed"].set_value(y.astype(model["y_observed"].dtype))
            step.setup_chain(rng, TUNE, DRAWS)
            points = [start]
            for draw in range(TUNE + DRAWS):
                if draw == TUNE:
                    step.stop_tuning()
                points.append(step.step(points[-1])[0])
            state = {
                name: np.array([point[name] for point in points[-DRAWS:]]) for name in joint.names
            }
            state["y_observed"] = np.tile(y, (DRAWS, 1))
            ranks.append((_quantities(joint.with_fit(state)) < true).sum())
    found = np.array(ranks).T
    band = np.quantile(_smallest_p(rng.integers(DRAWS + 1, size=(2_000, *found.shape))), 0.01)
    coverage = ((found >= COVERED.start) & (found < COVERED.stop)).mean(1)
    return {
        "quantities": len(found),
        "inside_bands": bool(_smallest_p(found) >= band),
        "coverage_min": coverage.min(),
        "coverage_max": coverage.max(),
        "least_covered": true.index[coverage.argmin()],
    }
