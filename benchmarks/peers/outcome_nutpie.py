"""Peer for each outcome type: index_nutpie's single-index model under another likelihood.

    python -B outcome_nutpie.py ordinal 0

Prints one JSON line. Set OMP_NUM_THREADS=OPENBLAS_NUM_THREADS=NUMBA_NUM_THREADS=1.

The likelihoods are probit, ordered probit, a normal on the log scale rounded down, a censored
normal, Poisson and negative binomial, with no latent variable per row. Group effects are normal.
A penalised pilot fit gives each row a working response and a weight, which set the scales that
NUTS samples on. ESS is the least over omega, the latent mean at 100 test rows and the total log
likelihood.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
import scipy.optimize
import scipy.sparse
from scipy.special import gammaln, ndtri

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from index_nutpie import (
    SEGMENTS,
    figures,
    link_basis,
    parser_for,
    sample,
    shrunk_normal,
    spline,
    tangent_chart,
)
from outcome_problems import OutcomeProblem, outcome_problem

FAR = 100.0  # an open end of an interval; infinity would make gradients NaN
NUISANCE_SD = 2.0


class Pilot(NamedTuple):
    response: np.ndarray
    weight: np.ndarray
    link: np.ndarray
    effect: np.ndarray
    nuisance: np.ndarray


def cdf(z: Any) -> Any:
    """One erfc a row: cheaper than PyMC's log cdf, and exact to 37 sd in the lower tail."""
    return 0.5 * pt.erfc(z * -(0.5**0.5))


def log_mass(lower: Any, upper: Any, y: np.ndarray) -> Any:
    """High outcomes are mirrored into the lower tail, where the difference does not cancel."""
    side = np.where(y > np.median(y), -1.0, 1.0)
    return pt.log(side * (cdf(side * upper) - cdf(side * lower)))


def log_density(problem: OutcomeProblem, y: np.ndarray, mean: Any, nuisance: Any) -> Any:
    """Each row's log likelihood. `nuisance` holds log gaps, a log sd or a log dispersion."""
    if problem.outcome == "binary":
        return pt.log(cdf((2.0 * y - 1) * mean))
    if problem.outcome == "ordinal":
        inner = pt.concatenate([[0.0], pt.cumsum(pt.exp(nuisance))])
        cutpoints = pt.concatenate([[-FAR], inner - inner.mean(), [FAR]])
        return log_mass(cutpoints[y] - mean, cutpoints[y + 1] - mean, y)
    if problem.outcome == "poisson":
        return y * mean - pt.exp(mean) - gammaln(y + 1)
    if problem.outcome == "negative_binomial":
        size, (counts, which) = pt.exp(nuisance[0]), np.unique(y, return_inverse=True)
        constant = pt.gammaln(counts + size) - pt.gammaln(size) - gammaln(counts + 1)
        odds = mean - nuisance[0]
        return constant[which] + y * odds - (y + size) * pt.softplus(odds)
    precision_root = pt.exp(-nuisance[0])
    if problem.outcome == "count":
        lower, upper = np.where(y > 0, np.log(np.maximum(y, 1)), -FAR), np.log1p(y)
        return log_mass((lower - mean) * precision_root, (upper - mean) * precision_root, y)
    z, capped = (y - mean) * precision_root, np.flatnonzero(y == problem.ceiling)
    exact = -0.5 * (z**2 + np.log(2 * np.pi)) - nuisance[0]
    return exact[capped].set(pt.log(cdf(-z[capped])))


def nuisance_start(problem: OutcomeProblem) -> np.ndarray:
    if problem.outcome == "ordinal":
        return np.log(np.diff(ndtri(np.cumsum(np.bincount(problem.y))[:-1] / len(problem.y))))
    return np.zeros(0 if problem.outcome in ("binary", "poisson") else 1)


def compile_density(problem: OutcomeProblem, y: np.ndarray, derivatives: bool = False) -> Callable:
    """Return a function of (mean, nuisance): the rows' log likelihoods, and perhaps derivatives."""
    mean, nuisance = pt.vector(shape=y.shape), pt.vector()
    outputs = rows = log_density(problem, y, mean, nuisance)
    if derivatives:
        outputs = [rows, *pt.grad(rows.sum(), [mean, nuisance], disconnected_inputs="ignore")]
    return pytensor.function([mean, nuisance], outputs, on_unused_input="ignore")


