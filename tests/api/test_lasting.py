"""A result does not change, whatever happens to the caller's arrays and globals."""

import pickle
import warnings
from types import SimpleNamespace

import h5py
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxev import FitWarning, Free, Model, Term, compare, fit, noise, sample, terms
from jaxev._io import borrowed

X = np.linspace(0, 10, 20)
Y = np.exp(-X / 2) + 0.01 * np.random.default_rng(0).normal(size=20)
CORRELATED = Model(terms.linear(), noise=noise.AR1(0.5))
SETTINGS = SimpleNamespace(lifetime=2.0)


def decay(x):
    return jnp.exp(-x / SETTINGS.lifetime)


@pytest.mark.parametrize("points", [1, 20, 53])
def test_a_changed_global_does_not_reach_a_result(points, monkeypatch):
    result, new = fit(Model(Term(decay)), X, Y), np.linspace(1, 12, points)
    stored = pickle.dumps(result)
    assert_allclose(pickle.loads(stored).predict(new).mean, result.theta * np.exp(-new / 2))
    monkeypatch.setattr(SETTINGS, "lifetime", 5.0)
    assert_allclose(result.predict(new).mean, result.theta * np.exp(-new / 2))
    with pytest.raises(RuntimeError, match=r"'decay'.* has changed"):
        pickle.loads(stored).predict(new)


def raised(x):
    return x**SETTINGS.power


def test_a_pickle_notices_a_changed_integer(monkeypatch):
    monkeypatch.setattr(SETTINGS, "power", 2, raising=False)
    stored = pickle.dumps(fit(Model(Term(raised)), X, Y))
    SETTINGS.power = 3
    with pytest.raises(RuntimeError, match="has changed"):
        pickle.loads(stored).predict(X)


def test_intervals_outlive_a_closed_file(tmp_path):
    model = Model(terms.polynomial(1), noise=noise.AR1(Free(0, 1, init=0.5)))
    y = np.random.default_rng(0).normal(size=(2, 20)).cumsum(axis=1) + np.random.default_rng(1).normal(size=(2, 20))
    with warnings.catch_warnings(action="ignore", category=FitWarning), h5py.File(tmp_path / "y.h5", "w") as file:
        result, expected = fit(model, X, file.create_dataset("y", data=y)), fit(model, X, y)
    assert_allclose(result[1].interval()["theta"], expected[1].interval()["theta"])
    with pytest.raises(ValueError, match="still open"):
        result.predict(X)


def test_a_changed_convolution_serves_only_its_own_length():
    response = np.array([0.5, 0.5])
    result = fit(Model(Term(lambda x: jnp.convolve(jnp.exp(-x / 2), response, "same"))), X, Y)
    before = result.predict(X).mean
    assert_allclose(result.predict(X[:7]).mean, before[:7])
    response[0] = 9
    assert_array_equal(result.predict(X).mean, before)
    with pytest.raises(RuntimeError, match="has changed"):
        result.predict(X[:7])


@pytest.mark.parametrize("verb", [fit, sample, lambda model, *data, **options: compare({1: model}, *data, **options)])
def test_buffers_may_be_reused(verb):
    x, y, yerr, shape = X.copy(), Y.copy(), np.ones(20), np.array([1.0, 0.1])
    term = Term(lambda x, shape: shape[0] + shape[1] * x, shape=shape)
    result = verb(Model(term, noise=noise.AR1(0.5)), x, y, yerr=yerr)
    before = result.predict([5.1], yerr=1)
    for array in (x, y, yerr, shape[1:]):
        array *= 3
    assert_array_equal(result.predict([5.1], yerr=1)[:2], before[:2])


@pytest.mark.parametrize("on_disk", [False, True])
def test_data_too_large_to_copy_are_checked(on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr(borrowed, "_NEEDED_BYTES", 200)
    monkeypatch.setattr(borrowed, "_BLOCK_BYTES", 160)
    y = np.memmap(tmp_path / "y", float, "w+", shape=(3, 20)) if on_disk else np.empty((3, 20))
    y[:] = Y
    result = fit(CORRELATED, X, y)
    before = result.predict([5.1]).mean
    y[2] = -y[2]
    assert_allclose(result[0].predict([5.1]).mean, before[0])
    for changed in (result, result[2]):
        with pytest.raises(ValueError, match="changed"):
            changed.predict([5.1])
    assert_array_equal(pickle.loads(pickle.dumps(result)).theta, result.theta)
