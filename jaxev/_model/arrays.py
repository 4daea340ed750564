"""The one place where users' data becomes arrays."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any, NoReturn

import jax
import numpy as np

from jaxev._model.missing import masked
from jaxev._model.tables import Selector, column_names, is_table, pick
from jaxev._runtime.hardware import devices

Encoder = Callable[[Any], Any]
"""Turns the whole of x into the numbers that one term or noise model reads."""

_REFUSED = {
    "c": "complex numbers; fit the real and imaginary parts as real data",
    "M": "dates, which have no unit; convert them to numbers, such as days since a chosen date",
    "m": "durations, which have no unit; convert them to numbers, such as seconds",
    "U": "text; convert it to numbers, or use it as labels with terms.groups",
}
_OBJECT_KINDS = {"U": (str, bytes), "M": (date, np.datetime64), "m": (timedelta, np.timedelta64), "c": (complex,)}


def numeric(value: Any, name: str) -> Any:
    """A floating-point array with NaN for what is missing. JAX arrays stay on the first device, if there."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return np.asarray(value, np.float64)
    if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, np.floating):
        is_elsewhere = not isinstance(value, jax.core.Tracer) and value.devices() != {devices()[0]}
        return np.asarray(value, np.float64) if is_elsewhere else value
    if isinstance(value, jax.core.Tracer) and value.dtype.kind != "c":
        return value.astype(float)
    try:
        array = masked(value, name)
    except jax.errors.TracerArrayConversionError:
        return jax.numpy.asarray(value) * 1.0
    if (kind := _kind(array)) in _REFUSED:
        raise TypeError(f"{name} holds {_REFUSED[kind]}")
    try:
        if np.ma.isMaskedArray(array):
            array = np.where(np.ma.getmaskarray(array), np.nan, np.ma.getdata(array))
        return np.asarray(array, np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers: {error}") from error


def _kind(array: np.ndarray) -> str:
    """NumPy's letter for the type, or for what an array of objects holds."""
    if array.dtype.kind != "O":
        return "U" if array.dtype.kind in "ST" else array.dtype.kind
    held = set(map(type, np.ma.compressed(array)))
    return next((kind for kind, types in _OBJECT_KINDS.items() if any(issubclass(t, types) for t in held)), "O")


@jax.tree_util.register_pytree_with_keys_class
class _NumericColumns(dict):
    """The columns of a table that are numbers. Reading any other says why it is absent."""

    def __init__(self, columns: Any, refusals: tuple[tuple[Any, str], ...]):
        super().__init__(columns)
        self.refusals = refusals

    def __missing__(self, key: Any) -> NoReturn:
        message = dict(self.refusals).get(key)
        raise KeyError(key) if message is None else TypeError(message)

    def tree_flatten_with_keys(self) -> tuple[list, tuple]:
        return [(jax.tree_util.DictKey(key), column) for key, column in self.items()], (tuple(self), self.refusals)

    @classmethod
    def tree_unflatten(cls, static: tuple, columns: list) -> "_NumericColumns":
        return cls(zip(static[0], columns, strict=True), static[1])


def numeric_tree(x: Any, name: str) -> Any:
    """`numeric` on each array of a pytree. A table becomes a dict, whose other columns are refused only if read."""
    if is_table(x):
        columns, refusals = {}, {}
        for key, column in x.items():
            try:
                columns[key] = numeric_tree(column, f"{name}[{key!r}]")
            except TypeError as error:
                refusals[key] = str(error)
        return _NumericColumns(columns, tuple(refusals.items())) if refusals else columns
    if isinstance(x, list | np.ndarray) or (isinstance(x, tuple) and all(np.isscalar(item) for item in x)):
        return numeric(x, name)
    return jax.tree.map(lambda leaf: numeric(leaf, name), x, is_leaf=lambda node: isinstance(node, list))


def array_library(*arrays: Any) -> Any:
    return jax.numpy if any(isinstance(array, jax.Array) for array in arrays) else np


def chosen(x: Any, on: Selector) -> Any:
    """The part of x that `on` names. A list of keys gives their columns side by side."""
    if not isinstance(on, list):
        return pick(x, on)
    columns = [numeric(pick(x, key), f"x[{key!r}]") for key in on]
    return array_library(*columns).stack(columns, axis=-1)


def only_column(x: Any) -> Any:
    """The column of a table that has just one. Anything else is left as it is."""
    return pick(x, column_names(x)[0]) if is_table(x) and len(column_names(x)) == 1 else x  # type: ignore[arg-type]


def row_count(inputs: Any, axis: int = 0) -> int | None:
    """The most common length among the arrays of x."""
    lengths = [leaf.shape[axis] for leaf in jax.tree.leaves(inputs) if leaf.ndim > axis]
    return max(lengths, key=lengths.count, default=None)


def concrete(value: Any, user: str) -> Any:
    """For what is fixed when the model meets the data: knots and labels."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{user} needs its part of x as concrete values: close over it instead of tracing it")
    return np.asarray(value) if isinstance(value, jax.Array) else value
