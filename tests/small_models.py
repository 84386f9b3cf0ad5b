"""Small models whose priors are tame enough to simulate from, with every hyperparameter free."""

import numpy as np
import pandas as pd
import pymc as pm

import bnpreg as bnp

ROWS = 12
TWO = ["continuous", "second"]


def table(rows=ROWS, groups=4, seed=0):
    """Correlated and skewed covariates, two grouping columns and a column for each outcome."""
    rng, turn = np.random.default_rng(seed), np.arange(rows)
    a, b, c, noise, other = rng.standard_normal((5, rows))
    y = 0.6 * a + 0.8 * noise + 0.3
    rank = y.argsort().argsort()
    return pd.DataFrame(
        {
            "a": a,
            "b": 0.8 * a + 0.6 * b,
            "c": np.exp(c / 2),
            "school": [f"s{i}" for i in turn % groups],
            "town": [f"t{i}" for i in turn * 3 // rows],
            "time": rng.uniform(0.5, 2, rows),
            "continuous": y,
            "second": 0.5 * y + other,
            "censored": y.clip(-0.3, 1.0),
            "binary": rank * 2 // rows,
            "ordinal": rank * 5 // rows,
            "count": rank**2 * 7 // rows**2,
        }
    )


def around(median, sd=0.5):
    return pm.LogNormal.dist(np.log(median), sd)


def _shared(options):
    """The outcome's column, and tame priors for the groups and the noise."""
    outcome, noise = options.setdefault("outcome", "continuous"), options["noise"]
    y = options.pop("y", "count" if outcome in ("poisson", "negative_binomial") else outcome)
    if outcome == "censored":
        options |= {"outcome": "continuous", "censored": (-0.3, 1.0)}
    priors = {}
    options.setdefault("effects", "dp")
    groups = ["group", "group2"][: np.size(options["group"]) if "group" in options else 0]
    for group in [f"{g}_{j}" for g in groups for j in (1, 2)] if y == TWO else groups:
        priors[f"{group}_sd"] = pm.HalfNormal.dist(0.7)
        if options.get("effects") != "normal":
            priors[f"{group}_concentration"] = pm.Gamma.dist(3, 2)
    if noise != "normal":
        priors |= {"y_concentration": pm.Gamma.dist(3, 2), "y_shape": around(3, 0.4)}
        priors["y_rate"] = pm.Gamma.dist(5, 3)
        priors |= {"y_spread": around(0.8)} if noise == "dp_skew" else {}
    if y == TWO:
        priors["y_variance"] = bnp.InverseWishart.dist(7, [[4.0, 2.0], [2.0, 3.0]])
    elif outcome in ("negative_binomial", "binomial"):
        priors["y_dispersion"] = around(3)
    elif noise == "normal" and outcome not in ("binary", "poisson"):
        priors["y_variance"] = pm.InverseGamma.dist(4, 3)
    options |= {"noise_atoms": 4, "effect_atoms": 4} | options
    return y, priors


def index(x=("a", "b", "c"), data=None, priors=None, **options):
    options = {"noise": "normal", "knots": 4, "degree": 1} | options
    y, tame = _shared(options)
    powers = np.arange(options["degree"] + 1)
    tame |= {
        "direction": bnp.VonMisesFisher.dist(np.arange(1.0, len(x) + 1), 1.5),
        "link_polynomial": pm.Normal.dist(0.4 * 0.5**powers, 0.5 * 0.6**powers),
        "link_slab": around(0.35 / options["degree"] ** 2),
        "link_inclusion": 0.4,
    }
    data = table() if data is None else data
    return bnp.single_index(data, y, list(x), priors=tame | (priors or {}), **options)


def surface(x=("a", "c"), data=None, priors=None, **options):
    options = {"noise": "normal", "surface_knots": 2, "additive_knots": 1} | options
    y, tame = _shared(options)
    scale = 0.1 if options["outcome"] in ("poisson", "negative_binomial") else 1.0
    for part, median in {"linear": 0.4, "surface": 0.03, "additive": 0.03}.items():
        gram = part in options.get("gram_prior", ())
        tame[f"mean_{part}_shrinkage"] = around(3.0 if gram else median * scale, 0.7)
    if options.get("scales", "learn") == "learn":
        tame["mean_lengths"] = around(1.2, 0.3)
    tame = {} if options.get("authors_priors") else tame
    data = table() if data is None else data
    return bnp.surface(data, y, list(x), priors=tame | (priors or {}), **options)
