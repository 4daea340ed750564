"""Compiled code, in bounded caches, so that the code of models that are gone is freed."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxev._runtime.executables import executable

KEPT = 48


@lru_cache(maxsize=KEPT)
def _jitted(fn: Callable, structure: Any) -> Callable:
    return jax.jit(lambda leaves: fn(*structure.unflatten(leaves)))


def compiled(fn: Callable[..., Any], arguments: tuple) -> Any:
    """`jax.jit(fn)(*arguments)`."""
    leaves, structure = jax.tree.flatten(arguments)
    return _jitted(fn, structure)(leaves)


@dataclass
class Program:
    """Code for a block of chunks of data sets. Its results are packed in a table, as each array costs a transfer."""

    executable: Callable
    """Takes the common arrays, the batched ones with axes (chunks, lanes, ...), and how many chunks are in use."""
    placement: Any
    """Where those go, if there are several devices."""
    structure: Any
    results: list
    chunk_seconds: float = np.inf
    """How long a chunk last took."""

    def unpack(self, table: np.ndarray) -> Any:
        ends = np.cumsum([leaf.size for leaf in self.results])
        leaves = [
            table[:, end - leaf.size : end].reshape(len(table), *leaf.shape).astype(leaf.dtype, copy=False)
            for end, leaf in zip(ends, self.results, strict=True)
        ]
        return self.structure.unflatten(leaves)


@lru_cache(maxsize=KEPT)
def program(
    fn: Callable, static: Hashable, axis_name: Hashable, structures: Any, shapes: tuple, devices: tuple
) -> Program:
    """Start to compile `fn(common, member, static)`, given the structures of the first two and their leaves' shapes.

    The lanes of each chunk are divided among the devices, each of which then works alone: automatic
    sharding would keep them in lockstep.
    """
    found: list = []

    def packed(common: list, member: list) -> Array:
        leaves, result = jax.tree.flatten(fn(structures[0].unflatten(common), structures[1].unflatten(member), static))
        found[:] = result, [jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves]
        return jnp.concatenate([jnp.ravel(leaf) for leaf in leaves])

    @jax.jit
    def chunk(common: list, lanes: list) -> Array:
        if lanes and len(lanes[0]) > 1:
            return jax.vmap(packed, (None, 0), axis_name=axis_name)(common, lanes)
        # One lane runs faster unbatched, but the axis must still exist.
        return jax.vmap(lambda _: packed(common, [leaf[0] for leaf in lanes]), axis_name=axis_name)(jnp.zeros(1))

    def block(common: list, chunks: list, used: Array) -> Array:
        if not chunks or len(chunks[0]) == 1:
            return chunk(common, [leaf[0] for leaf in chunks])[None]
        one = chunk.eval_shape(common, [leaf[0] for leaf in chunks])
        table = jnp.zeros((len(chunks[0]), *one.shape), one.dtype)
        return lax.fori_loop(0, used, lambda i, t: t.at[i].set(chunk(common, [c[i] for c in chunks])), table)

    run, placement = jax.jit(block), None
    if len(devices) > 1:
        mesh, specs = Mesh(np.array(devices), ("devices",)), (P(), P(None, "devices"), P())
        placement = tuple(NamedSharding(mesh, spec) for spec in specs)
        divided = jax.shard_map(block, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False)
        run = jax.jit(divided, in_shardings=placement)

    def lower() -> tuple[Any, tuple]:
        arguments = ([jax.ShapeDtypeStruct(*leaf) for leaf in group] for group in shapes)
        return run.lower(*arguments, np.int32(0)), tuple(found)

    code = executable((fn, static, axis_name, structures, shapes, len(devices)), jax.devices()[0], lower)
    return Program(code.run, placement, *code.description)
