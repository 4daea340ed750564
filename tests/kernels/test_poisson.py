import numpy as np
import pytest
import scipy.stats

from jaxev import Model, noise, simulate, terms

COUNTS = Model(terms.constant(), noise=noise.Poisson("identity"))


@pytest.mark.parametrize("mean", [9e-4, 0.3, 30, 999, 1001, 1e6, 1e9, 1e13])
def test_simulated_counts_are_poisson_at_any_mean(mean):
    y = simulate(COUNTS, np.zeros(1000), {"theta": [mean]}, trials=500).ravel()
    assert np.all(y == np.round(y))
    edges = np.unique(np.maximum(np.floor(mean + np.sqrt(mean) * np.linspace(-3.5, 3.5, 15)), 0))
    expected = y.size * np.diff([0, *scipy.stats.poisson.cdf(edges, mean), 1])
    assert (
        scipy.stats.chisquare(np.bincount(np.searchsorted(edges, y), minlength=len(expected)), expected).pvalue > 1e-3
    )
