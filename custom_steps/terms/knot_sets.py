"""A surface's knots as the kernels take them: one set for the surface, one for each covariate."""

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bnpreg.custom_steps.engine.values import Values
from bnpreg.custom_steps.kernels.knots import Knots
from bnpreg.models.constants import is_random
from bnpreg.models.graph import parameters


def _own(values: Values, knots: Variable, family: type, users: list[Variable]) -> list[np.ndarray]:
    """Own the knots if their prior is recognised, and return its parameters."""
    if not values.can_own(knots, *users, family=family) or any(map(is_random, parameters(knots))):
        return []
    values.own(knots)
    return [values.constant(parameter) for parameter in parameters(knots)]


def _knots(positions: np.ndarray, prior: list, z: np.ndarray, first: int) -> Knots:
    centres, covariance = prior or (positions, np.eye(len(z)))
    root = np.linalg.cholesky(np.reshape(covariance, (len(z), len(z))))
    centres = np.array(centres).reshape(positions.shape)
    return Knots(positions, centres, root, np.linalg.inv(root), z, np.ones(len(z)), first)


def knot_sets(
    values: Values, term: Variable, z: np.ndarray, first: int, users: list[Variable]
) -> tuple[list[Knots], list[Knots]]:
    """All the sets, whose columns start at `first`, and those that the step owns."""
    surface, additive = term.owner.inputs[2:4]
    positions, rows, found = values.array(surface), values.array(additive), []
    if positions.size:
        prior = _own(values, surface, pm.MvNormal, users)
        found.append((_knots(positions, prior, z, first), prior))
    if rows.size:
        prior = _own(values, additive, pm.Normal, users)
        for j, row in enumerate(rows):
            own = prior and [prior[0][j], prior[1][j, 0] ** 2]
            column = first + len(positions) + j * len(row)
            found.append((_knots(row.reshape(-1, 1), own, z[j : j + 1], column), prior))
    return [knots for knots, _ in found], [knots for knots, prior in found if prior]
