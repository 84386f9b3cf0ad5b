"""Comparisons whose tolerance is the Monte Carlo error."""

import numpy as np
from scipy import stats

FALSE_ALARM = 1e-4  # of one comparison
Z = 4.5


def assert_follows(draws, cdf):
    assert stats.kstest(draws, cdf).pvalue > FALSE_ALARM


def assert_frequencies(labels, chances):
    """A binomial test of each label, which stays exact for rare ones."""
    counts = np.bincount(labels, minlength=len(chances))
    law = stats.binom(len(labels), np.clip(chances, 0, 1))
    tails = np.minimum(law.cdf(counts), law.sf(counts - 1))
    assert tails.min() > FALSE_ALARM / len(chances), (counts / len(labels), chances)


def assert_mean(draws, expected):
    """For independent draws along the first axis."""
    error = draws.std(0) / np.sqrt(len(draws))
    assert np.all(np.abs(draws.mean(0) - expected) <= Z * error + 1e-12), (draws.mean(0), expected)
