import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

from jaxev import FitWarning, Free, Model, Status, Term, cost, fit, terms
from jaxev.noise import Dense, White
from jaxev.priors import Fixed, Gaussian, GPrior

LINE, BX, BY = Model(terms.polynomial(1)), [0, 1, 2, 3], np.array([1, 3, 2, 5])
X = np.linspace(-10, 10, 200)


def bump(x, center):
    return jnp.exp(-((x - center) ** 2) / 2)


def curve(x, first, second, left, right):
    return first * np.exp(-((x - left) ** 2) / 2) + second * np.exp(-((x - right) ** 2) / 2)


BUMPS = Model(Term(bump, count=2, center=Free(-10, 10)))
Y = curve(X, 2, -5, -4, 6) + 0.7 * np.random.default_rng(0).normal(size=(6, 200))
NEAR = {"center": [-3.8, 6.2]}


def test_a_line():
    result = fit(LINE, BX, BY)
    assert (result.status, result.kind, result.n, result.names) == (
        Status.OK,
        "area",
        4,
        ["theta[0]", "theta[1]", "sigma"],
    )
    assert_allclose([*result.theta, result.params["sigma"] ** 2, result.cost], [1.1, 1.1, 1.35, 4.6358477956])
    assert result.stderr["sigma"] == pytest.approx(1.35**0.5 / 2)
    assert "theta[1]" in repr(result)


def test_error_bars_are_relative_unless_sigma_is_fixed():
    yerr = [1, 1, 1, 0.5**0.5]
    result = fit(LINE, BX, BY, yerr=yerr)
    assert_allclose(
        [*result.theta, result.params["sigma"] ** 2, result.cost], [1.0294118, 1.2058824, 1.4558824, 4.6300959]
    )
    absolute = fit(Model(terms.polynomial(1), noise=White(1)), BX, BY, yerr=yerr)
    assert_allclose(absolute.cov, np.polyfit(BX, BY, 1, w=np.reciprocal(yerr), cov="unscaled")[1][::-1, ::-1])


@pytest.mark.parametrize("level", [7, 7e-12, 0])
def test_an_exact_fit(level):
    result = fit(LINE, BX, [level] * 4)
    assert result.status is Status.EXACT_FIT
    assert_allclose(result.theta, [level, 0], atol=1e-14 * level)
    assert np.isfinite([result.cost, *result.cov.ravel()]).all()


@pytest.mark.parametrize(("x_shift", "y_shift"), [(1.7e9, 0), (0, 1e8)])
def test_large_offsets(x_shift, y_shift):
    result = fit(LINE, np.add(BX, x_shift), BY + y_shift)
    assert result.status is Status.OK
    assert_allclose([result.theta[1], result.cost], [1.1, 4.6358477956], atol=1e-6)
    assert_allclose(result.predict(np.add(BX, x_shift)).std, fit(LINE, BX, BY).predict(BX).std, rtol=1e-5)


def test_collinear_columns_need_a_proper_prior():
    with pytest.warns(FitWarning, match="1 DEGENERATE"):
        assert fit(Model(terms.linear()), np.ones((4, 2)), BY).status is Status.DEGENERATE
    proper = fit(Model(terms.linear(prior=Gaussian(1)), noise=White(1)), np.ones((4, 2)), BY)
    assert (proper.kind, proper.cost) == ("evidence", pytest.approx(10.829921977))


def test_more_columns_than_rows():
    result = fit(Model(terms.linear(prior=Gaussian(1)), noise=White(1)), [[1, 1]], [3])
    assert_allclose(result.posterior.cov, np.array([[2, -1], [-1, 2]]) / 3)
    assert_allclose([*result.theta, result.cost], [1, 1, 2.9682446775])


def test_least_squares_and_its_covariance_equal_scipys():
    result = fit(BUMPS, X, Y[0], criterion="profile")
    values, cov = scipy.optimize.curve_fit(curve, X, Y[0], [2, -5, -4, 6], xtol=1e-14, ftol=1e-14)
    assert_allclose([*result.theta, *result.params["center"]], values, rtol=1e-7)
    assert_allclose(result.cov[:4, :4], cov, atol=1e-7)
    assert_allclose(result.theta_stderr, np.sqrt(np.diag(cov))[:2], rtol=1e-5)
    assert result.params["sigma"] ** 2 == pytest.approx(np.mean((Y[0] - curve(X, *values)) ** 2))
    slopes = scipy.optimize.approx_fprime(values, lambda p: curve(X, *p))
    assert_allclose(result.predict(X, full_cov=True).cov, slopes @ cov @ slopes.T, atol=1e-6)


