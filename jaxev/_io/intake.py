"""Check a model against its data, and lay the batch out flat."""

import math
from typing import Any

import jax
import numpy as np

from jaxev._io.abscissa import find_abscissa
from jaxev._io.data import Arrays, Data
from jaxev._io.labels import Labels, points_last
from jaxev._io.limits import check_memory, check_points, check_search
from jaxev._io.origins import Origins
from jaxev._io.stored import StoredRows, is_stored
from jaxev._io.values import flat_start
from jaxev._model.arrays import array_library, numeric, numeric_tree, row_count
from jaxev._model.binding import Binding, Purpose, bind
from jaxev._model.layout import Role
from jaxev._model.tables import as_table, is_table
from jaxev._model.term import Model
from jaxev._runtime.precision import is_traced

_READ_POINTS = 2**16


def prepare(
    model: Model,
    x: Any,
    y: Any,
    purpose: Purpose,
    *,
    yerr: Any = None,
    init: dict[str, Any] | None = None,
    batched_x: bool = False,
    with_starts: bool = True,
) -> Data:
    _require_one_unit(y, yerr)
    x, y, yerr, labels = points_last(as_table(x), y, yerr, batched_x)
    y = y if is_stored(y) else numeric(y, "y")
    if len(y.shape) == 2 and y.shape[1] == 1 < y.shape[0] and not batched_x and _length(x) == y.shape[0]:
        y, labels = numeric(y, "y")[:, 0], None
    if not y.shape:
        raise ValueError("y must have shape (N,), or (..., N) for many data sets, but is a single number")
    shape, rows = tuple(y.shape[:-1]), y.shape[-1]
    x_shape = shape if batched_x else ()
    if labels is not None and init:
        init = {name: Labels(shape, labels).arrange_start(start, f"init[{name!r}]") for name, start in init.items()}

    def flat(array: Any) -> Any:
        return array.reshape(math.prod(shape), *array.shape[len(shape) :])

    def rows_of(array: Any, name: str) -> Any:
        return StoredRows.of(array, name) if is_stored(array) else flat(array)

    common, batched = Arrays(None, None, None, None), Arrays(None, rows_of(y, "y"), None, None)
    try:
        if yerr is not None:
            yerr = yerr if is_stored(yerr) and yerr.shape == y.shape else error_bars(yerr, (*shape, rows))
            if len(yerr.shape) > 1:
                batched = batched._replace(yerr=rows_of(yerr, "yerr"))
            else:
                common = common._replace(yerr=yerr)
        used = _used_rows(common.merge(batched), x_shape)
        binding = bind(model, x, rows, purpose._replace(weighted=yerr is not None), batch=x_shape, used=used, init=init)
    except ValueError:
        if not batched_x:
            _refuse_transposed(x, shape, rows, labels)
        raise
    if shape and not batched_x and row_count(binding.inputs) is None:
        _refuse_transposed(x, shape, rows, labels)
    if yerr is not None and not model.noise.takes_yerr:
        what = "counts have" if model.noise.discrete else f"{type(model.noise).__name__} has"
        raise ValueError(f"{what} no error bars, so yerr does not apply")
    check_memory(binding.model, rows)
    check_points(binding.model, rows)

    inputs = jax.tree.map(flat, binding.inputs) if batched_x else binding.inputs
    origins = Origins.of(binding.model, inputs)
    if batched_x:
        batched = batched._replace(inputs=origins.moved(inputs))
    else:
        common = common._replace(inputs=origins.moved(inputs))
    start = _start(binding, shape) if with_starts else np.zeros(0)
    if start.ndim > 1:
        batched = batched._replace(start=flat(start))
    else:
        common = common._replace(start=start)
    return Data(
        binding,
        shape,
        common,
        batched,
        term_names=tuple(term.label.strip("'") for term in model.terms),
        abscissa=find_abscissa(model, binding, x, x_shape),
        y_labels=labels,
        origins=origins,
        term_origins=tuple(term.origin for term in model.terms),
        used=None if batched_x else used,
    )


def _used_rows(arrays: Arrays, x_shape: tuple[int, ...]) -> np.ndarray | None:
    """Which rows of x have a y in any of their data sets; None if all have, if none has, or if y is traced."""
    if is_traced((arrays.y, arrays.yerr)):
        return None
    total, rows = arrays.y.shape

    def present(part: slice) -> np.ndarray:
        found = ~np.isnan(arrays.y[part])
        if arrays.yerr is not None:
            found &= np.asarray(arrays.yerr[part] if len(arrays.yerr.shape) > 1 else arrays.yerr) != np.inf
        return found

    step = max(_READ_POINTS // max(rows, 1), 1)
    parts = [slice(0, 1), *(slice(start, start + step) for start in range(1, total, step))]
    if x_shape and total:
        used = np.concatenate([present(part) for part in parts]).reshape(*x_shape, rows)
    else:
        used = np.zeros(rows, bool)
        for part in parts:
            used |= present(part).any(axis=0)
            if used.all():
                break
    return None if used.all() or not used.any() else used


def _require_one_unit(y: Any, yerr: Any) -> None:
    """Astropy's and Pint's quantities, and xarray's attribute, lose their units on the way to an array."""
    ours, theirs = (None if is_table(v) else getattr(v, "unit", getattr(v, "units", None)) for v in (y, yerr))
    if ours is not None and theirs is not None and np.ndim(ours) == 0 and ours != theirs:
        raise ValueError(f"y is in {ours}, but yerr is in {theirs}: convert one to the other's unit")


def _length(x: Any) -> int | None:
    """The number of points that x seems to have, before any term has read it."""
    try:
        return row_count(numeric_tree(x, "x"))
    except (TypeError, ValueError):
        return len(x) if isinstance(x, list) or np.ndim(x) else None


def _refuse_transposed(x: Any, batch: tuple[int, ...], rows: int, labels: Any) -> None:
    length = _length(x)
    if length == rows or length not in batch:
        return
    rule = "The points go on the last axis, and data sets are rows of y"
    if labels is not None:
        rule = "Data sets are a DataFrame's columns, and a DataArray's points lie along x's dimension or else its last"
    remedy = "y.T" if len(batch) == 1 else f"np.moveaxis(y, {batch.index(length)}, -1)"
    raise ValueError(f"y seems to be transposed: it has {rows} points, but x has {length}. {rule}: pass {remedy}")


def error_bars(yerr: Any, shape: tuple[int, ...]) -> Any:
    """yerr with the shape of y, or of one data set if it is common to all."""
    yerr = numeric(yerr, "yerr")
    if len(shape) == 1 and yerr.shape in [(*shape, 1), (1, *shape)]:
        yerr = yerr.ravel()
    try:
        return array_library(yerr).broadcast_to(yerr, shape if yerr.ndim > 1 else shape[-1:])
    except ValueError:
        raise ValueError(f"yerr has shape {yerr.shape}, which does not match y's {shape}") from None


def _start(binding: Binding, batch: tuple[int, ...]) -> Any:
    for parameter in binding.model.layout.parameters:
        if parameter.role is Role.BASIS and parameter.size and not (parameter.started or parameter.bounded):
            raise ValueError(
                f"the parameter {parameter.name!r} has neither finite{' positive' * parameter.log} bounds nor a "
                "start: give Free(low, high) to search a range, or Free(init=...) to start from a value"
            )
    check_search(binding.model)
    return binding.model.from_stated(flat_start(binding.model.layout, binding.starts, batch))
