"""Real data, from bounds alone."""

import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from datasets import atto550, convolved_decay, pegasi

from jaxev import Free, Model, Term, fit, terms
from jaxev.noise import Jitter


@pytest.fixture
def answers(reference):
    return json.loads((reference / "real/answers.json").read_text())


def cycle(t, period):
    return jnp.stack([jnp.cos(2 * jnp.pi * t / period), jnp.sin(2 * jnp.pi * t / period)], axis=1)


def test_the_period_of_51_pegasi(reference, answers):
    table, known = pegasi(reference), answers["51peg"]["computed"]
    model = Model(Term(cycle, on="t", period=Free(1, 100)), terms.groups(on="instrument"))
    result = fit(model, table.assign(t=table.t - 2453000), table.velocity, yerr=table.error, criterion="profile")
    assert result.ok
    assert result.params["period"] == pytest.approx(known["nonlinear"][0], rel=1e-9)
    assert result.stderr["period"] == pytest.approx(known["nonlinear_se"][0], rel=1e-4)
    np.testing.assert_allclose(result.theta, known["linear"], rtol=1e-5)


@pytest.mark.slow
def test_51_pegasi_in_julian_days_with_a_jitter_for_each_instrument(reference):
    table = pegasi(reference)
    planet = terms.sinusoids(on="t", frequency=Free(0.01, 1))
    model = Model(planet, terms.groups(on="instrument"), noise=Jitter(by="instrument"))
    result = fit(model, table, table.velocity, yerr=table.error)
    assert result.ok
    assert 1 / result.params["frequency"] == pytest.approx(4.23079, abs=2e-5)
    assert result.params["jitter"].shape == (6,)


def test_the_sunspot_cycle(reference, answers):
    table, known = pd.read_csv(reference / "real/sunspots.csv"), answers["sunspots"]["computed"]
    model = Model(terms.constant(), Term(cycle, period=Free(2.1, 200)))
    result = fit(model, table.YEAR - 1850, table.SUNACTIVITY, criterion="profile")
    assert result.params["period"] == pytest.approx(known["nonlinear"][0], rel=1e-7)
    np.testing.assert_allclose(result.theta, known["linear"], rtol=1e-5)


def test_a_harmonic_that_shares_its_period(reference, answers):
    table = pd.read_csv(reference / "real/co2.csv", parse_dates=["date"])
    period = Free(100, 1000)
    overtone = Term(lambda t, period: cycle(2 * t, period), period=period)
    model = Model(terms.polynomial(2), Term(cycle, period=period), overtone)
    result = fit(model, (table.date - pd.Timestamp("1980-01-01")).dt.days, table.co2, criterion="profile")
    assert result.params["period"] == pytest.approx(answers["co2"]["computed"]["nonlinear"][0], rel=1e-8)


def test_each_indometh_subject(reference, answers):
    table = pd.read_csv(reference / "real/Indometh.csv").pivot(index="Subject", columns="time", values="conc")
    model = Model(Term(lambda t, lrc: jnp.exp(-jnp.exp(lrc) * t), count=2, lrc=Free(-5, 3)))
    result = fit(model, table.columns.to_numpy(), table.to_numpy(), criterion="profile")
    for one, known in zip(result, answers["indometh"]["computed"], strict=True):
        np.testing.assert_allclose(one.params["lrc"], known["nonlinear"][::-1], rtol=1e-5)
        np.testing.assert_allclose(one.stderr["lrc"], known["nonlinear_se"][::-1], rtol=1e-4)


@pytest.mark.slow
def test_the_lifetimes_of_atto550(reference):
    x, counts = atto550(reference)
    decays = Term(convolved_decay, count=2, lifetime=Free(0.1, 20, log=True), shift=Free(-20, 20, tied=True))
    result = fit(Model(decays, terms.constant()), x, counts)
    assert result.ok
    np.testing.assert_allclose(result.params["lifetime"], [1.01, 3.89], atol=0.01)
