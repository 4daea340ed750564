"""An array on disk is read in few, large slices, and gives the fits of the array in memory."""

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from jaxev import Model, fit, terms
from jaxev._io import pages
from jaxev._io.stored import StoredRows

LINE = Model(terms.polynomial(1))
X = np.array([3.0, 0, 1, 1, 7, 5, 6, 2])
Y = np.random.default_rng(0).integers(1, 200, (20, 150, 8)).astype(np.float32)
THETA = np.polynomial.polynomial.polyfit(X, Y.reshape(-1, 8).T.astype(float), 1).T.reshape(20, 150, 2)


class Store:
    """Counts its slices, and how often each value is read."""

    def __init__(self, values, chunks=None):
        self.values, self.shape, self.dtype, self.chunks = values, values.shape, values.dtype, chunks
        self.slices, self.reads = [], np.zeros(values.shape, int)

    def __getitem__(self, index):
        self.slices.append(index)
        self.reads[index] += 1
        return self.values[index]


@pytest.fixture
def small_pages(monkeypatch):
    for name, size in {"_PAGE_BYTES": 8_000, "_MOST_PAGE_BYTES": 20_000, "_HELD_BYTES": 0}.items():
        monkeypatch.setattr(pages, name, size)


@pytest.mark.parametrize("gap", [False, True])
def test_a_fit_reads_a_batch_of_moderate_size_in_one_slice(gap):
    y, yerr = Store(np.where(gap & (X == 7), np.nan, Y)), Store(np.ones_like(Y))
    result = fit(LINE, X, y, yerr=yerr)
    assert len(y.slices) == len(yerr.slices) == 1
    assert_allclose(result.theta, fit(LINE, X, y.values, yerr=yerr.values).theta, atol=1e-9)


def test_a_result_holds_no_values_and_reads_only_those_it_needs():
    y = Store(Y.reshape(-1, 8))
    rows = fit(LINE, X, y)[5]._data.batched.y
    y.reads[:] = 0
    assert_array_equal(rows[0], Y[0, 5])
    assert y.reads.sum() == 8


@pytest.mark.usefixtures("small_pages")
@pytest.mark.parametrize(
    ("shape", "chunks", "slices"),
    [
        ((3000, 8), None, 12),
        ((3000, 8), (600, 8), 5),
        ((3000, 8), ((600,) * 5, (8,)), 5),
        ((3000, 8), (3000, 1), 5),
        ((20, 150, 8), (4, 10, 8), 5),
        ((2, 1500, 8), None, 12),
        ((3, 8000), None, 3),
    ],
)
def test_a_pass_over_a_large_batch_reads_each_value_once(shape, chunks, slices):
    y = Store(Y.reshape(shape), chunks)
    rows = StoredRows.of(y, "y")
    values = np.concatenate([rows[start : start + 64] for start in range(0, rows.shape[0], 64)])
    assert_array_equal(values, Y.reshape(-1, shape[-1]))
    assert (y.reads == 1).all()
    assert len(y.slices) == slices


@pytest.mark.usefixtures("small_pages")
@pytest.mark.parametrize("shape", [(3000, 8), (20, 150, 8), (2, 1500, 8), (2, 2, 75, 10, 8), (0, 8), (3, 0, 8)])
def test_any_choice_of_data_sets_is_read_right(shape):
    values = np.ma.masked_greater(Y.ravel()[: np.prod(shape)].reshape(shape), 190)
    expected, rows = values.filled(np.nan).reshape(-1, 8), StoredRows.of(Store(values), "y")
    chosen = np.random.default_rng(1).permutation(np.arange(len(expected)).repeat(2))[:500]
    for view in (rows, rows.kept()):
        assert_array_equal(view[chosen][:], expected[chosen])


def in_hdf5(folder):
    with h5py.File(folder / "y.h5", "w") as file:
        file.create_dataset("y", data=Y, chunks=(3, 50, 4), compression="gzip")
    return h5py.File(folder / "y.h5")["y"]


def in_zarr(folder):
    array = pytest.importorskip("zarr").open(folder / "y", mode="w", shape=Y.shape, chunks=(3, 50, 4), dtype=Y.dtype)
    array[:] = Y
    return array


def in_dask(_):
    return pytest.importorskip("dask.array").from_array(Y, chunks=(3, 50, 4))


def in_xarray(_):
    return xr.DataArray(in_dask(_), dims=("row", "column", "time"))


@pytest.mark.parametrize("store", [in_hdf5, in_zarr, in_dask, in_xarray])
def test_each_library(store, tmp_path):
    assert_allclose(fit(LINE, X, store(tmp_path)).theta, THETA, atol=1e-9)


def test_dask_computes_each_chunk_once():
    computed = []

    def noted(block):
        computed.append(block.size)
        return block

    fit(LINE, X, in_dask(None).map_blocks(noted, meta=Y[:0, :0, :0]))
    assert sum(computed) == Y.size
