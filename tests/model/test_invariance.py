"""Nothing depends on how a flat column is scaled, nor on the origin and unit of x if the curves are the same."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

from jaxev import Free, Model, Status, Term, compare, cost, extend, fit, noise, priors, sample, simulate, terms, tune

ROWS = 120
T = np.linspace(0, 10, ROWS)
_rng = np.random.default_rng(5)
OTHERS = {"s": _rng.uniform(0, 4, ROWS), "u": _rng.normal(size=ROWS), "group": np.arange(ROWS) % 6}


class Axis:
    """Times from an origin, in a unit. Each parameter's true value is noted with the way back to plain times."""

    def __init__(self, origin=0.0, unit=1.0):
        self.origin, self.unit, self.x = origin, unit, OTHERS | {"t": origin + unit * T}
        self.between = OTHERS | {"t": origin + unit * (T + 0.04)}

    def position(self, low, high):
        return Free(self.origin + self.unit * low, self.origin + self.unit * high)

    def duration(self, low, high, **options):
        return Free(self.unit * low, self.unit * high, **options)

    def plain(self, name, value, error=False):
        if name == "center":
            return (value - (0 if error else self.origin)) / self.unit
        return value * {
            "fwhm": 1 / self.unit,
            "lifetime": 1 / self.unit,
            "length": 1 / self.unit,
            "frequency": self.unit,
        }.get(name, 1)


def probe(s, rate, growth):
    """A flat column, times a function of its own parameter."""
    return jnp.exp(-rate * s) * jnp.exp(growth * rate) / (1 + growth * rate**2)


def kernel(a, b, length):
    return 0.09 * jnp.exp(-(((a - b) / length) ** 2))


def spread(u, floor):
    return floor * (2 + jnp.tanh(u))


def peak(term, axis, **options):
    return term(on="t", center=axis.position(2, 8), fwhm=axis.duration(0.5, 5), **options)


def ar1(axis):
    return noise.AR1(on="t", lag=axis.unit * T[1])


PEAK, WAVE, GROUPS = np.exp(-((T - 5) ** 2)), np.sin(4 * T + 1), np.array([1, -2, 0.5, 3, -1, 0])[OTHERS["group"]]
CASES = {
    "decays, white": (
        lambda a: ([terms.decays(on="t", lifetime=a.duration(0.1, 30, log=True))], noise.White()),
        5 * np.exp(-T / 2),
    ),
    "polynomial, ar1": (lambda a: ([terms.polynomial(3, on="t")], ar1(a)), (T / 5 - 1) ** 3),
    "sinusoids, gaussian, jitter": (
        lambda a: (
            [terms.sinusoids(on="t", frequency=Free(0.1 / a.unit, 2 / a.unit), prior=priors.Gaussian())],
            noise.Jitter(),
        ),
        2 * WAVE,
    ),
    "gaussian peaks, g, varying": (
        lambda a: (
            [peak(terms.gaussian_peaks, a, prior=priors.GPrior())],
            noise.Varying(spread, on="u", floor=Free(log=True)),
        ),
        4 * PEAK,
    ),
    "lorentzian peaks, dense": (
        lambda a: (
            [peak(terms.lorentzian_peaks, a)],
            noise.Dense(kernel, on="t", length=a.duration(0.05, 2, log=True)),
        ),
        8 / (1 + (T - 5) ** 2) + 0.3 * np.sin(9 * T),
    ),
    "laplace peaks, fixed": (
        lambda a: ([peak(terms.laplace_peaks, a), terms.constant(prior=priors.Fixed(1))], noise.White(0.1)),
        1 + 6 * np.exp(-np.abs(T - 5)),
    ),
    "splines, penalty": (lambda a: ([terms.splines(10, on="t")], noise.White()), np.sin(T)),
    "linear, ard": (
        lambda a: ([terms.linear(on=["u", "group"], prior=priors.ARD())], ar1(a)),
        OTHERS["u"] + OTHERS["group"],
    ),
    "groups, covariance": (lambda a: ([terms.groups(on="group", prior=priors.Covariance())], noise.White()), GROUPS),
    "photons": (
        lambda a: (
            [terms.decays(on="t", lifetime=a.duration(0.1, 30, log=True)), terms.constant()],
            noise.Poisson("identity"),
        ),
        300 * np.exp(-T / 2) + 2,
    ),
    "poisson": (lambda a: ([terms.polynomial(2, on="t")], noise.Poisson()), 2 + 0.03 * (T - 4) ** 2),
    "bernoulli": (lambda a: ([terms.polynomial(1, on="t")], noise.Bernoulli()), 0.2 * T - 2),
}


