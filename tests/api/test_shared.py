"""Parameters common to a batch, against one joint least-squares problem."""

import warnings

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

from jaxev import FitWarning, Free, Model, Status, cost, fit, simulate, terms
from jaxev.noise import AR1, Jitter, Poisson, White
from jaxev.priors import Gaussian

T = np.linspace(0, 10, 60)
RNG = np.random.default_rng(1)


def test_global_lifetimes_with_a_noise_level_each():
    model = Model(terms.decays(count=2, lifetime=Free(0.05, 50, log=True)))
    y = RNG.uniform(1, 3, (20, 2)) @ np.exp(-T / [[0.8], [4]]) + RNG.uniform(0.02, 0.2, (20, 1)) * RNG.normal(
        size=(20, 60)
    )
    result = fit(model, T, y, shared=True, criterion="integrated")

    def total(lifetimes):
        return sum(cost(model, {"lifetime": lifetimes}, T, row, criterion="integrated") for row in y)

    best = scipy.optimize.minimize(total, [0.8, 4], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12})
    assert_allclose(result.params["lifetime"], np.tile(best.x, (20, 1)), rtol=1e-5)
    assert result.cost.sum() == pytest.approx(best.fun)
    assert np.ptp(result.params["sigma"]) > 0.05

    with pytest.warns(FitWarning, match="1 INVALID_DATA"):
        padded = fit(model, T, np.vstack([y, T * np.nan, 0 * T]), shared=True, criterion="integrated")
    assert_allclose(padded.params["lifetime"][0], best.x, rtol=1e-5)
    assert list(padded.status[-3:]) == [Status.OK, Status.INVALID_DATA, Status.EXACT_FIT]


@pytest.mark.parametrize("counts", [False, True])
def test_a_global_fit_of_many_weak_curves_is_unbiased(counts):
    rng, mean = np.random.default_rng(0), 10 * np.exp(-T / 2) + 1
    y = rng.poisson(mean, (2000, 60)) if counts else mean + 2 * rng.normal(size=(2000, 60))
    decay = terms.decays(lifetime=Free(0.1, 20, log=True, init=1))
    model = Model(terms.constant(), decay, noise=Poisson("identity") if counts else White())
    result = fit(model, T, y, shared=True if counts else ["lifetime", "sigma"])[0]
    for name, truth in ({"lifetime": 2} if counts else {"lifetime": 2, "sigma": 2}).items():
        assert abs(result.params[name] - truth) < 3 * result.stderr[name] < 0.05
    assert result.cost == pytest.approx(cost(model, result.params, T, y[0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "noise", "truth"),
    [
        (None, AR1(), {"rho": 0.5, "sigma": 1}),
        (None, Jitter(), {"jitter": 1}),
        (Gaussian(), White(), {"scale": 0.5, "sigma": 1}),
    ],
)
def test_a_global_fit_keeps_the_noise_and_the_priors_unbiased(baseline, noise, truth):
    rng, t, truth = np.random.default_rng(0), np.linspace(0, 10, 12), truth | {"lifetime": 2}
    decay = terms.decays(lifetime=Free(0.1, 20, log=True, init=1))
    model = Model(terms.constant(prior=baseline), decay, noise=noise)
    y = simulate(model, t, truth | {"theta": [0, 20]}, trials=3000, yerr=1) + 0.5 * rng.normal(size=(3000, 1))
    result = fit(model, t, y, yerr=1, shared=list(truth))[0]
    for name, value in truth.items():
        assert abs(result.params[name] - value) < 3 * result.stderr[name] < 0.06


def test_a_data_set_of_zeros_does_not_stop_the_others():
    decay = terms.decays(lifetime=Free(0.1, 20, log=True, init=1))
    y = 20 * np.exp(-T / 2) + np.random.default_rng(0).normal(size=(20, 60))
    y[-1] = 0
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        result = fit(Model(terms.constant(prior=Gaussian(1)), decay), T, y, shared=True)
    assert result.ok[:-1].all()
    assert abs(result.params["lifetime"][0] - 2) < 3 * result.stderr["lifetime"][0] < 0.1


def test_a_shared_width_beside_own_centres():
    def curves(p):
        return (
            p[1:6, None]
            * np.exp(-4 * np.log(2) * ((T - p[6:, None]) / p[0]) ** 2)
            / (p[0] * np.sqrt(np.pi / np.log(16)))
        )

    truth = np.array([1.5, 2, 3, 4, 3, 2, 2, 3.5, 5, 7, 8])
    y = curves(truth) + 0.1 * RNG.normal(size=(5, 60))
    model = Model(terms.gaussian_peaks(center=Free(0, 10), fwhm=Free(0.3, 6)), noise=White(0.1))
    result = fit(model, T, y, shared=["fwhm"], criterion="profile")
    joint = scipy.optimize.least_squares(lambda p: (curves(p) - y).ravel() / 0.1, truth, xtol=1e-14, ftol=1e-14)
    assert_allclose([result.params["fwhm"][3], *result.theta[:, 0], *result.params["center"]], joint.x, rtol=1e-6)
    errors = [result.stderr["fwhm"][3], *result.theta_stderr[:, 0], *result.stderr["center"]]
    assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(joint.jac.T @ joint.jac))), rtol=1e-4)


def test_a_shared_noise_level_and_prior_scale():
    y = 2 * RNG.normal(size=(30, 1)) + RNG.normal(size=(30, 8))
    result = fit(Model(terms.constant(prior=Gaussian())), None, y, shared=["sigma", "scale"])
    within = np.mean(np.var(y, axis=1, ddof=1))
    assert_allclose(result.params["sigma"] ** 2, within, rtol=1e-6)
    assert_allclose(result.params["scale"] ** 2, np.mean(np.mean(y, axis=1) ** 2) - within / 8, rtol=1e-6)
