"""A user's function as it was when a call began.

Each call of jaxev traces the user's functions again. Compiled code is found by the trace, so a change to anything that
a function reads takes effect; and a result keeps the trace, so that no later change reaches it.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxev._model.part import is_number
from jaxev._model.program import Program, contents, record

_X = (jax.tree_util.SequenceKey(0),) * 2
"""The path of the first positional argument, in the pair (args, kwargs)."""


class Source(NamedTuple):
    """A function and the form of its arguments, from which to trace it again."""

    fn: Callable[..., Any]
    label: str
    structure: Any
    leaves: tuple
    """Of the pair (args, kwargs), with a `ShapeDtypeStruct` for each number."""

    @classmethod
    def of(cls, fn: Callable[..., Any], label: str, args: tuple, kwargs: dict[str, Any], dtype: Any) -> "Source":
        """Floating-point arguments are given the type `dtype`."""

        def described(leaf: Any) -> Any:
            if not (is_number(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)):
                return leaf
            own = getattr(leaf, "dtype", float)
            return jax.ShapeDtypeStruct(np.shape(leaf), dtype if jnp.issubdtype(own, jnp.floating) else own)

        leaves, structure = jax.tree.flatten((args, kwargs))
        return cls(fn, label, structure, tuple(map(described, leaves)))

    @property
    def dtype(self) -> Any:
        """Of its floating-point arguments."""
        types = (leaf.dtype for leaf in self.leaves if _is_shape(leaf))
        return next((dtype for dtype in types if jnp.issubdtype(dtype, jnp.floating)), float)

    @property
    def shapes(self) -> dict[tuple, jax.ShapeDtypeStruct]:
        """Of the numbers, by their path."""
        paths = [path for path, _ in jax.tree.leaves_with_path(self.structure.unflatten([0.0] * len(self.leaves)))]
        return {path: leaf for path, leaf in zip(paths, self.leaves, strict=True) if _is_shape(leaf)}

    def record(self) -> tuple[Program, tuple]:
        def of_numbers(*numbers: Array) -> Array:
            remaining = iter(numbers)
            leaves = [next(remaining) if _is_shape(leaf) else leaf for leaf in self.leaves]
            args, kwargs = self.structure.unflatten(leaves)
            result = jnp.asarray(self.fn(*args, **kwargs))
            if jnp.iscomplexobj(result):
                raise TypeError(f"{self.label} returns complex numbers, but a model's functions must be real")
            return result

        try:
            return record(of_numbers, list(filter(_is_shape, self.leaves)))
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError(
                f"{self.label} cannot be traced by JAX: write it with jax.numpy in place of NumPy, SciPy or math, "
                "and with jnp.where in place of `if`"
            ) from error


def _is_shape(leaf: Any) -> bool:
    return isinstance(leaf, jax.ShapeDtypeStruct)


@dataclass(frozen=True)
class Recording:
    """All of a trace but its constants. Equal ones share compiled code."""

    program: Program
    paths: tuple[tuple, ...]
    """Of the program's arguments, in the pair (args, kwargs)."""
    source: Source = field(compare=False)

    @property
    def cache_key(self) -> tuple:
        return self.program, self.paths


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """Stands in for the function. Its derivatives are finite wherever the function is locally constant."""

    constants: tuple
    recording: Recording = field(metadata={"static": True})

    @classmethod
    def of(cls, source: Source) -> "Traced":
        program, constants = source.record()
        return cls(constants, Recording(program, tuple(source.shapes), source))

    @property
    def source(self) -> Source:
        return self.recording.source

    @property
    def shape(self) -> tuple[int, ...]:
        return self.recording.program.results[0].shape

    @property
    def may_have_cusps(self) -> bool:
        """Whether it has both a root or a power, and a kink."""
        operations = self.recording.program.operations
        return bool(operations & {"pow", "sqrt", "cbrt"} and operations & {"abs", "max", "min", "clamp", "select_n"})

    @property
    def reads_x(self) -> tuple[bool, ...]:
        """Whether the result depends on each array of the first argument."""
        pairs = zip(self.recording.paths, self.recording.program.reads, strict=True)
        return tuple(read for path, read in pairs if path[:2] == _X)

    @property
    def contents(self) -> Hashable:
        """Equal for traces that compute the same numbers."""
        return self.recording, *map(contents, self.constants)

    def is_current(self) -> bool:
        """Whether the function still does what it did."""
        try:
            return Traced.of(self.source).contents == self.contents
        except Exception:  # It may now read a name that has been deleted, or an array of another shape.
            return False

    def changed(self) -> RuntimeError:
        return RuntimeError(
            f"{self.source.label}, or a value that it reads, has changed since this result was made. Restore it or fit "
            "again; a value that is passed as a fixed parameter stays with the result"
        )

    def row_counts(self, args: tuple, kwargs: dict[str, Any]) -> tuple[int, int] | None:
        """The rows of x that were traced and that are given; None if the arguments differ in more than that."""
        given, counts = dict(jax.tree.leaves_with_path((args, kwargs))), set()
        for (path, traced), read in zip(self.source.shapes.items(), self.recording.program.reads, strict=True):
            if path not in given:
                if read:
                    return None
            elif (shape := np.shape(given[path])) != traced.shape:
                if path[:2] != _X or len(shape) != traced.ndim or shape[1:] != traced.shape[1:]:
                    return None
                counts.add((traced.shape[0], shape[0]))
        return None if len(counts) > 1 else next(iter(counts), (1, 1))

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        """Another number of rows is taken in pieces of the traced length, which suits only a pointwise function."""
        given, counts = dict(jax.tree.leaves_with_path((args, kwargs))), self.row_counts(args, kwargs)
        if counts is None:
            raise ValueError(f"x does not have the form that {self.source.label} was fitted with")
        program, (traced, rows) = self.recording.program, counts
        arguments = [
            given[path] if read else None for path, read in zip(self.recording.paths, program.reads, strict=True)
        ]
        if traced == rows:
            return _run(program, arguments, self.constants)

        pieces = -(-rows // traced)
        cut = [
            value is not None and np.shape(value) != shape.shape
            for value, shape in zip(arguments, self.source.shapes.values(), strict=True)
        ]
        arguments = [
            _in_pieces(value, pieces, traced) if long else value for value, long in zip(arguments, cut, strict=True)
        ]
        axes = [0 if long else None for long in cut]
        result = jax.vmap(lambda piece: _run(program, piece, self.constants), (axes,), axis_size=pieces)(arguments)
        return result.reshape(pieces * traced, *result.shape[2:])[:rows] if self.shape else result[0]


@partial(jax.jit, static_argnums=0, inline=True)
def _run(program: Program, arguments: list, constants: tuple) -> Array:
    return program.run(arguments, constants)[0]


def _in_pieces(array: Any, pieces: int, length: int) -> Array:
    """The last piece is filled up with copies of the last row."""
    filling = jnp.repeat(array[-1:], pieces * length - len(array), axis=0)
    return jnp.concatenate([array, filling]).reshape(pieces, length, *array.shape[1:])


class Sealed:
    """A trace with its constants in its identity, for a place that must be hashable: a parameter's prior density."""

    def __init__(self, traced: Traced):
        constants = tuple(np.array(value) if isinstance(value, np.ndarray) else value for value in traced.constants)
        self.traced = replace(traced, constants=constants)

    def __call__(self, *args: Any) -> Array:
        return self.traced(*args)

    @property
    def cache_key(self) -> Hashable:
        return self.traced.contents

    def __hash__(self) -> int:
        return hash(self.traced.recording)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sealed) and self.traced.contents == other.traced.contents
