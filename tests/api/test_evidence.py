"""Integrals over the free parameters, against quadrature written in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import gammaln, logsumexp

from jaxev import FitWarning, Free, Model, Status, Term, evidence, integrate, log_density, sample, terms
from jaxev.noise import Jitter, White
from jaxev.priors import Gaussian, GPrior

X = np.linspace(-10, 10, 60)
NOISE = np.random.default_rng(0).normal(size=(40, 60))


def bump(x, center, library=jnp):
    return library.exp(-((x - center) ** 2) / 2)


def peaks(*pairs):
    return sum(height * bump(X, center, np) for height, center in pairs)


def midpoints(low, high, count):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def log_g_prior(designs, y, g):
    """Under a flat constant and 1/σ, for designs of shape (points of a grid, N, columns)."""
    centred, dof = y - y.mean(), len(y) - 1
    basis = np.linalg.qr(designs - designs.mean(axis=1, keepdims=True))[0]
    rss = centred @ centred - g / (1 + g) * np.sum((centred @ basis) ** 2, axis=1)
    return gammaln(dof / 2) - dof / 2 * np.log(np.pi * rss) - np.log(4 * len(y) * (1 + g) ** designs.shape[2]) / 2


def bumps(count, prior):
    return Model(terms.constant(), Term(bump, count=count, center=Free(-10, 10), prior=prior))


def check(found, expected):
    assert np.all(found.ok)
    assert_allclose(found.log_value, expected, atol=0.05)
    assert 0.5 < np.sqrt(np.mean(((found.log_value - expected) / found.error) ** 2)) < 1.5


def test_two_components_on_zero_to_three_peaks():
    signals = [0, peaks((4, -5)), peaks((1.5, -5), (1.5, 3)), peaks((5, -1), (5, 0.8)), peaks((5, -6), (5, 0), (5, 6))]
    y = np.concatenate([signal + NOISE[4 * i : 4 * i + 4] for i, signal in enumerate(signals)])
    grid = midpoints(-10, 10, 240)
    pairs = np.stack(np.meshgrid(grid, grid + 1e-5), axis=-1).reshape(-1, 1, 2)
    designs = bump(X[:, None], pairs, np)
    expected = [logsumexp(log_g_prior(designs, row, 60)) - np.log(len(pairs)) for row in y]
    found = evidence(bumps(2, GPrior(60)), X, y)
    check(found, expected)
    assert (found.kind, found.truncated) == ("fake evidence", False)


@pytest.mark.slow
def test_a_weak_period_with_aliases():
    t = np.sort(np.random.default_rng(1).uniform(0, 10, 60)) + 100 * (np.arange(60) % 2)
    y = np.linspace(0, 3, 16)[:, None] * np.cos(2 * np.pi * 1.234 * t) + NOISE[:16]
    phases = 2 * np.pi * midpoints(0.2, 3, 40_000)[:, None] * t
    designs = np.stack([np.cos(phases), np.sin(phases)], axis=-1)
    expected = [logsumexp(log_g_prior(designs, row, 30)) - np.log(len(designs)) for row in y]
    check(evidence(Model(terms.constant(), terms.sinusoids(frequency=Free(0.2, 3), prior=GPrior(30))), t, y), expected)


@pytest.mark.slow
def test_a_centre_a_log_uniform_width_and_a_bounded_sigma():
    y = np.linspace(0, 4, 12)[:, None] * peaks((1, 2)) + NOISE[:12]
    center, width, sigma = np.meshgrid(
        midpoints(-8, 8, 320), np.exp(midpoints(0, np.log(6), 50)), midpoints(0.5, 2, 60), sparse=True
    )
    columns = scipy.stats.norm.pdf(X, center[..., None], width[..., None] / np.sqrt(np.log(256)))
    lengths = 25 * np.sum(columns**2, axis=-1)
    expected = []
    for row in y:
        fitting = row @ row - 25 * (columns @ row) ** 2 / (sigma**2 + lengths)
        logs = -fitting / (2 * sigma**2) - np.log1p(lengths / sigma**2) / 2 - 30 * np.log(2 * np.pi * sigma**2)
        expected.append(logsumexp(logs) - np.log(logs.size))
    peak = terms.gaussian_peaks(center=Free(-8, 8), fwhm=Free(1, 6, log=True), prior=Gaussian(5))
    found = evidence(Model(peak, noise=White(Free(0.5, 2))), X, y)
    check(found, expected)
    assert found.kind == "evidence"


def test_the_default_priors_of_unbounded_scales():
    y = 1 + np.linspace(1, 2, 12)[:, None] * NOISE[:12, :20]
    scale, jitter = np.meshgrid(*[np.exp(midpoints(-12, 9, 400))] * 2, sparse=True)
    expected = []
    for row in y:
        variance = 1 + jitter**2
        fitting = row @ row - scale**2 * row.sum() ** 2 / (variance + 20 * scale**2)
        logs = -fitting / (2 * variance) - np.log1p(20 * scale**2 / variance) / 2 - 10 * np.log(2 * np.pi * variance)
        logs = logs + sum(
            scipy.stats.halfcauchy.logpdf(s, scale=row.std()) + np.log(s * 21 / 400) for s in (scale, jitter)
        )
        expected.append(logsumexp(logs))
    check(evidence(Model(terms.constant(prior=Gaussian()), noise=Jitter()), None, y, yerr=1), expected)


def test_poles_are_cut_out_or_refused():
    y = np.stack([peaks((6, -4), (-8, 6)), peaks((8, 6))]) + NOISE[:2]
    model = Model(Term(bump, count=2, center=Free(-10, 10)), noise=White(1))
    with pytest.warns(FitWarning, match="proper prior"):
        found = evidence(model, X, y, criterion="integrated")
    assert (found.kind, found.truncated, list(found.status)) == ("area", True, [Status.OK, Status.DEGENERATE])
    assert np.isnan(found.log_value[1])
    assert found.pole_mass[0] < 1e-6 < 1e-2 < found.pole_mass[1]
    pairs = np.stack(np.meshgrid(midpoints(-6, -2, 100), midpoints(4, 8, 100)), axis=-1).reshape(-1, 1, 2)
    basis, factor = np.linalg.qr(bump(X[:, None], pairs, np))
    logs = (
        (np.sum((y[0] @ basis) ** 2, axis=1) - y[0] @ y[0]) / 2 - 29 * np.log(2 * np.pi) - np.linalg.slogdet(factor)[1]
    )
    assert found.log_value[0] == pytest.approx(logsumexp(logs) + np.log(2 * 0.04**2 / 400), abs=0.04)


@pytest.mark.slow
def test_draws_predictions_and_the_density_follow_the_posterior(x64):
    model, y = bumps(1, GPrior(60)), peaks((2.2, -5), (2.2, 4)) + NOISE[1]
    grid = midpoints(-10, 10, 2000)
    logs = log_g_prior(bump(X[:, None], grid[:, None, None], np), y, 60)
    weights = np.exp(logs - logsumexp(logs))
    centred = bump(X, grid[:, None], np) - bump(X, grid[:, None], np).mean(axis=1, keepdims=True)
    heights = 60 / 61 * centred @ y / np.sum(centred**2, axis=1)

    draws = sample(model, X, y, draws=8000)
    assert (
        scipy.stats.kstest(draws.params["center"][:, 0], lambda c: np.interp(c, grid, np.cumsum(weights))).statistic
        < 0.03
    )
    assert draws.theta[:, 1].mean() == pytest.approx(weights @ heights, abs=0.04)
    prediction = draws.predict(X)
    assert_allclose(prediction.mean, y.mean() + (weights * heights) @ centred, atol=0.06)
    curves = draws.theta[:, :1] + draws.theta[:, 1:] * bump(X, draws.params["center"], np)
    assert_allclose(prediction.std, curves.std(axis=0), rtol=0.1)
    assert draws.to_arviz()["posterior"]["theta"].shape == (1, 8000, 2)

    density, free = log_density(model, X, y), midpoints(-12, 12, 3000)[:, None]
    assert logsumexp(jax.vmap(density)(free)) + np.log(24 / 3000) == pytest.approx(
        logsumexp(logs) - np.log(2000), abs=1e-3
    )
    assert density.params(density.initial)["center"][0] == pytest.approx(grid[np.argmax(logs)], abs=0.02)
    assert np.isfinite(jax.grad(density)(density.initial)).all()


def test_sigma_and_theta_are_drawn_exactly_in_a_linear_model():
    draws, line = (
        sample(Model(terms.polynomial(1)), X[:9], NOISE[0, :9], draws=20_000),
        scipy.stats.linregress(X[:9], NOISE[0, :9]),
    )
    rss = np.sum((NOISE[0, :9] - line.intercept - line.slope * X[:9]) ** 2)
    assert scipy.stats.kstest(draws.theta[:, 1], scipy.stats.t(7, line.slope, line.stderr).cdf).pvalue > 1e-3
    assert scipy.stats.kstest(rss / draws.params["sigma"] ** 2, scipy.stats.chi2(7).cdf).pvalue > 1e-3
    assert (draws.evidence.method, draws.evidence.error) == ("exact", 0)


@pytest.mark.parametrize(
    ("free", "kind", "expected"),
    [
        (Free(0), "area", gammaln(4) - 4 * np.log(2)),
        (Free(log=True), "fake evidence", gammaln(3) - 3 * np.log(2)),
        (Free(0, prior=lambda rate: -rate), "evidence", gammaln(4) - 4 * np.log(3)),
    ],
)
def test_integrate_labels_its_priors(free, kind, expected):
    found = integrate(lambda rate, count: count * jnp.log(rate) - 2 * rate, rate=free, count=3)
    assert (found.kind, found.log_value) == (kind, pytest.approx(expected, abs=0.03))


@pytest.mark.slow
def test_a_thin_ring_falls_back_on_tempering():
    def ring(point):
        return jax.scipy.stats.norm.logpdf(jnp.linalg.norm(point), 1, 1e-3)

    found = integrate(ring, point=Free(-2 * np.ones(5), 2))
    assert (found.method, found.status) == ("tempering", Status.OK)
    assert abs(found.log_value - np.log(8 * np.pi**2 / 3 / 4**5)) < min(4 * found.error, 0.3)
