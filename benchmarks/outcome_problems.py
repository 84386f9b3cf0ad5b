"""The simulated index problems, observed through each outcome type."""

from dataclasses import dataclass

import numpy as np

from problems import IndexProblem, index_problem

# kind: the builders' outcome= for it
KINDS = {
    "binary": "binary",
    "rare": "binary",
    "ordinal": "ordinal",
    "count": "count",
    "censored": "continuous",
    "poisson": "poisson",
    "negative_binomial": "negative_binomial",
}
ORDINAL_SHARES = [0.1, 0.2, 0.3, 0.25, 0.15]
DISPERSION = 3.0  # the negative binomial's variance is mean + mean**2 / DISPERSION


@dataclass(frozen=True)
class OutcomeProblem(IndexProblem):
    """`mean` and `mean_test` are on the latent scale: for Poisson and negative binomial, the log.

    Binary and ordinal latents have noise variance 1 and cutpoints that average 0.
    """

    outcome: str
    ceiling: float | None

    @property
    def censored(self) -> tuple[None, float] | None:
        return None if self.ceiling is None else (None, self.ceiling)


def outcome_problem(kind: str, size: str = "district", seed: int = 0) -> OutcomeProblem:
    """Keep `index_problem`'s covariates, link and groups, and draw an outcome of this kind."""
    if kind not in KINDS:
        raise ValueError(f"Unknown kind {kind!r}: choose from {', '.join(KINDS)}.")
    base = index_problem(size, seed)
    n = len(base.y)
    rng = np.random.default_rng([seed, 1])  # apart from the stream that drew the covariates
    mean = np.concatenate([base.mean, base.mean_test])
    noise, ceiling = rng.standard_normal(len(mean)), None

    if kind in ("binary", "rare", "ordinal"):
        shares = {"binary": [0.5, 0.5], "rare": [0.98, 0.02], "ordinal": ORDINAL_SHARES}[kind]
        cutpoints = np.quantile((mean + noise)[:n], np.cumsum(shares)[:-1])
        y = np.searchsorted(cutpoints, mean + noise)
        mean = mean - cutpoints.mean()
    elif kind == "censored":
        y = mean + 0.6 * noise
        ceiling = float(np.quantile(y[:n], 0.85))
        y = np.minimum(y, ceiling)
    else:
        mean = 1 + 0.6 * mean
        if kind == "count":  # count c holds the latent interval (log c, log(c + 1)]
            y = np.floor(np.exp(mean + 0.5 * noise)).astype(np.int64)
        elif kind == "poisson":
            y = rng.poisson(np.exp(mean))
        else:
            y = rng.negative_binomial(DISPERSION, DISPERSION / (DISPERSION + np.exp(mean)))

    drawn = {"y": y[:n], "y_test": y[n:], "mean": mean[:n], "mean_test": mean[n:]}
    return OutcomeProblem(**(vars(base) | drawn), outcome=KINDS[kind], ceiling=ceiling)
