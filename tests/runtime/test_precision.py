import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxev import Free, Model, cost, extend, fit, neg_log_area, neg_log_evidence, terms, tune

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


def test_single_precision_keeps_the_cost_of_many_points():
    x = np.linspace(0, 20, 200_000)
    y = (3 + np.exp(-((x - 8) ** 2) / 13) + 0.29 * np.random.default_rng(0).normal(size=len(x))).astype(np.float32)
    model = Model(terms.constant(), terms.gaussian_peaks(center=Free(init=7.9), fwhm=6.0))
    result = fit(model, x, y, criterion="profile", dtype=np.float32)
    design = np.column_stack([np.ones(len(x)), np.exp(-4 * np.log(2) * ((x - result.params["center"]) / 6) ** 2)])
    rss = np.linalg.lstsq(design, y.astype(float))[1][0]
    assert abs(result.cost - len(x) / 2 * (1 + np.log(2 * np.pi * rss / len(x)))) < 0.05


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 1e-9), (np.float32, 1e12), (np.float64, 1e-85)])
def test_the_error_of_sigma_needs_no_fourth_power(dtype, unit):
    y = unit * np.random.default_rng(0).normal(size=51)
    result = fit(Model(terms.constant()), None, y, dtype=dtype)
    assert result.ok
    np.testing.assert_allclose(result.stderr["sigma"], np.std(y, ddof=1) / 10, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::jaxev.FitWarning")
def test_an_error_bar_that_underflows_is_not_ok():
    t = np.linspace(0, 5, 51)
    y = np.exp(-t) + 0.01 * np.cos(7 * t**2)
    model = Model(terms.decays(lifetime=Free(init=1e-18, log=True)))
    assert "range of a float" in fit(model, 1e-18 * t, y, dtype=np.float32).message


def test_a_gradient_in_what_a_priors_method_reads(x64):
    def at(variance):
        class Own(extend.Prior):
            def block(self, values, dtype):
                return extend.BlockPrior.gaussian(jnp.zeros(1, dtype), jnp.full(1, variance, dtype))

        return cost(Model(terms.constant(prior=Own())), {"sigma": 1.0}, None, [3.0])

    np.testing.assert_allclose(jax.grad(at)(2.0), (1 / 3 - 9 / 3**2) / 2)
