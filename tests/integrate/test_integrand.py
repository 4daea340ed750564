"""The compiled integrand: its quick route against the exact one, and how a batch goes through it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln, logsumexp

from jaxev import Free, Model, compare, evidence, terms
from jaxev._api.evidence import Integration
from jaxev._integrate.gram import ACCURACY, gram_cost, has_gram_cost
from jaxev._objective.cost import integrate_out
from jaxev._runtime.hardware import Plan
from jaxev.noise import AR1, Jitter, White
from jaxev.priors import Fixed, Gaussian, GPrior

X = np.linspace(0, 10, 40)
NOISE = np.random.default_rng(0).normal(size=(5, 40))
BUMP = np.exp(-((X - 4) ** 2))


def peak(**options):
    return terms.gaussian_peaks(center=Free(0, 10), fwhm=np.sqrt(np.log(16)), **options)


MODELS = {
    "restricted": Model(terms.constant(), peak(count=2)),
    "g before flat": Model(peak(count=2, prior=GPrior()), terms.polynomial(1)),
    "g of one column": Model(terms.constant(), peak(prior=GPrior())),
    "fixed g": Model(peak(prior=GPrior(9)), noise=AR1()),
    "gaussian": Model(terms.constant(), peak(count=2, prior=Gaussian(3, 2)), noise=White(Free(0.1, 3))),
    "orthonormal": Model(terms.constant(prior=Fixed(0.5)), peak(), noise=Jitter()),
}


def both_costs(model, y):
    """At 200 points within the bounds."""
    data = Integration(model, X, y, "restricted", yerr=1 + X / 10).data
    bound = data.binding.model
    assert has_gram_cost(bound)
    low, high = np.maximum(bound.low, 0.05), np.where(np.isfinite(bound.high), 0.9 * bound.high, 2)
    naturals = np.random.default_rng(1).uniform(low, high, (200, len(low)))

    def one(natural, arrays):
        problem, values = arrays.problem(bound), bound.values(natural)
        return gram_cost(problem, values), integrate_out(problem, values).cost

    return jax.jit(jax.vmap(one, (0, None)))(naturals, data.common._replace(y=y))


@pytest.mark.parametrize("name", MODELS)
def test_the_cost_from_inner_products_is_the_exact_one(name, x64):
    quick, exact = both_costs(MODELS[name], np.where(np.arange(40) == 7, np.nan, 30 * BUMP + NOISE[0]))
    assert not np.any(quick.lossy | quick.singular)
    assert_allclose(quick.cost, exact, rtol=0, atol=ACCURACY)


def test_lost_digits_are_noticed_and_the_exact_route_takes_over():
    y = np.array([[0], [1e9]]) + 3 * BUMP + NOISE[0]
    columns = np.exp(-((X - np.linspace(0.005, 9.995, 1000)[:, None]) ** 2))
    columns, centred = columns - columns.mean(axis=1, keepdims=True), y[0] - y[0].mean()
    rss = centred @ centred - 0.9 * (columns @ centred) ** 2 / np.sum(columns**2, axis=1)
    expected = logsumexp(gammaln(19.5) - 19.5 * np.log(np.pi * rss)) - np.log(1000) - np.log(4 * 40 * 10) / 2
    found = evidence(Model(terms.constant(), peak(prior=GPrior(9))), X, y)
    assert_allclose(found.log_value, expected, atol=0.02)


def test_data_sets_that_share_calls_get_the_results_that_they_get_alone(monkeypatch):
    """As on an accelerator. Some need more rounds than others, one is invalid, and the last block is not full."""
    model, y = Model(terms.constant(), peak(prior=GPrior(9))), np.arange(5)[:, None] * BUMP + NOISE
    y[1, 3] = np.inf
    with pytest.warns(UserWarning, match="INVALID_DATA"):
        alone = evidence(model, X, y, tolerance=0.002)
    monkeypatch.setattr(Plan, "of_draws", lambda total: Plan(4, 4, 4, 4))
    with pytest.warns(UserWarning, match="INVALID_DATA"):
        together = evidence(model, X, y, tolerance=0.002)
    assert_allclose(together.log_value, alone.log_value, rtol=1e-11)
    assert_allclose(evidence(model, X, y[[4, 2]], tolerance=0.002).log_value, together.log_value[[4, 2]], rtol=1e-13)


def test_compared_models_hold_one_copy_of_the_data():
    models = {degree: Model(terms.constant(), terms.polynomial(degree, prior=Gaussian(1.0))) for degree in (1, 2)}
    y = NOISE.copy()
    first, second = (one.data.batched.y for one in compare(models, X, y)._integrations.values())
    assert first is second
    assert not np.shares_memory(first, y)
