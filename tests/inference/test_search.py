"""The global search against brute force, and against descents started at the truth."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev import FitWarning, Free, Model, Term, fit, simulate, terms
from jaxev.noise import AR1


def test_the_papers_kinked_cost_against_brute_force():
    x = np.linspace(-10, 10, 200)
    model = Model(Term(lambda x, center: jnp.exp(-jnp.abs(x - center)), count=2, center=Free(-10, 10)))
    y = simulate(model, x, {"center": [-4, 6], "theta": [2, -5], "sigma": 0.5**0.5}, trials=1000, seed=5)
    grids = (np.union1d(np.arange(c - w, c + w, 0.004), x[np.abs(x - c) < w]) for c, w in [(-4, 1), (6, 0.3)])
    a, b = (np.exp(-np.abs(x - grid[:, None])) for grid in grids)
    aa, bb, ab = np.sum(a * a, 1)[:, None], np.sum(b * b, 1), a @ b.T
    det = aa * bb - ab**2

    def lowest(y):
        p, q = (a @ y)[:, None], b @ y
        rss = y @ y - (p * p * bb - 2 * p * q * ab + q * q * aa) / det
        return np.min(99 * (1 + np.log(2 * np.pi * rss / 198)) + np.log(det) / 2)

    assert np.mean(fit(model, x, y).cost - [lowest(row) for row in y] < 0.01) >= 0.995


def share_found(model, x, truth, trials=64):
    y = simulate(model, x, truth, trials=trials)
    init = {name: value for name, value in truth.items() if name not in ("theta", "sigma")}
    local = fit(model, x, y, init=init, criterion="profile")
    return np.mean(fit(model, x, y, criterion="profile").cost < local.cost + 0.01)


CASES = {
    "eight peaks, some overlapping": (
        Model(terms.gaussian_peaks(count=8, center=Free(0, 100), fwhm=Free(1, 15)), terms.polynomial(1)),
        np.linspace(0, 100, 400),
        {
            "center": [10, 14, 30, 45, 49, 66, 80, 92],
            "fwhm": [3, 4, 8, 2, 5, 3, 10, 2],
            "theta": [20, 30, 40, 10, 30, 8, 50, 9, 1, 0.02],
            "sigma": 0.2,
        },
    ),
    "a weak peak beside a huge one": (
        Model(terms.lorentzian_peaks(count=2, center=Free(0, 100), fwhm=Free(0.5, 50, tied=True))),
        np.linspace(0, 100, 400),
        {"center": [40.3, 47], "fwhm": 2, "theta": [3000, 10], "sigma": 1},
    ),
    "three decays": (
        Model(terms.decays(count=3, lifetime=Free(1e-3, 1e3, log=True)), terms.constant()),
        np.linspace(0, 40, 400),
        {"lifetime": [0.4, 2, 9], "theta": [3, 2, 1, 0.5], "sigma": 0.003},
    ),
    "two periods in seasons far apart": (
        Model(terms.sinusoids(count=2, frequency=Free(0.02, 2)), terms.constant()),
        2.45e6 + np.sort(np.random.default_rng(0).uniform(0, 60, 90) + 365 * (np.arange(90) % 3)),
        {"frequency": [0.2137, 1.311], "theta": [3, 1, -1, 1, 5], "sigma": 0.5},
    ),
}


@pytest.mark.filterwarnings("ignore::jaxev.FitWarning")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_bounds_alone_do_as_well_as_a_start_at_the_truth(name):
    assert share_found(*CASES[name]) >= 0.98


def test_a_centre_in_two_dimensions():
    def spot(x, center):
        return jnp.exp(-jnp.sum((x - center) ** 2, axis=1))

    x = np.stack(np.meshgrid(np.arange(20.0), np.arange(20.0)), axis=-1).reshape(-1, 2)
    model = Model(Term(spot, count=2, center=Free([[0, 0]], [[19, 19]])))
    y = simulate(model, x, {"center": [[15.2, 3.3], [4.5, 11]], "theta": [2, 3], "sigma": 0.01}, trials=1)[0]
    assert_allclose(fit(model, x, y).params["center"], [[4.5, 11], [15.2, 3.3]], atol=0.03)


@pytest.mark.slow
def test_a_weak_period_under_red_noise():
    x = np.arange(400.0)
    model = Model(terms.sinusoids(frequency=Free(0.005, 0.45)), noise=AR1())
    y = simulate(model, x, {"frequency": 0.31, "theta": [0.2, 0], "rho": 0.95, "sigma": 1}, trials=4)
    assert_allclose(fit(model, x, y).params["frequency"], 0.31, atol=1e-3)


def test_bounds_too_wide_to_resolve_are_not_ok():
    x = np.random.default_rng(0).uniform(0, 1e6, 6)
    with pytest.warns(FitWarning, match="narrow the bounds"):
        fit(Model(terms.sinusoids(frequency=Free(1, 100))), x, [1, 0, 2, 1, 5, -3], criterion="profile")


@pytest.mark.filterwarnings("ignore::jaxev.FitWarning")
@pytest.mark.slow
def test_a_tied_width_does_not_swell_over_blends():
    rng, x = np.random.default_rng(0), np.linspace(0, 100, 300)
    centers, widths = np.sort(rng.uniform(5, 95, (300, 5))), rng.uniform(2, 8, 300)
    peaks = rng.uniform(1, 5, (300, 5, 1)) * 16.0 ** -(((x - centers[..., None]) / widths[:, None, None]) ** 2)
    y = peaks.sum(axis=1) + 1 + 0.1 * rng.normal(size=(300, 300))
    model = Model(terms.gaussian_peaks(count=5, center=Free(0, 100), fwhm=Free(1, 20, tied=True)), terms.constant())
    local = fit(model, x, y, init={"center": centers, "fwhm": widths}, criterion="profile")
    assert np.mean(fit(model, x, y, criterion="profile").cost > local.cost + 3) < 0.02
