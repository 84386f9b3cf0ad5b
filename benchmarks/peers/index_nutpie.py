"""Peer "expert": a hand-tuned, fully continuous single-index model for nutpie's NUTS.

    python -B index_nutpie.py school 0

Prints one JSON line. Set OMP_NUM_THREADS=OPENBLAS_NUM_THREADS=NUMBA_NUM_THREADS=1.

The model does the slides' job but is not the slides' model:

* omega is uniform on the hemisphere around the OLS direction, sampled in a whitened tangent
  chart, so there is no radial direction and no sign flip.
* The link is a cubic P-spline of the standardised index (four coefficients per row, no design
  matrix), in the Demmler-Reinsch basis of a pilot fit, linear beyond the outer knots.
* Noise is a 12-atom normal scale mixture with allocations summed out. "grid" fixes the atoms
  (Dirichlet weights: a DP with a discrete base); "stick" is truncated stick-breaking.
* Group effects are "normal", or "dpm", a truncated DP mixture of normals.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import scipy.linalg
from scipy.special import logsumexp

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from problems import index_problem

CHAINS = 2
ATOMS = 12
EFFECT_ATOMS = 10
SEGMENTS = 20
EDGE = 4.0  # knots span +-EDGE standard deviations of the index
# Row d holds the coefficients of t**d in the four cubic B-splines that cover a segment.
CUBIC = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


def piece_tables():
    """Map spline coefficients to each piece's polynomial: (power, piece, coefficient)."""
    tables = np.zeros((4, SEGMENTS + 2, SEGMENTS + 3))
    for s in range(SEGMENTS):
        tables[:, s + 1, s : s + 4] = CUBIC
    first, last = tables[:, 1], tables[:, -2]
    tables[:2, 0] = first[0] - first[1], first[1]
    tables[:2, -1] = last.sum(0), np.arange(4) @ last
    return tables


def spline(index, polynomials, xp=np):
    """Evaluate (power, piece) polynomials at the index; xp is numpy or pytensor.tensor."""
    position = (index + EDGE) * (SEGMENTS / (2 * EDGE)) + 1
    piece = xp.clip(position, 0, SEGMENTS + 1).astype("int64")
    t = position - piece
    a, b, c, d = (polynomials[power][piece] for power in range(4))
    return a + t * (b + t * (c + t * d))


def tangent_chart(X, y):
    """Return the OLS direction and a complement, orthonormal under cov(X)."""
    cov = X.T @ X / len(X)
    centre = np.linalg.lstsq(X, y, rcond=None)[0]
    centre /= np.sqrt(centre @ cov @ centre)
    root = np.linalg.cholesky(cov)
    return centre, np.linalg.solve(root.T, scipy.linalg.null_space((centre @ root)[None]))


def link_basis(index):
    """Return piece tables and pilot values of RW2 components, orthogonal over these rows."""
    tables = piece_tables()
    design = np.column_stack([spline(index, tables[..., k]) for k in range(SEGMENTS + 3)])
    wiggle = np.linalg.pinv(np.diff(np.eye(SEGMENTS + 3), 2, axis=0))
    line = np.column_stack([np.ones(SEGMENTS + 3), np.arange(SEGMENTS + 3.0)])
    wiggle -= line @ np.linalg.lstsq(design @ line, design @ wiggle, rcond=None)[0]
    wiggle = wiggle @ np.linalg.svd(design @ wiggle, full_matrices=False)[2].T
    slope = np.linalg.lstsq(design @ line, index, rcond=None)[0]
    basis = np.column_stack([line @ slope, wiggle])
    return tables @ basis, design @ basis


def shrunk_normal(name, mean, sd, information, score):
    """Normal(mean, sd), sampled on the scale of its approximate conditional posterior."""
    precision = sd**-2 + information
    z = pm.Flat(f"{name}_z", shape=len(information))
    value = (score + mean * sd**-2) / precision + z / pt.sqrt(precision)
    pm.Potential(f"{name}_prior", pm.logp(pm.Normal.dist(mean, sd), value) - pt.log(precision) / 2)
    return value


