"""Likelihoods that are not Gaussian: each one's methods against SciPy, and users' own through the verbs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
from jax.scipy.special import gammaln
from model.catalogue import COUNTS, NegativeBinomial
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from jaxev import Free, IncomparableError, Model, compare, cost, evidence, extend, fit, noise, priors, study, terms

X = np.linspace(0, 4, 400)
OVERDISPERSED = Model(terms.polynomial(1), noise=NegativeBinomial(Free(1e-3, 100, log=True)))


def negative_binomial(mean, dispersion):
    return scipy.stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))


@pytest.mark.parametrize("name", COUNTS)
def test_the_methods_describe_one_distribution(name, x64):
    entry, predictor = COUNTS[name], jnp.array([0.3, 1.5])
    likelihood = entry.make().replace(params=entry.params)

    def known(shift=0.0):
        return entry.distribution(entry.mean(np.asarray(predictor) + shift), entry.params)

    y = np.arange(2.0 if name == "bernoulli" else 150.0)[:, None]
    assert np.all(likelihood.allows(y))
    assert not np.any(likelihood.allows(np.array([-1, 0.5])))
    assert np.all(np.isfinite(likelihood.log_likelihood(likelihood.initial(y), y)))
    assert_allclose(likelihood.log_likelihood(predictor, y), known().logpmf(y), rtol=1e-9)
    assert_allclose([likelihood.mean(predictor), likelihood.variance(predictor)], known().stats())

    above, here, below = (known(shift).logpmf(y) for shift in (1e-4, 0, -1e-4))
    score, curvature = (above - below) / 2e-4, (2 * here - above - below) / 1e-8
    found = jax.vmap(lambda y: likelihood.derivatives(predictor, y))(y + np.zeros(2))
    assert_allclose(found, [score, curvature], rtol=1e-4, atol=1e-4)
    assert_allclose(likelihood.information(predictor), np.sum(known().pmf(y) * score**2, axis=0), rtol=1e-6)

    draws = np.asarray(likelihood.draw(jax.random.key(0), jnp.tile(predictor, (20_000, 1))))
    assert_allclose(np.mean(draws[:, None] <= y, axis=0), known().cdf(y), atol=0.015)


def test_a_free_dispersion_agrees_with_statsmodels():
    y = negative_binomial(np.exp(0.5 + 0.4 * X), 0.6).rvs(random_state=0)
    result = fit(OVERDISPERSED, X, y, criterion="profile")
    known = sm.NegativeBinomial(y, sm.add_constant(X)).fit(disp=0, method="newton", tol=1e-12)
    assert result.ok
    assert -result.cost == pytest.approx(known.llf, abs=1e-6)
    assert_allclose([*result.theta, result.params["dispersion"]], known.params, rtol=1e-4)
    assert result.stderr["dispersion"] == pytest.approx(known.bse[-1], rel=1e-3)

    family = sm.families.NegativeBinomial(alpha=known.params[-1])
    given = sm.GLM(y, sm.add_constant(X), family).fit(tol=1e-13)
    assert_allclose(result.theta_stderr, given.bse, rtol=1e-4)
    prediction = given.get_prediction([[1, 2.0]])
    variance = prediction.se_mean**2 + family.variance(prediction.predicted_mean)
    assert_allclose(result.predict([2.0], noise=True)[:2], [prediction.predicted_mean, variance**0.5], rtol=1e-4)
    assert result.interval()["dispersion"][0] < 0.6 < result.interval()["dispersion"][1]


@pytest.mark.slow
def test_a_study_of_a_free_dispersion():
    result = study(OVERDISPERSED, X, {"theta": [0.5, 0.4], "dispersion": 0.6}, trials=400)
    y = np.arange(400)[:, None]
    above, below = (negative_binomial(np.exp(0.5 + 0.4 * X), 0.6 + shift) for shift in (1e-5, -1e-5))
    information = np.sum(above.pmf(y) * ((above.logpmf(y) - below.logpmf(y)) / 2e-5) ** 2)
    assert result.bound["dispersion"] == pytest.approx(1 / information, rel=0.03)
    assert result.mse["dispersion"] == pytest.approx(1 / information, rel=0.25)
    assert result.coverage["dispersion"] == pytest.approx(0.95, abs=0.035)


@pytest.mark.slow
def test_the_evidence_integrates_a_free_dispersion():
    y = np.array([0, 7, 1, 0, 12, 3, 0, 2])
    theta, logs = np.linspace(-8, 10, 901), np.linspace(np.log(0.1), np.log(10), 201)
    logs = (logs[1:] + logs[:-1]) / 2
    joint = negative_binomial(np.exp(theta)[:, None], np.exp(logs)).logpmf(y[:, None, None]).sum(axis=0)
    expected = logsumexp(joint + scipy.stats.norm.logpdf(theta, 0, 2)[:, None]) + np.log(0.02 / len(logs))
    model = Model(terms.constant(prior=priors.Gaussian(2)), noise=NegativeBinomial(Free(0.1, 10, log=True)))
    assert evidence(model, None, y, tolerance=0.005).log_value == pytest.approx(expected, abs=0.02)


class Logistic(extend.NonGaussian):
    """Continuous, in the units of y, with a scale that multiplies any error bars."""

    link, scales, takes_yerr = "identity", ("width",), True

    def __init__(self):
        self.set_params(width=Free())

    @property
    def width(self):
        return self.params["width"] * (1 if self.yerr is None else self.yerr)

    def log_likelihood(self, predictor, y):
        return jax.scipy.stats.logistic.logpdf(y, predictor, self.width)

    def mean(self, predictor):
        return predictor

    def variance(self, predictor):
        return (jnp.pi * self.width) ** 2 / 3

    def information(self, predictor):
        return 1 / (3 * self.width**2)

    def initial(self, y):
        return y


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_a_continuous_likelihood_with_error_bars(unit):
    rng = np.random.default_rng(0)
    yerr = rng.uniform(0.5, 2, len(X))
    y = 3 * np.exp(-X / 1.5) + rng.logistic(0, 0.1 * yerr)
    model = Model(terms.decays(lifetime=Free(0.1, 10, init=1)), noise=Logistic())
    result = fit(model, X, unit * y, yerr=yerr, criterion="profile")

    def neg_log(p):
        return -scipy.stats.logistic.logpdf(y, p[0] * np.exp(-X / p[1]), p[2] * yerr).sum()

    best = scipy.optimize.minimize(neg_log, [3, 1.5, 0.1], method="Nelder-Mead", options={"xatol": 1e-9})
    assert result.ok
    assert_allclose([result.theta[0] / unit, result.params["lifetime"], result.params["width"] / unit], best.x, 1e-4)
    assert result.stderr["width"] / unit == pytest.approx(best.x[2] * (9 / (3 + np.pi**2) / len(X)) ** 0.5, rel=0.05)


class Gamma(extend.NonGaussian):
    """Positive, so that zero cannot stand in for a missing y."""

    link = "log"

    def __init__(self):
        self.set_params(shape=Free(0.1, 100, log=True))

    def allows(self, y):
        return y > 0

    def log_likelihood(self, predictor, y):
        shape = self.params["shape"]
        return shape * (jnp.log(shape * y) - predictor - y * jnp.exp(-predictor)) - jnp.log(y) - gammaln(shape)

    def mean(self, predictor):
        return jnp.exp(predictor)

    def variance(self, predictor):
        return jnp.exp(2 * predictor) / self.params["shape"]

    def initial(self, y):
        return jnp.log(y)


def test_missing_points_need_no_possible_value():
    y = np.random.default_rng(0).gamma(3, 1e6 * np.exp(-X) / 3)
    y[[0, 17]] = np.nan
    result = fit(Model(terms.polynomial(1), noise=Gamma()), X, y, criterion="profile")
    known = sm.GLM(y, sm.add_constant(X), sm.families.Gamma(sm.families.links.Log()), missing="drop").fit(tol=1e-13)
    shape = scipy.optimize.minimize_scalar(lambda shape: -known.model.loglike(known.params, 1 / shape), (2, 4))
    assert result.ok
    assert_allclose([*result.theta, result.params["shape"], result.cost], [*known.params, shape.x, shape.fun], 1e-5)


def test_a_density_is_not_compared_with_a_probability():
    models = {name: Model(terms.constant(), noise=own) for name, own in enumerate([Logistic(), noise.Poisson()])}
    with pytest.raises(IncomparableError, match="a probability and the other a density"):
        compare(models, None, [1, 2, 3, 4])


def test_a_subclass_is_told_what_it_lacks():
    class Unfinished(extend.Counts):
        def mean(self, predictor):
            return predictor

    class Linked(extend.Noise):
        correlated = True

        def covariance(self, values, first, second):
            return jnp.exp(-jnp.abs(first[0] - second[0]))

    with pytest.raises(TypeError, match=r"initial.*log_likelihood.*variance"):
        Unfinished()
    with pytest.raises(TypeError, match="block"):
        extend.Prior()
    with pytest.raises(Exception, match="must define whitening"):
        cost(Model(terms.constant(), noise=Linked()), {}, X, X)
