"""Other tools on `table_problems.py`: python tables.py TABLE FOLD [PEER ...]

Each has its defaults, or the settings that its docs give for predictive distributions.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from pyBayesPPR import bppr
from scipy import special
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import BayesianRidge, LogisticRegressionCV
from stochtree import BARTModel, OutcomeModel

sys.path.append(str(Path(__file__).resolve().parents[1]))
import table_problems

QUIET = {"verbose": False, "thread_count": 1, "allow_writing_files": False}
STOPPED = {"learning_rate": 0.03, "iterations": 2000, "early_stopping_rounds": 50, **QUIET}


def linear(A, y, B):
    return np.array(BayesianRidge().fit(A, y).predict(B, return_std=True))[..., None]


def gp(A, y, B):
    """Matérn 5/2 with a length for each covariate, by marginal likelihood on up to 600 rows."""
    matern = kernels.Matern(np.full(A.shape[1], A.shape[1] ** 0.5), (0.05, 1e3), nu=2.5)
    kernel = kernels.ConstantKernel() * matern + kernels.WhiteKernel(0.1)
    kernel = GaussianProcessRegressor(kernel).fit(A[:600], y[:600]).kernel_
    model = GaussianProcessRegressor(kernel, optimizer=None).fit(A, y)
    return np.array(model.predict(B, return_std=True))[..., None]


def _forests(A, y, B, variance_trees=0, **general):
    model = BARTModel()
    model.sample(
        A, y, X_test=B, num_gfr=10, num_burnin=200, num_mcmc=250,
        general_params={"random_seed": 0, "num_chains": 4, "num_threads": 1} | general,
        variance_forest_params={"num_trees": variance_trees},
    )  # fmt: skip
    return model


def bart(A, y, B):
    model = _forests(A, y, B)
    return model.y_hat_test, np.sqrt(model.global_var_samples[None])


def bart_variance(A, y, B):
    model = _forests(A, y, B, 50, sample_sigma2_global=False)
    return model.y_hat_test, np.sqrt(model.sigma2_x_test)


def _five(kind, A, y, **options):
    """Five models, each stopped early on another fifth of the rows."""
    for k in range(5):
        stop = np.arange(len(y)) % 5 == k
        model = kind(random_seed=k, **STOPPED, **options)
        yield model.fit(A[~stop], y[~stop], eval_set=(A[stop], y[stop]))


def catboost(A, y, B):
    models = _five(CatBoostRegressor, A, y, loss_function="RMSEWithUncertainty")
    mean, variance = np.transpose([model.predict(B) for model in models], (2, 1, 0))
    return mean, np.sqrt(variance)


def catboost_mean(A, y, B):
    model = CatBoostRegressor(**QUIET).fit(A, y)
    return model.predict(B)[:, None], np.std(y - model.predict(A))


def bayesppr(A, y, B):
    np.random.seed(0)  # noqa: NPY002, since it draws from the global generator
    model = bppr(A, y, silent=True)
    return model.predict(B).T, np.sqrt(model.samples.s2)[None]


def logistic(A, y, B):
    return LogisticRegressionCV(scoring="neg_log_loss").fit(A, y).predict_proba(B)[:, 1]


def probit_bart(A, y, B):
    probit = OutcomeModel(outcome="binary", link="probit")
    model = _forests(A, y, B, sample_sigma2_global=False, outcome_model=probit)
    return special.ndtr(model.y_hat_test).mean(1)


def catboost_classes(A, y, B):
    return np.mean([model.predict_proba(B)[:, 1] for model in _five(CatBoostClassifier, A, y)], 0)


CONTINUOUS = [linear, gp, bart, bart_variance, catboost, bayesppr]
BINARY = [logistic, probit_bart, catboost_classes]


def mixture_figures(train, y, mean, sd):
    """Of an equal mixture of normals, whose means and sds are rows by components."""
    (mean, sd), rng = np.broadcast_arrays(mean, sd), np.random.default_rng(0)
    low, high = table_problems.intervals(train, y)
    a, b = ((end[:, None] - mean) / sd for end in (low, high))
    top, bottom = special.log_ndtr(np.minimum(b, -a)), special.log_ndtr(np.minimum(a, -b))
    masses = special.logsumexp(top + np.log(-np.expm1(bottom - top)), 1) - np.log(mean.shape[1])
    chosen = np.arange(2_000) % mean.shape[1]
    draws = rng.normal(mean[:, chosen], sd[:, chosen])
    return table_problems.figures(y, mean.mean(1), draws, masses - np.log(high - low))


def score(peer, train, test, y, x):
    (A, B), seen, held = table_problems.matrices(train, test, x), train[y].values, test[y].values
    centre, scale = (0, 1) if peer in BINARY else (seen.mean(), seen.std(ddof=1))
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        fit = peer(A, (seen - centre) / scale, B)
    timing = {"cpu_seconds": time.process_time() - began}
    if peer in BINARY:
        return timing | {"log_score": np.log(np.where(held, fit, 1 - fit)).mean()}
    return timing | mixture_figures(seen, held, centre + scale * fit[0], scale * fit[1])


if __name__ == "__main__":
    name, fold, *asked = sys.argv[1:]
    peers = BINARY if name in table_problems.BINARY else CONTINUOUS
    for peer in [catboost_mean] if name == "friedman" else peers:
        if peer.__name__ in asked or not asked:
            found = score(peer, *table_problems.split(name, int(fold)))
            print(json.dumps({"table": name, "fold": int(fold), "tool": peer.__name__} | found))
