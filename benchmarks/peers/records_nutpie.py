"""nutpie on the linear models of `record_problems`: orthonormal columns, non-centred effects."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lccdf

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from measure import mixing
from record_problems import problem


def build(name: str, inflated: bool) -> pm.Model:
    own = problem(name)
    table, X, y = own.table, own.design().to_numpy(), own.table[own.y].to_numpy()
    basis = np.linalg.inv(np.linalg.qr(X, mode="r")) * len(X) ** 0.5
    Q, zero = X @ basis, y == 0

    def slopes(key: str, sd: float) -> pt.TensorVariable:
        theta = pm.Normal(f"{key}_white", 0, np.append(10, np.full(len(basis) - 1, sd)))
        pm.Deterministic(key, basis @ theta)
        return theta

    with pm.Model() as model:
        theta, scale = slopes("coefficients", 2.5), pm.LogNormal("scale", 0, 1.5)
        if event := own.options.get("event"):
            seen = table[event].to_numpy() == 1
            pm.Normal("y", Q[seen] @ theta, scale, observed=np.log(y[seen]))
            pm.Potential("later", normal_lccdf(Q[~seen] @ theta, scale, np.log(y[~seen])).sum())
        elif name == "spending":
            pm.Bernoulli("zero", logit_p=Q @ slopes("zeros", 1.25), observed=zero)
            pm.Normal("y", Q[~zero] @ theta, scale, observed=np.log(y[~zero]))
        elif name == "cbpp":
            herd, total = table["herd"].to_numpy() - 1, pm.LogNormal("total", np.log(100), 2.5)
            p = pt.sigmoid(Q @ theta + scale * pm.Normal("herds", shape=int(herd.max()) + 1)[herd])
            pm.BetaBinomial("y", alpha=total * p, beta=total * (1 - p), n=table["size"], observed=y)
        elif name == "surveyed":
            w = table["weight"].to_numpy() / table["weight"].mean()
            pm.Potential("y", w @ pm.logp(pm.Normal.dist(Q @ theta, scale), y))
        else:
            logs = pm.logp(pm.NegativeBinomial.dist(mu=pt.exp(Q @ theta), alpha=scale), y)
            if inflated:
                odds = Q @ slopes("zeros", 1.25)
                logs = pt.where(zero, pt.logaddexp(odds, logs), logs) - pt.softplus(odds)
            pm.Potential("y", (logs * np.asarray(table.get("rows", 1))).sum())
    return model


if __name__ == "__main__":
    compiled = nutpie.compile_pymc_model(build(sys.argv[1], sys.argv[1] == "visits"))
    start = time.process_time()
    trace = nutpie.sample(compiled, chains=2, cores=1, seed=1, progress_bar=False).posterior
    seconds = time.process_time() - start
    names = [name for name in ("coefficients", "zeros", "scale", "total") if name in trace]
    print(json.dumps(mixing([trace[name].values for name in names], seconds)))
