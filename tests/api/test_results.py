"""Results as tables, labelled arrays, HTML and pickles."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import linregress

from jaxev import Free, Model, Term, compare, curve, evidence, fit, priors, sample, study, terms
from jaxev._storage import data

LINE = Model(terms.polynomial(1))
X = np.arange(8.0)
Y = 1 + 2 * X + np.random.default_rng(0).normal(size=(6, 8))
KNOWN = [linregress(X, y) for y in Y]
SLOPES = np.array([line.slope for line in KNOWN])
FRAME = pd.DataFrame(Y.T, columns=pd.Index(list("abcdef"), name="star"))
CUBE = xr.DataArray(Y.reshape(2, 3, 8), {"row": [10, 20], "col": ["a", "b", "c"], "time": X}, ["row", "col", "time"])
MODELS = {
    "<b>": Model(terms.constant()),
    ("trend", 1): Model(terms.constant(), terms.linear(prior=priors.GPrior())),
}


@pytest.fixture(scope="module")
def shifted():
    """A line through (n, 0), whose parameter has the name of one of the results' own columns."""
    return fit(Model(Term(lambda x, n: x - n, n=Free(init=0.0))), X, FRAME, criterion="profile")


def test_one_fit_has_a_row_for_each_parameter():
    table = fit(LINE, X, Y[0]).to_pandas()
    assert list(table.index) == ["sigma", "theta[0]", "theta[1]"]
    assert_allclose(table.loc["theta[1]", ["value", "stderr"]], [KNOWN[0].slope, KNOWN[0].stderr])


def test_a_batch_has_the_labels_of_a_frame():
    result = fit(LINE, X, FRAME)
    table = result.to_pandas()
    pd.testing.assert_index_equal(table.index, FRAME.columns)
    assert_allclose(table["theta[1]"], SLOPES)
    assert_allclose(table["theta[1]_stderr"], [line.stderr for line in KNOWN])
    assert set(table.status) == {"OK"}
    assert_allclose(result.to_xarray().theta.sel(star="c")[1], SLOPES[2])
    assert_allclose(result["c"].theta[1], SLOPES[2])
    assert list(result[[4, 1]].to_pandas().index) == ["e", "b"]
    with pytest.raises(KeyError, match="params"):
        result["sigma"]


def test_a_batch_has_the_coordinates_of_a_data_array():
    result = fit(LINE, CUBE.time, CUBE.transpose("time", ...))
    assert result.to_xarray().sigma.dims == ("row", "col")
    assert_allclose(result.to_xarray().theta.sel(row=20, col="b")[1], SLOPES[4])
    assert_allclose(result.to_pandas().loc[(20, "b"), "theta[1]"], SLOPES[4])
    assert_allclose(result[1, ::-1].to_xarray().theta.sel(col="a")[1], SLOPES[3])
    assert result[1, 2].to_xarray().col == "c"
    steepest = result[result.theta[..., 1] >= SLOPES.max() - 1e-9].to_xarray()
    assert steepest.col.item() == "abcabc"[SLOPES.argmax()]


def test_an_unlabelled_batch_is_numbered():
    result = fit(LINE, X, CUBE.values)
    assert_allclose(result.to_pandas().loc[(1, 1), "theta[1]"], SLOPES[4])
    assert result.to_xarray().cost.dims == ("dataset_0", "dataset_1")


def test_a_parameter_keeps_its_name_in_a_clash(shifted):
    for exported in (shifted.to_pandas(), shifted.to_xarray()):
        assert_allclose(exported["n"], [-line.intercept / line.slope for line in KNOWN], atol=1e-6)
        assert_array_equal(exported["n_"], 8)


def test_a_fit_with_a_lambda_survives_pickling(shifted):
    copy = pickle.loads(pickle.dumps(shifted))
    pd.testing.assert_frame_equal(copy.to_pandas(), shifted.to_pandas())
    assert_allclose(copy.predict([9.0]).mean[:, 0], [line.intercept + 9 * line.slope for line in KNOWN], rtol=1e-6)


def test_a_fit_of_a_file_survives_pickling(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        result = fit(LINE, X, file.create_dataset("y", data=Y))
        assert_array_equal(pickle.loads(pickle.dumps(result[3:]))[1]._data.batched.y[0], Y[4])
        with monkeypatch.context() as patch:
            patch.setattr(data, "_MOST_STORED_BYTES", 8)
            too_large = pickle.dumps(result)
    for copy in map(pickle.loads, (too_large, pickle.dumps(result))):
        assert_allclose(copy[2].theta[1], SLOPES[2])
        with pytest.raises(ValueError, match="left out when the result was stored"):
            copy[2].plot()


def test_study():
    result = pickle.loads(pickle.dumps(study(LINE, X, {"theta": [1, 2], "sigma": 0.5}, trials=range(5, 45))))
    table, labelled = result.to_pandas(), result.to_xarray()
    assert_allclose(table.loc["theta[1]", ["truth", "bound"]], [2, 0.25 / np.sum((X - X.mean()) ** 2)])
    assert_allclose(labelled.theta_bias, labelled.theta.mean("trial") - [1, 2])
    assert labelled.trial[0] == 5
    assert "<th>theta[1]</th>" in result._repr_html_()


def test_curve():
    result = pickle.loads(pickle.dumps(curve(LINE, X, Y[0][:, None], {"sigma": [0.5, 1, 2]})))
    rss = np.sum((Y[0] - KNOWN[0].intercept - KNOWN[0].slope * X) ** 2)
    rise = 6 * np.log(2) + rss / 2 * (1 / 4 - 1)
    assert_allclose(result.to_pandas().cost.diff()[2.0], rise)
    assert_allclose(result.to_xarray().cost.diff("sigma").sel(sigma=2), rise)
    assert "3 values of sigma" in result._repr_html_()


@pytest.mark.parametrize("y", [Y[0], FRAME])
def test_comparison(y):
    result = pickle.loads(pickle.dumps(compare(MODELS, X, y)))
    weights = result.to_xarray().weight
    assert_allclose(weights.sum("model"), 1)
    assert np.all(weights.sel(model="<b>") < 0.01)
    assert_allclose(result.to_pandas()["weight"], weights)
    assert "&lt;b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert "<b>" in repr(result)


def test_evidence():
    result = pickle.loads(pickle.dumps(evidence(MODELS["<b>"], X, FRAME)))
    # Under flat priors on a level and on log σ, the integral goes as the spread to the power 1 − N.
    expected = -7 * np.log(FRAME.std() / FRAME.a.std())
    pd.testing.assert_series_equal(result.to_pandas().log_value - result.log_value[0], expected, check_names=False)
    assert result.to_xarray().log_value.dims == ("star",)
    assert "6 OK" in repr(result)


def test_samples():
    result = pickle.loads(pickle.dumps(sample(LINE, X, FRAME, draws=400)))
    assert_allclose(result.to_pandas()["theta[1]"].groupby("star").mean(), SLOPES, atol=0.04)
    assert_allclose(result.to_xarray().theta.mean("draw")[:, 1], SLOPES, atol=0.04)
    assert result.to_arviz().posterior.sigma.dims == ("chain", "draw", "star")
    assert "400 draws" in result._repr_html_()
