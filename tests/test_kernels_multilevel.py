"""The kernels of groups' effects, against dense linear algebra."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import assert_mean
from scipy import stats
from scipy.linalg import block_diag

import bnpreg as bnp
from bnpreg.custom_steps.assignment import DefaultSteps
from bnpreg.custom_steps.engine.values import fixed
from bnpreg.custom_steps.kernels import multilevel, population, population_mixture
from bnpreg.custom_steps.kernels.mixture import Mixture
from bnpreg.custom_steps.kernels.random import new_state
from bnpreg.models.parameters import ours

ROWS, GROUPS, ATOMS = 90, 7, 3
SHAPES = given(seed=st.integers(0, 2**32), size=st.integers(1, 3), ordered=st.booleans())
QUICK = settings(max_examples=15, deadline=None, derandomize=True)


class Case:
    """The last group has no rows, and the one before it has one."""

    def __init__(self, seed, size, ordered):
        rng = self.rng = np.random.default_rng(seed)
        codes = np.append(rng.integers(GROUPS - 2, size=ROWS - 1), GROUPS - 2)
        self.codes = np.sort(codes) if ordered else codes
        self.Z = np.vstack([np.ones(ROWS), rng.normal(size=(size - 1, ROWS))])
        self.residual, self.weight = rng.normal(size=ROWS), rng.gamma(2, size=ROWS)
        hypers = [
            np.array([fixed(v) for v in rng.uniform(0.2, 0.8, count)]).reshape(-1, 7)
            for count in (size, size * (size - 1) // 2)
        ]
        self.mix = Mixture(
            np.ones(ATOMS - 1), *np.ones((3, ATOMS)), *[fixed(1)] * 4, 0.0, 0.0, True, False
        )  # fmt: skip
        self.groups = population.Groups(
            rng.normal(size=(GROUPS, size)), np.zeros(size), *hypers, fixed(0.3),
            rng.normal(size=(ATOMS, size)), self.mix.counts, np.zeros((size, GROUPS)),
            rng.integers(ATOMS - 1, size=GROUPS), np.zeros((ATOMS, size)),
            *np.zeros((2, size, size)),
        )  # fmt: skip
        population.unpack(self.groups)
        self.level = multilevel.new_level(self.codes, GROUPS, self.Z, size)
        multilevel.gather(self.level, self.residual, self.weight, np.empty(ROWS), 0)

    def log_likelihood(self, j, location):
        """Of group j's rows, with its effects integrated out around this location."""
        own, groups = self.codes == j, self.groups
        Z = self.Z[:, own].T
        covariance = 0.3 * Z @ groups.root @ groups.root.T @ Z.T + np.diag(1 / self.weight[own])
        y = self.residual[own] + Z @ groups.traced[j]
        return stats.multivariate_normal(Z @ location, covariance).logpdf(y) if own.any() else 0.0


@QUICK
@SHAPES
def test_the_covariances_conditional(seed, size, ordered):
    case, ours_and_dense = Case(seed, size, ordered), []
    groups, level = case.groups, case.level
    population.set_gaps(groups, level.change)
    for _ in range(2):
        groups.sd[:, 0] *= 1.7
        population.set_root(groups)
        np.testing.assert_allclose(groups.inverse @ groups.root, np.eye(size), atol=1e-12)
        np.testing.assert_allclose(np.linalg.norm(groups.root, axis=1), groups.sd[:, 0])
        dense = sum(
            case.log_likelihood(j, groups.locations[k]) for j, k in enumerate(groups.labels)
        )
        ours_and_dense.append(population._log_effects(groups, level, np.eye(size)) - dense)
    assert ours_and_dense[0] == pytest.approx(ours_and_dense[1], abs=1e-8)


@QUICK
@SHAPES
def test_each_groups_likelihood_of_an_atom(seed, size, ordered):
    case = Case(seed, size, ordered)
    groups, planes = case.groups, case.level.own
    population_mixture.planes_given_rows(groups, case.level)
    for j in range(GROUPS):
        A, z = np.triu(planes[:, :size, j]), planes[:, size, j]
        found = -((groups.atoms @ A.T - z) ** 2).sum(1) / 2
        dense = [case.log_likelihood(j, location) for location in groups.locations]
        np.testing.assert_allclose(np.diff(found), np.diff(dense), atol=1e-7)


@QUICK
@SHAPES
def test_the_prior_of_a_common_shift(seed, size, ordered):
    groups = Case(seed, size, ordered).groups
    curvature, slope = np.empty((size, size)), np.empty(size)
    population.shift_prior(groups, curvature, slope)
    occupied = groups.locations[np.unique(groups.labels)]
    precision = np.linalg.inv(0.7 * groups.root @ groups.root.T)
    np.testing.assert_allclose(curvature, len(occupied) * precision)
    np.testing.assert_allclose(slope, -precision @ occupied.sum(0))


def test_a_group_far_from_every_atom_takes_the_nearest():
    case = Case(0, 1, True)
    groups, planes = case.groups, np.ones((1, 2, GROUPS))
    planes[0, 1] = 1e3 * (-1) ** np.arange(GROUPS)
    population_mixture.draw_labels(new_state(case.rng), groups, case.mix, planes, 5)
    ends = groups.atoms.argmax(), groups.atoms.argmin()
    np.testing.assert_array_equal(groups.labels, np.resize(ends, GROUPS))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("even", [False, True])
def test_a_joint_draw_is_the_dense_posterior(interpreted, reverse, even):
    """Classes with slopes, within schools, beside a school's own covariate."""
    rng, turn = np.random.default_rng(0), np.arange(ROWS)
    school, room = turn % 3, turn % 6
    x, y = rng.normal(size=(2, ROWS))
    X, sd = np.column_stack([x, school**2]), 0.3 * (1 + (turn % 4) * (not even))
    with pm.Model() as model:
        mean = ours(pm.Normal("level", 0, 2)) + bnp.linear(
            "line", X, coefficients=pm.Normal.dist(0, 3)
        )
        mean += bnp.normal_effects("room", room, slopes=x, sd=[0.5, 0.8])
        pm.Normal("y", mean + bnp.normal_effects("school", school, sd=1.5), sd, observed=y)
    names = ["level", "line_coefficients", "room_effect", "school_effect"]
    [step] = DefaultSteps([model.rvs_to_values[model[n]] for n in names], model).methods
    step.setup_chain(rng, 0, 0)
    step.values.load(model.initial_point())
    step.family.enter()
    [move], draws = [move for move in step.values.moves if move.name == "effects"], []
    for _ in range(4_000):
        move(reverse)
        draws.append(np.hstack([step.values.store()[name].ravel() for name in names]))

    rooms = np.eye(6)[room][:, :, None] * np.column_stack([np.ones(ROWS), x])[:, None]
    design = np.column_stack(
        [np.ones(ROWS), X - X.mean(0), rooms.reshape(ROWS, -1), np.eye(3)[school]]
    )
    prior = block_diag(1 / 4, np.eye(2) / 9, *[np.diag([4, 0.8**-2])] * 6, np.eye(3) / 1.5**2)
    precision = design.T / sd**2 @ design + prior
    white = (draws - np.linalg.solve(precision, design.T @ (y / sd**2))) @ np.linalg.cholesky(
        precision
    )
    assert_mean(white, 0)
    assert_mean(white[:, :, None] * white[:, None], np.eye(len(prior)))
    assert_mean(white[1:] * white[:-1], 0)