def test_a_batch_equals_its_members_and_indexes_like_an_array():
    batch = fit(BUMPS, X, Y.reshape(2, 3, 200), init=NEAR)
    assert (batch.shape, len(batch), batch.params["center"].shape, batch.cov.shape) == (
        (2, 3),
        2,
        (2, 3, 2),
        (2, 3, 5, 5),
    )
    alone = fit(BUMPS, X, Y[5], init=NEAR)
    assert_allclose(batch[1, 2].cov, alone.cov, rtol=1e-6, atol=1e-12)
    assert_allclose(batch[batch.ok][-1].params["center"], alone.params["center"], rtol=1e-8)
    assert_allclose(batch.predict([0, 6]).mean[1, 2], alone.predict([0, 6]).mean, rtol=1e-7)
    assert "6 OK" in repr(batch)
    assert fit(BUMPS, X, Y[:0], init=NEAR).theta.shape == (0, 2)


@pytest.mark.parametrize("spoil", [np.nan, np.inf, np.where(np.arange(200) < 4, 1, np.nan)], ids=["nan", "inf", "few"])
def test_one_bad_data_set_disturbs_no_other(spoil):
    spoilt = Y[:3].copy()
    spoilt[1] = spoil
    with pytest.warns(FitWarning, match="1 of 3 fits") as caught:
        result = fit(BUMPS, X, spoilt)
    assert len(caught) == 1
    assert list(result.status) == [Status.OK, Status.INVALID_DATA, Status.OK]
    assert np.isnan(result.theta[1]).all()
    assert_array_equal(result.cov[[0, 2]], fit(BUMPS, X, Y).cov[[0, 2]])
    assert_allclose(result.theta[[0, 2]], [fit(BUMPS, X, row).theta for row in spoilt[[0, 2]]], rtol=1e-6)


def test_new_data_and_other_batch_sizes_compile_nothing(caplog):
    fit(BUMPS, X, Y)
    with jax.log_compiles():
        fit(Model(Term(bump, count=2, center=Free(-11, 12))), X + 1, np.where(X > 9, np.nan, np.tile(Y, (40, 1))))
    assert not caplog.records


