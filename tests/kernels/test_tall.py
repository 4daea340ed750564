"""Tall problems, taken in blocks, against the same problems taken whole."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev import Free, Model, Term, cost, fit, neg_log_area, terms
from jaxev.noise import Jitter
from jaxev.priors import Gaussian

ROWS = 300_001
RNG = np.random.default_rng(0)
X = np.linspace(0, 10, ROWS)
YERR = RNG.uniform(0.5, 2, ROWS)
Y = 1 + 2 * np.exp(-((X - 3) ** 2)) + np.hypot(YERR, 0.5) * RNG.normal(size=ROWS)
Y[1000:70_000:3] = np.nan


def bump(x, center):
    return jnp.exp(-((x - center) ** 2))


def model(pointwise, **options):
    return Model(terms.constant(), Term(bump, center=Free(0, 10), pointwise=pointwise), **options)


def test_a_steady_design_is_streamed():
    known = ~np.isnan(Y)
    theta, cov = np.polyfit(X[known], Y[known], 4, w=1 / YERR[known], cov=True)
    result = fit(Model(terms.polynomial(4)), X, Y, yerr=YERR)
    assert result.n == known.sum()
    assert_allclose([result.theta, result.theta_stderr], [theta[::-1], np.sqrt(np.diag(cov))[::-1]], rtol=1e-8)
    weighted = neg_log_area(np.vander(X[known], 5) / YERR[known, None], (Y / YERR)[known])
    assert result.cost == pytest.approx(weighted + np.log(YERR[known]).sum(), abs=1e-6)


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"noise": Jitter()}, marks=pytest.mark.slow)], ids=["white", "jitter"]
)
def test_a_search_and_its_error_bars(options):
    blocks, whole = (fit(model(pointwise, **options), X, Y, yerr=YERR) for pointwise in (True, False))
    assert blocks.cost == pytest.approx(whole.cost, abs=1e-6)
    assert_allclose(blocks.cov, whole.cov, rtol=1e-5, atol=1e-14)


def test_gradients_hold_no_columns_in_memory(x64):
    def gradient(pointwise):
        waves = Term(
            lambda x, rate: jnp.cos(rate * x[:, None] * jnp.arange(40)),
            rate=Free(0, 2),
            pointwise=pointwise,
            prior=Gaussian(1),
        )
        slope = jax.jit(jax.grad(lambda rate, x, y: cost(Model(waves), {"rate": rate, "sigma": 1}, x, y)))
        return slope.lower(0.7, X, Y).compile()

    blocks, whole = gradient(True), gradient(False)
    assert float(blocks(0.7, X, Y)) == pytest.approx(float(whole(0.7, X, Y)), rel=1e-6)
    assert blocks.memory_analysis().temp_size_in_bytes < 8 * 40 * ROWS / 3


def test_a_term_that_is_not_pointwise_sees_every_row():
    result = fit(Model(Term(jnp.cumsum)), X, 3 * np.cumsum(X))
    assert result.theta[0] == pytest.approx(3)