def model_of(name, axis, growth=0.0):
    own, noise_model = CASES[name][0](axis)
    return Model(*own, Term(probe, on="s", rate=Free(0.05, 8), growth=growth), noise=noise_model)


def data_of(name):
    rng, column = np.random.default_rng(1), np.exp(-1.5 * OTHERS["s"])
    if name == "photons":
        return rng.poisson(CASES[name][1] + 100 * column)
    if name == "poisson":
        return rng.poisson(np.exp(CASES[name][1] + 2 * column))
    if name == "bernoulli":
        return rng.uniform(size=ROWS) < 1 / (1 + np.exp(-CASES[name][1] - 4 * column))
    return CASES[name][1] + 3 * column + 0.1 * rng.normal(size=ROWS)


def test_the_cases_cover_every_term_prior_and_noise_model():
    models = [model_of(name, Axis()) for name in CASES]
    used = [term for model in models for term in model.terms]
    assert {term.label.strip("'") for term in used} >= set(terms.__all__)
    assert {type(term.prior).__name__ for term in used} == set(priors.__all__) - {"Prior"}
    assert {type(model.noise).__name__ for model in models} == set(noise.__all__) - set(extend.__all__)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (i > 1)) for i, name in enumerate(CASES)]
)
def test_estimates_errors_and_predictions(name):
    y, tolerance = data_of(name), 0.02 if "laplace" in name else 1e-4
    plain = fit(model_of(name, Axis()), Axis().x, y)
    assert plain.status is Status.OK
    expected = plain.predict(Axis().between)
    for axis, growth in [(Axis(), 30.0), (Axis(1975.0), 0.0), (Axis(2.46e6, 0.5), 0.0), (Axis(-3e-9, 1e-9), 5.0)]:
        result = fit(model_of(name, axis, growth), axis.x, y)
        assert result.status is Status.OK
        assert np.isfinite([*result.theta, *result.theta_stderr]).all()
        for key, value in plain.params.items():
            assert_allclose(axis.plain(key, result.params[key]), value, atol=tolerance * np.max(plain.stderr[key]))
            assert_allclose(axis.plain(key, result.stderr[key], error=True), plain.stderr[key], rtol=tolerance)
        assert_allclose(
            result.predict(axis.between)[:2], expected[:2], rtol=tolerance, atol=tolerance * expected.std.min()
        )
        # The determinant of a fixed flat column has its units, so the cost may depend on those of x alone.
        assert axis.origin or result.cost == pytest.approx(plain.cost, abs=tolerance**2 + 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["decays, white", "polynomial, ar1", "poisson"])
def test_weights(name):
    def weights(axis, growth):
        base, extra = model_of(name, axis, growth), terms.linear(on="u", prior=priors.GPrior(30))
        models = {"without": base, "with": Model(*base.terms, extra, noise=base.noise)}
        return compare(models, axis.x, data_of(name)).log_bayes_factor("with", "without")

    assert weights(Axis(1975.0, 3.0), 30.0) == pytest.approx(weights(Axis(), 0.0), abs=0.08)


def test_flat_templates_are_weighed_without_their_units():
    def weight(unit, **options):
        models = {
            name: Model(terms.constant(), Term(lambda x, shape: shape, shape=shape))
            for name, shape in {"narrow": PEAK, "wide": unit * PEAK**0.9}.items()
        }
        return compare(models, T, y, **options).log_bayes_factor("narrow", "wide")

    y = PEAK + 0.1 * np.random.default_rng(0).normal(size=ROWS)
    left = [np.linalg.lstsq(np.column_stack([T**0, shape]), y)[1][0] for shape in (PEAK, PEAK**0.9)]
    assert [weight(1), weight(1e-15)] == pytest.approx([(ROWS - 2) / 2 * np.log(left[1] / left[0])] * 2)
    assert weight(1e3, criterion="integrated") - weight(1, criterion="integrated") == pytest.approx(np.log(1e3))


