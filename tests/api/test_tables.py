"""Data mean the same however they are held."""

import arviz
import astropy.io.fits
import astropy.nddata
import astropy.table
import astropy.units
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose

from jaxev import FitWarning, Model, Term, fit, noise, priors, sample, terms

RNG = np.random.default_rng(0)
COLUMNS = {"a": RNG.normal(size=12), "b": RNG.normal(size=12), "group": np.array(list("xyz") * 4)}
Y = COLUMNS["a"] + 10 * COLUMNS["b"] + np.arange(12) % 3 + 0.1 * RNG.normal(size=12)
MODEL = Model(terms.linear(on=["a", "b"]), terms.groups(on="group"))


def from_fits(columns, folder):
    astropy.table.Table(columns).write(folder / "table.fits", overwrite=True)
    return astropy.io.fits.getdata(folder / "table.fits", memmap=False)


HOLDERS = {
    "dict": lambda columns, _: columns,
    "pandas": lambda columns, _: pd.DataFrame(columns),
    "polars": lambda columns, _: pl.DataFrame(columns),
    "arrow": lambda columns, _: pa.table(columns),
    "batch": lambda columns, _: pa.record_batch(columns),
    "astropy": lambda columns, _: astropy.table.Table(columns),
    "fits": from_fits,
    "records": lambda columns, _: np.rec.fromarrays(list(columns.values()), names=list(columns)),
    "xarray": lambda columns, _: xr.Dataset({name: ("row", column) for name, column in columns.items()}),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_any_table_is_read_by_its_names(holder, tmp_path):
    def table(*names):
        return HOLDERS[holder]({name: COLUMNS[name] for name in names}, tmp_path)

    design = np.column_stack([COLUMNS["a"], COLUMNS["b"], np.tile(np.eye(3), (4, 1))])
    result = fit(MODEL, table("a", "b", "group"), Y)
    assert_allclose(result.theta, np.linalg.lstsq(design, Y)[0])
    assert_allclose(result.predict(COLUMNS).mean, design @ result.theta)

    for term in (terms.linear(), terms.linear(on=[0, 1]), Term(lambda x: jnp.stack([x["a"], x["b"]], axis=1))):
        result = fit(Model(term), table("a", "b"), Y)
        assert_allclose(result.predict(table("group", "b", "a")).mean, design[:, :2] @ result.theta)
        with pytest.raises((ValueError, KeyError), match="'b'"):
            result.predict(table("a"))


MASK = np.arange(12) == 4


@pytest.mark.parametrize(
    "masked",
    [
        lambda y: Masked(y, MASK),
        lambda y: Masked(y * astropy.units.Jy, MASK),
        lambda y: astropy.table.MaskedColumn(y, mask=MASK),
        lambda y: astropy.nddata.NDDataArray(y, mask=MASK),
        lambda y: pl.Series(np.where(MASK, None, y).tolist()),
        lambda y: pa.array(y, mask=MASK),
        lambda y: [Masked(y, MASK)],
    ],
)
def test_a_mask_leaves_the_point_out(masked):
    result = fit(Model(terms.constant()), None, masked(Y))
    assert np.ravel(result.theta)[0] == pytest.approx(Y[~MASK].mean())


@pytest.mark.parametrize("holder", ["pandas", "polars", "arrow", "batch", "astropy", "fits", "records"])
def test_the_columns_of_any_table_are_data_sets(holder, tmp_path):
    result = fit(Model(terms.constant()), None, HOLDERS[holder]({"first": Y, "second": 2 * Y}, tmp_path))
    assert result["second"].theta[0] == pytest.approx(2 * Y.mean())


@pytest.mark.parametrize(
    "model",
    [
        Model(terms.splines(5, on="a", prior=priors.Flat())),
        Model(terms.groups(on="group")),
        Model(terms.decays(on="a", lifetime=1.0), noise=noise.Jitter("group", jitter=1.0)),
        Model(terms.constant(), noise=noise.AR1(0.5, on="a")),
    ],
    ids=["knots", "levels", "origin and labels", "times"],
)
def test_a_row_without_a_y_is_a_deleted_row(model):
    x = {"a": np.append(COLUMNS["a"], [-1e9, COLUMNS["a"][0]]), "group": np.append(COLUMNS["group"], ["typo", "x"])}
    deleted = fit(model, COLUMNS, Y, yerr=1)
    for y, yerr in [(np.append(Y, [np.nan] * 2), 1), (np.append(Y, [1, 1]), np.append(Y**0, [np.inf] * 2))]:
        missing = fit(model, pd.DataFrame(x), y, yerr=yerr)
        assert_allclose([*missing.theta, missing.cost], [*deleted.theta, deleted.cost])
        assert_allclose(missing.predict(COLUMNS, yerr=1).mean, deleted.predict(COLUMNS, yerr=1).mean)


@pytest.mark.parametrize(
    "labels",
    [
        ["p", "q", np.nan, "p", "q"],
        ["p", "q", None, "p", "q"],
        [1.0, 2.0, np.nan, 1.0, 2.0],
        np.ma.masked_equal([1, 2, -99, 1, 2], -99),
        pd.Series(["p", "q", None, "p", "q"], dtype="category"),
        pl.Series(["p", "q", None, "p", "q"]),
    ],
)
def test_a_missing_label_is_no_group(labels):
    assert_allclose(fit(Model(terms.groups()), labels, [1, 5, np.nan, 2, 7]).theta, [1.5, 6])
    with pytest.warns(FitWarning, match="x is missing"):
        fit(Model(terms.groups()), labels, [1, 5, 100, 2, 7])


@pytest.mark.parametrize(
    "holder", [lambda v: pd.Series(v, dtype="Int64"), pd.Categorical, pl.Series, pa.array, lambda v: [*v[:-1], pd.NA]]
)
def test_long_whole_numbers_stay_distinct_beside_a_missing_one(holder):
    labels = holder([*(5853498713190525696 + np.arange(4) % 2).tolist(), None])
    result = fit(Model(terms.groups()), labels, [1, 5, 2, 7, np.nan])
    assert_allclose(result.predict(labels).mean, [1.5, 6, 1.5, 6, np.nan])


def test_one_point_is_a_row():
    result = fit(Model(terms.linear()), pd.DataFrame(COLUMNS)[["a", "b"]], Y)
    assert result.predict({"b": 5.0, "a": 1.0}).mean == pytest.approx([result.theta @ [1, 5]])
    with pytest.raises(ValueError, match="a row for each point"):
        result.predict([1.0, 5.0])


def test_the_null_of_a_fits_table_is_missing():
    column = astropy.io.fits.Column("n", "J", null=-99, array=np.where(MASK, -99, np.arange(12)))
    with pytest.warns(FitWarning, match="x is missing"):
        fit(Model(terms.linear()), astropy.io.fits.BinTableHDU.from_columns([column]).data, Y)


def test_new_points_must_be_in_the_fitted_unit():
    result = fit(Model(terms.linear()), COLUMNS["a"] * astropy.units.nm, Y)
    assert result.predict([2.0] * astropy.units.nm).mean == pytest.approx(2 * result.theta)
    with pytest.raises(ValueError, match="x is in um, but the fitted one was in nm"):
        result.predict([2.0] * astropy.units.um)


def test_arviz_reads_the_draws():
    draws = sample(Model(terms.constant()), None, Y, draws=400)
    summary = arviz.summary(draws.to_arviz(), kind="stats", round_to=8)
    assert float(summary.loc["theta[0]", "mean"]) == pytest.approx(draws.theta.mean(), abs=1e-6)
