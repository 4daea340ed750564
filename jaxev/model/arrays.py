"""The one place where users' data becomes arrays."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta
from typing import Any, NoReturn

import jax
import numpy as np

Selector = str | int | list[str] | list[int] | None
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
    """A floating-point array with NaN for what is missing. JAX arrays stay on their device."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return np.asarray(value, np.float64)
    if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, np.floating):
        return value
    if isinstance(value, jax.core.Tracer) and value.dtype.kind != "c":
        return value.astype(float)
    if hasattr(value, "isna"):
        value = np.ma.masked_array(np.asarray(value), np.asarray(value.isna()))
    try:
        masked_rows = isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value))
        array = np.ma.stack(value) if masked_rows else np.asanyarray(value)
    except jax.errors.TracerArrayConversionError:
        return jax.numpy.asarray(value) * 1.0
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths; pad the short ones with NaN") from error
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
    held = set(map(type, array.flat))
    return next((kind for kind, types in _OBJECT_KINDS.items() if any(issubclass(t, types) for t in held)), "O")


@jax.tree_util.register_pytree_node_class
class _NumericColumns(dict):
    """The columns of a table that are numbers. Reading any other says why it is absent."""

    def __init__(self, columns: Any, refusals: tuple[tuple[Any, str], ...]):
        super().__init__(columns)
        self.refusals = refusals

    def __missing__(self, key: Any) -> NoReturn:
        message = dict(self.refusals).get(key)
        raise KeyError(key) if message is None else TypeError(message)

    def tree_flatten(self) -> tuple[list, tuple]:
        return list(self.values()), (tuple(self), self.refusals)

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


def is_table(x: Any) -> bool:
    return isinstance(x, Mapping) or hasattr(x, "columns")


def pick(x: Any, on: Selector) -> Any:
    """The part of x that `on` names. A list of keys gives their columns side by side."""
    if on is None:
        return x
    if isinstance(on, list):
        columns = [numeric(pick(x, key), f"x[{key!r}]") for key in on]
        return array_library(*columns).stack(columns, axis=-1)
    if is_table(x):
        keys = list(x.keys())
        if on in keys or on in getattr(x, "coords", ()):
            return x[on]
        if isinstance(on, int) and -len(keys) <= on < len(keys):
            return x[keys[on]]
        raise ValueError(f"on={on!r} is not in x, which has {keys}")
    try:
        if isinstance(x, tuple):
            return getattr(x, on) if isinstance(on, str) else x[on]
        array = x if isinstance(x, jax.Array) else np.asanyarray(x)
        if isinstance(on, str):
            return array[on]
        if array.ndim > 1 and on < array.shape[-1]:
            return array[..., on]
    except (AttributeError, IndexError, TypeError, ValueError):
        pass
    raise ValueError(f"on={on!r} is not a column of x; give a table, a dict, or an array of shape (N, columns)")


def row_count(inputs: Any, axis: int = 0) -> int | None:
    """The most common length among the arrays of x."""
    lengths = [leaf.shape[axis] for leaf in jax.tree.leaves(inputs) if leaf.ndim > axis]
    return max(lengths, key=lengths.count, default=None)


def concrete(value: Any, user: str) -> np.ndarray:
    """For what is fixed when the model meets the data: knots and labels."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{user} needs its part of x as concrete values: close over it instead of tracing it")
    return np.asarray(value)


class Levels:
    """The sorted labels met at the fit."""

    def __init__(self, labels: Any, user: str):
        self.user = user
        array, present = self._read(labels)
        self.labels = np.unique(array[present])

    def _read(self, labels: Any) -> tuple[np.ndarray, np.ndarray]:
        if is_table(labels):
            raise ValueError(f"{self.user} needs one column of labels: name it, among {list(labels.keys())}")
        array = concrete(labels, self.user)
        if hasattr(labels, "isna"):
            return array, ~np.asarray(labels.isna())
        return array, (array == array) & np.not_equal(array.astype(object), np.array(None))

    def codes(self, labels: Any) -> np.ndarray:
        """Each label's index, or NaN where it is missing."""
        array, present = self._read(labels)
        unknown = array[present][~np.isin(array[present], self.labels)]
        if unknown.size:
            raise ValueError(f"{self.user} did not meet the label {unknown.tolist()[0]!r} at the fit")
        codes = np.full(array.shape, np.nan)
        codes[present] = np.searchsorted(self.labels, array[present])
        return codes
