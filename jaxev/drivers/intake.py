"""Check a model against its data, and lay the batch out flat."""

import math
from typing import Any

import jax
import numpy as np

from jaxev.drivers.abscissa import find_abscissa
from jaxev.drivers.data import DENSE_COPIES, Arrays, Data
from jaxev.drivers.labels import Labels, points_last
from jaxev.drivers.stored import StoredRows, is_stored
from jaxev.drivers.values import flat_start
from jaxev.model.arrays import array_library, is_table, numeric, numeric_tree, row_count
from jaxev.model.binding import Binding, bind
from jaxev.model.bound import BoundModel
from jaxev.model.layout import Role
from jaxev.model.term import Model
from jaxev.noise import Counts, Dense
from jaxev.runtime.memory import require_memory


def prepare(
    model: Model,
    x: Any,
    y: Any,
    *,
    yerr: Any = None,
    batched_x: bool = False,
    with_starts: bool = True,
    **binding_options: Any,
) -> Data:
    _require_one_unit(y, yerr)
    x, y, yerr, labels = points_last(x, y, yerr, batched_x)
    y = y if is_stored(y) else numeric(y, "y")
    if len(y.shape) == 2 and y.shape[1] == 1 < y.shape[0] and not batched_x and _length(x) == y.shape[0]:
        y, labels = numeric(y, "y")[:, 0], None
    if not y.shape:
        raise ValueError("y must have shape (N,), or (..., N) for many data sets, but is a single number")
    shape, rows = tuple(y.shape[:-1]), y.shape[-1]
    if labels is not None and binding_options.get("init"):
        arranged = Labels(shape, labels).arrange_start
        binding_options["init"] = {name: arranged(v, f"init[{name!r}]") for name, v in binding_options["init"].items()}
    try:
        binding = bind(model, x, rows, batch=shape if batched_x else (), **binding_options)
    except ValueError:
        if not batched_x:
            _refuse_transposed(x, shape, rows, labels)
        raise
    if shape and not batched_x and row_count(binding.inputs) is None:
        _refuse_transposed(x, shape, rows, labels)
    _check_size(binding.model, rows)

    def flat(array: Any) -> Any:
        return array.reshape(math.prod(shape), *array.shape[len(shape) :])

    def rows_of(array: Any, name: str) -> Any:
        return StoredRows.of(array, name) if is_stored(array) else flat(array)

    common, batched = Arrays(binding.inputs, None, None, None), Arrays(None, rows_of(y, "y"), None, None)
    if batched_x:
        common, batched = common._replace(inputs=None), batched._replace(inputs=jax.tree.map(flat, binding.inputs))
    if yerr is not None:
        if isinstance(model.noise, Counts):
            raise ValueError("counts have no error bars, so yerr does not apply")
        yerr = yerr if is_stored(yerr) and yerr.shape == y.shape else error_bars(yerr, (*shape, rows))
        if len(yerr.shape) > 1:
            batched = batched._replace(yerr=rows_of(yerr, "yerr"))
        else:
            common = common._replace(yerr=yerr)
    start = _start(binding, shape) if with_starts else np.zeros(0)
    if start.ndim > 1:
        batched = batched._replace(start=flat(start))
    else:
        common = common._replace(start=start)
    names = tuple(term.label.strip("'") for term in model.terms)
    abscissa = find_abscissa(model, binding, x, shape if batched_x else ())
    return Data(binding, shape, common, batched, names, abscissa, labels)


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


def _check_size(model: BoundModel, rows: int) -> None:
    if rows < model.fewest_points:
        raise ValueError(
            f"y has too few points: {rows}, where the model's flat coefficients and free parameters need "
            f"{model.fewest_points}. Use fewer terms, fix sigma, or give the coefficients a Gaussian prior"
        )
    check_memory(model, rows)


def check_memory(model: BoundModel, rows: int) -> None:
    if isinstance(model.noise, Dense):
        remedy = "Use AR1 noise, or a basis such as splines with a Gaussian prior."
        require_memory(DENSE_COPIES * 8.0 * rows**2, f"Dense noise on {rows:,} points", remedy)


def _start(binding: Binding, batch: tuple[int, ...]) -> Any:
    for parameter in binding.model.layout.parameters:
        if parameter.role is Role.BASIS and parameter.size and not (parameter.started or parameter.bounded):
            raise ValueError(
                f"the parameter {parameter.name!r} has neither finite{' positive' * parameter.log} bounds nor a "
                "start: give Free(low, high) to search a range, or Free(init=...) to start from a value"
            )
    return flat_start(binding.model.layout, binding.starts, batch)
