import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxev import Free, Model, cost, fit, neg_log_area, neg_log_evidence, terms, tune

X = np.linspace(0, 5, 30)
Y = 3 * np.exp(-X / 2) + 0.05 * np.random.default_rng(0).normal(size=30)
DESIGN = np.vander(X, 2)
DECAY = Model(terms.decays(lifetime=Free(0.1, 10, log=True)))


def test_importing_and_fitting_change_no_setting():
    code = (
        "import jax; before = dict(jax.config.values); import jaxev;"
        "jaxev.fit(jaxev.Model(jaxev.terms.constant()), None, [1, 2, 4]);"
        "assert all(jax.config.values[k] == v for k, v in before.items()); print(jax.numpy.ones(1).dtype)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "float32\n"


def test_concrete_input_gives_float64():
    narrow = jnp.asarray(Y, jnp.float32)
    assert neg_log_area(DESIGN, narrow) == neg_log_area(DESIGN, np.asarray(narrow, float))
    assert fit(Model(terms.linear()), DESIGN, narrow).theta.dtype == np.float64


@pytest.mark.parametrize(
    "traced",
    [
        lambda: jax.jit(neg_log_area)(DESIGN, Y),
        lambda: jax.jit(lambda: neg_log_area(DESIGN, Y))(),
        lambda: jax.grad(lambda lifetime: cost(DECAY, {"lifetime": lifetime}, X, Y))(1.0),
        lambda: jax.vmap(lambda y: tune(DECAY, X, y).cost)(Y[None]),
    ],
)
def test_tracing_without_the_flag_gives_the_line_to_add(traced):
    with pytest.raises(TypeError, match=r'jax.config.update\("jax_enable_x64", True\)'):
        traced()


@pytest.mark.parametrize("flag", [False, True])
def test_an_explicit_float32_wins(flag):
    expected = neg_log_evidence(DESIGN, Y, 0.5, 2), tune(DECAY, X, Y).params["lifetime"]
    with jax.enable_x64(flag):
        value = jax.jit(lambda y: neg_log_evidence(DESIGN, y, 0.5, 2, dtype=jnp.float32))(Y)
        lifetime = jax.jit(lambda y: tune(DECAY, X, y, dtype=jnp.float32).params["lifetime"])(Y)
    assert value.dtype == lifetime.dtype == np.float32
    np.testing.assert_allclose([value, lifetime], expected, rtol=1e-4)
