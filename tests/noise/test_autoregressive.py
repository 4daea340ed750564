"""AR1 noise in any unit of time, and in time order."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose

from jaxev import Free, Model, cost, fit, simulate, terms
from jaxev.noise import AR1

RNG = np.random.default_rng(0)
GRID = np.sort(RNG.choice(100, 80, replace=False)).astype(float)
IRREGULAR = np.cumsum(RNG.uniform(0.1, 2, 80))


def correlation(times, rho):
    lags = np.abs(np.subtract.outer(times, times))
    return rho**lags


@pytest.mark.parametrize(("times", "rho"), [(GRID, 0.8), (GRID, -0.6), (IRREGULAR, 0.8)])
def test_the_unit_and_the_origin_of_time_do_not_matter(times, rho):
    y = np.linalg.cholesky(correlation(times, rho)) @ np.random.default_rng(1).normal(size=80)

    def dense(rho):
        return -scipy.stats.multivariate_normal(0 * y, correlation(times, rho)).logpdf(y)

    best = scipy.optimize.minimize_scalar(dense, bounds=(rho - 0.3, min(rho + 0.3, 0.99)), options={"xatol": 1e-9})
    model = Model(noise=AR1(sigma=1, on="t"))
    plain = fit(model, {"t": times}, y)
    assert_allclose([plain.params["rho"], plain.cost], [best.x, best.fun], rtol=1e-6)
    for origin, unit in [(0, 2), (1.7e9, 3600), (2.46e6, 1 / 1440), (0, 1e-9), (0, 1e12)]:
        x, new = {"t": origin + unit * times}, {"t": origin + unit * (times[-1] + np.array([1, 3]))}
        result = fit(model, x, y)
        assert result.ok
        assert result.cost == pytest.approx(plain.cost, abs=1e-4)
        assert_allclose(result.predict(new).mean, y[-1] * best.x ** np.array([1, 3]), rtol=1e-4)
        named = fit(Model(noise=AR1(sigma=1, on="t", lag=unit)), x, y)
        assert_allclose([named.params["rho"], named.stderr["rho"]], [best.x, plain.stderr["rho"]], rtol=1e-4)
        if 1 < unit < 1e4:
            assert abs(result.params["rho"]) ** unit == pytest.approx(abs(best.x), rel=1e-5)
            assert cost(model, result.params, x, y) == pytest.approx(result.cost)


def test_a_short_step_becomes_the_lag():
    y = np.linalg.cholesky(correlation(GRID, 0.5)) @ np.random.default_rng(1).normal(size=80)
    model = Model(noise=AR1(sigma=1, on="t"))
    result = fit(model, {"t": GRID / 1440}, y)
    assert result.params["rho"] == pytest.approx(fit(model, {"t": GRID}, y).params["rho"])
    assert cost(model, result.params, {"t": GRID / 1440}, y) == pytest.approx(result.cost)
    with pytest.raises(ValueError, match="pass lag="):
        fit(Model(noise=AR1(Free(0, 0.99), on="t")), {"t": GRID * 86400}, y)


def test_a_series_with_only_even_lags_gets_the_positive_correlation():
    model = Model(noise=AR1(sigma=1))
    y = simulate(model, np.arange(80), {"rho": 0.8}, trials=8)
    y[4:, ::2] = np.nan
    assert np.all(fit(model, None, y).params["rho"] > 0.5)


def test_a_simulation_takes_rho_over_the_lag():
    y = simulate(Model(noise=AR1(on="t")), {"t": 3.0 * np.arange(2)}, {"rho": 0.8, "sigma": 1}, trials=20000)
    assert np.corrcoef(y.T)[0, 1] == pytest.approx(0.8**3, abs=0.02)


def test_rows_out_of_time_order_are_refused():
    times, y = RNG.permutation(GRID), RNG.normal(size=80)
    for x, on in [
        (times, None),
        ({"t": times, "id": np.arange(80)}, "t"),
        ({"t": times, "other": y}, "t"),
        (np.column_stack([times, y]), 0),
    ]:
        with pytest.raises(ValueError, match="not sorted"):
            fit(Model(terms.polynomial(1, on=on), noise=AR1()), x, y)
    declared = cost(Model(terms.polynomial(1), noise=AR1(rows=True)), {"rho": 0.5}, y**2, y)
    beside_time = cost(Model(terms.polynomial(1, on="u"), noise=AR1()), {"rho": 0.5}, {"t": GRID, "u": y**2}, y)
    assert declared == beside_time
