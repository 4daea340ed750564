"""Gaussian elimination as a loop, which compiles to the same few kernels at any size."""

from functools import cache

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

_WRITTEN_OUT = 2
"""This many pivots make no more kernels than a loop does."""


def eliminate(table: Array, pivots: int, *, backwards: bool = False) -> Array:
    """Subtract multiples of each of the first columns from the later ones, so as to clear the rest of its own row.

    A column whose pivot is not positive is set to zero. With `backwards`, each row is cleared in the earlier columns
    too (Gauss–Jordan). Not for reverse-mode derivatives.
    """
    return _over_lanes(pivots, backwards)(table) if pivots else table


@cache
def _over_lanes(pivots: int, backwards: bool) -> custom_vmap:
    """Under `vmap` the lanes go on the last axis, where the arithmetic runs in vector registers."""

    @custom_vmap
    def run(table: Array) -> Array:
        columns = jnp.arange(table.shape[1]).reshape(-1, *[1] * (table.ndim - 2))

        def pivot(k: Array, table: Array) -> Array:
            row = lax.dynamic_index_in_dim(table, k, keepdims=False)
            column = lax.dynamic_index_in_dim(table, k, axis=1)
            size = lax.dynamic_index_in_dim(row, k)
            cleared = (columns != k) if backwards else (columns > k)
            multiples = jnp.where(size <= 0, columns == k, jnp.where(cleared, row / size, 0))
            return table - column * lax.optimization_barrier(multiples)

        return lax.fori_loop(0, pivots, pivot, table, unroll=pivots <= _WRITTEN_OUT)

    @run.def_vmap
    def _(size: int, batched: list[bool], tables: Array) -> tuple[Array, bool]:
        return jnp.moveaxis(run(jnp.moveaxis(tables, 0, -1)), -1, 0), True

    return run
