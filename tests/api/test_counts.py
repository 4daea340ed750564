"""Poisson and Bernoulli likelihoods, against statsmodels, direct optimisation and quadrature."""

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from jaxev import FitWarning, Free, Model, Status, compare, cost, evidence, fit, simulate, study, terms
from jaxev.noise import Bernoulli, Poisson
from jaxev.priors import Gaussian, GPrior

X = np.linspace(0, 8, 80)
DECAY = Model(terms.decays(lifetime=Free(0.1, 20, log=True)), terms.constant(), noise=Poisson("identity"))
TRUTH = {"lifetime": 1.2, "theta": [200, 1]}


@pytest.mark.parametrize(
    ("noise", "family"), [(Poisson(), sm.families.Poisson()), (Bernoulli(), sm.families.Binomial())]
)
def test_a_generalised_linear_model(noise, family):
    model, design = Model(terms.polynomial(1), noise=noise), sm.add_constant(X)
    y = simulate(model, X, {"theta": [1.5, -0.4]}, trials=1)[0]
    result, known = fit(model, X, y), sm.GLM(y, design, family).fit(tol=1e-13)
    assert_allclose([result.theta, result.theta_stderr], [known.params, known.bse], rtol=1e-6)
    assert -result.cost == pytest.approx(known.llf + np.linalg.slogdet(2 * np.pi * known.cov_params())[1] / 2)
    prediction = known.get_prediction(design)
    assert_allclose(result.predict(X)[:2], [prediction.predicted_mean, prediction.se_mean], rtol=1e-6)
    with pytest.warns(FitWarning):
        assert fit(model, X, -y).status is Status.INVALID_DATA
    with pytest.warns(FitWarning):
        assert fit(model, X, 1.0 * (X > 7.95)).status is Status.DEGENERATE


@pytest.mark.parametrize("background", [1, 0])
def test_photon_counts_reach_the_maximum_likelihood(background):
    y = simulate(DECAY, X, {"lifetime": 1.2, "theta": [200, background]}, trials=1)[0]
    result = fit(DECAY, X, y, criterion="profile")

    def neg_log(p):
        mean = p[0] * np.exp(-X / p[2]) + p[1]
        return -np.sum(scipy.stats.poisson.logpmf(y, mean)) if np.all(mean > 0) else np.inf

    best = scipy.optimize.minimize(
        neg_log, [200, 1, 1.2], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12}
    )
    assert result.cost == pytest.approx(best.fun, abs=1e-4)
    assert_allclose([*result.theta, result.params["lifetime"]], best.x, rtol=1e-4, atol=1e-4)


def test_the_laplace_approximation_is_differentiable(x64):
    y = simulate(DECAY, X, TRUTH, trials=1)[0]
    value = jax.jit(jax.value_and_grad(lambda lifetime: cost(DECAY, {"lifetime": lifetime}, X, y)))
    assert float(value(1.1)[1]) == pytest.approx(float(value(1.1001)[0] - value(1.0999)[0]) / 2e-4, rel=1e-5)


@pytest.mark.slow
def test_a_study_of_photon_counts():
    result = study(DECAY, X, TRUTH, trials=500)
    assert result.mse["lifetime"] == pytest.approx(result.bound["lifetime"], rel=0.2)
    assert result.coverage["lifetime"] == pytest.approx(0.95, abs=0.03)


def test_sampling_corrects_the_laplace_approximation():
    y, theta = np.array([0, 1, 0, 0]), np.linspace(-30, 10, 4001)
    logs = scipy.stats.poisson.logpmf(y[:, None], np.exp(theta)).sum(axis=0) + scipy.stats.norm.logpdf(theta, 0, 3)
    model = Model(terms.constant(prior=Gaussian(3)), noise=Poisson())
    expected = logsumexp(logs) + np.log(0.01)
    assert abs(-fit(model, None, y).cost - expected) > 0.03
    assert evidence(model, None, y, tolerance=0.003).log_value == pytest.approx(expected, abs=0.012)


@pytest.mark.slow
def test_counting_lifetimes():
    def decays(count):
        return Model(
            terms.constant(),
            terms.decays(count=count, lifetime=Free(0.1, 10, log=True), prior=GPrior()),
            noise=Poisson("identity"),
        )

    y = np.random.default_rng(0).poisson(
        [5 + 3000 * np.exp(-X / 1.2), 5 + 3000 * np.exp(-X / 0.4) + 1000 * np.exp(-X / 2)]
    )
    assert list(compare({1: decays(1), 2: decays(2)}, X, y, prior_weights=[1, 1 / 2], tolerance=0.03).best) == [1, 2]


def test_a_pixel_without_a_decay_has_no_lifetime():
    t = np.linspace(0, 10, 50)
    model = Model(terms.constant(), terms.decays(lifetime=Free(0.1, 10, log=True)), noise=Poisson("identity"))
    with pytest.warns(FitWarning, match="2 DEGENERATE"):
        result = fit(model, t, [0 * t, 0 * t + 7, np.round(7 + 30 * np.exp(-t / 2))])
    assert list(result.ok) == [False, False, True]