def stick_weights(name, size):
    """Stick-breaking weights, non-centred in the concentration."""
    alpha = pm.Gamma(f"{name}_alpha", 2, 2)
    log_rest = pt.log(pm.math.invprobit(pm.Normal(f"{name}_z", shape=size - 1))) / alpha
    left = pt.exp(pt.concatenate([[0.0], pt.cumsum(log_rest)]))
    return left * pt.concatenate([-pt.expm1(log_rest), [1.0]])


def build_model(X, y, group, noise, effects):
    """X is centred. Returns the model and its initial values."""
    n, p = X.shape
    counts = np.bincount(group)
    centre, tangent = tangent_chart(X, y - (np.bincount(group, y) / counts)[group])
    tables, pilot = link_basis(X @ centre)
    design = np.column_stack([pilot, np.eye(len(counts))[group]])
    fit = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ y)
    pilot_link, pilot_effect = pilot @ fit[: pilot.shape[1]], fit[pilot.shape[1] :]
    pilot_residual = y - design @ fit
    variance, scale = pilot_residual.var(), y.std()
    initial = {"u": np.zeros(p - 1)}

    with pm.Model() as model:
        u = pm.Flat("u", shape=p - 1) / np.sqrt(n)
        v = centre + tangent @ u
        pm.Potential("uniform_on_sphere", -p / 2 * pt.log(v @ v))
        direction = pm.Deterministic("direction", v / pt.sqrt(1 + u @ u))

        roughness = pm.HalfNormal("roughness", scale / 3)
        coefficients = shrunk_normal(
            "link",
            0.0,
            pt.concatenate([[2 * scale], pt.full(SEGMENTS + 1, roughness)]),
            (pilot**2).sum(0) / variance,
            pilot.T @ (y - pilot_effect[group]) / variance,
        )
        flat = tables.reshape(-1, tables.shape[-1]) @ coefficients
        polynomials = pm.Deterministic("polynomials", flat.reshape(tables.shape[:2]))

        level = pm.Normal("level", y.mean(), 2 * scale)
        spread = pm.HalfNormal("spread", scale / 2)
        if effects == "normal":
            score = np.bincount(group, y - pilot_link) / variance
            theta = shrunk_normal("theta", level, spread, counts / variance, score)
        else:
            atoms = level + spread * pm.Normal("effect_atoms", shape=EFFECT_ATOMS)
            kernel = pm.LogNormal("kernel_sd", np.log(scale / 15), 0.5)
            theta = pm.NormalMixture(
                "theta_raw",
                stick_weights("effect", EFFECT_ATOMS),
                atoms,
                kernel,
                shape=len(counts),
            )
        theta = pm.Deterministic("theta", theta)

        squared = (y - spline(pt.dot(X, direction), polynomials, pt) - theta[group]) ** 2
        if noise == "grid":
            # Precisions double from atom to atom, so one exp and repeated squaring give all the
            # kernels. Squared coordinates of a uniform direction are Dirichlet(1/2).
            sd = np.abs(pilot_residual).max() * 2 ** (-np.arange(ATOMS) / 2)
            root = pm.Flat("weight_root", shape=ATOMS)
            pm.Potential("weight_radius", -50 * pt.log(root @ root) ** 2)
            initial["weight_root"] = np.full(ATOMS, ATOMS**-0.5)
            weights = root**2 / (root @ root)
            height = weights / sd
            kernel, density = pt.exp(-squared / (2 * sd[0] ** 2)), 0.0
            for k in range(ATOMS):
                density, kernel = density + height[k] * kernel, kernel**2
        else:
            sd = pt.sqrt(variance) * pt.exp(0.75 * pm.Normal("noise_atoms", shape=ATOMS))
            weights = stick_weights("noise", ATOMS)
            height, rate = weights / sd, -0.5 / sd**2
            density = sum(height[k] * pt.exp(rate[k] * squared) for k in range(ATOMS))
        pm.Potential("likelihood", pt.log(density).sum())
        pm.Deterministic("noise_weights", weights)
        pm.Deterministic("noise_sd", pt.as_tensor(sd) + pt.zeros_like(weights))
    return model, initial


def predict(draws, X, y, group):
    """Return the mean and the log density of every row under every draw."""
    means, densities = [], []
    for direction, polynomials, theta, weights, sd in zip(*draws, strict=True):
        mean = spline(X @ direction, polynomials) + theta[group]
        kernels = np.exp(-0.5 * ((y - mean)[:, None] / sd) ** 2)
        means.append(mean)
        densities.append(np.log(kernels @ (weights / sd) / np.sqrt(2 * np.pi)))
    return np.array(means), np.array(densities)


