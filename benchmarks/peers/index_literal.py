"""Peer "literal": the slides' model typed directly into PyMC, with its default step assignment.

    python -B index_literal.py school 0

Prints one JSON line. Set OMP_NUM_THREADS=OPENBLAS_NUM_THREADS=NUMBA_NUM_THREADS=1.

Departures from the slides: the knots' slab is a proper Normal, and both Dirichlet processes are
truncated. --bound is the upper end of the uniform hyperpriors (1e5 on the slides).
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logsumexp

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from index_nutpie import CHAINS, figures
from problems import index_problem

KNOTS = 50
ATOMS = 15


def build_model(X, y, group, bound):
    (n, p), n_groups = X.shape, int(group.max()) + 1
    with pm.Model() as model:
        raw = pm.Normal("raw", shape=p, initval=np.full(p, 0.1))
        omega = pm.Deterministic("omega", raw / pt.sqrt(raw @ raw))
        pm.Potential("von_mises_fisher", omega.sum() / np.sqrt(p))
        index = pt.dot(X, omega)
        knots = pm.Deterministic("knots", pt.sort(index)[np.arange(KNOTS) * n // KNOTS])
        intercept = pm.Normal("intercept", 0, 10)
        included = pm.Bernoulli("included", 0.5, shape=KNOTS)
        beta = pm.Deterministic("beta", included * pm.Normal("slab", 0, 1, shape=KNOTS))
        link = intercept + pt.maximum(index[:, None] - knots, 0) @ beta

        alpha_theta = pm.Gamma("alpha_theta", 1, 1 / 10)
        tau = pm.Uniform("tau", 0, bound, initval=1.0)
        effect_weights = pm.StickBreakingWeights("effect_weights", alpha_theta, K=ATOMS - 1)
        effect_atoms = pm.Normal("effect_atoms", 0, pt.sqrt(tau), shape=ATOMS)
        effect_label = pm.Categorical("effect_label", effect_weights, shape=n_groups)
        theta = pm.Deterministic("theta", effect_atoms[effect_label])

        alpha_sigma = pm.Gamma("alpha_sigma", 1, 1 / 10)
        rho = pm.Uniform("rho", 0, bound, shape=2, initval=np.full(2, 2.0))
        noise_weights = pm.StickBreakingWeights("noise_weights", alpha_sigma, K=ATOMS - 1)
        variances = pm.InverseGamma("variances", rho[0], rho[1], shape=ATOMS)
        noise_label = pm.Categorical("noise_label", noise_weights, shape=n)
        pm.Normal("y", link + theta[group], pt.sqrt(variances[noise_label]), observed=y)
    return model


def predict(draws, X, y, group):
    """Return the mean and the log density (noise labels summed out) of every row and draw."""
    means, densities = [], []
    for omega, knots, intercept, beta, theta, weights, variances in zip(*draws, strict=True):
        mean = intercept + np.maximum((X @ omega)[:, None] - knots, 0) @ beta + theta[group]
        kernels = -0.5 * ((y - mean)[:, None] ** 2 / variances + np.log(2 * np.pi * variances))
        means.append(mean)
        densities.append(logsumexp(kernels, b=weights, axis=1))
    return np.array(means), np.array(densities)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problem")
    parser.add_argument("seed", type=int)
    parser.add_argument("--tune", type=int, default=300)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--bound", type=float, default=1e5)
    args = parser.parse_args()
    problem = index_problem(args.problem, args.seed)
    clock = []  # everything before the end of the first iteration counts as compilation

    start = time.process_time()
    with build_model(problem.X, problem.y, problem.group, args.bound):
        trace = pm.sample(
            draws=args.draws,
            tune=args.tune,
            chains=CHAINS,
            cores=1,
            random_seed=args.seed + 1,
            progressbar=False,
            compute_convergence_checks=False,
            callback=lambda **_: clock.append(time.process_time()),
        )
    seconds = clock[-1] - clock[0]

    names = ["omega", "knots", "intercept", "beta", "theta", "noise_weights", "variances"]
    draws = [np.concatenate(trace.posterior[name].values) for name in names]
    mean_test, log_test = predict(draws, problem.X_test, problem.y_test, problem.group_test)
    log_likelihood = predict(draws, problem.X, problem.y, problem.group)[1].sum(1)
    chain_omega = trace.posterior["omega"].values.mean(1)
    print(
        json.dumps(
            {
                "peer": "index_literal",
                **vars(args),
                "chains": CHAINS,
                "compile_cpu_s": round(clock[0] - start, 2),
                "sample_cpu_s": round(seconds, 2),
                "divergences": int(trace.sample_stats["diverging"].values.sum()),
                "steps_per_draw": round(float(trace.sample_stats["n_steps"].values.mean()), 1),
                "chain_signs": np.sign(chain_omega @ problem.omega).tolist(),
                **figures(problem, draws[0], mean_test, log_test, log_likelihood, seconds),
            }
        )
    )
    return trace


if __name__ == "__main__":
    main()
