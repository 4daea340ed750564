"""A changed global or closed-over value never gives the result of the old one."""

from functools import partial
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxev import Free, Model, Term, cost, fit, integrate, neg_log_area
from jaxev.noise import Varying

X, Y = np.arange(1.0, 5), np.array([1.0, 3, 2, 5])
POWER = 1


def power(x):
    return x**POWER


def test_a_global(monkeypatch):
    model = Model(Term(lambda x: power(x)))
    for value in (1, 2, 0.5):
        monkeypatch.setitem(globals(), "POWER", value)
        assert fit(model, X, Y).cost == pytest.approx(neg_log_area(X**value, Y))


def test_an_array_that_is_changed_in_place_and_an_attribute():
    response, settings = np.ones(4), SimpleNamespace(slope=0.0)
    noise = Varying(lambda x: jnp.exp(settings.slope * (x - 2.5)))
    model = Model(Term(partial(lambda x, response: x * response, response=response)), noise=noise)
    for response[0], settings.slope in [(1, 0.0), (3, 0.0), (3, 0.5)]:
        errors = np.exp(settings.slope * (X - 2.5))
        assert cost(model, {}, X, Y) == pytest.approx(neg_log_area(X * response / errors, Y / errors, 1))


def test_a_table():
    table = pd.DataFrame({"name": list("abcd"), "gain": np.ones(4)})
    model = Model(Term(lambda x: x * table["gain"].to_numpy()))
    for table["gain"] in (np.ones(4), X):
        assert cost(model, {}, X, Y) == pytest.approx(neg_log_area(X * table["gain"], Y))


def test_a_likelihood_to_integrate():
    def log_likelihood(mean):
        return -(mean**2) / 2 + height

    for height in (0, 3):
        found = integrate(log_likelihood, mean=Free(-10, 10)).log_value
        assert found == pytest.approx(height + np.log(np.sqrt(2 * np.pi) / 20), abs=0.05)


def test_a_function_may_count_its_own_calls():
    calls, log = 0, []

    def counted(x):
        nonlocal calls
        calls += 1
        log.append(x)
        return x

    fit(Model(Term(counted)), X, Y)
    before = calls
    fit(Model(Term(counted)), X, 2 * Y)
    assert calls == before