def fit_pilot(problem: OutcomeProblem, density: Callable, basis: np.ndarray) -> Pilot:
    """Find the mode under a unit ridge on the basis and the group effects."""
    n, k = basis.shape
    members = scipy.sparse.csr_array((np.ones(n), (np.arange(n), problem.group)))
    design = scipy.sparse.hstack([basis, members, np.ones((n, 1))]).tocsr()
    size, start = design.shape[1], nuisance_start(problem)
    # Scaled so that the optimiser's first, unit step keeps the likelihood finite.
    scale = np.r_[(1 + (design**2).sum(0)) ** -0.5, np.full(len(start), n**-0.5)]
    origin = np.r_[np.zeros(size), start]

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        point = origin + scale * step
        rows, score, nuisance_score = density(design @ point[:size], point[size:])
        gradient = point - np.r_[design.T @ score, nuisance_score]
        return point @ point / 2 - rows.sum(), scale * gradient

    step = scipy.optimize.minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B").x
    fit, nuisance = np.split(origin + scale * step, [size])
    mean = design @ fit
    score = density(mean, nuisance)[1]
    weight = np.maximum((score - density(mean + 1e-5, nuisance)[1]) / 1e-5, 1e-8)
    return Pilot(mean + score / weight, weight, basis @ fit[:k], fit[k:-1] + fit[-1], nuisance)


def weighted_basis(index: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`link_basis`, orthogonal under the weights: with rare events a few rows hold them all."""
    order, n = np.argsort(index), len(index)
    shares = np.cumsum(weight[order]) / weight.sum()
    tables = link_basis(index[order][np.searchsorted(shares, (np.arange(n) + 0.5) / n)])[0]
    tables[0, :, 0] -= np.average(index, weights=weight)
    return tables, np.column_stack([spline(index, tables[..., k]) for k in range(SEGMENTS + 2)])


def build_model(problem: OutcomeProblem, X: np.ndarray) -> pm.Model:
    """X is the problem's, centred."""
    (n, p), group = X.shape, problem.group
    density = compile_density(problem, problem.y, derivatives=True)
    pilot = fit_pilot(problem, density, X)
    centre, tangent = tangent_chart(X, pilot.link)
    tables, basis = link_basis(X @ centre)
    pilot = fit_pilot(problem, density, basis)
    tables, basis = weighted_basis(X @ centre, pilot.weight)
    weight, offset = pilot.weight, np.average(pilot.link, weights=pilot.weight)
    residual = pilot.response - pilot.link - pilot.effect[group]

    with pm.Model() as model:
        u = pm.Flat("u", shape=p - 1) / np.sqrt(weight.sum())
        v = centre + tangent @ u
        pm.Potential("uniform_on_sphere", -p / 2 * pt.log(v @ v))
        direction = pm.Deterministic("direction", v / pt.sqrt(1 + u @ u))

        roughness = pm.HalfNormal("roughness", 1 / 3)
        sd = pt.concatenate([[2.0], pt.full(SEGMENTS + 1, roughness)])
        score = basis.T @ (weight * (residual + pilot.link - offset))
        coefficients = shrunk_normal("link", 0.0, sd, weight @ basis**2, score)
        flat = tables.reshape(-1, tables.shape[-1]) @ coefficients
        polynomials = pm.Deterministic("polynomials", flat.reshape(tables.shape[:2]))

        level = pm.Normal("level", pilot.effect.mean() + offset, 2)
        spread = pm.HalfNormal("spread", 0.5)
        score = np.bincount(group, weight * (residual + pilot.effect[group] + offset))
        theta = shrunk_normal("theta", level, spread, np.bincount(group, weight), score)
        theta = pm.Deterministic("theta", theta)

        nuisance = None
        if len(pilot.nuisance):
            step = pm.Flat("nuisance_z", shape=len(pilot.nuisance)) / np.sqrt(n)
            nuisance = pm.Deterministic("nuisance", pilot.nuisance + step)
            pm.Potential("nuisance_prior", -0.5 * (nuisance @ nuisance) / NUISANCE_SD**2)
        mean = spline(pt.dot(X, direction), polynomials, pt) + theta[group]
        pm.Potential("likelihood", log_density(problem, problem.y, mean, nuisance).sum())
    return model


def predict(
    problem: OutcomeProblem,
    draws: list[np.ndarray],
    X: np.ndarray,
    y: np.ndarray,
    group: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the latent mean and the log density of every row under every draw."""
    density, means, densities = compile_density(problem, y), [], []
    for direction, polynomials, theta, *nuisance in zip(*draws, strict=True):
        means.append(spline(X @ direction, polynomials) + theta[group])
        densities.append(density(means[-1], np.ravel(nuisance)))
    return np.array(means), np.array(densities)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--size", default="district")
    args = parser.parse_args()
    problem = outcome_problem(args.problem, args.size, args.seed)
    X, X_test = problem.X - problem.X.mean(0), problem.X_test - problem.X.mean(0)

    start = time.process_time()
    model = build_model(problem, X)
    names = [variable.name for variable in model.deterministics]
    compiled = nutpie.compile_pymc_model(model, var_names=names)
    trace, run = sample(compiled, args, start)

    draws = [np.concatenate(trace.posterior[name].values) for name in names]
    mean_test, log_test = predict(problem, draws, X_test, problem.y_test, problem.group_test)
    log_likelihood = predict(problem, draws, X, problem.y, problem.group)[1].sum(1)
    scores = figures(problem, draws[0], mean_test, log_test, log_likelihood, run["sample_cpu_s"])
    print(json.dumps({"peer": "outcome_nutpie", **run, **scores}))


if __name__ == "__main__":
    main()
