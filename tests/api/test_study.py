import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxev import FitWarning, Free, Model, Status, Term, simulate, study, terms
from jaxev.noise import AR1, Dense, Jitter

X = np.linspace(-10, 10, 200)
BUMPS = Model(Term(lambda x, center: jnp.exp(-((x - center) ** 2) / 2), count=2, center=Free(-10, 10)))
TRUTH = {"center": [6, -4], "theta": [-5, 2], "sigma": 0.5**0.5}


def test_intervals_cover_and_the_bound_is_met():
    result = study(BUMPS, X, TRUTH, trials=20_000)
    assert result.failed == 0
    assert_array_equal(result.truth["center"], [-4, 6])
    assert_allclose([result.bound["theta"].mean(), result.bound["center"].mean()], [0.0284, 0.0082], rtol=0.01)
    assert result.bound["sigma"] == pytest.approx(0.5 / 400)
    for name in TRUTH:
        assert np.all(np.abs(result.coverage[name] - 0.95) < 0.01), name
        assert_allclose(result.mse[name], result.bound[name], rtol=0.07)
    squares = (result.estimates["center"] - [-4, 6]) ** 2
    assert_allclose(
        [result.mse["center"], result.mse_error["center"]], [squares.mean(0), squares.std(0, ddof=1) / 20_000**0.5]
    )


def test_a_trial_depends_on_the_seed_and_its_number_only():
    many = simulate(BUMPS, X, TRUTH, trials=700, seed=3)
    assert_array_equal(simulate(BUMPS, X, TRUTH, trials=1, seed=3), many[:1])
    assert_array_equal(simulate(BUMPS, X, TRUTH, trials=range(301, 650), seed=3), many[301:650])
    assert not np.any(simulate(BUMPS, X, TRUTH, trials=700, seed=4) == many)


def test_parts_merge_into_exactly_the_whole():
    whole = study(BUMPS, X, TRUTH, trials=300)
    parts = [study(BUMPS, X, TRUTH, trials=part) for part in (range(100, 300), range(99), range(99, 100))]
    assert_array_equal(parts[0].merge(*parts[1:]).estimates["theta"], whole.estimates["theta"])
    summary = study(BUMPS, X, TRUTH, trials=100, keep=False).merge(parts[0])
    assert summary.estimates is None
    assert_array_equal(summary.mse_error["center"], whole.mse_error["center"])
    assert repr(summary) == repr(whole)
    with pytest.raises(ValueError, match="join up"):
        whole.merge(parts[0])


def test_failed_trials_are_counted_and_shown():
    with pytest.warns(FitWarning) as caught:
        result = study(BUMPS, X, TRUTH, trials=50, max_steps=0)
    assert len(caught) == 1
    assert result.failed == np.sum(result.status == Status.NOT_CONVERGED) == 50
    assert "50 NOT_CONVERGED" in repr(result)
    assert np.isfinite(result.mse["theta"]).all()


def test_another_model_is_compared_on_the_names_in_common():
    result = study(Model(terms.polynomial(1)), X, {"theta": [1, 0.1], "sigma": 1}, fit_model=Model(terms.constant()))
    assert result.bias.keys() == {"sigma"}
    assert result.bias["sigma"] == pytest.approx(np.sqrt(1 + np.var(0.1 * X)) - 1, abs=0.01)


@pytest.mark.parametrize(
    ("noise", "truth"),
    [
        (AR1(), {"rho": 0.6, "sigma": 2}),
        (Jitter(), {"jitter": 1.5}),
        (
            Dense(lambda a, b, height: height**2 * jnp.exp(-3 * (a - b) ** 2), height=Free(init=1, log=True)),
            {"height": 2, "sigma": 0.5},
        ),
    ],
    ids=["ar1", "jitter", "dense"],
)
def test_error_bars_of_the_noise(noise, truth):
    rows, trials = (100, 300) if isinstance(noise, Dense) else (200, 2000)
    model = Model(terms.constant(), noise=noise)
    result = study(model, np.linspace(0, 20, rows), truth | {"theta": [1]}, trials=trials, yerr=np.linspace(1, 2, rows))
    for name in truth:
        assert abs(result.coverage[name] - 0.95) < 0.01 + 3 * result.coverage_error[name]
        assert result.mse[name] == pytest.approx(result.bound[name], rel=0.25)


def test_a_wrong_truth_is_named():
    with pytest.raises(ValueError, match="truth lacks the free parameter 'sigma'"):
        simulate(BUMPS, X, {"center": [0, 1], "theta": [1, 1]}, trials=1)
    with pytest.raises(ValueError, match="3 values, but the model has 2 columns"):
        simulate(BUMPS, X, TRUTH | {"theta": [1, 2, 3]}, trials=1)
