"""95% intervals hold the truth in at least 92% of trials, where the cost is far from quadratic too."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from jaxev import Free, Model, fit, noise, priors, study, terms

pytestmark = pytest.mark.filterwarnings("ignore::jaxev.FitWarning")

BINS, TIMES = np.linspace(0, 25, 64), np.linspace(0, 10, 32)
PER_PHOTON = 1 / np.exp(-BINS / 2).sum()
DECAY = terms.decays(lifetime=Free(0.1, 30, log=True))
PHOTONS = Model(DECAY, terms.constant(), noise=noise.Poisson("identity"))
STUDIES = {
    "a weak decay": (Model(DECAY, terms.constant()), TIMES, {"lifetime": 2, "theta": [1, 0.1], "sigma": 0.3}),
    "correlated noise": (
        Model(terms.constant(), noise=noise.AR1()),
        np.arange(50),
        {"rho": 0.9, "theta": [1], "sigma": 1},
    ),
    "linear bounds": (Model(terms.decays(lifetime=Free(0.1, 30))), TIMES, {"lifetime": 2, "theta": [1], "sigma": 0.5}),
    "a background near zero": (PHOTONS, BINS, {"lifetime": 2, "theta": [1000 * PER_PHOTON, 0.02]}),
    "few photons": (PHOTONS, BINS, {"lifetime": 2, "theta": [50 * PER_PHOTON, 0.05]}),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (i > 1)) for i, name in enumerate(STUDIES)]
)
def test_coverage(name):
    found = study(*STUDIES[name], trials=4000)
    assert all(np.all(coverage >= 0.92) for coverage in found.coverage.values()), found.coverage


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [1, 2])
def test_a_lifetime_that_many_weak_curves_share(sigma):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        result = fit(Model(DECAY), TIMES, np.exp(-TIMES / 2) + sigma * rng.normal(size=(200, 32)), shared=True)
        low, high = result[0].interval()["lifetime"]
        covered.append(low < 2 < high)
    assert 0.92 <= np.mean(covered) < 0.99


def test_intervals_keep_to_the_bounds_and_follow_the_logarithm():
    y = np.exp(-TIMES / 2) + 0.1 + 0.5 * np.random.default_rng(0).normal(size=(200, 32))
    result = fit(Model(DECAY, terms.constant()), TIMES, y)
    (low, high), value = result.interval()["lifetime"], result.params["lifetime"]
    assert np.all((low >= 0.1) & (low <= value) & (value <= high) & (high <= 30))
    inside = (low > 0.1) & (high < 30)
    assert_allclose((low * high)[inside], value[inside] ** 2)


def test_those_of_least_squares_are_students_and_the_chi_squares():
    y = np.random.default_rng(0).normal(size=8)
    found = fit(Model(terms.constant()), None, y).interval(0.9)
    assert_allclose(np.ravel(found["theta"]), scipy.stats.t.interval(0.9, 7, y.mean(), scipy.stats.sem(y)))
    assert_allclose(np.square(found["sigma"]), 8 * y.var() / scipy.stats.chi2.ppf([0.95, 0.05], 7), rtol=1e-6)


GROUP = np.arange(30) % 6
MIXED = Model(terms.constant(), terms.groups(prior=priors.Gaussian()))


def test_the_mean_of_balanced_groups_has_the_degrees_of_freedom_of_the_groups():
    rng = np.random.default_rng(0)
    y = 3 * rng.normal(size=6)[GROUP] + rng.normal(size=30)
    means = y.reshape(5, 6).mean(axis=0)
    low, high = fit(MIXED, GROUP, y).interval()["theta"]
    assert_allclose([low[0], high[0]], scipy.stats.t.interval(0.95, 5, y.mean(), scipy.stats.sem(means)), rtol=1e-5)


def test_a_group_variance_of_zero_leaves_the_effects_an_error():
    rng = np.random.default_rng(0)
    effects = 0.4 * rng.normal(size=(2000, 6))
    result = fit(MIXED, GROUP, effects[:, GROUP] + rng.normal(size=(2000, 30)))
    low, high = result.interval()["theta"]
    vanished = result.params["scale"] == 0
    assert vanished.mean() > 0.1
    assert result.theta_stderr[vanished, 1:].min() > 0.1
    assert np.all(result[vanished].predict([0]).std[:, 0] > result.theta_stderr[vanished, 0])
    assert np.mean((low[:, 1:] < effects) & (effects < high[:, 1:])) > 0.92
