"""Properties of fits, on combinations that between them hold every term, prior and noise model."""

import jax
import numpy as np
import pytest
import scipy.optimize
from jax.flatten_util import ravel_pytree
from model.catalogue import COUNTS, NOISES, PRIORS, TERMS, YERR, Case, X
from numpy.testing import assert_allclose

from jaxev import cost, extend, fit, noise, priors, terms

COMBINATIONS = [
    ("constant", "matrix", "dense"),
    ("polynomial", "ard", "varying"),
    ("linear", "function", "ar1"),
    ("gaussian", "hyper-g", "white"),
    ("lorentzian", "flat", "jitter"),
    ("laplace", "g", "white"),
    ("decays", "fixed", "ar1 in time"),
    ("sinusoids", "gaussian", "dense"),
    ("splines", "penalty", "ar1"),
    ("groups", "gaussian", "jitter"),
    ("slopes", "tuned matrix", "white"),
    ("own", "relative", "white"),
    ("own", "flat", "poisson"),
    ("splines", "penalty", "photons"),
    ("groups", "gaussian", "bernoulli"),
    ("decays", "flat", "negative binomial"),
]


def test_the_combinations_cover_everything():
    expected = [set(TERMS), set(PRIORS), set(NOISES | COUNTS)]
    assert [set(column) for column in zip(*COMBINATIONS, strict=True)] == expected


def test_the_catalogue_holds_everything_that_is_public():
    made = [entry.make() for entry in (NOISES | COUNTS).values()] + [entry.make(2) for entry in PRIORS.values()]
    names = {type(part).__name__ for part in made} | {entry.make().fn.__name__.lstrip("_") for entry in TERMS.values()}
    assert {*terms.__all__, *priors.__all__, *noise.__all__} - names <= set(extend.__all__)


@pytest.mark.parametrize("names", COMBINATIONS, ids="-".join)
def test_gradients_equal_finite_differences_of_the_dense_formula(names, x64):
    case = Case(*names)
    flat, unravel = ravel_pytree(case.params)

    def symmetric(flat):
        return {key: (value + value.T) / 2 for key, value in unravel(flat).items()}

    def dense(flat):
        return case.dense_cost(jax.tree.map(np.asarray, symmetric(flat)), X, case.y[0], YERR)

    yerr = None if names[2] in COUNTS else YERR
    gradient = jax.jit(jax.grad(lambda flat: cost(case.model, symmetric(flat), X, case.y[0], yerr=yerr)))(flat)
    expected = [(dense(flat + step) - dense(flat - step)) / 2e-5 for step in 1e-5 * np.eye(len(flat))]
    assert_allclose(gradient, expected, rtol=2e-4, atol=1e-3)


@pytest.mark.filterwarnings("ignore::jaxev.FitWarning")
@pytest.mark.parametrize("names", COMBINATIONS, ids="-".join)
@pytest.mark.slow
def test_fits(names):
    case = Case(*names)
    # Every variant has one shape, so all share the compiled code.
    x = {key: np.append(column, column[:2] if key in ("group", "site") else [11, 12]) for key, column in X.items()}
    x["t"][-2:] = np.nan
    y, yerr = np.pad(case.y, ((0, 0), (0, 2)), constant_values=np.nan), np.append(YERR, [1, np.nan])
    yerr = None if names[2] in COUNTS else yerr
    result = fit(case.model, x, y, yerr=yerr)
    tolerance = 1e-3 if names[0] == "laplace" else 1e-6
    assert result.ok.sum() >= 2

    for one, row in zip(result, case.y, strict=True):
        assert one.n == len(row)
        assert one.cost == pytest.approx(case.dense_cost(one.params, X, row, YERR), abs=1e-5)
        assert one.cost <= case.dense_cost(case.params, X, row, YERR)
    best, row = result[np.argmax(result.ok)], case.y[np.argmax(result.ok)]
    if names[1] not in ("tuned matrix", "hyper-g"):
        keys = sorted(best.params)
        start = np.concatenate([np.ravel(best.params[key]) for key in keys])
        ends = np.cumsum([np.size(best.params[key]) for key in keys])[:-1]

        def dense(flat):
            params = {k: v.reshape(np.shape(best.params[k])) for k, v in zip(keys, np.split(flat, ends), strict=True)}
            return case.dense_cost(params, X, row, YERR)

        assert scipy.optimize.minimize(dense, start, method="Nelder-Mead").fun > best.cost - max(tolerance, 1e-5)

    others = fit(case.model, x, np.stack([y[2], 0 * y[0] + np.nan, y[0]]), yerr=yerr)
    assert_allclose(others.cost[[2, 0]], result.cost[[0, 2]], rtol=0, atol=0)
    if names[2] != "ar1":
        order = np.random.default_rng(0).permutation(y.shape[1])
        new_x, new_yerr = jax.tree.map(lambda column: column[order], (x, yerr))
        shuffled = fit(case.model, new_x, y[:, order], yerr=new_yerr)
        assert_allclose(shuffled.cost, result.cost, atol=tolerance)
    if names[2] in NOISES and names[1] in ("flat", "ard", "tuned matrix", "penalty", "g", "hyper-g"):
        scaled = fit(case.model, x, y * 1e9, yerr=yerr * 1e9)
        assert_allclose(scaled.theta / 1e9, result.theta, rtol=100 * tolerance, atol=100 * tolerance)
        assert_allclose(scaled.theta_stderr / 1e9, result.theta_stderr, rtol=100 * tolerance, atol=1e-6)
