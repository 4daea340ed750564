"""How held values lie in arrays. Each array costs microseconds a call, so small ones are packed together.

A form is a value's structure, shapes and types. Equal forms are one object, so that a kernel is found by identity.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from threading import Lock
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import PyTreeDef

Shape = tuple[tuple[int, ...], np.dtype]

_FUSED_PIECES = 8
"""XLA fuses a concatenation of this many with what computes them. In a longer one each piece is a kernel."""

_SHORT = 256
"""A longer piece is not worth the second copy that this takes."""


class Slot(NamedTuple):
    """One array of a value."""

    shape: tuple[int, ...]
    """Without the lanes' axis."""
    dtype: np.dtype
    per_lane: bool


class Form(ABC):
    cache_key: tuple
    slots: tuple[Slot, ...]
    has_data = False
    """Whether it holds the data sets' points, so that few lanes fit in the processor's cache."""

    _made: ClassVar[WeakValueDictionary] = WeakValueDictionary()
    _lock = Lock()

    @classmethod
    def of(cls, *description: Any) -> Self:
        key = (cls.__name__, *description)
        form = cls._made.get(key)
        if form is None:
            form = cls(*description)
            form.cache_key = key
            with cls._lock:
                form = cls._made.setdefault(key, form)
        return form

    @abstractmethod
    def open(self, arrays: Iterator[Array]) -> Any:
        """The value of one lane, from as many arrays as it has slots."""


class Value(NamedTuple):
    form: Form
    arrays: tuple


class Packed(Form):
    """A pytree as one row of floating-point numbers. In a batch, the rows make a table."""

    def __init__(self, structure: PyTreeDef, leaves: tuple[Shape, ...], per_lane: bool):
        self.structure, self.leaves = structure, leaves
        self.ends = np.cumsum([0, *(math.prod(shape) for shape, _ in leaves)]).tolist()
        self.slots = (Slot((self.ends[-1],), _row_type(leaves), per_lane),)

    def open(self, arrays: Iterator[Array]) -> Any:
        return self.unpack(next(arrays))

    def unpack(self, rows: Any) -> Any:
        """From a row or a table, in JAX or NumPy."""
        pieces = zip(self.ends, self.ends[1:], self.leaves, strict=False)
        return self.structure.unflatten(
            rows[..., start:end].reshape(rows.shape[:-1] + shape).astype(dtype, copy=False)
            for start, end, (shape, dtype) in pieces
        )


def pack(tree: Any) -> tuple[Array, tuple[PyTreeDef, tuple[Shape, ...]]]:
    """A traced pytree's row, and its structure and leaves as `Packed` takes them."""
    leaves, structure = jax.tree.flatten(tree)
    shapes = tuple((jnp.shape(leaf), np.dtype(jnp.result_type(leaf))) for leaf in leaves)
    dtype = _row_type(shapes)
    pieces = [jnp.ravel(leaf).astype(dtype) for leaf in leaves if jnp.size(leaf)]
    if len(pieces) > _FUSED_PIECES:
        pieces = [piece for is_short, run in groupby(pieces, _is_short) for piece in (_fused(run) if is_short else run)]
    row = jnp.concatenate(pieces) if pieces else jnp.zeros(0, dtype)
    return row, (structure, shapes)


def _is_short(piece: Array) -> bool:
    return len(piece) <= _SHORT


def _fused(pieces: Iterator[Array]) -> Iterator[Array]:
    while group := list(islice(pieces, _FUSED_PIECES)):
        yield lax.optimization_barrier(jnp.concatenate(group))


def _row_type(leaves: Sequence[Shape]) -> np.dtype:
    """Single precision holds the counters and statuses of a single-precision fit exactly."""
    types = {dtype.name for _, dtype in leaves}
    return np.dtype(np.float32 if "float32" in types and not types & {"float64", "uint32"} else np.float64)


class Given(Form):
    """A pytree of the caller's arrays. Those marked `small` share the first slot."""

    def __init__(
        self, structure: PyTreeDef, leaves: tuple[Shape, ...], small: tuple[bool, ...], per_lane: bool, has_data: bool
    ):
        self.structure, self.small, self.has_data = structure, small, has_data
        packed = tuple(leaf for leaf, is_small in zip(leaves, small, strict=True) if is_small)
        self.packed = Packed(jax.tree.structure([0] * len(packed)), packed, per_lane)
        loose = (Slot(*leaf, per_lane) for leaf, is_small in zip(leaves, small, strict=True) if not is_small)
        self.slots = (*(self.packed.slots if packed else ()), *loose)

    def open(self, arrays: Iterator[Array]) -> Any:
        packed = iter(self.packed.open(arrays) if any(self.small) else ())
        return self.structure.unflatten([next(packed if is_small else arrays) for is_small in self.small])


class View(Form):
    """A function of other values."""

    def __init__(self, function: Callable, forms: tuple[Form, ...], static: tuple):
        self.function, self.forms, self.static = function, forms, static
        self.slots = tuple(slot for form in forms for slot in form.slots)
        self.has_data = any(form.has_data for form in forms)

    def open(self, arrays: Iterator[Array]) -> Any:
        return self.function(*[form.open(arrays) for form in self.forms], **dict(self.static))
