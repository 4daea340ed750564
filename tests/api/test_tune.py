import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev import Free, Model, Status, Term, cost, fit, terms, tune
from jaxev.priors import ARD

X = np.linspace(-5, 5, 40)
Y = 3 * np.exp(-((X - 1) ** 2)) - 2 * np.exp(-((X + 2) ** 2)) + 0.1 * np.random.default_rng(0).normal(size=(3, 40))
DIRECTION = np.random.default_rng(1).normal(size=40)


def bump(x, center, width):
    return jnp.exp(-(((x - center) / width) ** 2))


def bumps(width):
    return Model(Term(bump, count=2, center=Free(-5, 5), width=width))


def test_it_equals_fit_under_jit_and_vmap(x64):
    expected = fit(bumps(1.0), X, Y)
    tuned = jax.jit(jax.vmap(tune, (None, None, 0)))(bumps(1.0), X, Y)
    assert_allclose(tuned.params["center"], expected.params["center"], atol=1e-7)
    assert_allclose([tuned.cost, tuned.params["sigma"]], [expected.cost, expected.params["sigma"]], rtol=1e-8)
    assert list(tuned.status) == [Status.OK] * 3


def test_derivatives_in_y_x_and_a_fixed_parameter(x64):
    def outputs(steps):
        tuned = tune(
            bumps(1 + steps[2]), X + steps[1] * DIRECTION, Y[0] + steps[0] * DIRECTION, {"center": [1.2, -1.8]}
        )
        return jnp.array([*tuned.params["center"], tuned.params["sigma"], tuned.cost, *tuned.theta])

    values, slopes = jax.jit(outputs), jax.jit(jax.jacrev(outputs))
    differences = [(values(step) - values(-step)) / 2e-4 for step in 1e-4 * np.eye(3)]
    assert_allclose(slopes(np.zeros(3)).T, differences, rtol=1e-3, atol=1e-4)


def test_derivatives_with_a_variance_at_zero(x64):
    design = np.column_stack([np.exp(-((X - 1) ** 2)), DIRECTION - Y[0] * (DIRECTION @ Y[0]) / (Y[0] @ Y[0])])
    scales = jax.jit(lambda step: tune(Model(terms.linear(prior=ARD())), design, Y[0] + step * X).params["scale"])
    assert scales(0.0)[1] == 0
    assert_allclose(jax.jacrev(scales)(0.0), (scales(1e-4) - scales(-1e-4)) / 2e-4, rtol=1e-3)


def test_cost_names_what_is_wrong():
    with pytest.raises(ValueError, match="lacks the free parameter 'center'"):
        cost(bumps(1.0), {}, X, Y[0])
    with pytest.raises(ValueError, match="vmap"):
        cost(bumps(1.0), {"center": [0, 1]}, X, Y)
