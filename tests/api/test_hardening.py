"""Whatever the data, the outcome is a right answer or a status that is not ok."""

import gc
import weakref

import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxev import Free, Model, Status, Term, cost, fit, terms
from jaxev._runtime import executables
from jaxev.priors import Gaussian

pytestmark = pytest.mark.filterwarnings("ignore::jaxev.FitWarning")
quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)
scales = st.integers(-12, 12).map(lambda power: 10.0**power)
seeds = st.integers(0, 10**6).map(np.random.default_rng)
ROWS = 12


def is_finite(result):
    return np.isfinite([result.cost, *result.theta, *result.theta_stderr, *result.params.values()]).all()


@quick
@given(seeds, scales, scales, st.integers(0, 17), st.sampled_from([0, 1e8]), st.integers(2, ROWS), st.booleans())
def test_least_squares(rng, x_scale, y_scale, collinear, offset, present, constant):
    column = rng.normal(size=ROWS)
    design = np.column_stack([np.ones(ROWS), column * x_scale, column + 10.0**-collinear * rng.normal(size=ROWS)])
    y = y_scale * (offset + (np.ones(ROWS) if constant else rng.normal(size=ROWS)))
    y[present:] = np.nan
    result = fit(Model(terms.linear()), design, y)
    assert (result.status is Status.INVALID_DATA) == (present < 4)
    assert result.ok or present < 4 or collinear > 11
    if result.ok:
        assert is_finite(result)
        with mpmath.workdps(80):
            exact, target = mpmath.matrix(design[:present].tolist()), mpmath.matrix(y[:present].tolist())
            theta = np.array(mpmath.lu_solve(exact.T * exact, exact.T * target).tolist(), float).ravel()
        rounding = 1e-13 * 10.0**collinear * np.nanmax(np.abs(y)) / np.abs(design).max(axis=0)
        assert np.all(np.abs(result.theta - theta) <= 0.05 * result.theta_stderr + rounding)


@quick
@given(
    seeds,
    scales,
    scales,
    st.sampled_from([0, 1e6]),
    st.sampled_from([0, 1e-8, 0.05, 3]),
    st.integers(3, ROWS),
    st.sampled_from([0, 5]),
)
def test_a_decay_from_bounds_alone(rng, x_scale, y_scale, offset, sigma, present, height):
    x = np.arange(ROWS) * x_scale
    y = y_scale * (offset + height * np.exp(-np.arange(ROWS) / 2) + sigma * rng.normal(size=ROWS))
    y[present:] = np.nan
    model = Model(terms.constant(), terms.decays(lifetime=Free(0.3 * x_scale, 30 * x_scale, log=True)))
    result = fit(model, x, y, criterion="profile")
    assert result.ok or not (height and sigma < 0.01 and present > 3)
    if result.ok:
        assert is_finite(result)
        columns = np.exp(-np.arange(present) / np.geomspace(0.3, 30, 300)[:, None])
        columns, centred = columns - columns.mean(axis=1, keepdims=True), (y[:present] - np.nanmean(y)) / y_scale
        residuals = centred - (columns @ centred / np.sum(columns**2, axis=1))[:, None] * columns
        rss = present * (result.params["sigma"] / y_scale) ** 2
        assert rss <= 1.02 * np.sum(residuals**2, axis=1).min() + (1e-13 * (offset + height)) ** 2


@quick
@given(seeds, scales, scales, st.integers(2, ROWS), st.sampled_from([0, 1e-3, 1, 1e3]))
def test_a_tuned_prior(rng, x_scale, y_scale, present, signal):
    design = rng.normal(size=(ROWS, 4))
    y = signal * design @ rng.normal(size=4) + rng.normal(size=ROWS)
    y[present:] = np.nan
    model = Model(terms.linear(prior=Gaussian()))
    result, plain = fit(model, design * x_scale, y * y_scale), fit(model, design, y)
    assert result.ok or present < 6
    if result.ok and plain.ok:
        assert is_finite(result)
        assert_allclose(result.cost - present * np.log(y_scale), plain.cost, atol=1e-4)
        for name, factor in [("scale", 0.9), ("scale", 1.1), ("sigma", 0.9), ("sigma", 1.1)]:
            assert cost(model, plain.params | {name: plain.params[name] * factor}, design, y) > plain.cost - 1e-6


@pytest.mark.slow
def test_the_code_of_old_models_is_freed():
    def fresh(frequency):
        fit(Model(Term(lambda x: jnp.sin(frequency * x))), np.arange(3), [1, 2, 4])

    first = lambda x: jnp.cos(x)  # noqa: E731
    fit(Model(Term(first)), np.arange(3), [1, 2, 4])
    held = weakref.ref(first)
    del first
    for frequency in range(1, executables.KEPT + 1):
        fresh(frequency)
    gc.collect()
    assert held() is None
