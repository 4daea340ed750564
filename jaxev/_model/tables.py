"""Tables from any library, and the parts of x that terms choose from them."""

from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np

from jaxev._model.missing import masked

Selector = str | int | list[str] | list[int] | None


class Columns(dict):
    """A table's columns by name.

    Attributes:
        names: What counts as the whole table, in order. For a prediction these are the names of the fitted table.
        coords: Further columns that can be chosen only by name, as an xarray Dataset has.
    """

    def __init__(self, columns: Any, names: tuple[Hashable, ...], coords: Mapping):
        super().__init__(columns)
        self.names, self.coords = names, coords

    def __missing__(self, key: Hashable) -> Any:
        return self.coords[key]


def is_table(x: Any) -> bool:
    return isinstance(x, Mapping) or hasattr(x, "columns")


def is_pandas(value: Any) -> bool:
    return hasattr(type(value), "iloc") and hasattr(type(value), "isna")


def column_names(table: Any) -> tuple[Hashable, ...]:
    return table.names if isinstance(table, Columns) else tuple(table.keys())


def as_table(x: Any) -> Any:
    """A table of polars, Arrow, astropy or FITS, or a structured array, as a dict. Anything else is left as it is."""
    if is_pandas(x) or isinstance(x, Mapping):
        return x
    if hasattr(type(x), "colnames"):
        return {name: x[name] for name in x.colnames}
    if hasattr(type(x), "column_names"):
        return {name: masked(x[name], name) for name in x.column_names}
    if names := getattr(getattr(x, "dtype", None), "names", None):
        nulls = {column.name: column.null for column in getattr(x, "columns", ()) if column.null is not None}
        return {name: np.ma.masked_equal(x[name], nulls[name]) if name in nulls else x[name] for name in names}
    if not hasattr(type(x), "columns"):
        return x
    import narwhals

    frame = narwhals.from_native(x)
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    return {column.name: masked(column.to_native(), column.name) for column in frame.iter_columns()}


def unit_of(value: Any) -> str | None:
    """That of an astropy or Pint quantity or column, or in xarray's attribute. Arrays do not keep it."""
    unit = None if is_table(value) or is_pandas(value) else getattr(value, "unit", getattr(value, "units", None))
    return None if unit is None or np.ndim(unit) else str(unit)


def units_of(x: Any) -> dict[Hashable, str]:
    """By column, for the columns that have one; under None if x is no table."""
    columns = x.items() if isinstance(x, Mapping) else [(None, x)]
    return {name: unit for name, column in columns if (unit := unit_of(column))}


def matched(x: Any, names: tuple[Hashable, ...] | None) -> Any:
    """A new x, read by the column names of the fitted one, whatever its order and its further columns."""
    x = as_table(x)
    if names is None or not is_table(x):
        return x
    given = {name: np.array([column]) if np.isscalar(column) else column for name, column in x.items()}
    coords = x.coords if hasattr(type(x), "coords") or isinstance(x, Columns) else {}
    return Columns({name: given[name] for name in names if name in given}, names, {**coords, **given})


def without_rows(x: Any, used: np.ndarray) -> Any:
    """x with a mask on the rows that are not used. `used` has the leading axes of x's arrays."""
    if is_table(x):
        coords = {name: without_rows(column, used) for name, column in getattr(x, "coords", {}).items()}
        return Columns({name: without_rows(column, used) for name, column in x.items()}, column_names(x), coords)
    if isinstance(x, tuple) and not all(map(np.isscalar, x)):
        parts = [without_rows(part, used) for part in x]
        return type(x)(*parts) if hasattr(x, "_fields") else tuple(parts)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x)):
        return x
    array = masked(x, "x")
    if array.shape[: used.ndim] != used.shape:
        return x
    unused = ~used.reshape(used.shape + (1,) * (array.ndim - used.ndim))
    return np.ma.masked_array(np.ma.getdata(array), np.ma.getmaskarray(array) | unused)


def pick(x: Any, on: str | int | None) -> Any:
    """The column of x that `on` names."""
    if on is None:
        return x
    if is_table(x):
        names = column_names(x)
        if on not in x and isinstance(on, int) and on not in names and -len(names) <= on < len(names):
            on = names[on]  # type: ignore[assignment]
        if on in x or on in getattr(x, "coords", ()):
            return x[on]
        raise ValueError(
            f"on={on!r} is not in x, which has {list(dict.fromkeys([*x.keys(), *getattr(x, 'coords', ())]))}"
        )
    try:
        if isinstance(x, tuple):
            return getattr(x, on) if isinstance(on, str) else x[on]
        array = x if isinstance(x, jax.Array) else masked(x, "x")
        if isinstance(on, int) and array.ndim > 1 and on < array.shape[-1]:
            return array[..., on]
    except (AttributeError, IndexError, TypeError, ValueError):
        pass
    raise ValueError(f"on={on!r} is not a column of x; give a table, a dict, or an array of shape (N, columns)")