def figures(problem, omega, mean_test, log_test, log_likelihood, seconds):
    """Score draws, which are stacked chain after chain along the first axis."""
    omega = omega / np.linalg.norm(omega, axis=1, keepdims=True)
    axis = np.linalg.eigh(omega.T @ omega)[1][:, -1]
    omega = omega * np.sign(omega @ axis)[:, None]
    estimate = omega.mean(0) / np.linalg.norm(omega.mean(0))
    tracked = np.column_stack([omega, mean_test[:, :100], log_likelihood])
    columns = [column.reshape(CHAINS, -1) for column in tracked.T]
    ess = np.array([az.ess(column, method="bulk") for column in columns])
    p = omega.shape[1]
    result = {
        "ess_min": ess.min(),
        "ess_median": np.median(ess),
        "ess_min_omega": ess[:p].min(),
        "ess_min_mean": ess[p:-1].min(),
        "ess_loglik": ess[-1],
        "rhat_max": max(az.rhat(column) for column in columns),
        "ess_min_per_cpu_s": ess.min() / seconds,
        "rmse": np.sqrt(np.mean((mean_test.mean(0) - problem.mean_test) ** 2)),
        "lpd": np.mean(logsumexp(log_test, axis=0) - np.log(len(log_test))),
        "angle_deg": np.degrees(np.arccos(min(1.0, abs(estimate @ problem.omega)))),
    }
    return {key: round(float(value), 4) for key, value in result.items()}


def parser_for(description):
    """A command line that takes nutpie's settings."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("problem")
    parser.add_argument("seed", type=int)
    parser.add_argument("--tune", type=int, default=500)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--adaptation", choices=["diag", "low_rank"], default="diag")
    parser.add_argument("--target-accept", type=float, default=0.8)
    return parser


def sample(compiled, args, start):
    """The trace, and the run's settings and costs. Compiling began at CPU time `start`."""
    ready = time.process_time()
    trace = nutpie.sample(
        compiled,
        draws=args.draws,
        tune=args.tune,
        chains=CHAINS,
        cores=1,
        seed=args.seed + 1,
        adaptation=args.adaptation,
        target_accept=args.target_accept,
        progress_bar=False,
    )
    seconds = time.process_time() - ready
    steps = trace.sample_stats["n_steps"].values
    gradients = steps.sum() + trace.warmup_sample_stats["n_steps"].values.sum()
    return trace, vars(args) | {
        "chains": CHAINS,
        "import_cpu_s": round(start, 2),
        "compile_cpu_s": round(ready - start, 2),
        "sample_cpu_s": round(seconds, 3),
        "divergences": int(trace.sample_stats["diverging"].values.sum()),
        "steps_per_draw": round(float(steps.mean()), 1),
        "us_per_gradient": round(1e6 * seconds / gradients, 1),
    }


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--noise", choices=["grid", "stick"], default="grid")
    parser.add_argument("--effects", choices=["normal", "dpm"], default="normal")
    args = parser.parse_args()
    problem = index_problem(args.problem, args.seed)
    shift = problem.X.mean(0)
    names = ["direction", "polynomials", "theta", "noise_weights", "noise_sd"]

    start = time.process_time()
    model, initial = build_model(
        problem.X - shift, problem.y, problem.group, args.noise, args.effects
    )
    compiled = nutpie.compile_pymc_model(
        model,
        var_names=names,
        initial_points=initial,
        jitter_rvs={rv for rv in model.free_RVs if rv.name != "weight_root"},
    )
    trace, run = sample(compiled, args, start)

    draws = [np.concatenate(trace.posterior[name].values) for name in names]
    mean_test, log_test = predict(draws, problem.X_test - shift, problem.y_test, problem.group_test)
    log_likelihood = predict(draws, problem.X - shift, problem.y, problem.group)[1].sum(1)
    scores = figures(problem, draws[0], mean_test, log_test, log_likelihood, run["sample_cpu_s"])
    print(json.dumps({"peer": "index_nutpie", **run, **scores}))


if __name__ == "__main__":
    main()