def test_each_data_set_may_have_its_own_x_and_start():
    shifts = np.array([[0.0], [1], [-2]])
    x, y = np.where(X > 9.5, np.nan, X + shifts), np.where(X > 9.5, np.nan, Y[0] + 0 * shifts)
    expected = fit(BUMPS, X, y[0], init=NEAR).params["center"] + shifts
    assert_allclose(fit(BUMPS, x, y, batched_x=True).params["center"], expected, atol=1e-6)
    result = fit(BUMPS, x, y, batched_x=True, init={"center": expected[:, ::-1] + 0.1})
    assert_allclose(result.params["center"], expected, atol=1e-6)
    assert_allclose(result.predict(X + shifts).mean[2], result.predict(X).mean[0], atol=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(unit):
    def peaks(unit):
        return Model(terms.gaussian_peaks(count=2, center=Free(-10 * unit, 10 * unit), fwhm=Free(unit, 5 * unit)))

    plain, scaled = fit(peaks(1), X, Y[0]), fit(peaks(unit), X * unit, Y[0] / unit)
    assert_allclose(scaled.theta, plain.theta, rtol=1e-6)
    assert_allclose(scaled.stderr["fwhm"] / unit, plain.stderr["fwhm"], rtol=1e-5)


@pytest.mark.parametrize(("prior", "dimensions"), [(None, 2), (Gaussian(), 4)])
def test_a_line_follows_the_units_of_y(prior, dimensions):
    plain, scaled = (fit(Model(terms.polynomial(1, prior=prior)), BX, BY * unit) for unit in (1, 1e8))
    assert_allclose(scaled.theta, 1e8 * plain.theta, rtol=1e-6)
    assert scaled.cost - plain.cost == pytest.approx(dimensions * np.log(1e8))


def test_bounds_hold():
    model = Model(Term(bump, count=2, center=Free([-3.5, 0], [0, 10])))
    with pytest.warns(FitWarning, match="AT_BOUND"):
        result = fit(model, X, Y[0])
    assert result.params["center"][0] == -3.5
    best = scipy.optimize.minimize_scalar(lambda c: cost(model, {"center": [-3.5, c]}, X, Y[0]), (5.9, 6.1))
    assert result.cost == pytest.approx(best.fun, abs=1e-9)
    with pytest.warns(FitWarning, match="AT_BOUND"):
        assert fit(Model(terms.constant(), noise=White(Free(0.1, 0.5))), None, BY).params["sigma"] == 0.5


def test_a_fit_that_is_cut_off_reports_the_point_that_it_reached():
    with pytest.warns(FitWarning, match="NOT_CONVERGED"):
        result = fit(BUMPS, X, Y[0], init={"center": [-3, 5]}, max_steps=1)
    assert result.cost == pytest.approx(cost(BUMPS, result.params, X, Y[0]), abs=1e-10)
    assert_allclose(result.theta, np.linalg.lstsq(np.exp(-((X[:, None] - result.params["center"]) ** 2) / 2), Y[0])[0])


@pytest.mark.parametrize("options", [{}, {"optimizer": optax.adam(0.01)}])
def test_a_cut_off_fit_of_a_prior_reports_the_point_that_it_reached(options):
    model = Model(terms.polynomial(1, prior=Gaussian()))
    with pytest.warns(FitWarning, match="NOT_CONVERGED"):
        result = fit(model, BX, BY, max_steps=1, **options)
    design, ratio = np.vander(BX, 2, True), result.params["sigma"] / result.params["scale"]
    assert_allclose(result.theta, np.linalg.solve(design.T @ design + ratio**2 * np.eye(2), design.T @ BY))
    assert result.cost == pytest.approx(cost(model, result.params, BX, BY), abs=1e-10)


def test_a_start_far_from_the_data_stalls():
    y = np.exp(-((np.arange(10) - 4) ** 2) / 2)
    with pytest.warns(FitWarning, match="DEGENERATE"):
        result = fit(Model(Term(bump, center=Free(init=1000))), np.arange(10), y, max_steps=2**31 - 1)
    assert result.params["center"] == 1000


@pytest.mark.parametrize("init", [None, {"rate": [0.5, 1.5]}])
def test_a_pole_is_never_ok(init):
    model = Model(Term(lambda t, rate: jnp.exp(-rate * t), count=2, rate=Free(0.01, 5)))
    with pytest.warns(FitWarning):
        result = fit(model, np.arange(8), [5.1, 3, 1.9, 1.1, 0.7, 0.35, 0.3, 0.1], init=init)
    assert result.status in (Status.AT_BOUND, Status.DEGENERATE)


def test_components_that_merge_under_a_g_prior_are_degenerate():
    model = Model(Term(bump, count=2, center=Free(-10, 10), prior=GPrior(100)))
    with pytest.warns(FitWarning, match="DEGENERATE"):
        fit(model, X, 9 * X * np.exp(-(X**2)) + Y[0] - Y[1], init={"center": [-1, 1]})


def test_a_parameter_that_theta_absorbs_is_degenerate():
    model = Model(Term(lambda x, height: height * jnp.sin(x), height=Free(init=2)))
    with pytest.warns(FitWarning, match="DEGENERATE"):
        fit(model, X, Y[0], criterion="profile")


def test_a_positive_amplitude_is_a_parameter_of_a_fixed_term():
    peak = Term(
        lambda x, center, height: height * bump(x, center), prior=Fixed(1), center=Free(-10, 10), height=Free(0, 9)
    )
    result = fit(Model(peak), X, Y[0])
    expected = scipy.optimize.curve_fit(lambda x, h, c: curve(x, h, 0, c, 0), X, Y[0], [2, -4], ftol=1e-14)[0]
    assert_allclose([result.params["height"], result.params["center"]], expected, rtol=1e-5)


@pytest.mark.parametrize("optimizer", [optax.adam(1e-3), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_any_optax_optimiser(optimizer):
    result = fit(BUMPS, X, Y[:2], init=NEAR, optimizer=optimizer)
    assert_allclose(result.params["center"], fit(BUMPS, X, Y[:2], init=NEAR).params["center"], atol=1e-4)


def features(x, weights):
    return jnp.tanh(jnp.tanh(x[:, None] * weights["a"] + weights["b"]) @ weights["c"])


@pytest.mark.filterwarnings("ignore::jaxev.FitWarning")
@pytest.mark.parametrize("optimizer", [optax.adam(0.01), None], ids=["adam", "default"])
def test_thousands_of_weights(optimizer):
    rng = np.random.default_rng(0)
    weights = {"a": rng.normal(size=200), "b": rng.normal(size=200), "c": rng.normal(size=(200, 12)) / 30}
    model = Model(Term(features, weights=Free(init=weights), prior=Gaussian()))
    x = np.linspace(-2, 2, 60)
    result = fit(model, x, np.sin(4 * x) + 0.05 * rng.normal(size=60), optimizer=optimizer, max_steps=400)
    assert result.params["weights"]["c"].shape == (200, 12)
    assert np.std(result.predict(x).mean - np.sin(4 * x)) < 0.06
    assert result.cov.shape == (12, 12)


def test_names_counts_and_fixed_values():
    width = Free(1, 5)
    model = Model(
        terms.gaussian_peaks(name="weak", center=Free(-10, 0), fwhm=width),
        terms.gaussian_peaks(name="strong", center=6.0, fwhm=width),
        terms.decays(count=0, lifetime=Free(1, 2)),
    )
    result = fit(model, X, curve(X, 2, -5, -4, 6))
    assert result.ok
    assert result.params.keys() == {"weak.center", "weak.fwhm", "lifetime", "sigma"}
    assert result.params["lifetime"].shape == (0,)
    assert_allclose(result.theta, np.sqrt(2 * np.pi) * np.array([2, -5]))


def test_only_the_columns_of_a_table_that_are_read_must_be_finite():
    model, table = Model(Term(lambda x: x["t"])), {"t": np.array(BX, float), "unused": np.full(4, np.nan)}
    assert fit(model, table, BY).theta[0] == pytest.approx(22 / 14)
    with pytest.warns(FitWarning, match="INVALID_DATA"):
        fit(model, table | {"t": np.array([0, 1, np.nan, 3])}, BY)


def test_a_fit_survives_pickling():
    result = fit(BUMPS, X, Y, init=NEAR)
    assert_array_equal(pickle.loads(pickle.dumps(result)).predict(X).std, result.predict(X).std)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(BUMPS, X[1:], Y), r"returns shape \(199,\), but the last axis of y has 200"),
        (lambda: fit(BUMPS, X, Y.T), "data sets are rows of y"),
        (lambda: fit(BUMPS, X, Y, yerr=np.ones(3)), "yerr has shape"),
        (lambda: fit(BUMPS, X, Y, batched_x=True), "batch shape"),
        (lambda: fit(BUMPS, X[:4], Y[0, :4]), "too few points"),
        (lambda: fit(BUMPS, X, Y, init={"centre": 1}), "init names"),
        (lambda: fit(BUMPS, X, Y, init={"center": 1}), "one value for each component"),
        (lambda: fit(BUMPS, X, Y, init={"center": [1, 11]}), "outside the bounds"),
        (lambda: fit(BUMPS, X, Y, criterion="reml"), "criterion"),
        (lambda: fit(BUMPS, X, Y, optimizer=optax.adam), "optimizer"),
        (lambda: fit(BUMPS, X, Y, shared="width"), "shared names"),
        (lambda: Free(2, 1), "low < high"),
        (lambda: Free(-1, 1, log=True), "positive bounds"),
        (lambda: fit(Model(Term(lambda x, k: np.exp(k * x), k=Free(0, 1))), X, Y), "jax.numpy"),
        (lambda: fit(Model(Term(bump, center=Free(0))), X, Y), "'center' has neither finite bounds nor a start"),
        (lambda: fit(Model(Term(bump, center=Free(0, 1)), Term(bump, center=Free(0, 1))), X, Y), "used twice"),
        (lambda: fit(Model(Term(bump, on="t", center=1)), {"time": X}, Y), "on='t' is not in x"),
        (lambda: fit(Model(noise=Dense(jnp.minimum)), np.arange(10**6), np.zeros(10**6)), "64,000 GB"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        call()
