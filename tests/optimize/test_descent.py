"""The descent and its stopping rules, on costs whose optimum is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev._linalg.small import solve_positive
from jaxev._objective.point import blank_point
from jaxev._objective.routes import Function
from jaxev._objective.space import Box
from jaxev._optimize import termination
from jaxev._optimize.descent import Rules, descend
from jaxev._optimize.termination import Distances

pytestmark = pytest.mark.usefixtures("x64")


def box_of(lower, upper):
    return Box(np.array(lower, float), np.array(upper, float), np.zeros(len(lower), bool), np.ones(len(lower), bool))


def point_of(z, gradient, curvature, value=0.0):
    point = blank_point(jnp.array(z, float), None)
    return point._replace(value=value, gradient=jnp.array(gradient, float), curvature=jnp.array(curvature, float))


def is_stationary(point, gradients):
    box = box_of([-1], [1])
    remaining = Distances.at(point, gradients, box, None).to_stationary
    assert_allclose(remaining, termination.remaining_step(point, gradients, box).sum())
    return termination.is_stationary(point, remaining)


def rosenbrock(z):
    def residuals(z):
        return jnp.array([10 * (z[1] - z[0] ** 2), 1 - z[0]])

    jacobian, left = jax.jacfwd(residuals)(z), residuals(z)
    return point_of(z, jacobian.T @ left, jacobian.T @ jacobian, left @ left / 2)


def test_a_descent_ends_at_the_optimum_or_on_a_bound_or_when_its_steps_run_out():
    @jax.jit
    def run(box, steps):
        return descend(Function(rosenbrock), jnp.array([-1.2, 1]), box, 1e-7, steps, Rules(), np.True_)

    free, bounded, short = (run(box_of([-2, -2], [top, 2]), steps) for top, steps in [(2, 99), (0.5, 99), (2, 3)])
    assert_allclose(free.point.z, [1, 1], atol=1e-6)
    assert_allclose(bounded.point.z, [0.5, 0.25], atol=1e-6)
    assert (free.converged, bounded.converged, short.converged) == (True, True, False)
    assert (short.exhausted, short.steps) == (True, 3)


def test_distances_are_in_standard_errors_and_leave_out_a_coordinate_that_is_pressed_on_a_bound():
    point = point_of([0, 0], [2, 3], [[4, 1], [1, 9]])
    inside, pressed = (Distances.at(point, np.zeros((2, 2)), box_of([-1, low], [1, 1]), None) for low in (-1, 0))
    assert_allclose(inside.to_optimum, [2, 3] @ np.linalg.solve([[4, 1], [1, 9]], [2, 3]))
    assert_allclose(pressed.to_optimum, 2**2 / 4)


@pytest.mark.parametrize(("gradients", "stationary"), [([[-5], [4]], True), ([[1], [4]], False)])
def test_a_kink_is_stationary_only_if_the_gradients_beside_it_enclose_zero(gradients, stationary):
    point = point_of([0], [4], [[1]])
    assert is_stationary(point, np.array(gradients, float)) == stationary


def test_a_slope_without_curvature_is_never_stationary():
    point = point_of([0], [1e-9], [[0]])
    assert not is_stationary(point, np.full((2, 1), 1e-9))


@pytest.mark.parametrize("size", [1, 2, 5, 30])
def test_small_solves_match_lapack_and_refuse_an_indefinite_matrix(size):
    rng = np.random.default_rng(size)
    roots, rows = rng.normal(size=(3, size, size + 2)), rng.normal(size=(3, 2, size))
    matrices = roots @ roots.mT
    matrices[2, -1, -1] = -1
    found = jax.jit(jax.vmap(solve_positive))(matrices, rows)
    assert_allclose(found[:2], np.linalg.solve(matrices[:2], rows[:2].mT).mT, rtol=1e-9)
    assert np.isnan(found[2]).all()
