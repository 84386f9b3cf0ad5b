"""Simulated tables that vary the link, the covariates, the noise and the groups."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Design(NamedTuple):
    rows: int
    covariates: int
    groups: int
    shape: str  # of the covariates
    link: Callable[[np.ndarray], np.ndarray]
    noise: float  # its scale; the link has sd 1
    spread: float  # the sd of the group effects
    uneven: float = 0.0  # the sd of the log group sizes


DESIGNS = {
    "clinic": Design(300, 5, 30, "skewed", np.tanh, 1.5, 0.4),
    "trial": Design(800, 4, 8, "normal", lambda u: u + u**2 / 2, 0.15, 0.5),
    "survey": Design(2_000, 12, 400, "indicators", lambda u: np.maximum(u, u / 4), 1.0, 0.5),
    "towns": Design(3_000, 6, 60, "group_level", lambda u: np.exp(u / 2), 0.8, 0.3, 0.5),
    "cohort": Design(20_000, 8, 200, "heavy", np.arctan, 0.6, 0.3, 1.0),
}


def covariates(design: Design, group: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rows, p = len(group), design.covariates
    X = 0.5 * rng.standard_normal((rows, 1)) + rng.standard_normal((rows, p))
    if design.shape == "skewed":
        return np.exp(X / 2)
    if design.shape == "heavy":
        return X / np.sqrt(rng.chisquare(6, (rows, 1)) / 6)
    if design.shape == "indicators":
        X[:, 2:] = X[:, 2:] > np.linspace(0, 2, p - 2)
    if design.shape == "group_level":
        X[:, :2] = rng.standard_normal((design.groups, 2))[group]
    return X


def draw(name: str, seed: int, extra: int) -> tuple[np.ndarray, ...]:
    """X, y, the groups, the true mean and omega, with `extra` more rows for testing."""
    design, rng = DESIGNS[name], np.random.default_rng([seed, *name.encode()])
    shares = np.exp(design.uneven * rng.standard_normal(design.groups))
    group = rng.choice(design.groups, design.rows + extra, p=shares / shares.sum())
    group[: design.groups] = range(design.groups)
    X, omega = covariates(design, group, rng), rng.standard_normal(design.covariates)
    index = X @ omega
    link = design.link((index - index.mean()) / index.std())
    effect = design.spread * rng.standard_normal(design.groups)
    mean = (link - link.mean()) / link.std() + effect[group]
    y = mean + design.noise * rng.standard_t(8, len(mean))
    return X, y, group, mean, omega / np.linalg.norm(omega)


def surfaces(X: np.ndarray, responses: int) -> np.ndarray:
    """A product of two covariates and a bend in a third, in turn for each response."""
    z = np.tanh((X - X.mean(0)) / X.std(0) / 1.5)
    turns = [np.roll(z, -j, axis=1).T for j in range(responses)]
    return np.column_stack([2 * np.sin(3 * a * b) + 2 * c**2 + a for a, b, c, *_ in turns])
