"""Small models with limits by row, zeros, trials and entry, tame enough to simulate from."""

import numpy as np
import pymc as pm
from geweke import Joint
from small_models import around, index, table

import bnpreg as bnp


def rows(count=12):
    data, turn = table(count), np.arange(count)
    y = data["continuous"]
    return data.assign(
        cost=np.exp(y) * (turn % 3 > 0),
        trials=data["count"] + 1 + turn % 4,
        floor=np.where(turn % 2, np.minimum(y, -0.2), np.nan),
        ceiling=np.where(turn % 3, np.maximum(y, 0.6), np.nan),
        lower=np.where(turn % 4, np.floor(y), np.nan),
        upper=np.where(turn % 4 == 1, np.nan, np.floor(y) + 1),
        duration=np.exp(y),
        entered=np.exp(y).clip(upper=0.8) * (turn % 3) / 2.5,
        died=np.ones(count, bool),
    )


def linear(y, count=12, **options):
    """Where every term is linear, one move takes them all."""
    priors = {"intercept": pm.Normal.dist(0.4, 0.5), "linear_coefficients": pm.Normal.dist(0, 0.4)}
    dispersed = options.get("outcome") in ("binomial", "negative_binomial")
    priors |= {"y_dispersion": around(3)} if dispersed else {"y_variance": around(0.6)}
    if options.get("zeros"):
        priors["zeros_intercept"] = pm.Normal.dist(-0.7, 0.7)
    return bnp.regression(rows(count), y, [bnp.Linear("a", "b")], priors=priors, **options)


def curved(y, count=12, **options):
    if options.get("noise") == "student":
        return _student(y, count, **options)
    return index(data=rows(count), y=y, **options)


def _student(y, count, **options):
    priors = {"intercept": pm.Normal.dist(0.4, 0.5), "linear_coefficients": pm.Normal.dist(0, 0.4)}
    priors |= {"y_variance": around(0.5), "y_df": around(6), "log_variance_sd": around(0.3)}
    return bnp.regression(rows(count), y, [bnp.Linear("a")], variance="b", priors=priors, **options)


ODDS = {"zeros": [bnp.Linear("c")]}
BY_ROW = {"censored": ("floor", "ceiling")}
CASES = {
    "limits-linear": lambda **o: linear("continuous", **BY_ROW, **o),
    "limits-dp": lambda **o: curved("continuous", noise="dp", **BY_ROW, **o),
    "interval": lambda **o: curved("continuous", interval=("lower", "upper"), **o),
    "hurdle": lambda **o: linear("cost", noise="normal", **ODDS, **o),
    "hurdle-curved": lambda **o: curved("cost", heteroscedastic=True, **ODDS, **o),
    "hurdle-student": lambda **o: curved("cost", noise="student", **ODDS, **o),
    "inflated-count": lambda **o: curved("count", outcome="count", **ODDS, **o),
    "inflated-linear": lambda **o: linear("count", outcome="negative_binomial", **ODDS, **o),
    "inflated-groups": lambda **o: curved(
        "count", outcome="negative_binomial", group="school", effects="normal", **ODDS, **o
    ),
    "binomial": lambda **o: linear("count", outcome="binomial", trials="trials", **o),
    "binomial-groups": lambda **o: curved(
        "count", outcome="binomial", trials="trials", group="school", effects="normal", **o
    ),
    "entry": lambda **o: curved(
        "duration", outcome="survival", event="died", entry="entered", noise="student", **o
    ),
}


class Entered(Joint):
    """The graph draws new rows, which have no entry. These draw again until they pass it."""

    def __init__(self, model, seed):
        super().__init__(model, seed)
        self._entry = model["row_entry"].get_value()

    def with_new_data(self, state):
        y = super().with_new_data(state)["y_observed"]
        while (early := y <= self._entry).any():
            chains = early.any(1)
            again = super().with_new_data({name: own[chains] for name, own in state.items()})
            y[early] = again["y_observed"][early[chains]]
        return state | {"y_observed": y}


def joint_of(model, seed=0):
    return (Entered if "row_entry" in model else Joint)(model, seed)
