import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxev import (
    Free,
    IncomparableError,
    Model,
    Term,
    compare,
    cost,
    curve,
    fit,
    neg_log_area_over_sigma,
    profile,
    terms,
)
from jaxev._api.compare import model_weights
from jaxev._api.labellings import log_labellings
from jaxev.noise import Jitter, Poisson, White
from jaxev.priors import GPrior

X = np.linspace(-10, 10, 200)
NOISE = 0.7 * np.random.default_rng(0).normal(size=(8, 200))
BX, BY = np.arange(4), [1, 3, 2, 5]


def counting(unit=1.0):
    peaks = {"center": Free(-10 * unit, 10 * unit), "fwhm": 2.3548 * unit, "prior": GPrior()}
    return {k: Model(terms.constant(), terms.gaussian_peaks(count=k, **peaks)) for k in range(4)}


def signal(*heights):
    return sum(h * np.exp(-((X - c) ** 2) / 2) for h, c in zip(heights, [-5, 0, 5], strict=False))


@pytest.mark.slow
def test_counting_peaks_in_any_units():
    y = NOISE[:5] + np.array([0 * X, signal(3), signal(3, 3), signal(3, 3, 3), signal(700, 2.1)])
    weights = {k: 1 / math.factorial(k) for k in range(4)}
    result = compare(counting(), X, y, prior_weights=weights)
    assert list(result.best) == [0, 1, 2, 3, 2]
    scaled = compare(counting(1e-6), X * 1e-6, y * 1e9, prior_weights=list(weights.values()))
    assert_allclose(list(scaled.weights.values()), list(result.weights.values()), atol=0.02)
    assert "wins" in repr(result)


@pytest.mark.slow
def test_three_clear_peaks_are_not_taken_for_four():
    def peaks(count):
        found = terms.gaussian_peaks(count=count, center=Free(-10, 10), fwhm=Free(1, 5), prior=GPrior())
        return Model(terms.constant(), found)

    y = signal(3, 3, 3) + 0.7 * np.random.default_rng(1).normal(size=(32, 200))
    assert np.sum(compare({3: peaks(3), 4: peaks(4)}, X, y, tolerance=0.03).best == 3) >= 30


def test_the_default_prior_weights_count_the_labellings():
    def peak(low=0, **options):
        return terms.gaussian_peaks(center=Free(low, 9), fwhm=1.0, **options)

    linked = Free(0, 9)
    labellings = {
        Model(terms.constant(), peak(count=0)): 1,
        Model(peak(count=4)): 24,
        Model(peak(name="a"), peak(name="b"), peak(name="c")): 6,
        Model(peak(count=2, name="a"), peak(low=1, name="b")): 2,
        Model(peak(low=[0, 0, 3], count=3)): 2,
        Model(*(term(count=3, center=linked, fwhm=1.0) for term in (terms.gaussian_peaks, terms.lorentzian_peaks))): 6,
    }
    assert_allclose(np.exp(list(map(log_labellings, labellings))), list(labellings.values()))
    models = {k: Model(terms.constant(), peak(count=k, prior=GPrior())) for k in (0, 2)}
    default, equal = (compare(models, X[::10], NOISE[0, :20], prior_weights=given).weights for given in (None, "equal"))
    assert default[2] / default[0] == pytest.approx(equal[2] / equal[0] / 2)


def test_weights_do_not_overflow():
    assert_allclose(model_weights(np.array([-5000.0, -5001, -9000]), np.ones(3)), [0.7310586, 0.2689414, 0], atol=1e-7)


def test_averaging_within_one_family_by_the_area():
    t, lifetimes = np.linspace(0, 5, 12), [1.5, 2.0, 2.5]
    y = 3 * np.exp(-t / 2) + 0.3 * NOISE[0, :12]
    result = compare({value: Model(terms.decays(lifetime=value)) for value in lifetimes}, t, y, criterion="integrated")
    columns = np.exp(-t / np.array(lifetimes)[:, None])
    areas = np.exp([-neg_log_area_over_sigma(column, y) for column in columns])
    assert result.kind == "area"
    assert_allclose(list(result.weights.values()), areas / areas.sum())
    heights = columns @ y / np.sum(columns**2, axis=1)
    variances = np.sum((y - heights[:, None] * columns) ** 2, axis=1) / 9 / np.sum(columns**2, axis=1)
    mean = np.average(heights, weights=areas)
    prediction = result.predict([0.0])
    assert_allclose(
        [prediction.mean[0], prediction.std[0] ** 2],
        [mean, np.average(variances + (heights - mean) ** 2, weights=areas)],
    )


def test_a_flat_part_may_be_written_in_different_ways():
    result = compare({"whole": Model(terms.polynomial(1)), "parts": Model(terms.linear(), terms.constant())}, BX, BY)
    assert result.log_bayes_factor("whole", "parts") == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Model(terms.polynomial(1)), "'polynomial' of the model 'other'.*GPrior"),
        (Model(Term(lambda x: 2 + 0 * x, name="double")), "improper"),
        (Model(terms.constant(), terms.decays(lifetime=Free(init=1), prior=GPrior())), "'lifetime'.*bounds"),
        (Model(terms.constant(), noise=White(1)), "'sigma' of the model 'level'"),
        (Model(terms.constant(), noise=Jitter()), "'sigma'"),
        (Model(terms.constant(), noise=Poisson()), "probability"),
    ],
)
def test_meaningless_comparisons_are_refused(other, message):
    with pytest.raises(IncomparableError, match=message):
        compare({"level": Model(terms.constant()), "other": other}, BX, BY)


def test_the_area_would_pick_a_winner_by_the_units_of_x():
    level = fit(Model(terms.constant()), BX, BY).cost
    assert [fit(Model(terms.polynomial(1)), np.multiply(BX, unit), BY).cost < level for unit in (1, 1000)] == [
        True,
        False,
    ]


def test_curves_tune_the_rest():
    def peak(center):
        return Model(terms.gaussian_peaks(center=center, fwhm=Free(1, 6, init=2)))

    y, model = signal(3) + NOISE[0], peak(Free(-10, 10, init=-5))
    found = profile(model, X, y, "center")
    for end in found.interval():
        assert fit(peak(end), X, y, criterion="profile").cost - found.best.cost == pytest.approx(3.841459 / 2, abs=1e-3)
    assert found.fits.ok.all()
    assert found.likelihood.max() == pytest.approx(1)
    surface = curve(model, X, y, {"fwhm": [2, 3], "center": [-5, -4.5, -4]})
    assert surface.cost[1, 2] == pytest.approx(cost(model, {"fwhm": 3, "center": -4}, X, y))
