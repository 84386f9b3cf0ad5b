"""The collapsed moves of DP effects, against posteriors that are small enough to enumerate."""

import itertools

import numpy as np
from monte_carlo import assert_frequencies, assert_mean
from scipy import special, stats

from bnpreg.custom_steps.engine.values import fixed
from bnpreg.custom_steps.kernels import partition
from bnpreg.custom_steps.kernels.mixture import Mixture
from bnpreg.custom_steps.kernels.random import new_state

ITEMS = np.array([[-0.9, 0.2, 0.5, 1.4, 0.0], [6.0, 1.5, 9.0, 3.0, 0.2], np.ones(5)])
ALPHA, SD = 1.3, 0.8


def log_evidence(labels):
    covariance = SD**2 * np.equal.outer(labels, labels) + np.diag(1 / ITEMS[1])
    return stats.multivariate_normal(cov=covariance).logpdf(ITEMS[0])


def test_labels_and_atoms_follow_the_truncated_posterior():
    rng, every = np.random.default_rng(0), np.array(list(itertools.product(range(3), repeat=5)))
    counts = (every[:, :, None] == range(3)).sum(1)
    prior = special.betaln(1 + counts, ALPHA + 5 - counts.cumsum(1))[:, :-1].sum(1)
    chances = special.softmax(prior + [log_evidence(labels) for labels in every])
    hypers = fixed(ALPHA), fixed(SD), fixed(1), fixed(1)
    mix = Mixture(np.ones(2), np.zeros(3), np.ones(3), np.zeros(3), *hypers, 0.0, 0.0, True, False)
    state, found, scores = new_state(rng), [], []
    for start in rng.choice(len(every), 40_000, p=chances):
        labels, mix.counts[:] = every[start].copy(), counts[start]
        if partition.repartition(state, mix, ITEMS, labels, 2, 1):
            weights = ITEMS[1] * (labels == labels[0])
            precision = weights.sum() + SD**-2
            scores.append(
                (mix.locations[labels[0]] * precision - weights @ ITEMS[0]) / precision**0.5
            )
        found.append(np.ravel_multi_index(labels, [3] * 5))
    assert_frequencies(found, chances)
    assert len(scores) > 5_000
    assert_mean(np.power.outer(scores, [1, 2]), [0, 1])


def canonical(labels):
    """Each group's label is its cluster's first group."""
    return tuple(np.equal.outer(labels, labels).argmax(0))


def test_splits_and_merges_alone_reach_the_untruncated_posterior():
    every = sorted({canonical(labels) for labels in itertools.product(range(5), repeat=5)})
    sizes = [np.unique(labels, return_counts=True)[1] for labels in every]
    prior = np.array([(np.log(ALPHA) + special.gammaln(size)).sum() for size in sizes])
    chances = special.softmax(prior + [log_evidence(labels) for labels in every])
    state, (seats, moved), sums = (
        new_state(np.random.default_rng(0)),
        np.zeros((2, 5), int),
        np.zeros((3, 5)),
    )
    sums[:, 0], found = (5, ITEMS[1].sum(), ITEMS[0] @ ITEMS[1]), []
    for _ in range(6_000):
        for _ in range(100):
            partition._split_or_merge(state, ITEMS, seats, sums, ALPHA, SD**-2, moved)
        found.append(every.index(canonical(seats)))
    assert_frequencies(found, chances)