def test_white_noise_gives_least_squares_at_a_far_origin_with_theta_at_zero():
    year, y = 1975 + 5 * T, data_of("decays, white")
    model = Model(terms.decays(lifetime=Free(0.1, 100, log=True)), terms.constant())
    result = fit(model, year, y)

    def curve(x, height, level, lifetime):
        return height * np.exp(-(x - 1975) / lifetime) + level

    values, cov = scipy.optimize.curve_fit(curve, year, y, [5, 0, 10], xtol=1e-14, ftol=1e-14)
    factor = np.exp(1975 / values[2])
    jacobian = np.array([[factor, 0, -values[0] * factor * 1975 / values[2] ** 2], [0, 1, 0], [0, 0, 1]])
    assert_allclose([*result.theta, result.params["lifetime"]], values * [factor, 1, 1], rtol=1e-4)
    assert_allclose(result.cov[:3, :3], jacobian @ cov @ jacobian.T, rtol=1e-3)
    assert result.params["sigma"] ** 2 == pytest.approx(np.sum((y - curve(year, *values)) ** 2) / (ROWS - 2))
    assert result.cost == pytest.approx(cost(model, result.params, year, y))
    assert (result.origins, result.criterion) == ((0, 0), "restricted")

    later = fit(model, year + 2e6, y)
    assert later.origins == (2e6 + 1975, 0)
    assert "least x" in repr(later)
    named = fit(Model(terms.decays(lifetime=Free(0.1, 100, log=True), origin=1975), terms.constant()), year, y)
    assert_allclose([later.theta, named.theta], [values[:2]] * 2, rtol=1e-5)


def test_coefficients_refer_to_zero_from_a_far_origin():
    x = 300 + T
    model = Model(terms.polynomial(2), terms.sinusoids(frequency=Free(init=0.64)))
    y = (T - 3) ** 2 + WAVE + 0.1 * np.random.default_rng(0).normal(size=ROWS)
    result = fit(model, x, y)
    angle = 2 * np.pi * result.params["frequency"] * x
    design = np.column_stack([x**0, x, x**2, np.cos(angle), np.sin(angle)])
    theta = np.linalg.lstsq(design, y)[0]
    jacobian = np.column_stack([design, 2 * np.pi * x * (design[:, 3] * theta[4] - design[:, 4] * theta[3])])
    inverse = np.linalg.pinv(jacobian)
    assert_allclose([result.theta, tune(model, x, y).theta], [theta] * 2, rtol=1e-5)
    assert_allclose(result.cov[:6, :6], inverse @ inverse.T * np.sum((y - design @ theta) ** 2) / (ROWS - 6), rtol=1e-4)


def test_a_fixed_lifetime_keeps_the_papers_area_and_the_draws_their_origin():
    x, model = 40 + T, Model(terms.decays(lifetime=4.0))
    y = simulate(model, x, {"theta": [1e5], "sigma": 0.1}, trials=1)[0]
    paper = fit(model, x, y, criterion="integrated")
    assert [fit(model, x, y).cost, cost(model, {}, x, y)] == pytest.approx([paper.cost] * 2)
    draws, literal = sample(model, x, y), sample(model, x, y, criterion="integrated")
    assert draws.evidence.log_value == pytest.approx(literal.evidence.log_value)
    assert_allclose(draws.theta, literal.theta)


def test_each_data_set_of_a_batch_has_its_own_origin():
    x, y = T + np.array([[0], [5e4], [2e6]]), np.tile(data_of("decays, white"), (3, 1))
    result = fit(Model(terms.decays(lifetime=Free(init=2, log=True))), x, y, batched_x=True)
    assert result.ok.all()
    assert_allclose(result.origins[0], x[:, 0])
    assert_allclose(result.predict(x).mean, np.tile(result[0].predict(T).mean, (3, 1)), rtol=1e-6)
    assert_allclose(result[1].predict([5e4]).mean, result.theta[1], rtol=1e-6)
