"""Compile a kernel for a block of lanes."""

from collections.abc import Callable
from enum import Enum
from functools import cached_property, lru_cache
from itertools import starmap
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.stages import Lowered

from jaxev._runtime.executables import KEPT, order
from jaxev._runtime.forms import Form, Packed, View, pack
from jaxev._runtime.hardware import VECTOR_LANES, scratch_budget
from jaxev._runtime.lanes import AXIS
from jaxev._runtime.vectorise import with_lanes_last


class Mode(Enum):
    ALONE = "one lane, without a vmap"
    TOGETHER = "all lanes in one vmap, so that a kernel may sum over them"
    CHOSEN = "the chosen lanes, gathered a chunk at a time"


class Shape(NamedTuple):
    updated: int
    """How many of the first arguments are replaced by the first results, in the lanes that are computed."""
    mode: Mode
    capacity: int
    chunk: int


class Program:
    """Making one traces the kernel, unless its code is on disk, and starts the compiler."""

    def __init__(self, call: View, shape: Shape, device: Any):
        self._call, self._shape, self._device = call, shape, device
        self._order = order((call, shape), device, lambda: _lower(call, shape, device))
        results, self.is_tuple = self._order.description
        self.results = tuple(Packed.of(*result, True) for result in results)
        assert self.results[: shape.updated] == call.forms[: shape.updated], "a kernel must keep its state's form"

    @property
    def is_ready(self) -> bool:
        return self._order.code.done()

    @cached_property
    def run(self) -> Callable[..., list[Array]]:
        """Takes the arguments' arrays; and then, unless there is one lane, which lanes to compute."""
        code, shape = self._order.wait(), self._shape
        excess = code.scratch_bytes / scratch_budget(self._device)
        if shape.mode is not Mode.CHOSEN or shape.chunk == 1 or excess <= 1:
            return code.run
        smaller = shape._replace(chunk=max(shape.chunk >> int(excess).bit_length(), 1))
        return Program(self._call, smaller, self._device).run


@lru_cache(maxsize=KEPT)
def program(kernel: Callable, forms: tuple[Form, ...], static: tuple, shape: Shape, device: Any) -> Program:
    return Program(View.of(kernel, forms, static), shape, device)


def _lower(call: View, shape: Shape, device: Any) -> tuple[Lowered, tuple]:
    updated, mode, capacity, chunk = shape
    description: list = []
    per_lane = [slot.per_lane for slot in call.slots]

    def one_lane(*arrays: Array) -> list[Array]:
        results = call.open(iter(arrays))
        is_tuple = type(results) is tuple
        rows, layouts = zip(*map(pack, results if is_tuple else [results]), strict=True)
        description[:] = layouts, is_tuple
        return list(rows)

    def some_lanes(size: int) -> Callable[..., list[Array]]:
        return jax.vmap(one_lane, [0 if own else None for own in per_lane], axis_name=AXIS, axis_size=size)

    def together(*arguments: Array) -> list[Array]:
        *arrays, where = arguments
        tables = some_lanes(capacity)(*arrays)
        return [jnp.where(where[:, None], table, arrays[i] if i < updated else 0) for i, table in enumerate(tables)]

    def chosen(*arguments: Array) -> list[Array]:
        """`listed` has the chosen lanes, filled up with the last of them, and ends with their number."""
        *arrays, listed = arguments

        def gathered(arrays: list[Array], lanes: Array) -> list[Array]:
            pairs = zip(arrays, per_lane, strict=True)
            # Without the barrier XLA would repeat the gather in every use.
            return [lax.optimization_barrier(a.at[lanes].get(**_IN_BOUNDS)) if own else a for a, own in pairs]

        def one_chunk(index: Array, tables: list[Array]) -> list[Array]:
            lanes = lax.dynamic_slice_in_dim(listed, index * chunk, chunk)
            rows = on_chunk(*gathered([*tables[:updated], *arrays[updated:]], lanes))
            return [table.at[lanes].set(new, **_IN_BOUNDS) for table, new in zip(tables, rows, strict=True)]

        lanes_last = not call.has_data and chunk >= VECTOR_LANES and device.platform == "cpu"
        on_chunk = jax.jit(with_lanes_last(one_lane, per_lane, chunk) if lanes_last else some_lanes(chunk), inline=True)
        shapes = [jax.ShapeDtypeStruct((chunk,) * slot.per_lane + slot.shape, slot.dtype) for slot in call.slots]
        fresh = [jnp.zeros((capacity, *rows.shape[1:]), rows.dtype) for rows in on_chunk.eval_shape(*shapes)[updated:]]
        return lax.fori_loop(0, -(-listed[-1] // chunk), one_chunk, [*arrays[:updated], *fresh])

    lead = () if mode is Mode.ALONE else (capacity,)
    shapes = [(lead * slot.per_lane + slot.shape, slot.dtype) for slot in call.slots]
    run, choice = {
        Mode.ALONE: (one_lane, []),
        Mode.TOGETHER: (together, [((capacity,), jnp.bool)]),
        Mode.CHOSEN: (chosen, [((capacity + 1,), jnp.int32)]),
    }[mode]
    run.__name__ = getattr(call.function, "__name__", "kernel")
    donated = range(updated if mode is Mode.CHOSEN else 0)
    with jax.default_device(device):
        lowered = jax.jit(run, donate_argnums=tuple(donated)).lower(*starmap(jax.ShapeDtypeStruct, shapes + choice))
    return lowered, tuple(description)


_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
