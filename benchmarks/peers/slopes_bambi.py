"""Random slopes in Bambi on nutpie, at its defaults, with two chains in turn.

    python -B slopes_bambi.py hsb82 [seed]

Prints one JSON line. The minimum ESS is over the coefficients, the sds and the groups' effects.
Bambi's slopes are uncorrelated with its intercepts, so this is a simpler model than bnpreg's.
"""

import json
import sys
import time
from pathlib import Path

import arviz as az
import bambi as bmb
import nutpie

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from multilevel_problems import STUDIES

name, seed = sys.argv[1], int(sys.argv[2])
study = STUDIES[name]
model = bmb.Model(study.formula, study.table())
model.build()
compiled = nutpie.compile_pymc_model(model.backend.model, var_names=None)
start = time.process_time()
trace = nutpie.sample(compiled, chains=2, cores=1, seed=seed, progress_bar=False)
seconds = time.process_time() - start
posterior = trace.posterior.to_dataset()
kept = posterior[
    [v for v in posterior.data_vars if v != "mu" and not v.endswith(("_offset", "__"))]
]
ess = min(float(v.min()) for v in az.ess(kept).data_vars.values())
rhat = max(float(v.max()) for v in az.rhat(kept).data_vars.values())
print(json.dumps({"cpu_s": seconds, "ess_min_per_cpu_s": ess / seconds, "rhat_max": rhat}))
