import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev import FitWarning, Free, Model, fit, terms
from jaxev.noise import AR1, Dense, Jitter, White
from jaxev.priors import Gaussian, GPrior

X, NEW = np.arange(30.0), np.array([-2, 4, 11, 30, 33.0])
Y = np.where(X == 11, np.nan, 0.2 * X + np.sin(X / 2) + 0.2 * np.random.default_rng(0).normal(size=30))


def kriging(covariance):
    """Universal kriging under a flat line, from the covariance of (old, new) points."""
    old = ~np.isnan(Y)
    design, new = np.vander(X[old], 2), np.vander(NEW, 2)
    inverse, cross = np.linalg.inv(covariance(X[old], X[old], True)), covariance(NEW, X[old], False)
    cov = np.linalg.inv(design.T @ inverse @ design)
    theta, gap = cov @ design.T @ inverse @ Y[old], new - cross @ inverse @ design
    mean = new @ theta + cross @ inverse @ (Y[old] - design @ theta)
    return mean, covariance(NEW, NEW, False) - cross @ inverse @ cross.T + gap @ cov @ gap.T


def test_a_gaussian_process_conditions_on_the_residuals():
    result = fit(Model(terms.polynomial(1), noise=Dense(lambda a, b: jnp.exp(-((a - b) ** 2) / 9))), X, Y)
    white = result.params["sigma"] ** 2
    mean, cov = kriging(lambda a, b, own: np.exp(-((a[:, None] - b) ** 2) / 9) + (white * np.eye(len(a)) if own else 0))
    assert_allclose(result.predict(NEW).mean, mean)
    assert_allclose(result.predict(NEW, full_cov=True).cov, cov, atol=1e-10)
    assert_allclose(result.predict(NEW, noise=True).std ** 2, np.diag(cov) + white)


def test_ar1_forecasts_and_fills_gaps():
    result = fit(Model(terms.polynomial(1), noise=AR1(0.7)), X, Y)
    mean, cov = kriging(lambda a, b, _: result.params["sigma"] ** 2 * 0.7 ** np.abs(a[:, None] - b))
    found = result.predict(NEW, noise=True, full_cov=True)
    assert_allclose(found.mean, mean)
    assert_allclose(found.cov, cov, atol=1e-10)


def test_new_observations_need_their_error_bars():
    result = fit(Model(terms.polynomial(1), noise=Jitter()), X, Y, yerr=0.1)
    with pytest.raises(ValueError, match="pass yerr"):
        result.predict(NEW, noise=True)
    added = result.predict(NEW, noise=True, yerr=0.3).std ** 2 - result.predict(NEW).std ** 2
    assert_allclose(added, 0.09 + result.params["jitter"] ** 2)


def test_draws_and_the_uncertainty_of_the_basis():
    result = fit(Model(terms.polynomial(1), terms.sinusoids(frequency=Free(init=0.08))), X, Y)
    given, full = result.predict(NEW, given_params=True), result.predict(NEW, full_cov=True)
    phase = 2 * np.pi * result.params["frequency"] * NEW
    design = np.column_stack([NEW**0, NEW, np.cos(phase), np.sin(phase)])
    assert_allclose(given.std, result.posterior.predict(design).std)
    assert np.all(full.std > given.std)
    assert_allclose(np.cov(result.draw(NEW, 10**5).T), full.cov, atol=0.02 * full.cov.max())
    assert_allclose(result.draw_theta(10**5).std(axis=0), result.theta_stderr, rtol=0.02)


def test_knots_and_levels_stay_as_at_the_fit():
    result = fit(Model(terms.splines(10)), X, Y)
    assert_allclose(result.predict(X[5:8]).mean, result.predict(X).mean[5:8])
    assert_allclose(np.diff(result.predict([35, 40, 45]).mean, 2), 0, atol=1e-10)
    means = fit(Model(terms.groups()), ["b", "a", "b", "a", "c"], [1, 2, 3, 6, 9])
    assert_allclose(means.predict(["c", "b"]).mean, [9, 2])
    with pytest.raises(ValueError, match="did not meet the label 'd'"):
        means.predict(["d"])


@pytest.mark.parametrize("scale", [0.0, 0.7])
def test_the_g_prior_beside_a_gaussian_one(scale):
    x, y = {"a": np.sin(X / 2), "b": X / 9}, np.nan_to_num(Y)
    beside = [terms.linear(on="b", prior=Gaussian(scale))] * bool(scale)
    result = fit(Model(terms.constant(), terms.linear(on="a", prior=GPrior()), *beside, noise=White(2)), x, y)
    design, g = np.column_stack([X**0, x["a"], x["b"]])[:, : 2 + bool(scale)], np.exp(np.arange(-20, 25, 0.1))
    means, covs, weights = [], [], []
    for one in g:
        variances = np.array([1e9, 4 * one / (30 * np.var(x["a"])), scale**2][: design.shape[1]])
        covs.append(np.linalg.inv(design.T @ design / 4 + np.diag(1 / variances)))
        means.append(covs[-1] @ design.T @ y / 4)
        evidence = np.sqrt(np.linalg.det(covs[-1]) / np.prod(variances)) * np.exp(means[-1] @ design.T @ y / 8)
        weights.append(evidence * one * (1 + one / 30) ** -1.5)
    assert_allclose(result.theta, np.average(means, axis=0, weights=weights), rtol=1e-5)
    expected = np.average(covs, axis=0, weights=weights) + np.cov(means, rowvar=False, aweights=weights, ddof=0)
    assert_allclose(result.posterior.cov, expected, rtol=1e-4, atol=1e-8)


def test_a_correlation_that_creeps_up_to_one_is_at_its_bound():
    with pytest.warns(FitWarning, match="AT_BOUND"):
        fit(Model(terms.polynomial(1), noise=AR1()), X, Y)
