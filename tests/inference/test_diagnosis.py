"""`OK` needs a stationary point and finite error bars; any other status names its cause."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from jaxev import FitWarning, Free, Model, Status, Term, cost, evidence, fit, noise, priors, terms

T = np.linspace(0, 10, 41)
NOISE = np.random.default_rng(2).normal(size=41)
DECAY = 3 * np.exp(-T / 2) + 0.05 * NOISE


def each(fn, t, library):
    return jax.lax.map(fn, t) if library is jnp else fn(t)


FINITE_FUNCTIONS = {
    "a power of zero": (lambda t, a, b, np=jnp: (b / a) * np.exp(-((t / a) ** b)), [2, 0.6], [3, 1.2]),
    "a root at zero": (lambda t, a, b, np=jnp: np.sqrt(np.maximum(t - a, 0)) + b, [3.1, 1], [3.2, 0.5]),
    "a division by zero": (lambda t, a, b, np=jnp: 1 / (1 + (a / t) ** b), [3, 2], [2, 1]),
    "an overflow": (lambda t, a, b, np=jnp: 1 / (1 + np.exp(-b * (t**3 - a))), [990, 0.9], [990.5, 0.6]),
    "a loop": (lambda t, a, b, np=jnp: each(lambda t: np.exp(-((t / a) ** b)), t, np), [2, 0.6], [3, 1.2]),
    "a library's own rule": (
        lambda t, a, b, np=jnp: (jax.scipy if np is jnp else scipy).stats.gamma.pdf(t, a, scale=b),
        [3, 1],
        [2.5, 1.3],
    ),
    "a masked branch": (lambda t, a, b, np=jnp: np.where(t > 0, t**b * np.log(t / a), 0), [3, 0.5], [2, 1]),
}


@pytest.mark.parametrize("name", FINITE_FUNCTIONS)
def test_a_finite_function_fits_whatever_its_autodiff_derivative(name, x64):
    fn, truth, start = FINITE_FUNCTIONS[name]
    t = np.append(T[:-12], np.linspace(9.94, 9.99, 12)) if name == "an overflow" else T
    with np.errstate(all="ignore"):
        y = 2 * fn(t, *truth, np=np) + 0.01 * NOISE
        right, cov = scipy.optimize.curve_fit(lambda t, c, a, b: c * fn(t, a, b, np=np), t, y, [2, *truth], xtol=1e-13)
    model = Model(Term(fn, a=Free(init=start[0]), b=Free(init=start[1])))
    result = fit(model, t, y)
    assert result.status is Status.OK
    assert_allclose([*result.theta, result.params["a"], result.params["b"]], right, rtol=1e-5)
    assert_allclose(result.cov[:3, :3], cov, rtol=1e-3, atol=1e-3 * np.diag(cov).min())

    def value(point):
        return cost(model, {"a": point[0], "b": point[1]}, t, y)

    slope, point = jax.jit(jax.grad(value)), right[1:] + np.sqrt(np.diag(cov))[1:]
    differences = [(slope(point + step) - slope(point - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    chords = [(value(point + step) - value(point - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    assert_allclose(slope(point), chords, rtol=1e-3, atol=1e-3)
    hessian = jax.jit(jax.jacrev(jax.grad(value)))(point)
    if name == "a loop" and jax.__version_info__ < (0, 12) and np.isnan(hessian).all():
        pytest.xfail("this JAX drops the custom derivatives of a loop's body once it has differentiated the loop")
    assert_allclose(hessian, differences, rtol=1e-3)


def test_a_kernel_with_a_norm_at_zero():
    def matern(a, b, height, length):
        r = 3**0.5 * jnp.linalg.norm((a - b) / length)
        return height**2 * (1 + r) * jnp.exp(-r)

    x = np.column_stack([T, NOISE[::-1]])
    y = np.sin(T) + x[:, 1] + 0.1 * NOISE
    right = GaussianProcessRegressor(1.0 * kernels.Matern(nu=1.5) + kernels.WhiteKernel()).fit(x, y)
    result = fit(Model(noise=noise.Dense(matern, height=Free(0.1, 10, log=True), length=Free(0.1, 30))), x, y)
    assert result.status is Status.OK
    assert -result.cost == pytest.approx(right.log_marginal_likelihood_value_, abs=1e-5)


def test_a_step_onto_a_bound_where_a_root_has_no_slope_is_taken_back():
    y = np.sqrt(0.01 * T) + 0.01 * NOISE
    result = fit(Model(Term(lambda t, d: jnp.sqrt(d * t), d=Free(0, 10, init=1), prior=priors.Fixed(1))), T, y)
    assert result.params["d"] == pytest.approx((np.sqrt(T) @ y / T.sum()) ** 2)


def test_a_start_on_a_bound_where_a_root_has_no_slope_leaves_it():
    model = Model(Term(lambda t, d: jnp.exp(-jnp.sqrt(d * t)), d=Free(0, 7, init=0)))
    assert fit(model, T, np.exp(-np.sqrt(T)) + 0.01 * NOISE).params["d"] == pytest.approx(1, abs=0.1)


@pytest.mark.filterwarnings("ignore::jaxev.FitWarning")
def test_an_edge_beside_a_point_does_not_shrink_the_error_bar():
    edge = Term(lambda t, c, b: jnp.maximum(1 - t / c, 0) ** b, c=Free(1, 10, init=7.1), b=Free(0.05, 2, init=0.3))
    y = np.maximum(1 - T / 7.1, 0) ** 0.33 + 0.1 * np.random.default_rng(0).normal(size=(500, 41))
    result = fit(Model(edge), T, y)
    errors = (np.abs(result.params["c"] - 7.1) / result.stderr["c"])[result.ok]
    assert np.mean(errors < 2) > 0.9
    assert np.mean(errors > 5) < 0.01


def test_a_free_prior_scale_makes_up_for_the_length_of_its_column():
    model = Model(terms.decays(lifetime=Free(0.5, 10, init=1.5), prior=priors.Gaussian()), terms.constant())
    near, far = fit(model, T, DECAY), fit(model, T + 100, DECAY)
    assert_allclose(
        [far.params["lifetime"], far.stderr["lifetime"]], [near.params["lifetime"], near.stderr["lifetime"]], rtol=1e-4
    )
    # Here the scale's fourth power is beyond the range of a float.
    farther = fit(model, T + 400, DECAY)
    assert_allclose(farther.params["lifetime"], near.params["lifetime"], rtol=1e-4)
    assert_allclose(farther.stderr["lifetime"], near.stderr["lifetime"], rtol=1e-3)


def test_an_integral_is_not_cut_off_by_an_underflow():
    model = Model(Term(lambda t, b: jnp.exp(-t / b), b=Free(0.1, 30, log=True)))
    with pytest.warns(FitWarning, match="range of a float"):
        assert np.isnan(evidence(model, T + 705, DECAY).log_value)


def test_a_correlation_that_runs_to_one_is_on_its_bound():
    with pytest.warns(FitWarning, match="random walk") as caught:
        fit(Model(terms.polynomial(1), noise=noise.AR1()), T, np.random.default_rng(0).normal(size=(300, 41)).cumsum(1))
    assert len(str(caught[0].message).splitlines()) == 2


def test_a_variance_without_curvature_reaches_zero():
    result = fit(Model(terms.constant(prior=priors.Gaussian())), None, [2, -2, 2, -2, 2, -2])
    assert (result.status, result.params["scale"]) == (Status.OK, 0)
    assert result.cost == pytest.approx(3 * np.log(2 * np.pi * 4) + 3)
    assert np.isfinite(result.cov).all()


def test_an_optimiser_may_begin_with_no_step():
    model = Model(terms.decays(lifetime=Free(init=1.0)))
    warming = optax.adam(optax.warmup_cosine_decay_schedule(0.0, 0.05, 50, 2000))
    assert fit(model, T, DECAY, optimizer=warming).params["lifetime"] == pytest.approx(
        fit(model, T, DECAY).params["lifetime"], abs=1e-3
    )
    with pytest.warns(FitWarning, match="steps ran out while 'lifetime'"):
        assert fit(model, T, DECAY, optimizer=optax.sgd(0.0), max_steps=20).status is Status.NOT_CONVERGED


@jax.custom_jvp
def misdifferentiated(u):
    return jnp.exp(u)


misdifferentiated.defjvp(lambda u, du: (jnp.exp(*u), -jnp.exp(*u) * du[0]))


def repeated_eigenvalues(t, b):
    return jnp.exp(-t / b) * jnp.linalg.eigh(b * jnp.eye(2))[1].sum()


def started(fn, start, **bounds):
    return Model(Term(fn, b=Free(init=start, **bounds)))


LINE = Model(terms.polynomial(1))
FAILURES = {
    "'<lambda>'.* underflows": (started(lambda t, b: jnp.exp(-(t + 2000) / b), 2.0), T, DECAY),
    "'<lambda>'.* overflows": (started(lambda t, b: jnp.exp((t + 1000) / b), 2.0), T, DECAY),
    "'<lambda>'.* is NaN": (started(lambda t, b: jnp.log(t - b), 2.0), T, DECAY),
    "derivative in 'b' is not": (started(repeated_eigenvalues, 2.0), T, DECAY),
    "falling along 'b'": (started(lambda t, b: jnp.where(b < 1.5, jnp.exp(-t / b), jnp.nan), 1.0), T, DECAY),
    "slope in 'b' is not zero": (started(lambda t, b: misdifferentiated(-t / b), 1.0), T, DECAY),
    "'b' has no effect": (started(lambda t, b: b * t, 1.0), T, DECAY),
    r"theta\[2\] \(term 'constant'\) is a combination": (Model(terms.polynomial(1), terms.constant()), T, DECAY),
    "'b' ended on its upper bound.*widen": (started(lambda t, b: jnp.exp(-t / b), 1.0, high=1.5), T, DECAY),
    "'lifetime' ended on its upper bound.*only let it drift": (
        Model(terms.constant(), terms.decays(lifetime=Free(1, 300, log=True, init=100))),
        T,
        T + 0.02 * T**2 + NOISE,
    ),
    "separation": (Model(terms.polynomial(1), noise=noise.Bernoulli()), T, T > 5),
    "must be 0 or 1": (Model(terms.polynomial(1), noise=noise.Bernoulli()), T, T),
    "whole numbers.*fractional=True": (Model(terms.polynomial(1), noise=noise.Poisson()), T, T),
    "x is missing": (LINE, np.where(T == 5, np.nan, T), DECAY),
    "y is infinite": (LINE, T, np.where(T == 5, np.inf, T)),
    "Fewer points are present than the 3": (LINE, T, np.where(T > 0.3, np.nan, T)),
}


@pytest.mark.parametrize("message", FAILURES)
def test_a_failure_names_its_cause(message):
    with pytest.warns(FitWarning, match=message) as caught:
        result = fit(*FAILURES[message])
    assert not result.ok
    assert result.message in str(caught[0].message)
    assert result.message in repr(result)


def test_an_integral_names_its_cause():
    with pytest.warns(FitWarning, match="whole numbers"):
        assert "whole numbers" in evidence(Model(terms.constant(), noise=noise.Poisson()), T, T).message


def test_counts_may_be_declared_fractional():
    model = Model(terms.constant(), noise=noise.Poisson(fractional=True))
    assert fit(model, T, T).theta[0] == pytest.approx(np.log(5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: terms.decays(lifetime=2.0, cuont=2), "no keyword 'cuont'; did you mean 'count'"),
        (lambda: terms.gaussian_peaks(centre=1, fwhm=1), "no keyword 'centre'; did you mean 'center'"),
        (lambda: terms.sinusoids(), "needs frequency"),
        (lambda: fit(Model(noise=noise.Dense(lambda a, b: a[:, None] * b[None, :])), T, DECAY), "two single points"),
        (lambda: fit(Model(noise=noise.Dense(lambda a, b: a - b)), np.ones((41, 2)), DECAY), "returns shape"),
        (lambda: fit(Model(noise=noise.Dense(lambda a, b: a * b, length=1.0)), T, DECAY), "keyword argument 'length'"),
    ],
)
def test_a_mistake_in_a_model_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()
