"""Fits by R's lm, nlme, lme4 and mgcv, and by statsmodels and scikit-learn, reached from default starts."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

from jaxev import Free, Model, Status, cost, fit, terms
from jaxev.noise import AR1, Dense, Varying
from jaxev.priors import ARD, Covariance, Gaussian, Penalty


@pytest.fixture
def oracles(reference):
    return json.loads((reference / "oracles.json").read_text())


@pytest.fixture
def table(reference):
    return lambda name, **options: pd.read_csv(reference / f"tables/{name}.csv", **options)


def check(result, log_value, known):
    assert result.status is Status.OK
    assert -result.cost == pytest.approx(log_value, abs=1e-6)
    size = len(known["coef"])
    assert_allclose(result.theta[:size], known["coef"], rtol=1e-4, atol=1e-8)
    if "sigma" in known:
        assert result.params["sigma"] == pytest.approx(known["sigma"], rel=1e-4)
    if "se" in known:
        assert_allclose(result.theta_stderr[:size], known["se"], rtol=1e-4)


@pytest.mark.parametrize("name", ["lm_cars", "lm_cars_weighted"])
def test_lm(oracles, table, name):
    cars, known, line = table("cars"), oracles[name], Model(terms.polynomial(1))
    yerr = np.sqrt(cars.speed) if "weighted" in name else None
    check(fit(line, cars.speed, cars.dist, yerr=yerr), known["reml"], known)
    assert -fit(line, cars.speed, cars.dist, yerr=yerr, criterion="profile").cost == pytest.approx(
        known["ml"], abs=1e-6
    )


def power_law(x, sigma, power):
    return sigma * x**power


@pytest.mark.parametrize("criterion", ["integrated", "profile"])
@pytest.mark.parametrize("name", ["gls_varpower_cars", "gls_ar1_lakehuron"])
def test_gls(oracles, table, name, criterion):
    known = oracles[name] if criterion == "integrated" else oracles[name]["ml_fit"]
    if "cars" in name:
        x, y, noise, key = (
            table("cars").speed,
            table("cars").dist,
            Varying(power_law, sigma=Free(), power=Free()),
            "power",
        )
    else:
        x, y, noise, key = table("LakeHuron").time - 1920, table("LakeHuron").value, AR1(), "rho"
    result = fit(Model(terms.polynomial(1), noise=noise), x, y, criterion=criterion)
    check(result, known.get("reml", known.get("loglik")), known)
    assert result.params[key] == pytest.approx(*known["par"].values(), rel=1e-4)


def test_random_slopes(oracles, table):
    study = table("sleepstudy")
    model = Model(terms.polynomial(1, on="Days"), terms.groups("Days", on="Subject", prior=Covariance()))
    result = fit(model, study, study.Reaction)
    lmer, statsmodels = oracles["lmer_sleepstudy"], oracles["statsmodels_mixedlm_sleepstudy"]
    check(result, lmer["reml"], lmer)
    check(result, statsmodels["reml"], statsmodels)
    assert result.kind == "fake evidence"
    assert_allclose(result.params["covariance"], lmer["cov"]["Subject"], rtol=1e-4)
    assert_allclose(result.theta[2:], lmer["ranef"], atol=1e-3)


@pytest.mark.parametrize("name", ["lmer_sleepstudy_intercept", "lmer_dyestuff", "lmer_dyestuff2"])
def test_random_intercepts(oracles, table, name):
    known = oracles[name]
    data = table(known["data"].split("/")[1])
    ((group, variance),) = known["cov"].items()
    fixed, y = (terms.constant(), data.Yield) if group == "Batch" else (terms.polynomial(1, on="Days"), data.Reaction)
    result = fit(Model(fixed, terms.groups(on=group, prior=Gaussian())), data, y)
    check(result, known["reml"], known)
    assert result.params["scale"] ** 2 == pytest.approx(variance[0][0], rel=1e-4, abs=0)
    assert_allclose(result.theta[len(known["coef"]) :], known["ranef"], atol=1e-3)
    assert 0 < result.stderr["scale"] < np.inf


def test_mgcv_with_its_own_matrices(oracles, table):
    known = oracles["gam_mcycle"]
    design, penalty = (table(f"mcycle_gam_{name}", header=None).to_numpy() for name in "XS")
    result = fit(Model(terms.linear(prior=Penalty(penalty))), design, known["y"])
    check(result, -known["reml_score"], known | {"sigma": known["scale"] ** 0.5})
    assert (result.params["sigma"] / result.params["scale"]) ** 2 == pytest.approx(known["sp"], rel=1e-4)


def test_mgcv_with_the_ready_made_splines(oracles, table):
    known, data = oracles["gam_mcycle"], table("mcycle")
    result = fit(Model(terms.splines(20)), data.times, data.accel)
    assert -result.cost == pytest.approx(known["plain_bspline_form"]["log_evidence_numpy"], abs=1e-6)
    assert_allclose(result.predict(data.times).mean, known["fitted"], atol=1e-3)
    assert_allclose(result.predict(data.times).std, known["se_fit"], rtol=1e-4)


@pytest.fixture
def diabetes():
    x, y = load_diabetes(return_X_y=True)
    return x - x.mean(axis=0), y - y.mean()


def test_bayesian_ridge(oracles, diabetes):
    known, result = oracles["sklearn_bayesianridge"], fit(Model(terms.linear(prior=Gaussian())), *diabetes)
    check(result, known["score"], known | {"sigma": known["noise_precision"] ** -0.5, "se": known["posterior_sd"]})
    assert result.kind == "evidence"
    assert result.params["scale"] ** -2 == pytest.approx(known["prior_precision"], rel=1e-4)


def test_ard(oracles, diabetes):
    known, result = oracles["sklearn_ard"], fit(Model(terms.linear(prior=ARD())), *diabetes)
    check(result, known["log_Z_from_score"], known | {"sigma": known["noise_precision"] ** -0.5})
    assert_allclose(result.params["scale"] ** 2, np.divide(known["kept"], known["prior_precision"]), rtol=1e-4)


def squared_exponential(a, b, variance, length):
    return variance * jnp.exp(-0.5 * ((a - b) / length) ** 2)


@pytest.mark.parametrize("bounds", [{}, {"low": 1e-2, "high": 1e5, "log": True}], ids=["unbounded", "bounded"])
def test_gaussian_process(oracles, table, bounds, x64):
    known, data = oracles["sklearn_gpr_mcycle"], table("mcycle")
    model = Model(noise=Dense(squared_exponential, variance=Free(**bounds), length=Free(**bounds)))
    result = fit(model, data.times, data.accel)
    check(result, known["log_marginal_likelihood"], {"coef": []})
    assert_allclose(
        [result.params["variance"], result.params["length"], result.params["sigma"] ** 2], known["params"], rtol=1e-4
    )

    def log_evidence(logs):
        params = {"variance": jnp.exp(logs[0]), "length": jnp.exp(logs[1]), "sigma": jnp.exp(logs[2] / 2)}
        return -cost(model, params, data.times, data.accel)

    value, gradient = jax.value_and_grad(log_evidence)(jnp.array(known["at_start"]["log_params"]))
    assert value == pytest.approx(known["at_start"]["value"], abs=1e-6)
    assert_allclose(gradient, known["at_start"]["gradient"], rtol=1e-6)
