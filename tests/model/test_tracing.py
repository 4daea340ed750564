"""What runs is what the user's functions do at the time of the call."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxev import Free, Model, Term, cost, fit, integrate, neg_log_area, neg_log_evidence, terms
from jaxev.kernels.marginal import BlockPrior
from jaxev.noise import Dense, Poisson, Varying, White
from jaxev.priors import Covariance, Gaussian, Prior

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


def test_a_helper_a_class_attribute_an_integer_and_a_jitted_function(monkeypatch):
    class Settings:
        gain = 1.0

    options, weights = {"power": 1}, np.ones(4)
    model = Model(Term(lambda x: Settings.gain * power(x) ** options["power"] * jax.jit(lambda x: weights + 0 * x)(x)))

    def check(column):
        assert fit(model, X, Y).theta[0] == pytest.approx(column @ Y / (column @ column))

    check(X)
    monkeypatch.setitem(globals(), "power", lambda x: x + 1)
    check(X + 1)
    Settings.gain = 2.0
    check(2 * (X + 1))
    options["power"] = 2
    check(2 * (X + 1) ** 2)
    weights[0] = 5
    check(2 * (X + 1) ** 2 * weights)


def multiply(x, _=None):
    return x * POWER, None


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda x: jax.lax.scan(multiply, x, length=1)[0],
        lambda x: jax.lax.cond(x[0] > 0, multiply, multiply, x)[0],
        lambda x: jax.checkpoint(multiply)(x)[0],
        lambda x: jax.jit(multiply)(x)[0],
        lambda x: jnp.piecewise(x, [x > 0], [times_power, times_power]),
    ],
)
def test_a_helper_whose_trace_jax_remembers(wrapped, monkeypatch):
    for value in (1.0, 2.0):
        monkeypatch.setitem(globals(), "POWER", value)
        assert cost(Model(Term(wrapped)), {}, X, Y) == pytest.approx(neg_log_area(X * value, Y))


def times_power(x):
    return x * POWER


def test_a_long_pointwise_function_may_hold_a_value_for_each_row():
    x, weights = np.linspace(1, 2, 9000), np.linspace(2, 5, 9000)
    for term in (Term(lambda x, w: x * w, w=weights, pointwise=True), Term(lambda x: x * (3 * x - 1), pointwise=True)):
        assert cost(Model(term), {}, x, np.sin(x)) == pytest.approx(neg_log_area(x * weights, np.sin(x)))


def test_kernels_priors_and_the_methods_of_a_subclass():
    settings = SimpleNamespace(variance=1.0)

    class Own(Prior):
        def __init__(self):
            self.set_params()

        def block(self, values, dtype):
            return BlockPrior.gaussian(jnp.zeros(1), jnp.full(1, settings.variance))

    models = [
        Model(terms.constant(prior=Own()), noise=White(2)),
        Model(terms.constant(prior=Covariance(lambda: settings.variance * jnp.eye(1))), noise=White(2)),
        Model(noise=Dense(lambda a, b: settings.variance, sigma=2)),
    ]
    for settings.variance in (1.0, 9.0):
        expected = neg_log_evidence(np.ones(4), Y, 2, settings.variance)
        assert [cost(model, {}, X, Y) for model in models] == pytest.approx([expected] * 3)
    result, settings.variance = fit(models[0], X, Y), 4.0
    with pytest.raises(RuntimeError, match=r"the class Own.*has changed"):
        result.predict(X)


def test_a_prior_density():
    shift = np.zeros(1)
    mean = Free(prior=lambda value: jax.scipy.stats.norm.logpdf(value, shift[0]))
    for shift[0] in (0, 3):
        found = integrate(lambda mean: jax.scipy.stats.norm.logpdf(mean), mean=mean).log_value
        assert found == pytest.approx(-(shift[0] ** 2) / 4 - np.log(4 * np.pi) / 2, abs=0.05)


def test_a_fresh_function_and_a_changed_array_compile_nothing(caplog):
    def model(gains):
        return Model(Term(lambda x: x * gains))

    fit(model(np.ones(4)), X, Y)
    with jax.log_compiles():
        assert fit(model(X), X, Y).theta[0] == pytest.approx(X**2 @ Y / np.sum(X**4))
    assert not caplog.records


def test_a_value_that_the_caller_is_tracing_may_be_closed_over(x64):
    slope = jax.grad(lambda power: cost(Model(Term(lambda x: x**power)), {}, X, Y))(1.5)
    assert slope == pytest.approx(jax.grad(lambda power: neg_log_area(X**power, Y))(1.5))


def test_a_jitted_function_does_not_read_the_whole_table():
    table = {"t": X, "unused": np.full(4, np.nan)}
    assert cost(Model(Term(jax.jit(lambda x: x["t"]))), {}, table, Y) == pytest.approx(neg_log_area(X, Y))


def test_the_parts_of_a_model_are_frozen():
    term = Term(lambda x, p, w: w * x**p, p=1.0, w=np.ones(4), prior=Gaussian(Free(1, 2)))
    model = Model(term)
    for part, name in [(term, "count"), (model, "terms"), (model.noise, "on"), (term.prior.params["scale"], "low")]:
        with pytest.raises(AttributeError, match="frozen"):
            setattr(part, name, 2)
    with pytest.raises(TypeError):
        term.params["p"] = 2.0
    with pytest.raises(ValueError, match="read-only"):
        term.params["w"][0] = 2.0


def test_a_subclass_of_poisson_keeps_its_class_and_its_link():
    class Own(Poisson):
        pass

    assert type(Own("identity")) is Own
    assert fit(Model(terms.constant(), noise=Own("identity")), X, Y).theta[0] == pytest.approx(Y.mean(), rel=1e-6)
