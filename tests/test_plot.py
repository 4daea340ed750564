"""What the pictures hold, read back from their artists."""

import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import linregress

from jaxev import FitWarning, Free, Model, Term, compare, curve, fit, priors, study, terms

LINE = Model(terms.polynomial(1))
X = np.array([3.0, 0, 1, 4, 7, 5, 6, 2])
Y = 1 + 2 * X + np.random.default_rng(0).normal(size=(2, 3, 8))
KNOWN = linregress(X, Y[0, 0])


@pytest.fixture(autouse=True)
def _no_trace():
    mpl.use("Agg")
    before = dict(mpl.rcParams)
    yield
    pyplot.close("all")
    assert dict(mpl.rcParams) == before


def drawn(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_data()


def test_a_fit_with_its_band_components_and_residuals():
    model = Model(terms.constant(), terms.linear(on="t", name="trend"))
    ax = Figure().subplots()
    assert fit(model, pd.DataFrame({"t": X, "site": "a"}), Y[0, 0]).plot(ax=ax) is ax
    along, mean = drawn(ax, "fit")
    assert len(along) > 100
    assert np.all(np.diff(along) >= 0)
    assert_allclose(mean, KNOWN.intercept + KNOWN.slope * along)
    assert_allclose(drawn(ax, "trend")[1], KNOWN.slope * along)
    band = ax.collections[-1].get_paths()[0].vertices
    assert_allclose(np.ptp(band[band[:, 0] == 0, 1]), 2 * 1.959964 * KNOWN.intercept_stderr, rtol=1e-6)
    below = ax.figure.axes[1]
    assert_allclose(below.lines[0].get_ydata(), Y[0, 0] - KNOWN.intercept - KNOWN.slope * X)
    assert below.get_xlabel() == "t"
    assert not pyplot.get_fignums()


def test_a_function_that_is_not_pointwise_is_drawn_only_at_the_data():
    result = fit(Model(Term(lambda x: x.cumsum())), X, 3 * X.cumsum())
    assert_allclose(drawn(result.plot(residuals=False), "fit")[1], 3 * X.cumsum()[np.argsort(X)])


def test_a_periodic_signal_is_never_drawn_aliased():
    t = np.sort(np.random.default_rng(0).uniform(0, 2000, 200))
    model = Model(terms.constant(), terms.sinusoids(frequency=Free(init=1.7609)))
    y = 15 + 0.1 * np.cos(2 * np.pi * 1.7609 * t)
    result = fit(model, t, y)
    assert "fit" not in [line.get_label() for line in result.plot().lines]

    folded = result.plot(fold=1 / 1.7609)
    for label in ("fit", "sinusoids"):
        phase, mean = drawn(folded, label)
        assert_allclose(mean, 15 + 0.1 * np.cos(2 * np.pi * phase))
    grid = np.linspace(0, 2, 100)
    assert_allclose(drawn(result.plot(grid=grid), "fit")[1], 15 + 0.1 * np.cos(2 * np.pi * 1.7609 * grid))


def test_one_fit_of_a_batch():
    result = fit(LINE, X, Y)
    assert_allclose(drawn(result[0, 0].plot(grid=[0, 10]), "fit")[1], KNOWN.intercept + KNOWN.slope * np.array([0, 10]))
    with pytest.raises(ValueError, match="index it"):
        result.plot()


def test_a_map_leaves_failed_fits_blank():
    cube = xr.DataArray(Y.copy(), {"lat": [5, 6], "lon": [10, 20, 30]}, ["lat", "lon", "time"])
    cube[1, 2] = np.nan
    with pytest.warns(FitWarning):
        result = fit(LINE, X, cube)
    ax = result.plot_map("theta[1]")
    values = ax.collections[0].get_array()
    assert_allclose(values[0, 0], KNOWN.slope)
    assert values.mask.tolist() == [[False] * 3, [False, False, True]]
    assert (ax.get_xlabel(), ax.get_xlim()) == ("lon", (5, 35))
    with pytest.raises(ValueError, match=r"choose among.*theta\[0\]"):
        result.plot_map("theta")


def test_a_cost_curve():
    along, excess = curve(LINE, X, Y[0, 0], {"sigma": [2, 0.5, 1]}).plot().lines[0].get_data()
    ratio = np.sum((Y[0, 0] - KNOWN.intercept - KNOWN.slope * X) ** 2) / 6 / np.array([0.5, 1, 2]) ** 2
    assert_allclose([along, excess], [[0.5, 1, 2], 3 * (ratio - 1 - np.log(ratio))])


def test_a_study_against_the_bound():
    result = study(LINE, X, {"theta": [1, 2], "sigma": 0.5}, trials=50)
    assert [ax.get_xlabel() for ax in result.plot("theta")] == ["theta[0]", "theta[1]"]
    deviation = 0.5 / np.sqrt(np.sum((X - X.mean()) ** 2))
    density = drawn(result.plot("theta[1]"), "Cramér–Rao")[1]
    assert_allclose(density.max(), 1 / (deviation * np.sqrt(2 * np.pi)), rtol=1e-3)


def test_model_weights():
    level = Model(terms.constant(prior=priors.Gaussian(1)))
    ax = compare({"a": level, "b": level}, X, Y[0, 0], prior_weights=[1, 3]).plot()
    assert_allclose([bar.get_width() for bar in ax.patches], [0.25, 0.75])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b"]


def test_optional_packages_load_lazily_and_name_their_extra():
    script = """
import sys, jaxev, pytest
assert not {"matplotlib", "pandas", "xarray", "sklearn"} & sys.modules.keys()
sys.modules.update(matplotlib=None, sklearn=None)
for extra in ["plot", "sklearn"]:
    with pytest.raises(ImportError, match=f'extra "{extra}"'):
        __import__(f"jaxev.{extra}")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
