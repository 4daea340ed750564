"""Check a model, its data and its starts, and lay the batch out flat."""

import math
import pickle
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxev.drivers.abscissa import Abscissa, find_abscissa
from jaxev.drivers.labels import Labels, points_last
from jaxev.drivers.stored import StoredRows, is_stored
from jaxev.model.arrays import numeric, numeric_tree, row_count
from jaxev.model.binding import Binding, bind
from jaxev.model.bound import BoundModel
from jaxev.model.free import as_start
from jaxev.model.layout import Layout, Parameter, Role
from jaxev.model.term import Model
from jaxev.noise import Counts, Dense
from jaxev.runtime.memory import require_memory
from jaxev.runtime.precision import is_traced

DENSE_COPIES = 8
"""How many N × N matrices a gradient under dense noise holds at once."""
_READ_POINTS = 2**20


class Arrays(NamedTuple):
    """What a fit reads. A field is common to the batch or has a leading axis over it, and is None in the other."""

    inputs: Any
    y: Any
    yerr: Any
    start: Any
    grids: Any = None
    state: Any = None
    """What one stage hands to the next."""

    def merge(self, other: "Arrays") -> "Arrays":
        return Arrays(*(b if a is None else a for a, b in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Data:
    binding: Binding
    shape: tuple[int, ...]
    """Of the batch."""
    common: Arrays
    batched: Arrays
    term_names: tuple[str, ...] = ()
    abscissa: Abscissa | None = None
    y_labels: Any = None
    """The `source` of `labels`."""

    @property
    def total(self) -> int:
        return math.prod(self.shape)

    @property
    def labels(self) -> Labels:
        return Labels(self.shape, self.y_labels)

    @property
    def has_gaps(self) -> bool:
        """Whether y has a NaN. It is read a part at a time."""
        step = max(_READ_POINTS // self.binding.rows, 1)
        return any(np.isnan(self.batched.y[start : start + step]).any() for start in range(0, self.total, step))

    def with_own(self, **fields: Any) -> "Data":
        """With these fields given for each data set."""
        return replace(
            self, common=self.common._replace(**dict.fromkeys(fields)), batched=self.batched._replace(**fields)
        )

    def __getitem__(self, chosen: np.ndarray) -> "Data":
        """The data sets with these flat indices, in their shape."""
        batched = jax.tree.map(lambda leaf: leaf[chosen.ravel()], self.batched)
        abscissa = None if self.abscissa is None else self.abscissa.of(chosen)
        return replace(self, shape=chosen.shape, batched=batched, abscissa=abscissa, y_labels=None)

    def __getstate__(self) -> dict[str, Any]:
        """The model may hold lambdas, which need cloudpickle; and JAX arrays would come back in float32."""
        import cloudpickle

        common, batched = jax.device_get((self.common, self.batched))
        return vars(self) | {"binding": cloudpickle.dumps(self.binding), "common": common, "batched": batched}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, binding=pickle.loads(state["binding"]))

    def concrete(self, caller: str, dtype: Any = np.float64) -> "Data":
        if is_traced((self.binding.model, self.common, self.batched)):
            raise TypeError(f"{caller} needs concrete arrays: under jit, grad or vmap use jaxev.tune or jaxev.cost")
        common, batched = jax.tree.map(
            lambda leaf: leaf if leaf.dtype == dtype else leaf.astype(dtype), (self.common, self.batched)
        )
        return replace(self, common=common, batched=batched)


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
        return _library(yerr).broadcast_to(yerr, shape if yerr.ndim > 1 else shape[-1:])
    except ValueError:
        raise ValueError(f"yerr has shape {yerr.shape}, which does not match y's {shape}") from None


def named_values(layout: Layout, given: dict[str, Any], argument: str) -> dict[str, Any]:
    """A value of the right shape for each of the layout's parameters."""
    names = [parameter.name for parameter in layout.parameters]
    if unknown := given.keys() - set(names):
        raise ValueError(f"{argument} names {sorted(unknown)}, but the free parameters are {names}")
    values = {}
    for parameter in layout.parameters:
        if parameter.name not in given and parameter.size:
            raise ValueError(f"{argument} lacks the free parameter {parameter.name!r}")
        label = f"{argument}[{parameter.name!r}]"
        leaves = parameter.structure.flatten_up_to(as_start(given.get(parameter.name, []), label))
        for leaf, shape in zip(leaves, parameter.shapes, strict=True):
            if leaf.shape != shape and not leaf.size == math.prod(shape) <= 1:
                raise ValueError(f"{label} must have shape {shape}, but has shape {leaf.shape}")
        shaped = [leaf.reshape(shape) for leaf, shape in zip(leaves, parameter.shapes, strict=True)]
        values[parameter.name] = parameter.structure.unflatten(shaped)
    return values


def _library(*arrays: Any) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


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


def flat_start(layout: Layout, starts: dict[str, Any], batch: tuple[int, ...]) -> Any:
    """The flat vector of starts, with the batch's axes if any start has them, and zero where there is none."""
    parts = [_entries(p, starts[p.name], batch) if p.started else np.zeros(p.size) for p in layout.parameters]
    library = _library(*parts)
    lead = batch if any(part.ndim > 1 for part in parts) else ()
    parts = [library.broadcast_to(part, (*lead, part.shape[-1])) for part in parts]
    return library.concatenate([np.zeros((*lead, 0)), *parts], axis=-1)


def _entries(parameter: Parameter, start: Any, batch: tuple[int, ...]) -> Any:
    leaves = parameter.structure.flatten_up_to(start)
    library, parts = _library(*leaves), []
    for leaf, shape in zip(leaves, parameter.shapes, strict=True):
        lead = batch if leaf.ndim > len(shape) else ()
        spread = parameter.role is not Role.BASIS or (parameter.components or 1) == 1 or not parameter.uniform
        if leaf.shape != lead + shape and not (leaf.size == 1 and spread):
            if leaf.shape != batch or math.prod(shape) != 1:
                each = " with one value for each component," * bool(parameter.components)
                also = f" or {batch + shape} for a start in each data set," * bool(batch)
                raise ValueError(
                    f"the start of {parameter.name!r} must have shape {shape},{each}{also} but has shape {leaf.shape}"
                )
            leaf, lead = leaf.reshape(batch + shape), batch
        parts.append(library.broadcast_to(leaf, lead + shape).reshape(*lead, math.prod(shape)))
    entries = library.concatenate(parts, axis=-1)
    if parameter.role is Role.MATRIX:
        factor = library.linalg.cholesky(entries.reshape(*entries.shape[:-1], *parameter.shape))
        roots = library.diagonal(factor, axis1=-2, axis2=-1)[..., None, :]
        return library.where(np.eye(parameter.shape[0]), roots**2, factor / roots)[
            ..., *np.tril_indices(parameter.shape[0])
        ]
    return entries**2 if parameter.role is Role.SCALE else entries
