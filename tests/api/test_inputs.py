"""Data as people hold it gives the least-squares line of the clean arrays, or a message that names the cause."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from jaxev import Free, Model, Term, fit, terms

LINE = Model(terms.polynomial(1))
X = np.array([3.0, 0, 1, 1, 7, 5, 6, 2])
Y = np.random.default_rng(0).integers(1, 200, (6, 8)).astype(float)
ERR = np.random.default_rng(1).uniform(0.5, 2, Y.shape)
GAP = np.arange(8) == 4
DATES = pd.date_range("2020-01-01", periods=8)


def lines(y, yerr=1.0, x=X):
    """NumPy's weighted line through each data set."""
    y, yerr, x = np.broadcast_arrays(y, yerr, x)
    found = np.empty((*y.shape[:-1], 2))
    for i in np.ndindex(y.shape[:-1]):
        kept = ~np.isnan(y[i])
        found[i] = np.polynomial.polynomial.polyfit(x[i][kept], y[i][kept], 1, w=1 / yerr[i][kept])
    return found


def cube(values):
    coords = {"row": [10, 20], "col": ["a", "b", "c"], "time": X}
    return xr.DataArray(values.reshape(2, 3, 8), coords, list(coords))


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(np.int16),
        lambda a: a.astype(np.float32),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(">i2"),
        lambda a: a.astype(object),
        lambda a: a[:, None],
        lambda a: a[:, None].tolist(),
        pd.Series,
        lambda a: pd.Series(a, dtype="Int64"),
        xr.DataArray,
    ],
)
def test_one_data_set(convert):
    result = fit(LINE, convert(X), convert(Y[0]))
    assert result.shape == ()
    assert_allclose(result.theta, lines(Y[0]), rtol=1e-12)


@pytest.mark.parametrize(
    "y",
    [
        np.ma.masked_array(Y[0].astype(np.uint16), GAP),
        [None if gap else value for value, gap in zip(Y[0], GAP, strict=True)],
        pd.Series(Y[0], dtype="Int64").mask(GAP),
        pd.Series(Y[0], dtype="Float32").mask(GAP),
        [np.ma.masked_array(Y[0], GAP)] * 2,
        pd.DataFrame({"a": pd.Series(Y[0], dtype="UInt8").mask(GAP), "b": np.where(GAP, np.nan, Y[0])}),
    ],
)
def test_missing_points(y):
    result = fit(LINE, X, y)
    assert np.all(result.n == 7)
    assert_allclose(np.atleast_2d(result.theta)[0], lines(np.where(GAP, np.nan, Y[0])))


def test_column_vectors_with_error_bars():
    assert_allclose(fit(LINE, X, Y[0][:, None], yerr=ERR[0][:, None]).theta, lines(Y[0], ERR[0]))


@pytest.mark.parametrize("yerr", [pd.DataFrame(ERR.T, DATES), pd.DataFrame(ERR.T, DATES, list("abcdef")), ERR.T])
def test_the_columns_of_a_frame_are_data_sets(yerr):
    y = pd.DataFrame(Y.T, DATES, list("abcdef"))
    assert_allclose(fit(LINE, pd.Series(X, DATES), y, yerr=yerr).theta, lines(Y, ERR))


@pytest.mark.parametrize("order", [("time", "row", "col"), ("row", "time", "col"), ("row", "col", "time")])
def test_the_points_of_a_data_array_lie_along_the_dimension_of_x(order):
    y, yerr = cube(Y).transpose(*order), cube(ERR).transpose("col", "time", "row")
    assert_allclose(fit(LINE, y.time, y, yerr=yerr).theta, lines(Y, ERR).reshape(2, 3, 2))


def test_error_bars_broadcast_by_name():
    y, yerr = cube(Y), cube(ERR).isel(row=0, time=0, drop=True)
    result, plain = fit(LINE, y.time, y, yerr=yerr), fit(LINE, X, y.values)
    assert_allclose(result.params["sigma"], plain.params["sigma"] / yerr.values)


def test_each_data_set_has_its_own_labelled_x():
    x = X + ERR
    assert_allclose(fit(LINE, pd.DataFrame(x.T), pd.DataFrame(Y.T), batched_x=True).theta, lines(Y, x=x))
    result = fit(LINE, cube(x).transpose("col", "row", "time"), cube(Y), batched_x=True)
    assert_allclose(result.theta, lines(Y, x=x).reshape(2, 3, 2))


def test_labelled_starts_follow_their_dimensions():
    model = Model(Term(lambda x, shift: x - shift, shift=Free(init=0.0)))
    starts = cube(ERR).isel(time=0, drop=True)
    with pytest.warns(UserWarning, match="NOT_CONVERGED"):
        result = fit(model, X, cube(Y), init={"shift": starts.T}, max_steps=0)
    assert_allclose(result.params["shift"], starts)


def test_columns_that_are_not_numbers_are_refused_only_when_read():
    table = pd.DataFrame({"t": X, "day": DATES, "site": list("abcdefgh")})
    assert_allclose(fit(Model(Term(lambda x: x["t"])), table, Y[0]).theta, [X @ Y[0] / (X @ X)])
    for column, cause in [("day", "dates"), ("site", "text")]:
        with pytest.raises(TypeError, match=rf"x\['{column}'\] holds {cause}"):
            fit(Model(Term(lambda x, column: x[column], column=column)), table, Y[0])


@pytest.mark.parametrize(
    ("x", "y", "yerr", "message"),
    [
        (DATES, Y[0], None, "x holds dates"),
        (pd.Series(DATES.tz_localize("UTC")), Y[0], None, "x holds dates"),
        (list(DATES.date), Y[0], None, "x holds dates"),
        (DATES - DATES[0], Y[0], None, "x holds durations"),
        (X, Y[0] * 1j, None, "y holds complex"),
        (X, Y[0].astype(str), None, "y holds text"),
        (X, pd.DataFrame({"a": Y[0], "b": "text"}), None, "y holds text"),
        (X, [[1, 2], [3]], None, "different lengths"),
        (X, Y.T, None, r"transposed.*y\.T"),
        (X, Y.T.reshape(8, 2, 3), None, r"moveaxis\(y, 0, -1\)"),
        (pd.Series(X), pd.Series(Y[0])[::-1], None, "indexes of x and y are misaligned"),
        ({"t": pd.Series(X)}, pd.Series(Y[0])[::-1], None, r"indexes of x\['t'\] and y"),
        (X, pd.Series(Y[0]), pd.Series(ERR[0])[::-1], "indexes of yerr and y"),
        (X, pd.DataFrame(Y.T), pd.DataFrame(ERR.T).iloc[:, ::-1], "data sets of yerr and y are misaligned"),
        (cube(Y).time[::-1], cube(Y), None, "coordinates of x and y"),
        (X, cube(Y), cube(ERR)[::-1], "coordinates of yerr and y"),
        (X, cube(Y), cube(ERR).rename(row="line"), "not all among y's"),
        (X, cube(Y).to_dataset(name="flux"), None, "y is a Dataset"),
    ],
)
def test_ambiguous_input_is_refused(x, y, yerr, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(LINE, x, y, yerr=yerr)


def test_a_transposed_batch_is_refused_by_a_model_that_ignores_x():
    with pytest.raises(ValueError, match="transposed"):
        fit(Model(terms.constant()), X, Y.T)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "f8"])
def test_memory_maps(tmp_path, dtype):
    Y.astype(dtype).tofile(tmp_path / "y")
    y = np.memmap(tmp_path / "y", dtype, "r", shape=(2, 3, 8))
    assert_allclose(fit(LINE, X, y).theta, lines(Y).reshape(2, 3, 2))


def test_hdf5(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["y"], file["yerr"] = X, Y.astype(np.uint16).reshape(3, 2, 8), ERR.reshape(3, 2, 8)
        result = fit(LINE, file["x"], file["y"], yerr=file["yerr"])
    assert_allclose(result[::-1, 1].theta, lines(Y, ERR)[[5, 3, 1]])


def test_error_bars_in_another_unit_are_refused():
    y, yerr = (xr.DataArray([1.0, 3, 2, 5], attrs={"units": unit}) for unit in ("mag", "mmag"))
    with pytest.raises(ValueError, match="y is in mag, but yerr is in mmag"):
        fit(Model(terms.polynomial(1)), [0, 1, 2, 3], y, yerr=yerr)


def test_pandas_beside_xarray_must_be_in_the_same_order():
    x, y = pd.Series([0, 1, 2, 3], list("abcd")), xr.DataArray([1, 3, 2, 5], {"run": list("abcd")})
    assert fit(Model(terms.polynomial(1)), x, y).theta == pytest.approx([1.1, 1.1])
    with pytest.raises(ValueError, match="different orders"):
        fit(Model(terms.polynomial(1)), x[::-1], y)
